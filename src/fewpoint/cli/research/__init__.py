"""The researcher's commands."""

from fewpoint.cli.research.preparing import prepare
from fewpoint.cli.research.reproducing import reproduce
from fewpoint.cli.research.scoring import audit, benchmark
from fewpoint.cli.research.training import train

__all__ = ["audit", "benchmark", "prepare", "reproduce", "train"]
