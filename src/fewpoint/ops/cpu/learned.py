"""The learned HiConv's term, and the gradients that training a TaylorConv needs. Each kernel takes one block.

`ops.torch.dense` defines what they compute. `d_x` is the loss's gradient with respect to x, and `left` is the number
of channels from `start` to the end of their run.
"""

import math

import numpy as np

from fewpoint.ops import POWER_EPSILON
from fewpoint.ops.cpu.projected import folded_rows, normed_term, with_offset
from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    absolute,
    allocating_kernel,
    exp,
    inline,
    kernel,
    load_some,
    log,
    maximum,
    sin_turns,
    splat,
    store_some,
    total,
    where,
)

_TURN = 2 * math.pi


@inline
def _add(array: np.ndarray, index: tuple[int, int], left: int, value: Lanes) -> None:
    store_some(array, index, left, load_some(array, index, left) + value)


@allocating_kernel
def pool_gradients(
    of_points: np.ndarray,
    of_centres: np.ndarray,
    folded: np.ndarray,
    offset_codes: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    term: np.ndarray | None,
    affine: np.ndarray | None,
    d_highest: np.ndarray,
    d_total: np.float32,
    d_squares: np.float32,
    d_points: np.ndarray,
    d_centres: np.ndarray,
    d_term: np.ndarray | None,
    d_affine: np.ndarray | None,
) -> None:
    """The backward pass of `projected.pool`. It finds each maximum again, so that the forward pass stores none."""
    width = of_centres.shape[1]
    k = neighbours.shape[1]
    ys = np.empty((k, WIDTH), np.float32)
    for row in range(len(centres)):
        for start in range(0, width, WIDTH):
            left = width - start
            rows = folded_rows(folded, start, left)
            base = load_some(of_centres, (row, start), left) - load_some(of_points, (centres[row], start), left)
            highest = splat(-np.inf)
            winner = splat(0)
            for edge in range(k):
                y = base + load_some(of_points, (neighbours[row, edge], start), left)
                y = with_offset(y, rows, offset_codes, row, edge)
                store_some(ys, (edge, 0), WIDTH, y)
                if term is not None:
                    y += normed_term(term, affine, row, edge, start, left)
                winner = where(y > highest, edge, winner)
                highest = maximum(y, highest)
            incoming = load_some(d_highest, (row, start), left)
            summed = splat(0)
            for edge in range(k):
                won = where(absolute(winner - edge) < 0.5, incoming, 0)
                d_y = won + d_total + load_some(ys, (edge, 0), WIDTH) * (d_squares + d_squares)
                _add(d_points, (neighbours[row, edge], start), left, d_y)
                summed += d_y
                if term is not None:
                    _term_gradients(term, affine, row, edge, start, left, won, d_term, d_affine)
            store_some(d_centres, (row, start), left, summed)
            _add(d_points, (centres[row], start), left, 0 - summed)


@inline
def _term_gradients(
    term: np.ndarray,
    affine: Lanes,
    row: int,
    edge: int,
    start: int,
    left: int,
    won: Lanes,
    d_term: Lanes,
    d_affine: Lanes,
) -> None:
    """The backward pass of `normed_term`."""
    d_normed = where(normed_term(term, affine, row, edge, start, left) > 0, won, 0)
    store_some(d_term, (row, edge, start), left, d_normed * load_some(affine, (0, start), left))
    _add(d_affine, (0, start), left, d_normed * load_some(term, (row, edge, start), left))
    _add(d_affine, (1, start), left, d_normed)


@inline
def _mean_feature(features: np.ndarray, neighbours: np.ndarray, row: int, start: int, left: int) -> Lanes:
    summed = splat(0)
    for edge in range(neighbours.shape[1]):
        summed += load_some(features, (neighbours[row, edge], start), left)
    return summed / neighbours.shape[1]


@inline
def _turns(phase: np.ndarray, offsets: np.ndarray, row: int, edge: int, start: int, left: int) -> Lanes:
    """An edge's phase after its ReLU, in whole turns."""
    turns = load_some(phase, (3, start), left)
    for axis in range(3):
        turns += load_some(phase, (axis, start), left) * offsets[row, edge, axis]
    return maximum(turns, 0)


@inline
def _sign(g: Lanes) -> Lanes:
    return where(g > 0, 1, where(g < 0, -1, 0))


@kernel
def taylor_term(
    phase: np.ndarray,
    power: np.float32,
    signed: bool,
    features: np.ndarray,
    edge_codes: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    term: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Writes each edge's term, and adds to the sums of it and of its square.

    `edge_codes` are already centred. Each is constant along one of six runs of channels; three runs have features.
    """
    length = phase.shape[1] // 6
    for row in range(len(neighbours)):
        for run in range(6):
            for step in range(0, length, WIDTH):
                start = run * length + step
                left = length - step
                n_features = left if run < 3 else 0
                mean = _mean_feature(features, neighbours, row, start, n_features)
                summed_u = splat(0)
                squared_u = splat(0)
                for edge in range(neighbours.shape[1]):
                    feature = load_some(features, (neighbours[row, edge], start), n_features)
                    h = (feature - mean + edge_codes[row, edge, run]) * (1 / 3)
                    g = h * sin_turns(_turns(phase, offsets, row, edge, start, left) + 0.25)
                    u = exp(log(absolute(g) + POWER_EPSILON) * power)
                    u = u * _sign(g) if signed else u
                    store_some(term, (row, edge, start), left, u)
                    summed_u += u
                    squared_u += u * u
                _add(sums, (0, start), left, summed_u)
                _add(sums, (1, start), left, squared_u)


@kernel
def taylor_gradients(
    phase: np.ndarray,
    power: np.float32,
    signed: bool,
    d_sums: np.ndarray,
    features: np.ndarray,
    edge_codes: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    d_term: np.ndarray,
    d_features: np.ndarray,
    d_phase: np.ndarray,
) -> float:
    """Returns the gradient of the power. Lanes past a run's end get no gradient, so they add nothing."""
    length = phase.shape[1] // 6
    k = neighbours.shape[1]
    d_power = 0.0
    for row in range(len(neighbours)):
        d_power_lanes = splat(0)
        for run in range(6):
            for step in range(0, length, WIDTH):
                start = run * length + step
                left = length - step
                n_features = left if run < 3 else 0
                mean = _mean_feature(features, neighbours, row, start, n_features)
                d_summed_u = load_some(d_sums, (0, start), left)
                d_squared_u = load_some(d_sums, (1, start), left) * 2
                d_x = d_y = d_z = d_bias = d_mean = splat(0)
                for edge in range(k):
                    feature = load_some(features, (neighbours[row, edge], start), n_features)
                    h = (feature - mean + edge_codes[row, edge, run]) * (1 / 3)
                    turns = _turns(phase, offsets, row, edge, start, left)
                    cosine = sin_turns(turns + 0.25)
                    size = absolute(h * cosine) + POWER_EPSILON
                    sign = _sign(h * cosine)
                    logarithm = log(size)
                    u = exp(logarithm * power)
                    u = u * sign if signed else u
                    d_log = (load_some(d_term, (row, edge, start), left) + d_summed_u + d_squared_u * u) * u
                    d_power_lanes += d_log * logarithm
                    d_g = d_log * sign * power / size
                    d_turns = d_g * h * sin_turns(turns) * -_TURN
                    d_h = d_g * cosine * (1 / 3)
                    d_x += d_turns * offsets[row, edge, 0]
                    d_y += d_turns * offsets[row, edge, 1]
                    d_z += d_turns * offsets[row, edge, 2]
                    d_bias += d_turns
                    d_mean -= d_h
                    if n_features:
                        _add(d_features, (neighbours[row, edge], start), left, d_h)
                for edge in range(k if n_features else 0):
                    _add(d_features, (neighbours[row, edge], start), left, d_mean / k)
                for axis, gradient in enumerate((d_x, d_y, d_z, d_bias)):
                    _add(d_phase, (axis, start), left, gradient)
        d_power += total(d_power_lanes)
    return d_power


@kernel
def interpolation_gradients(
    values: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    d_rows: np.ndarray,
    d_values: np.ndarray,
    d_weight: np.ndarray,
) -> None:
    """The backward pass of an interpolation into the last columns of some rows."""
    width = values.shape[1]
    lead = d_rows.shape[1] - values.shape[1]
    for row in range(len(index)):
        for edge in range(index.shape[1]):
            point = index[row, edge]
            share = weight[row, edge]
            along = splat(0)
            for start in range(0, width, WIDTH):
                incoming = load_some(d_rows, (row, lead + start), width - start)
                along += incoming * load_some(values, (point, start), width - start)
                _add(d_values, (point, start), width - start, incoming * share)
            d_weight[row, edge] = total(along)
