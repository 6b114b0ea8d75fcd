"""The graph that class scores are smoothed over: edges between neighbouring cells, weighted by how alike they are."""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.schema import HEIGHT_COLUMNS, SHAPE_COLUMNS
from fewpoint.methods.pyramid.features.shapes import NEAR, Shapes
from fewpoint.ops.simd import (
    AHEAD,
    WIDTH,
    absolute,
    aligned,
    kernel,
    lane_numbers,
    load,
    prefetch,
    row_totals,
    splat,
    store,
    total,
    where,
)

_CELLS_A_JOB = 16_384
# The difference in a feature that makes two neighbours unlike.
_UNLIKE_HEIGHT = 0.5
_UNLIKE_SHAPE = {
    "scatter": 0.3,
    "normal_z": 0.4,
    "light": 0.1,
    "redness": 0.1,
    "yellowness": 0.1,
    "not_last_return": 0.5,
}
_HEIGHT_LANE = HEIGHT_COLUMNS.index("terrain")  # that column of the shapes counts for nothing, so its lane is free


class Graph(NamedTuple):
    near: np.ndarray  # cells x neighbours, the cell itself first
    weights: np.ndarray  # summing to 1


def weigh_edges(shapes: Shapes, heights: np.ndarray, squares: np.ndarray, first: int) -> Graph:
    """For the base cells from `first` on. No edge leaves a square. `shapes.near` is renumbered from 0 in place."""
    weights = aligned(len(heights) + 1, NEAR)  # the kernel writes two rows at a time
    gains = np.array([1 / _UNLIKE_SHAPE.get(name, np.inf) for name in SHAPE_COLUMNS], np.float32)
    gains[_HEIGHT_LANE] = 1 / _UNLIKE_HEIGHT
    tables = shapes.table, heights

    def weigh(span: slice) -> None:
        _weigh(squares, first, *tables, gains, span.start, span.stop, aligned(WIDTH, WIDTH), shapes.near, weights)

    parallel.each(weigh, parallel.spans(len(heights), _CELLS_A_JOB))
    return Graph(shapes.near, weights[:-1])


@kernel
def _weigh(
    squares: np.ndarray,
    first: int,
    shapes: np.ndarray,
    heights: np.ndarray,
    gains: np.ndarray,
    start: int,
    stop: int,
    changes: np.ndarray,
    near: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Takes two cells at a time, whose sixteen edges fill the lanes."""
    is_height = absolute(lane_numbers(-_HEIGHT_LANE)) < 0.5
    is_first = lane_numbers(0) < NEAR
    for pair in range(start, stop, 2):
        for half in range(min(2, stop - pair)):
            cell = np.uint32(pair + half)
            prefetch(shapes, (cell + AHEAD, 0))
            prefetch(heights, (cell + AHEAD, 0))
            square = squares[np.uint32(first + cell)]
            own = where(is_height, load(heights, (cell, 0)), load(shapes, (cell, 0)))
            near[cell, 0] = cell
            store(changes, (half * NEAR, 0), splat(0))
            for rank in range(1, NEAR):
                linked = squares[np.uint32(near[cell, rank])] == square
                near[cell, rank] = other = np.uint32(near[cell, rank] - first if linked else cell)
                theirs = where(is_height, load(heights, (other, 0)), load(shapes, (other, 0)))
                change = (theirs - own) * load(gains, 0)
                store(changes, (half * NEAR + rank, 0), change * change + np.float32(0 if linked else np.inf))
        unlike = 1 + row_totals(changes, (0, 0))
        likeness = 1 / (unlike * unlike)
        masses = where(is_first, total(where(is_first, likeness, 0)), total(where(is_first, 0, likeness)))
        store(weights, (pair, 0), likeness / masses)
