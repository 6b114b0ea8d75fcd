"""A synthetic street with known classes."""

from collections.abc import Iterator

import numpy as np

from fewpoint.cloud import Cloud

NAMES = {2: "ground", 5: "tree", 6: "building", 15: "lamp post", 20: "car"}

_Part = tuple[int, np.ndarray, tuple[float, ...]]  # class, points and mean colour


def scene(seed: int = 0, length: float = 72, density: float = 40) -> tuple[Cloud, np.ndarray]:
    """A street `length` metres long, at about `density` points a square metre, and each point's true class."""
    rng = np.random.default_rng(seed)
    parts = list(_street(rng, length, density))
    xyz = np.concatenate([points for _, points, _ in parts])
    xyz[:, 2] += 0.6 * np.sin(xyz[:, 0] / 17) + 0.02 * xyz[:, 1]
    truth = np.concatenate([np.full(len(points), code) for code, points, _ in parts])
    rgb = np.concatenate([colour + rng.normal(0, 14, points.shape) for _, points, colour in parts])
    order = rng.permutation(len(xyz))
    xyz = xyz + rng.normal(0, 0.015, xyz.shape) + [500_000, 5_400_000, 120]
    return Cloud(xyz[order].round(3), rgb=rgb.clip(0, 255).astype(np.uint8)[order]), truth[order]


def _street(rng: np.random.Generator, length: float, density: float) -> Iterator[_Part]:
    def sheet(corner: np.ndarray, across: list[float], along: list[float]) -> np.ndarray:
        area = float(np.linalg.norm(np.cross(across, along)))
        return corner + rng.random((int(area * density) + 1, 2)) @ np.array([across, along])

    def walls(corner: np.ndarray, width: float, depth: float, height: float) -> np.ndarray:
        front, side, up = [width, 0, 0], [0, depth, 0], [0, 0, height]
        faces = [(corner, front), (corner + side, front), (corner, side), (corner + front, side)]
        return np.concatenate([sheet(start, across, up) for start, across in faces])

    ground = sheet(np.array([0, -24, 0]), [length, 0, 0], [0, 48, 0])
    by_x, rising, covered = np.argsort(ground[:, 0]), np.sort(ground[:, 0]), np.zeros(len(ground), bool)
    for x in np.arange(2, length - 13, 18):
        for side in (-1, 1):
            width, depth, height, rise = rng.uniform([8, 7, 3.5, 1.5], [12, 9, 7, 3])
            corner = np.array([x + rng.uniform(0, 2), side * 16 - depth / 2, 0])
            beside = by_x[slice(*np.searchsorted(rising, [corner[0], corner[0] + width]))]
            covered[beside] |= (ground[beside, 1] >= corner[1]) & (ground[beside, 1] <= corner[1] + depth)
            yield 6, walls(corner, width, depth, height), tuple(rng.uniform(160, 210) - np.array([0, 10, 30]))
            for edge, run in ((0, depth / 2), (depth, -depth / 2)):
                yield 6, sheet(corner + np.array([0, edge, height]), [width, 0, 0], [0, run, rise]), (150, 85, 65)

            foot, radius = np.array([x + rng.uniform(11, 14), side * rng.uniform(7.5, 9), 0]), rng.uniform(1.8, 2.8)
            shell = rng.normal(size=(int(14 * radius**2 * density), 3))
            shell *= radius * rng.uniform(0.55, 1, (len(shell), 1)) / np.linalg.norm(shell, axis=1, keepdims=True)
            yield 5, foot + [0, 0, 2 + radius * 1.2] + shell * [1, 1, 1.2], (70, 115, 55)
            yield 5, walls(foot, 0.3, 0.3, 2.5), (90, 75, 55)

            post = np.array([x + 4, side * 5.5, 0])
            yield (
                15,
                np.concatenate([walls(post, 0.15, 0.15, 6), walls(post + np.array([0, 0, 6]), 0.2, -side, 0.2)]),
                (90, 95, 100),
            )

            car, paint = np.array([x + rng.uniform(0, 10), side * 3 - 0.9, 0.25]), tuple(rng.uniform(40, 220, 3))
            yield (
                20,
                np.concatenate(
                    [walls(car, 4.2, 1.8, 1.1), sheet(car + np.array([0, 0, 1.1]), [4.2, 0, 0], [0, 1.8, 0])]
                ),
                paint,
            )
    ground = ground[~covered]
    road = np.abs(ground[:, 1]) < 5
    yield 2, ground[road], (95, 95, 100)
    yield 2, ground[~road], (110, 135, 80)
