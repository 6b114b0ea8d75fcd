"""How like the examples a cell is: its distance to the nearest of their cells, against the distance that is usual."""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.classifier.feature_weights import stretch_of
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.methods.pyramid.classifier.sample import Sample
from fewpoint.methods.pyramid.features.extractor import PyramidBatch

_UNLABELLED_REFERENCES, _LABELLED_REFERENCES = 384, 128
_USUAL_QUANTILE = 0.9  # of the distances of the examples' other cells
_HALF_FAMILIAR = 1.33  # times that distance
# Distances count for more in a scan of another density, by the octave, and in one with other attributes.
_DENSITY_PENALTY, _ALIKE_OCTAVES, _FOREIGN_PENALTY = 0.25, 0.5, 1.15
_STEEPNESS = 6
_LEVEL, _ROUGH_LEVEL = 2, 4  # one base cell is judged for each cell of this level
_CELLS_A_JOB = 1024


class Familiarity(NamedTuple):
    scaling: Scaling
    stretch: np.ndarray  # of each scaled feature, so that plain distances count it by its weight
    references: np.ndarray  # stretched cells of the examples
    usual_distance: float

    @classmethod
    def of(cls, scaling: Scaling, sample: Sample, feature_weights: np.ndarray) -> "Familiarity":
        stretch = stretch_of(feature_weights)
        n_references = min(_UNLABELLED_REFERENCES, (len(sample.unlabelled) + 1) // 2)
        labelled = sample.labelled.features[:: len(sample.patches) // _LABELLED_REFERENCES + 1]
        references = np.concatenate([sample.unlabelled[:n_references], labelled]) * stretch
        distances = nearest_distances(sample.unlabelled[n_references:] * stretch, references)
        usual = np.quantile(distances, _USUAL_QUANTILE) if len(distances) else 1.0
        return cls(scaling, stretch, references, max(float(usual), 0.01))

    def __call__(self, batch: PyramidBatch, sparseness: float, is_foreign: bool, rough: bool) -> np.ndarray:
        """From 0 to 1, for each cell of the batch."""
        group = batch.cells_at(_ROUGH_LEVEL if rough else _LEVEL)
        sizes = np.bincount(group)
        middles = np.cumsum(sizes) - (sizes + 1) // 2

        def of_span(span: slice) -> np.ndarray:
            return self.of_rows(batch.matrix(middles[span]), sparseness, is_foreign)

        return np.concatenate(parallel.each(of_span, parallel.spans(len(middles), _CELLS_A_JOB)))[group]

    def of_rows(self, features: np.ndarray, sparseness: float, is_foreign: bool) -> np.ndarray:
        """The same for cells x features."""
        distance = nearest_distances(self.scaling(features) * self.stretch, self.references)
        penalty = (1 + _DENSITY_PENALTY * max(abs(sparseness) - _ALIKE_OCTAVES, 0)) * _FOREIGN_PENALTY**is_foreign
        remoteness = distance * np.float32(penalty / (_HALF_FAMILIAR * self.usual_distance))
        return 1 / (1 + remoteness**_STEEPNESS)


def nearest_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each row to the nearest of the others."""
    closeness = others @ rows.T
    closeness -= np.vecdot(others, others)[:, None] / 2
    return np.sqrt(np.maximum(np.vecdot(rows, rows) - 2 * closeness.max(axis=0), 0))
