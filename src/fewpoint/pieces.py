"""From a cloud in memory to the pieces that a method works on."""

from collections.abc import Collection, Iterator

import numpy as np

from fewpoint import frames, tiles
from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.method import Lesson, Piece
from fewpoint.sources import only, present


def whole(cloud: Cloud, sources: Collection[str], units: frames.Units | None = None) -> Piece:
    """A cloud as a method sees it. `units` are the examples'."""
    varying = tuple(present(cloud, sources))
    bare = only(cloud, varying)
    bare.xyz = frames.working_positions(cloud.xyz, cloud.frame, units)
    return Piece(bare, varying, bare.white())


def tiled(
    piece: Piece, lattice: tiles.Lattice, size: int, labels: np.ndarray | None = None, seed: int = 0
) -> Iterator[tuple[Piece, np.ndarray, np.ndarray]]:
    """Each tile, the scan's points that it holds, and which of those are its core.

    With labels, the tiles cover only a bounded share of the labelled squares.
    """
    squares = lattice.squares(piece.cloud.xyz)
    wanted = np.ones(len(squares.counts), bool)
    if labels is not None:
        wanted = tiles.squares_to_learn_from(squares.counts, squares.of_point[labels >= 0], labels[labels >= 0], seed)
    by_square = np.split(squares.order(), np.cumsum(squares.counts)[:-1])
    for core in tiles.plan(squares.places, squares.counts, lattice.halo, wanted, size):
        near = np.flatnonzero(core.grown(lattice.halo).holds(squares.places))
        points = np.concatenate([by_square[square] for square in near])
        tile = piece._replace(cloud=piece.cloud.select(points), core=core)
        yield tile, points, np.repeat(core.holds(squares.places[near]), squares.counts[near])


def lessons(piece: Piece, labels: np.ndarray, lattice: tiles.Lattice, most_points: int, seed: int) -> Iterator[Lesson]:
    if len(labels) <= most_points:
        yield piece, labels
        return
    for tile, points, inside in tiled(piece, lattice, min(most_points, tiles.TILE_POINTS), labels, seed):
        yield tile, np.where(inside, labels[points], UNLABELLED)
