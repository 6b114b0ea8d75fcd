"""A brush that stays on the surface that its stroke began on: a wire, and not the ground behind it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fewpoint.labeller.requests import View
from fewpoint.labeller.sight import Seen, pixels_a_unit

_LEAST_AIM = 4  # pixels from the pointer within which the nearest point is the one that was meant
_REACH_RADII, _REACH_GAPS = 2, 3  # how far the surface may come and go under the brush
_SHAPE_POINTS, _FEWEST_SHAPE_POINTS = 24, 5
_THIN = 0.3  # of the widest spread. A plane has one such axis, and a line two.
_THICKNESS_SPREADS, _THICKNESS_GAPS = 3, 0.7
_BEND = 0.2  # how far the surface may leave its plane or its line, for each unit along it
_MOST_DABS = 4000


class _Dab(NamedTuple):
    pixel: np.ndarray
    centre: np.ndarray  # a point of the surface
    reach: float  # in depth
    thin_axes: np.ndarray  # up to two, as rows
    thickness: np.ndarray  # along each

    def holds(self, positions: np.ndarray) -> np.ndarray:
        """Which points lie on its surface."""
        offsets = positions - self.centre
        allowed = self.thickness + _BEND * np.linalg.norm(offsets, axis=1, keepdims=True)
        return (np.abs(offsets[:, 2]) <= self.reach) & (np.abs(offsets @ self.thin_axes.T) <= allowed).all(axis=1)


class Brush:
    def __init__(self, view: View, path: Sequence[tuple[float, float]], radius: float, drawn: Seen) -> None:
        self._view = view
        self._radius = radius
        self._dabs: list[_Dab] = []
        tree = KDTree(drawn.pixels, balanced_tree=False)
        for pixel in _steps_along(np.array(path), radius / 2):
            under = drawn.select(np.array(tree.query_ball_point(pixel, radius, return_sorted=True), int))
            if self._dabs:
                under = under.select(self._dabs[-1].holds(under.positions))
            if len(under.points):
                aimed = aimed_at(under, pixel, radius / 2)
                self._dabs.append(self._dab(pixel, under.select(np.array([aimed])), drawn, tree))

    def takes(self, seen: Seen) -> np.ndarray:
        is_taken = np.zeros(len(seen.points), bool)
        tree = KDTree(seen.pixels, balanced_tree=False)
        for dab in self._dabs:
            under = np.array(tree.query_ball_point(dab.pixel, self._radius), int)
            is_taken[under[dab.holds(seen.positions[under])]] = True
        return is_taken

    def _dab(self, pixel: np.ndarray, aimed: Seen, drawn: Seen, tree: KDTree) -> _Dab:
        centre, gap = aimed.positions[0], aimed.gaps[0]
        scale = float(pixels_a_unit(self._view, centre[2]))
        around = max(self._radius / scale, _REACH_GAPS * gap)
        offsets = drawn.positions[tree.query_ball_point(aimed.pixels[0], around * scale)] - centre
        distances = np.linalg.norm(offsets, axis=1)
        nearest = np.argsort(distances)[: min(_SHAPE_POINTS, np.count_nonzero(distances <= around))]
        axes, spreads = np.zeros((0, 3)), np.zeros(0)
        if len(nearest) >= _FEWEST_SHAPE_POINTS:
            variances, directions = np.linalg.eigh(np.cov(offsets[nearest].T))
            spreads = np.sqrt(np.maximum(variances, 0))
            is_thin = spreads < _THIN * spreads[-1]
            axes, spreads = directions.T[is_thin], spreads[is_thin]
        reach = _REACH_RADII * self._radius / scale + _REACH_GAPS * gap
        return _Dab(pixel, centre, reach, axes, _THICKNESS_SPREADS * spreads + _THICKNESS_GAPS * gap)


def aimed_at(seen: Seen, pixel: np.ndarray, aim: float = 0) -> int:
    """The row of the front one of the points that are at a pixel, or nearest to it."""
    off = np.linalg.norm(seen.pixels - pixel, axis=1)
    central = np.flatnonzero(off <= max(aim, off.min() + _LEAST_AIM))
    return int(central[seen.depths[central].argmin()])


def _steps_along(path: np.ndarray, step: float) -> Iterator[np.ndarray]:
    lengths = np.cumsum([0, *(np.linalg.norm(end - start) for start, end in pairwise(path))])
    along = np.linspace(0, lengths[-1], min(int(np.ceil(lengths[-1] / step)) + 1, _MOST_DABS))
    return iter(np.c_[np.interp(along, lengths, path[:, 0]), np.interp(along, lengths, path[:, 1])])
