"""How far to trust each class: an estimate of its IoU, and the range that the real one is likely to lie in.

Held-out labels mislead: a few patches prove little, and corrections are the hardest spots of all. So the estimate
starts from the IoU that the probabilities of the unlabelled cells imply, and corrects that by constants which were
fitted to the real IoUs of many sites. `benchmarks/sites.py trust` fits them again.
"""

from typing import NamedTuple

import numpy as np

from fewpoint.labels import metrics
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.classifier.smoothing import softmax

# What each column of `read_signs` adds to the log odds of the IoU.
_WEIGHTS = np.array([-0.46, 1.63, -0.94, 7.48, 0.61])
_RANGE = np.array([-1.2, 0.9])  # the log odds by which four real IoUs in five differ from the estimate
_LEAST_IOU, _MOST_IOU = 0.03, 0.99


class Trust(NamedTuple):
    patches: int  # separate labelled spots of the class
    iou: float | None  # in percent; None with only one patch, which shows too little of a class

    @property
    def range(self) -> tuple[float, float] | None:
        """The real IoU is between these about four times in five."""
        if self.iou is None:
            return None
        low, high = _as_percent(_log_odds(np.array(self.iou / 100)) + _RANGE).tolist()
        return low, high


def estimate_trust(classifier: PyramidClassifier) -> list[Trust]:
    """For each class."""
    sample = classifier.sample
    n_patches = [len(np.unique(sample.patches[sample.labelled.classes == code])) for code in range(sample.n_classes)]
    ious = _as_percent(read_signs(classifier) @ _WEIGHTS).tolist()
    return [Trust(count, iou if count > 1 else None) for count, iou in zip(n_patches, ious, strict=True)]


def read_signs(classifier: PyramidClassifier) -> np.ndarray:
    """Classes x 5: one; the log odds of the implied IoU; their mean over the classes; rarity; and a warm start."""
    sample = classifier.sample
    probabilities = softmax(classifier.ensemble(classifier.own_context).scores(sample.unlabelled))
    is_guess = np.eye(sample.n_classes)[probabilities.argmax(axis=1)]
    implied = _log_odds(np.nan_to_num(metrics.iou(*metrics.overlaps(probabilities.T @ is_guess))) / 100)
    rarity = 1 / np.sqrt(1 + is_guess.sum(axis=0))  # a little doubt on many cells weighs too heavily on a rare class
    return np.column_stack(np.broadcast_arrays(1, implied, implied.mean(), rarity, len(sample.anchors.classes) > 0))


def _log_odds(iou: np.ndarray) -> np.ndarray:
    iou = np.clip(iou, _LEAST_IOU, _MOST_IOU)
    return np.log(iou / (1 - iou))


def _as_percent(log_odds: np.ndarray) -> np.ndarray:
    return 100 / (1 + np.exp(-log_odds))
