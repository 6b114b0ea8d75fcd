"""All of a LAS file but its points, kept as bytes.

laspy's writer re-encodes records, resets dates and recomputes the statistics of extra bytes, so it cannot give
a file back unchanged. A file is laid out as: head, VLRs, padding, points, gap, EVLRs, tail.

A blemish that would stop other readers is corrected here, so that no output inherits it.
"""

import copy
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.las import codec, compressed, extra_bytes, stored, vlrs
from fewpoint.io.formats.las import header as fields
from fewpoint.io.formats.las.compressed import CompressedPoints
from fewpoint.io.formats.las.extra_bytes import Attribute
from fewpoint.io.formats.las.stored import StoredPoints
from fewpoint.io.formats.las.vlrs import EXTRA_BYTES, LASZIP, Key, Vlr

ALL_POINTS = slice(0, None)


@dataclass(frozen=True)
class Envelope:
    header: laspy.LasHeader  # its point format has the attributes, as they are stored
    head: bytes  # the public header block
    vlrs: list[Vlr]
    attributes: Sequence[Attribute] = ()
    padding: bytes = b""
    gap: bytes = b""
    gap_start: int = 0  # in the file that it was read from
    evlrs: Sequence[Vlr] = ()
    tail: bytes = b""

    def data(self, key: Key) -> bytes | None:
        return vlrs.find([*self.vlrs, *self.evlrs], key)

    def without(self, key: Key) -> "Envelope":
        return replace(self, vlrs=vlrs.without(self.vlrs, key), evlrs=vlrs.without(self.evlrs, key))

    def with_attributes(self, attributes: Sequence[Attribute]) -> "Envelope":
        """With these extra bytes, described in one place, since many readers look no further than the first."""
        header = copy.copy(self.header)
        # The public setter would describe the attributes afresh in laspy's own records, and stop at some.
        header._point_format = extra_bytes.point_format_with(header.point_format.id, attributes)
        bare = self.without(EXTRA_BYTES)
        return replace(bare, header=header, attributes=attributes, vlrs=bare.vlrs + extra_bytes.as_vlrs(attributes))


@dataclass(frozen=True)
class LasFile:
    """A file that has been opened and checked."""

    path: Path
    envelope: Envelope
    points: StoredPoints | CompressedPoints
    notes: list[str]  # on its blemishes

    def records(
        self, batch_size: int, span: slice = ALL_POINTS, layers: int = codec.ALL_LAYERS
    ) -> Iterator[np.ndarray]:
        """The point records in order, about `batch_size` at a time. A span starts and stops where batches do."""
        numbers = range(self.envelope.header.point_count)[span]
        with self.path.open("rb") as stream:
            for points in self.points.read(stream, batch_size, numbers, layers):
                yield points.view(self.envelope.header.point_format.dtype())


@dataclass(frozen=True)
class LasSource:
    """What a cloud remembers of the LAS file that it came from."""

    file: LasFile
    points: np.ndarray  # the records as they were read
    first_index: int | None  # of these points in the file, if they are an unbroken run of it
    upgraded: Envelope | None = None  # in place of the file's, if the records were put in another point format
    is_sealed: bool = False  # whether the cloud was made read-only, so that what still is has not changed

    @property
    def envelope(self) -> Envelope:
        return self.upgraded or self.file.envelope

    @property
    def position_limits(self) -> np.ndarray:
        """2 x 3: the least and the greatest coordinates that the file can store, which some writers use for "none"."""
        header = self.envelope.header
        return np.sort(np.array([[2 - 2**31], [2**31 - 2]]) * header.scales + header.offsets, axis=0)

    def select(self, points: np.ndarray | slice) -> "LasSource":
        first_index = None
        if isinstance(points, slice) and self.first_index is not None:
            start, _, step = points.indices(len(self.points))
            first_index = self.first_index + start if step == 1 else None
        return replace(self, points=self.points[points], first_index=first_index)


def open_las(path: Path) -> LasFile:
    notes: list[str] = []
    with path.open("rb") as stream:
        file_size = stream.seek(0, io.SEEK_END)
        head = fields.read_head(stream, file_size, notes)
        points_start = fields.POINTS_START.get(head)
        before = vlrs.read_vlrs(stream, fields.VLR_COUNT.get(head), points_start, notes)
        padding = stream.read(points_start - stream.tell())
        envelope = Envelope(fields.interpret(head), bytes(head), before, padding=padding)

        # The points end where the EVLRs begin. If the header is wrong about that, the EVLRs begin where the points end.
        evlrs_start, evlr_count = _stated_evlrs(envelope)
        after = _read_evlrs(stream, envelope, evlrs_start, evlr_count, file_size)
        envelope = replace(envelope, evlrs=after)
        envelope, points = _locate_points(stream, envelope, evlrs_start if after else file_size, notes)
        if not after and (after := _read_evlrs(stream, envelope, points.end, evlr_count, file_size)):
            notes.append("its extended records follow the points, and are not where its header says")
        if len(after) < evlr_count:
            notes.append(f"its header claims {evlr_count:,} extended records, and there are {len(after):,}")
        envelope = _with_loose_bytes(stream, replace(envelope, evlrs=after), points.end, notes)

    envelope = _with_described_attributes(envelope, notes)
    if envelope.header.point_count and not (envelope.header.mins <= envelope.header.maxs).all():
        notes.append("the bounds in its header are impossible, and are not used")
    return LasFile(path.absolute(), envelope, points, notes)


def _stated_evlrs(envelope: Envelope) -> tuple[int, int]:
    """Where the extended records start, and their number. LAS 1.3 has only one, for internal waveforms."""
    version = fields.minor_version(envelope.head)
    if version >= 4:
        return fields.EVLRS_START.get(envelope.head), fields.EVLR_COUNT.get(envelope.head)
    if version == 3 and envelope.header.global_encoding.waveform_data_packets_internal:
        start = fields.WAVEFORMS_START.get(envelope.head)
        return start, 1 if start else 0
    return 0, 0


def _read_evlrs(stream: BinaryIO, envelope: Envelope, start: int, count: int, file_size: int) -> list[Vlr]:
    if start < fields.POINTS_START.get(envelope.head):
        return []
    evlrs = vlrs.read_evlrs(stream, start, count, file_size)
    # Among points, any run of zeros would pass for an empty record.
    if evlrs and not evlrs[0].data and not (evlrs[0].key[0].isascii() and evlrs[0].key[0][:2].isalpha()):
        return []
    return evlrs


def _with_loose_bytes(stream: BinaryIO, envelope: Envelope, points_end: int, notes: list[str]) -> Envelope:
    """With the bytes after the points that are in no record: padding, or a writer's own data."""
    stream.seek(points_end)
    tail = b""
    if envelope.evlrs:
        gap = stream.read(vlrs.evlr_start(envelope.evlrs[0]) - points_end)
        last = envelope.evlrs[-1]
        stream.seek(last.data_start + len(last.data))
        tail = stream.read()
    else:
        gap = stream.read()
    if gap.strip(b"\0") or tail.strip(b"\0"):
        notes.append(f"{len(gap) + len(tail):,} bytes after the points belong to no record, and are kept as they are")
    return replace(envelope, gap=gap, gap_start=points_end, tail=tail)


def _with_described_attributes(envelope: Envelope, notes: list[str]) -> Envelope:
    point_size = fields.POINT_SIZE.get(envelope.head)
    records = [*envelope.vlrs, *envelope.evlrs]
    attributes, sound = extra_bytes.read_attributes(records, envelope.header.point_format, point_size)
    described_afresh = envelope.with_attributes(attributes)
    if sound:
        return replace(described_afresh, vlrs=envelope.vlrs, evlrs=envelope.evlrs)
    notes.append("it describes extra bytes that its points do not have, so those descriptions are dropped")
    return described_afresh


def _locate_points(
    stream: BinaryIO, envelope: Envelope, limit: int, notes: list[str]
) -> tuple[Envelope, StoredPoints | CompressedPoints]:
    """Also settles whether they are compressed and how many they are, where the header contradicts itself."""
    start = fields.POINTS_START.get(envelope.head)
    counts = fields.stated_counts(envelope.head)
    record = _laszip_record(stream, envelope, start, limit, notes)
    envelope.header.are_points_compressed = record is not None
    # The descriptors may be in a record that is yet to be found, and only the size of the extra bytes matters here.
    undescribed, _ = extra_bytes.read_attributes([], envelope.header.point_format, fields.POINT_SIZE.get(envelope.head))
    header = envelope.with_attributes(undescribed).header

    def locate(count: int) -> StoredPoints | CompressedPoints:
        header.point_count = count
        envelope.header.point_count = count
        if record is None:
            return stored.locate(stream, header, start, limit)
        points = compressed.locate(stream, header, record, start, limit, notes)
        if len(counts) > 1:
            points.check_count(stream)
        return points

    if len(counts) == 1:
        return envelope, locate(counts[0])
    try:
        points = locate(counts[0])
    except InputError:
        points = locate(counts[1])
    notes.append(f"its header counts both {counts[0]:,} and {counts[1]:,} points, and it holds {header.point_count:,}")
    head = bytearray(envelope.head)
    fields.set_count(head, header.point_count)
    return replace(envelope, head=bytes(head)), points


def _laszip_record(stream: BinaryIO, envelope: Envelope, start: int, limit: int, notes: list[str]) -> bytes | None:
    """The data of the LASzip record, if the points are compressed."""
    record = envelope.data(LASZIP)
    if fields.says_compressed(envelope.head):
        if not record:
            raise InputError("the header is damaged: the record that says how its points are compressed is missing")
        return record
    if record is None:
        return None
    if record and compressed.has_chunk_table(stream, start, limit):
        notes.append("its points are compressed, though its header does not say so")
        return record
    notes.append("it has a LASzip record, though its points are not compressed")
    return None
