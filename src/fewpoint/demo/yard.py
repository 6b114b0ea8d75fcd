"""A synthetic yard, as a static scanner sees it: crowded at its feet, and sparse far away. Lengths are in metres."""

import numpy as np

from fewpoint.cloud import Cloud

GROUND, BUSH, WALL = 2, 4, 6

_SCANNER_HEIGHT = 1.6
_HALF_SIDES = np.array([22.0, 15.0])
_WALL_HEIGHT = 9
_BUSHES = np.array([[2.5, 1.5, 0.5], [-4, 3, 0.8], [7, -5, 1.1], [-12, -8, 1.5], [15, 9, 1.4]])  # x, y and radius
_LEAF_DEPTH = 0.35  # as a share of the radius
_LOWEST_RAY, _HIGHEST_RAY = np.radians([-60, 25])
_RANGE_NOISE = 0.002
_INTENSITY = {GROUND: 900, BUSH: 700, WALL: 1100}
_INTENSITY_NOISE = 150


def static_scan(n_rays: int, seed: int = 0) -> tuple[Cloud, np.ndarray]:
    """The returns of that many rays in random directions, and their classes. A few rays leave over the walls."""
    rng = np.random.default_rng(seed)
    azimuth, elevation = rng.uniform(0, 2 * np.pi, n_rays), rng.uniform(_LOWEST_RAY, _HIGHEST_RAY, n_rays)
    rays = np.c_[np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]

    to_ground = np.where(rays[:, 2] < 0, -_SCANNER_HEIGHT / rays[:, 2], np.inf)
    to_wall = (_HALF_SIDES / np.abs(rays[:, :2])).min(axis=1)
    to_wall[_SCANNER_HEIGHT + to_wall * rays[:, 2] > _WALL_HEIGHT] = np.inf
    to_bush = np.min([_to_bush(rays, x, y, radius, rng) for x, y, radius in _BUSHES], axis=0)
    ranges = np.array([to_ground, to_bush, to_wall])

    returned = np.isfinite(ranges.min(axis=0))
    hit = ranges.argmin(axis=0)[returned]
    measured = ranges.min(axis=0)[returned] + rng.normal(0, _RANGE_NOISE, len(hit))
    xyz = rays[returned] * measured[:, None] + [0, 0, _SCANNER_HEIGHT]
    intensity = rng.normal(np.array(list(_INTENSITY.values()))[hit], _INTENSITY_NOISE).clip(0)
    return Cloud(xyz.round(4), intensity=intensity.astype(np.uint16)), np.array(list(_INTENSITY))[hit]


def _to_bush(rays: np.ndarray, x: float, y: float, radius: float, rng: np.random.Generator) -> np.ndarray:
    """How far each ray goes before a leaf of that bush stops it, or infinity."""
    centre = np.array([x, y, 0.8 * radius - _SCANNER_HEIGHT])
    along = rays @ centre
    inside = radius**2 - (centre @ centre - along**2)
    entry = along - np.sqrt(np.maximum(inside, 0))
    return np.where((inside > 0) & (along > 0), entry + rng.uniform(0, _LEAF_DEPTH * radius, len(rays)), np.inf)
