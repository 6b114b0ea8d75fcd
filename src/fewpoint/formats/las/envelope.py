"""All of a LAS file but its points, kept as bytes.

laspy's writer re-encodes records, resets dates and recomputes the statistics of extra bytes, so it cannot give
a file back unchanged. Offsets here are those of the LAS 1.4 R15 specification, tables 3, 6 and 23.
"""

import io
import struct
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import laspy
import numpy as np

from fewpoint.errors import InputError

LASZIP = (b"laszip encoded", 22204)
EXTRA_BYTES = (b"LASF_Spec", 4)
WAVEFORMS = (b"LASF_Spec", 65535)

LAYOUT = struct.Struct("<HIIBH")  # header size, offset to points, records, point format, point size
LAYOUT_AT = 94
COMPRESSED = 0x80
WAVEFORMS_AT, EXTENDED_AT = 227, 235

_HEADER_SIZES = {0: 227, 1: 227, 2: 227, 3: 235, 4: 375, 5: 393}


class Record(NamedTuple):
    """A variable-length record."""

    lead: bytes  # reserved, user id and record id
    description: bytes
    data: bytes

    @classmethod
    def new(cls, key: tuple[bytes, int], description: bytes, data: bytes) -> "Record":
        return cls(struct.pack("<H16sH", 0, *key), description.ljust(32, b"\0"), data)

    @property
    def key(self) -> tuple[bytes, int]:
        return self.lead[2:18].split(b"\0")[0], int.from_bytes(self.lead[18:], "little")

    def pack(self, extended: bool) -> bytes:
        return self.lead + len(self.data).to_bytes(8 if extended else 2, "little") + self.description + self.data


@dataclass(frozen=True)
class Envelope:
    header: laspy.LasHeader
    head: bytes  # the public header block
    records: list[Record]
    padding: bytes  # between the records and the points
    extended: list[Record]  # after the points
    points_end: int

    def data(self, key: tuple[bytes, int]) -> bytes | None:
        return next((record.data for record in self.records + self.extended if record.key == key), None)


@dataclass(frozen=True)
class LasSource:
    envelope: Envelope
    points: np.ndarray  # the records as they were read

    def select(self, points: np.ndarray | slice) -> "LasSource":
        return LasSource(self.envelope, self.points[points])


def read_envelope(stream: BinaryIO) -> Envelope:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    start = stream.read(_HEADER_SIZES[0])
    if not b"LASF".startswith(start[:4]):
        raise InputError("not a LAS or LAZ file")
    if len(start) < _HEADER_SIZES[0]:
        raise InputError("the file is truncated: it ends inside its header")
    (major, minor), (head_size, points_at, record_count, _, _) = start[24:26], LAYOUT.unpack_from(start, LAYOUT_AT)
    if major != 1 or minor not in _HEADER_SIZES:
        raise InputError(f"LAS version {major}.{minor} is not supported")
    if points_at > size:
        raise InputError("the file is truncated: it ends before its points begin")
    if not _HEADER_SIZES[minor] <= head_size <= points_at:
        raise InputError("the header is damaged: its size is impossible")
    head = start + stream.read(head_size - len(start))
    records = _read_records(stream, record_count, points_at, extended=False)
    padding = stream.read(points_at - stream.tell())
    points_end, count = _extended_span(head, minor)
    if count:
        if not points_at <= points_end <= size:
            raise InputError("the file is truncated: the records after its points are missing")
        stream.seek(points_end)
    extended = _read_records(stream, count, size, extended=True)
    return Envelope(_interpret(head, records), head, records, padding, extended, points_end if count else size)


def _extended_span(head: bytes, minor: int) -> tuple[int, int]:
    """Where the extended records start, and their number. LAS 1.3 has only one, for internal waveforms."""
    if minor >= 4:
        return struct.unpack_from("<QI", head, EXTENDED_AT)
    if minor == 3 and head[6] & 2 and (start := struct.unpack_from("<Q", head, WAVEFORMS_AT)[0]):
        return start, 1
    return 0, 0


def _read_records(stream: BinaryIO, count: int, end: int, extended: bool) -> list[Record]:
    records = []
    for _ in range(count):
        lead, length, description = stream.read(20), stream.read(8 if extended else 2), stream.read(32)
        size = int.from_bytes(length, "little")
        if len(description) < 32 or stream.tell() + size > end:
            raise InputError("the file is truncated or damaged: a variable-length record runs past its end")
        records.append(Record(lead, description, stream.read(size)))
    return records


def _interpret(head: bytes, records: list[Record]) -> laspy.LasHeader:
    """laspy's view of the header. It is shown only the record that shapes the points, so no other can trip it."""
    shaping = [Record.new(EXTRA_BYTES, b"", each.data).pack(False) for each in records if each.key == EXTRA_BYTES][:1]
    shown = bytearray(head + b"".join(shaping))
    struct.pack_into("<II", shown, LAYOUT_AT + 2, len(shown), len(shaping))
    shown[90:94] = bytes(4)  # the date, which may be nonsense
    try:
        header = laspy.LasHeader.read_from(io.BytesIO(shown))
        header.point_format.dtype()
    except (laspy.LaspyException, ValueError, TypeError) as error:
        raise InputError(f"the header is damaged: {type(error).__name__}: {error}") from error
    if not (np.abs([*header.scales, *header.offsets]) < 1e30).all() or not header.scales.all():
        raise InputError("the header is damaged: a scale or an offset is not a usable number")
    return header
