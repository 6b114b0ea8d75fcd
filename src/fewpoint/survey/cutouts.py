"""Examples that were cut out of the scans, and are found there again by position, with their surroundings."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from fewpoint import formats
from fewpoint.cloud import UNLABELLED
from fewpoint.errors import FileError

_FOUND_SHARE = 0.6
_TOUCHING, _NEIGHBOURS = 5, 12  # points touch within so many usual spacings, among so many of their nearest


class Cutout:
    def __init__(self, path: Path, xyz: np.ndarray, code: int) -> None:
        self.path, self.code = path, code
        self.tree = KDTree(np.unique(xyz, axis=0), balanced_tree=False)
        self.found = np.zeros(self.tree.n, bool)
        # Saving rounds coordinates, so a match need only be much nearer than the next point is.
        gaps = self.tree.query(self.tree.data[:: self.tree.n // 1000 + 1], 2)[0][:, 1]
        self.tolerance = float(np.median(gaps)) / 3 if self.tree.n > 1 else 1e-6

    @classmethod
    def read(cls, path: Path, code: int) -> "Cutout":
        xyz = np.concatenate([cloud.xyz[cloud.finite()] for cloud in formats.chunks(path)])
        if not len(xyz):
            raise FileError(path, "the cut-out holds no points")
        return cls(path, xyz, code)

    def members(self, xyz: np.ndarray) -> np.ndarray:
        near = np.flatnonzero(
            ((xyz >= self.tree.mins - self.tolerance) & (xyz <= self.tree.maxes + self.tolerance)).all(1)
        )
        distance, twin = self.tree.query(xyz[near], distance_upper_bound=self.tolerance)
        hits = np.flatnonzero(np.isfinite(distance))
        hits = hits[np.lexsort((distance[hits], twin[hits]))]
        best = hits[np.unique(twin[hits], return_index=True)[1]]
        # A sparse cut-out has some point of any scan within its tolerance, so a match must also stand out.
        least, rival = np.zeros(self.tree.n), np.full(self.tree.n, np.inf)
        least[twin[best]] = distance[best]
        farther = hits[distance[hits] > least[twin[hits]]]
        np.minimum.at(rival, twin[farther], distance[farther])
        best = best[2 * distance[best] < rival[twin[best]]]
        self.found[twin[best]] = True
        return near[best]

    @property
    def is_found(self) -> bool:
        return bool(self.found.mean() >= _FOUND_SHARE)

    def check_found(self) -> None:
        if not self.is_found:
            cause = f"only {self.found.mean():.0%} of its points are in the scans"
            raise FileError(self.path, f"{cause}: cut it from one of them, and save it without a shift")


def are_spots(xyz: np.ndarray, labels: np.ndarray) -> bool:
    """Whether most of these labelled points lie in patches that touch no other class. In a scan, few do."""
    if len(xyz) <= _NEIGHBOURS:
        return True
    distances, near = KDTree(xyz, balanced_tree=False).query(xyz, _NEIGHBOURS)
    point, rank = np.nonzero(distances <= _TOUCHING * np.median(distances[:, 3]))
    links = coo_array((np.ones(len(point), bool), (point, near[point, rank])), shape=(len(xyz),) * 2)
    patch = csgraph.connected_components(links, directed=False)[1]
    return bool(np.isin(patch, patch[point[labels[point] != labels[near[point, rank]]]]).mean() < 0.5)


def labels_by_position(cutouts: Collection[Cutout], xyz: np.ndarray) -> np.ndarray:
    """A point that two classes claim teaches neither."""
    labels, disputed = np.full(len(xyz), UNLABELLED), np.zeros(len(xyz), bool)
    for cutout in cutouts:
        members = cutout.members(xyz)
        disputed[members] |= (labels[members] >= 0) & (labels[members] != cutout.code)
        labels[members] = cutout.code
    return np.where(disputed, UNLABELLED, labels)
