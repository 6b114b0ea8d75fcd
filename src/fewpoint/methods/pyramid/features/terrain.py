"""Heights: above a terrain model, above the lowest point nearby, and below the highest.

The terrain is a plane for each column, refined from wide columns to narrow ones. Each plane is fitted to the lowest
points around it, and trusts those least that stand highest above the coarser planes. So it follows slopes, and
passes under what stands on them. Under a roof that is too wide for that, `spatial/roofs.py` says where the ground is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features import planes as plane_fits
from fewpoint.methods.pyramid.features.columns import FIRM, HIGH, KEY_BITS, LOW, Footing, merge_extremes
from fewpoint.methods.pyramid.features.planes import CLEARANCE, height_above
from fewpoint.methods.pyramid.features.schema import HEIGHT_COLUMNS
from fewpoint.ops.simd import (
    WIDTH,
    absolute,
    aligned,
    allocating_kernel,
    kernel,
    lane_numbers,
    load,
    rough_log2,
    store,
    where,
)
from fewpoint.spatial import roofs as wide_roofs
from fewpoint.spatial.lattice import Box
from fewpoint.spatial.tree import Neighbours, Tree
from fewpoint.spatial.voxels import SQUARE, SQUARE_BITS, Grid, runs

_TOP_LEVEL = 7
_SEARCH_REACH = 2.5  # in column widths
_WINDOW = 9  # the columns among which the lowest and the highest point are sought
_MOST_FITS = 6  # a level. Each lets the terrain climb further into a ridge that the coarser planes cut off.
_MARGIN = 16  # columns around a tile's core that are modelled; the rest count only through coarser levels
_FINEST_STEP = 0.4  # heights are linear below this and logarithmic above
_TERRAIN_LANE, _SPAN_LANE = HEIGHT_COLUMNS.index("terrain"), HEIGHT_COLUMNS.index("span")


class RoofsInTile(NamedTuple):
    """A scan's wide roofs, with what relates them to a tile's voxels."""

    roofs: wide_roofs.Roofs
    grid: Grid
    corner: np.ndarray

    def lower_to_ground(self, extremes: np.ndarray) -> None:
        """Move the lowest point of each column under a roof down to the ground there, in place."""
        corner = self.corner * SQUARE
        places = (np.floor(extremes[:, :2]).astype(np.int64) + corner[:2]) // wide_roofs.COLUMN
        ground = (self.roofs.ground_under(places) - self.grid.origin[2]) / self.grid.voxel - corner[2]
        extremes[:, LOW] = np.minimum(extremes[:, LOW], ground)


class _Columns(NamedTuple):
    """The columns of one level that lie near the core."""

    extremes: np.ndarray
    planes: np.ndarray
    surfaces: np.ndarray  # columns x HEIGHT_COLUMNS, as z
    row_of_column: np.ndarray  # for all the level's columns


class Terrain(NamedTuple):
    columns: _Columns  # of level 1
    column_of_cell: list[np.ndarray]  # for the level 1 cells of each batch

    @classmethod
    def under(
        cls, footings: Sequence[Footing], firm: Sequence[np.ndarray], core: Box | None, roofs: RoofsInTile | None
    ) -> "Terrain":
        """From each batch's footing, and which of its level 2 cells are firm."""
        extremes = np.concatenate(parallel.each(lambda n: footings[n].of_columns(firm[n]), range(len(firm))))
        n_squares = [(footing.keys[-1] >> KEY_BITS) + 1 for footing in footings[:-1]]
        first_keys = np.cumsum([0, *n_squares]) << KEY_BITS
        keys = np.concatenate([footing.keys + first for footing, first in zip(footings, first_keys, strict=True)])
        columns = _model_level(1, keys, extremes, core, roofs)
        by_batch = np.split(columns.row_of_column, np.cumsum([len(each.keys) for each in footings[:-1]], dtype=int))
        return cls(columns, [rows[footing.column] for rows, footing in zip(by_batch, footings, strict=True)])

    def heights(self, base_rows: np.ndarray, batches: slice, parent: np.ndarray) -> np.ndarray:
        """Cells x HEIGHT_COLUMNS, for the base cells of some batches, given their parents in those batches."""
        column = np.concatenate(self.column_of_cell[batches])[parent]
        out = aligned(len(base_rows), WIDTH)
        _heights(base_rows, column, self.columns.extremes, self.columns.planes, self.columns.surfaces, out)
        return out


def _model_level(
    level: int, keys: np.ndarray, all_extremes: np.ndarray, core: Box | None, roofs: RoofsInTile | None
) -> _Columns:
    """One level's terrain, by way of the coarser levels'."""
    width = 2**level
    if roofs and width == wide_roofs.COLUMN:
        roofs.lower_to_ground(all_extremes)
    near = np.ones(len(keys), bool) if core is None else core.grown(_MARGIN * width).holds(all_extremes)
    near[0] |= not near.any()  # far from the corner, float32 can round every column out of the box
    extremes = all_extremes.compress(near, axis=0)
    neighbours = _neighbours(extremes, squares=keys[near] >> 2 * (SQUARE_BITS - level), reach=_SEARCH_REACH * width)

    if level == _TOP_LEVEL:
        planes = plane_fits.seed_planes(extremes, neighbours, width)
        surfaces = aligned(len(extremes), WIDTH, zeros=True)
    else:
        parent, firsts = runs(keys, 2)
        merged = merge_extremes(all_extremes, parent, len(firsts))
        coarse = _model_level(level + 1, keys[firsts] >> 2, merged, core, roofs)
        parent = coarse.row_of_column[parent[near]]
        planes = plane_fits.inherit_planes(extremes, coarse.extremes, coarse.planes, parent)
        for _ in range(min(width // 2, _MOST_FITS)):
            plane_fits.refit_planes(extremes, neighbours, width, planes)
        surfaces = np.take(coarse.surfaces, parent, axis=0, out=aligned(len(extremes), WIDTH), mode="clip")

    names = (f"{surface}{level}" for surface in ("low", "high", "open", "terrain"))
    low, high, opened, terrain = (HEIGHT_COLUMNS.index(name) if name in HEIGHT_COLUMNS else -1 for name in names)
    _fill_surfaces(extremes, neighbours.points, planes, low, high, opened, terrain, surfaces)
    return _Columns(extremes, planes, surfaces, np.maximum(np.cumsum(near, dtype=np.int32) - 1, 0))


def _neighbours(extremes: np.ndarray, squares: np.ndarray, reach: float) -> Neighbours:
    """Each column's nearest columns in plan."""
    tree = Tree.over(extremes, squares.astype(np.int32), dimensions=2)
    found = Neighbours.empty(len(extremes))

    def search(leaves: slice) -> None:
        first = tree.starts[leaves.start]
        tree.search(reach, leaves, Neighbours(found.points[first:], found.squared[first:]))

    parallel.each(search, tree.jobs(slice(0, len(extremes))))
    return found


@allocating_kernel
def _fill_surfaces(
    extremes: np.ndarray,
    index: np.ndarray,
    planes: np.ndarray,
    low_lane: int,
    high_lane: int,
    open_lane: int,
    terrain_lane: int,
    surfaces: np.ndarray,
) -> None:
    """Put the lowest, the highest, the opened and the terrain surface in their lanes. A lane of -1 is not wanted."""
    lows = np.empty(len(extremes), np.float32)
    for column in range(len(extremes)):
        low, high = extremes[column, LOW], extremes[column, HIGH]
        for rank in range(1, _WINDOW):
            other = index[column, rank] if extremes[index[column, rank], FIRM] else column
            low = min(low, extremes[other, LOW])
            high = max(high, extremes[other, HIGH])
        lows[column] = low
        if low_lane >= 0:
            surfaces[column, low_lane] = low
        if high_lane >= 0:
            surfaces[column, high_lane] = high
        if terrain_lane >= 0:
            surfaces[column, terrain_lane] = extremes[column, LOW] - planes[column, CLEARANCE]
    if open_lane >= 0:
        for column in range(len(extremes)):
            opened = lows[column]
            for rank in range(1, _WINDOW):
                opened = max(opened, lows[index[column, rank]])
            surfaces[column, open_lane] = opened


@kernel
def _heights(
    rows: np.ndarray,
    column_of_cell: np.ndarray,
    extremes: np.ndarray,
    planes: np.ndarray,
    surfaces: np.ndarray,
    out: np.ndarray,
) -> None:
    is_terrain = absolute(lane_numbers(-_TERRAIN_LANE)) < 0.5
    is_span = absolute(lane_numbers(-_SPAN_LANE)) < 0.5
    for cell in range(len(rows)):
        column = column_of_cell[cell]
        heights = rows[cell, 2] - load(surfaces, (column, 0))
        heights = where(is_terrain, height_above(extremes, planes, column, rows, cell), heights)
        heights = where(is_span, extremes[column, HIGH] - extremes[column, LOW], heights)
        size = rough_log2(absolute(heights) * (1 / _FINEST_STEP) + 1)
        store(out, (cell, 0), where(heights < 0, 0 - size, size))
