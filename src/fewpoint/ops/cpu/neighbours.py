"""Farthest point sampling and nearest neighbours. At the size of a block, vector brute force beats any tree."""

import numpy as np

from fewpoint.ops import MAX_NEIGHBOURS
from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    bits,
    inline,
    kernel,
    lane_numbers,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)

_GROUPS = MAX_NEIGHBOURS  # points are dealt into so many groups, whose minima bound the k-th distance


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values))[:, None], index]


def farthest_points(position: np.ndarray, count: int) -> np.ndarray:
    picked = np.zeros((len(position), count), np.int32)
    # The padding repeats point 0, which is picked first, so it can only lose ties.
    for axes, out in zip(_by_axis(position, position[:, 0, :, None]), picked, strict=True):
        _sample(axes, np.full(axes.shape[1], np.inf, np.float32), out)
    return picked


def nearest(queries: np.ndarray, position: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    index = np.zeros((*queries.shape[:2], k), np.int32)
    squared = np.zeros(index.shape, np.float32)
    for block, axes in enumerate(_by_axis(position, np.inf)):
        distances = np.empty(axes.shape[1], np.float32)
        minima = np.empty(_GROUPS, np.float32)
        _search(np.ascontiguousarray(queries[block]), axes, distances, minima, index[block], squared[block])
    return index, squared


def _by_axis(position: np.ndarray, padding: np.ndarray | float) -> np.ndarray:
    """B x 3 x n, with n padded to whole groups."""
    blocks, count, _ = position.shape
    axes = np.empty((blocks, 3, count + -count % _GROUPS), np.float32)
    axes[:, :, :count] = position.mT
    axes[:, :, count:] = padding
    return axes


@inline
def _squared_distances(axes: np.ndarray, start: int, x: float, y: float, z: float) -> Lanes:
    dx, dy, dz = load(axes, (0, start)) - x, load(axes, (1, start)) - y, load(axes, (2, start)) - z
    return dx * dx + dy * dy + dz * dz


@kernel
def _sample(axes: np.ndarray, gaps: np.ndarray, picked: np.ndarray) -> None:
    """Farthest point sampling of one block. `gaps` holds each point's squared distance to the nearest pick."""
    for turn in range(1, len(picked)):
        last = picked[turn - 1]
        x, y, z = axes[0, last], axes[1, last], axes[2, last]
        widest = splat(-1)  # each lane's largest gap so far
        owner = splat(0)  # and the point that has it
        numbers = lane_numbers(0)
        for start in range(0, len(gaps), WIDTH):
            gap = minimum(_squared_distances(axes, start, x, y, z), load(gaps, start))
            store(gaps, start, gap)
            owner = where(gap > widest, numbers, owner)
            widest = maximum(gap, widest)
            numbers += WIDTH
        is_widest = widest >= largest(widest)
        picked[turn] = -largest(where(is_widest, 0 - owner, -np.inf))  # the first of them


@inline
def _bound(minima: np.ndarray, k: int) -> float:
    """The k-th smallest of the groups' minima. At least k points, and seldom many more, are that near."""
    bound = splat(0)
    for start in range(0, _GROUPS, 2 * WIDTH):
        low, high = load(minima, start), load(minima, start + WIDTH)
        low_rank, high_rank = splat(0), splat(0)
        for group in range(_GROUPS):
            low_rank += where(low > minima[group], 1, 0)
            high_rank += where(high > minima[group], 1, 0)
        bound = maximum(bound, maximum(where(low_rank < k, low, 0), where(high_rank < k, high, 0)))
    return largest(bound)


@kernel
def _search(
    queries: np.ndarray,
    axes: np.ndarray,
    distances: np.ndarray,
    minima: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
) -> None:
    """Brute force in two passes: all distances and a bound on the k-th, then the points within that bound."""
    k = index.shape[1]
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        for part in range(0, _GROUPS, WIDTH):
            least = splat(np.inf)
            for start in range(part, len(distances), _GROUPS):
                distance = _squared_distances(axes, start, x, y, z)
                store(distances, start, distance)
                least = minimum(distance, least)
            store(minima, part, least)
        bound = _bound(minima, k)
        found = 0
        for start in range(0, len(distances), _GROUPS):
            within = 0
            for part in range(0, _GROUPS, WIDTH):
                within |= bits(load(distances, start + part) <= bound) << part
            while within:
                point = start + lowest_bit(within)
                within &= within - 1
                slot = found
                if found >= k:  # it can only take the place of the farthest so far
                    slot, worst = 0, squared[query, 0]
                    for other in range(1, k):
                        slot = other if squared[query, other] >= worst else slot
                        worst = max(worst, squared[query, other])
                    if distances[point] >= worst:
                        continue
                index[query, slot], squared[query, slot] = point, distances[point]
                found += 1
