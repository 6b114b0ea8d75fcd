"""What the examples fix before any label is read: the grid, and the scale of each channel."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features import channels
from fewpoint.methods.pyramid.features.schema import CHANNELS
from fewpoint.spatial.attributes import fields_of
from fewpoint.spatial.spacing import calibration_samples, choose_grid
from fewpoint.spatial.tiles import Tile
from fewpoint.spatial.voxels import Grid

# How much a step of one standard deviation in each channel counts at a segment's edge.
_EDGE_WEIGHTS = {
    "light": 1,
    "redness": 0.7,
    "yellowness": 0.7,
    "intensity": 0.5,
    "multiple_returns": 0.3,
    "not_last_return": 0.3,
}
_LEAST_SPREAD = 0.02
_ROUNDING = 1e-12  # the variance that a constant channel may seem to have


class Calibration(NamedTuple):
    grid: Grid
    attributes: tuple[str, ...]
    ranges: np.ndarray  # attributes x 2: the median and spread of those that are one field
    contrast: np.ndarray  # for each channel, what a unit step in it costs a segment

    @property
    def range_of(self) -> channels.Ranges:
        return dict(zip(self.attributes, self.ranges, strict=True))


def calibrate(examples: Sequence[Tile], attributes: tuple[str, ...]) -> Calibration:
    clouds = calibration_samples([tile.cloud for tile in examples])
    samples = [Tile(cloud, attributes, tile.white) for cloud, tile in zip(clouds, examples, strict=True)]
    return Calibration(choose_grid([cloud.xyz for cloud in clouds]), attributes, *_channel_scales(samples, attributes))


def _channel_scales(samples: Sequence[Tile], attributes: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    ranges = np.zeros((len(attributes), 2))
    for row, attribute in zip(ranges, attributes, strict=True):
        if fields_of(attribute) == [attribute]:
            row[:] = channels.measure_range([sample.cloud[attribute] for sample in samples])
    range_of = dict(zip(attributes, ranges, strict=True))
    spread = _spread_of_channels(samples, range_of)
    weights = np.array([_EDGE_WEIGHTS[name] for name in CHANNELS])
    contrast = np.where(spread > 0, weights / np.maximum(spread, _LEAST_SPREAD), 0)
    # Half precision drops the last digits, which depend on the order of the points.
    return ranges, contrast.astype(np.float16).astype(np.float32)


def _spread_of_channels(samples: Sequence[Tile], ranges: channels.Ranges) -> np.ndarray:
    """Each one's standard deviation."""

    def moments(sample: Tile, span: slice) -> np.ndarray:
        values = channels.read_channels(sample._replace(cloud=sample.cloud.select(span)), ranges).astype(np.float64)
        return np.array([values.sum(axis=1), np.vecdot(values, values)])

    by_span = [each for sample in samples for each in parallel.by_span(partial(moments, sample), len(sample.cloud))]
    mean, mean_square = np.sum(by_span, axis=0) / sum(len(sample.cloud) for sample in samples)
    variance = mean_square - mean**2
    return np.sqrt(np.where(variance > _ROUNDING, variance, 0))
