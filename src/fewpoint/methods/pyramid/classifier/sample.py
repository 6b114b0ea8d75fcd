"""A bounded sample of the examples' cells. It is all that the regression is made from, and a model keeps it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fewpoint.methods.interface import LabelledTile
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.ops.simd import kernel
from fewpoint.spatial.voxels import SQUARE

_CELLS_A_DAB = 40
_MOST_DABS = 60  # past this the sample is full, so more labels must not weaken the ridge further
_LABELLED_CELLS, _UNLABELLED_CELLS = 3000, 2000
_FEWEST_CELLS_A_CLASS = 50


class Sample(NamedTuple):
    labelled: np.ndarray  # cells x features, scaled, in the order of their classes
    classes: np.ndarray
    places: np.ndarray  # cells x 4: the number of the tile, and the position in voxels
    unlabelled: np.ndarray  # drawn evenly from all cells
    dabs: np.ndarray  # how much was labelled of a typical class, in touches of a brush

    @property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1


class _Cells(NamedTuple):
    keys: np.ndarray  # from 0 to 1; the lowest are kept
    groups: np.ndarray  # a class or, for an unlabelled cell, one more than the last
    places: np.ndarray
    features: np.ndarray


def draw_sample(examples: Iterable[LabelledTile], n_classes: int, seed: int) -> tuple[Scaling, Sample]:
    """Every cell has a random key, and the lowest keys are kept, so tiles can arrive one at a time."""
    quota = max(_LABELLED_CELLS // n_classes, _FEWEST_CELLS_A_CLASS)
    quotas = np.append(np.full(n_classes, quota), _UNLABELLED_CELLS)
    n_labelled = np.zeros(n_classes)
    kept = None
    for number, example in enumerate(examples):
        fresh, counts = _draw_from_tile(example, number, quotas, seed)
        n_labelled += counts
        cells = fresh if kept is None else _Cells(*map(np.concatenate, zip(kept, fresh, strict=True)))
        picked = _lowest(cells.keys, cells.groups, quotas)
        kept = _Cells(*(each[picked] for each in cells))
    assert kept is not None
    labelled = kept.groups < n_classes
    scaling = Scaling.of(kept.features[~labelled])
    scaled = scaling(kept.features)
    dabs = np.array(np.clip(np.median(n_labelled) / _CELLS_A_DAB, 1, _MOST_DABS))
    return scaling, Sample(scaled[labelled], kept.groups[labelled], kept.places[labelled], scaled[~labelled], dabs)


def _draw_from_tile(example: LabelledTile, number: int, quotas: np.ndarray, seed: int) -> tuple[_Cells, np.ndarray]:
    """The tile's own sample, and how many labelled cells it has of each class."""
    features, labels = example
    n_classes = len(quotas) - 1
    keys = _keys(features.places, seed + number)
    points = np.flatnonzero(labels >= 0)
    pairs = np.unique(features.row_of_point[points].astype(np.int64) * n_classes + labels[points])
    labelled, classes = np.divmod(pairs, n_classes)
    every = features.rows()
    unlabelled = every[keys[every] < 2 * quotas[-1] / len(every)]

    cells = np.append(labelled, unlabelled)
    groups = np.append(classes, np.full(len(unlabelled), n_classes))
    picked = _lowest(keys[cells], groups, quotas)
    cells = cells[picked]
    places = np.c_[np.full(len(cells), number, np.float32), features.places[cells]]
    drawn = _Cells(keys[cells], groups[picked], places, features.matrix(cells))
    return drawn, np.bincount(classes, minlength=n_classes)


def _lowest(keys: np.ndarray, groups: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """In each group, its quota of the lowest keys."""
    order = np.argsort(groups + keys)
    ordered = groups[order]
    rank = np.arange(len(order)) - np.searchsorted(ordered, np.arange(len(quotas)))[ordered]
    return order[rank < quotas[ordered]]


@kernel
def _keys(places: np.ndarray, seed: int) -> np.ndarray:
    """In [0, 1), from each cell's place in its cube. Adding a few cells then hardly changes the sample."""
    keys = np.empty(len(places))
    for cell in range(len(places)):
        mixed = seed
        for axis in range(3):
            voxel = int(np.floor(places[cell, axis])) % SQUARE
            mixed = (mixed ^ mixed >> 29 ^ voxel) * 0x2545F4914F6CDD1D + 0x632BE59BD9B4E019
        keys[cell] = ((mixed ^ mixed >> 32) * 0x2545F4914F6CDD1D >> 24 & 0xFFFFFFFF) / 2**32
    return keys
