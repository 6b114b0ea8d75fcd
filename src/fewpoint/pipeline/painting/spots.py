"""The labelled cells that stand for a stroke, or for the files' own classes.

They are drawn once and kept, so that a fit needs no features of the squares that they came from.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint.cloud import UNLABELLED
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.methods.pyramid.classifier.patches import PATCH_CELLS_A_DAB, OwnLabels, find_patches, random_keys
from fewpoint.methods.pyramid.classifier.sample import CELLS_A_DAB, LABELLED_CELLS, Drawn, Sample, lowest, sample_of
from fewpoint.model.model import ExtractedTile
from fewpoint.pipeline.painting.features import batch_of
from fewpoint.pipeline.painting.intake import keys_in_level

_CELLS_A_CLASS = 2400  # the most that are kept of one stroke, or of one class of the files


class Spots(NamedTuple):
    """A `Drawn`, and what else is needed to join it with others or to leave some of it out."""

    priorities: np.ndarray
    classes: np.ndarray  # their numbers
    weights: np.ndarray
    patches: np.ndarray  # the id of a point of each cell's patch
    features: np.ndarray
    dabs: np.ndarray  # each cell's equal share of the dabs of its class
    points: np.ndarray  # the id of a point of each cell

    @classmethod
    def none(cls, n_features: int) -> "Spots":
        numbers, reals = np.zeros(0, np.int64), np.zeros(0)
        return cls(reals, numbers, reals, numbers, np.zeros((0, n_features), np.float32), reals, numbers)

    @classmethod
    def draw(cls, extracted: ExtractedTile, ids: np.ndarray, classes: np.ndarray, seed: int) -> "Spots | None":
        """From a square whose points have those ids, and those classes or -1. A stray teaches nothing."""
        labelled = np.flatnonzero((classes >= 0) & (extracted.noise == 0))
        if extracted.features is None or not len(labelled):
            return None
        batch = batch_of(extracted)
        cells = extracted.features.row_of_point[labelled]
        present, numbers = np.unique(classes[labelled], return_inverse=True)
        own = OwnLabels.of(cells, numbers, len(present))
        patches, weights = find_patches(batch, own)
        point_of_cell = np.zeros(batch.n_cells, np.int64)
        point_of_cell[cells] = ids[labelled]
        points = point_of_cell[own.cells]
        priorities = random_keys(batch.places[own.cells], seed) / weights
        # The features are only the numbers of the cells, until those are chosen.
        every = cls(
            priorities, present[own.classes].astype(np.int64), weights, points[patches], own.cells, weights, points
        )
        drawn = every.thinned()
        return drawn._replace(features=batch.matrix(drawn.features))

    @classmethod
    def of_draft(cls, features: np.ndarray, ids: np.ndarray, level: int) -> "Spots":
        """One patch of class 0, from some points of a square at that level. Each stands for those around it."""
        weights = np.full(len(ids), max(4**level / PATCH_CELLS_A_DAB, 1 / len(ids)))
        classes, patches = np.zeros(len(ids), np.int64), np.full(len(ids), ids[0])
        return cls(keys_in_level(ids, level) / weights, classes, weights, patches, features, weights, ids).thinned()

    @classmethod
    def of_sample(cls, sample: Sample, scaling: Scaling, codes: np.ndarray) -> "Spots":
        """Those that a fitted model kept. They are all drawn again."""
        features, classes, weights = sample.labelled
        priorities = np.random.default_rng(0).uniform(0, CELLS_A_DAB, len(classes))
        weights = weights.astype(np.float64)
        nowhere = np.full(len(classes), UNLABELLED)
        return cls(priorities, codes[classes], weights, -1 - sample.patches, scaling.undo(features), weights, nowhere)

    @classmethod
    def joined(cls, parts: Sequence["Spots"]) -> "Spots":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, rows: np.ndarray) -> "Spots":
        return Spots(*(each[rows] for each in self))

    def thinned(self, quota: int = _CELLS_A_CLASS) -> "Spots":
        """Up to that many cells of each class, in the order of the classes. They take over the dabs of the others."""
        present, groups = np.unique(self.classes, return_inverse=True)
        rows = lowest(self.priorities, groups, np.full(len(present), quota))
        dabs_a_cell = np.bincount(groups, self.dabs) / np.bincount(groups[rows])
        return self.select(rows)._replace(dabs=dabs_a_cell[groups[rows]])

    def lightened(self, most_dabs: float) -> "Spots":
        """The same cells, with no class counting for more than that."""
        _, groups = np.unique(self.classes, return_inverse=True)
        gain = np.minimum(most_dabs / np.bincount(groups, self.dabs), 1)[groups]
        return self._replace(weights=self.weights * gain, dabs=self.dabs * gain)

    def capped(self, most_dabs: float) -> "Spots":
        """As `lightened`, with only the cells that so few dabs need."""
        lighter = self.lightened(most_dabs)
        return lighter._replace(priorities=self.priorities * self.weights / lighter.weights).thinned()

    def sample(self, unlabelled: np.ndarray, scaling: Scaling) -> Sample:
        """With the classes numbered from 0, in their rising order."""
        spots = self.thinned(LABELLED_CELLS // len(np.unique(self.classes)))
        groups = np.unique(spots.classes, return_inverse=True)[1]
        patches = np.unique(spots.patches, return_inverse=True)[1]
        drawn = Drawn(spots.priorities, groups, spots.weights, patches, spots.features)
        return sample_of(drawn, np.bincount(groups, spots.dabs), unlabelled, scaling)
