"""The spacing of a scan's points, and the voxel grid that suits it.

It all rests on quantiles, so the order of the points, their place in the world, their unit, a few strays and a far
second plot do not move it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.spatial.blocks import sample_columns
from fewpoint.spatial.tree import Tree
from fewpoint.spatial.voxels import Grid, voxelise

SAMPLE_POINTS = 1_000_000
_SAMPLE_LEAVES = 1024
_RUNGS_AN_OCTAVE = 8
_OFF_CENTRE = 128 + np.array([0.382, 0.414, 0.732])  # voxels from a square's corner; no round number is on a boundary
_UNBOUNDED = 1e9
_RESOLVED = 2.5  # cells in a spacing, from which on the cells merge only duplicates
_MOST_REFINEMENTS = 4
_MOST_UNDERESTIMATE = 6  # on a grid that is finer still, a square holds too few points for the search
_QUANTILES = 2048
_POINTS_A_JOB = 2**15
# Voxels suit an uneven scan when no more than this share of them have neighbours this many voxels away.
_SPARSE_SHARE, _SPARSE_GAP = 0.45, 1.3


class Spacing(NamedTuple):
    """Distances from a point to its third nearest neighbour."""

    median: float
    even: float  # as if the crowded parts were thinned, such as those around a static scanner; else the median


def calibration_samples(clouds: Sequence[Cloud]) -> list[Cloud]:
    """About a million of the clouds' points, in patches that are as dense as the clouds."""
    share = SAMPLE_POINTS / sum(map(len, clouds))
    return [cloud.select(sample_columns(cloud.xyz, share)) if share < 1 else cloud for cloud in clouds]


def choose_grid(samples: Sequence[np.ndarray]) -> Grid:
    """The grid for scans of which these are dense n x 3 samples. Its voxel is their even spacing.

    That is rounded to a rung of a ladder, so that a small change to the scans leaves it alone.
    """
    compact = [_without_gaps(xyz) for xyz in samples]
    frames = [_middle_and_size(xyz) for xyz in compact]
    n_leaves = max(_SAMPLE_LEAVES // len(samples), 16)
    distances = [
        _third_neighbours(xyz, middle, size / (8 * np.sqrt(len(xyz))), n_leaves)
        for xyz, (middle, size) in zip(compact, frames, strict=True)
    ]
    middle, size = frames[0]
    if compact[0] is not samples[0]:
        middle, _ = _middle_and_size(samples[0])
    spacing = _summarise(np.concatenate(distances), fallback=size)
    rung = np.rint(_RUNGS_AN_OCTAVE * np.log2(spacing.even / size))
    voxel = float(size * 2 ** (rung / _RUNGS_AN_OCTAVE))
    return Grid(middle - _OFF_CENTRE * voxel, voxel)


def grid_of(xyz: np.ndarray) -> Grid:
    """The grid that suits one scan's n x 3 positions, however many they are."""
    return choose_grid([sample.xyz for sample in calibration_samples([Cloud(xyz)])])


def measure_spacing(xyz: np.ndarray, expected: float) -> Spacing:
    """Of a dense n x 3 sample, starting from a guess that may be wrong a thousandfold."""
    compact = _without_gaps(xyz)
    middle = np.median(compact[:: len(xyz) // 256 + 1], axis=0)
    for _ in range(_MOST_REFINEMENTS):
        origin = middle - middle % expected  # so the cells do not depend on the order of the points
        spacing = _summarise(_third_neighbours(compact, origin, expected / 8, _SAMPLE_LEAVES // 4), fallback=expected)
        if spacing.median < _MOST_UNDERESTIMATE * expected:
            break
        expected = spacing.median
    return spacing


def _summarise(distances: np.ndarray, fallback: float) -> Spacing:
    if not len(distances):
        return Spacing(fallback, fallback)
    median = float(np.median(distances))
    ordered = np.sort(distances)
    voxels = median * 2 ** (np.arange(8 * _RUNGS_AN_OCTAVE) / _RUNGS_AN_OCTAVE)
    voxels = voxels[voxels <= ordered[int(0.95 * len(ordered))]]  # beyond that, a few strays would decide
    # On a surface, a point whose spacing is under the voxel shares that voxel with (voxel / spacing)^2 others.
    n_crowded = np.searchsorted(ordered, voxels)
    crowded_cells = np.append(0, np.cumsum(ordered**2))[n_crowded] / voxels**2
    all_cells = crowded_cells + len(ordered) - n_crowded
    sparse_cells = len(ordered) - np.searchsorted(ordered, _SPARSE_GAP * voxels)
    too_fine = voxels[sparse_cells >= _SPARSE_SHARE * all_cells]
    return Spacing(median, float(too_fine.max(initial=median)))


def _without_gaps(xyz: np.ndarray) -> np.ndarray:
    """The points with any far-apart plots moved together, or the same array if there are none."""
    compact = xyz
    for axis in range(3):
        quantiles = np.sort(xyz[:: len(xyz) // _QUANTILES + 1, axis])
        gaps = np.diff(quantiles)
        if not gaps.any():
            continue
        widest = 4 * _QUANTILES * np.quantile(gaps[gaps > 0], 0.9, method="lower")
        wide = np.flatnonzero(gaps > widest)
        if len(wide):
            compact = compact.copy()
            plot = np.searchsorted(quantiles[wide] + gaps[wide] / 2, xyz[:, axis])
            starts = quantiles[np.append(0, wide + 1)]
            lengths = quantiles[np.append(wide, -1)] - starts
            compact[:, axis] -= starts[plot]
            compact[:, axis] += (np.cumsum(lengths + lengths.max()) - lengths)[plot]
    return compact


def _middle_and_size(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    ranks = [0, *(len(xyz) * np.array([1, 5, 9]) // 10), -1]
    least, low, middle, high, most = np.transpose(parallel.each(lambda axis: np.sort(axis)[ranks], xyz.T))
    return middle, float((high - low).max() or (most - least).max() or 1)


def _third_neighbours(xyz: np.ndarray, middle: np.ndarray, cell: float, n_leaves: int) -> np.ndarray:
    """A sample of the distances, on a grid that is refined from `cell` until it merges only duplicates."""
    for refinement in range(_MOST_REFINEMENTS):
        width = cell / 8**refinement
        grid = Grid(middle - _OFF_CENTRE * width, width)
        centroids, squares = _centroids(xyz, grid, grid.cube_at(middle))
        tree = Tree.over(centroids, squares)
        leaves = slice(None, None, max(len(tree.axes) // n_leaves, 1))
        distances = np.sqrt(tree.search(_UNBOUNDED, leaves).squared[:, 3])
        if np.median(distances) >= _RESOLVED and len(centroids) > min(len(xyz) // 100, 1000):
            break
    return distances[distances < 0.9 * _UNBOUNDED] * np.float64(width)


def _centroids(xyz: np.ndarray, grid: Grid, corner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the cells on that grid, and the square of each. They are found a few squares at a time."""

    def of_squares(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells, _ = voxelise(xyz.take(points, axis=0), np.empty((0, len(points)), np.float32), grid, corner)
        return cells.rows[:, :3].copy(), cells.squares

    squares = grid.lattice.squares(xyz)
    starts = np.cumsum(squares.counts) - squares.counts
    cuts = starts[1:][np.diff(starts // _POINTS_A_JOB) > 0]
    centroids, by_job = zip(*parallel.each(of_squares, np.split(squares.order(), cuts)), strict=True)
    firsts = np.cumsum([0, *(own[-1] + 1 for own in by_job[:-1])], dtype=np.int32)
    return np.concatenate(centroids), np.concatenate([own + first for own, first in zip(by_job, firsts, strict=True)])
