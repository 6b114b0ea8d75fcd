"""Smooth segments of two sizes, by Felzenszwalb and Huttenlocher's "Efficient Graph-Based Image Segmentation".

Each stack of blocks is segmented alone, which bounds a segment's reach.
"""

import numpy as np

from fewpoint.ops.simd import WIDTH, aligned, inline, kernel, load, roll_xyz, store
from fewpoint.pyramid import shapes, terrain
from fewpoint.pyramid.channels import NAMES
from fewpoint.pyramid.grid import CHANNELS_AT, MASS
from fewpoint.pyramid.shapes import shapes_from_moments

EDGES = 6
_COST_STEPS = 512  # in a unit of cost
_COSTLIEST = 4095
_LOOKS = len(NAMES)
_SIZES = ((0.8, 3), (4.0, 4))  # of the fine and the coarse segments: the paper's k, and the fewest cells

# From the segment's own shape, then means over its cells, then its highest cell above the terrain.
_OWN = {"breadth": "breadth", "scatter": "scatter", "size": "radius"}
_OF_SHAPES = {"flatness": "flatness", "roughness": "scatter", "spacing": "radius"} | {name: name for name in NAMES}
_OF_HEIGHTS = ("terrain", "span", "high3")
COLUMNS = (*_OWN, *_OF_SHAPES, *_OF_HEIGHTS, "top")


def find_segments(
    rows: np.ndarray, normals: np.ndarray, neighbours: np.ndarray, contrast: np.ndarray, first: int, last: int
) -> np.ndarray:
    """2 x cells: the fine and the coarse segment of the level 1 cells of one stack, each numbered from 0."""
    count = last - first
    costs, ends = np.empty(count * EDGES, np.uint16), np.empty((count * EDGES, 2), np.int32)
    edges = _weigh_edges(rows, normals, neighbours, contrast, first, last, costs, ends)
    order = np.argsort(costs[:edges], kind="stable")
    costs, ends = costs[order], np.take(ends, order, axis=0)
    root, sizes, inner = np.arange(count, dtype=np.int32), np.ones(count, np.int32), np.zeros(count, np.float32)
    segments = np.full((2, count), -1, np.int32)
    for out, (laxity, least) in zip(segments, _SIZES, strict=True):
        edges = _merge(costs[:edges], ends, np.float32(laxity * _COST_STEPS), 0, root, sizes, inner)
        edges = _merge(costs[:edges], ends, np.float32(0), least, root, sizes, inner)
        _number(root, out)
    return segments


def describe_segments(
    level1: np.ndarray, segment: np.ndarray, member: np.ndarray, cell_shapes: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Segments x COLUMNS, from the segment of each level 1 cell and, as `member`, of each base cell."""
    count = int(segment.max()) + 1
    own = aligned(count + -count % WIDTH, WIDTH)
    scratch = np.full(count, -1, np.int32), aligned(len(own), 3, WIDTH, zeros=True), np.zeros(len(own), np.float32)
    _shapes(level1, segment, *scratch, aligned(5, WIDTH, WIDTH, zeros=True), own)
    top = np.full(count, -np.inf, np.float32)
    _highest(heights, member, top)
    columns = [
        own[:count, [shapes.COLUMNS.index(name) for name in _OWN.values()]],
        group_means(cell_shapes, member, count)[:, [shapes.COLUMNS.index(name) for name in _OF_SHAPES.values()]],
        group_means(heights, member, count)[:, [terrain.COLUMNS.index(name) for name in _OF_HEIGHTS]],
        top[:, None],
    ]
    return np.concatenate(columns, axis=1, out=aligned(count, WIDTH))


def group_means(table: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    sums, sizes = aligned(count, WIDTH, zeros=True), np.zeros((count, 1), np.float32)
    _add_rows(table, group, sums, sizes)
    return np.divide(sums, np.maximum(sizes, 1), out=sums)


@kernel
def _weigh_edges(
    rows: np.ndarray,
    normals: np.ndarray,
    neighbours: np.ndarray,
    contrast: np.ndarray,
    first: int,
    last: int,
    costs: np.ndarray,
    ends: np.ndarray,
) -> int:
    """An edge costs more the more its ends differ in direction, plane and look. Returns the number of edges."""
    count = 0
    for one in range(first, last):
        for rank in range(EDGES):
            other = neighbours[one, rank]
            if not first <= other < last or other == one:
                continue
            mutual = False
            for back in range(EDGES):
                mutual |= neighbours[other, back] == one
            if mutual and other < one:
                continue
            turn = step_one = step_other = length = look = np.float32(0)
            for axis in range(3):
                offset = rows[other, axis] - rows[one, axis]
                turn += normals[one, axis] * normals[other, axis]
                step_one += offset * normals[one, axis]
                step_other += offset * normals[other, axis]
                length += offset * offset
            for channel in range(_LOOKS):
                change = (rows[other, CHANNELS_AT + channel] - rows[one, CHANNELS_AT + channel]) * contrast[channel]
                look += change * change
            cost = 2 * np.sqrt(max(1 - abs(float(turn)), 0.0)) + (abs(step_one) + abs(step_other)) / 16
            cost += 0.3 * np.sqrt(look) + 0.015 * np.sqrt(length)
            costs[count], ends[count, 0], ends[count, 1] = (
                min(int(cost * _COST_STEPS), _COSTLIEST),
                one - first,
                other - first,
            )
            count += 1
    return count


@inline
def _find_root(root: np.ndarray, node: int) -> int:
    while root[node] != node:
        root[node] = root[root[node]]
        node = root[node]
    return node


@kernel
def _merge(
    costs: np.ndarray,
    ends: np.ndarray,
    laxity: np.float32,
    least: int,
    root: np.ndarray,
    sizes: np.ndarray,
    inner: np.ndarray,
) -> int:
    """Join across each edge that is hardly costlier than those inside, or that leaves a segment under `least` cells.

    The edges that still lie between segments move to the front, and their number is returned.
    """
    left = 0
    for edge in range(len(costs)):
        one, other, cost = _find_root(root, ends[edge, 0]), _find_root(root, ends[edge, 1]), np.float32(costs[edge])
        if one == other:
            continue
        if sizes[one] < sizes[other]:
            one, other = other, one
        alike = max((cost - inner[one]) * sizes[one], (cost - inner[other]) * sizes[other]) < laxity
        if alike if laxity else sizes[other] < least:
            root[other] = one
            sizes[one] += sizes[other]
            if laxity:
                inner[one] = max(cost, inner[one])
        else:
            costs[left], ends[left, 0], ends[left, 1] = costs[edge], one, other
            left += 1
    return left


@kernel
def _number(root: np.ndarray, out: np.ndarray) -> None:
    count = 0
    for cell in range(len(root)):
        leader = _find_root(root, cell)
        if out[leader] < 0:
            out[leader] = count
            count += 1
        out[cell] = out[leader]


@kernel
def _shapes(
    rows: np.ndarray,
    segment: np.ndarray,
    anchors: np.ndarray,
    moments: np.ndarray,
    masses: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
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
    for start in range(0, len(out), WIDTH):
        for lane in range(WIDTH):
            for kind in range(3):
                store(squares, (kind, lane, 0), load(moments, (start + lane, kind, 0)) / max(masses[start + lane], 1))
        shapes_from_moments(squares, np.float32(1))
        for lane in range(WIDTH):
            store(out, (start + lane, 0), load(squares, (3, lane, 0)))


@kernel
def _add_rows(table: np.ndarray, group: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    for row in range(len(group)):
        store(sums, (group[row], 0), load(sums, (group[row], 0)) + load(table, (row, 0)))
        sizes[group[row], 0] += 1


@kernel
def _highest(heights: np.ndarray, group: np.ndarray, top: np.ndarray) -> None:
    for row in range(len(group)):
        top[group[row]] = max(top[group[row]], heights[row, 0])
