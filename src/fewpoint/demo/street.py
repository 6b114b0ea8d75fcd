"""A synthetic street with known classes. It runs along x, and lengths are in metres."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fewpoint.cloud import Cloud

_GROUND, _TREE, _BUILDING, _LAMP_POST, _CAR = 2, 5, 6, 15, 20
NAMES = {_GROUND: "ground", _TREE: "tree", _BUILDING: "building", _LAMP_POST: "lamp post", _CAR: "car"}

_HALF_WIDTH = 24  # of the whole scene
_ROAD_HALF_WIDTH = 5
_PLOT_LENGTH = 18  # each plot has a house, a tree, a lamp post and a car
_ORIGIN = (500_000, 5_400_000, 120)  # as far from zero as map coordinates are
_POSITION_NOISE = 0.015
_COLOUR_NOISE = 14  # of 255


class _Part(NamedTuple):
    """Points of one class and of about one colour."""

    code: int
    xyz: np.ndarray
    colour: ArrayLike


def scene(seed: int = 0, length: float = 72, density: float = 40) -> tuple[Cloud, np.ndarray]:
    """A synthetic scan of a street, with houses, trees, lamp posts and cars.

    Parameters
    ----------
    seed : int, default 0
    length : float, default 72
        In metres. The scene is 48 m wide.
    density : float, default 40
        Points a square metre of surface, roughly.

    Returns
    -------
    cloud : Cloud
        Positions in metres, and 8-bit colour.
    truth : ndarray of shape (n,)
        Each point's class, a key of `NAMES`.

    Examples
    --------
    >>> cloud, truth = scene(length=36, density=10)
    >>> [NAMES[code] for code in np.unique(truth)]
    ['ground', 'tree', 'building', 'lamp post', 'car']
    """
    rng = np.random.default_rng(seed)
    parts = list(_Street(rng, length, density).parts())
    truth = np.concatenate([np.full(len(part.xyz), part.code) for part in parts])
    rgb = np.concatenate([rng.normal(0, _COLOUR_NOISE, part.xyz.shape) + np.asarray(part.colour) for part in parts])
    xyz = np.concatenate([part.xyz for part in parts])
    xyz[:, 2] += 0.6 * np.sin(xyz[:, 0] / 17) + 0.02 * xyz[:, 1]  # the land rolls, and slopes to one side
    order = rng.permutation(len(xyz))
    xyz = xyz + rng.normal(0, _POSITION_NOISE, xyz.shape) + _ORIGIN
    return Cloud(xyz[order].round(3), rgb=rgb.clip(0, 255).astype(np.uint8)[order]), truth[order]


class _Street:
    """Draws the parts on level ground. A plot starts at `x`, and its `side` of the road is -1 or 1."""

    def __init__(self, rng: np.random.Generator, length: float, density: float) -> None:
        self.rng = rng
        self.length = length
        self.density = density
        self.ground = self._sheet(np.array([0, -_HALF_WIDTH, 0]), [length, 0, 0], [0, 2 * _HALF_WIDTH, 0])
        self.is_under_a_house = np.zeros(len(self.ground), bool)
        self._by_x = np.argsort(self.ground[:, 0])
        self._sorted_x = self.ground[self._by_x, 0]

    def parts(self) -> Iterator[_Part]:
        for x in np.arange(2, self.length - 13, _PLOT_LENGTH).tolist():
            for side in (-1, 1):
                yield from self._house(x, side)
                yield from self._tree(x, side)
                yield self._lamp_post(x, side)
                yield self._car(x, side)
        ground = self.ground[~self.is_under_a_house]
        is_road = np.abs(ground[:, 1]) < _ROAD_HALF_WIDTH
        yield _Part(_GROUND, ground[is_road], colour=(95, 95, 100))
        yield _Part(_GROUND, ground[~is_road], colour=(110, 135, 80))

    def _house(self, x: float, side: int) -> Iterator[_Part]:
        width, depth, height, roof_rise = self.rng.uniform([8, 7, 3.5, 1.5], [12, 9, 7, 3])
        corner = np.array([x + self.rng.uniform(0, 2), side * 16 - depth / 2, 0])
        self._cover_ground(corner, width, depth)
        walls = self._walls(corner, width, depth, height)
        yield _Part(_BUILDING, walls, colour=self.rng.uniform(160, 210) - np.array([0, 10, 30]))
        for eaves, run in ((0, depth / 2), (depth, -depth / 2)):
            roof = self._sheet(corner + np.array([0, eaves, height]), [width, 0, 0], [0, run, roof_rise])
            yield _Part(_BUILDING, roof, colour=(150, 85, 65))

    def _tree(self, x: float, side: int) -> Iterator[_Part]:
        foot = np.array([x + self.rng.uniform(11, 14), side * self.rng.uniform(7.5, 9), 0])
        radius = self.rng.uniform(1.8, 2.8)
        shell = self.rng.normal(size=(int(14 * radius**2 * self.density), 3))
        shell *= radius * self.rng.uniform(0.55, 1, (len(shell), 1)) / np.linalg.norm(shell, axis=1, keepdims=True)
        crown = foot + [0, 0, 2 + radius * 1.2] + shell * [1, 1, 1.2]
        yield _Part(_TREE, crown, colour=(70, 115, 55))
        yield _Part(_TREE, self._walls(foot, width=0.3, depth=0.3, height=2.5), colour=(90, 75, 55))

    def _lamp_post(self, x: float, side: int) -> _Part:
        foot = np.array([x + 4, side * 5.5, 0])
        post = self._walls(foot, width=0.15, depth=0.15, height=6)
        arm = self._walls(foot + np.array([0, 0, 6]), width=0.2, depth=-side, height=0.2)
        return _Part(_LAMP_POST, np.concatenate([post, arm]), colour=(90, 95, 100))

    def _car(self, x: float, side: int) -> _Part:
        length, width, height = 4.2, 1.8, 1.1
        corner = np.array([x + self.rng.uniform(0, 10), side * 3 - width / 2, 0.25])
        paint = self.rng.uniform(40, 220, 3)
        body = self._walls(corner, length, width, height)
        roof = self._sheet(corner + np.array([0, 0, height]), [length, 0, 0], [0, width, 0])
        return _Part(_CAR, np.concatenate([body, roof]), paint)

    def _cover_ground(self, corner: np.ndarray, width: float, depth: float) -> None:
        first, end = np.searchsorted(self._sorted_x, [corner[0], corner[0] + width])
        strip = self._by_x[first:end]
        y = self.ground[strip, 1]
        self.is_under_a_house[strip] |= (y >= corner[1]) & (y <= corner[1] + depth)

    def _sheet(self, corner: np.ndarray, across: list[float], along: list[float]) -> np.ndarray:
        """Random points on a parallelogram."""
        area = float(np.linalg.norm(np.cross(across, along)))
        return corner + self.rng.random((int(area * self.density) + 1, 2)) @ np.array([across, along])

    def _walls(self, corner: np.ndarray, width: float, depth: float, height: float) -> np.ndarray:
        """Random points on the four upright faces of a box."""
        front, side, up = [width, 0, 0], [0, depth, 0], [0, 0, height]
        faces = [(corner, front), (corner + side, front), (corner, side), (corner + front, side)]
        return np.concatenate([self._sheet(start, across, up) for start, across in faces])
