"""Putting a cloud's coordinates and fields into LAS point records."""

import copy
import io
from dataclasses import replace

import laspy
import numpy as np

from fewpoint import parallel
from fewpoint.cloud import COLOUR, LABELS, Cloud
from fewpoint.errors import InputError, warn
from fewpoint.formats.las.envelope import EXTRA_BYTES, Envelope, LasSource, Record, read_envelope

_DESCRIPTOR_SIZE = 192
_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]  # extra bytes' data types 1 to 10


class Packer:
    """Plans the records from the first piece of a scan, then packs each piece."""

    def __init__(self, first: Cloud) -> None:
        self.native = isinstance(first.source, LasSource)
        self.reshaped = not self.native  # whether the header's bounds and counts have to be made afresh
        envelope = first.source.envelope if self.native else _fresh_envelope(first)
        self.homes: dict[str, str] = {}  # the cloud's field for each dimension
        for dimension in list(envelope.header.point_format.dimensions)[3:]:
            name = first.find(dimension.name)
            name = None if name is None or first[name].dtype == object else name
            if name is not None and (
                self.native or dimension.name in (LABELS, *COLOUR) or _fits(dimension, first[name])
            ):
                self.homes[dimension.name] = name
        self.colour_gain = 1 if self.native or not len(first) else _colour_gain(first)
        self.envelope = self._with_extras(envelope, first)

    def pack(self, cloud: Cloud) -> np.ndarray:
        points = np.zeros(len(cloud), self.envelope.header.point_format.dtype())
        if any(parallel.by_span(lambda span: self._pack(cloud.select(span), points[span]), len(cloud))):
            warn("LAS has no way to store a point without a position, so those are put at the offset and withheld")
        return points

    def _pack(self, cloud: Cloud, points: np.ndarray) -> bool:
        """Returns whether a point had no position."""
        header = self.envelope.header
        if self.native:
            before = cloud.source.points
            _as_bytes(points)[:, : before.itemsize] = _as_bytes(np.ascontiguousarray(before))
        elif "number_of_returns" not in self.homes:
            points["bit_fields"] = 0x11  # return 1 of 1
        lost = ~cloud.finite()
        self._pack_positions(cloud, lost, points)
        record = laspy.ScaleAwarePointRecord(points, header.point_format, header.scales, header.offsets)
        for home, name in self.homes.items():
            values = cloud.fields.get(name)
            if values is None or (self.native and _is_view(values, cloud.source.points, home)):
                continue
            if home in COLOUR and not self.native:
                values = np.rint(np.nan_to_num(values) * np.float64(self.colour_gain))
            elif home == LABELS:
                values = np.fmax(values, 0)  # LAS has no negative class, and 0 is "never classified"
            if not np.array_equal(record[home], values):
                self._check(home, values)
                record[home] = (
                    values
                    if header.point_format.dimension_by_name(home).kind.name != "BitField"
                    else values.astype(np.uint8)
                )
        if lost.any():
            record["withheld"] = np.asarray(record["withheld"]) | lost
        return bool(lost.any())

    def _pack_positions(self, cloud: Cloud, lost: np.ndarray, points: np.ndarray) -> None:
        header = self.envelope.header
        for axis, name in enumerate("XYZ"):
            scale, offset, values = header.scales[axis], header.offsets[axis], cloud.xyz[:, axis]
            if self.native and np.array_equal(points[name] * scale + offset, values):
                continue
            steps = np.where(lost, 0, np.rint((values - offset) / scale))
            if not (np.abs(steps) < 2**31).all():
                raise InputError(
                    f"a point's {name.lower()} does not fit a LAS file with scale {scale:g} and offset {offset:g}"
                )
            points[name], self.reshaped = steps, True

    def _check(self, home: str, values: np.ndarray) -> None:
        point_format = self.envelope.header.point_format
        dimension = point_format.dimension_by_name(home)
        if not _fits(dimension, values):
            outside = values[(values < dimension.min) | (values > dimension.max)]
            what = f"{'class' if home == LABELS else 'value'} {outside.flat[0]:g}" if outside.size else "fractions"
            limits = f"{dimension.min} to {dimension.max}"
            raise InputError(f"{home} in LAS point format {point_format.id} holds {limits}, so not {what}")

    def _with_extras(self, envelope: Envelope, first: Cloud) -> Envelope:
        """Each field that the point format lacks becomes extra bytes, after any that are there."""
        header, described = copy.deepcopy(envelope.header), envelope.data(EXTRA_BYTES) or b""
        extras = list(header.point_format.extra_dimensions)
        added = b""
        for name, values in first.fields.items():
            if name in self.homes.values():
                continue
            kind = "u1" if values.dtype == bool else values.dtype.str[1:]
            if kind not in _TYPES or values.ndim != 1:
                warn(f"LAS cannot hold the field {name!r}, so it is left out")
                continue
            home = name.encode()[:28].decode(errors="ignore") if len(name.encode()) > 32 else name
            while home in header.point_format.dimension_names or home in header.point_format.dtype().names:
                home += "_"
            header.point_format.add_extra_dimension(laspy.ExtraBytesParams(home, kind))
            added += _descriptor(home, _TYPES.index(kind) + 1, 0)
            self.homes[home] = name
        if not added:
            return envelope
        described = described[: len(extras) * _DESCRIPTOR_SIZE]
        for extra in extras[len(described) // _DESCRIPTOR_SIZE :]:  # bytes that the file carried without naming them
            described += _descriptor(extra.name, 0, extra.num_bits // 8)
        others = [record for record in envelope.records if record.key != EXTRA_BYTES]
        return replace(
            envelope, header=header, records=[*others, Record.new(EXTRA_BYTES, b"Extra bytes", described + added)]
        )


def _fresh_envelope(first: Cloud) -> Envelope:
    header = laspy.LasHeader(version="1.4", point_format=7 if all(band in first for band in COLOUR) else 6)
    header.generating_software = "fewpoint"
    header.global_encoding.wkt = True  # which these point formats require
    if (corners := first.bounds()) is not None:
        header.offsets = np.rint(corners.mean(axis=0))
        # The finest power of ten that leaves room for a hundred times these points' reach.
        header.scales = np.full(
            3, 10 ** np.ceil(np.log10(max(np.abs(corners - header.offsets).max(), 1) * 100 / 2**31))
        )
    with io.BytesIO() as stream:
        header.write_to(stream)
        return read_envelope(stream)


def _descriptor(name: str, data_type: int, options: int) -> bytes:
    return bytes([0, 0, data_type, options]) + name.encode().ljust(_DESCRIPTOR_SIZE - 4, b"\0")


def _colour_gain(cloud: Cloud) -> float:
    return 65535 / cloud.white() if all(band in cloud for band in COLOUR) else 1


def _fits(dimension: laspy.DimensionInfo, values: np.ndarray) -> bool:
    if values.dtype.kind not in "iubf" or values.ndim != (1 if dimension.num_elements == 1 else 2):
        return False
    if dimension.kind.name == "FloatingPoint" or dimension.scales is not None or not values.size:
        return True
    whole = values.dtype.kind != "f" or np.array_equal(values, np.rint(values))
    return bool(whole and dimension.min <= values.min().item() and values.max().item() <= dimension.max)


def _as_bytes(points: np.ndarray) -> np.ndarray:
    return points.view(np.uint8).reshape(len(points), points.itemsize)


def _is_view(values: np.ndarray, points: np.ndarray, name: str) -> bool:
    """Whether a field is still the very column of the records that it was read from."""
    return name in (points.dtype.names or ()) and values.__array_interface__ == points[name].__array_interface__
