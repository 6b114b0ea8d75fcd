"""Heights: above a terrain model, above the lowest point nearby, and below the highest.

The terrain is a plane for each column, refined from wide columns to narrow ones. Each plane is fitted to the lowest
points around it, and trusts those least that stand highest above the coarser planes. So it follows slopes, and
passes under what stands on them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint import parallel
from fewpoint.ops.simd import WIDTH, absolute, aligned, inline, kernel, lane_numbers, load, rough_log2, store, where
from fewpoint.pyramid.grid import BLOCK_BITS, Level, runs, unique_keys
from fewpoint.pyramid.search import K, Neighbours, Tree
from fewpoint.tiles import Box

TOP_LEVEL = 7  # columns are 2^level voxels wide
_COLUMN_BITS = 2 * (BLOCK_BITS - 1)  # of a finest column's key, after its stack
_SEARCH_REACH = 2.5  # in column widths
_WINDOW = 9  # the columns among which the lowest and the highest point are sought
_MOST_FITS = 6  # a level. Each lets the terrain climb further into a ridge that the coarser planes cut off.
_MARGIN = 16  # columns around a tile's core that are modelled; the rest count only through coarser levels
_COLUMNS_A_JOB = 8192
_FINEST_STEP = 0.4  # heights are linear below this and logarithmic above

# The digit is the level. "open" is the highest of the lowest points nearby; "span" is the height of the column.
COLUMNS = (
    *("terrain", "terrain3", "terrain5"),
    *("low1", "low2", "low4", "low6", "open1", "open3"),
    *("high1", "high2", "high3", "high4", "high5", "high6", "span"),
)


class Footing(NamedTuple):
    """What the terrain needs of some stacks' level 1 cells."""

    extremes: np.ndarray  # cells x 5: the lowest point's x, y and z, the highest z, and 1 if it may bear the terrain
    parent: np.ndarray
    column: np.ndarray
    keys: np.ndarray  # of the columns

    @classmethod
    def of(cls, base: np.ndarray, base_parent: np.ndarray, level1: Level, parent: np.ndarray) -> "Footing":
        keys, extremes = np.empty(len(parent), np.int64), _no_extremes(len(parent))
        _column_keys(level1.keys, level1.stacks, keys)
        keys, column = unique_keys(keys, _COLUMN_BITS + int(level1.stacks[-1]).bit_length())
        _first_extremes(base, base_parent, extremes)
        return cls(extremes, parent, column, keys.copy())

    def of_columns(self, firm: np.ndarray) -> np.ndarray:
        """The columns' extremes, given which level 2 cells are no strays."""
        self.extremes[:, 4], merged = firm[self.parent], _no_extremes(len(self.keys))
        _merge_extremes(self.extremes, self.column, merged)
        return merged


class Terrain(NamedTuple):
    extremes: np.ndarray  # of each column
    planes: np.ndarray  # columns x 3: how far the lowest point is above the terrain, and the terrain's slopes
    surfaces: np.ndarray  # columns x COLUMNS, as z

    @classmethod
    def under(
        cls, footings: Sequence[Footing], firm: Sequence[np.ndarray], core: Box | None
    ) -> tuple["Terrain", list[np.ndarray]]:
        """With the column of each footing's cells."""
        extremes = np.concatenate(parallel.each(lambda n: footings[n].of_columns(firm[n]), range(len(firm))))
        first_stacks = np.cumsum([0, *((each.keys[-1] >> _COLUMN_BITS) + 1 for each in footings[:-1])]) << _COLUMN_BITS
        keys = np.concatenate([each.keys + first for each, first in zip(footings, first_stacks, strict=True)])
        terrain, number = _model(keys, extremes, 1, core)
        numbers = np.split(number, np.cumsum([len(each.keys) for each in footings[:-1]], dtype=int))
        return terrain, [own[each.column] for own, each in zip(numbers, footings, strict=True)]

    def heights(self, rows: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Cells x COLUMNS."""
        out = aligned(len(rows), WIDTH)
        _heights(rows, column, self.extremes, self.planes, self.surfaces, out)
        return out


@kernel
def find_firm(rows: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Which cells are no strays. A stray has too few others in reach, or nearly all over 60 degrees above it."""
    firm = np.empty(len(rows), np.bool_)
    for cell in range(len(rows)):
        beside = 0
        for rank in range(1, near.shape[1]):
            other = near[cell, rank]
            x, y, z = rows[other, 0] - rows[cell, 0], rows[other, 1] - rows[cell, 1], rows[other, 2] - rows[cell, 2]
            beside += z <= 0 or z * z < 3 * (x * x + y * y)
        firm[cell] = beside >= 2 and near[cell, -1] != cell
    return firm


def _no_extremes(count: int) -> np.ndarray:
    return np.full((count, 5), -np.inf, np.float32)


def _model(keys: np.ndarray, every: np.ndarray, level: int, core: Box | None) -> tuple[Terrain, np.ndarray]:
    """A level's terrain, by way of the coarser levels', and the row there of each column near the core."""
    near = np.ones(len(keys), bool) if core is None else core.grown(_MARGIN * 2**level).holds(every)
    near[0] |= not near.any()  # far from the corner, float32 can round every column out of the box
    extremes, size = every.compress(near, axis=0), np.float32(2**level)
    tree = Tree.over(extremes, (keys[near] >> 2 * (BLOCK_BITS - level)).astype(np.int32), dimensions=2)
    count = len(extremes)
    found, planes, scratch = Neighbours.empty(count), np.zeros((count, 3), np.float32), np.empty(count, np.float32)

    def search(leaves: slice) -> None:
        tree.search(
            _SEARCH_REACH * 2**level, leaves, Neighbours(*(each[tree.starts[leaves.start] :] for each in found))
        )

    def fit(span: slice) -> None:
        _fit_planes(extremes, *found, size, scratch, span.start, span.stop, np.empty(K, np.float32), planes)

    parallel.each(search, tree.jobs(slice(0, count)))
    if level == TOP_LEVEL:
        surfaces = aligned(count, WIDTH, zeros=True)
        _seed_planes(extremes, *found, size, np.empty(K, np.float32), planes)
    else:
        above, firsts = runs(keys, 2)
        _merge_extremes(every, above, merged := _no_extremes(len(firsts)))
        coarse, number = _model(keys[firsts] >> 2, merged, level + 1, core)
        above = number[above[near]]
        surfaces = np.take(coarse.surfaces, above, axis=0, out=aligned(count, WIDTH), mode="clip")
        _inherit(extremes, coarse.extremes, coarse.planes, above, planes)
        for _ in range(min(2 ** (level - 1), _MOST_FITS)):
            _trust(extremes, planes, size, scratch)
            parallel.each(fit, parallel.spans(count, _COLUMNS_A_JOB))
    names = (f"{surface}{level}" for surface in ("low", "high", "open", "terrain"))
    lanes = np.array([COLUMNS.index(name) if name in COLUMNS else -1 for name in names])
    _windows(extremes, found.points, planes, lanes, scratch, surfaces)
    return Terrain(extremes, planes, surfaces), np.maximum(np.cumsum(near, dtype=np.int32) - 1, 0)


@kernel
def _column_keys(keys: np.ndarray, stacks: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(keys)):
        key = np.int64(stacks[cell])
        for bit in range(BLOCK_BITS - 2, -1, -1):
            key = key << 2 | keys[cell] >> 3 * bit & 3
        out[cell] = key


@inline
def _offer(extremes: np.ndarray, column: int, x: float, y: float, low: float, high: float, firm: np.float32) -> None:
    """A stray counts only in a column that has nothing else."""
    if firm > extremes[column, 4]:
        extremes[column, 2], extremes[column, 3], extremes[column, 4] = np.inf, -np.inf, firm
    if firm == extremes[column, 4]:
        extremes[column, 3] = max(extremes[column, 3], high)
        if low < extremes[column, 2]:
            extremes[column, 0], extremes[column, 1], extremes[column, 2] = x, y, low


@kernel
def _first_extremes(rows: np.ndarray, parent: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(rows)):
        _offer(out, parent[cell], rows[cell, 0], rows[cell, 1], rows[cell, 2], rows[cell, 2], np.float32(1))


@kernel
def _merge_extremes(fine: np.ndarray, parent: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(fine)):
        _offer(out, parent[i], fine[i, 0], fine[i, 1], fine[i, 2], fine[i, 3], fine[i, 4])


@inline
def _above(extremes: np.ndarray, planes: np.ndarray, column: int, points: np.ndarray, point: int) -> float:
    """A point's height above a column's plane."""
    x, y = points[point, 0] - extremes[column, 0], points[point, 1] - extremes[column, 1]
    return points[point, 2] - extremes[column, 2] + planes[column, 0] - planes[column, 1] * x - planes[column, 2] * y


@inline
def _adjust(
    extremes: np.ndarray,
    column: int,
    index: np.ndarray,
    weights: np.ndarray,
    size: np.float32,
    shrink: np.float32,
    planes: np.ndarray,
) -> None:
    """Move a column's plane by weighted least squares. It keeps its height and slope where the data say little."""
    mass = shrink
    mx = my = mz = xx = xy = yy = xz = yz = np.float32(0)
    for rank in range(K - 1):
        other, weight = index[column, rank], weights[rank]
        x, y = extremes[other, 0] - extremes[column, 0], extremes[other, 1] - extremes[column, 1]
        z = _above(extremes, planes, column, extremes, other)
        mass, mx, my, mz = mass + weight, mx + weight * x, my + weight * y, mz + weight * z
        xx, xy, yy = xx + weight * x * x, xy + weight * x * y, yy + weight * y * y
        xz, yz = xz + weight * x * z, yz + weight * y * z
    mx, my, mz, stiffness = mx / mass, my / mass, mz / mass, (np.float32(0.02) * mass + shrink) * size * size
    xx, xy, yy = xx - mass * mx * mx + stiffness, xy - mass * mx * my, yy - mass * my * my + stiffness
    xz, yz, determinant = xz - mass * mx * mz, yz - mass * my * mz, xx * yy - xy * xy
    slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    planes[column, 0] -= mz - slope_x * mx - slope_y * my
    planes[column, 1] += slope_x
    planes[column, 2] += slope_y


@kernel
def _seed_planes(
    extremes: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
    size: np.float32,
    weights: np.ndarray,
    planes: np.ndarray,
) -> None:
    """With no coarser plane to go by, each is fitted several times, and sinks to the lowest points."""
    for column in range(len(extremes)):
        for turn in range(5):
            for rank in range(K):
                other = index[column, rank]
                excess = max(_above(extremes, planes, column, extremes, other), 0) / (0.2 * size) if turn else 0
                weights[rank] = (
                    (1 - squared[column, rank] / squared[column, K - 1]) * extremes[other, 4] / (1 + excess**2) ** 2
                )
            _adjust(extremes, column, index, weights, size, np.float32(1e-4), planes)


@kernel
def _inherit(
    extremes: np.ndarray, anchors: np.ndarray, coarse: np.ndarray, above: np.ndarray, planes: np.ndarray
) -> None:
    for column in range(len(extremes)):
        planes[column, 0] = _above(anchors, coarse, above[column], extremes, column)
        planes[column, 1], planes[column, 2] = coarse[above[column], 1], coarse[above[column], 2]


@kernel
def _trust(extremes: np.ndarray, planes: np.ndarray, size: np.float32, out: np.ndarray) -> None:
    tolerance = 0.4 + 0.13 * size
    for column in range(len(extremes)):
        out[column] = extremes[column, 4] / (1 + (max(planes[column, 0], 0) / tolerance) ** 2) ** 3


@kernel
def _fit_planes(
    extremes: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
    size: np.float32,
    trust: np.ndarray,
    first: int,
    last: int,
    weights: np.ndarray,
    planes: np.ndarray,
) -> None:
    for column in range(first, last):
        nearness = 1 - load(squared, (column, 0)) / squared[column, K - 1]
        store(weights, 0, nearness * nearness)
        for rank in range(K):
            weights[rank] *= trust[index[column, rank]]
        _adjust(extremes, column, index, weights, size, np.float32(0.02), planes)


@kernel
def _windows(
    extremes: np.ndarray,
    index: np.ndarray,
    planes: np.ndarray,
    lanes: np.ndarray,
    lows: np.ndarray,
    surfaces: np.ndarray,
) -> None:
    """Put the lowest, the highest, the opened and the terrain surface in their lanes, where they have one."""
    for column in range(len(extremes)):
        low, high = extremes[column, 2], extremes[column, 3]
        for rank in range(1, _WINDOW):
            other = index[column, rank] if extremes[index[column, rank], 4] else column
            low, high = min(low, extremes[other, 2]), max(high, extremes[other, 3])
        lows[column] = low
        if lanes[0] >= 0:
            surfaces[column, lanes[0]] = low
        if lanes[1] >= 0:
            surfaces[column, lanes[1]] = high
        if lanes[3] >= 0:
            surfaces[column, lanes[3]] = extremes[column, 2] - planes[column, 0]
    if lanes[2] >= 0:
        for column in range(len(extremes)):
            opened = lows[column]
            for rank in range(1, _WINDOW):
                opened = max(opened, lows[index[column, rank]])
            surfaces[column, lanes[2]] = opened


@kernel
def _heights(
    rows: np.ndarray, owner: np.ndarray, extremes: np.ndarray, planes: np.ndarray, surfaces: np.ndarray, out: np.ndarray
) -> None:
    for cell in range(len(rows)):
        column = owner[cell]
        heights = where(
            lane_numbers(0) < 1,
            _above(extremes, planes, column, rows, cell),
            rows[cell, 2] - load(surfaces, (column, 0)),
        )
        heights = where(lane_numbers(0) > 14, extremes[column, 3] - extremes[column, 2], heights)
        size = rough_log2(absolute(heights) * (1 / _FINEST_STEP) + 1)
        store(out, (cell, 0), where(heights < 0, 0 - size, size))
