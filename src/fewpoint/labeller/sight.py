"""Where points were on the user's screen, and which of them could be seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint.labeller.requests import View
from fewpoint.ops.simd import allocating_kernel, kernel

# A point hides what is behind it within this many gaps between points. With less, chance leaves holes.
_COVER = 3
_LEAST_COVER, _MOST_COVER = 2, 64  # pixels
_SAME_SURFACE = 2  # covers in depth, so that a surface which is seen at a slant does not hide itself


class Seen(NamedTuple):
    """Some points on the screen."""

    squares: np.ndarray
    points: np.ndarray  # their places in their blocks
    pixels: np.ndarray  # n x 2
    positions: np.ndarray  # n x 3: to the right of the target, above it and beyond it
    gaps: np.ndarray  # the usual distance between the points of their blocks

    @classmethod
    def joined(cls, parts: Sequence["Seen"]) -> "Seen":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def depths(self) -> np.ndarray:
        return self.positions[:, 2]

    def select(self, rows: np.ndarray) -> "Seen":
        return Seen(*(each[rows] for each in self))


def project(view: View, region: np.ndarray, square: int, xyz: np.ndarray, offset: np.ndarray, gap: float) -> Seen:
    """Those of a block's points that are not cut away, and that fall on a mask of the screen."""
    points, pixels, positions = np.empty(len(xyz), np.int32), np.empty((len(xyz), 2)), np.empty((len(xyz), 3))
    target, axes = np.array(view.target), np.array(view.axes)
    eye = target, axes, view.focal, view.distance, view.is_parallel
    count = _project(xyz, offset, is_uncut(view, xyz, offset), *eye, region, points, pixels, positions)
    seen = Seen(np.full(count, square), points[:count], pixels[:count], positions[:count], np.full(count, gap))
    return seen.select(np.arange(count))  # copies, which free the room that was not needed


def is_uncut(view: View, xyz: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Which points the slice and the section leave, on the screen or not."""
    return _are_uncut(xyz, offset, _cuts(view))


def pixels_a_unit(view: View, depths: np.ndarray | float) -> np.ndarray:
    """The pixels that a unit of length covers at those depths."""
    return view.focal / (view.distance + np.asarray(depths) * (not view.is_parallel))


class DepthMap:
    """The depth of the nearest surface at each pixel."""

    def __init__(self, view: View, drawn: Seen) -> None:
        self._limits = np.full((view.height, view.width), np.inf, np.float32)
        scale = pixels_a_unit(view, drawn.depths)
        covers = np.clip(_COVER * drawn.gaps * scale, _LEAST_COVER, _MOST_COVER)
        _splat(drawn.pixels, covers, drawn.depths + _SAME_SURFACE * covers / scale, self._limits)

    def is_visible(self, seen: Seen) -> np.ndarray:
        return seen.depths <= at_pixels(self._limits, seen)


def at_pixels(image: np.ndarray, seen: Seen) -> np.ndarray:
    x, y = seen.pixels.astype(np.intp).T
    return image[y, x]


def _cuts(view: View) -> np.ndarray:
    """Rows of a direction, and the least and the most that a point may lie along it."""
    cuts = [[0, 0, 1, view.floor, view.ceiling]]
    if section := view.section:
        x, y = section.along
        for direction, half in ((x, y), section.half_length), ((-y, x), section.half_width):
            middle = float(np.dot(direction, section.middle))
            cuts.append([*direction, 0, middle - half, middle + half])
    return np.array(cuts, float)


@allocating_kernel
def _are_uncut(xyz: np.ndarray, offset: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    uncut = np.ones(len(xyz), np.bool_)
    for cut in cuts:
        shift = offset[0] * cut[0] + offset[1] * cut[1] + offset[2] * cut[2]
        for point in range(len(xyz)):
            along = xyz[point, 0] * cut[0] + xyz[point, 1] * cut[1] + xyz[point, 2] * cut[2] + shift
            uncut[point] &= (along >= cut[3]) & (along <= cut[4])
    return uncut


@allocating_kernel
def _project(
    xyz: np.ndarray,
    offset: np.ndarray,
    uncut: np.ndarray,
    target: np.ndarray,
    axes: np.ndarray,
    focal: float,
    distance: float,
    is_parallel: bool,
    region: np.ndarray,
    points: np.ndarray,
    pixels: np.ndarray,
    positions: np.ndarray,
) -> int:
    height, width = region.shape
    shift = offset - target
    count = 0
    for point in range(len(xyz)):
        x, y, z = xyz[point, 0] + shift[0], xyz[point, 1] + shift[1], xyz[point, 2] + shift[2]
        for axis in range(3):
            positions[count, axis] = x * axes[axis, 0] + y * axes[axis, 1] + z * axes[axis, 2]
        away = distance if is_parallel else distance + positions[count, 2]
        column = width / 2 + positions[count, 0] * focal / away
        row = height / 2 - positions[count, 1] * focal / away
        if uncut[point] and away > 0 and 0 <= column < width and 0 <= row < height and region[int(row), int(column)]:
            points[count], pixels[count, 0], pixels[count, 1] = point, column, row
            count += 1
    return count


@kernel
def _splat(pixels: np.ndarray, sizes: np.ndarray, values: np.ndarray, least: np.ndarray) -> None:
    height, width = least.shape
    for point in range(len(pixels)):
        x, y, half = pixels[point, 0], pixels[point, 1], sizes[point] / 2
        for row in range(max(int(y - half), 0), min(int(y + half) + 1, height)):
            for column in range(max(int(x - half), 0), min(int(x + half) + 1, width)):
                least[row, column] = min(least[row, column], values[point])
