"""A bounded sample of the examples' cells. It is all that the classifier is made from, and a model keeps it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.interface import LabelledTile
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.methods.pyramid.classifier.patches import OwnLabels, find_patches, random_keys
from fewpoint.methods.pyramid.features.extractor import PyramidBatch

CELLS_A_DAB = 16  # that are drawn, on average
LABELLED_CELLS, UNLABELLED_CELLS = 12_000, 2000

_MOST_IMBALANCE = 6  # a class counts for at most this many times the dabs of the middle one
_MOST_DABS = 500  # of the average class. Past this, more labels must not weaken the ridge further.


class Cells(NamedTuple):
    """Cells to learn from."""

    features: np.ndarray  # cells x features
    classes: np.ndarray
    weights: np.ndarray  # in dabs

    def select(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.features[rows], self.classes[rows], self.weights[rows])

    def plus(self, other: "Cells") -> "Cells":
        return Cells(*map(np.concatenate, zip(self, other, strict=True)))


class Sample(NamedTuple):
    """All its features are scaled."""

    labelled: Cells  # in the order of their classes
    patches: np.ndarray  # of each labelled cell
    unlabelled: np.ndarray  # drawn evenly from all cells
    anchors: Cells  # unlabelled cells with the classes that an earlier fit was sure of

    @property
    def n_classes(self) -> int:
        return int(self.labelled.classes.max()) + 1

    @property
    def n_dabs(self) -> float:
        """How much was labelled of the average class, in touches of a brush."""
        return float(self.labelled.weights.sum()) / self.n_classes


class Drawn(NamedTuple):
    """Cells that were drawn for a sample, before their features are scaled."""

    priorities: np.ndarray  # the lowest are kept
    groups: np.ndarray  # a class or, for an unlabelled cell, one more than the last
    weights: np.ndarray
    patches: np.ndarray
    features: np.ndarray

    def select(self, rows: np.ndarray) -> "Drawn":
        return Drawn(*(each[rows] for each in self))


def draw_sample(examples: Iterable[LabelledTile], n_classes: int, seed: int) -> tuple[Scaling, Sample]:
    """Priority sampling: each cell has a random key over its weight, and the lowest are kept. So tiles can arrive one
    at a time, and a cell that is kept stands for those that are not."""
    quotas = np.append(np.full(n_classes, LABELLED_CELLS // n_classes), UNLABELLED_CELLS)
    class_dabs = np.zeros(n_classes)
    n_numbered = 0
    kept: list[Drawn] = []
    for number, example in enumerate(examples):
        for fresh, dabs in _draw_from_tile(example, quotas, seed + number):
            class_dabs += dabs
            kept.append(fresh._replace(patches=fresh.patches + n_numbered))
            n_numbered += int(fresh.patches.max(initial=0)) + 1
            if sum(len(each.groups) for each in kept) > 2 * quotas.sum():
                kept = [_merged(kept, quotas)]
    drawn = _merged(kept, quotas)

    n_labelled = np.searchsorted(drawn.groups, n_classes)
    unlabelled = drawn.features[n_labelled:]
    scaling = Scaling.of(unlabelled)
    return scaling, sample_of(drawn.select(np.arange(n_labelled)), class_dabs, unlabelled, scaling)


def sample_of(drawn: Drawn, class_dabs: np.ndarray, unlabelled: np.ndarray, scaling: Scaling) -> Sample:
    """From labelled cells in the order of their classes, which stand for that many dabs of each."""
    weights = _weights(drawn.priorities, drawn.groups, drawn.weights, class_dabs)
    labelled = Cells(scaling(drawn.features), drawn.groups, weights)
    return Sample(labelled, drawn.patches, scaling(unlabelled), labelled.select(slice(0)))


def _draw_from_tile(example: LabelledTile, quotas: np.ndarray, seed: int) -> Iterable[tuple[Drawn, np.ndarray]]:
    """For each batch: its own sample, and its dabs of each class."""
    features, labels, counts = example
    n_classes = len(quotas) - 1
    keys = random_keys(features.places, seed)
    of_tile = OwnLabels.of(features.row_of_point, labels, n_classes, counts)
    n_cells = sum(rows.stop - rows.start for rows, _ in features.batches)

    def of_batch(job: tuple[slice, Callable[[], PyramidBatch]]) -> tuple[Drawn, np.ndarray]:
        rows, make_batch = job
        batch, own, own_keys = make_batch(), of_tile.within(rows), keys[rows]
        patches, weights = find_patches(batch, own)
        unlabelled = np.flatnonzero(own_keys < 2 * quotas[-1] / n_cells)
        blank = np.zeros(len(unlabelled), np.int64)
        candidates = Drawn(
            priorities=np.append(own_keys[own.cells] / weights, own_keys[unlabelled]),
            groups=np.append(own.classes, blank + n_classes),
            weights=np.append(weights, blank),
            patches=np.append(patches, blank),
            features=np.append(own.cells, unlabelled),  # only the numbers of the cells, until they are chosen
        )
        drawn = candidates.select(lowest(candidates.priorities, candidates.groups, quotas))
        return drawn._replace(features=batch.matrix(drawn.features)), np.bincount(own.classes, weights, n_classes)

    return (parallel.imap if len(features.batches) > 1 else map)(of_batch, features.batches)


def _merged(parts: list[Drawn], quotas: np.ndarray) -> Drawn:
    drawn = Drawn(*map(np.concatenate, zip(*parts, strict=True)))
    return drawn.select(lowest(drawn.priorities, drawn.groups, quotas))


def lowest(priorities: np.ndarray, groups: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Group by group, the cells that are drawn. Each group keeps a dab's worth, however unlucky its keys."""
    order = np.argsort(groups + priorities / (1 + priorities))
    ordered = groups[order]
    rank = np.arange(len(order)) - np.searchsorted(ordered, np.arange(len(quotas)))[ordered]
    return order[(rank < quotas[ordered]) & ((priorities[order] < CELLS_A_DAB) | (rank < CELLS_A_DAB))]


def _weights(priorities: np.ndarray, classes: np.ndarray, weights: np.ndarray, class_dabs: np.ndarray) -> np.ndarray:
    """What each drawn cell stands for. A vendor's million ground points must not drown a few dabs of the rest."""
    threshold = np.zeros(len(class_dabs))
    np.maximum.at(threshold, classes, priorities)
    weights = np.maximum(weights, 1 / np.maximum(threshold, 1e-9)[classes])
    middle = np.quantile(class_dabs, 0.5, method="lower")
    class_dabs = np.minimum(class_dabs, _MOST_IMBALANCE * middle)
    class_dabs *= np.clip(class_dabs.mean(), 1, _MOST_DABS) / class_dabs.mean()
    return (weights * (class_dabs / np.bincount(classes, weights))[classes]).astype(np.float32)
