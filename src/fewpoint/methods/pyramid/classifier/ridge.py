"""Ridge regression on random Fourier features, to scores that are about 1 higher for a cell's class than for others."""

import math
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.classifier.fourier import RandomFourierFeatures
from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.methods.pyramid.config import REFERENCE_WAVES
from fewpoint.ops.cholesky import solve_positive

_MOST_CELLS_A_JOB = 2048


class Regression(NamedTuple):
    waves: RandomFourierFeatures
    weights: np.ndarray  # waves x classes

    def scores(self, scaled: np.ndarray) -> np.ndarray:
        """Samples x classes, from samples x scaled features."""
        return self.waves(scaled).T @ self.weights


class NormalEquations(NamedTuple):
    waves: RandomFourierFeatures
    gram: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, waves: RandomFourierFeatures, cells: Cells, n_classes: int, alpha: float) -> "NormalEquations":
        n_waves = len(waves.phases)
        ridge = np.eye(n_waves, dtype=np.float32) * np.float32(alpha * n_waves / REFERENCE_WAVES)
        return cls(waves, ridge, np.zeros((n_waves, n_classes), np.float32)).plus(cells)

    def plus(self, cells: Cells) -> "NormalEquations":
        """With further cells to learn from."""
        n_classes = self.moments.shape[1]
        targets = np.eye(n_classes, dtype=np.float32) - 1 / n_classes

        def terms(span: slice) -> tuple[np.ndarray, np.ndarray]:
            features, classes, weights = cells.select(span)
            roots = np.sqrt(weights, dtype=np.float32)
            rows = self.waves(features) * roots
            return rows @ rows.T, rows @ (targets[classes] * roots[:, None])

        size = min(math.ceil(len(cells.classes) / 2), _MOST_CELLS_A_JOB)
        parts = parallel.each(terms, parallel.spans(len(cells.classes), max(size, 1)))
        gram = sum((gram for gram, _ in parts), self.gram)
        return self._replace(gram=gram, moments=sum((moments for _, moments in parts), self.moments))

    def solve(self) -> Regression:
        return Regression(self.waves, solve_positive(self.gram, self.moments))


def leaders(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best class, and its lead over the next."""
    second, first = np.sort(scores, axis=1)[:, -2:].T
    return scores.argmax(axis=1), first - second
