"""How much each labelled cell counts. Cells of one dab are nearly copies of each other, so a dab is the unit."""

from typing import NamedTuple

import numpy as np

from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.ops.numbering import find_root
from fewpoint.ops.simd import allocating_kernel, kernel
from fewpoint.spatial.voxels import SQUARE

PATCH_CELLS_A_DAB = 50
_POINTS_A_SMALL_DAB = 64  # a patch of fewer points counts for less than a dab


class OwnLabels(NamedTuple):
    """The labelled points of a batch, as pairs of a cell and a class, in rising order."""

    cells: np.ndarray
    classes: np.ndarray
    n_points: np.ndarray

    @classmethod
    def of(
        cls, row_of_point: np.ndarray, labels: np.ndarray, n_classes: int, counts: np.ndarray | None = None
    ) -> "OwnLabels":
        """For a whole tile, whose `labels` are classes from 0, or -1. A point may count for several."""
        points = np.flatnonzero(labels >= 0)
        pairs = row_of_point[points].astype(np.int64) * n_classes + labels[points]
        if counts is None or counts.max(initial=0) == 1:  # this sorts several times as fast
            pairs, n_points = np.unique(pairs, return_counts=True)
        else:
            pairs, pair = np.unique(pairs, return_inverse=True)
            n_points = np.bincount(pair, counts[points]).astype(np.int64)
        cells, classes = np.divmod(pairs, n_classes)
        return cls(cells, classes, n_points)

    def within(self, rows: slice) -> "OwnLabels":
        """Those of one batch, with its cells numbered from 0."""
        own = slice(*np.searchsorted(self.cells, [rows.start, rows.stop]))
        return OwnLabels(self.cells[own] - rows.start, self.classes[own], self.n_points[own])


def find_patches(batch: PyramidBatch, labels: OwnLabels) -> tuple[np.ndarray, np.ndarray]:
    """For each pair: a number for its patch, which is the touching cells of one class; and its worth in dabs."""
    pair_of_cell = np.full(batch.n_cells, -1, np.int32)
    pair_of_cell[labels.cells] = np.arange(len(labels.cells))
    patch = np.arange(len(labels.cells))
    _join_touching(batch.graph.near, labels.cells, labels.classes, pair_of_cell, patch)
    n_cells = np.bincount(patch)[patch]
    n_points = np.bincount(patch, labels.n_points)[patch]
    dabs = np.maximum(n_cells / PATCH_CELLS_A_DAB, np.sqrt(np.minimum(n_points / _POINTS_A_SMALL_DAB, 1)))
    return patch, dabs / n_cells


@allocating_kernel
def random_keys(places: np.ndarray, seed: int) -> np.ndarray:
    """In [0, 1), from each cell's place in its cube. So adding cells hardly changes a sample of the lowest."""
    keys = np.empty(len(places))
    for cell in range(len(places)):
        mixed = seed
        for axis in range(3):
            voxel = int(np.floor(places[cell, axis])) % SQUARE
            mixed = (mixed ^ mixed >> 29 ^ voxel) * 0x2545F4914F6CDD1D + 0x632BE59BD9B4E019
        keys[cell] = ((mixed ^ mixed >> 32) * 0x2545F4914F6CDD1D >> 24 & 0xFFFFFFFF) / 2**32
    return keys


@kernel
def _join_touching(
    near: np.ndarray, cells: np.ndarray, classes: np.ndarray, pair_of_cell: np.ndarray, root: np.ndarray
) -> None:
    for pair in range(len(cells)):
        own = find_root(root, pair)
        for neighbour in near[cells[pair]]:
            other = pair_of_cell[neighbour]
            if other >= 0 and classes[other] == classes[pair]:
                theirs = find_root(root, other)
                root[max(own, theirs)] = min(own, theirs)
                own = min(own, theirs)
    for pair in range(len(cells)):
        root[pair] = find_root(root, pair)
