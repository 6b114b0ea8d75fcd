"""The `Ops` interface on NumPy arrays, as fused Numba kernels."""

import numpy as np

from fewpoint.ops.cpu.interpolation import interpolate, interpolation_moments, scatter
from fewpoint.ops.cpu.modulated import gelu, pool_modulated
from fewpoint.ops.cpu.neighbours import farthest_points, nearest, take
from fewpoint.ops.cpu.projected import pool_projected

__all__ = [
    "batch_bytes",
    "farthest_points",
    "gelu",
    "interpolate",
    "interpolation_moments",
    "nearest",
    "pool_modulated",
    "pool_projected",
    "scatter",
    "take",
]


def batch_bytes(values: np.ndarray) -> int:
    """Blocks are not batched here: they go one by one, each on a thread."""
    return 0
