"""Writing points as the chunks of a LAZ file."""

import itertools
from collections.abc import Iterable
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.las import codec
from fewpoint.io.formats.las.compressed import Chunk
from fewpoint.io.formats.las.dimensions import bit_fields

_LAYERED_WAVE_FORMATS = (9, 10)


class ChunkWriter:
    """Cuts batches of any length into chunks. `counts` gives each chunk's points, if they are not to be equal."""

    def __init__(
        self, stream: BinaryIO, point_format: laspy.PointFormat, record: bytes, counts: Iterable[int] | None
    ) -> None:
        self.chunks: list[Chunk] = []
        self._stream = stream
        self._point_format = point_format
        self._record = record
        self._counts = itertools.repeat(lazrs.LazVlr(record).chunk_size()) if counts is None else iter(counts)
        self._pending: list[np.ndarray] = []  # the parts of the chunk that is being filled
        self._room = 0  # the points that it still takes
        self._channels = ChannelCheck(point_format)
        self._pointer_at = stream.tell()
        stream.write(codec.TABLE_POINTER.pack(0))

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
                full.append(self._take_pending())
        if full:
            self._write_chunks(full)

    def finish(self) -> None:
        if self._pending:
            self._write_chunks([self._take_pending()])
        self._write_table()

    def _take_pending(self) -> np.ndarray:
        parts = self._pending
        self._pending = []
        return parts[0] if len(parts) == 1 else np.concatenate([part.view(np.uint8) for part in parts])

    def _write_chunks(self, chunks: list[np.ndarray]) -> None:
        packed, table = codec.compress(chunks, self._point_format)
        position = self._stream.tell()
        for count, size in table:
            self.chunks.append(Chunk(position, count, size))
            position += size
        self._stream.write(packed)

    def _write_table(self) -> None:
        table_start = self._stream.tell()
        self._stream.seek(self._pointer_at)
        self._stream.write(codec.TABLE_POINTER.pack(table_start))
        self._stream.seek(table_start)
        self._stream.write(codec.pack_table([(chunk.points, chunk.size) for chunk in self.chunks], self._record))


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
