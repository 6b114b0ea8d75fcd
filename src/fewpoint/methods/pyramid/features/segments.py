"""Smooth segments of two sizes, by Felzenszwalb and Huttenlocher's "Efficient Graph-Based Image Segmentation".

They are made of level 1 cells. Each square is segmented alone, which bounds a segment's reach.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from fewpoint.methods.pyramid.features import schema
from fewpoint.methods.pyramid.features.shapes import Shapes, shapes_from_moments
from fewpoint.ops.numbering import find_root
from fewpoint.ops.simd import (
    AHEAD,
    WIDTH,
    absolute,
    aligned,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    prefetch,
    roll_xyz,
    splat,
    sqrt,
    store,
    transpose,
)
from fewpoint.spatial.voxels import CHANNELS_AT, MASS

_EDGES = 6  # from each cell
_N_CHANNELS = len(schema.CHANNELS)
_SIZES = ((0.8, 3), (4.0, 4))  # of the fine and the coarse segments: the paper's k, and the fewest cells

# What an edge costs for a turn of the normal, a step along it, a change of the channels, and its length.
_TURN_COST, _STEP_COST, _CHANNEL_COST, _LENGTH_COST = 2, 1 / 16, 0.3, 0.015
_COST_STEPS = 512  # in a unit of cost, so that edges sort as small integers
_COSTLIEST = 4095


def jobs(
    rows: np.ndarray, squares: np.ndarray, shapes: Shapes, first_cell: int, contrast: np.ndarray
) -> list[Callable[[], np.ndarray]]:
    """For each square of some level 1 cells, a job that gives 2 x cells: their fine and their coarse segment."""
    neighbours = shapes.near[:, 1 : 1 + _EDGES] - first_cell
    starts = np.flatnonzero(np.diff(squares, prepend=-1)).tolist()
    find = partial(_segment_square, rows, shapes.normals, neighbours, contrast)
    return [partial(find, first, last) for first, last in pairwise([*starts, len(rows)])]


def numbered_together(by_square: Sequence[np.ndarray]) -> np.ndarray:
    """The jobs' results end to end, with the segments of each size numbered across all the squares."""
    counts = [segments.max(axis=1) + 1 for segments in by_square[:-1]]
    offsets = np.cumsum([[0, 0], *counts], axis=0, dtype=np.int32)
    return np.concatenate([each + offset[:, None] for each, offset in zip(by_square, offsets, strict=True)], axis=1)


def segment_features(
    level1: np.ndarray, of_level1: np.ndarray, of_base: np.ndarray, base_shapes: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Segments x SEGMENT_COLUMNS, given the segment of each level 1 cell and of each base cell."""
    count = int(of_level1.max()) + 1
    own_shapes = _segment_shapes(level1, of_level1, count)
    mean_shapes = group_means(base_shapes, of_base, count)
    mean_heights = group_means(heights, of_base, count)
    top = np.full(count, -np.inf, np.float32)
    _highest(heights, schema.HEIGHT_COLUMNS.index("terrain"), of_base, top)
    columns = [
        own_shapes[:, [schema.SHAPE_COLUMNS.index(name) for name in schema.SEGMENT_SHAPE.values()]],
        mean_shapes[:, [schema.SHAPE_COLUMNS.index(name) for name in schema.SEGMENT_MEAN_SHAPE.values()]],
        mean_heights[:, [schema.HEIGHT_COLUMNS.index(name) for name in schema.SEGMENT_MEAN_HEIGHT]],
        top[:, None],
    ]
    return np.concatenate(columns, axis=1, out=aligned(count, WIDTH))


def group_means(table: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """The mean row of each group, for a table that is sixteen wide."""
    sums = aligned(n_groups, WIDTH, zeros=True)
    sizes = np.zeros((n_groups, 1), np.float32)
    _add_rows(table, group, sums, sizes)
    return np.divide(sums, np.maximum(sizes, 1), out=sums)


def _segment_square(
    rows: np.ndarray, normals: np.ndarray, neighbours: np.ndarray, contrast: np.ndarray, first: int, last: int
) -> np.ndarray:
    n_cells = last - first
    unsorted_costs = np.empty(n_cells * _EDGES + WIDTH, np.float32)
    unsorted_ends = np.empty((n_cells * _EDGES + WIDTH, 2), np.int32)
    scratch = aligned(WIDTH + 6, WIDTH)
    n_edges = _weigh_edges(rows, normals, neighbours, contrast, first, last, scratch, unsorted_costs, unsorted_ends)
    costs, ends = np.empty(n_edges, np.uint16), np.empty((n_edges, 2), np.int32)
    _sort_edges(unsorted_costs[:n_edges], unsorted_ends, np.zeros(_COSTLIEST + 2, np.uint32), costs, ends)

    root = np.arange(n_cells, dtype=np.int32)
    sizes = np.ones(n_cells, np.int32)
    inner_costs = np.zeros(n_cells, np.float32)
    segments = np.full((len(_SIZES), n_cells), -1, np.int32)
    for out, (laxity, fewest_cells) in zip(segments, _SIZES, strict=True):
        n_edges = _merge(costs[:n_edges], ends, np.float32(laxity * _COST_STEPS), 0, root, sizes, inner_costs)
        n_edges = _merge(costs[:n_edges], ends, np.float32(0), fewest_cells, root, sizes, inner_costs)
        _number(root, out)
    return segments


def _segment_shapes(level1: np.ndarray, segment: np.ndarray, count: int) -> np.ndarray:
    padded = count + -count % WIDTH
    anchors = np.full(count, -1, np.int32)
    moments = aligned(padded, 3, WIDTH, zeros=True)
    masses = np.zeros(padded, np.float32)
    out = aligned(padded, WIDTH)
    _add_moments(level1, segment, anchors, moments, masses)
    _shapes_of_moments(moments, masses, aligned(5, WIDTH, WIDTH, zeros=True), out)
    return out[:count]


@kernel
def _weigh_edges(
    rows: np.ndarray,
    normals: np.ndarray,
    neighbours: np.ndarray,
    contrast: np.ndarray,
    first: int,
    last: int,
    matrix: np.ndarray,
    costs: np.ndarray,
    ends: np.ndarray,
) -> int:
    """An edge costs more the more its ends differ in direction, plane and look. Returns the number of edges."""
    count = _list_edges(neighbours, first, last, ends)
    ends[count : count + WIDTH] = 0
    for start in range(0, count, WIDTH):  # an edge in each lane
        for lane in range(WIDTH):
            one, other = np.uint32(first + ends[start + lane, 0]), np.uint32(first + ends[start + lane, 1])
            prefetch(rows, (one + AHEAD, 0))
            store(matrix, (lane, 0), load(rows, (other, 0)) - load(rows, (one, 0)))
            for axis in range(3):
                matrix[WIDTH + axis, lane] = normals[one, axis]
                matrix[WIDTH + 3 + axis, lane] = normals[other, axis]
        transpose(matrix, (0, 0))
        cosine = step_one = step_other = length = look = splat(0)
        for axis in range(3):
            offset = load(matrix, (axis, 0))
            normal_one, normal_other = load(matrix, (WIDTH + axis, 0)), load(matrix, (WIDTH + 3 + axis, 0))
            cosine += normal_one * normal_other
            step_one += offset * normal_one
            step_other += offset * normal_other
            length += offset * offset
        for channel in range(_N_CHANNELS):
            change = load(matrix, (CHANNELS_AT + channel, 0)) * contrast[channel]
            look += change * change
        turn = sqrt(maximum(1 - absolute(cosine), 0))
        cost = _TURN_COST * turn + _STEP_COST * (absolute(step_one) + absolute(step_other))
        cost += _CHANNEL_COST * sqrt(look) + _LENGTH_COST * sqrt(length)
        store(costs, start, minimum(cost * _COST_STEPS, _COSTLIEST))
    return count


@inline
def _list_edges(neighbours: np.ndarray, first: int, last: int, ends: np.ndarray) -> int:
    """Each edge within the square once, with its ends counted from `first`. No branch here could be predicted."""
    count = np.uint32(0)
    for one in range(first, last):
        for rank in range(_EDGES):
            other = neighbours[one, rank]
            is_inside = (first <= other) & (other < last) & (other != one)
            row = np.uint32(other if is_inside else one)
            is_mutual = False
            for back in range(_EDGES):
                is_mutual |= neighbours[row, back] == one
            ends[count, 0] = one - first
            ends[count, 1] = other - first
            count = np.uint32(count + (is_inside & ~(is_mutual & (other < one))))
    return int(count)


@kernel
def _sort_edges(
    costs: np.ndarray, ends: np.ndarray, places: np.ndarray, sorted_costs: np.ndarray, sorted_ends: np.ndarray
) -> None:
    """By whole steps of cost, and otherwise as they come. `places` starts as zeros."""
    for edge in range(len(costs)):
        places[np.uint16(costs[edge]) + 1] += 1
    for step in range(1, len(places)):
        places[step] += places[step - 1]
    for edge in range(len(costs)):
        cost = np.uint16(costs[edge])
        sorted_costs[places[cost]] = cost
        sorted_ends[places[cost], 0] = ends[edge, 0]
        sorted_ends[places[cost], 1] = ends[edge, 1]
        places[cost] += 1


@kernel
def _merge(
    costs: np.ndarray,
    ends: np.ndarray,
    laxity: np.float32,
    fewest_cells: int,
    root: np.ndarray,
    sizes: np.ndarray,
    inner_costs: np.ndarray,
) -> int:
    """Join across each edge that is hardly costlier than those inside or, with no laxity, that leaves a small segment.

    The edges that still lie between segments move to the front, and their number is returned.
    """
    n_left = 0
    for edge in range(len(costs)):
        one = find_root(root, ends[edge, 0])
        other = find_root(root, ends[edge, 1])
        if one == other:
            continue
        if sizes[one] < sizes[other]:
            one, other = other, one
        cost = np.float32(costs[edge])
        excess = max((cost - inner_costs[one]) * sizes[one], (cost - inner_costs[other]) * sizes[other])
        if excess < laxity if laxity else sizes[other] < fewest_cells:
            root[other] = one
            sizes[one] += sizes[other]
            if laxity:
                inner_costs[one] = max(cost, inner_costs[one])
        else:
            costs[n_left] = costs[edge]
            ends[n_left, 0] = one
            ends[n_left, 1] = other
            n_left += 1
    return n_left


@kernel
def _number(root: np.ndarray, out: np.ndarray) -> None:
    count = 0
    for cell in range(len(root)):
        leader = find_root(root, cell)
        if out[leader] < 0:
            out[leader] = count
            count += 1
        out[cell] = out[leader]


@kernel
def _add_moments(
    rows: np.ndarray, segment: np.ndarray, anchors: np.ndarray, moments: np.ndarray, masses: np.ndarray
) -> None:
    """About each segment's first cell, so that float32 loses nothing."""
    for cell in range(len(rows)):
        own = segment[cell]
        if anchors[own] < 0:
            anchors[own] = cell
        offset = load(rows, (cell, 0)) - load(rows, (anchors[own], 0))
        weighted = offset * rows[cell, MASS]
        store(moments, (own, 0, 0), load(moments, (own, 0, 0)) + weighted)
        store(moments, (own, 1, 0), load(moments, (own, 1, 0)) + weighted * offset)
        store(moments, (own, 2, 0), load(moments, (own, 2, 0)) + weighted * roll_xyz(offset))
        masses[own] += rows[cell, MASS]


@kernel
def _shapes_of_moments(moments: np.ndarray, masses: np.ndarray, matrices: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(out), WIDTH):
        for lane in range(WIDTH):
            for kind in range(3):
                store(matrices, (kind, lane, 0), load(moments, (start + lane, kind, 0)) / max(masses[start + lane], 1))
        shapes_from_moments(matrices, np.float32(1))
        for lane in range(WIDTH):
            store(out, (start + lane, 0), load(matrices, (3, lane, 0)))


@kernel
def _add_rows(table: np.ndarray, group: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    for row in range(len(group)):
        own = np.uint32(group[row])
        store(sums, (own, 0), load(sums, (own, 0)) + load(table, (row, 0)))
        sizes[own, 0] += 1


@kernel
def _highest(table: np.ndarray, column: int, group: np.ndarray, top: np.ndarray) -> None:
    for row in range(len(group)):
        top[group[row]] = max(top[group[row]], table[row, column])
