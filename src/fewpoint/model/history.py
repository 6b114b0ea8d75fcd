"""A warm start: each fit is held steady by what the fit before it was sure of.

So a model depends on the order in which its labels came. Each label remembers the step that brought it. When one is
removed or changed, the steps from there on are fitted again without it, and it leaves no trace.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from fewpoint.cloud import UNLABELLED
from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.model.model import Model

Labels = Mapping[Hashable, np.ndarray]  # each example's codes, by its fingerprint
Fit = Callable[[Labels, Cells | None], Model]  # from labels, and anchors whose classes are codes

MOST_REPLAYED = 6  # more steps than this are merged, so that erasing an old stroke stays quick
_REMEMBERED = 100  # steps whose anchors are kept


class _Dated(NamedTuple):
    """The labelled points of one example."""

    points: np.ndarray
    codes: np.ndarray
    steps: np.ndarray


class History(NamedTuple):
    """The labels of the last fit, and the anchors of each step that led to it."""

    labels: Mapping[Hashable, _Dated] = {}
    anchors: tuple[Cells | None, ...] = ()  # None for a step that is forgotten, or that had only one class
    setting: Hashable = None  # whatever else the fits depended on

    def refit(self, labels: Labels, setting: Hashable, fit: Fit) -> tuple[Model, "History"]:
        """The model for these labels, which hold two classes or more, and the history that ends with it."""
        dated = {key: self._dated(key, codes) for key, codes in labels.items()}
        steps = np.unique(np.concatenate([np.unique(each.steps) for each in dated.values()]))
        first = min(self._first_spoiled(labels), int(steps[-1]))  # with nothing new, the last step is fitted again
        if setting != self.setting or (first and self.anchors[first - 1] is None):
            first = 0
        dated, last = _renumbered(dated, steps, first)

        anchors = list(self.anchors[:first])
        for step in range(first, last):
            so_far = {key: _up_to(each, step, len(labels[key])) for key, each in dated.items()}
            codes = np.concatenate([each.codes[each.steps <= step] for each in dated.values()])
            can_fit = codes.min() < codes.max()
            anchors.append(_anchors_of(fit(so_far, anchors[-1] if anchors else None)) if can_fit else None)
        model = fit(labels, anchors[-1] if anchors else None)
        anchors.append(_anchors_of(model))
        forgotten = (None,) * (len(anchors) - _REMEMBERED)
        return model, History(dated, (*forgotten, *anchors[-_REMEMBERED:]), setting)

    def _dated(self, key: Hashable, codes: np.ndarray) -> _Dated:
        """A label that is as it was keeps its step. Any other belongs to a new one."""
        points = np.flatnonzero(codes >= 0).astype(np.uint32)
        steps = np.full(len(points), len(self.anchors), np.int32)
        if before := self.labels.get(key):
            stays = codes[before.points] == before.codes
            steps[np.searchsorted(points, before.points[stays])] = before.steps[stays]
        return _Dated(points, codes[points], steps)

    def _first_spoiled(self, labels: Labels) -> int:
        """The first step that had a label which is now removed or changed; or else the new step."""
        first = len(self.anchors)
        for key, before in self.labels.items():
            spoiled = before.steps[labels[key][before.points] != before.codes] if key in labels else before.steps
            first = int(spoiled.min(initial=first))
        return first


def _renumbered(dated: dict[Hashable, _Dated], steps: np.ndarray, first: int) -> tuple[dict[Hashable, _Dated], int]:
    """The steps from `first` on, numbered without gaps and merged to a bounded number; and the last one's number."""
    pending = steps[steps >= first]
    count = min(len(pending), MOST_REPLAYED)
    number = np.arange(steps[-1] + 1, dtype=np.int32)
    number[pending] = first + np.arange(len(pending)) * count // len(pending)
    return {key: each._replace(steps=number[each.steps]) for key, each in dated.items()}, first + count - 1


def _up_to(dated: _Dated, step: int, n_points: int) -> np.ndarray:
    codes = np.full(n_points, UNLABELLED, dated.codes.dtype)
    given = dated.steps <= step
    codes[dated.points[given]] = dated.codes[given]
    return codes


def _anchors_of(model: Model) -> Cells:
    anchors = model.adviser("a warm start").anchors()
    return anchors._replace(classes=model.classes[anchors.classes])
