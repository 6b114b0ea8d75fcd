"""Upright columns of cells, and the lowest and highest point of each. A column of level n is 2^n voxels wide."""

from typing import NamedTuple

import numpy as np

from fewpoint.ops.simd import allocating_kernel, inline, kernel
from fewpoint.spatial.voxels import SQUARE_BITS, Cells, unique_keys

KEY_BITS = 2 * (SQUARE_BITS - 1)  # of a level 1 column's key, after the number of its square

# A column's extremes are a row: its lowest point, its highest z, and 1 if it may bear the terrain.
X, Y, LOW, HIGH, FIRM = range(5)


class Footing(NamedTuple):
    """What the terrain needs of one batch's level 1 cells."""

    extremes: np.ndarray  # of each cell
    parent: np.ndarray
    column: np.ndarray
    keys: np.ndarray  # of the columns

    @classmethod
    def of(cls, base_rows: np.ndarray, base_parent: np.ndarray, level1: Cells, parent: np.ndarray) -> "Footing":
        keys = np.empty(len(parent), np.int64)
        _column_keys(level1.keys, level1.squares, keys)
        keys, column = unique_keys(keys, KEY_BITS + int(level1.squares[-1]).bit_length())
        extremes = _no_extremes(len(parent))
        _extremes_of_cells(base_rows, base_parent, extremes)
        return cls(extremes, parent, column, keys.copy())

    def of_columns(self, firm: np.ndarray) -> np.ndarray:
        """The columns' extremes, given which of the batch's level 2 cells are firm."""
        self.extremes[:, FIRM] = firm[self.parent]
        return merge_extremes(self.extremes, self.column, len(self.keys))


def merge_extremes(fine: np.ndarray, parent: np.ndarray, n_parents: int) -> np.ndarray:
    """The extremes of the columns that finer cells or columns lie in."""
    merged = _no_extremes(n_parents)
    _merge(fine, parent, merged)
    return merged


@allocating_kernel
def find_firm(rows: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Which cells may bear the terrain: those with enough others in reach, not nearly all over 60 degrees above."""
    firm = np.empty(len(rows), np.bool_)
    for cell in range(len(rows)):
        n_beside = 0
        for rank in range(1, near.shape[1]):
            other = np.uint32(near[cell, rank])
            x, y, z = rows[other, 0] - rows[cell, 0], rows[other, 1] - rows[cell, 1], rows[other, 2] - rows[cell, 2]
            n_beside += (z <= 0) | (z * z < 3 * (x * x + y * y))
        firm[cell] = n_beside >= 2 and near[cell, -1] != cell
    return firm


def _no_extremes(count: int) -> np.ndarray:
    return np.full((count, FIRM + 1), -np.inf, np.float32)


@kernel
def _column_keys(cell_keys: np.ndarray, squares: np.ndarray, out: np.ndarray) -> None:
    """Drop the z bits from each Morton key."""
    for cell in range(len(cell_keys)):
        key = np.int64(squares[cell])
        for bit in range(SQUARE_BITS - 2, -1, -1):
            key = key << 2 | cell_keys[cell] >> 3 * bit & 3
        out[cell] = key


@inline
def _offer(extremes: np.ndarray, column: int, x: float, y: float, low: float, high: float, firm: np.float32) -> None:
    """What is not firm counts only in a column that has nothing else."""
    if firm > extremes[column, FIRM]:
        extremes[column, LOW] = np.inf
        extremes[column, HIGH] = -np.inf
        extremes[column, FIRM] = firm
    if firm == extremes[column, FIRM]:
        extremes[column, HIGH] = max(extremes[column, HIGH], high)
        if low < extremes[column, LOW]:
            extremes[column, X], extremes[column, Y], extremes[column, LOW] = x, y, low


@kernel
def _extremes_of_cells(rows: np.ndarray, parent: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(rows)):
        _offer(out, parent[cell], rows[cell, 0], rows[cell, 1], rows[cell, 2], rows[cell, 2], np.float32(1))


@kernel
def _merge(fine: np.ndarray, parent: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(fine)):
        _offer(out, parent[i], fine[i, X], fine[i, Y], fine[i, LOW], fine[i, HIGH], fine[i, FIRM])
