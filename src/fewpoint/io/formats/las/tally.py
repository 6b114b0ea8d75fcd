"""The header's counts and bounds, for when the points are not those that it described."""

from typing import NamedTuple

import laspy
import numpy as np

from fewpoint._utils import parallel
from fewpoint.io.formats.las import dimensions
from fewpoint.io.formats.las import header as fields

_RETURN_NUMBERS = 16  # with 0, which is not counted
_LEGACY_RETURNS = 5


class Totals(NamedTuple):
    """A tally as plain data."""

    by_return: list[int]
    extremes: list[list[int]]  # stored x, y and z, among which are the least and the greatest of each

    @property
    def n_points(self) -> int:
        return sum(self.by_return)


class Tally:
    def __init__(self, header: laspy.LasHeader) -> None:
        self.count = 0
        self._header = header
        self._by_return = np.zeros(_RETURN_NUMBERS, np.int64)
        self._extremes: list[np.ndarray] = []

    @property
    def totals(self) -> Totals:
        return Totals(self._by_return.tolist(), [each.tolist() for each in self._extremes])

    def add_totals(self, totals: Totals) -> None:
        self.count += totals.n_points
        self._by_return += totals.by_return
        self._extremes += map(np.array, totals.extremes)

    def add(self, points: np.ndarray) -> None:
        return_number = dimensions.bit_fields(self._header.point_format.id)["return_number"]

        def measure(span: slice) -> tuple[np.ndarray, list[np.ndarray]]:
            numbers = points[return_number.byte][span] & return_number.mask
            steps = np.array([points[axis][span] for axis in "XYZ"])
            return np.bincount(numbers, minlength=_RETURN_NUMBERS), [steps.min(axis=1), steps.max(axis=1)]

        self.count += len(points)
        for by_return, extremes in parallel.by_span(measure, len(points)):
            self._by_return += by_return
            self._extremes += extremes

    def stamp(self, head: bytearray) -> None:
        corners = np.array(self._extremes or [np.zeros(3)]) * self._header.scales + self._header.offsets
        fields.BOUNDS.set(head, *np.stack([corners.max(axis=0), corners.min(axis=0)], axis=1).ravel())
        fields.set_count(head, self.count)
        by_return = self._by_return[1:].tolist()
        legacy = by_return if fields.has_legacy_counts(head, self.count) else [0] * _LEGACY_RETURNS
        fields.LEGACY_COUNTS_BY_RETURN.set(head, *legacy[:_LEGACY_RETURNS])
        if fields.minor_version(head) >= 4:
            fields.WIDE_COUNTS_BY_RETURN.set(head, *by_return)
