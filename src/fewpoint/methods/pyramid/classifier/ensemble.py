"""A ridge regression and trees, fitted to one sample and blended. `fit_ensemble` reads as the steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint.methods.pyramid.classifier import feature_weights as weighting
from fewpoint.methods.pyramid.classifier.fourier import RandomFourierFeatures, Scaling, score_tables
from fewpoint.methods.pyramid.classifier.guesses import self_training_cells
from fewpoint.methods.pyramid.classifier.ridge import NormalEquations, Regression
from fewpoint.methods.pyramid.classifier.sample import Cells, Sample
from fewpoint.methods.pyramid.classifier.smoothing import SHARPNESS, pool_over_segments, softmax
from fewpoint.methods.pyramid.classifier.trees import Blend, Trees
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.extractor import PyramidBatch, Table

_HALF_POOLING_DABS = 10
_OUTSTANDING = 3  # a feature this many times as relevant as most, as paint is on a road, counts far more
_LEAST_TREE_SHARE = _LEAST_SELF_TRAINING = 0.05  # less is not worth the time
_HALF_PRIOR_DABS = 60  # plenty of labels show how common each class is, so the priors would count twice


class _Effort(NamedTuple):
    """How closely the labels are followed."""

    relevance: float  # the power that it counts by
    trees: int  # times the setting
    extra_depth: int  # over that of a balanced tree with a leaf for each cell
    sure_lead: float  # where the regression's best class leads by this much, the trees are not asked


_COLD_EFFORT = _Effort(0, 1, -2, 0.4)
_WARM_EFFORT = _Effort(0.5, 2, 1, 1.2)  # corrections are made where the regression was sure and wrong


class Ensemble(NamedTuple):
    regression: Regression
    bias: np.ndarray  # of each class
    trees: Trees | None = None
    tree_share: float = 0
    sure_lead: float = 0
    pooling: float = 0  # the say of a cell's segment

    def scores(self, scaled: np.ndarray) -> np.ndarray:
        """Samples x classes, from samples x scaled features."""
        scores = self.regression.scores(scaled) + self.bias
        if self.trees:
            table = Table.of_rows(np.ascontiguousarray(scaled))
            self.trees.blend_into(scores, [table], Scaling.none(scaled.shape[1]), self._blend)
        return scores

    def score_tables(self, tables: Sequence[Table], scaling: Scaling) -> np.ndarray:
        """The same for features in tables, padded to whole vectors of classes."""
        scores = score_tables(tables, scaling, *self.regression, self.bias)
        if self.trees:
            self.trees.blend_into(scores, tables, scaling, self._blend)
        return scores

    def score_batch(self, batch: PyramidBatch, scaling: Scaling) -> np.ndarray:
        """Those of a batch's tables, with the say of its segments."""
        scores = self.score_tables(batch.tables, scaling)
        if self.pooling:
            pool_over_segments(scores, batch, self.pooling)
        return scores

    def reordered(self, new_class: np.ndarray) -> "Ensemble":
        """With each class under another number."""
        old_class = np.argsort(new_class)
        regression = self.regression._replace(weights=np.ascontiguousarray(self.regression.weights[:, old_class]))
        trees = self.trees and self.trees._replace(classes=new_class.astype(np.uint8)[self.trees.classes])
        return self._replace(regression=regression, bias=self.bias[old_class], trees=trees)

    @property
    def _blend(self) -> Blend:
        return Blend(self.bias, self.tree_share, self.sure_lead)


def fit_ensemble(sample: Sample, feature_weights: np.ndarray, config: PyramidConfig, seed: int) -> Ensemble:
    """The more is labelled, the more the labels decide: narrower waves, more say for the trees, less self-training."""
    labelled = _reweighted(sample, config)
    n_classes = sample.n_classes
    n_dabs = max(float(labelled.weights.sum()) / n_classes, 1)
    maturity = (n_dabs - 1) / (n_dabs + 2)  # from 0 at one dab a class towards 1
    is_warm = len(sample.anchors.classes) > 0  # then the anchors do the work of self-training and of the priors
    effort = _WARM_EFFORT if is_warm else _COLD_EFFORT
    if config.relevance:
        relevance = weighting.relevance(labelled, feature_weights, n_dabs)
        outstanding = np.maximum(relevance / _OUTSTANDING, 1) ** 2
        feature_weights = feature_weights * (relevance**effort.relevance * outstanding) ** maturity
    bandwidth = config.bandwidth * n_dabs**config.bandwidth_growth
    waves = RandomFourierFeatures.draw(np.random.default_rng(seed), config.waves, feature_weights, bandwidth)

    cells = labelled.plus(sample.anchors)
    equations = NormalEquations.of(waves, cells, n_classes, config.ridge_alpha)
    regression = equations.solve()
    self_training = config.self_training_weight / n_dabs**config.self_training_decay
    for _ in range(config.refits if self_training > _LEAST_SELF_TRAINING and not is_warm else 0):
        weight = self_training * n_dabs * n_classes
        guessed = self_training_cells(sample.unlabelled, regression.scores(sample.unlabelled), weight)
        regression = equations.plus(guessed).solve()

    pooling = config.pooling / (1 + (n_dabs / _HALF_POOLING_DABS) ** 2) if config.segments else 0
    ensemble = Ensemble(regression, np.zeros(n_classes, np.float32), pooling=pooling)
    tree_share = config.tree_share * maturity
    if config.trees and tree_share > _LEAST_TREE_SHARE:
        depth = len(cells.classes).bit_length() + effort.extra_depth
        trees = Trees.grow(cells, n_classes, feature_weights, effort.trees * config.trees, depth, seed)
        ensemble = ensemble._replace(trees=trees, tree_share=tree_share, sure_lead=effort.sure_lead)
    if is_warm or not config.priors:
        return ensemble
    prior_weight = config.prior_weight * n_dabs**config.prior_growth / (1 + (n_dabs / _HALF_PRIOR_DABS) ** 3)
    priors = _class_priors(ensemble.scores(sample.unlabelled))
    bias = prior_weight * np.log(priors) / SHARPNESS
    return ensemble._replace(bias=(bias - bias.mean()).astype(np.float32))


def _reweighted(sample: Sample, config: PyramidConfig) -> Cells:
    """If the number of dabs is stated, each class counts as that many."""
    labelled = sample.labelled
    if not config.dabs:
        return labelled
    gain = config.dabs / np.bincount(labelled.classes, labelled.weights)
    return labelled._replace(weights=(labelled.weights * gain[labelled.classes]).astype(np.float32))


def _class_priors(scores: np.ndarray) -> np.ndarray:
    return (softmax(scores).sum(axis=0) + 1) / (len(scores) + scores.shape[1])
