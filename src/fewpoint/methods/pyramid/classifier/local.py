"""Letting a scan's own labels count most near where they lie. None of it reaches past a label's square."""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.classifier.fourier import Scaling, gather_columns
from fewpoint.methods.pyramid.classifier.patches import OwnLabels, find_patches, random_keys
from fewpoint.methods.pyramid.classifier.sample import CELLS_A_DAB
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.ops.simd import (
    WIDTH,
    Lanes,
    aligned,
    allocating_kernel,
    bits,
    exp,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)

REACH = 90  # voxels

_FADING = 30  # voxels in which a label's say falls to 1/e
_UNLIKENESS = 3  # and by this much for each squared standard deviation between the features
_MODEL_SAY = 0.05  # in dabs, against the labels nearby
_DISPUTED_LEAD = 0.2  # a labelled cell whose class leads by less is one that the model has not learned
_MOST_SOURCES = 128  # in a square
_CELLS_A_JOB = 4096
_FAINTEST = 30  # a say falls no lower than e to minus this


class _Sources(NamedTuple):
    """The labelled cells that speak in one square."""

    places: np.ndarray
    weighted: np.ndarray  # their scaled features, times the weights
    lengths: np.ndarray  # of those features: the weighted sums of their squares
    errors: np.ndarray  # sources x classes


def follow_labels(
    scores: np.ndarray, batch: PyramidBatch, labels: OwnLabels, n_classes: int, scaling: Scaling, stretch: np.ndarray
) -> None:
    """Add the model's errors at the labelled cells to the scores of like cells nearby, and then pin the labelled."""
    _, weights = find_patches(batch, labels)
    priorities = random_keys(batch.places[labels.cells], 0) / weights
    drawn = np.flatnonzero(priorities < CELLS_A_DAB)
    squares = batch.squares[labels.cells[drawn]]

    def spread(in_square: np.ndarray) -> None:
        sources = in_square[np.argsort(priorities[in_square], kind="stable")[:_MOST_SOURCES]]
        cells, classes = labels.cells[sources], labels.classes[sources]
        _spread_errors(scores, n_classes, batch, cells, classes, scaling, stretch)

    parallel.each(spread, np.split(drawn, np.flatnonzero(np.diff(squares)) + 1))
    _pin(*labels, n_classes, scores)


def _spread_errors(
    scores: np.ndarray,
    n_classes: int,
    batch: PyramidBatch,
    cells: np.ndarray,
    classes: np.ndarray,
    scaling: Scaling,
    stretch: np.ndarray,
) -> None:
    """Kernel regression within one square. Labels that the model agrees with hold back those that it disputes."""
    is_own = np.eye(n_classes, dtype=np.float32)[classes]
    given = scores[cells, :n_classes]
    lead = (given * is_own).sum(axis=1) - (given - 1e3 * is_own).max(axis=1, initial=-np.inf)
    is_disputed = lead < _DISPUTED_LEAD
    if not is_disputed.any():
        return
    errors = (is_own - 1 / n_classes - given) * is_disputed[:, None]
    features, weights = scaling(batch.matrix(cells)), stretch**2
    sources = _Sources(np.ascontiguousarray(batch.places[cells]), features * weights, features**2 @ weights, errors)

    square = batch.squares[cells[0]]
    first, last = np.searchsorted(batch.squares, [square, square + 1])
    reached = first + np.flatnonzero(_are_within_reach(batch.places[first:last], sources.places[is_disputed]))
    tables, rows_of_cells = zip(*batch.tables, strict=True)

    def spread(span: slice) -> None:
        some = np.resize(reached[span], span.stop - span.start + WIDTH)  # so that the last vector is full
        places = np.ascontiguousarray(batch.places[some].T)
        changes = np.empty((n_classes, len(some)), np.float32)
        columns = aligned(1, len(weights), WIDTH)
        _weigh_errors(tables, rows_of_cells, some, places, *scaling, weights, sources, columns, changes)
        scores[reached[span], :n_classes] += changes[:, :-WIDTH].T

    parallel.each(spread, parallel.spans(len(reached), _CELLS_A_JOB))


@kernel
def _weigh_errors(
    tables: tuple[np.ndarray, ...],
    rows_of_cells: tuple[np.ndarray, ...],
    cells: np.ndarray,
    places: np.ndarray,
    mean: np.ndarray,
    gain: np.ndarray,
    weights: np.ndarray,
    sources: _Sources,
    columns: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Fill classes x cells with the sources' mean error, by their say. Each lane is a cell."""
    for start in range(0, len(cells) - WIDTH, WIDTH):
        gather_columns(tables, rows_of_cells, cells[start:], mean, gain, columns)
        length = splat(0)
        for feature in range(len(weights)):
            length += load(columns, (0, feature, 0)) * load(columns, (0, feature, 0)) * weights[feature]
        for code in range(len(changes)):
            store(changes, (code, start), splat(0))
        all_say = splat(_MODEL_SAY)
        for source in range(len(sources.places)):
            squared = splat(0)
            for axis in range(3):
                offset = load(places, (axis, start)) - sources.places[source, axis]
                squared += offset * offset
            if not bits(squared < REACH**2):
                continue
            unlike = maximum(length + sources.lengths[source] - 2 * _dot(columns, sources.weighted[source]), 0)
            fading = minimum(sqrt(squared) * (1 / _FADING) + _UNLIKENESS * unlike, _FAINTEST)
            say = where(squared < REACH**2, exp(0 - fading) * (1 / CELLS_A_DAB), 0)
            all_say += say
            for code in range(len(changes)):
                store(changes, (code, start), load(changes, (code, start)) + say * sources.errors[source, code])
        for code in range(len(changes)):
            store(changes, (code, start), load(changes, (code, start)) / all_say)


@inline
def _dot(columns: np.ndarray, values: np.ndarray) -> Lanes:
    """In four sums, so that no step waits for the one before."""
    a = b = c = d = splat(0)
    for feature in range(0, len(values), 4):
        a += load(columns, (0, feature, 0)) * values[feature]
        b += load(columns, (0, feature + 1, 0)) * values[feature + 1]
        c += load(columns, (0, feature + 2, 0)) * values[feature + 2]
        d += load(columns, (0, feature + 3, 0)) * values[feature + 3]
    return a + b + c + d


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
