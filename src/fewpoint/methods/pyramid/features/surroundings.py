"""What surrounds a coarse cell: the fine detail of its neighbours, and what stands above and below it.

The shape of a coarse level cannot tell a hedge from a wall. The mean shape of the base cells around them can.
Nothing here reaches past a square, so a batch needs no other batch.
"""

from typing import NamedTuple

import numpy as np

from fewpoint.methods.pyramid.features import schema
from fewpoint.methods.pyramid.features.shapes import NEAR
from fewpoint.ops.simd import WIDTH, aligned, kernel, load, store
from fewpoint.spatial.voxels import SQUARE

# The lanes of a coarse cell's sums over its base cells. The first ones are `schema.POOLED_SHAPE`.
_N_SHAPES = len(schema.POOLED_SHAPE)
_SIZE, _TERRAIN, _TERRAIN_SQUARED, _COUNT = range(_N_SHAPES, _N_SHAPES + 4)
_SHAPE_LANES = np.array([schema.SHAPE_COLUMNS.index(name) for name in schema.POOLED_SHAPE])
_COLUMN_LANES = np.array([schema.POOLED_SHAPE.index(name) for name in schema.COLUMN_SHAPE])
_SEGMENT_SIZE = schema.SEGMENT_COLUMNS.index("size")
_HEIGHT = schema.HEIGHT_COLUMNS.index("terrain")

_RELIEF, _RANK, _OCCUPANCY, _FILL, _COLUMN_TERRAIN, _TOP, _FIRST_COLUMN_SHAPE = map(
    schema.SURROUNDING_COLUMNS.index,
    ("terrain_spread", "rank", "occupancy", "fill", "terrain_column", "top", f"column_{schema.COLUMN_SHAPE[0]}"),
)


class Sums(NamedTuple):
    """Over the base cells of each coarse cell."""

    values: np.ndarray  # cells x 16
    top: np.ndarray  # the greatest height above the terrain

    @classmethod
    def of(
        cls, cell: np.ndarray, shapes: np.ndarray, heights: np.ndarray, segments: np.ndarray, segment: np.ndarray
    ) -> "Sums":
        """From the base cells: the coarse cell of each, their own tables, and their segments' table and rows."""
        sums = cls._zeros(int(cell.max()) + 1)
        _add_base_cells(cell, shapes, heights, segments, segment, *sums)
        return sums

    def coarsened(self, parent: np.ndarray) -> "Sums":
        sums = self._zeros(int(parent.max()) + 1)
        _add_children(parent, *self, *sums)
        return sums

    @classmethod
    def _zeros(cls, n_cells: int) -> "Sums":
        return cls(aligned(n_cells, WIDTH, zeros=True), np.full(n_cells, -np.inf, np.float32))


def surroundings(sums: Sums, rows: np.ndarray, squares: np.ndarray, near: np.ndarray, level: int) -> np.ndarray:
    """Cells x SURROUNDING_COLUMNS, for the cells of some whole squares. `near` numbers them from 0."""
    out = aligned(len(rows), WIDTH)
    _pool_neighbours(sums.values, squares, near, out)
    x, y, storey = (np.floor(rows[:, axis]).astype(np.int64) >> level for axis in range(3))
    side = SQUARE >> level
    column = (squares.astype(np.int64) * side + (x & side - 1)) * side + (y & side - 1)
    storey -= storey.min()
    order = np.argsort(column * (storey.max() + 1) + storey, kind="stable")
    _describe_columns(order, column, storey, *sums, aligned(WIDTH), out)
    return out


@kernel
def _add_base_cells(
    cell: np.ndarray,
    shapes: np.ndarray,
    heights: np.ndarray,
    segments: np.ndarray,
    segment: np.ndarray,
    sums: np.ndarray,
    top: np.ndarray,
) -> None:
    for base in range(len(cell)):
        own = cell[base]
        height = heights[base, _HEIGHT]
        for lane in range(_N_SHAPES):
            sums[own, lane] += shapes[base, _SHAPE_LANES[lane]]
        sums[own, _SIZE] += segments[segment[base], _SEGMENT_SIZE]
        sums[own, _TERRAIN] += height
        sums[own, _TERRAIN_SQUARED] += height * height
        sums[own, _COUNT] += 1
        top[own] = max(top[own], height)


@kernel
def _add_children(
    parent: np.ndarray, sums: np.ndarray, top: np.ndarray, parent_sums: np.ndarray, parent_top: np.ndarray
) -> None:
    for child in range(len(parent)):
        own = parent[child]
        store(parent_sums, (own, 0), load(parent_sums, (own, 0)) + load(sums, (child, 0)))
        parent_top[own] = max(parent_top[own], top[child])


@kernel
def _pool_neighbours(sums: np.ndarray, squares: np.ndarray, near: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(out)):
        pooled = load(sums, (cell, 0))
        count = sums[cell, _COUNT]
        for rank in range(NEAR):
            other = near[cell, rank]
            if other != cell and 0 <= other < len(out) and squares[other] == squares[cell]:
                pooled += load(sums, (other, 0))
                count += sums[other, _COUNT]
        store(out, (cell, 0), pooled / count)
        out[cell, _RELIEF] = np.sqrt(max(out[cell, _TERRAIN_SQUARED] - out[cell, _TERRAIN] ** 2, 0))


@kernel
def _describe_columns(
    order: np.ndarray,
    column: np.ndarray,
    storey: np.ndarray,
    sums: np.ndarray,
    top: np.ndarray,
    total: np.ndarray,
    out: np.ndarray,
) -> None:
    """`order` lists the cells column by column, each from the bottom up."""
    first = 0
    while first < len(order):
        last = first
        highest = top[order[first]]
        total[:] = 0
        while last < len(order) and column[order[last]] == column[order[first]]:
            store(total, 0, load(total, 0) + load(sums, (order[last], 0)))
            highest = max(highest, top[order[last]])
            last += 1
        occupancy = np.log2(np.float32(1 + last - first))
        fill = min((last - first) / (1 + storey[order[last - 1]] - storey[order[first]]), 1)
        below = np.float32(0)
        for cell in order[first:last]:
            out[cell, _RANK] = (below + sums[cell, _COUNT] / 2) / total[_COUNT]
            out[cell, _OCCUPANCY] = occupancy
            out[cell, _FILL] = fill
            out[cell, _COLUMN_TERRAIN] = total[_TERRAIN] / total[_COUNT]
            out[cell, _TOP] = highest
            for number in range(len(_COLUMN_LANES)):
                out[cell, _FIRST_COLUMN_SHAPE + number] = total[_COLUMN_LANES[number]] / total[_COUNT]
            below += sums[cell, _COUNT]
        first = last
