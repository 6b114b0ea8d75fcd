"""The `Classifier` of the default method: sample the examples, fit a regression, score a batch and smooth it."""

import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fewpoint.errors import InputError
from fewpoint.methods.interface import Context, FeatureExtractor, LabelledTile, State, prefixed, section
from fewpoint.methods.pyramid.classifier import density
from fewpoint.methods.pyramid.classifier.familiarity import Familiarity
from fewpoint.methods.pyramid.classifier.feature_weights import feature_weights
from fewpoint.methods.pyramid.classifier.fourier import RandomFourierFeatures, Scaling, score_batch
from fewpoint.methods.pyramid.classifier.ridge import Regression, fit_regression
from fewpoint.methods.pyramid.classifier.sample import Sample, draw_sample
from fewpoint.methods.pyramid.classifier.smoothing import smooth_probabilities
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.methods.pyramid.features.schema import Feature

_MAKING = threading.Lock()  # batches that need the same regression wait for one of them to make it


class RidgeClassifier:
    """It keeps its sample, so it can make another regression for a scan that is not like the examples."""

    def __init__(self, config: PyramidConfig, seed: int) -> None:
        self.config = config
        self.seed = seed
        self._regressions: dict[Context, Regression] = {}
        self._familiarities: dict[Context, Familiarity] = {}

    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        def noting_names() -> Iterator[LabelledTile]:
            for example in examples:
                self._adopt_features(example.features.names, example.features.attributes)
                yield example

        self.scaling, self.sample = draw_sample(noting_names(), n_classes, self.seed)
        self._regressions = {self.own_context: self._fit_regression(self.own_context)}

    def predict_proba(self, batch: PyramidBatch, context: Context) -> np.ndarray:
        regression = self.regression(context)
        scores = score_batch(batch, self.scaling, *regression)
        rounds = density.smoothing_rounds(self.config.smoothing, context.sparseness)
        return smooth_probabilities(scores, batch.graph, rounds)[:, : len(regression.bias)]

    def familiarity(self, batch: PyramidBatch, context: Context, is_foreign: bool, rough: bool) -> np.ndarray:
        """How like the examples each cell is, from 0 to 1."""
        with _MAKING:
            if context not in self._familiarities:
                self._familiarities[context] = Familiarity.of(self.scaling, self.sample, self.weights(context))
        return self._familiarities[context](batch, context.sparseness, is_foreign, rough)

    def weights(self, context: Context) -> np.ndarray:
        """Of each feature. One that did not vary in the examples counts only if none did."""
        weights = feature_weights(self.config, self.features, context.attributes)
        return weights * (self.scaling.gain > 0) + 1e-9 * weights

    def regression(self, context: Context) -> Regression:
        if context not in self._regressions:
            with _MAKING:
                if context not in self._regressions:
                    self._regressions[context] = self._fit_regression(context)
        return self._regressions[context]

    def state(self) -> dict[str, np.ndarray]:
        waves, weights, bias = self.regression(self.own_context)
        state = {"weights": weights, "bias": bias} | prefixed("waves", waves._asdict())
        return state | prefixed("scaling", self.scaling._asdict()) | prefixed("sample", self.sample._asdict())

    def restore(self, state: State, stored_names: Sequence[str], extractor: FeatureExtractor) -> None:
        """Features that came after the model was stored are given no say."""
        names = list(extractor.feature_names)
        if unknown := set(stored_names) - set(names):
            raise InputError(f"the model needs the feature {min(unknown)}, which this fewpoint lacks: upgrade it")
        columns = np.array([names.index(name) for name in stored_names], np.int32)

        def rearranged(stored: np.ndarray) -> np.ndarray:
            present = np.zeros((*stored.shape[:-1], len(names)), stored.dtype)
            present[..., columns] = stored
            return present

        self._adopt_features(names, extractor.attributes)
        self.scaling = Scaling(rearranged(state["scaling.mean"]), rearranged(state["scaling.gain"]))
        sample = Sample(**section(state, "sample"))
        self.sample = sample._replace(labelled=rearranged(sample.labelled), unlabelled=rearranged(sample.unlabelled))
        waves = RandomFourierFeatures(**section(state, "waves"))
        waves = waves._replace(features=columns[waves.features])
        self._regressions = {self.own_context: Regression(waves, state["weights"], state["bias"])}

    def _adopt_features(self, names: Sequence[str], attributes: tuple[str, ...]) -> None:
        self.features = [Feature.named(name) for name in names]
        self.own_context = Context(attributes)

    def _fit_regression(self, context: Context) -> Regression:
        sample, weights = density.adapted(
            self.sample, self.weights(context), self.features, context.sparseness, self.seed
        )
        return fit_regression(sample, weights, self.config, self.seed)
