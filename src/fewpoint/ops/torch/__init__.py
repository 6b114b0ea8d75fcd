"""The `Ops` interface on torch tensors: differentiable, and on any device.

`dense` has each operation in its short form. Where a kernel is faster it takes over: Numba's for float32 on the CPU,
and Triton's for sampling on CUDA.
"""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from fewpoint import parallel
from fewpoint.errors import InputError
from fewpoint.ops import Edges, Projection, Stencil
from fewpoint.ops.torch import fused
from fewpoint.ops.torch.dense import gelu, pool_modulated, scatter, take
from fewpoint.ops.torch.projected import ProjectedEdges

__all__ = [
    "ProjectedEdges",
    "converter",
    "farthest_points",
    "gelu",
    "interpolate",
    "interpolation_moments",
    "nearest",
    "one_thread",
    "pool_modulated",
    "pool_projected",
    "scatter",
    "take",
]


def converter(device: str) -> Callable[[np.ndarray], Tensor]:
    """From NumPy to float32 on a device, which is checked here."""
    try:
        place = torch.device(device)
        if place.type == "cuda" and not torch.cuda.is_available():
            raise InputError(f"--device {device}: no GPU was found, or this PyTorch was built without CUDA")
        torch.zeros(1, device=place).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {device} cannot be used: {str(error).splitlines()[0][:120]}") from error
    return lambda array: torch.as_tensor(np.ascontiguousarray(array, np.float32), device=place)


def _limit_threads() -> Callable[[], None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    return lambda: torch.set_num_threads(before)


# For inference on fewpoint's own pool, which torch's threads would only compete with.
one_thread = parallel.SharedLimit(_limit_threads)


def farthest_points(position: Tensor, count: int) -> Tensor:
    if position.is_cuda and find_spec("triton"):
        from fewpoint.ops.torch import sampling

        return sampling.farthest_points(position, count)
    return fused.forms_for(position).farthest_points(position, count)


def nearest(queries: Tensor, position: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return fused.forms_for(position).nearest(queries, position, k)


def pool_projected(edges: Edges, projection: Projection, high: bool) -> Tensor:
    projected = ProjectedEdges(edges)
    return projected.high(projection, projected.fixed_term(), None) if high else projected.low(projection)


def interpolate(values: Tensor, stencil: Stencil, shift: Tensor, after: Tensor | None = None) -> Tensor:
    return fused.forms_for(values).interpolate(values, stencil, shift, after)


def interpolation_moments(values: Tensor, stencil: Stencil) -> tuple[Tensor, Tensor]:
    return fused.forms_for(values).interpolation_moments(values, stencil)
