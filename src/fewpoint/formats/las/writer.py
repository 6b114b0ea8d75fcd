"""From clouds to a LAS or LAZ file."""

import io
import struct
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from fewpoint import parallel
from fewpoint.cloud import Cloud
from fewpoint.errors import warn
from fewpoint.formats.las.envelope import (
    COMPRESSED,
    EXTENDED_AT,
    LASZIP,
    LAYOUT,
    LAYOUT_AT,
    WAVEFORMS,
    WAVEFORMS_AT,
    Envelope,
    Record,
)
from fewpoint.formats.las.packing import Packer

_BOUNDS_AT, _COUNTS_AT, _WIDE_COUNTS_AT = 179, 107, 247


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    suffix = path.suffix.lower()
    remaining = iter(clouds)
    first = next(remaining)
    packer = Packer(first)
    envelope, point_format = _without_indexes(packer.envelope), packer.envelope.header.point_format
    records, compressor = envelope.records, None
    if suffix == ".laz":
        vlr = lazrs.LazVlr.new_for_compression(point_format.id, point_format.num_extra_bytes)
        records = [*records, Record.new(LASZIP, b"lazrs", vlr.record_data())]
    head = bytearray(envelope.head)
    stream.write(b"".join([head, *(record.pack(False) for record in records), envelope.padding]))
    format_byte = point_format.id | (COMPRESSED if suffix == ".laz" else 0)
    LAYOUT.pack_into(head, LAYOUT_AT, len(head), stream.tell(), len(records), format_byte, point_format.size)
    sink = _Sink(stream)
    if suffix == ".laz":
        compressor = lazrs.ParLasZipCompressor(sink, vlr)
    tally = _Tally(envelope.header)
    try:
        for cloud in chain([first], remaining):
            points = packer.pack(cloud)
            tally.add(points)
            (compressor.compress_many if compressor else stream.write)(points.view(np.uint8).data)
        if compressor:
            compressor.done()
    except lazrs.LazrsError as error:
        raise sink.error or error from None
    if packer.reshaped or tally.count != envelope.header.point_count:
        tally.stamp(head)
    _write_extended(stream, envelope, head)
    stream.seek(0)
    stream.write(head)


def _without_indexes(envelope: Envelope) -> Envelope:
    """Without the records that describe where compressed points lie, which rewriting makes wrong."""
    if any(record.key[0] == b"copc" for record in envelope.records):
        warn("a COPC file comes back without its COPC index, as plain LAS or LAZ")
    records, extended = (
        [record for record in group if record.key != LASZIP and record.key[0] != b"copc"]
        for group in (envelope.records, envelope.extended)
    )
    return replace(envelope, records=records, extended=extended)


def _write_extended(stream: BinaryIO, envelope: Envelope, head: bytearray) -> None:
    start = stream.seek(0, io.SEEK_END)
    if envelope.header.version.minor >= 4:
        struct.pack_into("<QI", head, EXTENDED_AT, start if envelope.extended else 0, len(envelope.extended))
    for record in envelope.extended:
        if record.key == WAVEFORMS:
            struct.pack_into("<Q", head, WAVEFORMS_AT, stream.tell())
        stream.write(record.pack(True))


class _Sink:
    """Remembers why a write failed, such as a full disk, because lazrs reports only that it did."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.error: BaseException | None = None

    def __getattr__(self, name: str) -> object:
        method = getattr(self._stream, name)

        def call(*arguments: object) -> object:
            try:
                return method(*arguments)
            except BaseException as error:
                self.error = error
                raise

        return call


class _Tally:
    """The header's counts and bounds, for when the points are not those that it described."""

    def __init__(self, header: laspy.LasHeader) -> None:
        self.header, self.count = header, 0
        self.returns = np.zeros(16, np.int64)
        self.extremes: list[list[int]] = []

    def add(self, points: np.ndarray) -> None:
        def measure(span: slice) -> tuple[np.ndarray, list[list[int]]]:
            numbers = points["bit_fields"][span] & (15 if self.header.point_format.id > 5 else 7)
            axes = np.array([points[axis][span] for axis in "XYZ"])
            return np.bincount(numbers, minlength=16), [axes.min(axis=1), axes.max(axis=1)]

        self.count += len(points)
        for returns, extremes in parallel.by_span(measure, len(points)):
            self.returns += returns
            self.extremes += extremes

    def stamp(self, head: bytearray) -> None:
        corners = np.array(self.extremes or [[0, 0, 0]]) * self.header.scales + self.header.offsets
        struct.pack_into("<6d", head, _BOUNDS_AT, *np.stack([corners.max(0), corners.min(0)], axis=1).ravel())
        legacy = self.header.point_format.id <= 5 and self.count < 2**32
        struct.pack_into("<6I", head, _COUNTS_AT, *([self.count, *self.returns[1:6]] if legacy else [0] * 6))
        if self.header.version.minor >= 4:
            struct.pack_into("<16Q", head, _WIDE_COUNTS_AT, self.count, *self.returns[1:])
