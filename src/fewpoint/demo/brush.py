"""A simulated brush."""

import numpy as np

from fewpoint.cloud import UNLABELLED

DAB_POINTS = 64


def dabs(xyz: np.ndarray, truth: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Labels as a brush leaves them: `count` small spots of each class, and -1 elsewhere."""
    rng = np.random.default_rng(seed)
    labels = np.full(len(xyz), UNLABELLED)
    for code in np.unique(truth):
        for point in rng.choice(np.flatnonzero(truth == code), count):
            labels[dab(xyz, truth, point)] = code
    return labels


def dab(xyz: np.ndarray, truth: np.ndarray, point: int) -> np.ndarray:
    """One touch of the brush: those of a point's nearest points that share its class."""
    offsets = xyz - xyz[point]
    near = np.argpartition(np.vecdot(offsets, offsets), min(DAB_POINTS, len(xyz) - 1))[:DAB_POINTS]
    return near[truth[near] == truth[point]]
