"""From the columns of E57 scans to a cloud's fields, which every chunk of a file has alike."""

from collections.abc import Iterable, Sequence

import numpy as np

from fewpoint.io.formats.e57 import positions
from fewpoint.io.formats.e57.scans import COLOUR, FULL, Block, Limits, Scan
from fewpoint.io.formats.tabular import Columns

_INVALID_FLAGS = {"intensity": "isIntensityInvalid", "timeStamp": "isTimeStampInvalid"}
_INVALID_FLAGS |= dict.fromkeys(COLOUR, "isColorInvalid")
_FIELD_NAMES = {
    "colorRed": "red",
    "colorGreen": "green",
    "colorBlue": "blue",
    "timeStamp": "gps_time",
    "returnIndex": "return_number",
    "returnCount": "number_of_returns",
}
_WHERE_ABSENT = {"intensity": np.nan, "timeStamp": np.nan, "returnIndex": 0, "returnCount": 1}  # otherwise 0
_UNSTATED_LIMITS = (0.0, 1.0)  # of a scan that gives none, where another does


class Fields:
    """The fields of one file. `measure` all its blocks, and only then `convert` any.

    A field's type, and the range that it is stretched from, can depend on the file's very last point.
    """

    def __init__(self, scans: Sequence[Scan]) -> None:
        self._numbers = {scan.place: number for number, scan in enumerate(scans)}
        self._own_names = {scan.place: _names_of_fields(scan) for scan in scans}
        self._names = list(dict.fromkeys(name for names in self._own_names.values() for name in names))
        self._stretched = {name for scan in scans for name, _ in scan.limits}
        self._limits: dict[tuple[int, str], Limits] = {}  # by a scan's place and a column's name
        self._with_gaps: set[str] = set()  # the stretched fields that some points have no value of
        for scan in scans:
            self._with_gaps |= self._stretched - set(scan.names)
            for name in self._stretched:
                self._limits[scan.place, name] = dict(scan.limits).get(name, _UNSTATED_LIMITS)

    @property
    def columns_to_measure(self) -> set[str]:
        """All that `measure` looks at."""
        return self._stretched | {_INVALID_FLAGS[name] for name in self._stretched}

    def measure(self, blocks: Iterable[Block]) -> None:
        """Where values lie beyond the stated limits, the limits were wrong and give way."""
        for scan, columns in blocks:
            for name in self._stretched & columns.keys():
                values = self._valid(name, columns)
                least, greatest = self._limits[scan.place, name]
                least = np.fmin.reduce(values, initial=least)
                greatest = np.fmax.reduce(values, initial=greatest)
                self._limits[scan.place, name] = least, greatest
                if np.isnan(values).any():
                    self._with_gaps.add(name)

    def convert(self, scan: Scan, columns: Columns, count: int) -> Columns:
        """The fields of a block of `count` points."""
        fields = {}
        for name in self._names:
            if name not in self._own_names[scan.place]:
                values = np.full(count, _WHERE_ABSENT.get(name, 0), np.float64)
            elif name in self._stretched:
                values = _stretch(self._valid(name, columns), self._limits[scan.place, name])
            else:
                values = self._valid(name, columns)
            fields[_FIELD_NAMES.get(name, name)] = self._as_field(name, values)
        fields["point_source_id"] = np.full(count, self._numbers[scan.place]).astype(np.uint16)
        return fields

    def _valid(self, name: str, columns: Columns) -> np.ndarray:
        """A column, changed in place to hold NaN where it has no value."""
        values = columns[name]
        if (flag := _INVALID_FLAGS.get(name)) in columns:
            values[columns[flag] != 0] = np.nan
        if name in self._stretched:
            values[np.isinf(values)] = np.nan
        return values

    def _as_field(self, name: str, values: np.ndarray) -> np.ndarray:
        if name in COLOUR:
            values[np.isnan(values)] = 0  # black, as other programs give a point without colour
        if name in self._stretched:
            needs_nan = name in self._with_gaps and name not in COLOUR
            return values.astype(np.float32 if needs_nan else np.uint16)
        if name == "returnIndex":
            return values + 1  # E57 counts returns from 0
        return values != 0 if name in _INVALID_FLAGS.values() else values


def _names_of_fields(scan: Scan) -> list[str]:
    placing = positions.names_in(scan)
    return [name for name in scan.names if name not in placing]


def _stretch(values: np.ndarray, limits: Limits) -> np.ndarray:
    """To 16 bits, in place."""
    least, greatest = limits
    values -= least
    values *= FULL / (greatest - least)
    return np.rint(values, out=values)
