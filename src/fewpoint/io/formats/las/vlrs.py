"""Variable-length records: the VLRs before the points, and the extended ones (EVLRs) after them."""

import struct
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

Key = tuple[bytes, int]  # a user id and a record id

LASZIP = (b"laszip encoded", 22204)
EXTRA_BYTES = (b"LASF_Spec", 4)
WAVEFORMS_ID = 65535  # writers differ on the user id

LARGEST_VLR = 65535  # bytes of data

_VLR_HEADER = struct.Struct("<20sH32s")  # lead, length of the data, description
_EVLR_HEADER = struct.Struct("<20sQ32s")
EVLR_HEADER_SIZE = _EVLR_HEADER.size


class Vlr(NamedTuple):
    lead: bytes  # the reserved bytes, the user id and the record id, as they were stored
    description: bytes
    data: bytes
    data_start: int = 0  # in the file that it was read from

    @classmethod
    def new(cls, key: Key, description: bytes, data: bytes) -> "Vlr":
        return cls(struct.pack("<H16sH", 0, *key), description, data)

    @property
    def key(self) -> Key:
        _, user_id, record_id = struct.unpack("<H16sH", self.lead)
        return user_id.split(b"\0")[0], record_id

    def pack(self, extended: bool) -> bytes:
        layout = _EVLR_HEADER if extended else _VLR_HEADER
        return layout.pack(self.lead, len(self.data), self.description) + self.data


def find(vlrs: Iterable[Vlr], key: Key) -> bytes | None:
    """The data of the first record with this key."""
    return next((vlr.data for vlr in vlrs if vlr.key == key), None)


def without(vlrs: Iterable[Vlr], key: Key) -> list[Vlr]:
    return [vlr for vlr in vlrs if vlr.key != key]


def read_vlrs(stream: BinaryIO, count: int, end: int, notes: list[str]) -> list[Vlr]:
    """As in LASlib, the start of the points at `end` overrules the records' number and lengths."""
    vlrs: list[Vlr] = []
    while len(vlrs) < count and stream.tell() + _VLR_HEADER.size <= end:
        lead, length, description = _VLR_HEADER.unpack(stream.read(_VLR_HEADER.size))
        start = stream.tell()
        if start + length > end:
            notes.append("a variable-length record runs into the points, and is cut short")
            length = end - start
        vlrs.append(Vlr(lead, description, stream.read(length), start))
    if len(vlrs) < count:
        notes.append(f"the header claims {count:,} variable-length records, and there are {len(vlrs):,}")
    return vlrs


def read_evlrs(stream: BinaryIO, start: int, count: int, end: int) -> list[Vlr]:
    """Those of the `count` records from `start` on that are whole."""
    evlrs: list[Vlr] = []
    while len(evlrs) < count and start + _EVLR_HEADER.size <= end:
        stream.seek(start)
        lead, length, description = _EVLR_HEADER.unpack(stream.read(_EVLR_HEADER.size))
        data_start = stream.tell()
        if data_start + length > end:
            break
        evlrs.append(Vlr(lead, description, stream.read(length), data_start))
        start = data_start + length
    return evlrs


def evlr_start(evlr: Vlr) -> int:
    return evlr.data_start - _EVLR_HEADER.size
