"""The `Classifier` of the default method: sample the examples, fit an ensemble, score a batch and smooth it."""

import copy
import dataclasses
import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fewpoint.errors import InputError
from fewpoint.methods.interface import Context, FeatureExtractor, LabelledTile, State, prefixed, section
from fewpoint.methods.pyramid.classifier import density
from fewpoint.methods.pyramid.classifier.ensemble import Ensemble, fit_ensemble
from fewpoint.methods.pyramid.classifier.familiarity import Familiarity
from fewpoint.methods.pyramid.classifier.feature_weights import bimodality, feature_weights, stretch_of
from fewpoint.methods.pyramid.classifier.fourier import RandomFourierFeatures, Scaling
from fewpoint.methods.pyramid.classifier.guesses import anchor_cells
from fewpoint.methods.pyramid.classifier.local import follow_labels
from fewpoint.methods.pyramid.classifier.patches import OwnLabels
from fewpoint.methods.pyramid.classifier.ridge import Regression
from fewpoint.methods.pyramid.classifier.sample import Cells, Sample, draw_sample
from fewpoint.methods.pyramid.classifier.smoothing import smooth_probabilities, softmax
from fewpoint.methods.pyramid.classifier.trees import Trees
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.extractor import PyramidBatch, Table
from fewpoint.methods.pyramid.features.schema import Feature

_DRAFT_TREES = 12  # cells that are far apart share few nodes, which makes each tree dear
_MAKING = threading.Lock()  # batches that need the same ensemble wait for one of them to make it


class PyramidClassifier:
    """It keeps its sample, so it can make another ensemble for a scan that is not like the examples."""

    def __init__(self, config: PyramidConfig, seed: int) -> None:
        self.config = config
        self.seed = seed
        self.earlier_anchors: Cells | None = None  # for a warm start: what `anchors` gave after the fit before
        self._ensembles: dict[Context, Ensemble] = {}
        self._familiarities: dict[Context, Familiarity] = {}

    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        def noting_names() -> Iterator[LabelledTile]:
            for example in examples:
                self.adopt_features(example.features.names, example.features.attributes)
                yield example

        scaling, sample = draw_sample(noting_names(), n_classes, self.seed)
        self.fit_sample(scaling, sample)

    def fit_sample(self, scaling: Scaling, sample: Sample) -> None:
        """Learn from a sample that is drawn already, of the features that `adopt_features` named."""
        self.scaling, self.sample = scaling, sample
        self.leanings = np.zeros(sample.n_classes, np.float32)
        self._bimodality = bimodality(self.sample.unlabelled)
        if self.earlier_anchors is not None:
            self.sample = self.sample._replace(anchors=self._anchors_that_hold(self.earlier_anchors))
        self._ensembles = {self.own_context: self._fit_ensemble(self.own_context)}

    def with_leanings(self, leanings: np.ndarray) -> "PyramidClassifier":
        """The classifier that adds these to the scores of its classes, and so gives more or less of each."""
        leaning = copy.copy(self)
        leaning.leanings = leanings.astype(np.float32)
        return leaning

    def with_reordered_classes(self, new_class: np.ndarray) -> "PyramidClassifier":
        """The same classifier, with each class under another number."""
        if (new_class == np.arange(len(new_class))).all():
            return self
        reordered = self.with_merged_classes(new_class)
        reordered._ensembles = {self.own_context: self.ensemble(self.own_context).reordered(new_class)}
        return reordered

    def with_merged_classes(self, new_class: np.ndarray) -> "PyramidClassifier":
        """The classifier that its sample gives when each class is renumbered, and some become one."""
        labelled, patches, unlabelled, anchors = self.sample
        order = np.argsort(new_class[labelled.classes], kind="stable")
        n_parts = np.bincount(new_class)[new_class]  # a merged class must not outweigh the others
        labelled = labelled._replace(weights=(labelled.weights / n_parts[labelled.classes]).astype(np.float32))
        labelled, anchors = (each._replace(classes=new_class[each.classes]) for each in (labelled, anchors))
        merged = copy.copy(self)
        merged.sample = Sample(labelled.select(order), patches[order], unlabelled, anchors)
        merged.leanings = (np.bincount(new_class, self.leanings) / np.bincount(new_class)).astype(np.float32)
        merged._ensembles, merged._familiarities = {}, {}
        return merged

    def anchors(self) -> Cells:
        """The unlabelled cells that this fit is sure of, with their features as the extractor made them."""
        scores = self.ensemble(self.own_context).scores(self.sample.unlabelled)
        weight = self.config.anchor_weight * self.sample.n_dabs**self.config.anchor_growth
        anchors = anchor_cells(self.sample.unlabelled, scores, weight)
        return anchors._replace(features=self.scaling.undo(anchors.features))

    def predict_proba(self, batch: PyramidBatch, context: Context, labels: OwnLabels | None = None) -> np.ndarray:
        """`labels` are those that the batch's own points have."""
        ensemble = self.ensemble(context)
        n_classes = len(ensemble.bias)
        scores = ensemble.score_batch(batch, self.scaling)
        if self.leanings.any():
            scores[:, :n_classes] += self.leanings
        if labels is not None and len(labels.cells) and self.config.local:
            follow_labels(scores, batch, labels, n_classes, self.scaling, stretch_of(self.weights(context)))
        rounds = density.smoothing_rounds(self.config.smoothing, context.sparseness)
        return smooth_probabilities(scores, n_classes, batch.graph, batch.squares, rounds)

    def draft_proba(self, features: np.ndarray, context: Context) -> np.ndarray:
        """For lone cells x features. With no neighbours to agree with, they are rougher than a batch's."""
        ensemble = self.ensemble(context)
        trees = ensemble.trees and ensemble.trees._replace(roots=ensemble.trees.roots[:_DRAFT_TREES])
        scores = ensemble._replace(trees=trees).score_tables([Table.of_rows(features)], self.scaling)
        return softmax(scores[:, : len(self.leanings)] + self.leanings)

    def familiarity(self, context: Context) -> Familiarity:
        """What tells how like the examples cells are."""
        with _MAKING:
            if context not in self._familiarities:
                self._familiarities[context] = Familiarity.of(self.scaling, self.sample, self.weights(context))
        return self._familiarities[context]

    def weights(self, context: Context) -> np.ndarray:
        """Of each feature. One that did not vary in the examples counts only if none did."""
        weights = feature_weights(self.config, self.features, context.attributes)
        if self.config.bimodality:
            weights = weights * self._bimodality
        return weights * (self.scaling.gain > 0) + 1e-9 * weights

    def ensemble(self, context: Context) -> Ensemble:
        if context not in self._ensembles:
            with _MAKING:
                if context not in self._ensembles:
                    self._ensembles[context] = self._fit_ensemble(context)
        return self._ensembles[context]

    def state(self) -> dict[str, np.ndarray]:
        (waves, weights), bias, trees, *blending = self.ensemble(self.own_context)
        labelled, patches, unlabelled, anchors = self.sample
        state = {"weights": weights, "bias": bias, "patches": patches, "unlabelled": unlabelled}
        state["leanings"] = self.leanings
        state["blending"] = np.array(blending, float)
        for prefix, part in ("waves", waves), ("scaling", self.scaling), ("labelled", labelled), ("anchors", anchors):
            state |= prefixed(prefix, part._asdict())
        return state | (prefixed("trees", trees._asdict()) if trees else {})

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

        self.adopt_features(names, extractor.attributes)
        self.scaling = Scaling(rearranged(state["scaling.mean"]), rearranged(state["scaling.gain"]))
        labelled, anchors = (Cells(**section(state, prefix)) for prefix in ("labelled", "anchors"))
        self.sample = Sample(
            labelled._replace(features=rearranged(labelled.features)),
            state["patches"],
            rearranged(state["unlabelled"]),
            anchors._replace(features=rearranged(anchors.features)),
        )
        self.leanings = state["leanings"]
        self._bimodality = bimodality(self.sample.unlabelled)
        waves = RandomFourierFeatures(**section(state, "waves"))
        waves = waves._replace(features=columns[waves.features])
        trees = None
        if stored_trees := section(state, "trees"):
            trees = Trees(**stored_trees)
            trees = trees._replace(features=columns[trees.features].astype(np.uint32))
        regression = Regression(waves, state["weights"])
        self._ensembles = {self.own_context: Ensemble(regression, state["bias"], trees, *state["blending"].tolist())}

    def adopt_features(self, names: Sequence[str], attributes: tuple[str, ...]) -> None:
        self.features = [Feature.named(name) for name in names]
        self.own_context = Context(attributes)

    def _anchors_that_hold(self, earlier: Cells) -> Cells:
        """The earlier fit knew nothing of a class that is new, so it has no say on cells that look like that class."""
        anchors = earlier._replace(features=self.scaling(earlier.features))
        is_new = np.bincount(anchors.classes, minlength=self.sample.n_classes) == 0
        if not is_new.any() or is_new.all():
            return anchors
        quick = dataclasses.replace(self.config, refits=0, trees=0, priors=False)
        afresh = fit_ensemble(self.sample, self.weights(self.own_context), quick, self.seed)
        return anchors.select(~is_new[afresh.scores(anchors.features).argmax(axis=1)])

    def _fit_ensemble(self, context: Context) -> Ensemble:
        sample, weights = density.adapted(
            self.sample, self.weights(context), self.features, context.sparseness, self.seed
        )
        return fit_ensemble(sample, weights, self.config, self.seed)
