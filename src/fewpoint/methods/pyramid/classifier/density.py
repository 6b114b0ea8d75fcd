"""Preparing for a scan that is sparser or denser than the examples.

Thinning a scan shifts some features and makes others noisy, most of all at the finest levels. So the classifier is made
again, on a sample that is given that shift and that noise, and with less weight on what shifts.
"""

from collections.abc import Sequence

import numpy as np

from fewpoint.methods.pyramid.classifier.sample import Cells, Sample
from fewpoint.methods.pyramid.features.schema import SURROUNDING_TABLES, Feature

# What doubling the spacing does to a column at level 0, in standard deviations. These are medians over real sites.
_SHIFT = {
    **{"radius": 1.3, "spacing": 1.7, "axis_ratio": -0.4, "thickness": 0.25, "texture": 0.3, "span": -0.2},
    **{"column_thickness": 0.4, "occupancy": -0.2},
    **dict.fromkeys(("verticality", "high1", "high2", "high3"), 0.1),
}
_NOISE = {
    **{"axis_ratio": 1.1, "size": 0.8, "verticality": 0.8, "texture": 0.4, "span": 0.4, "top": 0.4},
    **dict.fromkeys(("scatter", "normal_z", "lift", "bulge", "roughness", "radius", "spacing"), 0.6),
    **dict.fromkeys(("thickness", "rise", "terrain_spread"), 0.4),
    **dict.fromkeys(("fill", "column_thickness", "column_scatter", "column_normal_z"), 0.5),
    **dict.fromkeys(("terrain", "terrain3", "terrain5"), 0.1),
}
_OTHER_NOISE = 0.3
_NOISE_SHARE = 0.8  # of that which is added, since the labelled cells are noisy already
_GROWTH = 0.6  # the power of the octaves that both grow by
_FADING, _RADIUS_FADING = 0.7, 0.4  # from one level to the next
_HALF_WEIGHT_SHIFT = 0.22
# Across densities, heights and a cell's own neighbourhood proved a better guide than its segments and wide context.
_TABLE_WEIGHTS = {
    **{"height": 1.4, "level0": 1.2, "level1": 2, "level2": 1.5, "fine": 0.4, "coarse": 0.4},
    **dict.fromkeys(("level3", "level4", "level5", *SURROUNDING_TABLES), 0.6),
}
_MOST_SMOOTHING = 4  # times the usual rounds
_MOST_COPIES, _MOST_CELLS = 3, 3000  # of the labelled cells, each with its own noise


def adapted(
    sample: Sample, weights: np.ndarray, features: Sequence[Feature], sparseness: float, seed: int
) -> tuple[Sample, np.ndarray]:
    """The sample and the feature weights for a scan whose spacing is that many octaves over the examples'."""
    if not sparseness:
        return sample, weights
    growth = abs(sparseness) ** _GROWTH
    shift = np.sign(sparseness) * growth * np.array([_shift(each, sparseness) for each in features])
    noise = (
        _NOISE_SHARE
        * growth
        * np.array([_NOISE.get(each.column, _OTHER_NOISE) * _FADING ** (each.level or 0) for each in features])
    )
    rng = np.random.default_rng(seed)

    def disturbed(cells: np.ndarray) -> np.ndarray:
        return (cells + shift + noise * rng.standard_normal(cells.shape, np.float32)).astype(np.float32)

    def disturbed_copies(cells: Cells, copies: int) -> Cells:
        features, classes, weights = (np.repeat(each, copies, axis=0) for each in cells)
        return Cells(disturbed(features), classes, weights / np.float32(copies))

    copies = int(np.clip(_MOST_CELLS // len(sample.patches), 1, _MOST_COPIES))
    disturbed_sample = Sample(
        labelled=disturbed_copies(sample.labelled, copies),
        patches=np.repeat(sample.patches, copies),
        unlabelled=disturbed(sample.unlabelled),
        anchors=disturbed_copies(sample.anchors, 1),
    )
    table_weights = np.array([_TABLE_WEIGHTS.get(each.table, 1) for each in features])
    return disturbed_sample, weights * table_weights / (1 + (shift / _HALF_WEIGHT_SHIFT) ** 2)


def smoothing_rounds(usual: int, sparseness: float) -> int:
    """In a denser scan a cell's neighbours are nearer, so it takes more rounds to reach as far."""
    return round(usual * np.clip(2.0**-sparseness, 1, _MOST_SMOOTHING))


def _shift(feature: Feature, sparseness: float) -> float:
    if feature.column == "radius":
        # A neighbourhood's radius is the spacing, at each level whose cells are not all filled.
        return _SHIFT["radius"] * _RADIUS_FADING ** ((feature.level or 0) - max(sparseness, 0))
    if feature.column == "axis_ratio" and feature.level is None:  # that of a whole segment
        return 0
    return _SHIFT.get(feature.column, 0) * _FADING ** (feature.level or 0)
