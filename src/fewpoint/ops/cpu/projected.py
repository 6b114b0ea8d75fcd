"""The level rules of Seg-NN and TaylorSeg.

h W is linear in f[j], f[c] and a few sines and cosines. So the matrix product is taken once a point, and an edge
costs one gather and six multiply-adds.
"""

from typing import Any

import numpy as np

from fewpoint.ops import Edges, Projection
from fewpoint.ops.cpu.edges import deviation, difference_scale, scaled_differences
from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    inline,
    kernel,
    load_some,
    maximum,
    sin_turns,
    splat,
    store_some,
    total,
)


def pool_projected(edges: Edges, low: Projection, high: Projection | None) -> np.ndarray:
    pooled = np.empty((*edges.centres.shape, low.folded.shape[1]), np.float32)
    for block, out in enumerate(pooled):
        colour = None if edges.colour is None else edges.colour[block]
        links = edges.centres[block], edges.neighbours[block]
        _pool_block(Edges(edges.position[block], colour, edges.features[block], *links), low, high, out)
    return pooled


def _pool_block(edges: Edges, low: Projection, high: Projection | None, out: np.ndarray) -> None:
    position, colour, features, centres, neighbours = edges
    scale = difference_scale(features, centres, neighbours)
    shapes = _waves(scaled_differences(position, centres, neighbours))
    tints = np.zeros((len(features), 6), np.float32) if colour is None else _waves(colour)
    rows = np.concatenate([features, tints], axis=1)
    centre_rows = rows[centres]
    rows[:, :-6] *= scale

    def standardised(projection: Projection, highest: np.ndarray) -> Any:
        """The terms of h W, then its mean and gain."""
        products = rows @ projection.difference, centre_rows @ projection.centre
        terms, count = (*products, projection.folded, shapes, centres, neighbours), neighbours.size * out.shape[1]
        first, second = pool(*terms, None, None, highest)
        return *terms, np.float32(first / count), np.float32(1 / (deviation(first, second, count) + 1e-6))

    # Standardising keeps the order, so it can follow the maximum.
    _finish(out.ravel(), *standardised(low, out)[-2:])
    if high is not None:
        second = np.empty_like(out)
        arguments: Any = *standardised(high, second), features, scale, tints, _high_weights(shapes), second
        _pool_high(*arguments)
        out += second


def _waves(vectors: np.ndarray) -> np.ndarray:
    """E1's six values: the sine and cosine of each axis."""
    waves = np.empty((*vectors.shape[:-1], 6), np.float32)
    waves.reshape(-1, 2)[:, 0], waves.reshape(-1, 2)[:, 1] = np.sin(vectors).ravel(), np.cos(vectors).ravel()
    return waves


@kernel
def _high_weights(shapes: np.ndarray) -> np.ndarray:
    """(cos(2 pi E1) - sin(2 pi E1)) / 3, as one shifted sine."""
    weights = np.empty_like(shapes)
    for start in range(0, shapes.size, WIDTH):
        turns = load_some(shapes, (0, 0, start), shapes.size - start)
        store_some(weights, (0, 0, start), shapes.size - start, sin_turns(turns + 0.375) * (2**0.5 / 3))
    return weights


@inline
def _leaky(x: Lanes) -> Lanes:
    return maximum(x, x * 0.1)


@inline
def folded_rows(folded: np.ndarray, start: int, left: int) -> tuple[Lanes, ...]:
    return (
        load_some(folded, (0, start), left),
        load_some(folded, (1, start), left),
        load_some(folded, (2, start), left),
        load_some(folded, (3, start), left),
        load_some(folded, (4, start), left),
        load_some(folded, (5, start), left),
    )


@inline
def with_shape(y: Lanes, rows: tuple[Lanes, ...], shapes: np.ndarray, row: int, edge: int) -> Lanes:
    y = y + rows[0] * shapes[row, edge, 0] + rows[1] * shapes[row, edge, 1] + rows[2] * shapes[row, edge, 2]
    return y + rows[3] * shapes[row, edge, 3] + rows[4] * shapes[row, edge, 4] + rows[5] * shapes[row, edge, 5]


@inline
def lifted(term: np.ndarray, affine: Lanes, row: int, edge: int, start: int, left: int) -> Lanes:
    scale, shift = load_some(affine, (0, start), left), load_some(affine, (1, start), left)
    return maximum(load_some(term, (row, edge, start), left) * scale + shift, 0)


@kernel
def pool(
    of_points: np.ndarray,
    of_centres: np.ndarray,
    folded: np.ndarray,
    shapes: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    term: np.ndarray | None,
    affine: np.ndarray | None,
    out: np.ndarray,
) -> tuple[float, float]:
    """Writes max_j h W, with any learned term added, and returns the sum and the sum of squares of h W."""
    width = out.shape[1]
    first = second = 0.0
    for row in range(len(centres)):
        sums, squares = splat(0), splat(0)
        for start in range(0, width, WIDTH):
            left = width - start
            rows = folded_rows(folded, start, left)
            base = load_some(of_centres, (row, start), left) - load_some(of_points, (centres[row], start), left)
            highest = splat(-np.inf)
            for edge in range(neighbours.shape[1]):
                y = base + load_some(of_points, (neighbours[row, edge], start), left)
                y = with_shape(y, rows, shapes, row, edge)
                sums += y
                squares += y * y
                if term is not None:
                    y += lifted(term, affine, row, edge, start, left)
                highest = maximum(y, highest)
            store_some(out, (row, start), left, highest)
        first += total(sums)
        second += total(squares)
    return first, second


@kernel
def _finish(values: np.ndarray, mean: np.float32, gain: np.float32) -> None:
    for start in range(0, len(values), WIDTH):
        left = len(values) - start
        store_some(values, start, left, _leaky((load_some(values, start, left) - mean) * gain))


@kernel
def _pool_high(
    of_points: np.ndarray,
    of_centres: np.ndarray,
    folded: np.ndarray,
    shapes: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    mean: np.float32,
    gain: np.float32,
    features: np.ndarray,
    scale: np.float32,
    tints: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    length = out.shape[1] // 6
    for row in range(len(centres)):
        # E1 is constant along each of six runs of channels. The first three meet df, the rest f[c].
        for run in range(6):
            for step in range(0, length, WIDTH):
                start, source, left = run * length + step, run % 3 * length + step, length - step
                rows = folded_rows(folded, start, left)
                base = load_some(of_centres, (row, start), left) - load_some(of_points, (centres[row], start), left)
                base -= mean
                centre = load_some(features, (centres[row], source), left)
                highest = splat(-np.inf)
                for edge in range(neighbours.shape[1]):
                    point = neighbours[row, edge]
                    y = with_shape(base + load_some(of_points, (point, start), left), rows, shapes, row, edge)
                    x = (load_some(features, (point, source), left) - centre) * scale if run < 3 else centre
                    term = (x + (shapes[row, edge, run] + tints[point, run])) * weights[row, edge, run]
                    highest = maximum(y * gain + term, highest)
                store_some(out, (row, start), left, _leaky(highest))
