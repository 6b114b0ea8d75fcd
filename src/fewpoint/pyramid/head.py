"""The head: a class-balanced ridge regression on waves, adapted to the unlabelled cells."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fewpoint import parallel
from fewpoint.ops.simd import kernel
from fewpoint.pyramid.config import PyramidConfig
from fewpoint.pyramid.description import Description
from fewpoint.pyramid.grid import BLOCK
from fewpoint.pyramid.smoothing import SHARPNESS
from fewpoint.pyramid.waves import Scaling, Waves

_DAB_CELLS = 40
_MOST_DABS = 60  # past this the sample is full, so more labels must not weaken the ridge further
_LABELLED_CELLS, _UNLABELLED_CELLS = 3000, 2000


class Sample(NamedTuple):
    """A bounded sample of the examples' cells. It is all that a head is made from."""

    labelled: np.ndarray  # cells x features, scaled
    classes: np.ndarray
    places: np.ndarray  # cells x 4: the example, and the position in voxels
    unlabelled: np.ndarray  # drawn evenly from all cells
    dabs: np.ndarray  # how much was labelled of a typical class, in touches of a brush


class Head(NamedTuple):
    waves: Waves
    weights: np.ndarray  # waves x classes
    bias: np.ndarray

    def scores(self, scaled: np.ndarray) -> np.ndarray:
        return self.waves(scaled).T @ self.weights + self.bias


def draw_sample(lessons: Iterable[tuple[Description, np.ndarray]], classes: int, seed: int) -> tuple[Scaling, Sample]:
    """Every cell has a key, and the lowest keys are kept, so examples can arrive one at a time."""
    quotas = np.append(
        np.full(classes, max(_LABELLED_CELLS // classes, 50)), _UNLABELLED_CELLS
    )  # the last is for the unlabelled
    kept: list[np.ndarray] = []
    totals = np.zeros(classes + 1)
    for number, (description, labels) in enumerate(lessons):
        every = description.cells()
        cell_keys, marked = _keys(description.places, seed + number), np.flatnonzero(labels >= 0)
        pairs = np.unique(description.owner[marked].astype(np.int64) * classes + labels[marked])
        drawn = every[cell_keys[every] < 2 * quotas[-1] / len(every)]
        cells, groups = np.append(pairs // classes, drawn), np.append(pairs % classes, np.full(len(drawn), classes))
        totals += np.bincount(groups, minlength=classes + 1)
        keys = cell_keys[cells]
        picked = _lowest(keys, groups, quotas)
        places = np.c_[np.full(len(picked), number, np.float32), description.places[cells[picked]]]
        fresh = [keys[picked], groups[picked], places, description.features(cells[picked])]
        kept = [np.concatenate(pair) for pair in zip(kept, fresh, strict=True)] if kept else fresh
        picked = _lowest(kept[0], kept[1], quotas)
        kept = [each[picked] for each in kept]
    _, groups, places, features = kept
    known = groups < classes
    scaling = Scaling.of(features[~known])
    dabs = np.clip(np.median(totals[:-1]) / _DAB_CELLS, 1, _MOST_DABS)
    return scaling, Sample(
        scaling(features[known]), groups[known], places[known], scaling(features[~known]), np.array(dabs)
    )


def fit_head(sample: Sample, emphasis: np.ndarray, config: PyramidConfig, seed: int) -> Head:
    """The more is labelled, the more the labels decide: narrower waves, a weaker ridge and less self-training."""
    dabs, classes = config.dabs or float(sample.dabs), int(sample.classes.max()) + 1
    importance = (
        emphasis * _relevance(sample, emphasis, dabs) ** ((dabs - 1) / (dabs + 2)) if config.relevance else emphasis
    )
    waves = Waves.draw(np.random.default_rng(seed), config.waves, importance, 0.65 * dabs**0.15)
    labelled, unlabelled = parallel.together(lambda: waves(sample.labelled), lambda: waves(sample.unlabelled))
    gram, moments = _normal_equations(
        labelled, sample.classes, 1 / (classes * np.bincount(sample.classes))[sample.classes], classes
    )
    gram[np.diag_indices_from(gram)] += 0.9 / dabs**0.7 * config.waves / 512
    weights = _solve(gram, moments)
    pull = 1.5 / dabs**2
    for _ in range(config.refits if pull > 0.03 else 0):
        guess, lead = leaders(unlabelled.T @ weights)
        margin = np.maximum(lead - 0.05, 0) + 1e-9
        # Classes pull almost equally, but not one that so few cells resemble that they are probably mistakes.
        shares = margin * (np.bincount(guess, margin) / margin.sum() + 0.02)[guess] ** -0.85
        more_gram, more_moments = _normal_equations(unlabelled, guess, pull * shares / shares.sum(), classes)
        weights = _solve(gram + more_gram, moments + more_moments)
    odds = np.exp(SHARPNESS * (unlabelled.T @ weights).astype(np.float64))
    priors = ((odds / odds.sum(axis=1, keepdims=True)).sum(axis=0) + 1) / (len(odds) + classes)
    bias = config.priors * min(0.4 * dabs**0.35, 1.2) * np.log(priors) / SHARPNESS
    return Head(waves, weights, bias.astype(np.float32))


def leaders(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best class, and its lead over the next."""
    second, first = np.sort(scores, axis=1)[:, -2:].T
    return scores.argmax(axis=1), first - second


@kernel
def _keys(places: np.ndarray, seed: int) -> np.ndarray:
    """In [0, 1), from each cell's place in its block. Adding a few cells then hardly changes the sample."""
    keys = np.empty(len(places))
    for cell in range(len(places)):
        mixed = seed
        for axis in range(3):
            mixed = (
                mixed ^ mixed >> 29 ^ int(np.floor(places[cell, axis])) % BLOCK
            ) * 0x2545F4914F6CDD1D + 0x632BE59BD9B4E019
        keys[cell] = ((mixed ^ mixed >> 32) * 0x2545F4914F6CDD1D >> 24 & 0xFFFFFFFF) / 2**32
    return keys


def _lowest(keys: np.ndarray, groups: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """In each group, its quota of the lowest keys, which are in [0, 1)."""
    order = np.argsort(groups + keys)
    rank = np.arange(len(order)) - np.searchsorted(groups[order], np.arange(len(quotas)))[groups[order]]
    return order[rank < quotas[groups[order]]]


def _relevance(sample: Sample, emphasis: np.ndarray, dabs: float) -> np.ndarray:
    """Each feature's Fisher ratio, averaged so that every pair of classes has the same say."""
    members = np.split(sample.labelled, np.flatnonzero(np.diff(sample.classes)) + 1)
    means = np.array([each.mean(axis=0) for each in members])
    # A few dabs show too little of a class's spread.
    spreads = np.array([each.var(axis=0) for each in members]) + 0.02 + 0.3 / np.sqrt(dabs)
    ratios = (means[:, None] - means) ** 2 / (spreads[:, None] + spreads)
    return (ratios / (ratios @ emphasis + 1e-9)[..., None]).mean(axis=(0, 1)) + 1e-6


def _normal_equations(
    waves: np.ndarray, targets: np.ndarray, shares: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    roots = np.sqrt(shares, dtype=np.float32)

    def part(span: slice) -> tuple[np.ndarray, np.ndarray]:
        rows = waves[:, span] * roots[span]
        return rows @ rows.T, rows @ (
            (np.eye(classes, dtype=np.float32)[targets[span]] - 1 / classes) * roots[span, None]
        )

    grams, moments = zip(*parallel.each(part, parallel.spans(len(targets), -(-len(targets) // 2))), strict=True)
    return np.sum(grams, axis=0), np.sum(moments, axis=0)


def _solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    return cho_solve(cho_factor(gram.T, check_finite=False), moments, check_finite=False)
