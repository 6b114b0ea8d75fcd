"""Tiles, for scans that are too large to work on at once.

A tile is a rectangle of lattice squares, its core, with a halo of squares around it for context.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.spatial.lattice import Box
from fewpoint.spatial.roofs import Roofs
from fewpoint.spatial.spacing import Spacing

TILE_POINTS = 8_000_000  # the memory that a tile may take, counted in points of its core
WIDEST = 512  # squares across a tile. Beyond that, float32 loses the positions within a voxel.

_TILE_POINTS_A_WHOLE_ONE = 2.5
_HALO_POINT_COST = 0.35
# A square also pays for its coarse cells. Where points are sparse, those are as many as the points, and dearer.
_SPARSE_POINT_COST = 8
_FULL_SQUARE_COST = 40_000
_HALO_ALLOWANCE = 1.3  # smaller tiles have more halo
_TRAINING_POINTS = 8_000_000


class Tile(NamedTuple):
    """A whole scan or a tile of one, as a method sees it: at least one point, upright and in the working unit.

    Whatever is measured over the whole scan comes with the tile, so that tiles give the labels of the whole.
    """

    cloud: Cloud
    attributes: tuple[str, ...]  # that the method may read
    white: int  # the value of full colour
    core: Box | None = None  # None for a whole scan. What is said of points outside it means nothing.
    spacing: Spacing | None = None
    roofs: Roofs | None = None
    fingerprint: Hashable = None  # equal for equal tiles, if their features are worth keeping
    by_square: bool = False  # whether each square of the core is to be a batch of its own
    is_stray: np.ndarray | None = None  # for each point. A stray gives no features, and its row means nothing.


def tile_points_for(whole_points: int) -> int:
    """The size of tile that takes the memory of a whole scan of that many points, whose features are all held."""
    return min(int(_TILE_POINTS_A_WHOLE_ONE * whole_points), TILE_POINTS)


def plan_cores(
    places: np.ndarray, counts: np.ndarray, halo: int, wanted: np.ndarray, tile_points: int = TILE_POINTS
) -> Iterator[Box]:
    """Cores that cover the wanted squares once, cut until each is within `tile_points` or is a single square."""
    pending = [(places, counts, wanted)] if wanted.any() else []
    while pending:
        places, counts, wanted = pending.pop()
        core = Box.around(places[wanted])
        near = core.grown(halo).holds(places)
        places, counts, wanted = places[near], counts[near], wanted[near]
        cost = _memory_cost(core, places, counts)
        longest = core.sides.max()
        if longest == 1 or (cost <= tile_points and longest <= WIDEST):
            yield core
            continue
        along = places[:, core.sides.argmax()]
        if cost <= tile_points:
            cut = along[wanted].min() + longest // 2
        else:
            cut = _balanced_cut(along[wanted], counts[wanted], np.ceil(_HALO_ALLOWANCE * cost / tile_points))
        pending.append((places, counts, wanted & (along >= cut)))
        pending.append((places, counts, wanted & (along < cut)))


def squares_to_learn_from(counts: np.ndarray, square: np.ndarray, label: np.ndarray, seed: int) -> np.ndarray:
    """A mask of a bounded number of squares, given pairs of a square and a class that it holds.

    The classes take turns to pick a square, so a rare one is never left out.
    """
    rng = np.random.default_rng(seed)
    turn = np.full(len(counts), np.inf)
    for code in np.unique(label):
        own = rng.permutation(np.unique(square[label == code]))
        turn[own] = np.minimum(turn[own], np.arange(len(own)))
    order = np.argsort(turn, kind="stable")
    chosen = turn == 0
    chosen[order] |= np.cumsum(counts[order]) <= _TRAINING_POINTS
    return chosen & np.isfinite(turn)


def _memory_cost(core: Box, places: np.ndarray, counts: np.ndarray) -> float:
    points = np.where(core.holds(places), 1, _HALO_POINT_COST) @ counts
    coarse_cells = np.minimum(_SPARSE_POINT_COST * counts, _FULL_SQUARE_COST).sum()
    return points + coarse_cells


def _balanced_cut(along: np.ndarray, counts: np.ndarray, n_tiles: float) -> int:
    """Where to cut so that each side holds a whole number of equal tiles."""
    order = np.argsort(along)
    rising = np.cumsum(counts[order])
    middle = np.searchsorted(rising, rising[-1] * (n_tiles // 2) / n_tiles)
    return max(along[order[middle]], along[order[0]] + 1)
