"""Crowded squares, such as those at the feet of a static scanner, where each voxel holds dozens of points.

All the points of a voxel get one label, and a few of them describe it as well as hundreds do. So a crowded square is
thinned before it is labelled, and one of the points that are kept in each voxel stands in for the rest. Time and
memory then follow the voxels, and not the points.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops.numbering import code_table, slot_of
from fewpoint.ops.simd import allocating_kernel, clamped, kernel
from fewpoint.spatial.lattice import Lattice, Squares
from fewpoint.spatial.voxels import SQUARE, SQUARE_BITS

CROWDED = 8 * SQUARE**2  # points in one square of a scan: eight on each voxel of its plan
KEPT = 4  # points in a voxel

_FARTHEST_VOXEL = 2.0**45


class Votes(NamedTuple):
    """The labels of a cloud's points. A stand-in has those of its whole voxel, so it may come more than once."""

    points: np.ndarray
    codes: np.ndarray
    counts: np.ndarray  # of the scan's own points that each vote speaks for

    @classmethod
    def of(cls, codes: np.ndarray) -> "Votes":
        """From a code for each point, which is negative if it has none."""
        points = np.flatnonzero(codes >= 0)
        return cls(points, codes[points], np.ones(len(points), np.int32))

    @classmethod
    def merge(cls, several: Sequence["Votes"]) -> "Votes":
        """With those for the same point and code added up."""
        points, codes, counts = map(np.concatenate, zip(*several, strict=True))
        order = np.lexsort((codes, points))
        points, codes, counts = points[order], codes[order], counts[order]
        firsts = np.flatnonzero((np.diff(points, prepend=-1) != 0) | (np.diff(codes, prepend=-1) != 0))
        return cls(points[firsts], codes[firsts], np.add.reduceat(counts, firsts))

    def select(self, which: np.ndarray) -> "Votes":
        return Votes(*(each[which] for each in self))


class StandIns:
    """Finds, among the points that were kept of one square, the first one in each voxel. They count from `start`."""

    def __init__(self, kept_xyz: np.ndarray, lattice: Lattice, start: int = 0) -> None:
        self._lattice = lattice
        self._seen, self._codes = code_table(len(kept_xyz))
        self._firsts = np.empty(len(kept_xyz), np.int32)
        _enter_firsts(_voxel_codes(kept_xyz, lattice), self._seen, self._codes, self._firsts)
        self._firsts += start

    def __call__(self, xyz: np.ndarray) -> np.ndarray:
        """For any n x 3 points of the square as it was."""
        voxels = _voxel_codes(xyz, self._lattice)
        out = np.empty(len(xyz), np.int32)
        parallel.by_span(lambda span: _find(voxels[span], self._seen, self._codes, self._firsts, out[span]), len(xyz))
        return out


class Thinning(NamedTuple):
    """Of a whole scan in memory."""

    kept: np.ndarray  # rising
    stand_ins: np.ndarray  # for each point, a place among the kept


def thin_square(xyz: np.ndarray, lattice: Lattice) -> np.ndarray:
    """A mask of those to keep, of n x 3 points in one square.

    A point's own digits are its lot. So thinning a square piece by piece, each time with what was kept before, keeps
    the same points as thinning it at once.
    """
    seen, codes = code_table(len(xyz))
    is_kept = np.zeros(len(xyz), bool)
    _keep_luckiest(_voxel_codes(xyz, lattice), xyz.view(np.int64), seen, codes, is_kept)
    return is_kept


def thin_scan(xyz: np.ndarray, squares: Squares, lattice: Lattice) -> Thinning | None:
    """None if no square is crowded."""
    crowded = np.flatnonzero(squares.counts > CROWDED)
    if not len(crowded):
        return None
    by_square = np.split(squares.order(), np.cumsum(squares.counts)[:-1])
    is_kept = np.ones(len(xyz), bool)
    stand_ins = np.arange(len(xyz), dtype=np.uint32)

    def thin(points: np.ndarray) -> None:
        own = xyz.take(points, axis=0)
        is_kept[points] = keeps = thin_square(own, lattice)
        stand_ins[points] = points[keeps][StandIns(own[keeps], lattice)(own)]

    parallel.each(thin, [by_square[square] for square in crowded])
    place_among_kept = np.cumsum(is_kept, dtype=np.int32) - 1
    return Thinning(np.flatnonzero(is_kept), place_among_kept[stand_ins])


def _voxel_codes(xyz: np.ndarray, lattice: Lattice) -> np.ndarray:
    """One integer for each voxel of a square."""
    corner = np.append(lattice.origin, lattice.floor)
    codes = np.empty(len(xyz), np.int64)
    parallel.by_span(lambda span: _locate(xyz[span], corner, SQUARE / lattice.step, codes[span]), len(xyz))
    return codes


@kernel
def _locate(xyz: np.ndarray, corner: np.ndarray, to_voxels: float, codes: np.ndarray) -> None:
    for point in range(len(xyz)):
        code = 0
        for axis in (2, 1, 0):
            place = np.floor((xyz[point, axis] - corner[axis]) * to_voxels)
            voxel = int(clamped(place, _FARTHEST_VOXEL))
            code = voxel if axis == 2 else code << SQUARE_BITS | voxel & (SQUARE - 1)
        codes[point] = code


@allocating_kernel
def _keep_luckiest(
    voxels: np.ndarray, digits: np.ndarray, seen: np.ndarray, codes: np.ndarray, is_kept: np.ndarray
) -> None:
    """Each voxel holds its lowest lots, rising, and the points that drew them."""
    lots = np.empty((len(voxels), KEPT), np.int32)
    holders = np.empty((len(voxels), KEPT), np.int32)
    n_voxels = 0
    for point in range(len(voxels)):
        slot = slot_of(voxels[point], seen, codes)
        if not seen[slot]:
            codes[n_voxels] = voxels[point]
            holders[n_voxels] = -1
            n_voxels += 1
            seen[slot] = n_voxels
        voxel = seen[slot] - 1
        mixed = 0
        for axis in range(3):
            mixed = (mixed ^ mixed >> 29 ^ digits[point, axis] ^ digits[point, axis] >> 31) * 0x2545F4914F6CDD1D
        lot = np.int32(mixed >> 32)
        rank = KEPT
        while rank and (holders[voxel, rank - 1] < 0 or lot < lots[voxel, rank - 1]):
            rank -= 1
        if rank < KEPT:
            for later in range(KEPT - 1, rank, -1):
                lots[voxel, later] = lots[voxel, later - 1]
                holders[voxel, later] = holders[voxel, later - 1]
            lots[voxel, rank] = lot
            holders[voxel, rank] = point
    for holder in holders[:n_voxels].ravel():
        if holder >= 0:
            is_kept[holder] = True


@kernel
def _enter_firsts(voxels: np.ndarray, seen: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> None:
    n_voxels = 0
    for point in range(len(voxels)):
        slot = slot_of(voxels[point], seen, codes)
        if not seen[slot]:
            codes[n_voxels] = voxels[point]
            firsts[n_voxels] = point
            n_voxels += 1
            seen[slot] = n_voxels


@kernel
def _find(voxels: np.ndarray, seen: np.ndarray, codes: np.ndarray, firsts: np.ndarray, out: np.ndarray) -> None:
    for point in range(len(voxels)):
        out[point] = firsts[seen[slot_of(voxels[point], seen, codes)] - 1]
