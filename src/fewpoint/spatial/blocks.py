"""Cutting a scan into upright columns, and those into the blocks of up to 2,048 points that the networks take."""

import math
from collections.abc import Sequence

import numpy as np

from fewpoint._utils import parallel

BLOCK_POINTS = 2048
_COLUMN_POINTS = 2 * BLOCK_POINTS
_LEAST_SAMPLE = 100_000  # points that a column's side is judged from
_LEAST_SAMPLE_SHARE = 1 / 32
_SIDE_ITERATIONS = 16
_LEAST_SIDE = 1e-7  # as a share of the scan's width
_KEY_BITS = 31  # for each axis
_R2_STEPS = (0.7548776662, 0.5698402910)  # of the plastic number's low-discrepancy sequence


def column_side(scans: Sequence[np.ndarray], thinned_to: float = 1) -> float:
    """The side at which the column around a typical point holds about 4,096 points, or would before thinning."""
    rng = np.random.default_rng(0)
    total = sum(map(len, scans))
    share = min(max(_LEAST_SAMPLE / total, _LEAST_SAMPLE_SHARE), 1)
    samples = [xyz[rng.integers(len(xyz), size=int(len(xyz) * share) + 1)] if share < 1 else xyz for xyz in scans]
    widest = max(float(np.ptp(xyz, axis=0).max()) for xyz in samples) or 1.0
    side = widest
    for _ in range(_SIDE_ITERATIONS):
        sizes = np.concatenate([np.unique(column_keys(xyz, side), return_counts=True)[1] for xyz in samples])
        typical = np.median(np.repeat(sizes, sizes)) / share / thinned_to
        side = float(np.clip(side * np.sqrt(_COLUMN_POINTS / typical), widest * _LEAST_SIDE, widest))
    return side


def column_keys(xyz: np.ndarray, side: float, even: bool = False) -> np.ndarray:
    """A number for each point's column, from the scan's minimum corner. `even` fits the side so no sliver is left."""
    keys = np.zeros(len(xyz), np.int64)
    for axis in (0, 1):
        offset = xyz[:, axis] - xyz[:, axis].min()
        if even:
            extent = offset.max()
            count = max(np.rint(extent / side), 1)
            steps = np.minimum(offset * (count / (extent or 1)), count - 1)
        else:
            steps = offset / side
        keys = keys << _KEY_BITS | np.minimum(steps, 2**_KEY_BITS - 1).astype(np.int64)
    return keys


def grouped(keys: np.ndarray, order: np.ndarray) -> list[np.ndarray]:
    """The points of each key, by rising key, and within one as they come in `order`."""
    order = order[np.argsort(keys[order], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def cut_blocks(xyz: np.ndarray, side: float, seed: int) -> list[np.ndarray]:
    """Every point in exactly one block. A crowded column is dealt at random into blocks that each span all of it."""
    shuffled = np.random.default_rng(seed).permutation(len(xyz))
    columns = grouped(column_keys(xyz, side, even=True), shuffled)
    return [block for column in columns for block in np.array_split(column, math.ceil(len(column) / BLOCK_POINTS))]


def sample_columns(xyz: np.ndarray, share: float) -> np.ndarray:
    """About that share of the points, as whole columns, so that the sample is as dense as the scan."""
    return in_sample(xyz, xyz[0], column_side([xyz]), share)


def in_sample(xyz: np.ndarray, anchor: np.ndarray, side: float, share: float) -> np.ndarray:
    """A mask of evenly spread columns, the one at `anchor` among them."""

    def mask(span: slice) -> np.ndarray:
        x, y = (np.floor((xyz[span, axis] - anchor[axis]) / side) for axis in (0, 1))
        spread = x * _R2_STEPS[0] + y * _R2_STEPS[1]
        return spread - np.floor(spread) < share

    return np.concatenate(parallel.by_span(mask, len(xyz)))
