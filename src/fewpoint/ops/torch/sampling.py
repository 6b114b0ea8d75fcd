"""Farthest point sampling as one Triton kernel. A program takes a block, and keeps it in registers for every step."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def farthest_points(position: Tensor, count: int) -> Tensor:
    blocks, points, _ = position.shape
    picked = torch.zeros(blocks, count, dtype=torch.int64, device=position.device)
    lanes = triton.next_power_of_2(points)
    with torch.cuda.device_of(position):
        _sample[(blocks,)](position.contiguous(), picked, points, count, lanes, num_warps=min(max(lanes // 256, 1), 32))
    return picked


@triton.jit(do_not_specialize=["points", "count"])
def _sample(position: tl.tensor, picked: tl.tensor, points: int, count: int, lanes: tl.constexpr) -> None:
    block, lane = tl.program_id(0).to(tl.int64), tl.arange(0, lanes)
    start, real = position + block * points * 3, lane < points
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
        last = tl.argmax(gaps, 0, tie_break_left=True)
        tl.store(picked + block * count + turn, last.to(tl.int64))
