"""The bytes that the page draws from."""

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.spatial.positions import working_positions

_NO_CLASS = 255  # where classes go by their position in the list


def pack_points(cloud: Cloud, up: str) -> bytes:
    """All x, y and z as float32 from the middle, so that none jitters; then four bytes a point: RGB and intensity."""
    xyz = working_positions(cloud.xyz, cloud.crs_info, up, None)
    looks = np.zeros((len(cloud), 4), np.uint8)
    if (colour := cloud.colour()) is not None:
        looks[:, :3] = colour * 255
    if "intensity" in cloud and cloud["intensity"].dtype.kind in "iuf":
        values = np.nan_to_num(cloud["intensity"].astype(float))
        low, high = np.percentile(values, [1, 99])
        looks[:, 3] = np.clip((values - low) / (high - low or np.inf), 0, 1) * 255
    return (xyz - np.median(xyz, axis=0)).astype("<f4").tobytes() + looks.tobytes()


def pack_labels(codes: list[int], result: np.ndarray, confidence: np.ndarray, painted: np.ndarray) -> bytes:
    """Four bytes a point: its class's position among `codes`, its confidence, whether it is painted, and a spare."""
    position = np.full(max(codes, default=0) + 2, _NO_CLASS, np.uint8)  # the last is for -1
    position[codes] = np.arange(len(codes))
    packed = np.zeros((len(result), 4), np.uint8)
    packed[:, 0] = position[result]
    packed[:, 1] = confidence * 255
    packed[:, 2] = painted >= 0
    return packed.tobytes()
