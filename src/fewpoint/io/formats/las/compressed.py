"""Finding and reading the points of a LAZ file. Every size is checked before lazrs takes memory by it."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.las import codec
from fewpoint.io.formats.las.codec import TABLE_POINTER, TableEntry

_TABLE_HEADER = struct.Struct("<II")  # a version, which is 0, and the number of chunks
_POINTER_AT_END = -1  # from a writer that could not seek
_APPENDED_INDEXES = struct.Struct("<16xq")  # their number, in the LASzip record
_STANDARD_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds one
_MOST_POINTS_A_BYTE = 2000  # identical points compress to about 400 a byte
_CODER_SLACK = 5  # bytes at a chunk's end that its points may decode without
_CHECKED_POINTS = 100_000  # at a time
_PROBE_POINTS = 1000  # more than the remains of a chunk table could decode to


class Chunk(NamedTuple):
    start: int
    points: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


@dataclass(frozen=True)
class CompressedPoints:
    chunks: list[Chunk]
    end: int  # of the chunks and their table
    record: bytes  # the data of the LASzip record
    point_format: laspy.PointFormat
    table_is_lost: bool = False  # if so, `chunks` has one entry that spans all the chunks

    def batch_starts(self, batch_size: int) -> list[int]:
        """The points from which reading can start. Each is the first of a batch."""
        return list(self._batches(batch_size))

    def read(self, stream: BinaryIO, batch_size: int, span: range, layers: int) -> Iterator[np.ndarray]:
        """The batches that start within `span`."""
        if self.table_is_lost:
            yield from self._read_without_table(stream, batch_size)
            return
        for start, batch in self._batches(batch_size).items():
            if start not in span:
                continue
            if batch[-1] is self.chunks[-1]:
                self._check_last_is_used_up(stream)
            yield self._decompress(stream, batch, layers)

    def check_count(self, stream: BinaryIO) -> None:
        """Checks now what only decompressing can show: that the header's count is right."""
        if self.table_is_lost:
            for _ in self._read_without_table(stream, _CHECKED_POINTS):
                pass
        elif self.chunks:
            self._decompress(stream, self.chunks[-1:])
            self._check_last_is_used_up(stream)

    def _batches(self, batch_size: int) -> dict[int, list[Chunk]]:
        """The fewest chunks that hold `batch_size` points, again and again; by the number of their first point."""
        batches: dict[int, list[Chunk]] = {}
        start = end = 0
        for chunk in self.chunks:
            if end - start >= batch_size:
                start = end
            batches.setdefault(start, []).append(chunk)
            end += chunk.points
        return batches

    def _decompress(self, stream: BinaryIO, chunks: Sequence[Chunk], layers: int = codec.ALL_LAYERS) -> np.ndarray:
        if self.record[0] == codec.LAYERED:
            for chunk in chunks:
                stated = _layered_chunk_at(stream, chunk.start, self.point_format)
                if stated is None or stated.points != chunk.points or stated.size > chunk.size:
                    raise InputError("the file is damaged: a chunk of compressed points does not match the header")
        table = [(chunk.points, chunk.size) for chunk in chunks]
        return codec.decompress(_bytes_of(stream, chunks), table, self.record, self.point_format.dtype(), layers)

    def _check_last_is_used_up(self, stream: BinaryIO) -> None:
        """If the last chunk's points decode without its end, it has more than the header claims."""
        last = self.chunks[-1]
        if self.record[0] != codec.CHUNKED or last.points == 1:
            return
        try:
            self._decompress(stream, [last._replace(size=last.size - _CODER_SLACK)])
        except InputError:
            return
        raise InputError("the header is damaged: the file holds more points than it claims")

    def _read_without_table(self, stream: BinaryIO, batch_size: int) -> Iterator[np.ndarray]:
        start, count, size = self.chunks[0]
        with codec.lazrs_errors():
            decompressor = codec.serial_decompressor(stream, start, size, [], self.record)

        def decompress(number: int) -> np.ndarray:
            points = np.empty(number, self.point_format.dtype())
            with codec.lazrs_errors():
                decompressor.decompress_many(points.view(np.uint8))
            return points

        for first in range(0, count, batch_size):
            yield decompress(min(batch_size, count - first))
        try:
            decompress(_PROBE_POINTS)
        except InputError:
            return
        raise InputError("the header is damaged: the file holds more points than it claims")


def has_chunk_table(stream: BinaryIO, start: int, limit: int) -> bool:
    """Whether the bytes at `start` point to a chunk table, as those of compressed points do."""
    return _table_start(stream, start, limit) is not None


def locate(
    stream: BinaryIO, header: laspy.LasHeader, record: bytes, start: int, limit: int, notes: list[str]
) -> CompressedPoints:
    """Checks that the bytes from `start` to `limit` can hold the points that the header claims."""
    count = header.point_count
    with codec.lazrs_errors():
        if lazrs.LazVlr(record).item_size() != header.point_format.size:
            raise InputError("the header is damaged: its point size is not that of the compressed points")
        if not count and limit <= start + TABLE_POINTER.size:
            points = CompressedPoints([], limit, record, header.point_format)
        elif record[0] == codec.UNCHUNKED:
            points = CompressedPoints([Chunk(start, count, limit - start)], limit, record, header.point_format)
        elif (from_table := _from_table(stream, header, record, start, limit)) is not None:
            points = from_table
        else:
            points = _without_table(stream, header, record, start + TABLE_POINTER.size, limit)
            notes.append("the table of its compressed chunks is missing or damaged, so they are read in order")
    held = sum(chunk.points for chunk in points.chunks)
    if held != count or any(not 0 < chunk.points <= chunk.size * _MOST_POINTS_A_BYTE for chunk in points.chunks):
        raise InputError(f"the file is truncated or damaged: it does not hold the {count:,} points that it claims")
    if points.table_is_lost:
        points.check_count(stream)  # most such files were cut short, and must be refused before any work
    return points


def _table_start(stream: BinaryIO, start: int, limit: int) -> int | None:
    first_chunk = start + TABLE_POINTER.size
    if first_chunk + _TABLE_HEADER.size > limit:
        return None
    stream.seek(start)
    (table_start,) = TABLE_POINTER.unpack(stream.read(TABLE_POINTER.size))
    if table_start == _POINTER_AT_END:
        stream.seek(-TABLE_POINTER.size, io.SEEK_END)
        (table_start,) = TABLE_POINTER.unpack(stream.read(TABLE_POINTER.size))
    if not first_chunk <= table_start <= limit - _TABLE_HEADER.size:
        return None
    stream.seek(table_start)
    version, chunk_count = _TABLE_HEADER.unpack(stream.read(_TABLE_HEADER.size))
    smallest_point = laspy.PointFormat(0).size  # a chunk starts with a whole point, if it has any
    most_chunks = (table_start - first_chunk) // smallest_point + 1
    if version != 0 or chunk_count > most_chunks or (chunk_count == 0 and table_start > first_chunk):
        return None
    return int(table_start)


def _from_table(
    stream: BinaryIO, header: laspy.LasHeader, record: bytes, start: int, limit: int
) -> CompressedPoints | None:
    """None if the chunk table is missing, or does not describe the bytes before it."""
    table_start = _table_start(stream, start, limit)
    if table_start is None:
        return None
    vlr = lazrs.LazVlr(record)
    stream.seek(table_start)
    try:
        with codec.lazrs_errors():
            table = lazrs.read_chunk_table_only(stream, vlr)
    except InputError:
        return None
    chunks = []
    position = start + TABLE_POINTER.size
    for count, size in table:
        if size >= header.point_format.size and (count or not vlr.uses_variable_size_chunks()):
            chunks.append(Chunk(position, count, size))
        position += size
    if position > table_start:
        return None
    if chunks and not vlr.uses_variable_size_chunks():
        chunks = _with_fixed_counts(chunks, vlr.chunk_size(), header.point_count)
    end = _table_end(stream, table, record, table_start, limit)
    return CompressedPoints(chunks, end, record, header.point_format)


def _with_fixed_counts(chunks: list[Chunk], full: int, total: int) -> list[Chunk]:
    """A table of chunks of one size does not list their points. The last has what is left of the total."""
    left = total - full * (len(chunks) - 1)
    counted = [chunk._replace(points=full) for chunk in chunks[:-1]]
    return [*counted, chunks[-1]._replace(points=min(left, full))]


def _table_end(stream: BinaryIO, table: list[TableEntry], record: bytes, table_start: int, limit: int) -> int:
    """A table does not state its length, but packing it again shows it. What follows is the writer's own data."""
    packed = codec.pack_table(table, record)
    stream.seek(table_start)
    if stream.read(len(packed)) != packed or _APPENDED_INDEXES.unpack_from(record)[0] > 0:
        return limit
    ends_in_pointer = stream.read(TABLE_POINTER.size) == TABLE_POINTER.pack(table_start)
    return min(table_start + len(packed) + ends_in_pointer * TABLE_POINTER.size, limit)


def _without_table(
    stream: BinaryIO, header: laspy.LasHeader, record: bytes, start: int, limit: int
) -> CompressedPoints:
    """LASzip reads such a file too. Its writer was interrupted, or it was cut off after its last point."""
    if record[0] != codec.LAYERED:
        if lazrs.LazVlr(record).uses_variable_size_chunks():
            raise InputError("the file is truncated or damaged: the table of its compressed chunks is missing")
        everything = Chunk(start, header.point_count, limit - start)
        return CompressedPoints([everything], limit, record, header.point_format, table_is_lost=True)
    chunks = []
    while (chunk := _layered_chunk_at(stream, start, header.point_format)) and chunk.points and chunk.end <= limit:
        chunks.append(chunk)
        start = chunk.end
    return CompressedPoints(chunks, limit, record, header.point_format)


def _layered_chunk_at(stream: BinaryIO, start: int, point_format: laspy.PointFormat) -> Chunk | None:
    """What a layered chunk says of itself: after its first point come its count and the size of each layer."""
    layers = _STANDARD_LAYERS.get(point_format.id, 0) + point_format.num_extra_bytes
    preamble = struct.Struct(f"<{point_format.size}xI{layers}I")
    stream.seek(start)
    data = stream.read(preamble.size)
    if len(data) < preamble.size:
        return None
    count, *layer_sizes = preamble.unpack(data)
    return Chunk(start, count, preamble.size + sum(layer_sizes))


def _bytes_of(stream: BinaryIO, chunks: Sequence[Chunk]) -> bytes:
    start = stream.seek(chunks[0].start)
    span = stream.read(chunks[-1].end - start)
    if len(span) == sum(chunk.size for chunk in chunks):
        return span
    return b"".join(span[chunk.start - start : chunk.end - start] for chunk in chunks)  # empty chunks lie between
