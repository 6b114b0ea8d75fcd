"""Labelled points that were taken out of the scans, and are found there again by position."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import FileError
from fewpoint.io import formats
from fewpoint.spatial.spacing import grid_of

_FOUND_SHARE = 0.6
_TOLERANCE, _MOST_TOLERANCE = 0.4, 1.5  # spacings of the scan
_MOST_DECIMALS = 6


class Cutout:
    """The positions of some points of one class, and which of them have been found so far."""

    def __init__(self, path: Path, xyz: np.ndarray, code: int) -> None:
        self.path = path
        self.code = code
        self.tree = KDTree(np.unique(xyz, axis=0), balanced_tree=False)
        self.found = np.zeros(self.tree.n, bool)
        self.rounding = _rounding(self.tree.data)

    @classmethod
    def read(cls, path: Path, code: int) -> "Cutout":
        xyz = np.concatenate([cloud.xyz[cloud.finite()] for cloud in formats.chunks(path, fields=())])
        if not len(xyz):
            raise FileError(path, "the cut-out holds no points")
        return cls(path, xyz, code)

    @property
    def is_found(self) -> bool:
        return bool(self.found.mean() >= _FOUND_SHARE)

    def comes_near(self, low: np.ndarray, high: np.ndarray) -> bool:
        """Whether its box meets that one."""
        return bool((self.tree.mins <= high + self.rounding).all() and (self.tree.maxes >= low - self.rounding).all())

    def members(self, xyz: np.ndarray, spacing: float) -> np.ndarray:
        """Of a scan's points, the nearest to each of its own, if that is as near as saving could have left it."""
        tolerance = np.clip(self.rounding, _TOLERANCE * spacing, _MOST_TOLERANCE * spacing)
        near = np.flatnonzero(((xyz >= self.tree.mins - tolerance) & (xyz <= self.tree.maxes + tolerance)).all(axis=1))
        distance, twin = self.tree.query(xyz[near], distance_upper_bound=tolerance)
        hits = np.flatnonzero(np.isfinite(distance))
        hits = hits[np.lexsort((distance[hits], twin[hits]))]
        found, first_hits = np.unique(twin[hits], return_index=True)
        self.found[found] = True
        return near[hits[first_hits]]


def labels_by_position(cutouts: Collection[Cutout], xyz: np.ndarray) -> np.ndarray:
    """A code or -1 for each of a scan's points. A point that two classes claim teaches neither."""
    labels = np.full(len(xyz), UNLABELLED)
    bounds = Cloud(xyz).bounds()
    near = [cutout for cutout in cutouts if bounds is not None and cutout.comes_near(*bounds)]
    if not near:
        return labels
    spacing = spacing_of(xyz)
    disputed = np.zeros(len(xyz), bool)
    for cutout in near:
        members = cutout.members(xyz, spacing)
        disputed[members] |= (labels[members] >= 0) & (labels[members] != cutout.code)
        labels[members] = cutout.code
    return np.where(disputed, UNLABELLED, labels)


def spacing_of(xyz: np.ndarray) -> float:
    return grid_of(xyz).voxel


def _rounding(xyz: np.ndarray) -> float:
    """How far a point may have moved when it was saved with so few decimals, or in single precision."""
    sample = xyz[:: len(xyz) // 1000 + 1]
    steps = (10.0**-decimals for decimals in range(_MOST_DECIMALS))
    step = next((step for step in steps if np.abs(sample / step - np.rint(sample / step)).max() < 1e-3), 1e-6)
    if (sample.astype(np.float32) == sample).all():
        step = max(step, float(np.spacing(np.float32(np.abs(sample).max()))))
    return 0.9 * step  # a little over half the diagonal of one step
