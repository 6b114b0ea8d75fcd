"""Placeholder positions, which scanners and converters give to a return that they missed."""

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.ops.simd import inline, kernel

_NO_DATA = (-999, -9999, -99999, -999999, -9999999, 9999, 99999, 999999, 9999999)
_INTEGER_LIMITS = (-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1, 2**31, 2**32 - 1, 2**32)
_LEAST_SPECIAL = 999
_HUGE = 1e18  # from here on lie the limits of floats and of 64-bit integers
_ROUNDING = 0.006  # a LAS file in centimetres cannot store a placeholder more closely
_EXACT = 1e-6
_MOST_REAL_COPIES = 8  # a mesh may repeat a vertex that really lies at the origin
_SAMPLED_HEIGHTS = 4000
_MOST_SHEET_SHARE, _MOST_ZERO_SHARE = 0.5, 0.06
_MOST_RELIEFS = 20

_ORDINARY, _SUSPECT, _EXACT_PLACEHOLDER, _IMPOSSIBLE = range(4)


def has_position(cloud: Cloud) -> np.ndarray:
    """A mask of the points that are really somewhere.

    The others have a coordinate that is not finite, or a placeholder: 0, 0, 0, a "no data" value such as -9999, or
    the limit of a number type. A real point can have such a value by chance, so one that lies among the rest is kept.
    Any other height counts as "no data" if many points have exactly it, far under or over all the rest.
    """
    special = np.array([*_NO_DATA, *_INTEGER_LIMITS], np.float64)
    limits = getattr(cloud.source, "position_limits", np.full((2, 3), np.nan))
    kinds = np.empty(len(cloud), np.uint8)
    parallel.by_span(lambda span: _classify(cloud.xyz[span], special, limits, kinds[span]), len(cloud))
    if len(cloud) > _SAMPLED_HEIGHTS // 4 and (height := _no_data_height(cloud.xyz, kinds)) is not None:
        kinds[cloud.xyz[:, 2] == height] = _IMPOSSIBLE
    placed = kinds == _ORDINARY
    if placed.all():
        return placed
    suspects = np.flatnonzero(~placed & (kinds != _IMPOSSIBLE))
    real = _lie_among(cloud.xyz[suspects], cloud.xyz[placed])
    exact = kinds[suspects] == _EXACT_PLACEHOLDER
    if exact.sum() > _MOST_REAL_COPIES:
        real &= ~exact
    placed[suspects] = real
    return placed


def _no_data_height(xyz: np.ndarray, kinds: np.ndarray) -> float | None:
    """A height that a minority of the points share exactly, and that lies far from those of the others."""
    step = len(xyz) // _SAMPLED_HEIGHTS + 1
    sample = xyz[::step][kinds[::step] == _ORDINARY]
    if not len(sample):
        return None
    for height in (sample[:, 2].min(), sample[:, 2].max()):
        in_sheet = sample[:, 2] == height
        if 1 < in_sheet.sum() < _MOST_SHEET_SHARE * len(sample):
            others = sample[~in_sheet]
            gap = np.abs(others[:, 2] - height).min()
            sides = np.ptp(others, axis=0)
            # Zero is so usual a placeholder that it may lie nearer, under a scene that is not just one ceiling.
            is_rare_zero = height == 0 and in_sheet.mean() < _MOST_ZERO_SHARE
            if gap > sides.max() or (is_rare_zero and 1 < gap / max(sides[2], _EXACT) < _MOST_RELIEFS):
                return float(height)
    return None


def _lie_among(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which points are no farther from the others' box than it is wide, and in height than it is tall."""
    if not len(others):
        return np.ones(len(points), bool)
    low = np.array([axis.min() for axis in others.T])
    high = np.array([axis.max() for axis in others.T])
    sides = np.maximum(high - low, 1)
    margin = np.array([sides.max(), sides.max(), sides[2]])
    return ((points >= low - margin) & (points <= high + margin)).all(axis=1)


@inline
def _is_one_of(value: float, choices: np.ndarray) -> bool:
    found = False
    for place in range(len(choices)):
        found |= value == choices[place]
    return found


@inline
def _is_special(value: float, special: np.ndarray, is_height: bool) -> bool:
    """A height may have decimals after its nines, as in -9999.9 or -999.25."""
    if is_height and abs(value) >= _LEAST_SPECIAL and _is_one_of(np.trunc(value), special):
        return True
    return abs(value - np.rint(value)) <= _ROUNDING and _is_one_of(np.rint(value), special)


@inline
def _is_plain(xyz: np.ndarray, point: int, axis: int, limits: np.ndarray) -> bool:
    """A quick test, with no branch, that clears nearly every real coordinate."""
    value = xyz[point, axis]
    is_possible = (abs(value) < _HUGE) & ~(value <= limits[0, axis]) & ~(value >= limits[1, axis])
    is_round = abs(value - np.rint(value)) <= _ROUNDING
    return is_possible & ~is_round & ((axis < 2) | (abs(value) < _LEAST_SPECIAL))


@kernel
def _classify(xyz: np.ndarray, special: np.ndarray, limits: np.ndarray, kinds: np.ndarray) -> None:
    for point in range(len(xyz)):
        kind = kinds[point] = _ORDINARY
        if _is_plain(xyz, point, 0, limits) & _is_plain(xyz, point, 1, limits) & _is_plain(xyz, point, 2, limits):
            continue
        size = 0.0
        for axis in range(3):
            value = xyz[point, axis]
            size = max(size, abs(value))
            if not abs(value) < _HUGE or value <= limits[0, axis] or value >= limits[1, axis]:
                kind = _IMPOSSIBLE
            elif _is_special(value, special, axis == 2):
                kind = max(kind, _SUSPECT)
        if kind == _ORDINARY and size <= _ROUNDING:
            kind = _SUSPECT
        x, y, z = xyz[point, 0], xyz[point, 1], xyz[point, 2]
        if kind == _SUSPECT and abs(x - np.rint(x)) + abs(y - x) + abs(z - x) < _EXACT:
            kind = _EXACT_PLACEHOLDER
        kinds[point] = kind
