"""How much each feature counts, before the labels have a say.

With one dab a class the labels cannot tell which features matter, so these weights decide most of the result. They
are the same for all scans: a weight for each kind of column, times one for the table that it is in.
"""

from collections.abc import Collection, Sequence

import numpy as np

from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.schema import FIELD_TABLES, Feature

_OF_COLUMN = {
    **{"scatter": 3, "roughness": 2, "spacing": 2, "span": 4, "axis_ratio": 1.5, "normal_z": 1.25},
    **{"thickness": 0.5, "radius": 0.75, "bulge": 0.5},
    **{"light": 2, "redness": 3, "yellowness": 3, "texture": 1.5},
    **{"intensity": 0.5, "multiple_returns": 1, "not_last_return": 8},
}
_OF_TABLE = {"height": 0.75, "level0": 2, "level1": 0.75, "level3": 0.75, "level4": 0.75, "coarse": 2.5}
_EXCEPTIONS = {Feature("height", "terrain"): 50, Feature("height", "span"): 1}
_OF_NAMED_FIELD = 20  # the user named it, so it matters

# Another object of a class has the same posture and height, but seldom the same colour or surroundings.
_FOR_OBJECTS = {
    **{"normal_z": 6, "verticality": 2, "height": 4, "high3": 6, "level5": 0.4, "level4": 0.6},
    **{"light": 0.5, "redness": 0.15, "yellowness": 0.15, "scatter": 0.5, "spacing": 0.3, "span": 0.25},
}


def feature_weights(config: PyramidConfig, features: Sequence[Feature], attributes: Collection[str]) -> np.ndarray:
    """A weight for each feature. It is 0 for one that is switched off, or that needs another attribute than these."""
    return np.array([_weight(config, each) if _is_used(config, each, attributes) else 0 for each in features], float)


def _is_used(config: PyramidConfig, feature: Feature, attributes: Collection[str]) -> bool:
    if feature.attribute is not None and feature.attribute not in attributes:
        return False
    if feature.table in FIELD_TABLES:
        return True
    is_context = (feature.level or 0) > 1
    is_terrain = feature.column.startswith(("terrain", "top"))
    is_segment = feature.table in ("fine", "coarse")
    switches = (is_context, config.context), (is_terrain, config.terrain), (is_segment, config.segments)
    return all(switched_on for applies, switched_on in switches if applies)


def _weight(config: PyramidConfig, feature: Feature) -> float:
    if feature.table in FIELD_TABLES:
        return _OF_NAMED_FIELD
    if config.emphasis == "even":
        return 1
    weight = _EXCEPTIONS.get(feature, _OF_COLUMN.get(feature.column, 1) * _OF_TABLE.get(feature.table, 1))
    if config.emphasis == "objects":
        weight *= _FOR_OBJECTS.get(feature.column, 1) * _FOR_OBJECTS.get(feature.table, 1)
    return weight
