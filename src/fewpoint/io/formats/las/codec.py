"""The calls into lazrs, which compresses the points of LAZ in chunks that each stand alone."""

import io
import multiprocessing
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np

from fewpoint.errors import InputError

TableEntry = tuple[int, int]  # a chunk's points and bytes

TABLE_POINTER = struct.Struct("<q")  # compressed points start with the offset of their chunk table

# The compressors, by the first byte of the LASzip record.
UNCHUNKED = 1  # the first LASzip wrote one stream and no table
CHUNKED = 2
LAYERED = 3  # for point formats 6 and up; its chunks state their own sizes

ALL_LAYERS: int = lazrs.SELECTIVE_DECOMPRESS_ALL
FIRST_LAYER: int = lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL
CHUNK_POINTS: int = lazrs.LazVlr.new_for_compression(0, 0, False).chunk_size()  # as written, in any point format

_ITEMS_START = 34  # in the LASzip record
_ITEM = struct.Struct("<HHH")  # type, size, version
_LEGACY_WAVE_PACKET = 9  # the item type

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _can_use_threads() -> bool:
    """lazrs starts its threads once. A forked process inherits none of them, and would wait for them for good."""
    # A pool's worker may have been forked before this module was imported.
    in_forked_worker = multiprocessing.parent_process() is not None and multiprocessing.get_start_method() == "fork"
    return not (_forked or in_forked_worker)


def laszip_record(point_format: laspy.PointFormat, variable_chunks: bool) -> bytes:
    """The data of the record that tells readers how points of this format were compressed."""
    vlr = lazrs.LazVlr.new_for_compression(point_format.id, point_format.num_extra_bytes, variable_chunks)
    record = bytearray(vlr.record_data())
    for start in range(_ITEMS_START, len(record), _ITEM.size):
        item_type, size, _ = _ITEM.unpack_from(record, start)
        if item_type == _LEGACY_WAVE_PACKET:
            # This item has only a version 1. lazrs writes that, but calls it 2, which LASzip refuses.
            _ITEM.pack_into(record, start, item_type, size, 1)
    return bytes(record)


def compress(chunks: Sequence[np.ndarray], point_format: laspy.PointFormat) -> tuple[memoryview, list[TableEntry]]:
    """The compressed chunks end to end, and their table. None may be empty."""
    vlr = lazrs.LazVlr.new_for_compression(point_format.id, point_format.num_extra_bytes, True)
    stream = io.BytesIO()
    compressor_class = lazrs.ParLasZipCompressor if _can_use_threads() else lazrs.LasZipCompressor
    compressor = compressor_class(stream, vlr)
    compressor.compress_chunks([chunk.view(np.uint8).data for chunk in chunks])
    compressor.done()
    stream.seek(0)
    table = lazrs.read_chunk_table(stream, vlr)[: len(chunks)]  # one compressor adds an empty chunk at the end
    size = sum(length for _, length in table)
    return stream.getbuffer()[TABLE_POINTER.size :][:size], table


def decompress(packed: bytes, table: list[TableEntry], record: bytes, dtype: np.dtype, layers: int) -> np.ndarray:
    """The points of chunks that lie end to end. In layered chunks, the fields of other `layers` mean nothing."""
    points = np.empty(sum(count for count, _ in table), dtype)
    with lazrs_errors():
        if _can_use_threads():
            selection = lazrs.DecompressionSelection(layers)
            lazrs.decompress_points_with_chunk_table(packed, record, points.view(np.uint8), table, selection)
            return points
        stream = io.BytesIO(packed)
        first_point = 0
        first_byte = 0
        for count, length in table:
            decompressor = serial_decompressor(stream, first_byte, length, [(count, length)], record, layers)
            decompressor.decompress_many(points[first_point : first_point + count].view(np.uint8))
            first_point += count
            first_byte += length
    return points


def serial_decompressor(
    stream: BinaryIO, start: int, size: int, table: list[TableEntry], record: bytes, layers: int = ALL_LAYERS
) -> lazrs.LasZipDecompressor:
    """Reads the chunks in these bytes in order, on this thread. If they all have one size, the table may be empty."""
    window = _Window(stream, start, size)
    if record[0] != UNCHUNKED:
        window.before = TABLE_POINTER.pack(TABLE_POINTER.size + size)
        window.after = pack_table(table, record)
    decompressor = lazrs.LasZipDecompressor(window, record, lazrs.DecompressionSelection(layers))
    window.after = b""  # the table has been read, and must not pass for points that are missing
    return decompressor


class _Window(io.RawIOBase):
    """A part of a stream, with other bytes before and after it. lazrs reads no chunks without a table around them."""

    def __init__(self, stream: BinaryIO, start: int, size: int) -> None:
        self.before = b""
        self.after = b""
        self._stream = stream
        self._start = start
        self._size = size
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        end = len(self.before) + self._size + len(self.after)
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: end}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        inside = self._position - len(self.before)
        if inside < 0:
            data = self.before[self._position :][: len(buffer)]
        elif inside < self._size:
            self._stream.seek(self._start + inside)
            data = self._stream.read(min(len(buffer), self._size - inside))
        else:
            data = self.after[inside - self._size :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def pack_table(table: list[TableEntry], record: bytes) -> bytes:
    stream = io.BytesIO()
    lazrs.write_chunk_table(stream, table, lazrs.LazVlr(record))
    return stream.getvalue()


@contextmanager
def lazrs_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in Rust arrives as a class that cannot be imported and is no Exception.
        if isinstance(error, lazrs.LazrsError) or type(error).__name__ == "PanicException":
            raise InputError(f"the compressed points are truncated or damaged ({error})") from error
        raise
