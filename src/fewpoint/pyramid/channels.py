"""What a scan measured besides position, as numbers of about unit size."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fewpoint.cloud import COLOUR, Cloud

# Each channel, and the source that it is made from.
SOURCE_OF = {
    "light": "colour",
    "redness": "colour",
    "yellowness": "colour",
    "intensity": "intensity",
    "split": "returns",
    "passed": "returns",
}
NAMES = tuple(SOURCE_OF)

Ranges = Mapping[str, np.ndarray]  # a field's median and spread in the examples


def measure_range(samples: Sequence[np.ndarray]) -> np.ndarray:
    values = np.concatenate(samples, dtype=np.float64)
    values = values[np.isfinite(values)]
    if not len(values):
        return np.array([0.0, 1.0])
    low, middle, high = np.percentile(values, [10, 50, 90])
    return np.array([middle, (high - low) / 2 or values.std() or 1.0])


def squashed(values: np.ndarray, middle: float, spread: float) -> np.ndarray:
    """Within (-1, 1), so no outlier dominates. A missing value counts as typical."""
    scaled = (values - np.float64(middle)).astype(np.float32) / np.float32(spread)
    if values.dtype.kind == "f":
        scaled = np.nan_to_num(scaled, copy=False, posinf=1e9, neginf=-1e9)
    return scaled / (1 + np.abs(scaled))


def read_channels(cloud: Cloud, sources: Collection[str], ranges: Ranges, white: int) -> np.ndarray:
    """NAMES x n, with zeros for the sources that are not wanted. `white` is that of the whole scan."""
    channels = np.zeros((len(NAMES), len(cloud)), np.float32)
    if "colour" in sources:
        rgb = np.nan_to_num(np.array([cloud[band] for band in COLOUR], np.float32), copy=False)
        red, green, blue = np.clip(rgb / np.float32(white), 0, 1)
        channels[0] = (red + green + blue) / 3
        # Relative to the light, so that a shadow changes them little.
        channels[1], channels[2] = (red - green) / (channels[0] + 0.1), ((red + green) / 2 - blue) / (channels[0] + 0.1)
    if "intensity" in sources:
        channels[3] = squashed(cloud["intensity"], *ranges["intensity"])
    if "returns" in sources:
        channels[4], channels[5] = cloud["number_of_returns"] > 1, cloud["return_number"] < cloud["number_of_returns"]
    return channels
