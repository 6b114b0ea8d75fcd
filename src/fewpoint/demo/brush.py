"""A simulated brush."""

import numpy as np

from fewpoint.cloud import UNLABELLED

DAB_POINTS = 64  # the most that one touch of the brush labels


def dabs(xyz: np.ndarray, truth: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Labels as a brush leaves them: a few small spots of each class.

    Parameters
    ----------
    xyz : ndarray of shape (n, 3)
    truth : ndarray of shape (n,)
        Each point's class.
    count : int
        The spots of each class. Each is a `dab` at a random point of that class.
    seed : int, default 0

    Returns
    -------
    ndarray of shape (n,)
        The true class within the spots, and -1 elsewhere.

    Examples
    --------
    >>> from fewpoint import demo
    >>> cloud, truth = demo.scene()
    >>> np.unique(dabs(cloud.xyz, truth, 5)).tolist()
    [-1, 2, 5, 6, 15, 20]
    """
    rng = np.random.default_rng(seed)
    labels = np.full(len(xyz), UNLABELLED)
    for code in np.unique(truth):
        for point in rng.choice(np.flatnonzero(truth == code), count):
            labels[dab(xyz, truth, point)] = code
    return labels


def dab(xyz: np.ndarray, truth: np.ndarray, point: int) -> np.ndarray:
    """One touch of the brush: those of a point's 64 nearest points that share its class.

    Parameters
    ----------
    xyz : ndarray of shape (n, 3)
    truth : ndarray of shape (n,)
        Each point's class.
    point : int
        The index of the point that is touched.

    Returns
    -------
    ndarray of int
        The indices of the points that are painted.

    Examples
    --------
    >>> len(dab(np.random.rand(1000, 3), np.zeros(1000), point=0))
    64
    """
    offsets = xyz - xyz[point]
    near = np.argpartition(np.vecdot(offsets, offsets), min(DAB_POINTS, len(xyz) - 1))[:DAB_POINTS]
    return near[truth[near] == truth[point]]
