"""The encoder: from a scan to the features of its base cells.

Features are never stored cell by cell. They lie in tables of coarser cells and of segments, which cells point into.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fewpoint import parallel
from fewpoint.method import Piece
from fewpoint.ops.simd import WIDTH, aligned
from fewpoint.pyramid import segments, shapes, smoothing, terrain
from fewpoint.pyramid.calibration import Calibration
from fewpoint.pyramid.layers import LEVELS, Layers, build_layers, own_fields
from fewpoint.pyramid.search import Tree

_REACH = 6  # of a cell's neighbourhood, in its own widths
_CELLS_A_JOB = 16_384


class Part(NamedTuple):
    """The features of some whole stacks. No score in them depends on a score outside."""

    tables: tuple[np.ndarray, ...]  # each a multiple of 16 wide; side by side, their columns are `column_names`
    links: tuple[np.ndarray, ...]  # for each table, the row of each cell
    graph: smoothing.Graph

    def features(self, cells: np.ndarray) -> np.ndarray:
        return np.concatenate([table[link[cells]] for table, link in zip(self.tables, self.links, strict=True)], axis=1)


class Description(NamedTuple):
    """A whole scan is one part, which is kept. A tile's core is many small ones, each made when it is needed."""

    parts: list[tuple[slice, Callable[[], Part]]]  # with their cells
    places: np.ndarray  # cells x 3, in voxels
    owner: np.ndarray  # each point's cell; it means nothing in a halo

    def cells(self) -> np.ndarray:
        """Those that have features."""
        return np.concatenate([np.arange(span.start, span.stop) for span, _ in self.parts])

    def features(self, cells: np.ndarray) -> np.ndarray:
        numbers = np.searchsorted([span.stop for span, _ in self.parts], cells, "right")

        def of_part(number: int) -> np.ndarray:
            span, make = self.parts[number]
            return make().features(cells[numbers == number] - span.start)

        by_part = np.concatenate(parallel.each(of_part, np.unique(numbers).tolist() or [0]))
        return by_part[np.argsort(np.argsort(numbers, kind="stable"))]


class _Shaped(NamedTuple):
    table: np.ndarray
    normals: np.ndarray
    near: np.ndarray


def column_names(sources: Sequence[str]) -> list[tuple[str, str]]:
    """The table and the name of each feature."""
    tables = {"height": terrain.COLUMNS} | {f"level{level}": shapes.COLUMNS for level in range(LEVELS)}
    tables |= {"fine": segments.COLUMNS, "coarse": segments.COLUMNS}
    names = [(table, name) for table, columns in tables.items() for name in columns]
    for group in own_fields(sources):
        names += [(table, name) for table in ("field", "field of segment") for name in [*group, *[""] * WIDTH][:WIDTH]]
    return names


def describe(piece: Piece, calibration: Calibration) -> Description:
    built = build_layers(piece, calibration)
    outline, places, starts = _Outline(built, calibration.contrast), built.layers[0].rows[:, :3], built.starts[:, 0]
    if piece.core is None:
        whole = outline.part(0, len(built.in_core))
        return Description([(slice(0, len(places)), lambda: whole)], places.copy(), built.owner)
    # The parts share these, so they are made first, on all threads. A single part makes them beside its other work.
    _ = outline.context, outline.ground
    outline.coarse.clear()
    shares = np.flatnonzero(built.in_core).tolist()
    return Description(
        [(slice(*starts[n : n + 2]), partial(outline.part, n, n + 1)) for n in shares], places, built.owner
    )


class _Outline:
    """What reaches across stacks: the search trees, the levels from 2 up, and the terrain."""

    def __init__(self, built: Layers, contrast: np.ndarray) -> None:
        self.built, self.layers, self.contrast = built, built.layers, contrast
        self.trees = parallel.each(lambda layer: Tree.over(layer.rows, layer.stacks), self.layers)
        self.coarse = self._shape({level: slice(0, len(self.layers[level].rows)) for level in range(2, LEVELS)})
        self.near = self.coarse[2].near

    @cached_property
    def context(self) -> np.ndarray:
        """For each level 2 cell, its own shape and those of the levels above."""
        above = self.coarse[LEVELS - 1]
        for level in range(LEVELS - 2, 1, -1):
            own = self.coarse[level]
            above = own._replace(table=self._blend(level, slice(None), above.near, above.table, own.table))
        return above.table

    @cached_property
    def ground(self) -> tuple[terrain.Terrain, list[np.ndarray]]:
        """With the columns of each share's level 1 cells."""
        firm = np.split(terrain.find_firm(self.layers[2].rows, self.near), self.built.starts[1:-1, 2])
        return terrain.Terrain.under(self.built.footings, firm, self.built.core)

    def part(self, first: int, last: int) -> Part:
        """Of the shares from `first` up to `last`."""
        cells, cells1 = (slice(*self.built.starts[[first, last], level].tolist()) for level in (0, 1))
        base, level1 = self.layers[0].rows[cells], self.layers[1].rows[cells1]
        parent, shaped = self.layers[0].parent[cells] - cells1.start, self._shape({0: cells, 1: cells1})
        neighbours = shaped[1].near[:, 1 : 1 + segments.EDGES] - cells1.start
        find = partial(segments.find_segments, level1, shaped[1].normals, neighbours, self.contrast)
        stacks = pairwise([*np.flatnonzero(np.diff(self.layers[1].stacks[cells1], prepend=-1)).tolist(), len(level1)])
        heights, context, *found = parallel.together(
            lambda: self.ground[0].heights(base, np.concatenate(self.ground[1][first:last])[parent]),
            lambda: self._blend(1, cells1, self.near, self.context),
            *(partial(find, *stack) for stack in stacks),
        )
        offsets = np.cumsum([[0, 0], *(each.max(axis=1) + 1 for each in found[:-1])], axis=0, dtype=np.int32)
        of_level1 = np.concatenate([each + offset[:, None] for each, offset in zip(found, offsets, strict=True)], 1)
        members = [each[parent] for each in of_level1]
        graph = smoothing.weigh(shaped[0].near, self.layers[0].stacks, cells.start, shaped[0].table, heights)
        segment_tables = parallel.each(
            lambda size: segments.describe_segments(level1, of_level1[size], members[size], shaped[0].table, heights),
            range(len(members)),
        )
        itself = np.arange(len(parent), dtype=np.int32)
        tables = [heights, shaped[0].table, shaped[1].table, context, *segment_tables]
        links = [itself, itself, parent, parent, *members]
        for means in self.built.fields:
            tables += [means[cells], segments.group_means(means[cells], members[0], len(segment_tables[0]))]
            links += [itself, members[0]]
        return Part(tuple(tables), tuple(links), graph)

    def _blend(
        self, level: int, cells: slice, near_above: np.ndarray, table: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """A table of the level above, brought down to these cells, after any table of their own."""
        rows, parent, above = (
            self.layers[level].rows[cells],
            self.layers[level].parent[cells],
            self.layers[level + 1].rows,
        )
        wider = aligned(len(rows), WIDTH * (own is not None) + table.shape[1])

        def fill(span: slice) -> None:
            if own is not None:
                wider[span, :WIDTH] = own[span]
            shapes.interpolate(rows[span], parent[span], above, near_above, 2.0 ** (level + 1), table, wider[span])

        parallel.each(fill, parallel.spans(len(rows), _CELLS_A_JOB))
        return wider

    def _shape(self, spans: dict[int, slice]) -> dict[int, _Shaped]:
        """For some levels, the shapes of a run of whole stacks' cells."""
        counts = {level: span.stop - span.start for level, span in spans.items()}
        shaped = {
            level: _Shaped(
                aligned(count, WIDTH),
                np.empty((count * (level == 1), 3), np.float32),
                np.empty((count, shapes.NEAR), np.int32),
            )
            for level, count in counts.items()
        }

        def work(job: tuple[int, slice]) -> None:
            level, leaves = job
            found, first = (
                self.trees[level].search(_REACH * 2**level, leaves),
                int(self.trees[level].starts[leaves.start]),
            )
            outputs = (each[first - spans[level].start :] for each in shaped[level])
            shapes.describe_shapes(self.layers[level].rows, first, found, 2**level, *outputs)

        parallel.each(work, [(level, job) for level, span in spans.items() for job in self.trees[level].jobs(span)])
        return shaped
