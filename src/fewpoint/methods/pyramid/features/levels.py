"""From a tile's points to its cells at every level.

The work is dealt out in batches of whole squares, each small enough to stay in the processor's cache.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features import channels
from fewpoint.methods.pyramid.features.calibration import Calibration
from fewpoint.methods.pyramid.features.columns import Footing
from fewpoint.methods.pyramid.features.schema import LEVELS, field_groups
from fewpoint.methods.pyramid.features.segments import group_means
from fewpoint.ops.simd import WIDTH, aligned
from fewpoint.spatial.lattice import Box, Squares
from fewpoint.spatial.tiles import Tile
from fewpoint.spatial.voxels import SQUARE, Cells, Grid, coarsen, voxelise

FINE_LEVELS = 2  # they hold most of the cells, and in a halo only those near the core

_MARGIN = 16  # voxels around a tile's core that the fine levels can reach
_BATCHES_A_TILE = 6  # to aim for, so that all threads have work
_BATCH_POINTS = 8192, 65_536  # the least and the most to aim for

Points = np.ndarray | slice


class Level(NamedTuple):
    rows: np.ndarray  # cells x 16, as in `spatial/voxels.py`
    squares: np.ndarray  # of each cell
    parent: np.ndarray  # in the next level. It means nothing for a fine cell in a halo.

    def select(self, cells: np.ndarray) -> "Level":
        return Level(np.take(self.rows, cells, axis=0), self.squares[cells], self.parent[cells])


class Pyramid(NamedTuple):
    """A tile's cells."""

    levels: list[Level]
    fields: list[np.ndarray]  # the base cells' means of the user's own fields, sixteen to a table
    cell_of_point: np.ndarray
    starts: np.ndarray  # (batches + 1) x levels: each batch's first cell, and the ends
    footings: list[Footing]  # of each batch
    in_core: np.ndarray  # for each batch
    corner: np.ndarray  # the cube that positions are measured from
    core: Box | None  # in voxels from there


class _BatchCells(NamedTuple):
    levels: list[Level]
    fields: list[np.ndarray]
    cell_of_point: np.ndarray | None  # None in a halo
    footing: Footing


def build_pyramid(tile: Tile, calibration: Calibration) -> Pyramid:
    squares = calibration.grid.lattice.squares(tile.cloud.xyz)
    order = squares.order()
    if tile.is_stray is not None:
        counts = squares.counts - np.bincount(squares.of_point[tile.is_stray], minlength=len(squares.counts))
        squares = Squares(squares.places[counts > 0], counts[counts > 0], squares.of_point[:0])
        order = order.compress(~tile.is_stray.take(order))
    batches, in_core = _deal_batches(squares, order, tile)
    corner = _middle_cube(tile.cloud.xyz, squares, order, calibration.grid)
    core = tile.core and Box(*((np.array(tile.core) - np.tile(corner[:2], 2)) * SQUARE).tolist())

    def build(number: int) -> _BatchCells:
        batch = tile._replace(cloud=tile.cloud.select(batches[number]))
        wanted = None if core is None or in_core[number] else core.grown(_MARGIN)
        return _build_batch(batch, calibration, corner, wanted)

    built = (parallel.imap if len(batches) > 1 else map)(build, range(len(batches)))
    joiner = _Joiner(len(tile.cloud), len(field_groups(calibration.attributes)))
    for cells, points in zip(built, batches, strict=True):
        joiner.add(cells, points)
    starts = np.array(joiner.starts)
    return Pyramid(joiner.levels(), joiner.fields, joiner.cell_of_point, starts, joiner.footings, in_core, corner, core)


def _deal_batches(squares: Squares, order: np.ndarray, tile: Tile) -> tuple[list[Points], np.ndarray]:
    """The points of each batch, and whether it is in the core. None straddles the core's edge."""
    in_core = np.ones(len(squares.counts), bool) if tile.core is None else tile.core.holds(squares.places)
    ends = np.cumsum(squares.counts)
    size = np.clip(len(order) // _BATCHES_A_TILE, *_BATCH_POINTS)
    stretch = (ends - squares.counts // 2) // size
    starts_batch = np.diff(2 * stretch + in_core, prepend=-1) != 0
    firsts = np.flatnonzero(starts_batch | (in_core & tile.by_square))
    is_all_at_once = len(firsts) == 1 and tile.is_stray is None
    batches: list[Points] = [slice(None)] if is_all_at_once else [*np.split(order, ends[firsts[1:] - 1])]
    return batches, in_core[firsts]


def _middle_cube(xyz: np.ndarray, squares: Squares, order: np.ndarray, grid: Grid) -> np.ndarray:
    """That of the middle point, from which float32 positions are measured. No stray can drag it away."""
    ends = np.cumsum(squares.counts)
    middle = np.searchsorted(ends, len(order) // 2, "right")
    own = order[ends[middle] - squares.counts[middle] : ends[middle]]
    height = np.median(xyz[own[:: len(own) // 1000 + 1], 2])
    return grid.cube_at([*xyz[order[len(order) // 2], :2], height])


def _build_batch(batch: Tile, calibration: Calibration, corner: np.ndarray, wanted: Box | None) -> _BatchCells:
    """A batch in the halo keeps only the fine cells that lie in `wanted`."""
    values = channels.read_channels(batch, calibration.range_of)
    base, cell_of_point = voxelise(batch.cloud.xyz, values, calibration.grid, corner)
    cells: list[Cells] = [base]
    levels = []
    for _ in range(1, LEVELS):
        coarser, parent = coarsen(cells[-1])
        levels.append(Level(cells[-1].rows, cells[-1].squares, parent))
        cells.append(coarser)
    levels.append(Level(cells[-1].rows, cells[-1].squares, np.zeros(len(cells[-1].keys), np.int32)))
    footing = Footing.of(base.rows, levels[0].parent, cells[1], levels[1].parent)
    if wanted is None:
        fields = _field_tables(batch, calibration, cell_of_point, len(base.rows))
        return _BatchCells(levels, fields, cell_of_point, footing)
    kept = wanted.holds(levels[1].rows)
    levels[0] = levels[0].select(np.flatnonzero(kept[levels[0].parent]))
    levels[1] = levels[1].select(np.flatnonzero(kept))
    return _BatchCells(levels, [], None, footing)


def _field_tables(batch: Tile, calibration: Calibration, cell_of_point: np.ndarray, n_cells: int) -> list[np.ndarray]:
    tables = []
    for group in field_groups(calibration.attributes):
        by_point = aligned(len(cell_of_point), WIDTH, zeros=True)
        for column, name in enumerate(group):
            if name in batch.attributes:
                by_point[:, column] = channels.squashed(batch.cloud[name], *calibration.range_of[name])
        tables.append(group_means(by_point, cell_of_point, n_cells))
    return tables


class _Joiner:
    """Puts batches end to end. The large arrays are filled as the batches come, so no fine cell is held twice."""

    def __init__(self, n_points: int, n_field_tables: int) -> None:
        # There are never more cells than points, and room that is not written to takes no memory.
        self._fine_rows = [aligned(n_points, WIDTH) for _ in range(FINE_LEVELS)]
        self.fields = [aligned(n_points, WIDTH) for _ in range(n_field_tables)]
        self.cell_of_point = np.zeros(n_points, np.int32)
        self.starts = [np.zeros(LEVELS, int)]
        self.footings: list[Footing] = []
        self._by_level: list[list[Level]] = [[] for _ in range(LEVELS)]
        self._n_squares = 0

    def add(self, batch: _BatchCells, points: Points) -> None:
        firsts = self.starts[-1].tolist()
        ends = self.starts[-1] + [len(level.rows) for level in batch.levels]
        for number, (level, first_parent) in enumerate(zip(batch.levels, [*firsts[1:], 0], strict=True)):
            rows = level.rows
            if number < FINE_LEVELS:
                rows = self._fine_rows[number][firsts[number] : ends[number]]
                rows[:] = level.rows
            self._by_level[number].append(Level(rows, level.squares + self._n_squares, level.parent + first_parent))
        if batch.cell_of_point is not None:
            self.cell_of_point[points] = batch.cell_of_point + firsts[0]
            for table, means in zip(self.fields, batch.fields, strict=True):
                table[firsts[0] : ends[0]] = means
        self.starts.append(ends)
        self.footings.append(batch.footing)
        self._n_squares += int(batch.levels[-1].squares[-1]) + 1

    def levels(self) -> list[Level]:
        return [self._join(number, pieces) for number, pieces in enumerate(self._by_level)]

    def _join(self, number: int, pieces: Iterable[Level]) -> Level:
        rows, squares, parents = zip(*pieces, strict=True)
        n_cells = self.starts[-1][number]
        if number < FINE_LEVELS:
            all_rows = self._fine_rows[number][:n_cells]
        else:
            all_rows = np.concatenate(rows, out=aligned(n_cells, WIDTH))
        return Level(all_rows, np.concatenate(squares), np.concatenate(parents))
