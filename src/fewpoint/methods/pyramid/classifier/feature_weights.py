"""How much each feature counts.

With one dab a class the labels cannot tell which features matter, so fixed weights decide most of the result: one
for each kind of column, times one for the table that it is in. `bimodality` and `relevance` then suit them to a site.
"""

from collections.abc import Collection, Sequence

import numpy as np

from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.schema import FIELD_TABLES, SURROUNDING_TABLES, Feature

_OF_COLUMN = {
    **{"scatter": 3, "roughness": 3, "spacing": 2, "span": 2, "axis_ratio": 1.5, "normal_z": 1.25},
    **{"thickness": 0.5, "radius": 0.75, "bulge": 1},
    **{"light": 2, "redness": 3, "yellowness": 3, "texture": 1.5},
    **{"intensity": 0.7, "multiple_returns": 1, "not_last_return": 5},
}
_OF_TABLE = {"height": 0.75, "level0": 2, "level1": 0.75, "level3": 0.75, "level4": 0.75, "coarse": 2.5}
_EXCEPTIONS = {Feature("height", "terrain"): 50, Feature("height", "span"): 1}
_OF_SURROUNDINGS = {"thickness": 4}
_OF_OTHER_SURROUNDINGS = 2
_OF_NAMED_FIELD = 20  # the user named it, so it matters

# Another object of a class has the same posture and height, but seldom the same colour or surroundings.
_FOR_OBJECTS = {
    **{"normal_z": 6, "verticality": 2, "height": 4, "high3": 6, "level5": 0.4, "level4": 0.6},
    **{"light": 0.5, "redness": 0.15, "yellowness": 0.15, "scatter": 0.5, "spacing": 0.3, "span": 0.25},
    **{"thickness": 0.4, "texture": 0.4},
}

# A few dabs show too little of a class's variance, so this is added: a floor, and a part that more dabs shrink.
_LEAST_VARIANCE, _UNSEEN_VARIANCE = 0.02, 0.3


def feature_weights(config: PyramidConfig, features: Sequence[Feature], attributes: Collection[str]) -> np.ndarray:
    """A weight for each feature. It is 0 for one that is switched off, or that needs another attribute than these."""
    return np.array([_weight(config, each) if _is_used(config, each, attributes) else 0 for each in features], float)


def bimodality(unlabelled: np.ndarray) -> np.ndarray:
    """For each scaled feature, up to 1: one whose values fall into two heaps is likely to part classes.

    This is 1 / (kurtosis - skewness squared), which is 1 for two values and a third for a bell curve.
    """
    centred = unlabelled - unlabelled.mean(axis=0)
    squares = centred * centred
    variance = squares.mean(axis=0) + 1e-3
    kurtosis = (squares * squares).mean(axis=0) / variance**2
    skewness_squared = (squares * centred).mean(axis=0) ** 2 / variance**3
    return 1 / np.maximum(kurtosis - skewness_squared, 1)


def relevance(labelled: Cells, weights: np.ndarray, n_dabs: float) -> np.ndarray:
    """Each feature's Fisher ratio over the weighted mean of all, with the same say for every pair of classes."""
    members = np.split(labelled.features, np.flatnonzero(np.diff(labelled.classes)) + 1)
    means = np.array([each.mean(axis=0) for each in members])
    variances = np.array([each.var(axis=0) for each in members]) + _LEAST_VARIANCE + _UNSEEN_VARIANCE / np.sqrt(n_dabs)
    ratios = (means[:, None] - means) ** 2 / (variances[:, None] + variances)
    return weights.sum() * (ratios / (ratios @ weights + 1e-9)[..., None]).mean(axis=(0, 1)) + 1e-6


def stretch_of(weights: np.ndarray) -> np.ndarray:
    """What to multiply scaled features by, so that plain distances count each by its weight."""
    return np.sqrt(weights / weights.sum(), dtype=np.float32)


def _is_used(config: PyramidConfig, feature: Feature, attributes: Collection[str]) -> bool:
    if feature.attribute is not None and feature.attribute not in attributes:
        return False
    if feature.table in FIELD_TABLES:
        return True
    is_context = (feature.level or 0) > 1
    is_terrain = feature.column.startswith(("terrain", "top"))
    is_segment = feature.table in ("fine", "coarse") or feature.column == "size"
    switches = [
        (is_context, config.context),
        (is_terrain, config.terrain),
        (is_segment, config.segments),
        (feature.table in SURROUNDING_TABLES, config.surroundings),
    ]
    return all(switched_on for applies, switched_on in switches if applies)


def _weight(config: PyramidConfig, feature: Feature) -> float:
    if feature.table in FIELD_TABLES:
        return _OF_NAMED_FIELD
    if config.emphasis == "even":
        return 1
    weight = _EXCEPTIONS.get(feature, _OF_COLUMN.get(feature.column, 1) * _OF_TABLE.get(feature.table, 1))
    if feature.table in SURROUNDING_TABLES:
        weight = _OF_SURROUNDINGS.get(feature.column, _OF_OTHER_SURROUNDINGS)
    if config.emphasis == "objects":
        weight *= _FOR_OBJECTS.get(feature.column, 1) * _FOR_OBJECTS.get(feature.table, 1)
    return weight
