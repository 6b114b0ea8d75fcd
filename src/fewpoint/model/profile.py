"""A small statistical picture of a scan, by which a shift in its attributes is noticed and undone.

A tile of forest is darker than a tile of fields, and no fault. So points are first sorted into strata by their place
in the scene, such as on open ground or at the top of something tall. An attribute has shifted only if it has moved the
same way in most strata.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fewpoint._utils.colour import opponent_channels
from fewpoint.cloud import COLOUR
from fewpoint.spatial.attributes import fields_of
from fewpoint.spatial.lattice import Squares
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import keep_lowest
from fewpoint.spatial.voxels import SQUARE

PLAIN_SHIFT = 0.32  # between scans of one site, the most that was seen is 0.27

_POINTS = 6000
_NARROW, _WIDE = 8, 32  # columns, in voxels
_HEIGHT_STEPS = (3, 16)  # voxels from the bottom and from the top of a narrow column
_RAISED = 12  # voxels above the bottom of a wide column, from which a surface is a roof
_ROOF_STRATUM = (len(_HEIGHT_STEPS) + 1) ** 2
_FEWEST_IN_STRATUM = 60
_CURVE_KNOTS = np.r_[0.002, np.linspace(0.02, 0.98, 33), 0.998]

Curve = tuple[list[float], list[float]]  # rising values of a scan, and what they stand for in the examples


class Profile(NamedTuple):
    spacing: float
    strata: np.ndarray  # of some of its points
    values: dict[str, np.ndarray]  # their fields, with colour from 0 to 1

    @classmethod
    def of(cls, overview: Overview, attributes: Collection[str]) -> "Profile":
        names = fields_of(*(name for name in attributes if name != "returns"))
        if not names:
            return cls(overview.spacing.even, np.empty(0, np.uint8), {})
        sample = overview.sample
        points = slice(None, None, len(sample) // _POINTS + 1)
        values = {name: sample[name][points].astype(np.float32) for name in names}
        if "colour" in attributes:
            values |= {band: values[band] / np.float32(overview.white) for band in COLOUR}
        return cls(overview.spacing.even, _strata(overview, points), values)

    def after(self, curves: dict[str, Curve]) -> "Profile":
        """With some fields sent through curves."""
        moved = {name: np.interp(self.values[name], *curve) for name, curve in curves.items()}
        return self._replace(values=self.values | moved)


def shift(scan: Profile, example: Profile, attribute: str, quantile: float = 0.25) -> float:
    """From 0 to 1: the Kolmogorov-Smirnov distance that all but that quantile of the strata show, in one direction.

    It is 0 where fewer than two strata can be compared, since one alone may hold another class.
    """
    strata, weights = _common_strata(scan, example)
    if len(strata) < 2:
        return 0.0
    largest = 0.0
    for own, theirs in zip(_channels(scan, attribute), _channels(example, attribute), strict=True):
        both_ways = np.array([_distances(own[scan.strata == s], theirs[example.strata == s]) for s in strata])
        for distances in both_ways.T:
            order = np.argsort(distances)
            rank = min(int(np.searchsorted(np.cumsum(weights[order]), quantile)), len(order) - 2)
            largest = max(largest, distances[order[rank]])
    return float(largest)


def may_have_shifted(scan: Profile, example: Profile, attribute: str) -> bool:
    """A quick test, without strata, that lets most scans pass."""
    pairs = zip(_channels(scan, attribute), _channels(example, attribute), strict=True)
    return any(max(_distances(own[::4], theirs[::4])) > PLAIN_SHIFT / 2 for own, theirs in pairs)


def matching_curves(scan: Profile, example: Profile, attribute: str) -> dict[str, Curve]:
    """For each field, the rising curve that gives the scan the example's distribution, stratum for stratum."""
    strata, weights = _common_strata(scan, example)

    def quantiles(profile: Profile, name: str) -> np.ndarray:
        weight_of_stratum = np.zeros(_ROOF_STRATUM + 1)
        weight_of_stratum[strata] = weights**2 / np.bincount(profile.strata)[strata]
        known = np.isfinite(profile.values[name])
        point_weights = weight_of_stratum[profile.strata[known]]
        return np.quantile(profile.values[name][known], _CURVE_KNOTS, method="inverted_cdf", weights=point_weights)

    curves = {}
    for name in fields_of(attribute):
        own, knot = np.unique(quantiles(scan, name), return_inverse=True)
        theirs = np.bincount(knot, quantiles(example, name)) / np.bincount(knot)
        curves[name] = own.tolist(), theirs.tolist()
    return curves


def _strata(overview: Overview, points: slice) -> np.ndarray:
    """Of some points of the overview's sample."""
    xyz = overview.sample.xyz
    heights = xyz[:, 2] / overview.voxel
    narrow = overview.lattice.finer(SQUARE // _NARROW).squares(xyz)
    wide = overview.lattice.finer(SQUARE // _WIDE).squares(xyz)
    from_bottom = np.digitize(_above_bottom(heights, narrow, points), _HEIGHT_STEPS)
    from_top = np.digitize(_above_bottom(-heights, narrow, points), _HEIGHT_STEPS)
    on_roof = (from_bottom == 0) & (_above_bottom(heights, wide, points, n_strays=12) > _RAISED)
    return np.where(on_roof, _ROOF_STRATUM, from_bottom * (len(_HEIGHT_STEPS) + 1) + from_top).astype(np.uint8)


def _above_bottom(heights: np.ndarray, columns: Squares, points: slice, n_strays: int = 2) -> np.ndarray:
    """Some points' height above the bottom of their column. The lowest few are passed over, where it has more."""
    lowest = np.full((len(columns.counts), n_strays + 1), np.inf)
    keep_lowest(heights, columns.of_point, lowest)
    bottoms = lowest[np.arange(len(lowest)), np.minimum(n_strays, columns.counts // 8)]
    return heights[points] - bottoms[columns.of_point[points]]


def _common_strata(scan: Profile, example: Profile) -> tuple[np.ndarray, np.ndarray]:
    """The strata that both have enough of, and weights for them that sum to 1."""
    counts = np.array([np.bincount(each.strata, minlength=_ROOF_STRATUM + 1) for each in (scan, example)])
    strata = np.flatnonzero(counts.min(axis=0) >= _FEWEST_IN_STRATUM)
    weights = np.sqrt((counts / counts.sum(axis=1, keepdims=True)).min(axis=0)[strata])
    return strata, weights / weights.sum()


def _channels(profile: Profile, attribute: str) -> tuple[np.ndarray, ...]:
    """A tint shows far more in the differences between the bands than in any one of them."""
    if attribute == "colour":
        return opponent_channels(*(np.clip(profile.values[band], 0, 1) for band in COLOUR))
    return (profile.values[attribute],)


def _distances(own: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """By how much the share of values below some level is greater in the first sample, and in the second."""
    own, theirs = np.sort(own[np.isfinite(own)]), np.sort(theirs[np.isfinite(theirs)])
    if not len(own) or not len(theirs):
        return 0.0, 0.0
    levels = np.append(own[:: len(own) // 32 + 1], theirs[:: len(theirs) // 32 + 1])
    excess = np.searchsorted(own, levels, "right") / len(own) - np.searchsorted(theirs, levels, "right") / len(theirs)
    return max(excess.max(), 0.0), max(-excess.min(), 0.0)
