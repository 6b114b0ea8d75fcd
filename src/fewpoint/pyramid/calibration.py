"""What the examples fix before any label is read: the grid, and the scale of each channel.

It rests on medians, so the order of the points, their place in the world, their unit and a few strays do not move it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint import parallel
from fewpoint.cloud import Cloud
from fewpoint.columns import sample_columns
from fewpoint.method import Piece
from fewpoint.pyramid import channels
from fewpoint.pyramid.grid import Grid, gather_cells
from fewpoint.pyramid.search import Tree
from fewpoint.sources import fields_of

_SAMPLE_POINTS = 1_000_000
_SAMPLE_LEAVES = 1024
_VOXELS_AN_OCTAVE = 8
_CONTRAST = np.array([1, 0.7, 0.7, 0.5, 0.3, 0.3])  # how much each channel counts at a segment's edge
_OFF_CENTRE = 128 + np.array([0.382, 0.414, 0.732])  # voxels from a block's corner; no round number is on a boundary


class Calibration(NamedTuple):
    grid: Grid
    sources: tuple[str, ...]
    ranges: np.ndarray  # sources x 2: the median and spread of a field
    contrast: np.ndarray  # for each channel

    @property
    def range_of(self) -> channels.Ranges:
        return dict(zip(self.sources, self.ranges, strict=True))


def calibrate(pieces: Sequence[Piece], sources: tuple[str, ...]) -> Calibration:
    clouds, whites = [piece.cloud for piece in pieces], [piece.white for piece in pieces]
    share = _SAMPLE_POINTS / sum(map(len, clouds))
    samples = [cloud.select(sample_columns(cloud.xyz, share)) if share < 1 else cloud for cloud in clouds]
    grid, (ranges, contrast) = parallel.together(lambda: _grid(samples), lambda: _scales(samples, whites, sources))
    return Calibration(grid, sources, ranges, contrast)


def _grid(clouds: Sequence[Cloud]) -> Grid:
    """The voxel is the median distance to a point's third neighbour, rounded so that small changes leave it alone."""
    frames = [_frame(cloud.xyz) for cloud in clouds]
    leaves = max(_SAMPLE_LEAVES // len(clouds), 16)
    spacings = np.concatenate(
        [_spacings(cloud.xyz, *frame, leaves) for cloud, frame in zip(clouds, frames, strict=True)]
    )
    middle, size = frames[0]
    rung = np.rint(_VOXELS_AN_OCTAVE * np.log2(np.median(spacings) / size)) if len(spacings) else 0
    voxel = float(size * 2 ** (rung / _VOXELS_AN_OCTAVE))
    return Grid(middle - _OFF_CENTRE * voxel, voxel)


def _frame(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    """A cloud's middle and its size."""
    axes = np.sort(xyz.T.copy(), axis=1)
    low, middle, high = axes[:, len(xyz) * np.array([1, 5, 9]) // 10].T
    return middle, float((high - low).max() or (axes[:, -1] - axes[:, 0]).max() or 1)


def _spacings(xyz: np.ndarray, middle: np.ndarray, size: float, leaves: int) -> np.ndarray:
    """Distances to the third neighbour, on a grid that is just fine enough to merge only duplicates."""
    cell = size / (8 * np.sqrt(len(xyz)))
    for _ in range(4):
        grid = Grid(middle - _OFF_CENTRE * cell, cell)
        base, _ = gather_cells(xyz, np.empty((0, len(xyz)), np.float32), grid, grid.block_at(middle))
        tree = Tree.over(base.rows, base.stacks)
        distances = np.sqrt(tree.search(1e9, slice(None, None, max(len(tree.axes) // leaves, 1))).squared[:, 3])
        if np.median(distances) >= 2.5:
            break
        cell /= 8
    return distances[distances < 9e8] * np.float64(cell)


def _scales(clouds: Sequence[Cloud], whites: Sequence[int], sources: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    ranges = np.zeros((len(sources), 2))
    for row, source in zip(ranges, sources, strict=True):
        if fields_of(source) == [source]:
            row[:] = channels.measure_range([cloud[source] for cloud in clouds])
    range_of = dict(zip(sources, ranges, strict=True))
    values = [
        channels.read_channels(cloud, sources, range_of, white) for cloud, white in zip(clouds, whites, strict=True)
    ]
    spread = np.concatenate(values, axis=1).std(axis=1)
    # Half precision drops the last digits, which depend on the order of the points.
    return ranges, np.where(spread > 0, _CONTRAST / np.maximum(spread, 0.02), 0).astype(np.float16).astype(np.float32)
