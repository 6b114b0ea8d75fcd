"""Matrix products on the tensor cores.

Each factor is split into two TF32 parts, and three products of those are nearly as exact as float32. PyTorch offers
only a single TF32 product, and only for the whole process.
"""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from fewpoint.ops.torch import dense
from fewpoint.ops.torch.gpu.launching import Tiling, launch, need_gradients

_TILING = Tiling(rows=128, channels=128, warps=8)
_STEP = tl.constexpr(16)  # more would not fit the shared memory of smaller GPUs
_TF32_BITS = tl.constexpr(-1 << 13)


def project(features: Tensor, colour_codes: Tensor, matrix: Tensor) -> Tensor:
    if need_gradients(features, colour_codes, matrix):
        return dense.project(features, colour_codes, matrix)
    blocks, points, half = features.shape
    width = matrix.shape[1]
    out = features.new_empty(blocks, points, width)
    down, across, _ = _TILING.grid(1, blocks * points, width)
    arguments = (
        features,
        colour_codes,
        *_split(matrix),
        out,
        blocks * points,
        half,
        width,
        _TILING.rows,
        _TILING.channels,
    )
    launch(_project, (down * across,), *arguments, warps=_TILING.warps)
    return out


@lru_cache(32)
def _split(matrix: Tensor) -> list[Tensor]:
    """The matrix's rows for the features, and those for the colour: each as 2 TF32 parts x width x whole steps.

    No matrix ever changes, so they are kept.
    """

    def parts(rows: Tensor) -> Tensor:
        padded = functional.pad(rows.T, (0, -len(rows) % _STEP.value))
        high = (padded.view(torch.int32) & _TF32_BITS.value).view(torch.float32)
        return torch.stack([high, padded - high]).contiguous()

    return [parts(matrix[:-6]), parts(matrix[-6:])]


@triton.jit(do_not_specialize=["count"])
def _project(
    features: tl.tensor,
    colour_codes: tl.tensor,
    for_features: tl.tensor,
    for_colour: tl.tensor,
    out: tl.tensor,
    count: int,
    half: tl.constexpr,
    width: tl.constexpr,
    program_rows: tl.constexpr,
    program_channels: tl.constexpr,
) -> None:
    across = tl.cdiv(width, program_channels)
    row = (tl.program_id(0) // across).to(tl.int64) * program_rows + tl.arange(0, program_rows)[:, None]
    channel = tl.program_id(0) % across * program_channels + tl.arange(0, program_channels)[None]
    total = tl.zeros([program_rows, program_channels], tl.float32)
    some_row = row % count  # past the end, any row will do: it is not stored
    some_channel = channel % width
    total = _add_product(total, features + some_row * half, for_features, some_channel, half, width)
    total = _add_product(total, colour_codes + some_row * 6, for_colour, some_channel, 6, width)
    tl.store(out + row * width + channel, total, (row < count) & (channel < width))


@triton.jit
def _add_product(
    total: tl.tensor, rows: tl.tensor, parts: tl.tensor, channel: tl.tensor, depth: tl.constexpr, width: tl.constexpr
) -> tl.tensor:
    padded: tl.constexpr = (depth + _STEP - 1) // _STEP * _STEP
    for step in range(padded // _STEP):
        inner = step * _STEP + tl.arange(0, _STEP)
        left = tl.load(rows + inner[None], inner[None] < depth, 0.0)
        right = parts + channel * padded + inner[:, None]
        high = (left.to(tl.int32, bitcast=True) & _TF32_BITS).to(tl.float32, bitcast=True)
        right_high = tl.load(right)
        total = tl.dot(left - high, right_high, total, input_precision="tf32")
        total = tl.dot(high, tl.load(right + width * padded), total, input_precision="tf32")
        total = tl.dot(high, right_high, total, input_precision="tf32")
    return total
