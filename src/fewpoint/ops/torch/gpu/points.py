"""Sampling and neighbours. A program keeps a whole block's distances in registers for every step.

It compares their bits, which sort as the distances do, because a warp reduces integers in one instruction.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fewpoint.ops.torch.gpu.launching import launch


def farthest_points(position: Tensor, count: int) -> Tensor:
    blocks, points, _ = position.shape
    picked = position.new_zeros(blocks, count, dtype=torch.int32)
    lanes = _lanes(points)
    launch(_sample, (blocks,), position, picked, points, count, lanes, warps=min(lanes // 512, 32))
    return picked


def nearest(queries: Tensor, position: Tensor, k: int) -> tuple[Tensor, Tensor]:
    blocks, count, _ = queries.shape
    points = position.shape[1]
    index = queries.new_empty(blocks, count, k, dtype=torch.int32)
    squared = queries.new_empty(blocks, count, k)
    lanes = _lanes(points)
    arguments = queries, position.mT, index, squared, count, points, k, lanes
    launch(_nearest, (count, blocks), *arguments, warps=min(max(lanes // 2048, 1), 32))
    return index, squared


def _lanes(points: int) -> int:
    """Each size is compiled anew, so small blocks share one."""
    return max(triton.next_power_of_2(points), 512)


@triton.jit(do_not_specialize=["points", "count"])
def _sample(position: tl.tensor, picked: tl.tensor, points: int, count: int, lanes: tl.constexpr) -> None:
    """Farthest point sampling, with a program for each block."""
    block = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, lanes)
    start = position + block * points * 3
    real = lane < points
    x = tl.load(start + lane * 3, real, 0.0)
    y = tl.load(start + lane * 3 + 1, real, 0.0)
    z = tl.load(start + lane * 3 + 2, real, 0.0)
    gaps = tl.where(real, float("inf"), -1.0)
    last = tl.min(lane, 0)
    for turn in range(1, count):
        dx = x - tl.load(start + last * 3)
        dy = y - tl.load(start + last * 3 + 1)
        dz = z - tl.load(start + last * 3 + 2)
        gaps = tl.minimum(gaps, dx * dx + dy * dy + dz * dz)
        # Not the least of negated keys: CUDA 12.8's assembler drops the sign inside Hopper's three-way minimum.
        keys = gaps.to(tl.int32, bitcast=True)
        last = _first(keys == tl.max(keys, 0), lane)
        tl.store(picked + block * count + turn, last)


@triton.jit(do_not_specialize=["count", "k"])
def _nearest(
    queries: tl.tensor,
    by_axis: tl.tensor,
    index: tl.tensor,
    squared: tl.tensor,
    count: int,
    points: int,
    k: int,
    lanes: tl.constexpr,
) -> None:
    """The k nearest points, with a program for each query."""
    block = tl.program_id(1).to(tl.int64)
    lane = tl.arange(0, lanes)
    row = block * count + tl.program_id(0)
    distances = tl.zeros([lanes], tl.float32)
    for axis in tl.static_range(3):
        along = tl.load(by_axis + (block * 3 + axis) * points + lane, lane < points, float("inf"))
        offset = along - tl.load(queries + row * 3 + axis)
        distances += offset * offset
    keys = distances.to(tl.int32, bitcast=True)
    for turn in range(k):
        least = tl.min(keys, 0)
        point = _first(keys == least, lane)
        tl.store(index + row * k + turn, point)
        tl.store(squared + row * k + turn, least.to(tl.float32, bitcast=True))
        keys = tl.where(lane == point, 0x7FFFFFFF, keys)


@triton.jit
def _first(found: tl.tensor, lane: tl.tensor) -> tl.tensor:
    """The lowest lane in which `found` is true."""
    return tl.min(tl.where(found, lane, 0x7FFFFFFF), 0)
