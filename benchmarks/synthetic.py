"""Kinds of scan that the real sites lack, made in code: `python synthetic.py DIR` writes them as site folders."""

import json
import sys
from pathlib import Path

import numpy as np

import fewpoint
from fewpoint import demo


def drone(seed):
    """Dense colour from above, so a house is hundreds of voxels wide."""
    cloud, truth = demo.scene(seed, length=36, density=500)
    column = np.unique(np.floor(cloud.xyz[:, :2] / 0.15) @ [1, 1e7], return_inverse=True)[1]
    top = np.zeros(column.max() + 1)
    np.maximum.at(top, column, cloud.xyz[:, 2])
    seen = (cloud.xyz[:, 2] > top[column] - 0.3) | (np.random.default_rng(seed).random(len(truth)) < 0.1)
    return cloud.select(seen), truth[seen]


def spinning(seed):
    """One turn of a 64-beam lidar: rings, whose density falls with the square of the range."""
    cloud, truth = demo.scene(seed, density=900)
    offset = cloud.xyz - [500_036, 5_400_000, 122.3]
    reach = np.linalg.norm(offset, axis=1)
    beam = np.degrees(np.arcsin(offset[:, 2] / reach)) / 0.45
    ray = np.floor(np.degrees(np.arctan2(offset[:, 1], offset[:, 0])) / 0.2) * 1000 + np.rint(beam)
    hit = np.flatnonzero((np.abs(beam - np.rint(beam)) < 0.12) & (beam > -54) & (beam < 10))
    hit = hit[np.argsort(reach[hit])]
    hit = hit[np.unique(ray[hit], return_index=True)[1]]
    return fewpoint.Cloud(cloud.xyz[hit]), truth[hit]


def power_line(seed):
    """Wires and masts over a wooded mountainside."""
    rng = np.random.default_rng(seed)

    def on_slope(points):
        x, y = points[:, 0], points[:, 1]
        return points + np.outer(0.5 * y + 14 * np.sin(x / 35 + seed) + 2.5 * np.sin(y / 8 + x / 13), [0, 0, 1])

    parts = [(2, on_slope(rng.random((150_000, 3)) * [240, 80, 0.1]))]
    for x, y, height in rng.random((260, 3)) * [240, 80, 14] + [0, 0, 3]:
        if abs(y - 40) > 9 or height < 6:
            crown = rng.normal(size=(int(5 * height**2), 3))
            crown *= rng.uniform(0.5, 1, (len(crown), 1)) / np.linalg.norm(crown, axis=1, keepdims=True)
            parts.append((5, on_slope(np.array([[x, y, 0.65 * height]])) + crown * height * [0.22, 0.22, 0.4]))
    tops = on_slope(np.array([[x, 40.0, 26] for x in (5, 80, 160, 235)]))
    for top in tops:
        down = rng.random((900, 1))
        parts.append((15, top + np.c_[rng.choice([-1, 1], (900, 2)) * (0.4 + 2 * down), -26 * down]))
        parts.append((15, top + rng.uniform(-1, 1, (200, 3)) * [0.3, 5, 0.4]))
    for start, end in zip(tops, tops[1:], strict=False):  # noqa: RUF007
        for side in (-4.5, 0, 4.5):
            along = rng.random((250, 1))
            parts.append((14, start + along * (end - start) + [0, side, 0] - 14 * along * (1 - along) * [0, 0, 1]))
    return _joined(parts, rng, 0.04)


def tree(seed):
    """Wood and leaves, with no ground."""
    rng, parts = np.random.default_rng(seed), []

    def grow(start, direction, length, radius):
        across = np.linalg.svd(direction[None])[2][1:]
        turn = rng.random(int(9000 * length * radius) + 10) * 2 * np.pi
        parts.append(
            (
                3,
                start
                + rng.random((len(turn), 1)) * direction * length
                + radius * np.c_[np.cos(turn), np.sin(turn)] @ across,
            )
        )
        if radius < 0.02:
            for leaf in start + direction * length + rng.normal(0, 0.25, (35, 3)):
                parts.append(
                    (5, leaf + rng.uniform(-0.04, 0.04, (10, 2)) @ np.linalg.qr(rng.normal(size=(3, 3)))[0][:2])
                )
            return
        for _ in range(3):
            bent = direction + rng.normal(0, 0.6, 3)
            grow(
                start + direction * length * rng.uniform(0.6, 1),
                bent / np.linalg.norm(bent),
                length * 0.68,
                radius * 0.58,
            )

    grow(np.zeros(3), np.array([0, 0, 1.0]), 4, 0.25)
    return _joined(parts, rng, 0.003)


def static_scanner(step):
    """Rays every `step` degrees from one station, among houses, cars, posts and trees."""
    rng = np.random.default_rng(0)
    turn, tilt = (each.ravel() for each in np.radians(np.mgrid[0:360:step, -60:40:step]))
    rays = np.c_[np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)] + 1e-9
    station = np.array([0, 0, 1.6])
    reach = np.where(rays[:, 2] < 0, -station[2] / rays[:, 2], np.inf)
    truth = np.full(len(rays), 2)

    def place(nearest, farthest, radius):
        """A spot on the ground, and the rays that pass over it."""
        bearing, distance = rng.uniform(0, 2 * np.pi), rng.uniform(nearest, farthest)
        passing = np.cos(turn - bearing) > np.cos(np.arcsin(min(radius / distance, 1)))
        return distance * np.array([np.cos(bearing), np.sin(bearing), 0]), np.flatnonzero(passing)

    def stop(passing, distance, code):
        nearer = distance < reach[passing]
        reach[passing[nearer]] = distance[nearer]
        truth[passing[nearer]] = code

    boxes = [(6, 25, 70, rng.uniform([8, 8, 5], [14, 14, 12])) for _ in range(14)]
    boxes += [(20, 8, 40, np.array([4.2, 1.8, 1.4]))] * 14 + [(15, 6, 40, np.array([0.2, 0.2, 6]))] * 20
    for code, nearest, farthest, size in boxes:
        foot, passing = place(nearest, farthest, np.hypot(*size[:2]))
        faces = (foot - station + size * np.array([[-0.5, -0.5, 0], [0.5, 0.5, 1]]))[:, None] / rays[passing]
        entry, leaving = faces.min(axis=0).max(axis=1), faces.max(axis=0).min(axis=1)
        stop(passing, np.where((entry > 0) & (entry < leaving), entry, np.inf), code)
    for _ in range(14):
        foot, passing = place(12, 55, 3)
        crown = foot + np.array([0, 0, 5]) - station
        along = rays[passing] @ crown
        half_chord = np.sqrt(np.maximum(along**2 - crown @ crown + 9, 0))
        depth = rng.exponential(1.5, len(passing))
        stop(passing, np.where(depth < 2 * half_chord, along - half_chord + depth, np.inf), 5)
    seen = reach < 80
    return station + rays[seen] * rng.normal(reach[seen], 0.002)[:, None], truth[seen]


def _joined(parts, rng, noise):
    xyz = np.concatenate([points for _, points in parts])
    return fewpoint.Cloud(xyz + rng.normal(0, noise, xyz.shape)), np.concatenate([[code] * len(p) for code, p in parts])


def write_sites(root):
    for make in (drone, spinning, power_line, tree):
        folder = root / make.__name__
        folder.mkdir(parents=True)
        for seed in (1, 2):
            cloud, truth = make(seed)
            fewpoint.write(folder / f"{seed}.laz", cloud.with_labels(truth))
        classes = {str(code): [code] for code in np.unique(truth).tolist()}
        (folder / "site.json").write_text(
            json.dumps({"scans": ["1.laz", "2.laz"], "examples": ["1.laz"], "classes": classes})
        )


if __name__ == "__main__":
    write_sites(Path(sys.argv[1]))
