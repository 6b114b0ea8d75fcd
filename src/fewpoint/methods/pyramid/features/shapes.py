"""The shape and the look of each cell's neighbourhood."""

from typing import NamedTuple

import numpy as np

from fewpoint.methods.pyramid.features.schema import CHANNELS, SHAPE_COLUMNS
from fewpoint.ops.simd import (
    AHEAD,
    WIDTH,
    Lanes,
    absolute,
    aligned,
    allocating_kernel,
    inline,
    kernel,
    lane_numbers,
    load,
    maximum,
    minimum,
    prefetch,
    roll_xyz,
    rolled,
    rough_log2,
    splat,
    sqrt,
    store,
    transpose,
    where,
)
from fewpoint.spatial.tree import K, Neighbours
from fewpoint.spatial.voxels import CHANNELS_AT, MASS

NEAR = 8  # neighbours that are kept, the cell itself among them

_BLENDED = 6  # coarser cells that a finer one interpolates between
_N_CHANNELS = len(CHANNELS)
_AXIS_RATIO, _SCATTER, _NORMAL_Z, _VERTICALITY, _THICKNESS, _RADIUS, _LIFT, _BULGE, _RISE, _TEXTURE = map(
    SHAPE_COLUMNS.index,
    ("axis_ratio", "scatter", "normal_z", "verticality", "thickness", "radius", "lift", "bulge", "rise", "texture"),
)
_FIRST_CHANNEL = SHAPE_COLUMNS.index(CHANNELS[0])

_channels_to_their_columns = rolled(_FIRST_CHANNEL - CHANNELS_AT)

Vector = tuple[Lanes, Lanes, Lanes]


class Shapes(NamedTuple):
    table: np.ndarray  # cells x SHAPE_COLUMNS
    normals: np.ndarray  # cells x 3, or empty if they are not wanted
    near: np.ndarray  # cells x NEAR

    @classmethod
    def empty(cls, n_cells: int, with_normals: bool) -> "Shapes":
        normals = np.empty((n_cells if with_normals else 0, 3), np.float32)
        return cls(aligned(n_cells, WIDTH), normals, np.empty((n_cells, NEAR), np.int32))

    def from_row(self, first: int) -> "Shapes":
        return Shapes(self.table[first:], self.normals[first:], self.near[first:])


def measure_shapes(rows: np.ndarray, first: int, found: Neighbours, cell_width: float, out: Shapes) -> None:
    """Fill the first rows of `out`, for the cells from `first` on, whose neighbours were `found`."""
    _measure(rows, first, *found, np.float32(1 / cell_width), aligned(5, WIDTH, WIDTH, zeros=True), *out)


@allocating_kernel
def interpolate(
    fine: np.ndarray,
    parent: np.ndarray,
    coarse: np.ndarray,
    near: np.ndarray,
    size: float,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the last columns of `out` with a coarser level's table, from each cell's parent and its neighbours."""
    blur = np.float32(0.1 * size * size)
    lead = out.shape[1] - table.shape[1]
    weights = np.empty(_BLENDED, np.float32)
    for cell in range(len(fine)):
        mass = np.float32(0)
        above = np.uint32(parent[cell])
        for rank in range(_BLENDED):
            other = np.uint32(near[above, rank])
            x = fine[cell, 0] - coarse[other, 0]
            y = fine[cell, 1] - coarse[other, 1]
            z = fine[cell, 2] - coarse[other, 2]
            distance = blur + x * x + y * y + z * z
            weights[rank] = np.float32(1) / (distance * distance)
            mass += weights[rank]
        for start in range(0, table.shape[1], WIDTH):
            blend = splat(0)
            for rank in range(_BLENDED):
                blend += load(table, (near[above, rank], start)) * weights[rank]
            store(out, (cell, lead + start), blend * (np.float32(1) / mass))


@inline
def _eigenvalues(diagonal: Vector, off: Vector) -> Vector:
    """Falling, for the symmetric matrix with (xx, yy, zz) and (xy, yz, zx), by the cubic's trigonometric solution."""
    mean = (diagonal[0] + diagonal[1] + diagonal[2]) * (1 / 3)
    a, b, c = diagonal[0] - mean, diagonal[1] - mean, diagonal[2] - mean
    d, e, f = off
    spread = sqrt((a * a + b * b + c * c + (d * d + e * e + f * f) * 2) * (1 / 6)) + 1e-9
    determinant = a * (b * c - e * e) - d * (d * c - e * f) + f * (d * e - b * f)
    t = sqrt(minimum(maximum(0.5 + determinant / (spread * spread * spread * 4), 0), 1))
    # cos(2/3 acos t), which is smooth where cos(1/3 acos) is not.
    tail = 0.05154839 + t * (-0.02653886 + t * (0.01062344 + t * -0.00214353))
    cosine = 0.50000016 + t * (0.57733348 + t * (-0.11082321 + t * tail))
    sine = sqrt(maximum(1 - cosine * cosine, 0))
    high = mean + spread * cosine * 2
    low = mean - spread * (cosine + sine * 3**0.5)
    return high, maximum(mean * 3 - high - low, 1e-5), maximum(low, 1e-5)


@inline
def _eigenvector(diagonal: Vector, off: Vector, value: Lanes) -> Vector:
    """Of unit length: the adjugate's strongest row."""
    a, b, c = diagonal[0] - value, diagonal[1] - value, diagonal[2] - value
    d, e, f = off
    xx, yy, zz = b * c - e * e, a * c - f * f, a * b - d * d
    xy, yz, zx = e * f - d * c, d * f - a * e, d * e - b * f
    use_y = absolute(yy) > absolute(xx)
    x, y, z = where(use_y, xy, xx), where(use_y, yy, xy), where(use_y, yz, zx)
    use_z = absolute(zz) > maximum(absolute(xx), absolute(yy))
    x, y, z = where(use_z, zx, x), where(use_z, yz, y), where(use_z, zz, z)
    scale = 1 / sqrt(x * x + y * y + z * z + 1e-30)
    return x * scale, y * scale, z * scale


@inline
def _covariance(moments: np.ndarray, table: int, one: int, other: int, scale: np.float32) -> Lanes:
    product_of_means = load(moments, (0, one, 0)) * load(moments, (0, other, 0))
    return (load(moments, (table, one, 0)) - product_of_means) * (scale * scale)


@inline
def shapes_from_moments(matrices: np.ndarray, scale: np.float32) -> None:
    """The shapes of sixteen groups of cells at once, in five 16 x 16 matrices.

    Matrices 0 to 2 come with a row for each group: the means of d, d d and d roll_xyz(d), where d is a cell's offset.
    Matrix 3 gets the groups' rows of SHAPE_COLUMNS, with channels as offsets.
    Matrix 4 gets their normals, an axis a row.
    """
    for matrix in range(3):
        transpose(matrices, (matrix, 0, 0))
    xx = _covariance(matrices, 1, 0, 0, scale)
    yy = _covariance(matrices, 1, 1, 1, scale)
    zz = _covariance(matrices, 1, 2, 2, scale)
    diagonal = maximum(xx, 0) + 1e-4, maximum(yy, 0) + 1e-4, maximum(zz, 0) + 1e-4
    off = (
        _covariance(matrices, 2, 0, 1, scale),
        _covariance(matrices, 2, 1, 2, scale),
        _covariance(matrices, 2, 2, 0, scale),
    )
    high, middle, low = _eigenvalues(diagonal, off)
    normal = _eigenvector(diagonal, off, low)
    axis_ratio = sqrt(middle / high)
    per_spread = 1 / sqrt(diagonal[0] + diagonal[1] + diagonal[2])
    x, y, z = load(matrices, (0, 0, 0)) * scale, load(matrices, (0, 1, 0)) * scale, load(matrices, (0, 2, 0)) * scale
    store(matrices, (3, _AXIS_RATIO, 0), axis_ratio)
    store(matrices, (3, _SCATTER, 0), sqrt(low / high))
    store(matrices, (3, _NORMAL_Z, 0), absolute(normal[2]))
    store(matrices, (3, _VERTICALITY, 0), absolute(_eigenvector(diagonal, off, high)[2]) * (1 - axis_ratio))
    store(matrices, (3, _THICKNESS, 0), rough_log2(sqrt(low) + 0.02))
    store(matrices, (3, _RADIUS, 0), rough_log2(high + middle + low))
    store(matrices, (3, _LIFT, 0), 0 - z * per_spread)
    store(matrices, (3, _BULGE, 0), sqrt(absolute(normal[0] * x + normal[1] * y + normal[2] * z) * per_spread))
    store(matrices, (3, _RISE, 0), sqrt(diagonal[2]) * per_spread)
    for channel in range(_N_CHANNELS):
        store(matrices, (3, _FIRST_CHANNEL + channel, 0), load(matrices, (0, CHANNELS_AT + channel, 0)))
    store(
        matrices,
        (3, _TEXTURE, 0),
        sqrt(sqrt(maximum(_covariance(matrices, 1, CHANNELS_AT, CHANNELS_AT, np.float32(1)), 0))),
    )
    transpose(matrices, (3, 0, 0))
    for axis in range(3):
        store(matrices, (4, axis, 0), normal[axis])


@kernel
def _measure(
    rows: np.ndarray,
    first: int,
    index: np.ndarray,
    squared: np.ndarray,
    scale: np.float32,
    matrices: np.ndarray,
    out: np.ndarray,
    normals: np.ndarray,
    near: np.ndarray,
) -> None:
    is_channel = absolute(lane_numbers(0.5 - _FIRST_CHANNEL - _N_CHANNELS / 2)) < _N_CHANNELS / 2
    for start in range(0, len(index), WIDTH):
        count = min(WIDTH, len(index) - start)
        for lane in range(count):
            row = np.uint32(start + lane)
            prefetch(rows, (first + row + AHEAD, 0))
            prefetch(out, (row, 0))
            # Weights fall to nothing at the last neighbour, so a tie for that place changes nothing.
            nearness = load(squared, (row, 0)) / squared[row, K - 1]
            store(matrices, (4, 0, 0), 1 - nearness * nearness)
            own = load(rows, (first + row, 0))
            mass = rows[np.uint32(first + row), MASS] * np.float32(1e-3)
            sums = products = crosses = splat(0)
            for rank in range(K - 1):
                weight = matrices[4, 0, rank] * rows[np.uint32(index[row, rank]), MASS]
                offset = load(rows, (index[row, rank], 0)) - own
                weighted = offset * weight
                sums += weighted
                products += weighted * offset
                crosses += weighted * roll_xyz(offset)
                mass += weight
            share = np.float32(1) / mass
            store(matrices, (0, lane, 0), sums * share)
            store(matrices, (1, lane, 0), products * share)
            store(matrices, (2, lane, 0), crosses * share)
        shapes_from_moments(matrices, scale)
        for lane in range(count):
            row = np.uint32(start + lane)
            own_look = where(is_channel, _channels_to_their_columns(load(rows, (first + row, 0))), 0)
            store(out, (row, 0), load(matrices, (3, lane, 0)) + own_look)
            for rank in range(NEAR):
                near[row, rank] = index[row, rank]
            if len(normals):
                for axis in range(3):
                    normals[row, axis] = matrices[4, axis, lane]
