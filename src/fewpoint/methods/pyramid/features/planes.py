"""The terrain of one level: a plane for each column, fitted under the lowest points around it."""

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.columns import FIRM, LOW, X, Y
from fewpoint.ops.simd import Index, inline, kernel, load, store
from fewpoint.spatial.tree import K, Neighbours

# A plane is a row: how far the column's lowest point is above it, and its slopes.
CLEARANCE, SLOPE_X, SLOPE_Y = range(3)

_COLUMNS_A_JOB = 8192
_SEED_FITS = 5
_SEED_TOLERANCE = 0.2  # column widths above a first plane, at which a point counts a quarter
_TOLERANCE, _TOLERANCE_A_WIDTH = 0.4, 0.13  # voxels above the plane, at which a point counts an eighth
_SLOPE_STIFFNESS = 0.02
_INERTIA, _SEED_INERTIA = 0.02, 1e-4  # the weight of a plane's present position, beside that of the points


def seed_planes(extremes: np.ndarray, neighbours: Neighbours, width: float) -> np.ndarray:
    """With no coarser planes to go by, each is fitted several times, and sinks to the lowest points."""
    planes = np.zeros((len(extremes), 3), np.float32)
    _seed(extremes, *neighbours, np.float32(width), np.empty(K, np.float32), planes)
    return planes


def inherit_planes(
    extremes: np.ndarray, coarse_extremes: np.ndarray, coarse_planes: np.ndarray, parent: np.ndarray
) -> np.ndarray:
    """Each column starts from the plane of the wider column that it lies in."""
    planes = np.empty((len(extremes), 3), np.float32)
    _inherit(extremes, coarse_extremes, coarse_planes, parent, planes)
    return planes


def refit_planes(extremes: np.ndarray, neighbours: Neighbours, width: float, planes: np.ndarray) -> None:
    """Fit once more, in place, trusting those points least that stand highest above the present planes."""
    trust = np.empty(len(extremes), np.float32)
    _trust(extremes, planes, np.float32(width), trust)

    def fit(span: slice) -> None:
        _fit(extremes, *neighbours, np.float32(width), trust, span.start, span.stop, np.empty(K, np.float32), planes)

    parallel.each(fit, parallel.spans(len(extremes), _COLUMNS_A_JOB))


@inline
def height_above(extremes: np.ndarray, planes: np.ndarray, column: int, points: np.ndarray, point: Index) -> float:
    """A point's height above a column's plane."""
    x = points[point, 0] - extremes[column, X]
    y = points[point, 1] - extremes[column, Y]
    z = points[point, 2] - extremes[column, LOW]
    return z + planes[column, CLEARANCE] - planes[column, SLOPE_X] * x - planes[column, SLOPE_Y] * y


@inline
def _adjust(
    extremes: np.ndarray,
    column: int,
    index: np.ndarray,
    weights: np.ndarray,
    width: np.float32,
    inertia: np.float32,
    planes: np.ndarray,
) -> None:
    """Move a column's plane by weighted least squares. It keeps its height and slope where the data say little."""
    mass = inertia
    sum_x = sum_y = sum_z = xx = xy = yy = xz = yz = np.float32(0)
    for rank in range(K - 1):
        other = np.uint32(index[column, rank])
        weight = weights[rank]
        x = extremes[other, X] - extremes[column, X]
        y = extremes[other, Y] - extremes[column, Y]
        z = height_above(extremes, planes, column, extremes, other)
        mass += weight
        sum_x, sum_y, sum_z = sum_x + weight * x, sum_y + weight * y, sum_z + weight * z
        xx, xy, yy = xx + weight * x * x, xy + weight * x * y, yy + weight * y * y
        xz, yz = xz + weight * x * z, yz + weight * y * z
    mean_x, mean_y, mean_z = sum_x / mass, sum_y / mass, sum_z / mass
    stiffness = (np.float32(_SLOPE_STIFFNESS) * mass + inertia) * width * width
    xx = xx - mass * mean_x * mean_x + stiffness
    yy = yy - mass * mean_y * mean_y + stiffness
    xy -= mass * mean_x * mean_y
    xz -= mass * mean_x * mean_z
    yz -= mass * mean_y * mean_z
    determinant = xx * yy - xy * xy
    slope_x = (xz * yy - yz * xy) / determinant
    slope_y = (yz * xx - xz * xy) / determinant
    planes[column, CLEARANCE] -= mean_z - slope_x * mean_x - slope_y * mean_y
    planes[column, SLOPE_X] += slope_x
    planes[column, SLOPE_Y] += slope_y


@kernel
def _seed(
    extremes: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
    width: np.float32,
    weights: np.ndarray,
    planes: np.ndarray,
) -> None:
    for column in range(len(extremes)):
        for turn in range(_SEED_FITS):
            for rank in range(K):
                other = index[column, rank]
                height = max(height_above(extremes, planes, column, extremes, other), 0)
                excess = height / (_SEED_TOLERANCE * width) if turn else 0
                nearness = 1 - squared[column, rank] / squared[column, K - 1]
                weights[rank] = nearness * extremes[other, FIRM] / (1 + excess**2) ** 2
            _adjust(extremes, column, index, weights, width, np.float32(_SEED_INERTIA), planes)


@kernel
def _inherit(
    extremes: np.ndarray, coarse_extremes: np.ndarray, coarse_planes: np.ndarray, parent: np.ndarray, planes: np.ndarray
) -> None:
    for column in range(len(extremes)):
        planes[column, CLEARANCE] = height_above(coarse_extremes, coarse_planes, parent[column], extremes, column)
        planes[column, SLOPE_X] = coarse_planes[parent[column], SLOPE_X]
        planes[column, SLOPE_Y] = coarse_planes[parent[column], SLOPE_Y]


@kernel
def _trust(extremes: np.ndarray, planes: np.ndarray, width: np.float32, out: np.ndarray) -> None:
    tolerance = _TOLERANCE + _TOLERANCE_A_WIDTH * width
    for column in range(len(extremes)):
        out[column] = extremes[column, FIRM] / (1 + (max(planes[column, CLEARANCE], 0) / tolerance) ** 2) ** 3


@kernel
def _fit(
    extremes: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
    width: np.float32,
    trust: np.ndarray,
    first: int,
    last: int,
    weights: np.ndarray,
    planes: np.ndarray,
) -> None:
    for column in range(np.uint32(first), np.uint32(last)):
        nearness = 1 - load(squared, (column, 0)) / squared[column, K - 1]
        store(weights, 0, nearness * nearness)
        for rank in range(K):
            weights[rank] *= trust[np.uint32(index[column, rank])]
        _adjust(extremes, column, index, weights, width, np.float32(_INERTIA), planes)
