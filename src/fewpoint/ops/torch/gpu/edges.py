"""The level rules. A program takes some centres and channels, and walks their edges."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from fewpoint.ops import STD_EPSILON, Edges
from fewpoint.ops.torch import dense
from fewpoint.ops.torch.dense import FixedTerm, Links, Pooled, Terms
from fewpoint.ops.torch.gpu.launching import Tiling, launch, need_gradients

_TILING = Tiling(rows=8, channels=64, warps=4)


def pool_edges(terms: Terms, term: Tensor | None = None, affine: Tensor | None = None) -> Pooled:
    if term is not None or need_gradients(terms.of_points, terms.of_centres, terms.folded):
        return dense.pool_edges(terms, term, affine)
    return _pool(terms, None)


def pool_fixed(terms: Terms, term: FixedTerm) -> Tensor:
    if need_gradients(terms.of_points, *term):
        return dense.pool_fixed(terms, term)
    return _pool(terms, term).highest


def pool_modulated(edges: Edges, position_frequencies: Tensor, colour_frequencies: Tensor, form: Tensor) -> Tensor:
    if need_gradients(edges.features):
        return dense.pool_modulated(edges, position_frequencies, colour_frequencies, form)
    links = Links(edges.centres, edges.neighbours)
    blocks, points, half = edges.features.shape
    _, count, k = links.neighbours.shape
    offsets = dense.scaled(dense.differences(edges.position, links))
    if edges.colour is None:
        colour_offsets = torch.zeros_like(offsets)
    else:
        colour_offsets = dense.scaled(dense.differences(edges.colour, links))
    _, std = dense.edge_moments(pool_edges(Terms(edges.features, links)), links)
    scales = 1 / (std + STD_EPSILON)
    frequencies = torch.stack([position_frequencies, colour_frequencies]) * (2 * math.pi)
    out = offsets.new_empty(blocks, count, 2 * half)
    tensors = edges.features, scales, offsets, colour_offsets, *links, frequencies, form, out
    sizes = points, count, k, half, _TILING.rows, _TILING.channels
    launch(_modulated, _TILING.grid(*out.shape), *tensors, *sizes, warps=_TILING.warps)
    return out


def _pool(terms: Terms, term: FixedTerm | None) -> Pooled:
    """With a fixed term, only the maximum is computed."""
    blocks, points, width = terms.of_points.shape
    _, count, k = terms.links.neighbours.shape
    grid = _TILING.grid(blocks, count, width)
    highest = terms.of_points.new_empty(blocks, count, width)
    parts = terms.of_points.new_empty(*grid[::-1], 2)  # each program's part of the two sums
    of_y = terms.of_points, *terms.links, terms.of_centres, terms.folded, terms.offset_codes
    of_term = term or [None] * len(FixedTerm._fields)
    sizes = points, count, k, width, _TILING.rows, _TILING.channels
    launch(_projected, grid, *of_y, *of_term, highest, parts, *sizes, warps=_TILING.warps)
    total, squares = parts.sum((1, 2)).unbind(1)
    return Pooled(highest, total, squares)


@triton.jit(do_not_specialize=["points", "count", "k"])
def _projected(
    of_points: tl.tensor,
    centres: tl.tensor,
    neighbours: tl.tensor,
    of_centres: tl.tensor | None,
    folded: tl.tensor,
    offset_codes: tl.tensor,
    scaled: tl.tensor | None,
    features: tl.tensor,
    edge_codes: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    points: int,
    count: int,
    k: int,
    width: tl.constexpr,
    program_rows: tl.constexpr,
    program_channels: tl.constexpr,
) -> None:
    """`dense.pool_edges` or, if `scaled` is given, `dense.pool_fixed`."""
    block, row, channel, real = _place(count, width, program_rows, program_channels)
    inside = channel < width
    centre = tl.load(centres + row)
    of_points += block * points * width
    base = -tl.load(of_points + (centre * width + channel), inside, 0.0)
    if of_centres is not None:
        base += tl.load(of_centres + row * width + channel, inside, 0.0)
        rows = [tl.load(folded + run * width + channel, inside, 0.0) for run in (0, 1, 2, 3, 4, 5)]
    if scaled is not None:
        half: tl.constexpr = width // 2
        scaled = scaled + block * points * half
        features = features + block * points * half
        own = _own_part(scaled, features, centre, channel, half)
    highest = tl.full(base.shape, -float("inf"), tl.float32)
    total = tl.zeros_like(base)
    squares = tl.zeros_like(base)
    for turn in tl.range(k, loop_unroll_factor=2):
        edge = row * k + turn
        point = tl.load(neighbours + edge)
        y = base + tl.load(of_points + (point * width + channel), inside, 0.0)
        if of_centres is not None:
            for run in tl.static_range(6):
                y += rows[run] * tl.load(offset_codes + edge * 6 + run)
        if scaled is None:
            total += y
            squares += y * y
        else:
            x = own + tl.load(scaled + (point * half + channel), channel < half, 0.0)
            y += (x + _by_run(edge_codes, edge, channel, width, 6)) * _by_run(weights, edge, channel, width, 6)
        highest = tl.maximum(highest, y)
    tl.store(out + row * width + channel, highest, real)
    parts += ((block * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)) * 2
    tl.store(parts, tl.sum(tl.where(real, total, 0.0)))
    tl.store(parts + 1, tl.sum(tl.where(real, squares, 0.0)))


@triton.jit(do_not_specialize=["points", "count", "k"])
def _modulated(
    features: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    colour_offsets: tl.tensor,
    centres: tl.tensor,
    neighbours: tl.tensor,
    frequencies: tl.tensor,
    form: tl.tensor,
    out: tl.tensor,
    points: int,
    count: int,
    k: int,
    half: tl.constexpr,
    program_rows: tl.constexpr,
    program_channels: tl.constexpr,
) -> None:
    """`dense.pool_modulated`."""
    width: tl.constexpr = 2 * half
    sixth: tl.constexpr = width // 6
    block, row, channel, real = _place(count, width, program_rows, program_channels)
    features += block * points * half
    own = _own_part(features, features, tl.load(centres + row), channel, half)
    scale = tl.where(channel < half, tl.load(scales + block), 1.0)
    position_frequency = tl.load(frequencies + channel % sixth)
    colour_frequency = tl.load(frequencies + sixth + channel % sixth)
    phase = (channel // sixth % 2) * 1.5707963267948966  # a cosine is a sine, a quarter turn on
    by = [tl.load(form + entry) for entry in (0, 1, 2, 3, 4, 5, 6, 7, 8)]
    highest = tl.full(own.shape, -float("inf"), tl.float32)
    total = tl.zeros_like(own)
    for turn in range(k):
        edge = row * k + turn
        x = (own + tl.load(features + (tl.load(neighbours + edge) * half + channel), channel < half, 0.0)) * scale
        position = tl.sin(_by_run(offsets, edge, channel, width, 3) * position_frequency + phase)
        colour = tl.sin(_by_run(colour_offsets, edge, channel, width, 3) * colour_frequency + phase)
        y = x * (by[0] + by[1] * position + by[2] * colour) + position * (by[3] + by[4] * position + by[5] * colour)
        y += colour * (by[6] + by[7] * position + by[8] * colour)
        highest = tl.maximum(highest, y)
        total = total + y
    tl.store(out + row * width + channel, highest + total / k, real)


@triton.jit
def _place(count: int, width: tl.constexpr, program_rows: tl.constexpr, program_channels: tl.constexpr) -> tuple:
    """This program's block, its rows among all blocks' centres, its channels, and which of those pairs exist."""
    block = tl.program_id(2).to(tl.int64)
    row = tl.program_id(0) * program_rows + tl.arange(0, program_rows)[:, None]
    channel = tl.program_id(1) * program_channels + tl.arange(0, program_channels)[None]
    return block, block * count + tl.minimum(row, count - 1), channel, (row < count) & (channel < width)


@triton.jit
def _own_part(
    first: tl.tensor, second: tl.tensor, centre: tl.tensor, channel: tl.tensor, half: tl.constexpr
) -> tl.tensor:
    """What the centre adds to x = concat(first[j] - first[c], second[c])."""
    place = centre * half + channel
    later = (channel >= half) & (channel < 2 * half)
    return tl.load(second + (place - half), later, 0.0) - tl.load(first + place, channel < half, 0.0)


@triton.jit
def _by_run(
    values: tl.tensor, edge: tl.tensor, channel: tl.tensor, width: tl.constexpr, runs: tl.constexpr
) -> tl.tensor:
    """Each edge has one value for each of `runs` equal runs of channels."""
    value = tl.load(values + edge * runs)
    for run in tl.static_range(1, runs):
        value = tl.where(channel >= run * (width // runs), tl.load(values + edge * runs + run), value)
    return value
