"""Choosing the scale and offset of each axis of a new LAS file, which stores a coordinate as a 32-bit integer."""

from dataclasses import dataclass

import numpy as np

from fewpoint._utils import parallel
from fewpoint.errors import InputError, warn
from fewpoint.io.coordinates import CrsInfo

_MOST_STEPS = 2**31 - 2  # on either side of the offset
_MOST_DECIMALS = 12
_USUAL_METRES = 1e-3  # no coarser step is chosen without need, even for whole numbers
_NEGLIGIBLE_METRES = 1e-6  # numbers of unlimited precision are rounded to this step without a note
_COARSEST_METRES = 1e-4  # a step that drops digits is never coarser than this, which is finer than scanners measure
_METRES_A_DEGREE = 111_320

_SAMPLE_POINTS = 1000
_FLOAT_ERROR = 4 * float(np.finfo(np.float64).eps)  # as a share of the largest value
_MOST_ERROR_IN_STEPS = 0.05  # with more, any number would pass for a whole count of steps


@dataclass
class AxisSummary:
    """What the values on one axis need, gathered chunk by chunk."""

    least: float = np.inf
    greatest: float = -np.inf
    decimals: int | None = 0  # that give every value exactly; None if they have no such last digit
    float32_step: float = np.inf  # between the values, if they were stored as 32-bit floats, and otherwise 0

    def add(self, values: np.ndarray) -> None:
        """The values are finite."""
        if not len(values):
            return
        values = np.ascontiguousarray(values)  # NumPy is far quicker on a column of its own
        self.least = min(self.least, float(values.min()))
        self.greatest = max(self.greatest, float(values.max()))
        sample = values[:: len(values) // _SAMPLE_POINTS + 1]
        self.float32_step = min(self.float32_step, _float32_step(sample))
        if self.decimals is not None:
            error = _FLOAT_ERROR * max(-self.least, self.greatest)
            self.decimals = _count_decimals(values, sample, self.decimals, error)


def choose(axes: list[AxisSummary], crs_info: CrsInfo | None) -> tuple[np.ndarray, np.ndarray]:
    """The scales and the offsets that move no point by more than its source's precision."""
    across = up = 1.0
    if crs_info is not None:
        across = _METRES_A_DEGREE if crs_info.kind == "geographic" else crs_info.across
        up = crs_info.up
    chosen = [_choose_axis(*each) for each in zip("xyz", axes, [across, across, up], strict=True)]
    scales, offsets = np.array(chosen).T
    return scales, offsets


def _choose_axis(name: str, axis: AxisSummary, metres_a_unit: float) -> tuple[float, float]:
    usual_decimals = round(np.log10(metres_a_unit / _USUAL_METRES))
    if axis.least > axis.greatest:  # no point has a position
        return 10.0**-usual_decimals, 0.0
    decimals = _MOST_DECIMALS if axis.decimals is None else max(axis.decimals, usual_decimals)
    while (offset := _offset_that_fits(axis, decimals)) is None and decimals > 0:
        decimals -= 1
    scale = float(f"1e{-decimals}")

    exact = axis.decimals is not None and decimals >= axis.decimals
    if offset is not None and (exact or scale <= axis.float32_step):
        return scale, offset
    metres = float(f"{scale * metres_a_unit:.0e}")  # to one digit, so that a degree counts as 100 km
    if offset is None or metres > _COARSEST_METRES:
        raise InputError(
            f"{name} runs from {axis.least:.10g} to {axis.greatest:.10g}, too far for LAS to hold without moving "
            "points: remove any strays, such as points at 0, 0, 0, or write PLY or CSV"
        )
    if metres > _NEGLIGIBLE_METRES or axis.decimals is not None:
        warn(f"{name} has more digits than LAS can hold over this extent, so it is rounded to steps of {scale:g}")
    return scale, offset


def _offset_that_fits(axis: AxisSummary, decimals: int) -> float | None:
    """A whole number if possible. It is a multiple of the scale, so values with these decimals stay exact."""
    middle = axis.least / 2 + axis.greatest / 2
    for offset in (round(middle, 0), round(middle, decimals)):
        if max(axis.greatest - offset, offset - axis.least) <= _MOST_STEPS / 10.0**decimals:
            return offset
    return None


def _count_decimals(values: np.ndarray, sample: np.ndarray, at_least: int, error: float) -> int | None:
    for decimals in range(at_least, _MOST_DECIMALS + 1):
        if error * 10.0**decimals > _MOST_ERROR_IN_STEPS:
            break
        if _has_decimals(sample, decimals, error) and _has_decimals(values, decimals, error):
            return decimals
    return None


def _has_decimals(values: np.ndarray, decimals: int, error: float) -> bool:
    def check(span: slice) -> bool:
        steps = values[span] * 10.0**decimals
        steps -= np.rint(steps)
        return bool(np.abs(steps, out=steps).max() <= error * 10.0**decimals)

    return all(parallel.by_span(check, len(values)))


def _float32_step(sample: np.ndarray) -> float:
    sizes = np.abs(sample[sample != 0])
    if not len(sizes):
        return np.inf
    with np.errstate(over="ignore"):
        narrowed = sizes.astype(np.float32)
        return float(np.spacing(np.median(narrowed))) if np.array_equal(narrowed, sizes) else 0.0
