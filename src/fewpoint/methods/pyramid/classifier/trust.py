"""How far to trust each class: an estimate of its IoU, and the range that the real one is likely to lie in.

Held-out labels mislead: a few patches prove little, and corrections are the hardest spots of all. So the estimate
starts from the IoU that the probabilities of the unlabelled cells imply, and corrects that by constants which were
fitted to the real IoUs of many sites. `benchmarks/sites.py trust` fits them again.
"""

from typing import NamedTuple

import numpy as np

from fewpoint.labels import metrics
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.classifier.ridge import leaders
from fewpoint.methods.pyramid.classifier.smoothing import softmax

# What each column of `read_signs` adds to the log odds of the IoU.
_WEIGHTS = np.array([0.4, 1.02, -3.61, 1.98, 0.45])
# The range, in log odds. Little is known of a class that few cells of the sample have, and it may be far better.
_BELOW, _ABOVE, _ABOVE_IF_RARE = 1.05, 0.55, 8
_SHARP, _SOFT = 1.5, 0.75  # times the scores. A little doubt on many cells must not sink a rare class.
_LEAST_IOU, _MOST_IOU = 0.03, 0.99


class Trust(NamedTuple):
    patches: int  # separate labelled spots of the class
    iou: float | None  # in percent; None with only one patch, which shows too little of a class
    range: tuple[float, float] | None  # the real IoU is between these about four times in five


def estimate_trust(classifier: PyramidClassifier) -> list[Trust]:
    """For each class."""
    signs, n_cells = read_signs(classifier)
    middle = signs @ _WEIGHTS
    high = middle + _ABOVE + _ABOVE_IF_RARE / np.sqrt(n_cells + 1)
    estimates = []
    for code, (iou, *ends) in enumerate(_as_percent(np.c_[middle, middle - _BELOW, high]).tolist()):
        patches = len(np.unique(classifier.sample.patches[classifier.sample.labelled.classes == code]))
        estimates.append(Trust(patches, iou, (ends[0], ends[1])) if patches > 1 else Trust(patches, None, None))
    return estimates


def read_signs(classifier: PyramidClassifier) -> tuple[np.ndarray, np.ndarray]:
    """Classes x 5 signs, and each class's number of unlabelled cells.

    After a constant come the implied IoU's log odds, how easy the whole scene is, the mean lead of the class's cells,
    and whether the start was warm.
    """
    sample = classifier.sample
    scores = classifier.ensemble(classifier.own_context).scores(sample.unlabelled)
    guess, lead = leaders(scores)
    is_guess = np.eye(sample.n_classes)[guess]

    def implied_iou(sharpening: float) -> np.ndarray:
        return np.nan_to_num(metrics.iou(*metrics.overlaps(softmax(sharpening * scores).T @ is_guess))) / 100

    mean_lead = lead @ is_guess / (1 + is_guess.sum(axis=0))
    signs = 1, _log_odds(implied_iou(_SHARP)), implied_iou(_SOFT).mean(), mean_lead, len(sample.anchors.classes) > 0
    return np.column_stack(np.broadcast_arrays(*signs)), is_guess.sum(axis=0)


def _log_odds(iou: np.ndarray) -> np.ndarray:
    iou = np.clip(iou, _LEAST_IOU, _MOST_IOU)
    return np.log(iou / (1 - iou))


def _as_percent(log_odds: np.ndarray) -> np.ndarray:
    return 100 / (1 + np.exp(-log_odds))
