"""From a painting to its model. Each fit's anchors are kept on disk, so a restart needs only the last fit."""

import dataclasses
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.model.model import Model
from fewpoint.pipeline.painting.examples import Arrays, Examples, remembered
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.strokes import Step
from fewpoint.pipeline.painting.survey import find_sorted

_KEPT_FITS = 8


class Taught(NamedTuple):
    model: Model
    numbers: np.ndarray  # of the model's classes, in its order


class _Fit(NamedTuple):
    classifier: PyramidClassifier
    numbers: np.ndarray  # rising


class Teacher:
    def __init__(self, examples: Examples, cache: Path) -> None:
        self.examples = examples
        self.survey = examples.survey
        self._start = self.survey.model
        self._extractor = self._start.method.extractor
        self._folder = cache
        self._fits, self._models = Cache(_KEPT_FITS), Cache(_KEPT_FITS)
        self._lock = threading.Lock()

    def teach(self, painting: Painting) -> Taught | None:
        """None until two classes have examples."""
        with self._lock:
            return self._models.get((painting.key, *painting.names.items()), 1, lambda: self._model(painting))

    def _model(self, painting: Painting) -> Taught | None:
        fit = self._fit(painting.step)
        if fit is None:
            return None
        classes = [painting.classes[number] for number in fit.numbers.tolist()]
        order = np.argsort([each.code for each in classes])
        classifier = fit.classifier.with_leanings(np.array([each.bias for each in classes]))
        start, stated = self._start, self.survey.policy.stated
        counts = painting.painted_counts() + painting.gathered(self.survey.own_counts)
        counts += painting.gathered(dict(zip(start.classes.tolist(), start.class_counts.tolist(), strict=True)))
        profiles = start.profiles
        if self.examples.sparseness and painting.step.previous:  # then this survey's spacing is that of an example too
            profiles = [*profiles, profiles[0]._replace(spacing=self.survey.tiles[0].conditions.spacing.even)]
        model = dataclasses.replace(
            start,
            method=start.method._replace(classifier=classifier.with_reordered_classes(np.argsort(order))),
            classes=np.array([classes[place].code for place in order]),
            class_counts=np.array([counts[number] for number in fit.numbers[order].tolist()]),
            class_names=painting.names,
            profiles=profiles,
            unlabelled_codes=None if stated is None else list(stated),
        )
        return Taught(model, fit.numbers[order])

    def _fit(self, step: Step) -> _Fit | None:
        return self._fits.get(step.key, 1, lambda: self._fit_anew(step))

    def _fit_anew(self, step: Step) -> _Fit | None:
        start = self._start
        has_start = len(start.classes) > 0
        if has_start and not step.previous and step.base.sources == {code: code for code in start.classes.tolist()}:
            return _Fit(start.adviser("labelling"), start.classes)
        strokes = step.all_strokes()
        spots = self.examples.spots(strokes, step.base)
        numbers = np.unique(spots.classes)
        if len(numbers) < 2:
            return None
        unlabelled = self.examples.unlabelled(strokes)
        scaling = start.adviser("labelling").scaling if has_start else Scaling.of(unlabelled)
        classifier = PyramidClassifier(start.method.config, start.recipe.seed)
        classifier.adopt_features(self._extractor.feature_names, self._extractor.attributes)
        if anchors := self._anchors_before(step):
            places, is_known = find_sorted(numbers, anchors.classes)
            classifier.earlier_anchors = anchors._replace(classes=places).select(is_known)
        classifier.fit_sample(scaling, spots.sample(unlabelled, scaling))
        return _Fit(classifier, numbers)

    def _anchors_before(self, step: Step) -> Cells | None:
        """With the numbers of their classes. Steps that were never fitted are fitted now, the earliest first."""
        unfitted = []
        earlier = step.previous
        while earlier is not None and not (self._folder / f"anchors-{earlier.key}").exists():
            unfitted.append(earlier)
            earlier = earlier.previous
        for each in reversed(unfitted):
            self._anchors_after(each)
        return self._anchors_after(step.previous) if step.previous else None

    def _anchors_after(self, step: Step) -> Cells | None:
        def find() -> Arrays:
            is_doubted = step.base.relabelled and not step.previous  # then it must not hold the next fit back
            if is_doubted or (fit := self._fit(step)) is None:
                return {}
            anchors = fit.classifier.anchors()
            return anchors._replace(classes=fit.numbers[anchors.classes])._asdict()

        arrays = remembered(self._folder / f"anchors-{step.key}", find)
        return Cells(**arrays) if arrays else None
