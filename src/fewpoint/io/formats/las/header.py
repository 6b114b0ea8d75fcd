"""The public header block, kept as bytes. Offsets are those of the LAS 1.4 R15 specification, table 3."""

import io
import struct
from typing import Any, BinaryIO, NamedTuple

import laspy
import numpy as np

from fewpoint.errors import InputError


class HeaderField(NamedTuple):
    offset: int
    layout: str  # as `struct` writes it

    def get(self, head: bytes | bytearray) -> Any:
        values = struct.unpack_from(self.layout, head, self.offset)
        return values[0] if len(values) == 1 else values

    def set(self, head: bytearray, *values: float) -> None:
        struct.pack_into(self.layout, head, self.offset, *values)


GLOBAL_ENCODING = HeaderField(6, "<H")
VERSION = HeaderField(24, "<BB")
CREATION_DATE = HeaderField(90, "<HH")
HEADER_SIZE = HeaderField(94, "<H")
POINTS_START = HeaderField(96, "<I")
VLR_COUNT = HeaderField(100, "<I")
POINT_FORMAT = HeaderField(104, "<B")
POINT_SIZE = HeaderField(105, "<H")
LEGACY_COUNT = HeaderField(107, "<I")
LEGACY_COUNTS_BY_RETURN = HeaderField(111, "<5I")
BOUNDS = HeaderField(179, "<6d")  # the greatest x, the least x, and so on
WAVEFORMS_START = HeaderField(227, "<Q")  # from LAS 1.3
EVLRS_START = HeaderField(235, "<Q")  # from LAS 1.4, as is all below
EVLR_COUNT = HeaderField(243, "<I")
WIDE_COUNT = HeaderField(247, "<Q")
WIDE_COUNTS_BY_RETURN = HeaderField(255, "<15Q")

COMPRESSED = 0x80  # in the point format's byte
FORMAT_BITS = 0x3F  # early versions of LASzip marked compression with 0x40
LAST_LEGACY_FORMAT = 5

SIZE_BY_MINOR_VERSION = {0: 227, 1: 227, 2: 227, 3: 235, 4: 375, 5: 393}
_SMALLEST_SIZE = SIZE_BY_MINOR_VERSION[0]
_LAST_FORMAT = 10
_LARGEST_SCALE_OR_OFFSET = 1e30


def read_head(stream: BinaryIO, file_size: int, notes: list[str]) -> bytearray:
    """The header's bytes, corrected where they are blemished. Each correction is added to `notes`."""
    stream.seek(0)
    head = bytearray(stream.read(_SMALLEST_SIZE))
    if not b"LASF".startswith(head[:4]):
        raise InputError("not a LAS or LAZ file")
    if len(head) < _SMALLEST_SIZE:
        raise InputError("the file is truncated: it ends inside its header")
    if POINTS_START.get(head) > file_size:
        raise InputError("the file is truncated: it ends before its points begin")
    if not _SMALLEST_SIZE <= HEADER_SIZE.get(head) <= POINTS_START.get(head):
        raise InputError("the header is damaged: its size is impossible")
    head += stream.read(HEADER_SIZE.get(head) - len(head))
    _correct_version(head, notes)
    _correct_point_size(head, notes)
    return head


def minor_version(head: bytes | bytearray) -> int:
    return int(VERSION.get(head)[1])


def says_compressed(head: bytes | bytearray) -> bool:
    return bool(POINT_FORMAT.get(head) & ~FORMAT_BITS)


def standard_format(head: bytes | bytearray) -> laspy.PointFormat:
    """The point format without its extra bytes."""
    number = POINT_FORMAT.get(head) & FORMAT_BITS
    if number > _LAST_FORMAT:
        raise InputError(f"the header is damaged: there is no point format {number}")
    return laspy.PointFormat(number)


def stated_counts(head: bytes | bytearray) -> list[int]:
    """The number of points. LAS 1.4 states it twice, so there may be two, the larger first."""
    legacy = LEGACY_COUNT.get(head)
    if minor_version(head) < 4:
        return [legacy]
    wide = WIDE_COUNT.get(head)
    if legacy in (0, wide):
        return [wide]
    return sorted([legacy, wide], reverse=True)


def set_count(head: bytearray, count: int) -> None:
    LEGACY_COUNT.set(head, count if has_legacy_counts(head, count) else 0)
    if minor_version(head) >= 4:
        WIDE_COUNT.set(head, count)


def has_legacy_counts(head: bytes | bytearray, count: int) -> bool:
    """LAS 1.4 fills in the old counts only if a reader of older versions could read the points."""
    if minor_version(head) < 4:
        return True
    return standard_format(head).id <= LAST_LEGACY_FORMAT and count < 2**32


def interpret(head: bytes | bytearray) -> laspy.LasHeader:
    """laspy's view of the header. It is shown no records and no date, since a blemish in either would stop it."""
    shown = bytearray(head)
    HEADER_SIZE.set(shown, len(shown))
    POINTS_START.set(shown, len(shown))
    VLR_COUNT.set(shown, 0)
    POINT_SIZE.set(shown, standard_format(head).size)
    CREATION_DATE.set(shown, 0, 0)
    header = laspy.LasHeader.read_from(io.BytesIO(shown))
    in_range = np.abs([*header.scales, *header.offsets]) < _LARGEST_SCALE_OR_OFFSET
    if not in_range.all() or not header.scales.all():
        raise InputError("the header is damaged: a scale or an offset is not a usable number")
    return header


def _correct_version(head: bytearray, notes: list[str]) -> None:
    major, minor = VERSION.get(head)
    known = major == 1 and minor in SIZE_BY_MINOR_VERSION
    if known and len(head) >= SIZE_BY_MINOR_VERSION[minor]:
        return
    if known and minor == 3:
        notes.append("the header lacks the last field of LAS 1.3, which is taken to be 0")
        head[_SMALLEST_SIZE:] = bytes(SIZE_BY_MINOR_VERSION[3] - _SMALLEST_SIZE)
        return
    fitting = max(version for version, size in SIZE_BY_MINOR_VERSION.items() if size <= len(head))
    notes.append(f"the header says LAS {major}.{minor}, but has the size of LAS 1.{fitting} and is read as that")
    VERSION.set(head, 1, fitting)


def _correct_point_size(head: bytearray, notes: list[str]) -> None:
    """As LASlib does. If the points are in fact shorter, the file proves too small for them and is refused."""
    point_format = standard_format(head)
    if POINT_SIZE.get(head) < point_format.size:
        notes.append(
            f"the header gives a point {POINT_SIZE.get(head)} bytes, "
            f"and the {point_format.size} of point format {point_format.id} are read"
        )
        POINT_SIZE.set(head, point_format.size)
