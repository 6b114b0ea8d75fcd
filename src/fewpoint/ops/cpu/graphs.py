"""Kernels for graphs in feature space: nearest neighbours, DGCNN's edge convolution, and label propagation."""

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops import EDGE_SLOPE
from fewpoint.ops.simd import (
    WIDTH,
    aligned,
    allocating_kernel,
    bits,
    inline,
    kernel,
    load,
    lowest_bit,
    maximum,
    splat,
    store,
    total,
    where,
)

EDGE_WIDTH = 4 * WIDTH  # of both layers of an edge convolution

_ROWS_A_JOB = 128
_ROWS_AT_ONCE = 4  # of a matrix product, whose sixteen sums fill the registers
_FAR = np.float32(-1e30)


def nearest_features(features: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """For n x C rows: the indices of the k nearest of each, in no set order, and their squared distances."""
    n_rows = len(features)
    half_squares = np.vecdot(features, features) / 2
    # x . y - |y|^2 / 2 ranks as the distance does, and with a column of ones it is one product.
    ones = np.c_[features, np.ones(n_rows, np.float32)]
    columns = np.zeros((ones.shape[1], n_rows + -n_rows % WIDTH), np.float32)
    columns[:-1, :n_rows] = features.T
    columns[-1] = np.append(-half_squares, [_FAR] * (-n_rows % WIDTH))
    index, closeness = np.empty((n_rows, k), np.int64), np.empty((n_rows, k), np.float32)

    def select(span: slice) -> None:
        _select_largest(ones[span] @ columns, index[span], closeness[span])

    parallel.each(select, parallel.spans(n_rows, _ROWS_A_JOB))
    return index, np.maximum(2 * (half_squares[:, None] - closeness), 0)


def convolve_edges(
    of_neighbour: np.ndarray, of_centre: np.ndarray, neighbours: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With y = leaky(of_neighbour[j] + of_centre[c]) weight on each edge of one block, which is never stored:
    each centre's max_j y; the rank of the edge that gives it; and the 2 x C sums of y and of y^2."""
    highest, winners = np.empty_like(of_centre), np.empty_like(of_centre)
    sums = np.zeros((2, EDGE_WIDTH), np.float64)
    _convolve(of_neighbour, of_centre, neighbours, weight, _scratch(neighbours), highest, winners, sums)
    return highest, winners, sums.astype(np.float32)


def convolve_edges_backward(
    of_neighbour: np.ndarray,
    of_centre: np.ndarray,
    neighbours: np.ndarray,
    weight: np.ndarray,
    winners: np.ndarray,
    highest_gradient: np.ndarray,
    sums_gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of `of_neighbour`, `of_centre` and `weight`."""
    gradients = np.zeros_like(of_neighbour), np.zeros_like(of_centre), np.zeros_like(weight)
    given = winners, highest_gradient, sums_gradient
    inputs = of_neighbour, of_centre, neighbours, weight, np.ascontiguousarray(weight.T)
    _convolve_backward(*inputs, *given, _scratch(neighbours), *gradients)
    return gradients


@allocating_kernel
def times_graph(neighbours: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(A + A^T) values, where row i of A has `weights[i]` at `neighbours[i]`. The values are whole vectors wide."""
    out = np.zeros_like(values)
    for start in range(0, values.shape[1], WIDTH):
        for node in range(len(neighbours)):
            own, gathered = load(values, (node, start)), splat(0)
            for rank in range(neighbours.shape[1]):
                other, weight = np.uint64(neighbours[node, rank]), weights[node, rank]
                gathered += load(values, (other, start)) * weight
                store(out, (other, start), load(out, (other, start)) + own * weight)
            store(out, (node, start), load(out, (node, start)) + gathered)
    return out


def _scratch(neighbours: np.ndarray) -> np.ndarray:
    """Three tables with a row for each edge of a centre."""
    k = neighbours.shape[1]
    return aligned(3, k + -k % _ROWS_AT_ONCE, EDGE_WIDTH, zeros=True)


@allocating_kernel
def _select_largest(values: np.ndarray, index: np.ndarray, largest: np.ndarray) -> None:
    """The k-th of the maxima of 2k or more groups is under a row's k-th value, and few others lie above it."""
    n_columns, k = values.shape[1], index.shape[1]
    n_groups = min(2 * k + -2 * k % WIDTH, n_columns)
    found, places = np.empty(n_columns + WIDTH, np.float32), np.empty(n_columns, np.int64)
    for row in range(len(values)):
        for group in range(0, n_groups, WIDTH):
            peak = splat(-np.inf)
            for start in range(group, n_columns, n_groups):
                peak = maximum(load(values, (row, start)), peak)
            store(found, group, peak)
        bound = _kth_largest(found, n_groups, k)
        count = 0
        for start in range(0, n_columns, WIDTH):
            lanes = bits(load(values, (row, start)) >= bound)
            while lanes:
                places[count] = start + lowest_bit(lanes)
                found[count] = values[row, places[count]]
                count += 1
                lanes &= lanes - 1
        bound = _kth_largest(found, count, k)
        index[row], largest[row] = 0, np.nan  # which stay only where the values are not numbers
        taken = 0
        for takes_ties in (False, True):
            for place in range(count):
                if taken < k and (found[place] == bound if takes_ties else found[place] > bound):
                    index[row, taken], largest[row, taken] = places[place], found[place]
                    taken += 1


@inline
def _kth_largest(values: np.ndarray, count: int, k: int) -> np.float32:
    """Of the first `count`: the least that has fewer than k above it. There is room for a vector after them."""
    store(values, count, splat(-np.inf))
    kth = np.float32(np.inf)
    for place in range(count):
        above = splat(0)
        for start in range(0, count, WIDTH):
            above += where(load(values, start) > values[place], 1, 0)
        kth = min(kth, values[place] if total(above) < k else kth)
    return kth


@inline
def _add_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out += left right, for an `out` that is four vectors wide. a to d are rows, and 0 to 3 their vectors."""
    for row in range(0, len(out), _ROWS_AT_ONCE):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = splat(0)
        for inner in range(len(right)):
            r0, r1 = load(right, (inner, 0)), load(right, (inner, WIDTH))
            r2, r3 = load(right, (inner, 2 * WIDTH)), load(right, (inner, 3 * WIDTH))
            a, b, c, d = left[row, inner], left[row + 1, inner], left[row + 2, inner], left[row + 3, inner]
            a0, a1, a2, a3 = a0 + r0 * a, a1 + r1 * a, a2 + r2 * a, a3 + r3 * a
            b0, b1, b2, b3 = b0 + r0 * b, b1 + r1 * b, b2 + r2 * b, b3 + r3 * b
            c0, c1, c2, c3 = c0 + r0 * c, c1 + r1 * c, c2 + r2 * c, c3 + r3 * c
            d0, d1, d2, d3 = d0 + r0 * d, d1 + r1 * d, d2 + r2 * d, d3 + r3 * d
        for place, added in enumerate((a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)):
            at = row + place // 4, place % 4 * WIDTH
            store(out, at, load(out, at) + added)


@inline
def _both_layers(
    of_neighbour: np.ndarray, own: np.ndarray, near: np.ndarray, weight: np.ndarray, hidden: np.ndarray, y: np.ndarray
) -> None:
    """For the edges of one centre."""
    for rank in range(len(near)):
        for start in range(0, EDGE_WIDTH, WIDTH):
            first = load(of_neighbour, (near[rank], start)) + load(own, start)
            store(hidden, (rank, start), maximum(first, first * EDGE_SLOPE))
    y[:] = 0
    _add_product(hidden, weight, y)


@kernel
def _convolve(
    of_neighbour: np.ndarray,
    of_centre: np.ndarray,
    neighbours: np.ndarray,
    weight: np.ndarray,
    scratch: np.ndarray,
    highest: np.ndarray,
    winners: np.ndarray,
    sums: np.ndarray,
) -> None:
    hidden, y, own_sums = scratch[0], scratch[1], scratch[2]
    for centre in range(len(neighbours)):
        _both_layers(of_neighbour, of_centre[centre], neighbours[centre], weight, hidden, y)
        for start in range(0, EDGE_WIDTH, WIDTH):
            peak, winner, plain, squares = splat(-np.inf), splat(0), splat(0), splat(0)
            for rank in range(neighbours.shape[1]):
                value = load(y, (rank, start))
                winner = where(value > peak, rank, winner)
                peak = maximum(value, peak)
                plain, squares = plain + value, squares + value * value
            store(highest, (centre, start), peak)
            store(winners, (centre, start), winner)
            store(own_sums, (0, start), plain)
            store(own_sums, (1, start), squares)
        for channel in range(EDGE_WIDTH):
            sums[0, channel] += own_sums[0, channel]
            sums[1, channel] += own_sums[1, channel]


@kernel
def _convolve_backward(
    of_neighbour: np.ndarray,
    of_centre: np.ndarray,
    neighbours: np.ndarray,
    weight: np.ndarray,
    transposed: np.ndarray,
    winners: np.ndarray,
    highest_gradient: np.ndarray,
    sums_gradient: np.ndarray,
    scratch: np.ndarray,
    neighbour_gradient: np.ndarray,
    centre_gradient: np.ndarray,
    weight_gradient: np.ndarray,
) -> None:
    """The edges are made again. Each y is then replaced by its gradient."""
    hidden, y, hidden_gradient = scratch[0], scratch[1], scratch[2]
    for centre in range(len(neighbours)):
        near = neighbours[centre]
        _both_layers(of_neighbour, of_centre[centre], near, weight, hidden, y)
        for start in range(0, EDGE_WIDTH, WIDTH):
            winner, of_highest = load(winners, (centre, start)), load(highest_gradient, (centre, start))
            of_sum, of_squares = load(sums_gradient, (0, start)), load(sums_gradient, (1, start)) * 2
            for rank in range(len(near)):
                won = where(winner >= rank, where(winner <= rank, of_highest, 0), 0)
                store(y, (rank, start), won + of_sum + of_squares * load(y, (rank, start)))
        _add_product(hidden.T, y, weight_gradient)
        hidden_gradient[:] = 0
        _add_product(y, transposed, hidden_gradient)
        for start in range(0, EDGE_WIDTH, WIDTH):
            own = splat(0)
            for rank in range(len(near)):
                gradient = load(hidden_gradient, (rank, start)) * where(load(hidden, (rank, start)) > 0, 1, EDGE_SLOPE)
                store(neighbour_gradient, (near[rank], start), load(neighbour_gradient, (near[rank], start)) + gradient)
                own += gradient
            store(centre_gradient, (centre, start), own)
