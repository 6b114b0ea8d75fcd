"""A scan's attributes as channels: numbers of about unit size."""

from collections.abc import Mapping, Sequence

import numpy as np

from fewpoint._utils.colour import opponent_channels
from fewpoint.cloud import COLOUR
from fewpoint.methods.pyramid.features.schema import CHANNELS
from fewpoint.spatial.tiles import Tile

Ranges = Mapping[str, np.ndarray]  # a field's median and spread in the examples

_MOST_QUARTILE_RANGES = 4  # in a spread. More would come from a cluster of "no data" values.


def measure_range(samples: Sequence[np.ndarray]) -> np.ndarray:
    """A field's median and spread, which a few odd values cannot move."""
    values = np.concatenate(samples, dtype=np.float64)
    values = values[np.isfinite(values)]
    if not len(values):
        return np.array([0.0, 1.0])
    values.sort()  # which is vectorised, and makes the search for the percentiles quick
    low, lower, middle, upper, high = np.percentile(values, [10, 25, 50, 75, 90], overwrite_input=True)
    spread, quartile_range = (high - low) / 2, upper - lower
    if 0 < _MOST_QUARTILE_RANGES * quartile_range < spread:
        spread = quartile_range
    if not spread:  # nearly all are the same
        deviations = np.abs(values[values != middle] - middle)
        spread = np.median(deviations) / 2 if len(deviations) else 1.0
    return np.array([middle, spread])


def squashed(values: np.ndarray, middle: float, spread: float) -> np.ndarray:
    """Within (-1, 1), so that no outlier dominates. A missing value counts as typical."""
    with np.errstate(over="ignore"):
        scaled = (values - np.float64(middle)).astype(np.float32) / np.float32(spread)
    if values.dtype.kind == "f":
        scaled = np.nan_to_num(scaled, copy=False, posinf=1e9, neginf=-1e9)
    return scaled / (1 + np.abs(scaled))


def read_channels(tile: Tile, ranges: Ranges) -> np.ndarray:
    """CHANNELS x n, with zeros for the attributes that the tile is not to give."""
    cloud = tile.cloud
    channels = np.zeros((len(CHANNELS), len(cloud)), np.float32)
    channel = dict(zip(CHANNELS, channels, strict=True))
    if "colour" in tile.attributes:
        rgb = np.nan_to_num(np.array([cloud[band] for band in COLOUR], np.float32), copy=False)
        opponents = opponent_channels(*np.clip(rgb / np.float32(tile.white), 0, 1))
        channel["light"][:], channel["redness"][:], channel["yellowness"][:] = opponents
    if "intensity" in tile.attributes:
        channel["intensity"][:] = squashed(cloud["intensity"], *ranges["intensity"])
    if "returns" in tile.attributes:
        channel["multiple_returns"][:] = cloud["number_of_returns"] > 1
        channel["not_last_return"][:] = cloud["return_number"] < cloud["number_of_returns"]
    return channels
