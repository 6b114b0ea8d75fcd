"""A lattice of squares, fixed to the world and seen from above."""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops.numbering import code_table, slot_of
from fewpoint.ops.simd import clamped, inline, kernel

_AXIS_BITS = 31
FARTHEST = 2 ** (_AXIS_BITS - 1) - 2  # squares from the origin; a point beyond is put there


class Box(NamedTuple):
    """The squares from (x0, y0) up to, and without, (x1, y1)."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def around(cls, places: np.ndarray) -> "Box":
        """The least box that holds these n x 2 squares."""
        return cls(*places.min(axis=0).tolist(), *(places.max(axis=0) + 1).tolist())

    @property
    def sides(self) -> np.ndarray:
        return np.array([self.x1 - self.x0, self.y1 - self.y0])

    def grown(self, margin: int) -> "Box":
        return Box(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def holds(self, places: np.ndarray) -> np.ndarray:
        """A mask of the rows whose first two columns lie in the box."""
        x, y = places[:, 0], places[:, 1]
        return (x >= self.x0) & (x < self.x1) & (y >= self.y0) & (y < self.y1)


class Squares(NamedTuple):
    """The squares that some points occupy, in rising order of x and then y."""

    places: np.ndarray  # squares x 2
    counts: np.ndarray  # of points
    of_point: np.ndarray

    def order(self) -> np.ndarray:
        """The points, square by square."""
        order = np.empty(len(self.of_point), np.uint32)
        _counting_sort(self.of_point, np.cumsum(self.counts) - self.counts, order)
        return order


class Lattice(NamedTuple):
    """Squares of side `step`, one of which has a corner at `origin`."""

    origin: np.ndarray  # x and y
    step: float
    halo: int = 0  # the squares of context that a tile needs on each side
    floor: float = 0  # a height at which two layers of voxels meet

    def finer(self, parts: int) -> "Lattice":
        """The lattice with each side cut into that many parts."""
        return Lattice(self.origin, self.step / parts)

    def squares(self, xyz: np.ndarray) -> Squares:
        """Find the squares of n x 3 points, of which there is at least one."""
        origin = np.ascontiguousarray(self.origin)
        of_point = np.empty(len(xyz), np.uint32)

        def number_locally(span: slice) -> tuple[slice, np.ndarray]:
            seen, codes = code_table(span.stop - span.start)
            count = _number_squares(xyz[span], origin, 1 / self.step, seen, codes, of_point[span])
            return span, codes[:count].copy()

        def renumber(numbered: tuple[slice, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            span, codes = numbered
            numbers = np.searchsorted(all_codes, codes).astype(np.uint32)
            counts = np.zeros(len(codes), np.int64)
            _renumber(of_point[span], numbers, counts)
            return numbers, counts

        spans = parallel.by_span(number_locally, len(xyz))
        all_codes = _sorted_distinct(np.concatenate([codes for _, codes in spans]))
        numbers, counts = zip(*parallel.each(renumber, spans), strict=True)
        totals = np.bincount(np.concatenate(numbers), np.concatenate(counts)).astype(np.int64)
        return Squares(places_of(all_codes), totals, of_point)


def codes_of(places: np.ndarray) -> np.ndarray:
    """One integer for each of n x 2 squares. They rise with x, and then with y."""
    return (places[:, 0] + FARTHEST + 1) << _AXIS_BITS | (places[:, 1] + FARTHEST + 1)


def places_of(codes: np.ndarray) -> np.ndarray:
    """The inverse of `codes_of`."""
    return np.stack([codes >> _AXIS_BITS, codes & (2**_AXIS_BITS - 1)], axis=1) - FARTHEST - 1


def _sorted_distinct(codes: np.ndarray) -> np.ndarray:
    """As `np.unique`, which hashes before it sorts and takes many times as long."""
    codes = np.sort(codes)
    return codes[np.append(True, codes[1:] != codes[:-1])]


@inline
def _place(offset: float, scale: float) -> int:
    return int(clamped(np.floor(offset * scale), FARTHEST)) + FARTHEST + 1


@kernel
def _renumber(of_point: np.ndarray, numbers: np.ndarray, counts: np.ndarray) -> None:
    """Count the points of each square, and give them its new number."""
    for point in range(len(of_point)):
        counts[of_point[point]] += 1
        of_point[point] = numbers[of_point[point]]


@kernel
def _number_squares(
    xyz: np.ndarray, origin: np.ndarray, scale: float, seen: np.ndarray, codes: np.ndarray, of_point: np.ndarray
) -> int:
    """Number the squares as they are first seen, and return how many there are."""
    origin_x, origin_y = origin[0], origin[1]
    for point in range(len(xyz)):  # on its own, this is vectorised
        x, y = _place(xyz[point, 0] - origin_x, scale), _place(xyz[point, 1] - origin_y, scale)
        codes[point] = x << _AXIS_BITS | y
    count = 0
    for point in range(len(xyz)):
        code = codes[point]  # only earlier places are overwritten
        slot = slot_of(code, seen, codes)
        if not seen[slot]:
            codes[count] = code
            count += 1
            seen[slot] = count
        of_point[point] = seen[slot] - 1
    return count


@kernel
def _counting_sort(of_point: np.ndarray, next_place: np.ndarray, order: np.ndarray) -> None:
    for point in range(len(of_point)):
        order[next_place[of_point[point]]] = point
        next_place[of_point[point]] += 1
