"""`dense`'s costly operations for float32 on CUDA, as Triton kernels that store nothing edge by edge.

They have no gradients, so whatever needs one goes to `dense`. None adds floats atomically, so results repeat.
"""

from fewpoint.ops.torch.dense import taylor_term
from fewpoint.ops.torch.gpu.edges import pool_edges, pool_fixed, pool_modulated
from fewpoint.ops.torch.gpu.interpolation import interpolate, interpolation_moments, scatter
from fewpoint.ops.torch.gpu.points import farthest_points, nearest
from fewpoint.ops.torch.gpu.products import project

__all__ = [
    "farthest_points",
    "interpolate",
    "interpolation_moments",
    "nearest",
    "pool_edges",
    "pool_fixed",
    "pool_modulated",
    "project",
    "scatter",
    "taylor_term",
]
