"""What the level rules share: the spread of differences along edges."""

import math

import numpy as np

from fewpoint.ops import STD_EPSILON
from fewpoint.ops.simd import WIDTH, kernel, load_some, splat, total


def deviation(total: float, squares: float, count: int) -> float:
    """The standard deviation of `count` numbers, from their sum and their sum of squares."""
    return math.sqrt(max(squares - total * total / count, 0) / max(count - 1, 1))


def difference_scale(values: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> np.float32:
    """1 / (std(values[j] - values[c]) + 1e-5), over one block's edges."""
    summed, squares = _moments(values, centres, neighbours)
    std = deviation(summed, squares, neighbours.size * values.shape[1])
    return np.float32(1 / (std + STD_EPSILON))


def scaled_differences(values: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The m x k x 3 changes in position or colour along one block's edges, over their standard deviation."""
    scale = difference_scale(values, centres, neighbours)
    out = np.empty((*neighbours.shape, 3), np.float32)
    _differences(values, centres, neighbours, scale, out)
    return out


@kernel
def _differences(
    values: np.ndarray, centres: np.ndarray, neighbours: np.ndarray, scale: np.float32, out: np.ndarray
) -> None:
    for row in range(len(centres)):
        for edge in range(neighbours.shape[1]):
            for axis in range(3):
                out[row, edge, axis] = (values[neighbours[row, edge], axis] - values[centres[row], axis]) * scale


@kernel
def _moments(values: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> tuple[float, float]:
    """The sum and the sum of squares of the differences along all edges."""
    width = values.shape[1]
    first = second = 0.0
    for row in range(len(centres)):
        sums, squares = splat(0), splat(0)
        for start in range(0, width, WIDTH):
            centre = load_some(values, (centres[row], start), width - start)
            for edge in range(neighbours.shape[1]):
                difference = load_some(values, (neighbours[row, edge], start), width - start) - centre
                sums += difference
                squares += difference * difference
        first += total(sums)
        second += total(squares)
    return first, second
