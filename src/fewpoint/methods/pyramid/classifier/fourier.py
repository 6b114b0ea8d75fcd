"""Random Fourier features: sines of random sums of a few features each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.extractor import Table
from fewpoint.ops.simd import (
    WIDTH,
    aligned,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    prefetch,
    rough_sin_turns,
    splat,
    store,
    transpose,
)

TERMS = 4  # features in each sum
CLIP = 4.0  # standard deviations

_CONSTANT, _LEAST_SPREAD = 1e-4, 0.01  # standard deviations of a feature
_NO_CLASS = -1e4  # the score in the lanes that pad a vector
_CLASSES_AT_ONCE = 4
_CELLS_A_JOB = 8192
_WAVES_AT_ONCE = 64  # that are made before they are summed, so that they stay in the first-level cache
_CELLS_FETCHED = 4  # of the next ones, while each such batch of waves is made


class Scaling(NamedTuple):
    """Standardises features, and clips them."""

    mean: np.ndarray
    gain: np.ndarray  # 0 for a feature that does not vary

    @classmethod
    def of(cls, features: np.ndarray) -> "Scaling":
        spread = features.std(axis=0)
        gain = np.where(spread > _CONSTANT, 1 / np.maximum(spread, _LEAST_SPREAD), 0)
        return cls(features.mean(axis=0), gain.astype(np.float32))

    @classmethod
    def none(cls, n_features: int) -> "Scaling":
        """For features that are scaled already."""
        return cls(np.zeros(n_features, np.float32), np.ones(n_features, np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = features - self.mean
        scaled *= self.gain
        return np.clip(scaled, -CLIP, CLIP, out=scaled)

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        """The features, but for what was clipped."""
        return self.mean + np.divide(scaled, self.gain, out=np.zeros_like(scaled), where=self.gain > 0)


def deal_features(rng: np.random.Generator, count: int, feature_weights: np.ndarray) -> np.ndarray:
    """That many features in a random order. Each gets its exact share, which varies less than drawing them would."""
    shares = np.cumsum(feature_weights) / feature_weights.sum()
    return rng.permutation(np.searchsorted(shares, (np.arange(count) + 0.5) / count))


class RandomFourierFeatures(NamedTuple):
    """Each wave is sin(2 pi (phase + the sum of its features times their frequencies))."""

    features: np.ndarray  # waves x TERMS
    frequencies: np.ndarray  # in turns a standard deviation
    phases: np.ndarray

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_waves: int, feature_weights: np.ndarray, bandwidth: float
    ) -> "RandomFourierFeatures":
        features = deal_features(rng, n_waves * TERMS, feature_weights)
        frequencies = rng.normal(0, bandwidth / np.sqrt(TERMS) / (2 * np.pi), (n_waves, TERMS))
        phases = rng.random(n_waves, np.float32)
        return cls(features.reshape(n_waves, TERMS).astype(np.int32), frequencies.astype(np.float32), phases)

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        """Waves x samples, from samples x features."""
        columns = aligned(scaled.shape[1], len(scaled) + -len(scaled) % WIDTH, zeros=True)
        columns[:, : len(scaled)] = scaled.T
        out = aligned(len(self.phases), columns.shape[1])
        _encode(columns, *self, out)
        return out[:, : len(scaled)]


def score_tables(
    features: Sequence[Table], scaling: Scaling, waves: RandomFourierFeatures, weights: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """`waves(scaling(features)).T @ weights + bias` in one kernel, padded to whole vectors of classes."""
    tables, rows_of_cells = zip(*features, strict=True)
    n_cells = len(rows_of_cells[0])
    if sum(table.shape[1] for table in tables) != len(scaling.mean):
        raise ValueError("the batch does not have the features that the classifier was fitted on")
    n_classes = len(bias)
    width = n_classes + -n_classes % WIDTH
    offsets = np.append(bias, [_NO_CLASS] * (width - n_classes)).astype(np.float32)
    by_class = np.zeros((n_classes + -n_classes % _CLASSES_AT_ONCE, len(weights)), np.float32)
    by_class[:n_classes] = weights.T
    out = aligned(n_cells, width)

    def score(span: slice) -> None:
        cells, columns = np.empty(2 * WIDTH, np.uint32), aligned(2, len(scaling.mean), WIDTH)
        scratch = cells, columns, aligned(_WAVES_AT_ONCE, 2, WIDTH), aligned(2, width, WIDTH)
        _score(tables, rows_of_cells, span.start, span.stop, *scaling, *waves, by_class, offsets, *scratch, out)

    parallel.each(score, parallel.spans(n_cells, _CELLS_A_JOB))
    return out


@inline
def gather_columns(
    tables: tuple[np.ndarray, ...],
    rows_of_cells: tuple[np.ndarray, ...],
    cells: np.ndarray,
    mean: np.ndarray,
    gain: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Fill vectors x features x lanes with the scaled features of some cells, a cell in each lane."""
    column = 0
    for number in range(len(tables)):
        table = tables[number]
        row_of_cell = rows_of_cells[number]
        for part in range(0, table.shape[1], WIDTH):
            scale = load(gain, column)
            shift = load(mean, column) * scale
            for vector in range(len(columns)):
                for lane in range(WIDTH):
                    row = load(table, (np.uint32(row_of_cell[cells[vector * WIDTH + lane]]), part))
                    store(columns, (vector, column + lane, 0), minimum(maximum(row * scale - shift, -CLIP), CLIP))
                transpose(columns, (vector, column, 0))
            column += WIDTH


@inline
def _prefetch_rows(
    tables: tuple[np.ndarray, ...], rows_of_cells: tuple[np.ndarray, ...], first: int, last: int
) -> None:
    for number in range(len(tables)):
        table, row_of_cell = tables[number], rows_of_cells[number]
        for cell in range(first, last):
            for part in range(0, table.shape[1], WIDTH):
                prefetch(table, (row_of_cell[np.uint32(cell)], part))


@kernel
def _encode(
    columns: np.ndarray, features: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, out: np.ndarray
) -> None:
    for wave in range(len(phases)):
        for start in range(0, columns.shape[1], WIDTH):
            turns = splat(phases[wave])
            for term in range(TERMS):
                turns += load(columns, (features[wave, term], start)) * frequencies[wave, term]
            store(out, (wave, start), rough_sin_turns(turns))


@kernel
def _score(
    tables: tuple[np.ndarray, ...],
    rows_of_cells: tuple[np.ndarray, ...],
    first: int,
    last: int,
    mean: np.ndarray,
    gain: np.ndarray,
    features: np.ndarray,
    frequencies: np.ndarray,
    phases: np.ndarray,
    by_class: np.ndarray,
    offsets: np.ndarray,
    cells: np.ndarray,
    columns: np.ndarray,
    made: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Takes two vectors of cells at a time, so that each weight that is loaded serves both."""
    for start in range(first, last, 2 * WIDTH):
        for lane in range(2 * WIDTH):
            cells[lane] = min(start + lane, last - 1)
        gather_columns(tables, rows_of_cells, cells, mean, gain, columns)
        for code in range(len(offsets)):
            store(sums, (0, code, 0), splat(offsets[code]))
            store(sums, (1, code, 0), splat(offsets[code]))
        for batch in range(0, len(phases), _WAVES_AT_ONCE):
            size = min(_WAVES_AT_ONCE, len(phases) - batch)
            soon = start + 2 * WIDTH + batch // _WAVES_AT_ONCE * _CELLS_FETCHED
            _prefetch_rows(tables, rows_of_cells, soon, min(soon + _CELLS_FETCHED, last))
            for step in range(size):
                wave = batch + step
                one = two = splat(phases[wave])
                for term in range(TERMS):
                    one += load(columns, (0, features[wave, term], 0)) * frequencies[wave, term]
                    two += load(columns, (1, features[wave, term], 0)) * frequencies[wave, term]
                store(made, (step, 0, 0), rough_sin_turns(one))
                store(made, (step, 1, 0), rough_sin_turns(two))
            for code in range(0, len(by_class), _CLASSES_AT_ONCE):  # a to d are classes, and 1 and 2 the vectors
                a1 = a2 = b1 = b2 = c1 = c2 = d1 = d2 = splat(0)
                for step in range(size):
                    wave = batch + step
                    one, two = load(made, (step, 0, 0)), load(made, (step, 1, 0))
                    a, b = by_class[code, wave], by_class[code + 1, wave]
                    c, d = by_class[code + 2, wave], by_class[code + 3, wave]
                    a1, b1, c1, d1 = a1 + one * a, b1 + one * b, c1 + one * c, d1 + one * d
                    a2, b2, c2, d2 = a2 + two * a, b2 + two * b, c2 + two * c, d2 + two * d
                for place, added in enumerate((a1, b1, c1, d1, a2, b2, c2, d2)):
                    at = place // 4, code + place % 4, 0
                    store(sums, at, load(sums, at) + added)
        for half in range(2):
            for part in range(0, len(offsets), WIDTH):
                transpose(sums, (half, part, 0))
                for lane in range(min(WIDTH, last - start - half * WIDTH)):
                    store(out, (start + half * WIDTH + lane, part), load(sums, (half, part + lane, 0)))
