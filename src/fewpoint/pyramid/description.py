"""The encoder: from a scan to the features of its base cells.

Features are never stored cell by cell. They lie in tables of coarser cells and of segments, which cells point into.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fewpoint import parallel
from fewpoint.method import Piece
from fewpoint.ops.simd import WIDTH, aligned
from fewpoint.pyramid import channels, segments, shapes, smoothing, terrain
from fewpoint.pyramid.calibration import Calibration
from fewpoint.pyramid.grid import BLOCK, Cells, Level, coarsen, gather_cells
from fewpoint.pyramid.search import Tree
from fewpoint.tiles import Box

LEVELS = 6
_REACH = 6  # of a cell's neighbourhood, in its own widths
_MARGIN = 16  # voxels around a tile's core that the two finest levels can reach
_LEAVES_A_JOB = 512


class Description(NamedTuple):
    tables: tuple[np.ndarray, ...]  # each a multiple of 16 wide; side by side, their columns are `column_names`
    links: tuple[np.ndarray, ...]  # for each table, the row of each cell
    graph: smoothing.Graph
    places: np.ndarray  # cells x 3, in voxels
    owner: np.ndarray  # each point's cell
    inside: np.ndarray | None  # the cells of a tile's core

    def features(self, cells: np.ndarray) -> np.ndarray:
        return np.concatenate([table[link[cells]] for table, link in zip(self.tables, self.links, strict=True)], axis=1)


class _Shaped(NamedTuple):
    table: np.ndarray
    normals: np.ndarray
    near: np.ndarray


def column_names(sources: Sequence[str]) -> list[tuple[str, str]]:
    """The table and the name of each feature."""
    tables = {"height": terrain.COLUMNS} | {f"level{level}": shapes.COLUMNS for level in range(LEVELS)}
    tables |= {"fine": segments.COLUMNS, "coarse": segments.COLUMNS}
    names = [(table, name) for table, columns in tables.items() for name in columns]
    for group in _own_fields(sources):
        names += [(table, name) for table in ("field", "field of segment") for name in [*group, *[""] * WIDTH][:WIDTH]]
    return names


def describe(piece: Piece, calibration: Calibration) -> Description:
    sources = [source for source in calibration.sources if source in piece.sources]
    cells = gather_cells(
        piece.cloud.xyz, channels.read_channels(piece.cloud, sources, calibration.range_of), calibration.grid
    )
    levels, parents = [cells.base], []
    for _ in range(1, LEVELS):
        level, parent = coarsen(levels[-1])
        levels.append(level)
        parents.append(parent)
    whole = levels[0], parents[0], levels[1], parents[1]
    kept: np.ndarray | slice
    owner, kept, inside = cells.owner, slice(None), None
    if piece.core is not None:
        owner, kept, inside = _narrow(cells, piece.core, levels, parents)
    shaped = _shape_levels(levels)
    base, level1, parent = levels[0], levels[1], parents[0]

    def heights() -> np.ndarray:
        firm = terrain.find_firm(levels[2].rows, shaped[2].near)
        ground = terrain.Terrain.under(*whole[:3], firm[whole[3]])
        return ground.heights(base.rows, ground.column[kept][parent])

    def context() -> np.ndarray:
        table = shaped[-1].table
        for level in range(LEVELS - 1, 1, -1):
            fine, own = levels[level - 1].rows, WIDTH * (level > 2)  # level 1 has a table of its own
            wider = aligned(len(fine), own + table.shape[1])
            wider[:, :own] = shaped[level - 1].table[:, :own]
            shapes.interpolate(
                fine, parents[level - 1], levels[level].rows, shaped[level].near, 2.0**level, table, wider
            )
            table = wider
        return table

    neighbours = np.ascontiguousarray(shaped[1].near[:, 1 : 1 + segments.EDGES])
    find = partial(segments.find_segments, level1.rows, shaped[1].normals, neighbours, calibration.contrast)
    stacks = pairwise([*np.flatnonzero(np.diff(level1.stacks, prepend=-1)).tolist(), len(level1.keys)])
    height_table, context_table, *found = parallel.together(
        heights, context, *(partial(find, *stack) for stack in stacks)
    )
    offsets = np.cumsum([[0, 0], *(each.max(axis=1) + 1 for each in found[:-1])], axis=0, dtype=np.int32)
    of_level1 = np.concatenate([each + offset[:, None] for each, offset in zip(found, offsets, strict=True)], axis=1)
    members = [each[parent] for each in of_level1]
    graph, *segment_tables = parallel.together(
        partial(smoothing.weigh, shaped[0].near, base.stacks, shaped[0].table, height_table),
        *(
            partial(segments.describe_segments, level1.rows, segment, member, shaped[0].table, height_table)
            for segment, member in zip(of_level1, members, strict=True)
        ),
    )
    itself = np.arange(len(parent), dtype=np.int32)
    tables = [height_table, shaped[0].table, shaped[1].table, context_table, *segment_tables]
    links = [itself, itself, parent, parent, *members]
    for group in _own_fields(calibration.sources):
        values = aligned(len(owner), WIDTH, zeros=True)
        for column, name in enumerate(group):
            if name in sources:
                values[:, column] = channels.squashed(piece.cloud[name], *calibration.range_of[name])
        described = owner >= 0
        of_cells = segments.group_means(values[described], owner[described], len(parent))
        tables += [of_cells, segments.group_means(of_cells, members[0], len(segment_tables[0]))]
        links += [itself, members[0]]
    return Description(tuple(tables), tuple(links), graph, base.rows[:, :3].copy(), owner, inside)


def _own_fields(sources: Sequence[str]) -> list[list[str]]:
    """The fields that the user named, in groups of a table's width."""
    names = [source for source in sources if source not in channels.SOURCES]
    return [names[start : start + WIDTH] for start in range(0, len(names), WIDTH)]


def _narrow(
    cells: Cells, core: Box, levels: list[Level], parents: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut the two finest levels down to the surroundings of the core, in place.

    Returns each point's cell or -1, the level 1 cells that were kept, and the base cells of the core itself.
    """
    box = Box(*((np.array(core) - np.tile(cells.corner[:2], 2)) * BLOCK).tolist())
    near = box.grown(_MARGIN).holds(levels[1].rows)
    kept, base_kept = np.flatnonzero(near), np.flatnonzero(near[parents[0]])
    number = np.full(len(parents[0]), -1, np.int32)
    number[base_kept] = np.arange(len(base_kept))
    levels[:2] = levels[0].select(base_kept), levels[1].select(kept)
    parents[:2] = (np.cumsum(near, dtype=np.int32) - 1)[parents[0][base_kept]], parents[1][kept]
    return number[cells.owner], kept, np.flatnonzero(box.holds(levels[0].rows))


def _shape_levels(levels: Sequence[Level]) -> list[_Shaped]:
    trees = parallel.each(lambda level: Tree.over(level.rows, level.stacks), levels)
    shaped = [
        _Shaped(
            aligned(count, WIDTH),
            np.empty((count * (number == 1), 3), np.float32),
            np.empty((count, shapes.NEAR), np.int32),
        )
        for number, count in enumerate(len(level.keys) for level in levels)
    ]

    def work(job: tuple[int, slice]) -> None:
        number, leaves = job
        found, first = trees[number].search(_REACH * 2**number, leaves), int(trees[number].starts[leaves.start])
        shapes.describe_shapes(levels[number].rows, first, found, 2**number, *shaped[number])

    parallel.each(
        work, [(n, span) for n, tree in enumerate(trees) for span in parallel.spans(len(tree.axes), _LEAVES_A_JOB)]
    )
    return shaped
