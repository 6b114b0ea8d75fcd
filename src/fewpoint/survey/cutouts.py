"""Examples as one cut-out file a class, found again in the scans by position."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from fewpoint import formats
from fewpoint.cloud import UNLABELLED
from fewpoint.errors import FileError
from fewpoint.survey.legend import Legend


class Cutout:
    def __init__(self, name: str, path: Path, legend: Legend) -> None:
        self.path, self.code = path, legend.code(name)
        xyz = np.concatenate([cloud.xyz[cloud.finite()] for cloud in formats.chunks(path)])
        if self.code < 0 or not len(xyz):
            raise FileError(path, "the cut-out holds no points" if self.code >= 0 else f"{name!r} means no class")
        self.tree = KDTree(np.unique(xyz, axis=0), balanced_tree=False)
        self.found = np.zeros(self.tree.n, bool)
        # Saving rounds coordinates, so a match need only be much nearer than the next point is.
        gaps = self.tree.query(self.tree.data[:: self.tree.n // 1000 + 1], 2)[0][:, 1]
        self.tolerance = float(np.median(gaps)) / 3 if self.tree.n > 1 else 1e-6

    def members(self, xyz: np.ndarray) -> np.ndarray:
        near = np.flatnonzero(
            ((xyz >= self.tree.mins - self.tolerance) & (xyz <= self.tree.maxes + self.tolerance)).all(1)
        )
        distance, twin = self.tree.query(xyz[near], distance_upper_bound=self.tolerance)
        order = np.argsort(distance)[: np.isfinite(distance).sum()]
        self.found[twin[order]] = True
        return near[order[np.unique(twin[order], return_index=True)[1]]]

    def check_found(self) -> None:
        if self.found.mean() < 0.6:
            cause = f"only {self.found.mean():.0%} of its points are in the scans"
            raise FileError(self.path, f"{cause}: cut it from one of them, and save it without a shift")


def labels_by_position(cutouts: Sequence[Cutout], xyz: np.ndarray) -> np.ndarray:
    """A point that two classes claim teaches neither."""
    labels, disputed = np.full(len(xyz), UNLABELLED), np.zeros(len(xyz), bool)
    for cutout in cutouts:
        members = cutout.members(xyz)
        disputed[members] |= (labels[members] >= 0) & (labels[members] != cutout.code)
        labels[members] = cutout.code
    return np.where(disputed, UNLABELLED, labels)
