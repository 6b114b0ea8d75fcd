"""A synthetic street with known classes, and a simulated brush."""

from fewpoint.demo.brush import dab, dabs
from fewpoint.demo.street import NAMES, scene

__all__ = ["NAMES", "dab", "dabs", "scene"]
