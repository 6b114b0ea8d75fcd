"""The level rules of Seg-NN and TaylorSeg.

h W is linear in f[j], f[c] and a few sines and cosines. So the matrix product is taken once a point, and an edge
costs one gather and six multiply-adds.
"""

from typing import NamedTuple

import numpy as np

from fewpoint.ops import LEAKY_SLOPE, PROJECTED_EPSILON, Edges, Projection
from fewpoint.ops.cpu.edges import deviation, difference_scale, scaled_differences
from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    allocating_kernel,
    inline,
    kernel,
    load_some,
    maximum,
    sin_turns,
    splat,
    store_some,
    total,
)


class _Terms(NamedTuple):
    """The parts that an edge's h W is added up from, in the order that the kernels take them."""

    of_points: np.ndarray  # n x C
    of_centres: np.ndarray  # m x C
    folded: np.ndarray  # 6 x C
    offset_codes: np.ndarray  # m x k x 6
    centres: np.ndarray
    neighbours: np.ndarray


def pool_projected(edges: Edges, low: Projection, high: Projection | None) -> np.ndarray:
    pooled = np.empty((*edges.centres.shape, low.folded.shape[1]), np.float32)
    for block, out in enumerate(pooled):
        colour = None if edges.colour is None else edges.colour[block]
        one_block = Edges(
            edges.position[block], colour, edges.features[block], edges.centres[block], edges.neighbours[block]
        )
        _pool_block(one_block, low, high, out)
    return pooled


def _pool_block(edges: Edges, low: Projection, high: Projection | None, out: np.ndarray) -> None:
    position, colour, features, centres, neighbours = edges
    scale = difference_scale(features, centres, neighbours)
    offset_codes = _encode(scaled_differences(position, centres, neighbours))
    colour_codes = np.zeros((len(features), 6), np.float32) if colour is None else _encode(colour)
    rows = np.concatenate([features, colour_codes], axis=1)
    centre_rows = rows[centres]
    rows[:, :-6] *= scale

    def terms_of(projection: Projection) -> _Terms:
        of_points = rows @ projection.difference
        of_centres = centre_rows @ projection.centre
        return _Terms(of_points, of_centres, projection.folded, offset_codes, centres, neighbours)

    # Standardising keeps the order, so it can follow the maximum.
    mean, gain = _pool_and_measure(terms_of(low), out)
    _finish(out.ravel(), mean, gain)
    if high is not None:
        terms = terms_of(high)
        pooled_high = np.empty_like(out)
        mean, gain = _pool_and_measure(terms, pooled_high)
        _pool_high(*terms, mean, gain, features, scale, colour_codes, _high_weights(offset_codes), pooled_high)
        out += pooled_high


def _pool_and_measure(terms: _Terms, out: np.ndarray) -> tuple[np.float32, np.float32]:
    """Write max_j h W, and return the mean and the gain that standardise h W."""
    summed, squares = pool(*terms, None, None, out)
    count = terms.neighbours.size * out.shape[1]
    return np.float32(summed / count), np.float32(1 / (deviation(summed, squares, count) + PROJECTED_EPSILON))


def _encode(vectors: np.ndarray) -> np.ndarray:
    """E1's six values: the sine and cosine of each axis."""
    codes = np.empty((*vectors.shape[:-1], 6), np.float32)
    pairs = codes.reshape(-1, 2)
    pairs[:, 0] = np.sin(vectors).ravel()
    pairs[:, 1] = np.cos(vectors).ravel()
    return codes


@allocating_kernel
def _high_weights(offset_codes: np.ndarray) -> np.ndarray:
    """(cos(2 pi E1) - sin(2 pi E1)) / 3, as one shifted sine."""
    weights = np.empty_like(offset_codes)
    for start in range(0, offset_codes.size, WIDTH):
        turns = load_some(offset_codes, (0, 0, start), offset_codes.size - start)
        store_some(weights, (0, 0, start), offset_codes.size - start, sin_turns(turns + 0.375) * (2**0.5 / 3))
    return weights


@inline
def _leaky(x: Lanes) -> Lanes:
    return maximum(x, x * LEAKY_SLOPE)


@inline
def folded_rows(folded: np.ndarray, start: int, left: int) -> tuple[Lanes, ...]:
    """Some channels of the six folded rows of W."""
    return (
        load_some(folded, (0, start), left),
        load_some(folded, (1, start), left),
        load_some(folded, (2, start), left),
        load_some(folded, (3, start), left),
        load_some(folded, (4, start), left),
        load_some(folded, (5, start), left),
    )


@inline
def with_offset(y: Lanes, rows: tuple[Lanes, ...], offset_codes: np.ndarray, row: int, edge: int) -> Lanes:
    """y plus what the code of an edge's offset adds to h W."""
    y = y + rows[0] * offset_codes[row, edge, 0] + rows[1] * offset_codes[row, edge, 1]
    y = y + rows[2] * offset_codes[row, edge, 2] + rows[3] * offset_codes[row, edge, 3]
    return y + rows[4] * offset_codes[row, edge, 4] + rows[5] * offset_codes[row, edge, 5]


@inline
def normed_term(term: np.ndarray, affine: Lanes, row: int, edge: int, start: int, left: int) -> Lanes:
    """Some channels of an edge's learned term, after its BatchNorm and ReLU."""
    scale, shift = load_some(affine, (0, start), left), load_some(affine, (1, start), left)
    return maximum(load_some(term, (row, edge, start), left) * scale + shift, 0)


@kernel
def pool(
    of_points: np.ndarray,
    of_centres: np.ndarray,
    folded: np.ndarray,
    offset_codes: np.ndarray,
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
                y = with_offset(y, rows, offset_codes, row, edge)
                sums += y
                squares += y * y
                if term is not None:
                    y += normed_term(term, affine, row, edge, start, left)
                highest = maximum(y, highest)
            store_some(out, (row, start), left, highest)
        first += total(sums)
        second += total(squares)
    return first, second


@kernel
def _finish(values: np.ndarray, mean: np.float32, gain: np.float32) -> None:
    """Standardise in place, and apply the leaky ReLU."""
    for start in range(0, len(values), WIDTH):
        left = len(values) - start
        store_some(values, start, left, _leaky((load_some(values, start, left) - mean) * gain))


@kernel
def _pool_high(
    of_points: np.ndarray,
    of_centres: np.ndarray,
    folded: np.ndarray,
    offset_codes: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    mean: np.float32,
    gain: np.float32,
    features: np.ndarray,
    scale: np.float32,
    colour_codes: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes the fixed HiConv: leaky(max_j (standardise(h W) + T))."""
    length = out.shape[1] // 6
    for row in range(len(centres)):
        # E1 is constant along each of six runs of channels. The first three meet df, the rest f[c].
        for run in range(6):
            for step in range(0, length, WIDTH):
                start = run * length + step
                source = run % 3 * length + step
                left = length - step
                rows = folded_rows(folded, start, left)
                base = load_some(of_centres, (row, start), left) - load_some(of_points, (centres[row], start), left)
                base -= mean
                centre = load_some(features, (centres[row], source), left)
                highest = splat(-np.inf)
                for edge in range(neighbours.shape[1]):
                    point = neighbours[row, edge]
                    y = with_offset(base + load_some(of_points, (point, start), left), rows, offset_codes, row, edge)
                    x = (load_some(features, (point, source), left) - centre) * scale if run < 3 else centre
                    term = (x + (offset_codes[row, edge, run] + colour_codes[point, run])) * weights[row, edge, run]
                    highest = maximum(y * gain + term, highest)
                store_some(out, (row, start), left, _leaky(highest))
