"""What a scan measured besides position, as numbers of about unit size."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fewpoint.cloud import COLOUR, Cloud, colour_depth, varies
from fewpoint.errors import InputError

# Each source's fields, and the channels that are made from them.
SOURCES = {"colour": COLOUR, "intensity": ("intensity",), "returns": ("return_number", "number_of_returns")}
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


def fields_of(source: str) -> tuple[str, ...]:
    """A source is one of SOURCES, or a field that the user named."""
    return SOURCES.get(source, (source,))


def held(cloud: Cloud, sources: Collection[str]) -> list[str]:
    """The sources that a cloud has."""
    found = [source for source in sources if all(name in cloud for name in fields_of(source))]
    for name in (name for source in found for name in fields_of(source)):
        if cloud[name].ndim != 1 or cloud[name].dtype.kind not in "iufb":
            raise InputError(f"the field {name!r} must hold one number a point")
    return found


def present(cloud: Cloud, sources: Collection[str]) -> list[str]:
    """The sources that a cloud has, and that vary in it."""
    return [source for source in held(cloud, sources) if any(_varies(cloud[name]) for name in fields_of(source))]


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


def read_channels(cloud: Cloud, sources: Collection[str], ranges: Ranges) -> np.ndarray:
    """NAMES x n, with zeros for the sources that are not wanted."""
    channels = np.zeros((len(NAMES), len(cloud)), np.float32)
    if "colour" in sources:
        rgb = np.nan_to_num(np.array([cloud[band] for band in COLOUR], np.float32), copy=False)
        red, green, blue = np.clip(rgb / np.float32(colour_depth(rgb.max())), 0, 1)
        channels[0] = (red + green + blue) / 3
        # Relative to the light, so that a shadow changes them little.
        channels[1], channels[2] = (red - green) / (channels[0] + 0.1), ((red + green) / 2 - blue) / (channels[0] + 0.1)
    if "intensity" in sources:
        channels[3] = squashed(cloud["intensity"], *ranges["intensity"])
    if "returns" in sources:
        channels[4], channels[5] = cloud["number_of_returns"] > 1, cloud["return_number"] < cloud["number_of_returns"]
    return channels


def _varies(values: np.ndarray) -> bool:
    return varies(values[:1000]) or varies(values)
