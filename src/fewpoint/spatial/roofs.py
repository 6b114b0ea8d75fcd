"""Roofs that are too wide for a terrain model to see past.

From the middle of a warehouse's roof, no ground is within a tile's reach. So such roofs are found first, in a coarse
map of the whole scan's lowest surface: a roof is a smooth region that mostly ends in walls that go down.

Lengths are in voxels, and the map is made of columns 16 voxels wide.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint.ops.numbering import find_root
from fewpoint.ops.simd import inline, kernel
from fewpoint.spatial.lattice import Box, Squares, codes_of, places_of

COLUMN = 16
COLUMNS_A_SQUARE = 16

_KEPT = 3  # lowest heights of a column. The last of them is its floor, so two strays do no harm.
_SAMPLE_BITS = 3  # one point in eight is looked at, so that few columns have more strays than that
_LOWEST_WALL = 6
_SMOOTH_STEPS = _LOWEST_WALL, 1.5  # the second parts a flat roof from annexes that lead down to the ground
_WALL_SHARPNESS = 4  # a wall drops this many times as far as the steps before and after it; a slope does not
_LEAST_WALL_SHARE = 0.45  # of a roof's outline. One in the corner of a scan has only half an outline.
_ABUTTING_WEIGHT = 0.5  # in that outline, of an edge where something taller stands
_AREAS = 6, (4096 // COLUMN) ** 2  # in columns
_DIRECTIONS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class LowestSurface(NamedTuple):
    """The lowest heights in each column of a scan, from a sample of its points."""

    codes: np.ndarray  # of the columns, rising
    heights: np.ndarray  # columns x 3, rising; infinite where there are fewer

    @classmethod
    def of(cls, xyz: np.ndarray, columns: Squares) -> "LowestSurface":
        heights = np.full((len(columns.counts), _KEPT), np.inf)
        _offer_points(xyz, xyz.view(np.int64), columns.of_point, heights)
        seen = np.isfinite(heights[:, 0])
        return cls(codes_of(columns.places[seen]), heights[seen])

    @classmethod
    def merge(cls, surfaces: Sequence["LowestSurface"]) -> "LowestSurface":
        """The surface of all their points together."""
        codes, column = np.unique(np.concatenate([each.codes for each in surfaces]), return_inverse=True)
        heights = np.full((len(codes), _KEPT), np.inf)
        keep_lowest(np.concatenate([each.heights.ravel() for each in surfaces]), np.repeat(column, _KEPT), heights)
        return cls(codes, heights)


class Roofs(NamedTuple):
    """The columns that wide roofs cover, and the height of the ground beneath each."""

    codes: np.ndarray  # rising
    ground: np.ndarray

    def within(self, squares: Box) -> "Roofs":
        inside = squares.holds(places_of(self.codes) // COLUMNS_A_SQUARE)
        return Roofs(self.codes[inside], self.ground[inside])

    def ground_under(self, places: np.ndarray) -> np.ndarray:
        """For n x 2 columns: the ground's height, or infinity where there is no wide roof."""
        return np.append(self.ground, np.inf)[_look_up(self.codes, codes_of(places))]


def find_roofs(surface: LowestSurface, voxel: float) -> Roofs | None:
    """The wide roofs of a scan, if it has any."""
    if len(surface.codes) < _AREAS[0]:
        return None
    places = places_of(surface.codes)
    beside = np.stack([_look_up(surface.codes, codes_of(places + step)) for step in _DIRECTIONS], axis=1)
    floors = _floors(surface.heights, beside) / voxel
    drops = floors[:, None] - np.append(floors, np.nan)[beside]  # NaN where the scan ends
    walls = _are_walls(drops, beside)
    roofs = [roof for step in _SMOOTH_STEPS for roof in _walled_regions(beside, drops, walls, step)]
    if not roofs:
        return None

    ground = floors.copy()
    for roof in sorted(roofs, key=lambda roof: floors[roof].mean()):  # a roof may stand on a lower one
        feet = beside[roof][walls[roof]]
        ground[roof] = np.minimum(ground[roof], _plane_through(places[feet], ground[feet], places[roof]))
    covered = np.flatnonzero(ground < floors)
    return Roofs(surface.codes[covered], ground[covered] * voxel)


def _walled_regions(beside: np.ndarray, drops: np.ndarray, walls: np.ndarray, step: float) -> list[np.ndarray]:
    """The columns of each region that has no step this high inside, and enough walls around it."""
    region = np.arange(len(beside), dtype=np.int32)
    _join_regions(beside, np.abs(drops) < step, region)
    outline = np.append(region, -1)[beside] != region[:, None]
    wall_lengths = np.bincount(region, (outline & walls).sum(axis=1))
    lengths = np.bincount(region, (outline * np.where(drops < 0, _ABUTTING_WEIGHT, 1)).sum(axis=1))
    areas = np.bincount(region)
    is_roof = (wall_lengths >= _LEAST_WALL_SHARE * lengths) & (areas >= _AREAS[0]) & (areas <= _AREAS[1])
    covered = np.flatnonzero(is_roof[region])
    covered = covered[np.argsort(region[covered], kind="stable")]
    return np.split(covered, np.flatnonzero(np.diff(region[covered])) + 1) if len(covered) else []


def _look_up(codes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted code is among the rising codes, or -1."""
    found = np.searchsorted(codes, wanted).astype(np.int32)
    return np.where(np.append(codes, -1)[found] == wanted, found, -1)


def _floors(heights: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """Each column's floor. A pit that strays dug is filled to the second lowest of the four floors around it."""
    floors = np.where(np.isfinite(heights), heights, -np.inf).max(axis=1)
    around = np.sort(np.append(floors, -np.inf)[beside], axis=1)
    return np.maximum(floors, around[:, 1])


def _are_walls(drops: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """Columns x 4: whether the surface falls in that direction in one sharp step."""
    walls = drops >= _LOWEST_WALL
    column, direction = np.nonzero(walls)
    before = -drops[column, (direction + 2) % 4]
    after = drops[beside[column, direction], direction]
    walls[column, direction] = ~(_WALL_SHARPNESS * np.fmax(before, after) > drops[column, direction])
    return walls


def _plane_through(feet: np.ndarray, heights: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The heights at `places` of a plane through the feet of a roof's walls. Feet on a lower roof count little."""
    middle = feet.mean(axis=0)
    design = np.c_[np.ones(len(feet)), feet - middle]
    level = np.median(heights)
    plane = np.zeros(3)
    for _ in range(5):
        excess = np.maximum(heights - level - design @ plane, 0)
        weighted = design.T / (1 + (excess / 2) ** 2)
        stiffness = np.diag([0, 1, 1]) * len(feet)  # keeps it level across a single wall
        plane = np.linalg.solve(weighted @ design + stiffness, weighted @ (heights - level))
    return level + plane[0] + (places - middle) @ plane[1:]


@inline
def _offer(heights: np.ndarray, column: int, height: float) -> None:
    rank = heights.shape[1] - 1
    if height < heights[column, rank]:
        while rank and height < heights[column, rank - 1]:
            heights[column, rank] = heights[column, rank - 1]
            rank -= 1
        heights[column, rank] = height


@kernel
def keep_lowest(heights: np.ndarray, column: np.ndarray, lowest: np.ndarray) -> None:
    """Each column's row of `lowest` gets the lowest heights of its points, rising. It starts infinite."""
    for point in range(len(heights)):
        _offer(lowest, column[point], heights[point])


@kernel
def _offer_points(xyz: np.ndarray, bits: np.ndarray, column: np.ndarray, heights: np.ndarray) -> None:
    """A point's own digits decide whether it is in the sample, so the order of the points does not matter."""
    for point in range(len(xyz)):
        mixed = (bits[point, 0] ^ bits[point, 0] >> 31) * 0x2545F4914F6CDD1D + bits[point, 1]
        mixed = (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D
        if mixed >> (64 - _SAMPLE_BITS) == 0:
            _offer(heights, column[point], xyz[point, 2])


@kernel
def _join_regions(beside: np.ndarray, joined: np.ndarray, region: np.ndarray) -> None:
    for column in range(len(region)):
        for direction in range(2):
            if joined[column, direction]:
                one = find_root(region, column)
                other = find_root(region, beside[column, direction])
                region[max(one, other)] = min(one, other)
    for column in range(len(region)):
        region[column] = find_root(region, column)
