"""Choosing among `dense`, `fused` and `gpu`, which offer the same operations."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from fewpoint.ops.torch import dense, fused


def for_values(values: Tensor) -> Any:
    """The fastest of those modules that can compute on these values."""
    return _for_device(values.device) if values.dtype == torch.float32 else dense


@cache
def _for_device(device: torch.device) -> Any:
    # Triton supports compute capability 8.0 and later, and PyTorch brings it only on Linux.
    if device.type == "cuda" and find_spec("triton") and torch.cuda.get_device_capability(device) >= (8, 0):
        from fewpoint.ops.torch import gpu

        return gpu
    return fused if device.type == "cpu" else dense
