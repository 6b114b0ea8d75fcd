"""The shape and the look of each cell's neighbourhood."""

import numpy as np

from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    absolute,
    aligned,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    roll_xyz,
    rough_log2,
    splat,
    sqrt,
    store,
    transpose,
    where,
)
from fewpoint.pyramid.channels import NAMES
from fewpoint.pyramid.grid import CHANNELS_AT, MASS
from fewpoint.pyramid.search import K, Neighbours

# Breadth and scatter are the second and third axis over the first. Flatness is the normal's z, uprightness a line's.
# Lift and bulge are the cell's offset from the mean, upwards and along the normal. Texture is the spread of the light.
SHAPE = ("breadth", "scatter", "flatness", "uprightness", "thickness", "radius", "lift", "bulge", "rise")
COLUMNS = (*SHAPE, *NAMES, "texture")
NEAR = 8  # neighbours that are kept, the cell itself among them
_BLENDED = 6
_LOOK_AT, _LOOKS = len(SHAPE), len(NAMES)

Vector = tuple[Lanes, Lanes, Lanes]


def describe_shapes(
    rows: np.ndarray, first: int, found: Neighbours, size: float, out: np.ndarray, normals: np.ndarray, near: np.ndarray
) -> None:
    """Fill the first rows of `out`, `near` and, unless it is empty, `normals`, for the cells from `first` on."""
    _describe(rows, first, *found, np.float32(1 / size), aligned(5, WIDTH, WIDTH, zeros=True), out, normals, near)


@kernel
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
    blur, lead = np.float32(0.1 * size * size), out.shape[1] - table.shape[1]
    weights = np.empty(_BLENDED, np.float32)
    for cell in range(len(fine)):
        mass, above = np.float32(0), np.uint32(parent[cell])
        for rank in range(_BLENDED):
            other = np.uint32(near[above, rank])
            x, y, z = (
                fine[cell, 0] - coarse[other, 0],
                fine[cell, 1] - coarse[other, 1],
                fine[cell, 2] - coarse[other, 2],
            )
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
    a, b, c, (d, e, f) = diagonal[0] - mean, diagonal[1] - mean, diagonal[2] - mean, off
    spread = sqrt((a * a + b * b + c * c + (d * d + e * e + f * f) * 2) * (1 / 6)) + 1e-9
    determinant = a * (b * c - e * e) - d * (d * c - e * f) + f * (d * e - b * f)
    t = sqrt(minimum(maximum(0.5 + determinant / (spread * spread * spread * 4), 0), 1))
    # cos(2/3 acos t), which is smooth where cos(1/3 acos) is not.
    tail = 0.05154839 + t * (-0.02653886 + t * (0.01062344 + t * -0.00214353))
    cosine = 0.50000016 + t * (0.57733348 + t * (-0.11082321 + t * tail))
    sine = sqrt(maximum(1 - cosine * cosine, 0))
    high, low = mean + spread * cosine * 2, mean - spread * (cosine + sine * 3**0.5)
    return high, maximum(mean * 3 - high - low, 1e-5), maximum(low, 1e-5)


@inline
def _eigenvector(diagonal: Vector, off: Vector, value: Lanes) -> Vector:
    """Of unit length: the adjugate's strongest row."""
    a, b, c, (d, e, f) = diagonal[0] - value, diagonal[1] - value, diagonal[2] - value, off
    xx, yy, zz, xy, yz, zx = b * c - e * e, a * c - f * f, a * b - d * d, e * f - d * c, d * f - a * e, d * e - b * f
    use_y = absolute(yy) > absolute(xx)
    x, y, z = where(use_y, xy, xx), where(use_y, yy, xy), where(use_y, yz, zx)
    use_z = absolute(zz) > maximum(absolute(xx), absolute(yy))
    x, y, z = where(use_z, zx, x), where(use_z, yz, y), where(use_z, zz, z)
    scale = 1 / sqrt(x * x + y * y + z * z + 1e-30)
    return x * scale, y * scale, z * scale


@inline
def _variance(moments: np.ndarray, table: int, one: int, other: int, scale: np.float32) -> Lanes:
    return (load(moments, (table, one, 0)) - load(moments, (0, one, 0)) * load(moments, (0, other, 0))) * (
        scale * scale
    )


@kernel
def shapes_from_moments(squares: np.ndarray, scale: np.float32) -> None:
    """For sixteen groups at once. Squares 0 to 2 hold a row each: the means of d, d d and d roll_xyz(d).

    Square 3 gets the groups' rows of COLUMNS, with channels as differences. Square 4 gets
    their normals, an axis a row.
    """
    for square in range(3):
        transpose(squares, (square, 0, 0))
    xx, yy, zz = (
        _variance(squares, 1, 0, 0, scale),
        _variance(squares, 1, 1, 1, scale),
        _variance(squares, 1, 2, 2, scale),
    )
    diagonal = maximum(xx, 0) + 1e-4, maximum(yy, 0) + 1e-4, maximum(zz, 0) + 1e-4
    off = _variance(squares, 2, 0, 1, scale), _variance(squares, 2, 1, 2, scale), _variance(squares, 2, 2, 0, scale)
    high, middle, low = _eigenvalues(diagonal, off)
    normal, breadth = _eigenvector(diagonal, off, low), sqrt(middle / high)
    per_spread = 1 / sqrt(diagonal[0] + diagonal[1] + diagonal[2])
    x, y, z = load(squares, (0, 0, 0)) * scale, load(squares, (0, 1, 0)) * scale, load(squares, (0, 2, 0)) * scale
    store(squares, (3, 0, 0), breadth)
    store(squares, (3, 1, 0), sqrt(low / high))
    store(squares, (3, 2, 0), absolute(normal[2]))
    store(squares, (3, 3, 0), absolute(_eigenvector(diagonal, off, high)[2]) * (1 - breadth))
    store(squares, (3, 4, 0), rough_log2(sqrt(low) + 0.02))
    store(squares, (3, 5, 0), rough_log2(high + middle + low))
    store(squares, (3, 6, 0), 0 - z * per_spread)
    store(squares, (3, 7, 0), sqrt(absolute(normal[0] * x + normal[1] * y + normal[2] * z) * per_spread))
    store(squares, (3, 8, 0), sqrt(diagonal[2]) * per_spread)
    for channel in range(_LOOKS):
        store(squares, (3, _LOOK_AT + channel, 0), load(squares, (0, CHANNELS_AT + channel, 0)))
    store(squares, (3, 15, 0), sqrt(sqrt(maximum(_variance(squares, 1, CHANNELS_AT, CHANNELS_AT, np.float32(1)), 0))))
    transpose(squares, (3, 0, 0))
    for axis in range(3):
        store(squares, (4, axis, 0), normal[axis])


@kernel
def _describe(
    rows: np.ndarray,
    first: int,
    index: np.ndarray,
    squared: np.ndarray,
    scale: np.float32,
    squares: np.ndarray,
    out: np.ndarray,
    normals: np.ndarray,
    near: np.ndarray,
) -> None:
    for start in range(0, len(index), WIDTH):
        count = min(WIDTH, len(index) - start)
        for lane in range(count):
            row = start + lane
            # Weights fall to nothing at the last neighbour, so a tie for that place changes nothing.
            nearness = load(squared, (row, 0)) / squared[row, K - 1]
            store(squares, (4, 0, 0), 1 - nearness * nearness)
            own, mass = load(rows, (first + row, 0)), rows[first + row, MASS] * np.float32(1e-3)
            sums = products = crosses = splat(0)
            for rank in range(K - 1):
                weight = squares[4, 0, rank] * rows[np.uint32(index[row, rank]), MASS]
                offset = load(rows, (index[row, rank], 0)) - own
                weighted = offset * weight
                sums += weighted
                products += weighted * offset
                crosses += weighted * roll_xyz(offset)
                mass += weight
            share = np.float32(1) / mass
            store(squares, (0, lane, 0), sums * share)
            store(squares, (1, lane, 0), products * share)
            store(squares, (2, lane, 0), crosses * share)
        shapes_from_moments(squares, scale)
        for lane in range(count):
            row = start + lane
            store(out, (row, 0), load(squares, (3, lane, 0)))
            for channel in range(_LOOKS):
                own_look = rows[first + row, CHANNELS_AT + channel]
                out[row, _LOOK_AT + channel] = squares[3, lane, _LOOK_AT + channel] + own_look
            for rank in range(NEAR):
                near[row, rank] = index[row, rank]
            if len(normals):
                for axis in range(3):
                    normals[row, axis] = squares[4, axis, lane]
