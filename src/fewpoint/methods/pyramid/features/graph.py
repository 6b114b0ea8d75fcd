"""The graph that class scores are smoothed over: edges between neighbouring cells, weighted by how alike they are."""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.schema import HEIGHT_COLUMNS, SHAPE_COLUMNS
from fewpoint.methods.pyramid.features.shapes import NEAR, Shapes
from fewpoint.ops.simd import kernel, load, total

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


class Graph(NamedTuple):
    near: np.ndarray  # cells x neighbours, the cell itself first
    weights: np.ndarray  # summing to 1


def weigh_edges(shapes: Shapes, heights: np.ndarray, squares: np.ndarray, first: int) -> Graph:
    """For the base cells from `first` on. No edge leaves a square. `shapes.near` is renumbered from 0 in place."""
    graph = Graph(shapes.near, np.empty(shapes.near.shape, np.float32))
    gains = np.array([1 / _UNLIKE_SHAPE.get(name, np.inf) for name in SHAPE_COLUMNS], np.float32)
    scaled_heights = heights[:, HEIGHT_COLUMNS.index("terrain")] / np.float32(_UNLIKE_HEIGHT)

    def weigh(span: slice) -> None:
        _weigh(squares, first, shapes.table, scaled_heights, gains, span.start, span.stop, *graph)

    parallel.each(weigh, parallel.spans(len(heights), _CELLS_A_JOB))
    return graph


@kernel
def _weigh(
    squares: np.ndarray,
    first: int,
    shapes: np.ndarray,
    heights: np.ndarray,
    gains: np.ndarray,
    start: int,
    stop: int,
    near: np.ndarray,
    weights: np.ndarray,
) -> None:
    one = np.float32(1)
    for cell in range(start, stop):
        own = load(shapes, (cell, 0))
        mass = one
        for rank in range(1, NEAR):
            linked = squares[np.uint32(near[cell, rank])] == squares[first + cell]
            other = np.uint32(near[cell, rank] - first if linked else cell)
            change = (load(shapes, (other, 0)) - own) * load(gains, 0)
            step = heights[other] - heights[cell]
            unlike = one + total(change * change) + step * step
            near[cell, rank] = other
            weights[cell, rank] = np.float32(linked) / (unlike * unlike)
            mass += weights[cell, rank]
        near[cell, 0] = cell
        weights[cell, 0] = one
        for rank in range(NEAR):
            weights[cell, rank] *= one / mass
