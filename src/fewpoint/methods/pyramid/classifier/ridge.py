"""Class-balanced ridge regression on random Fourier features, adapted to the unlabelled cells."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.classifier.fourier import RandomFourierFeatures
from fewpoint.methods.pyramid.classifier.sample import Sample
from fewpoint.methods.pyramid.classifier.smoothing import SHARPNESS
from fewpoint.methods.pyramid.config import REFERENCE_WAVES, PyramidConfig

_LEAST_SELF_TRAINING = 0.03  # a lower weight is not worth the time
_SURE_MARGIN = 0.05  # by which a guess must lead to count in self-training
# In self-training, classes pull almost equally, but not one that so few cells resemble that they are likely mistakes.
_RARE_SHARE, _BALANCE = 0.02, 0.85
_MOST_PRIOR_WEIGHT = 1.2
# A few dabs show too little of a class's variance, so this is added: a floor, and a part that more dabs shrink.
_LEAST_VARIANCE, _UNSEEN_VARIANCE = 0.02, 0.3


class Regression(NamedTuple):
    waves: RandomFourierFeatures
    weights: np.ndarray  # waves x classes
    bias: np.ndarray

    def scores(self, scaled: np.ndarray) -> np.ndarray:
        """Samples x classes, from samples x scaled features."""
        return self.waves(scaled).T @ self.weights + self.bias


class _NormalEquations(NamedTuple):
    gram: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, encoded: np.ndarray, classes: np.ndarray, weights: np.ndarray, n_classes: int) -> "_NormalEquations":
        """For waves x samples, with each sample's class and weight."""
        roots = np.sqrt(weights, dtype=np.float32)
        targets = np.eye(n_classes, dtype=np.float32) - 1 / n_classes

        def of_half(span: slice) -> tuple[np.ndarray, np.ndarray]:
            rows = encoded[:, span] * roots[span]
            return rows @ rows.T, rows @ (targets[classes[span]] * roots[span, None])

        halves = parallel.each(of_half, parallel.spans(len(classes), math.ceil(len(classes) / 2)))
        return cls(*(np.sum(terms, axis=0) for terms in zip(*halves, strict=True)))

    def plus(self, other: "_NormalEquations") -> "_NormalEquations":
        return _NormalEquations(self.gram + other.gram, self.moments + other.moments)

    def solve(self) -> np.ndarray:
        return cho_solve(cho_factor(self.gram.T, check_finite=False), self.moments, check_finite=False)


def fit_regression(sample: Sample, feature_weights: np.ndarray, config: PyramidConfig, seed: int) -> Regression:
    """The more is labelled, the more the labels decide: narrower waves, a weaker ridge and less self-training."""
    n_dabs = config.dabs or float(sample.dabs)
    n_classes = sample.n_classes
    if config.relevance:
        feature_weights = feature_weights * _relevance(sample, feature_weights, n_dabs) ** ((n_dabs - 1) / (n_dabs + 2))
    bandwidth = config.bandwidth * n_dabs**config.bandwidth_growth
    waves = RandomFourierFeatures.draw(np.random.default_rng(seed), config.waves, feature_weights, bandwidth)
    labelled, unlabelled = parallel.together(lambda: waves(sample.labelled), lambda: waves(sample.unlabelled))

    balanced = 1 / (n_classes * np.bincount(sample.classes))[sample.classes]
    equations = _NormalEquations.of(labelled, sample.classes, balanced, n_classes)
    alpha = config.ridge_alpha / n_dabs**config.ridge_decay  # more labels need less regularising
    equations.gram[np.diag_indices(config.waves)] += alpha * config.waves / REFERENCE_WAVES
    weights = equations.solve()

    self_training = config.self_training_weight / n_dabs**config.self_training_decay
    for _ in range(config.refits if self_training > _LEAST_SELF_TRAINING else 0):
        weights = equations.plus(_guessed_equations(unlabelled, weights, self_training)).solve()

    prior_weight = min(config.prior_weight * n_dabs**config.prior_growth, _MOST_PRIOR_WEIGHT) if config.priors else 0
    bias = prior_weight * np.log(_class_priors(unlabelled.T @ weights)) / SHARPNESS
    return Regression(waves, weights, bias.astype(np.float32))


def leaders(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best class, and its lead over the next."""
    second, first = np.sort(scores, axis=1)[:, -2:].T
    return scores.argmax(axis=1), first - second


def _guessed_equations(unlabelled: np.ndarray, weights: np.ndarray, total_weight: float) -> _NormalEquations:
    """For self-training: the unlabelled cells with their present guesses, weighted by how sure those are."""
    guess, lead = leaders(unlabelled.T @ weights)
    margin = np.maximum(lead - _SURE_MARGIN, 0) + 1e-9
    class_shares = np.bincount(guess, margin) / margin.sum()
    balanced = margin * (class_shares + _RARE_SHARE)[guess] ** -_BALANCE
    return _NormalEquations.of(unlabelled, guess, total_weight * balanced / balanced.sum(), weights.shape[1])


def _class_priors(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(SHARPNESS * scores.astype(np.float64))
    expected_counts = (odds / odds.sum(axis=1, keepdims=True)).sum(axis=0)
    return (expected_counts + 1) / (len(scores) + scores.shape[1])


def _relevance(sample: Sample, feature_weights: np.ndarray, n_dabs: float) -> np.ndarray:
    """Each feature's Fisher ratio, averaged so that every pair of classes has the same say."""
    members = np.split(sample.labelled, np.flatnonzero(np.diff(sample.classes)) + 1)
    means = np.array([each.mean(axis=0) for each in members])
    variances = np.array([each.var(axis=0) for each in members]) + _LEAST_VARIANCE + _UNSEEN_VARIANCE / np.sqrt(n_dabs)
    ratios = (means[:, None] - means) ** 2 / (variances[:, None] + variances)
    return (ratios / (ratios @ feature_weights + 1e-9)[..., None]).mean(axis=(0, 1)) + 1e-6
