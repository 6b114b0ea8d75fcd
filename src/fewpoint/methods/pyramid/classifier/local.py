"""Letting a scan's own labels count most near where they lie. None of it reaches past a label's square."""

import numpy as np

from fewpoint.methods.pyramid.classifier.familiarity import squared_distances
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.methods.pyramid.classifier.patches import OwnLabels, find_patches, random_keys
from fewpoint.methods.pyramid.classifier.sample import CELLS_A_DAB
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.ops.simd import allocating_kernel, kernel

REACH = 90  # voxels

_FADING = 30  # voxels in which a label's say falls to 1/e
_UNLIKENESS = 3  # and by this much for each squared standard deviation between the features
_MODEL_SAY = 0.05  # in dabs, against the labels nearby
_DISPUTED_LEAD = 0.2  # a labelled cell whose class leads by less is one that the model has not learned
_MOST_SOURCES = 128  # in a square
_CELLS_AT_ONCE = 4096


def follow_labels(
    scores: np.ndarray, batch: PyramidBatch, labels: OwnLabels, n_classes: int, scaling: Scaling, stretch: np.ndarray
) -> None:
    """Add the model's errors at the labelled cells to the scores of like cells nearby, and then pin the labelled."""
    _, weights = find_patches(batch, labels)
    priorities = random_keys(batch.places[labels.cells], 0) / weights
    drawn = np.flatnonzero(priorities < CELLS_A_DAB)
    squares = batch.squares[labels.cells[drawn]]
    for in_square in np.split(drawn, np.flatnonzero(np.diff(squares)) + 1):
        sources = in_square[np.argsort(priorities[in_square], kind="stable")[:_MOST_SOURCES]]
        cells, classes = labels.cells[sources], labels.classes[sources]
        _spread_errors(scores[:, :n_classes], batch, cells, classes, scaling, stretch)
    _pin(*labels, n_classes, scores)


def _spread_errors(
    scores: np.ndarray,
    batch: PyramidBatch,
    sources: np.ndarray,
    classes: np.ndarray,
    scaling: Scaling,
    stretch: np.ndarray,
) -> None:
    """Kernel regression within one square. Labels that the model agrees with hold back those that it disputes."""
    n_classes = scores.shape[1]
    is_own = np.eye(n_classes, dtype=np.float32)[classes]
    lead = (scores[sources] * is_own).sum(axis=1) - (scores[sources] - 1e3 * is_own).max(axis=1, initial=-np.inf)
    is_disputed = lead < _DISPUTED_LEAD
    if not is_disputed.any():
        return
    errors = (is_own - 1 / n_classes - scores[sources]) * is_disputed[:, None]
    square = batch.squares[sources[0]]
    first, last = np.searchsorted(batch.squares, [square, square + 1])
    places = np.ascontiguousarray(batch.places[sources])
    features = scaling(batch.matrix(sources)) * stretch
    reached = first + np.flatnonzero(_are_within_reach(batch.places[first:last], places[is_disputed]))
    for start in range(0, len(reached), _CELLS_AT_ONCE):
        cells = reached[start : start + _CELLS_AT_ONCE]
        apart = np.sqrt(squared_distances(batch.places[cells] - places[0], places - places[0]))
        unlike = squared_distances(scaling(batch.matrix(cells)) * stretch, features)
        say = np.exp(-np.minimum(apart / _FADING + _UNLIKENESS * unlike, 30)) * (apart < REACH) / CELLS_A_DAB
        scores[cells] += say @ errors / (_MODEL_SAY + say.sum(axis=1, keepdims=True))


@allocating_kernel
def _are_within_reach(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    within = np.zeros(len(places), np.bool_)
    for cell in range(len(places)):
        for other in range(len(others)):
            squared = np.float32(0)
            for axis in range(3):
                squared += (places[cell, axis] - others[other, axis]) ** 2
            if squared < REACH**2:
                within[cell] = True
                break
    return within


@kernel
def _pin(cells: np.ndarray, classes: np.ndarray, n_points: np.ndarray, n_classes: int, scores: np.ndarray) -> None:
    """Each labelled point pulls its cell's scores halfway to its class. Smoothing then makes a vote of neighbours."""
    first = 0
    while first < len(cells):
        last = first
        count = 0
        while last < len(cells) and cells[last] == cells[first]:
            count += n_points[last]
            last += 1
        for code in range(n_classes):
            scores[cells[first], code] = (scores[cells[first], code] - count / n_classes) / (count + 1)
        for pair in range(first, last):
            scores[cells[first], classes[pair]] += n_points[pair] / (count + 1)
        first = last
