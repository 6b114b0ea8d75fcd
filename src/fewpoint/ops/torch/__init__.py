"""The `Ops` interface on torch tensors: differentiable, and on any device.

`dense` has each operation in its short form. Where a kernel is faster it takes over: Numba's for float32 on the CPU,
and Triton's on CUDA.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fewpoint.errors import InputError
from fewpoint.ops import Edges, Projection, Stencil
from fewpoint.ops.torch import dispatch
from fewpoint.ops.torch.dense import gelu, take
from fewpoint.ops.torch.projected import ProjectedEdges

__all__ = [
    "ProjectedEdges",
    "batch_bytes",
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

_BATCHES_A_GPU = 3  # a batch may take a third of its memory
_BATCH_BYTES = 2 << 30  # on any other device


def converter(device: str) -> Callable[[np.ndarray], Tensor]:
    """A function that turns NumPy arrays into float32 tensors on a device. An unusable device is refused here."""
    try:
        place = torch.device(device)
        if place.type == "cuda" and not torch.cuda.is_available():
            raise InputError(f"--device {device}: no GPU was found, or this PyTorch was built without CUDA")
        torch.zeros(1, device=place).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {device} cannot be used: {str(error).splitlines()[0][:120]}") from error

    def convert(array: np.ndarray) -> Tensor:
        tensor = torch.as_tensor(np.ascontiguousarray(array, np.float32))
        # A plain copy would wait for all the work that is queued on the GPU.
        return tensor.pin_memory().to(place, non_blocking=True) if place.type == "cuda" else tensor.to(place)

    return convert


def batch_bytes(values: Tensor) -> int:
    if values.is_cuda:
        return torch.cuda.get_device_properties(values.device).total_memory // _BATCHES_A_GPU
    return _BATCH_BYTES


@contextmanager
def one_thread() -> Iterator[None]:
    """For inference on fewpoint's own pool. Torch's threads would compete with it, and their number changes sums.

    Torch keeps this setting for each thread, so every thread that computes must enter.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def farthest_points(position: Tensor, count: int) -> Tensor:
    return dispatch.for_values(position).farthest_points(position, count)


def nearest(queries: Tensor, position: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return dispatch.for_values(position).nearest(queries, position, k)


def pool_modulated(edges: Edges, position_frequencies: Tensor, colour_frequencies: Tensor, form: Tensor) -> Tensor:
    return dispatch.for_values(edges.features).pool_modulated(edges, position_frequencies, colour_frequencies, form)


def pool_projected(edges: Edges, low: Projection, high: Projection | None) -> Tensor:
    projected = ProjectedEdges(edges)
    return projected.low(low) if high is None else projected.low(low) + projected.high(high)


def interpolate(values: Tensor, stencil: Stencil, shift: Tensor, after: Tensor | None = None) -> Tensor:
    return dispatch.for_values(values).interpolate(values, stencil, shift, after)


def interpolation_moments(values: Tensor, stencil: Stencil) -> tuple[Tensor, Tensor]:
    return dispatch.for_values(values).interpolation_moments(values, stencil)


def scatter(values: Tensor, stencil: Stencil, count: int) -> Tensor:
    return dispatch.for_values(values).scatter(values, stencil, count)
