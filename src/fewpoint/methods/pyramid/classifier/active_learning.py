"""Where to label next: at points that are in doubt, unlike what is labelled, and like many others."""

import numpy as np

from fewpoint.methods.interface import Context, Features
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.classifier.feature_weights import stretch_of
from fewpoint.methods.pyramid.classifier.ridge import leaders

_POINTS_A_TILE = 32_000
_CANDIDATES = 2000
_BALANCE = 0.8  # a rare class counts as much as a common one in the result, so its cells must count for more
_DOUBT_DECAY = 3  # with the lead of the best class


class Pool:
    """A sample of a scan's points, gathered tile by tile, to pick from."""

    def __init__(self, classifier: PyramidClassifier) -> None:
        self._classifier = classifier
        self._rng = np.random.default_rng(classifier.seed)
        self._points: list[np.ndarray] = []
        self._scaled: list[np.ndarray] = []
        self._masses: list[np.ndarray] = []  # the points that each stands for

    def add(self, features: Features, rows: np.ndarray, points: np.ndarray) -> None:
        """Some points of a tile: their rows in its features, and their numbers in the scan."""
        drawn = self._rng.choice(len(points), min(len(points), _POINTS_A_TILE), replace=False)
        self.add_drawn(features.matrix(rows[drawn]), points[drawn], len(points) / len(drawn))

    def add_drawn(self, features: np.ndarray, points: np.ndarray, mass: float) -> None:
        """Points x features, of points that each stand for `mass` others."""
        self._points.append(points)
        self._scaled.append(self._classifier.scaling(features))
        self._masses.append(np.full(len(points), mass))

    def pick(self, context: Context, count: int) -> np.ndarray:
        """The numbers of up to `count` points, best first. Each pick then counts as labelled."""
        if not self._points:
            return np.empty(0, np.int64)
        scaled = np.concatenate(self._scaled)
        masses = np.concatenate(self._masses)
        guess, lead = leaders(self._classifier.ensemble(context).scores(scaled))
        worth = masses * np.bincount(guess, masses)[guess] ** -_BALANCE
        n_candidates = min(len(worth), max(_CANDIDATES, count))
        candidates = self._rng.choice(len(worth), n_candidates, replace=False, p=worth / worth.sum())

        stretch = stretch_of(self._classifier.weights(context))
        labelled = self._classifier.sample.labelled.features * stretch
        doubt = np.exp(-_DOUBT_DECAY * lead[candidates])
        picks = _cover_greedily(scaled[candidates] * stretch, labelled, doubt, min(count, n_candidates))
        return np.concatenate(self._points)[candidates[picks]]


def _cover_greedily(candidates: np.ndarray, labelled: np.ndarray, doubt: np.ndarray, count: int) -> list[int]:
    """Each time, the candidate that most shortens the way from the doubtful ones to something labelled."""
    between = _squared_distances(candidates, candidates)
    gaps = _squared_distances(candidates, labelled).min(axis=1)
    picks: list[int] = []
    for _ in range(count):
        gains = np.maximum(gaps - between, 0) @ doubt
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        gaps = np.minimum(gaps, between[picks[-1]])
    return picks


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Rows x others."""
    return np.maximum(np.vecdot(rows, rows)[:, None] + np.vecdot(others, others) - 2 * rows @ others.T, 0)
