"""A search tree over a scan's points, for finding all that lie within a circle or a ball."""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops.simd import (
    WIDTH,
    bits,
    clamped,
    count_bits,
    inline,
    kernel,
    lane_numbers,
    load,
    lowest_bit,
    packed,
    store,
)
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.tree import Tree, squared_gap
from fewpoint.spatial.voxels import SQUARE, SQUARE_BITS, spread_bits

# A sort key holds a point's square within its job, its layer of cubes, its place on the curve, and its index.
_SQUARE_BITS, _LAYER_BITS, _CURVE_BITS, _INDEX_BITS = 8, 3, 3 * SQUARE_BITS, 28
_POINTS_A_JOB = 2**15
_HIGHEST = 1e9


class PointTree(NamedTuple):
    tree: Tree  # in voxels
    order: np.ndarray  # the point at each place in the tree
    square_of_leaf: np.ndarray


def build_point_tree(xyz: np.ndarray, lattice: Lattice) -> PointTree:
    """The tree over n x 3 positions, which it holds along a Morton curve through each square.

    Empty stretches of over a square are closed up. So float32 holds far-apart plots, and no search that reaches less
    than a square can tell.
    """
    squares = lattice.squares(xyz)
    order = squares.order()
    near_places = np.stack([_closed_up(axis) for axis in squares.places.T], axis=1)
    floor = np.floor(np.median(xyz[:: len(xyz) // 256 + 1, 2]) / lattice.step) * lattice.step
    origin = np.append(lattice.origin, floor)
    points = np.empty((len(xyz), 3), np.float32)
    numbers = np.arange(len(squares.counts), dtype=np.int32)
    square = np.repeat(numbers, squares.counts)

    def sort(span: slice) -> None:
        keys = np.empty(span.stop - span.start, np.int64)
        unsorted = np.empty((len(keys), 3), np.float32)
        own = order[span].copy()
        _place(xyz, own, square[span], origin, 1 / lattice.step, squares.places, near_places, keys, unsorted)
        keys.sort()
        _arrange(keys, own, unsorted, order[span], points[span])

    starts = np.cumsum(squares.counts) - squares.counts
    job_of_square = starts // _POINTS_A_JOB + (numbers >> _SQUARE_BITS)
    cuts = [*starts[np.flatnonzero(np.diff(job_of_square, prepend=-1))].tolist(), len(xyz)]
    parallel.each(sort, map(slice, cuts[:-1], cuts[1:]))
    tree = Tree.over(points, square)
    return PointTree(tree, order, square[tree.starts[:-1]])


def _closed_up(places: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(places, return_inverse=True)
    closed = np.append(0, np.cumsum(np.minimum(np.diff(distinct), 2)))
    return (closed - closed[-1] // 2)[which]


@kernel
def _place(
    xyz: np.ndarray,
    order: np.ndarray,
    square: np.ndarray,
    origin: np.ndarray,
    to_squares: float,
    places: np.ndarray,
    near_places: np.ndarray,
    keys: np.ndarray,
    points: np.ndarray,
) -> None:
    """Give each point its float32 position and its sort key."""
    for i in range(len(order)):
        height = (xyz[order[i], 2] - origin[2]) * to_squares * SQUARE
        points[i, 2] = height = clamped(height, _HIGHEST)
        voxel = int(np.floor(height))
        layer = voxel >> SQUARE_BITS & (2**_LAYER_BITS - 1)
        curve = spread_bits(voxel & (SQUARE - 1)) << 2
        for axis in range(2):
            within = (xyz[order[i], axis] - origin[axis]) * to_squares - places[square[i], axis]
            within = min(max(within, 0.0), 1 - 1e-9) * SQUARE
            points[i, axis] = near_places[square[i], axis] * SQUARE + within
            curve |= spread_bits(int(within)) << axis
        cube = np.int64(square[i] - square[0]) << _LAYER_BITS | layer
        keys[i] = (cube << _CURVE_BITS | curve) << _INDEX_BITS | i


@kernel
def _arrange(keys: np.ndarray, own: np.ndarray, unsorted: np.ndarray, order: np.ndarray, points: np.ndarray) -> None:
    for i in range(len(keys)):
        index = keys[i] & (2**_INDEX_BITS - 1)
        order[i] = own[index]
        for axis in range(3):
            points[i, axis] = unsorted[index, axis]


@inline
def points_within(tree: Tree, centre: tuple, radius: float, z_weight: int, stack: np.ndarray, found: np.ndarray) -> int:
    """Gather the points within a ball or, if `z_weight` is 0, within a circle in plan. Returns how many.

    The four rows of `found` get their offsets in x, y and z, and their squared distances. It stops when that is full.
    """
    x, y, z = centre
    limit = np.float32(radius * radius)
    count = 0
    stack[0] = len(tree.tiers)  # an entry is a node and its tier; tier 0 is a leaf
    depth = 1
    while depth and count + WIDTH <= found.shape[1]:
        depth -= 1
        node, tier = stack[depth] >> 4, stack[depth] & 15
        if tier:
            group = tree.tiers[tier - 1] + node
            gaps = squared_gap(x, x, load(tree.boxes, (group, 0, 0)), load(tree.boxes, (group, 3, 0)))
            gaps += squared_gap(y, y, load(tree.boxes, (group, 1, 0)), load(tree.boxes, (group, 4, 0)))
            if z_weight:
                gaps += squared_gap(z, z, load(tree.boxes, (group, 2, 0)), load(tree.boxes, (group, 5, 0)))
            near = bits(gaps < limit)
            while near:
                stack[depth] = (node * WIDTH + lowest_bit(near)) << 4 | tier - 1
                depth += 1
                near &= near - 1
            continue
        dx = load(tree.axes, (node, 0, 0)) - x
        dy = load(tree.axes, (node, 1, 0)) - y
        dz = load(tree.axes, (node, 2, 0)) - z
        squared = dx * dx + dy * dy + dz * dz * z_weight
        inside = bits(squared < limit) & bits(lane_numbers(0) < tree.starts[node + 1] - tree.starts[node])
        for row, values in enumerate((dx, dy, dz, squared)):
            store(found, (row, count), packed(values, inside))
        count += count_bits(inside)
    return count
