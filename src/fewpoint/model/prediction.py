"""What a model says of some points."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fewpoint.ops.simd import kernel

UNFAMILIAR = 0.5  # a familiarity under this lowers the confidence, and is counted in reports


class Detail(IntEnum):
    """How much is asked for. Each gives all that those before it give, and takes longer."""

    LABELS = 0
    ROUGH_FAMILIARITY = 1  # judged a few metres at a time, which is enough to count the unfamiliar points
    ROUGH_CONFIDENCE = 2  # from that, which is enough to draw it
    CONFIDENCE = 3
    PROBABILITIES = 4


class Prediction(NamedTuple):
    """Arrays with a row for each point. Those beyond the detail that was asked for are None."""

    best: np.ndarray  # uint8: the likeliest class, numbered from 0. It means nothing for a stray.
    noise: np.ndarray  # uint8: 0, or the ASPRS class of a stray
    familiarity: np.ndarray | None = None  # also None if the method cannot tell
    confidence: np.ndarray | None = None
    probabilities: np.ndarray | None = None

    @classmethod
    def blank(cls, n_points: int, n_classes: int, detail: Detail, with_familiarity: bool) -> "Prediction":
        """For points of which nothing is known."""
        wants_familiarity = with_familiarity and detail >= Detail.ROUGH_FAMILIARITY
        wants_probabilities = detail >= Detail.PROBABILITIES
        return cls(
            best=np.zeros(n_points, np.uint8),
            noise=np.zeros(n_points, np.uint8),
            familiarity=np.zeros(n_points, np.float32) if wants_familiarity else None,
            confidence=np.zeros(n_points, np.float32) if detail >= Detail.ROUGH_CONFIDENCE else None,
            probabilities=np.full((n_points, n_classes), 1 / n_classes, np.float32) if wants_probabilities else None,
        )

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray, familiarity: np.ndarray | None) -> "Prediction":
        """Where the model has seen nothing alike, its probabilities are drawn towards a guess among equals."""
        best = np.empty(len(probabilities), np.uint8)
        confidence = np.empty(len(probabilities), np.float32)
        belief = np.ones(len(best), np.float32) if familiarity is None else np.minimum(familiarity / UNFAMILIAR, 1)
        _decide(probabilities, np.maximum(belief, np.float32(0.01)), best, confidence)
        return cls(best, np.zeros(len(best), np.uint8), familiarity, confidence, probabilities)

    def take(self, rows: np.ndarray) -> "Prediction":
        best, noise, *others = (None if values is None else np.take(values, rows, axis=0) for values in self)
        return Prediction(best, noise, *others)  # type: ignore[arg-type]

    def put(self, rows: np.ndarray | slice, other: "Prediction") -> None:
        """Overwrite some rows with another prediction's."""
        for own, theirs in zip(self, other, strict=True):
            if own is not None:
                own[rows] = theirs

    def settle(self, rows: np.ndarray, classes: np.ndarray) -> None:
        """Make some rows certain, since their points are labelled. A class of -1 is one that the model lacks."""
        known = classes >= 0
        self.best[rows[known]] = classes[known]
        self.noise[rows] = 0
        if self.confidence is not None:
            self.confidence[rows] = 1
        if self.probabilities is not None:
            self.probabilities[rows[known]] = 0
            self.probabilities[rows[known], classes[known]] = 1


@kernel
def _decide(probabilities: np.ndarray, belief: np.ndarray, best: np.ndarray, confidence: np.ndarray) -> None:
    guess = np.float32(1 / probabilities.shape[1])
    for row in range(len(best)):
        leader = 0
        for column in range(1, probabilities.shape[1]):
            leader = column if probabilities[row, column] > probabilities[row, leader] else leader
        if belief[row] < 1:
            for column in range(probabilities.shape[1]):
                probabilities[row, column] = guess + belief[row] * (probabilities[row, column] - guess)
        best[row] = leader
        confidence[row] = probabilities[row, leader]
