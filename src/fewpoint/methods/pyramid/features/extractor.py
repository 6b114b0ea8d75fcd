"""From a tile to the features of its base cells. `_Shared.batch` reads as the steps.

Features are never stored cell by cell. They lie in tables of coarser cells and of segments, which cells point into.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.interface import Features, State, shared_attributes
from fewpoint.methods.pyramid.features import graph, segments, shapes, terrain
from fewpoint.methods.pyramid.features.calibration import Calibration, calibrate
from fewpoint.methods.pyramid.features.columns import find_firm
from fewpoint.methods.pyramid.features.levels import FINE_LEVELS, Pyramid, build_pyramid
from fewpoint.methods.pyramid.features.schema import LEVELS, SURROUNDING_LEVELS, feature_names
from fewpoint.methods.pyramid.features.surroundings import Sums, surroundings
from fewpoint.ops.simd import WIDTH, aligned, kernel, load, store
from fewpoint.spatial.attributes import USUAL
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.tiles import Tile
from fewpoint.spatial.tree import Tree
from fewpoint.spatial.voxels import Grid

_REACH = 6  # of a cell's neighbourhood, in its own widths
_CELLS_A_JOB = 16_384
_CELLS_COPIED = 64
_COARSE_TABLE = 5  # its place among a batch's tables


class Table(NamedTuple):
    values: np.ndarray  # a multiple of 16 wide
    row_of_cell: np.ndarray

    @classmethod
    def of_rows(cls, values: np.ndarray) -> "Table":
        """With a row for each cell."""
        return cls(values, np.arange(len(values), dtype=np.int32))


class PyramidBatch(NamedTuple):
    """The features of the base cells of some whole squares. No score in them depends on a score outside."""

    tables: tuple[Table, ...]  # side by side, their columns are those of `schema.feature_names`
    graph: graph.Graph
    ancestors: tuple[np.ndarray, ...]  # the parents of these cells, of the parents, and so on, each numbered from 0
    places: np.ndarray  # cells x 3, in voxels
    squares: np.ndarray  # of each cell, rising

    @property
    def n_cells(self) -> int:
        return len(self.graph.near)

    @property
    def heights(self) -> np.ndarray:
        """Cells x HEIGHT_COLUMNS."""
        return self.tables[0].values

    @property
    def segments(self) -> Table:
        """The coarse ones."""
        return self.tables[_COARSE_TABLE]

    def matrix(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        values, rows_of_cells = zip(*self.tables, strict=True)
        cells = rows_of_cells[0][rows]  # the first table has a row for each cell, so this only checks them
        out = np.empty((len(cells), sum(table.shape[1] for table in values)), np.float32)
        _copy_rows(values, rows_of_cells, np.ascontiguousarray(cells), out)
        return out

    def cells_at(self, level: int) -> np.ndarray:
        """For each base cell, the cell of that level that holds it. They rise from 0."""
        cells = self.ancestors[level - 1]
        for parent in reversed(self.ancestors[: level - 1]):
            cells = cells[parent]
        return cells


class PyramidExtractor:
    """The `FeatureExtractor` of the default method. `fields` are those that the user named."""

    def __init__(self, fields: Sequence[str] = ()) -> None:
        self.attributes = tuple(dict.fromkeys([*USUAL, *fields]))

    @property
    def lattice(self) -> Lattice:
        return self.calibration.grid.lattice

    @property
    def feature_names(self) -> list[str]:
        return feature_names(self.attributes)

    def calibrate(self, samples: Sequence[Tile]) -> None:
        self.attributes = shared_attributes(samples)
        self.calibration = calibrate(samples, self.attributes)

    def extract_features(self, tile: Tile) -> Features:
        """A whole scan is one batch, which is kept. A tile's core is many small ones, each made when it is needed."""
        pyramid = build_pyramid(tile, self.calibration)
        shared = _Shared(pyramid, self.calibration, tile)
        places = pyramid.levels[0].rows[:, :3]
        if tile.core is None:
            whole = shared.batch(0, len(pyramid.in_core))
            batches = [(slice(0, len(places)), lambda: whole)]
            return Features(batches, pyramid.cell_of_point, places.copy(), tile.attributes, self.feature_names)
        shared.prepare_for_many_batches()
        starts = pyramid.starts[:, 0].tolist()
        batches = [
            (slice(starts[number], starts[number + 1]), partial(shared.batch, number, number + 1))
            for number in np.flatnonzero(pyramid.in_core).tolist()
        ]
        return Features(batches, pyramid.cell_of_point, places, tile.attributes, self.feature_names)

    def state(self) -> dict[str, np.ndarray]:
        grid, _, ranges, contrast = self.calibration
        return {"grid.origin": grid.origin, "grid.voxel": np.array(grid.voxel), "ranges": ranges, "contrast": contrast}

    def restore(self, state: State, attributes: tuple[str, ...]) -> None:
        grid = Grid(state["grid.origin"], float(state["grid.voxel"]))
        self.attributes = attributes
        self.calibration = Calibration(grid, attributes, state["ranges"], state["contrast"])


class _Shared:
    """What reaches across a tile's squares: the search trees, the coarse levels and the terrain."""

    def __init__(self, pyramid: Pyramid, calibration: Calibration, tile: Tile) -> None:
        self.pyramid = pyramid
        self.levels = pyramid.levels
        self.contrast = calibration.contrast
        self.roofs = tile.roofs and terrain.RoofsInTile(tile.roofs, calibration.grid, pyramid.corner)
        self.trees = parallel.each(lambda level: Tree.over(level.rows, level.squares), self.levels)
        coarse_levels = range(FINE_LEVELS, LEVELS)
        self._coarse_shapes = self._shapes({level: slice(0, len(self.levels[level].rows)) for level in coarse_levels})
        self._near = {level: self._coarse_shapes[level].near for level in SURROUNDING_LEVELS}

    def prepare_for_many_batches(self) -> None:
        """Make what they share now, on all threads. A single batch makes it beside its other work."""
        _ = self._context, self._terrain
        self._coarse_shapes.clear()

    def batch(self, first: int, last: int) -> PyramidBatch:
        """The features of the pyramid's batches from `first` up to `last`, as one."""
        spans = [slice(*ends) for ends in self.pyramid.starts[[first, last]].T.tolist()]
        ancestors = tuple(self.levels[n].parent[spans[n]] - spans[n + 1].start for n in range(LEVELS - 2))
        base, level1, parent = self.levels[0].rows[spans[0]], self.levels[1].rows[spans[1]], ancestors[0]

        base_shapes, level1_shapes = self._shapes({0: spans[0], 1: spans[1]}).values()
        heights, context, *by_square = parallel.together(
            lambda: self._terrain.heights(base, slice(first, last), parent),
            lambda: self._interpolate(1, spans[1], self._near[2], self._context),
            *segments.jobs(level1, self.levels[1].squares[spans[1]], level1_shapes, spans[1].start, self.contrast),
        )
        fine, coarse = parallel.each(
            lambda segment: _segment_table(level1, segment, parent, base_shapes.table, heights),
            segments.numbered_together(by_square),
        )
        around = self._surroundings(spans, ancestors, base_shapes.table, heights, coarse)
        edges = graph.weigh_edges(base_shapes, heights, self.levels[0].squares, spans[0].start)

        itself = np.arange(len(base), dtype=np.int32)
        tables = [
            Table(heights, itself),
            Table(base_shapes.table, itself),
            Table(level1_shapes.table, parent),
            Table(context, parent),
            fine,
            coarse,
            *around,
        ]
        for means in (table[spans[0]] for table in self.pyramid.fields):
            of_segments = segments.group_means(means, fine.row_of_cell, len(fine.values))
            tables += [Table(means, itself), Table(of_segments, fine.row_of_cell)]
        return PyramidBatch(tuple(tables), edges, ancestors, base[:, :3], self.levels[0].squares[spans[0]])

    def _surroundings(
        self,
        spans: Sequence[slice],
        ancestors: Sequence[np.ndarray],
        base_shapes: np.ndarray,
        heights: np.ndarray,
        coarse: Table,
    ) -> list[Table]:
        at_level2 = ancestors[1].take(ancestors[0])
        level2_to_4 = ancestors[3].take(ancestors[2])
        sums = Sums.of(at_level2, base_shapes, heights, *coarse)

        def table(level: int, sums: Sums, row_of_cell: np.ndarray) -> Table:
            span = spans[level]
            rows, squares = self.levels[level].rows[span], self.levels[level].squares[span]
            return Table(surroundings(sums, rows, squares, self._near[level][span] - span.start, level), row_of_cell)

        return parallel.together(
            lambda: table(2, sums, at_level2),
            lambda: table(4, sums.coarsened(level2_to_4), level2_to_4.take(at_level2)),
        )

    @cached_property
    def _context(self) -> np.ndarray:
        """For each level 2 cell, its own shape and those of the levels above."""
        table = self._coarse_shapes[LEVELS - 1].table
        for level in reversed(range(FINE_LEVELS, LEVELS - 1)):
            near_above = self._coarse_shapes[level + 1].near
            table = self._interpolate(level, slice(None), near_above, table, own=self._coarse_shapes[level].table)
        return table

    @cached_property
    def _terrain(self) -> terrain.Terrain:
        firm = find_firm(self.levels[2].rows, self._near[2])
        by_batch = np.split(firm, self.pyramid.starts[1:-1, 2])
        return terrain.Terrain.under(self.pyramid.footings, by_batch, self.pyramid.core, self.roofs)

    def _interpolate(
        self, level: int, cells: slice, near_above: np.ndarray, table: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """A table of the level above, brought down to these cells, after any table of their own."""
        rows = self.levels[level].rows[cells]
        parent = self.levels[level].parent[cells]
        above = self.levels[level + 1].rows
        wider = aligned(len(rows), table.shape[1] + (0 if own is None else WIDTH))

        def fill(span: slice) -> None:
            if own is not None:
                wider[span, :WIDTH] = own[span]
            shapes.interpolate(rows[span], parent[span], above, near_above, 2.0 ** (level + 1), table, wider[span])

        parallel.each(fill, parallel.spans(len(rows), _CELLS_A_JOB))
        return wider

    def _shapes(self, spans: dict[int, slice]) -> dict[int, shapes.Shapes]:
        """For some levels, the shapes of the cells of a run of whole squares."""
        results = {n: shapes.Shapes.empty(span.stop - span.start, with_normals=n == 1) for n, span in spans.items()}

        def measure(job: tuple[int, slice]) -> None:
            level, leaves = job
            found = self.trees[level].search(_REACH * 2**level, leaves)
            first = int(self.trees[level].starts[leaves.start])
            out = results[level].from_row(first - spans[level].start)
            shapes.measure_shapes(self.levels[level].rows, first, found, 2**level, out)

        parallel.each(measure, [(level, job) for level, span in spans.items() for job in self.trees[level].jobs(span)])
        return results


def _segment_table(
    level1: np.ndarray, segment: np.ndarray, parent: np.ndarray, base_shapes: np.ndarray, heights: np.ndarray
) -> Table:
    of_base_cell = segment[parent]
    return Table(segments.segment_features(level1, segment, of_base_cell, base_shapes, heights), of_base_cell)


@kernel
def _copy_rows(
    tables: tuple[np.ndarray, ...], rows_of_cells: tuple[np.ndarray, ...], cells: np.ndarray, out: np.ndarray
) -> None:
    """A few cells at a time, so that many rows are on their way from memory while `out` stays in the cache."""
    for first in range(0, len(cells), _CELLS_COPIED):
        column = 0
        for number in range(len(tables)):
            table, row_of_cell = tables[number], rows_of_cells[number]
            for place in range(first, min(first + _CELLS_COPIED, len(cells))):
                for part in range(0, table.shape[1], WIDTH):
                    store(out, (place, column + part), load(table, (row_of_cell[cells[place]], part)))
            column += table.shape[1]
