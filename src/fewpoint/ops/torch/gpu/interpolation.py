"""The decoder's interpolation."""

import triton
import triton.language as tl
from torch import Tensor

from fewpoint.ops import Stencil
from fewpoint.ops.torch import dense
from fewpoint.ops.torch.gpu.launching import Tiling, launch, need_gradients

# Tall and narrow, so that the coarse rows that a program gathers again and again stay in its L1 cache.
_WIDE = Tiling(rows=512, channels=32, warps=32)
_NARROW = Tiling(rows=64, channels=4, warps=4)  # for a head's few scores


def interpolate(values: Tensor, stencil: Stencil, shift: Tensor, after: Tensor | None = None) -> Tensor:
    if need_gradients(values, stencil.weight, shift, after):
        return dense.interpolate(values, stencil, shift, after)
    lead = 0 if after is None else after.shape[2]
    out = values.new_empty(*stencil.points.shape[:2], lead + values.shape[2])
    if after is not None:
        out[..., :lead] = after
    _launch(values, stencil, shift.expand(*out.shape[:2], 1), out, lead)
    return out


def interpolation_moments(values: Tensor, stencil: Stencil) -> tuple[Tensor, Tensor]:
    if need_gradients(values, stencil.weight):
        return dense.interpolation_moments(values, stencil)
    blocks, count, _ = stencil.points.shape
    parts = values.new_empty(blocks, triton.cdiv(values.shape[2], _tiling(values).channels), 2, count)
    _launch(values, stencil, None, parts, 0)
    sums, squares = parts.sum(1).unbind(1)
    return sums, squares


def scatter(values: Tensor, stencil: Stencil, count: int) -> Tensor:
    """CUDA adds in no set order. In float64 that is too small to reach a float32."""
    return dense.scatter(values.double(), stencil, count).float()


def _tiling(values: Tensor) -> Tiling:
    return _WIDE if values.shape[2] >= _WIDE.channels else _NARROW


def _launch(values: Tensor, stencil: Stencil, shift: Tensor | None, out: Tensor, lead: int) -> None:
    blocks, coarse, width = values.shape
    _, count, k = stencil.points.shape
    tiling = _tiling(values)
    arguments = values, *stencil, shift, out, coarse, count, k, width, lead, tiling.rows, tiling.channels
    launch(_interpolate, tiling.grid(blocks, count, width), *arguments, warps=tiling.warps)


@triton.jit(do_not_specialize=["coarse", "count", "k"])
def _interpolate(
    values: tl.tensor,
    points: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor | None,
    out: tl.tensor,
    coarse: int,
    count: int,
    k: int,
    width: tl.constexpr,
    lead: tl.constexpr,
    program_rows: tl.constexpr,
    program_channels: tl.constexpr,
) -> None:
    """Writes the rows or, with no shift, only this program's share of their moments."""
    block = tl.program_id(2).to(tl.int64)
    row = tl.minimum(tl.program_id(0) * program_rows + tl.arange(0, program_rows), count - 1)[:, None]
    channel = tl.program_id(1) * program_channels + tl.arange(0, program_channels)[None]
    values = values + block * coarse * width
    points = points + block * count * k
    weight = weight + block * count * k
    total = tl.zeros([program_rows, program_channels], tl.float32)
    for turn in tl.range(k, loop_unroll_factor=2):
        near = tl.load(values + (tl.load(points + row * k + turn) * width + channel), channel < width, 0.0)
        total += near * tl.load(weight + row * k + turn)
    if shift is None:
        out += (block * tl.num_programs(1) + tl.program_id(1)) * 2 * count
        tl.store(out + row, tl.sum(total, 1, keep_dims=True))
        tl.store(out + count + row, tl.sum(total * total, 1, keep_dims=True))
    else:
        place = block * count + row
        tl.store(out + place * (lead + width) + lead + channel, total + tl.load(shift + place), channel < width)
