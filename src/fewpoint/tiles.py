"""Tiles, for scans that are too large to work on at once.

A method lays a square lattice over the world, and says how many squares of context it needs. A tile is a rectangle
of squares, its core, with that halo around it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fewpoint import parallel
from fewpoint.ops.numbering import code_table, slot_of
from fewpoint.ops.simd import kernel

# A tile's memory, counted in points of its core. A square also pays for its coarse cells. Those are as many as its
# points where they are sparse, and dearer.
TILE_POINTS = 6_000_000
_HALO_COST, _SPARSE_COST, _SQUARE_COST = 0.35, 8, 40_000
_LESSON_POINTS = 8_000_000
FARTHEST = 2**20 - 1  # squares from the origin; a stray beyond is put there


class Box(NamedTuple):
    """The squares from (x0, y0) up to, and without, (x1, y1)."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def around(cls, places: np.ndarray) -> "Box":
        return cls(*places.min(axis=0).tolist(), *(places.max(axis=0) + 1).tolist())

    def grown(self, margin: int) -> "Box":
        return Box(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def holds(self, places: np.ndarray) -> np.ndarray:
        x, y = places[:, 0], places[:, 1]
        return (x >= self.x0) & (x < self.x1) & (y >= self.y0) & (y < self.y1)


class Lattice(NamedTuple):
    origin: np.ndarray  # x and y
    step: float
    halo: int

    def squares(self, xyz: np.ndarray) -> "Squares":
        origin, square = np.ascontiguousarray(self.origin), np.empty(len(xyz), np.uint32)

        def number(span: slice) -> tuple[slice, np.ndarray]:
            seen, codes = code_table(span.stop - span.start)
            return span, codes[: _number_squares(xyz[span], origin, 1 / self.step, seen, codes, square[span])].copy()

        def renumber(part: tuple[slice, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            span, codes = part
            numbers, counts = np.searchsorted(distinct, codes).astype(np.uint32), np.bincount(square[span])
            square[span] = numbers.take(square[span])
            return numbers, counts

        parts = parallel.by_span(number, len(xyz))
        distinct = np.unique(np.concatenate([codes for _, codes in parts]))
        numbers, counts = zip(*parallel.each(renumber, parts), strict=True)
        places = np.stack([distinct >> 31, distinct & (2**31 - 1)], axis=1) - FARTHEST
        return Squares(places, np.bincount(np.concatenate(numbers), np.concatenate(counts)).astype(np.int64), square)


class Squares(NamedTuple):
    """The squares that some points occupy."""

    places: np.ndarray  # squares x 2
    counts: np.ndarray
    of_point: np.ndarray

    def order(self) -> np.ndarray:
        """The points, square by square."""
        order = np.empty(len(self.of_point), np.uint32)
        _deal(self.of_point, np.cumsum(self.counts) - self.counts, order)
        return order


def plan(
    places: np.ndarray, counts: np.ndarray, halo: int, wanted: np.ndarray, size: int = TILE_POINTS
) -> Iterator[Box]:
    """Cores that cover the wanted squares once, cut until each is within `size` or is a single square."""
    pending = [(places, counts, wanted)] if wanted.any() else []
    while pending:
        places, counts, wanted = pending.pop()
        box = Box.around(places[wanted])
        near = box.grown(halo).holds(places)
        places, counts, wanted = places[near], counts[near], wanted[near]
        extent = np.subtract(box[2:], box[:2])
        cost = (
            np.where(box.holds(places), 1, _HALO_COST) @ counts + np.minimum(_SPARSE_COST * counts, _SQUARE_COST).sum()
        )
        if extent.max() == 1 or cost <= size:
            yield box
            continue
        along = places[:, extent.argmax()]
        order = np.flatnonzero(wanted)[np.argsort(along[wanted])]
        rising = np.cumsum(counts[order])
        tiles = np.ceil(1.3 * cost / size)  # smaller ones have more halo
        cut = max(along[order[np.searchsorted(rising, rising[-1] * (tiles // 2) / tiles)]], along[order[0]] + 1)
        pending += [(places, counts, wanted & (along >= cut)), (places, counts, wanted & (along < cut))]


def squares_to_learn_from(counts: np.ndarray, square: np.ndarray, label: np.ndarray, seed: int) -> np.ndarray:
    """A mask of a bounded number of squares, given which hold which class. The classes take turns to pick one."""
    rng = np.random.default_rng(seed)
    turn = np.full(len(counts), np.inf)
    for code in np.unique(label):
        own = rng.permutation(np.unique(square[label == code]))
        turn[own] = np.minimum(turn[own], np.arange(len(own)))
    order = np.argsort(turn, kind="stable")
    chosen = turn == 0
    chosen[order] |= np.cumsum(counts[order]) <= _LESSON_POINTS
    return chosen & np.isfinite(turn)


@kernel
def _number_squares(
    xyz: np.ndarray, origin: np.ndarray, scale: float, seen: np.ndarray, codes: np.ndarray, square: np.ndarray
) -> int:
    count = 0
    for point in range(len(xyz)):
        code = 0
        for axis in range(2):
            place = min(max(np.floor((xyz[point, axis] - origin[axis]) * scale), -FARTHEST), FARTHEST)
            code = code << 31 | int(place) + FARTHEST
        slot = slot_of(code, seen, codes)
        if not seen[slot]:
            codes[count], seen[slot], count = code, count + 1, count + 1
        square[point] = seen[slot] - 1
    return count


@kernel
def _deal(square: np.ndarray, places: np.ndarray, order: np.ndarray) -> None:
    for point in range(len(square)):
        order[places[square[point]]] = point
        places[square[point]] += 1
