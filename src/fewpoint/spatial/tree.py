"""The sixteen nearest neighbours of points that lie along a space-filling curve, for sixteen queries at a time.

Runs of points are leaves, under a tree of boxes that branches sixteen ways. Each lane is one query of a leaf. Its
best distances stay sorted in registers, with the candidates' numbers in their low bits.
"""

import math
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    aligned,
    bits,
    inline,
    insert_sorted,
    kernel,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    tagged,
    transpose,
)

K = WIDTH
STACK_DEPTH = 256
_TAGS = 2047  # the candidates that one leaf of queries can tell apart
_LEAVES_A_JOB = 512


class Neighbours(NamedTuple):
    """Nearest first, so a point leads its own list. It also fills the places that nothing within reach takes."""

    points: np.ndarray  # n x 16
    squared: np.ndarray  # distances, to a part in 4,000; the reach where no point was found

    @classmethod
    def empty(cls, count: int) -> "Neighbours":
        return cls(np.empty((count, K), np.int32), aligned(count, K))


class Tree(NamedTuple):
    starts: np.ndarray  # each leaf's first point, and the end
    axes: np.ndarray  # leaves x 3 x 16
    boxes: np.ndarray  # groups x 6 x 16: the low and the high corners of sixteen nodes
    tiers: np.ndarray  # each tier's first group, from the leaves up

    @classmethod
    def over(cls, points: np.ndarray, squares: np.ndarray, dimensions: int = 3) -> "Tree":
        """The tree over rows that start with their coordinates, given the square that each lies in.

        No leaf spans two squares, so a tile has the same leaves as the whole scan.
        """
        starts = np.empty(len(points) + 1, np.int32)
        n_leaves = _cut_leaves(squares, starts)
        groups_by_tier = [math.ceil(n_leaves / WIDTH)]
        while groups_by_tier[-1] > 1:
            groups_by_tier.append(math.ceil(groups_by_tier[-1] / WIDTH))
        boxes = aligned(sum(groups_by_tier), 6, WIDTH)
        boxes[:, :3] = np.inf
        boxes[:, 3:] = -np.inf
        axes = aligned(n_leaves, 3, WIDTH)
        tree = cls(starts[: n_leaves + 1], axes, boxes, np.cumsum([0, *groups_by_tier[:-1]]))
        _fill(points, dimensions, *tree)
        return tree

    def jobs(self, points: slice) -> list[slice]:
        """Runs of leaves that hold these points, which are whole squares."""
        first, last = np.searchsorted(self.starts, np.array([points.start, points.stop], np.int32)).tolist()
        return [slice(first + span.start, first + span.stop) for span in parallel.spans(last - first, _LEAVES_A_JOB)]

    def search(self, reach: float, leaves: slice, found: Neighbours | None = None) -> Neighbours:
        """The neighbours within `reach` of the points of those leaves, in order."""
        chosen = np.arange(*leaves.indices(len(self.axes)))
        found = found or Neighbours.empty((self.starts[chosen + 1] - self.starts[chosen]).sum())
        matrix = aligned(WIDTH, WIDTH)
        point_of_tag = np.empty(_TAGS + 1, np.int32)
        stack = np.empty(STACK_DEPTH, np.int64)
        _search(*self, chosen, np.float32(reach**2), matrix, matrix.view(np.int32), point_of_tag, stack, *found)
        return found


@kernel
def _cut_leaves(squares: np.ndarray, starts: np.ndarray) -> int:
    """Fill in where each leaf starts, and the end. Returns the number of leaves."""
    count = point = 0
    while point < len(squares):
        starts[count] = point
        end = min(point + WIDTH, len(squares))
        while squares[end - 1] != squares[point]:
            end -= 1
        count += 1
        point = end
    starts[count] = len(squares)
    return count


@kernel
def _fill(
    points: np.ndarray, dimensions: int, starts: np.ndarray, axes: np.ndarray, boxes: np.ndarray, tiers: np.ndarray
) -> None:
    for leaf in range(len(axes)):
        for lane in range(WIDTH):
            point = np.uint32(min(starts[leaf] + lane, starts[leaf + 1] - 1))
            axes[leaf, 0, lane] = points[point, 0]
            axes[leaf, 1, lane] = points[point, 1]
            axes[leaf, 2, lane] = points[point, 2] if dimensions > 2 else 0
    for leaf in range(len(axes)):
        for axis in range(3):
            boxes[leaf // WIDTH, axis, leaf % WIDTH] = -largest(0 - load(axes, (leaf, axis, 0)))
            boxes[leaf // WIDTH, 3 + axis, leaf % WIDTH] = largest(load(axes, (leaf, axis, 0)))
    for tier in range(1, len(tiers)):
        for node in range(tiers[tier] - tiers[tier - 1]):
            group, below = tiers[tier] + node // WIDTH, tiers[tier - 1] + node
            for axis in range(3):
                boxes[group, axis, node % WIDTH] = -largest(0 - load(boxes, (below, axis, 0)))
                boxes[group, 3 + axis, node % WIDTH] = largest(load(boxes, (below, 3 + axis, 0)))


@inline
def squared_gap(low: Lanes, high: Lanes, other_low: Lanes, other_high: Lanes) -> Lanes:
    """The squared gap between two intervals."""
    gap = maximum(maximum(low - other_high, other_low - high), 0)
    return gap * gap


@inline
def _within_bounds(axes: np.ndarray, leaf: int, queries: int, bounds: np.ndarray) -> int:
    """A bit for each point of a leaf that is within the bound of some query. Row 0 of `bounds` has them, negated."""
    x, y, z = load(axes, (leaf, 0, 0)), load(axes, (leaf, 1, 0)), load(axes, (leaf, 2, 0))
    least_excess = splat(0)
    for lane in range(WIDTH):
        dx, dy, dz = x - axes[queries, 0, lane], y - axes[queries, 1, lane], z - axes[queries, 2, lane]
        least_excess = minimum(dx * dx + bounds[0, lane] + dy * dy + dz * dz, least_excess)
    return bits(least_excess < 0)


@kernel
def _search(
    starts: np.ndarray,
    axes: np.ndarray,
    boxes: np.ndarray,
    tiers: np.ndarray,
    chosen: np.ndarray,
    reach: np.float32,
    matrix: np.ndarray,
    matrix_bits: np.ndarray,
    point_of_tag: np.ndarray,
    stack: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
) -> None:
    row = 0
    for own in chosen:
        x, y, z = load(axes, (own, 0, 0)), load(axes, (own, 1, 0)), load(axes, (own, 2, 0))
        far = tagged(splat(reach), _TAGS, 0)
        best = (far, far, far, far, far, far, far, far, far, far, far, far, far, far, far, far)
        # An entry is a node and its tier; tier 0 is a leaf. The nearest leaves come off first, to tighten the bound.
        stack[0] = len(tiers)
        depth = tags = 1
        for leaf in (own + 1, own - 1, own):
            if 0 <= leaf < len(axes):
                stack[depth] = leaf << 4
                depth += 1
        while depth and tags + WIDTH <= _TAGS:
            depth -= 1
            node, tier = stack[depth] >> 4, stack[depth] & 15
            if tier < len(tiers):
                group, lane = tiers[tier] + node // WIDTH, node % WIDTH
                gaps = squared_gap(x, x, boxes[group, 0, lane], boxes[group, 3, lane])
                gaps += squared_gap(y, y, boxes[group, 1, lane], boxes[group, 4, lane])
                gaps += squared_gap(z, z, boxes[group, 2, lane], boxes[group, 5, lane])
                if not bits(gaps < best[K - 1]):
                    continue
            if tier:
                gaps = splat(0)
                group = tiers[tier - 1] + node
                for axis in range(3):
                    low, high = boxes[own // WIDTH, axis, own % WIDTH], boxes[own // WIDTH, 3 + axis, own % WIDTH]
                    gaps += squared_gap(low, high, load(boxes, (group, axis, 0)), load(boxes, (group, 3 + axis, 0)))
                near = bits(gaps < largest(best[K - 1]))
                while near:
                    child = node * WIDTH + lowest_bit(near)
                    near &= near - 1
                    stack[depth] = child << 4 | tier - 1
                    depth += tier > 1 or abs(child - own) > 1
                continue
            store(matrix, (0, 0), 0 - best[K - 1])
            wanted = _within_bounds(axes, node, own, matrix) & (1 << starts[node + 1] - starts[node]) - 1
            while wanted:
                lane = lowest_bit(wanted)
                wanted &= wanted - 1
                dx, dy, dz = x - axes[node, 0, lane], y - axes[node, 1, lane], z - axes[node, 2, lane]
                distance = dx * dx + np.float32(1e-30) + dy * dy + dz * dz  # never denormal, which is slow
                best = insert_sorted(best, tagged(distance, _TAGS, tags))
                point_of_tag[tags] = starts[node] + lane
                tags += 1
        for rank in range(K):
            store(matrix, (rank, 0), best[rank])
        transpose(matrix, (0, 0))
        for lane in range(starts[own + 1] - starts[own]):
            point_of_tag[0] = starts[own] + lane
            store(squared, (row, 0), tagged(load(matrix, (lane, 0)), _TAGS, 0))
            for rank in range(K):
                index[row, rank] = point_of_tag[matrix_bits[lane, rank] & _TAGS]
            row += 1
