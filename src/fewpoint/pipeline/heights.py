"""Heights above a result's own ground, for a job in tiles. They have no seams between tiles or files.

Each tile saves samples of its ground as it is labelled. When all are done, each measures its points against its own
samples, its neighbours', and a coarse surface through those of the whole group.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.io import files
from fewpoint.pipeline import store
from fewpoint.spatial.ground import COARSE, FINE, Surface, ground_samples
from fewpoint.spatial.lattice import Box, Lattice

HEIGHTS = ".heights.npy"  # the ending of a tile's file, with a height for each point of its core

_FINE_GROUND, _COARSE_GROUND = ".fine.npy", ".coarse.npy"


class HeightJob(NamedTuple):
    parts: list[store.Part]
    core: Box
    answers: Path  # of the tile, beside which its other files lie
    neighbours: list[Path]  # the same for the tiles within a square of it, and for itself


def save_ground(answers: Path, lattice: Lattice, ground: np.ndarray) -> None:
    """Of n x 3 points in a tile's core."""
    fine = ground_samples(lattice, ground, FINE)
    files.save_array(answers.with_suffix(_FINE_GROUND), fine)
    files.save_array(answers.with_suffix(_COARSE_GROUND), ground_samples(lattice, fine, COARSE))


def plan_heights(tiles: Sequence[tuple[list[store.Part], Box, Path]]) -> list[HeightJob]:
    """For the tiles of one group: each one's parts, core and answers."""
    x0, y0, x1, y1 = np.array([core for _, core, _ in tiles]).T
    jobs = []
    for parts, core, answers in tiles:
        near = np.flatnonzero((x0 <= core.x1) & (x1 >= core.x0) & (y0 <= core.y1) & (y1 >= core.y0))
        jobs.append(HeightJob(parts, core, answers, [tiles[number][2] for number in near.tolist()]))
    return jobs


def measure_tile(lattice: Lattice, job: HeightJob) -> None:
    path = job.answers.with_suffix(HEIGHTS)
    if path.exists():
        return
    parts = store.in_core(job.parts, job.core)
    with parallel.threads():
        surface = coarse_surface(job.answers.parent, lattice)
        if surface is not None:
            fine = [_ground_near(each, job.core, lattice) for each in job.neighbours]
            surface = surface.refined(np.concatenate(fine))

        def heights_of(piece: store.Part) -> np.ndarray:
            xyz = store.positions([piece])
            return np.full(len(xyz), np.nan) if surface is None else surface.heights_of(xyz)

        files.save_pieces(path, np.dtype(np.float32), store.count_points(parts), map(heights_of, store.pieces(parts)))


def coarse_surface(folder: Path, lattice: Lattice) -> Surface | None:
    """Of the group whose tiles are all labelled in that folder. None if they have no ground."""
    return _coarse_surface(folder, tuple(lattice.origin), lattice.step)


@lru_cache(1)
def _coarse_surface(folder: Path, origin: tuple[float, ...], step: float) -> Surface | None:
    samples = np.concatenate([np.load(path) for path in sorted(folder.glob(f"*{_COARSE_GROUND}"))])
    return Surface.coarse(Lattice(np.array(origin), step), samples) if len(samples) else None


def _ground_near(answers: Path, core: Box, lattice: Lattice) -> np.ndarray:
    samples = np.load(answers.with_suffix(_FINE_GROUND))
    return samples[core.grown(1).holds((samples[:, :2] - lattice.origin) // lattice.step)]
