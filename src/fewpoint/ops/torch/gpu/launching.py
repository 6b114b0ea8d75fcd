"""How the kernels are started."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor


class Tiling(NamedTuple):
    """The part of a block's rows x channels output that one program computes."""

    rows: int
    channels: int
    warps: int

    def grid(self, blocks: int, rows: int, channels: int) -> tuple[int, int, int]:
        """Blocks come last, so that the programs that run together read one block, from the cache."""
        return triton.cdiv(rows, self.rows), triton.cdiv(channels, self.channels), blocks


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, warps: int) -> None:
    """Start a kernel on the device of its first argument. Inputs are made contiguous; outputs must be already."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*(each.contiguous() if isinstance(each, Tensor) else each for each in arguments), num_warps=warps)


def need_gradients(*tensors: Tensor | None) -> bool:
    """Whether autograd would follow any of these tensors."""
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)
