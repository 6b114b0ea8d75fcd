"""Weighted sums of coarse rows, their moments and their transpose."""

import numpy as np

from fewpoint.ops import Stencil
from fewpoint.ops.simd import WIDTH, aligned, kernel, load, load_some, splat, store, store_some, total

# Channels are taken in strips, so that the strip of every coarse row stays in the second-level cache.
_STRIP = 4 * WIDTH
_NOTHING = np.empty((0, 0), np.float32)


def interpolate(values: np.ndarray, stencil: Stencil, shift: np.ndarray, after: np.ndarray | None = None) -> np.ndarray:
    n_blocks, n_points, _ = stencil.points.shape
    lead = 0 if after is None else after.shape[2]
    out = np.empty((n_blocks, n_points, lead + values.shape[2]), np.float32)
    values = np.ascontiguousarray(values)
    shift = np.array(shift[..., 0], order="C")
    for block in range(n_blocks):
        leading = None if after is None else after[block]
        interpolate_block(
            values[block], stencil.points[block], stencil.weight[block], shift[block], leading, out[block]
        )
    return out


def interpolate_block(
    values: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    after: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """`interpolate` for one block, into `out`."""
    if after is not None:
        out[:, : after.shape[1]] = after
    _interpolate(aligned(len(values), _STRIP), values, index, weight, shift, _NOTHING, out)


def interpolation_moments(values: np.ndarray, stencil: Stencil) -> tuple[np.ndarray, np.ndarray]:
    moments = np.zeros((len(values), 2, stencil.points.shape[1]), np.float32)
    for rows, index, weight, out in zip(np.ascontiguousarray(values), *stencil, moments, strict=True):
        _interpolate(aligned(len(rows), _STRIP), rows, index, weight, np.empty(0, np.float32), out, _NOTHING)
    return moments[:, 0], moments[:, 1]


def scatter(values: np.ndarray, stencil: Stencil, count: int) -> np.ndarray:
    out = np.zeros((len(values), count, values.shape[2]), np.float32)
    for rows, index, weight, sums in zip(np.ascontiguousarray(values), *stencil, out, strict=True):
        _scatter(rows, index, weight, sums)
    return out


@kernel
def _interpolate(
    strip: np.ndarray,
    values: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fills the last columns of `out` or, if that is empty, adds up the rows' moments."""
    width = values.shape[1]
    for start in range(0, width, _STRIP):
        left = width - start
        for point in range(len(values)):
            for part in range(0, _STRIP, WIDTH):
                store(strip, (point, part), load_some(values, (point, start + part), left - part))
        for row in range(len(index)):
            a = b = c = d = splat(shift[row] if len(out) else np.float32(0))
            for edge in range(index.shape[1]):
                point = index[row, edge]
                share = weight[row, edge]
                a += load(strip, (point, 0)) * share
                b += load(strip, (point, WIDTH)) * share
                c += load(strip, (point, 2 * WIDTH)) * share
                d += load(strip, (point, 3 * WIDTH)) * share
            if len(out):
                column = out.shape[1] - left
                store_some(out, (row, column), left, a)
                store_some(out, (row, column + WIDTH), left - WIDTH, b)
                store_some(out, (row, column + 2 * WIDTH), left - 2 * WIDTH, c)
                store_some(out, (row, column + 3 * WIDTH), left - 3 * WIDTH, d)
            else:
                moments[0, row] += total(a + b + c + d)
                moments[1, row] += total(a * a + b * b + c * c + d * d)


@kernel
def _scatter(values: np.ndarray, index: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(index)):
        for edge in range(index.shape[1]):
            for channel in range(values.shape[1]):
                out[index[row, edge], channel] += weight[row, edge] * values[row, channel]
