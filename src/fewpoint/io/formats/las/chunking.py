"""Writing points as the chunks of a LAZ file."""

import bisect
import itertools
from collections.abc import Iterator
from typing import BinaryIO

import laspy
import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.las import codec, copc
from fewpoint.io.formats.las.codec import TableEntry
from fewpoint.io.formats.las.dimensions import bit_fields

_LAYERED_WAVE_FORMATS = (9, 10)
_COPIED_BYTES = 1 << 22  # at a time


def counts_from(start: int, index: copc.Index | None) -> tuple[int, Iterator[int]]:
    """The points from a file's point `start` to the first that begins a chunk; and those of each chunk from there."""
    if index is None:
        return -start % codec.CHUNK_POINTS, itertools.repeat(codec.CHUNK_POINTS)
    counts = [chunk.points for chunk in index.chunks]
    boundaries = [0, *itertools.accumulate(counts)]
    first = bisect.bisect_left(boundaries, start)
    return boundaries[first] - start, iter(counts[first:])


def copy_bytes(source: BinaryIO, target: BinaryIO, size: int) -> None:
    for done in range(0, size, _COPIED_BYTES):
        target.write(source.read(min(_COPIED_BYTES, size - done)))


class ChunkWriter:
    """Cuts batches of any length into chunks, and writes them end to end. `counts` gives each chunk's points."""

    def __init__(self, stream: BinaryIO, point_format: laspy.PointFormat, counts: Iterator[int]) -> None:
        self.table: list[TableEntry] = []
        self._stream = stream
        self._point_format = point_format
        self._counts = counts
        self._pending: list[np.ndarray] = []  # the parts of the chunk that is being filled
        self._room = 0  # the points that it still takes
        self._channels = ChannelCheck(point_format)

    def write(self, points: np.ndarray) -> None:
        self._channels.add(points)
        full = []
        while len(points):
            self._room = self._room or next(self._counts)
            part = points[: self._room]
            points = points[len(part) :]
            self._pending.append(part)
            self._room -= len(part)
            if not self._room:
                full.append(self.take_pending())
        if full:
            self._write_chunks(full)

    def copy(self, source: BinaryIO, table: list[TableEntry]) -> None:
        """Take the next chunks from a stream that holds them compressed already."""
        for count, _ in table:
            expected = next(self._counts)
            assert count == expected and not self._pending
        copy_bytes(source, self._stream, sum(size for _, size in table))
        self.table += table

    def finish(self) -> None:
        """Write the last chunk, though it is not full."""
        if self._pending:
            self._write_chunks([self.take_pending()])

    def take_pending(self) -> np.ndarray:
        """The records that wait for their chunk to fill."""
        parts = self._pending or [np.empty(0, np.uint8)]
        self._pending = []
        return parts[0] if len(parts) == 1 else np.concatenate([part.view(np.uint8) for part in parts])

    def _write_chunks(self, chunks: list[np.ndarray]) -> None:
        packed, table = codec.compress(chunks, self._point_format)
        self._stream.write(packed)
        self.table += table


class ChannelCheck:
    """Refuses the points that lazrs would spoil: wave packets in formats 9 and 10, from several scanner channels."""

    def __init__(self, point_format: laspy.PointFormat) -> None:
        self._format_id = point_format.id
        self._channels: set[int] = set()

    @property
    def applies(self) -> bool:
        return self._format_id in _LAYERED_WAVE_FORMATS

    def add(self, points: np.ndarray) -> None:
        if not self.applies:
            return
        field = bit_fields(self._format_id)["scanner_channel"]
        self._channels.update(np.flatnonzero(np.bincount(field.get(points[field.byte]))).tolist())
        if len(self._channels) > 1:
            raise InputError(
                f"compressing would spoil the wave packets of point format {self._format_id}, "
                "since they come from several scanner channels: write a .las file"
            )
