"""Planning a new LAS file for a scan from another format.

The scales and the fields' ranges must suit every point, so all chunks are summarised before any is written.
"""

import io
from dataclasses import dataclass
from typing import NamedTuple

import laspy
import numpy as np

from fewpoint._utils import colour
from fewpoint.cloud import COLOUR, LABELS, Cloud, spelling
from fewpoint.errors import warn
from fewpoint.io.formats.las import columns, crs, dimensions, extra_bytes, scaling
from fewpoint.io.formats.las.envelope import Envelope

_PLAIN_FORMAT = 6
_COLOUR_FORMAT = 7
_INFRARED_FORMAT = 8
_FULL = 65535  # of colour and intensity
_USUAL_INTENSITY_RANGES = [(0, 1), (0, 255), (-2048, 2047), (0, _FULL)]  # the third is that of Leica's PTS
_LARGEST_ANGLE = 180
_LARGEST_EXACT_FLOAT = 2**53


@dataclass
class FieldSummary:
    least: float = np.inf  # of the finite values
    greatest: float = -np.inf
    whole: bool = True  # whether those are all whole numbers
    finite: bool = True
    floats: bool = False

    def add(self, values: np.ndarray) -> None:
        if values.dtype.kind == "f":
            self.floats = True
            if not (finite := np.isfinite(values)).all():
                self.finite = False
                values = values[finite]
            self.whole = self.whole and np.array_equal(values, np.rint(values))
        if len(values):
            self.least = min(self.least, values.min().item())
            self.greatest = max(self.greatest, values.max().item())

    def lies_within(self, least: float, greatest: float) -> bool:
        return least <= self.least and self.greatest <= greatest

    def fits(self, dimension: laspy.DimensionInfo) -> bool:
        if dimension.kind == laspy.DimensionKind.FloatingPoint:
            return self.floats or self.lies_within(-_LARGEST_EXACT_FLOAT, _LARGEST_EXACT_FLOAT)
        return self.finite and self.whole and self.lies_within(dimension.min, dimension.max)


class Stretch(NamedTuple):
    """A linear map from a field's values to those of a standard column."""

    zero: float
    gain: float
    reversible: bool  # if not, the field is also kept as it was

    def apply(self, values: np.ndarray, dimension: laspy.DimensionInfo) -> np.ndarray:
        if values.dtype == np.uint8 and self.zero == 0 and self.gain == _FULL / 255:
            return values.astype(np.uint16) * int(self.gain)  # the usual colour, without the cost of floats
        stretched = np.rint((values.astype(np.float64) - self.zero) * self.gain)
        return np.clip(np.nan_to_num(stretched, copy=False), dimension.min, dimension.max).astype(dimension.dtype)


class Conversion:
    """`summarise` each chunk, then `plan`, then `convert` each chunk for the packer."""

    def __init__(self, first: Cloud) -> None:
        self._crs_info = first.crs_info
        self._fields = _match_standard(columns.flattened(first))  # the field for each standard column
        self._summaries = {column: FieldSummary() for column in self._fields}
        self._axes = [scaling.AxisSummary() for _ in "xyz"]
        self._dtypes: dict[str, np.dtype] = {}
        self._colour_votes = np.zeros(len(colour.DEPTHS))
        self._stretches: dict[str, Stretch] = {}
        self._sources: dict[str, str] = {}  # the field for each column of the new file

    def summarise(self, cloud: Cloud) -> Cloud:
        """Returns what `convert` will need of the chunk."""
        cloud = columns.flattened(cloud)
        numbers = Cloud(cloud.xyz)
        for name, values in cloud.fields.items():
            earlier = self._dtypes.get(name, values.dtype)
            if values.dtype.kind in "iubf" and earlier.kind in "iubf":
                self._dtypes[name] = np.promote_types(earlier, values.dtype)
                numbers.fields[name] = values
            else:
                self._dtypes[name] = np.dtype(object)
        finite = cloud.finite()
        for summary, values in zip(self._axes, (cloud.xyz if finite.all() else cloud.xyz[finite]).T, strict=True):
            summary.add(values)
        for column, name in self._fields.items():
            if name in numbers.fields and column != LABELS:
                self._summaries[column].add(numbers.fields[name])
                if column in COLOUR:
                    self._colour_votes += colour.depth_votes([numbers.fields[name]])
        return numbers

    def plan(self) -> tuple[Envelope, dict[str, str]]:
        """The new file's envelope, and the columns to pack."""
        self._fields = {column: name for column, name in self._fields.items() if self._dtypes[name].kind != "O"}
        format_id = self._point_format()
        envelope = self._empty_envelope(format_id)
        extra_names = {name: name for name in self._dtypes}
        for column, dimension in dimensions.standard(format_id).items():
            if (name := self._fields.get(column)) is not None and not self._place(name, dimension):
                del extra_names[name]
            elif name is not None:
                extra_names[name] = columns.ORIGINAL.format(column)
        taken = extra_bytes.standard_names(envelope.header.point_format)
        attributes = columns.new_attributes(extra_names, self._dtypes, taken)
        self._sources |= {attribute.name: name for name, attribute in attributes.items()}
        packed = [*self._sources, "return_number", "number_of_returns"]
        return envelope.with_attributes(list(attributes.values())), {column: column for column in packed}

    def convert(self, cloud: Cloud) -> Cloud:
        """The chunk with the new file's columns for fields."""
        standard = dimensions.standard(_INFRARED_FORMAT)
        converted = Cloud(cloud.xyz)
        for column, name in self._sources.items():
            values = cloud.fields.get(name)
            if values is not None:
                stretch = self._stretches.get(column)
                converted.fields[column] = values if stretch is None else stretch.apply(values, standard[column])
        # LAS wants both, and no return beyond its pulse's count.
        return_number = converted.fields.setdefault("return_number", np.ones(len(cloud), np.uint8))
        converted.fields.setdefault("number_of_returns", return_number)
        return converted

    def _point_format(self) -> int:
        if not all(band in self._fields for band in COLOUR):
            return _PLAIN_FORMAT
        infrared = dimensions.standard(_INFRARED_FORMAT)["nir"]
        return _INFRARED_FORMAT if "nir" in self._fields and self._summaries["nir"].fits(infrared) else _COLOUR_FORMAT

    def _empty_envelope(self, format_id: int) -> Envelope:
        header = laspy.LasHeader(version="1.4", point_format=format_id)
        header.generating_software = "fewpoint"
        header.global_encoding.wkt = True  # which these point formats require
        header.scales, header.offsets = scaling.choose(self._axes, self._crs_info)
        head = io.BytesIO()
        header.write_to(head)
        return Envelope(header, head.getvalue(), crs.as_vlrs(self._crs_info))

    def _place(self, name: str, dimension: laspy.DimensionInfo) -> bool:
        """Gives a field its standard column, if it can have it. Returns whether it needs extra bytes as well."""
        column = dimension.name
        stretch = self._stretch(column, dimension)
        fits = column == LABELS or self._summaries[column].fits(dimension)  # the packer refuses labels that do not
        if stretch is not None or fits:
            self._sources[column] = name
        if stretch is not None:
            self._stretches[column] = stretch
        whole = fits if stretch is None else stretch.reversible
        if not whole:
            fate = "left blank" if stretch is None else "fitted to its range"
            original = columns.ORIGINAL.format(column)
            warn(f"LAS's {column} cannot hold the values of {name!r}: it is {fate}, and they are kept as {original!r}")
        return not whole

    def _stretch(self, column: str, dimension: laspy.DimensionInfo) -> Stretch | None:
        summary = self._summaries[column]
        if column in COLOUR:
            white = colour.depth_of(self._colour_votes)
            if white == _FULL and summary.fits(dimension):
                return None
            # Sixteen bits are finer than any camera, so a colour between two of their steps is no loss.
            return Stretch(0, _FULL / white, reversible=summary.finite and summary.lies_within(0, white))
        if column == "intensity" and not summary.fits(dimension):
            return _intensity_stretch(summary)
        if column == "scan_angle" and self._has_angle_in_degrees():
            return Stretch(0, 1 / dimensions.DEGREES_A_STEP, reversible=summary.finite and summary.whole)
        return None

    def _has_angle_in_degrees(self) -> bool:
        """Other programs give degrees. A table that fewpoint made from LAS 1.4 has the stored steps."""
        made_from_las = self._fields["scan_angle"] == "scan_angle" and "scanner_channel" in self._dtypes
        return not made_from_las and self._summaries["scan_angle"].lies_within(-_LARGEST_ANGLE, _LARGEST_ANGLE)


def _match_standard(cloud: Cloud) -> dict[str, str]:
    fields = columns.match(cloud, dimensions.standard(_INFRARED_FORMAT))
    legacy_angles = [name for name in cloud.fields if spelling(name) == "scananglerank"]
    if legacy_angles:
        fields.setdefault("scan_angle", legacy_angles[0])
    return fields


def _intensity_stretch(summary: FieldSummary) -> Stretch:
    """A usual range is preferred to the values' own, so that the files of one survey stay comparable."""
    if summary.whole and summary.lies_within(0, _FULL):
        return Stretch(0, 1, reversible=False)  # only its missing values do not fit
    for least, greatest in _USUAL_INTENSITY_RANGES:
        if summary.lies_within(least, greatest):
            return Stretch(least, _FULL / (greatest - least), reversible=False)
    return Stretch(summary.least, _FULL / (summary.greatest - summary.least or 1), reversible=False)
