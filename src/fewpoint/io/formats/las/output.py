"""Laying out a LAS or LAZ file: its envelope around its points, and the header's offsets into both."""

from typing import BinaryIO

import numpy as np

from fewpoint.io.formats.las import chunking, codec, copc, vlrs
from fewpoint.io.formats.las import header as fields
from fewpoint.io.formats.las.chunking import ChunkWriter
from fewpoint.io.formats.las.compressed import Chunk
from fewpoint.io.formats.las.envelope import Envelope
from fewpoint.io.formats.las.pieces import Piece
from fewpoint.io.formats.las.tally import Tally
from fewpoint.io.formats.las.vlrs import LASZIP, Vlr


class Output:
    """`write` each batch of point records and `append` each piece, then `finish`. With an index, the file is COPC."""

    def __init__(self, stream: BinaryIO, envelope: Envelope, compress: bool, index: copc.Index | None = None) -> None:
        self._stream = stream
        self._envelope = envelope.without(LASZIP).without(copc.INFO).without(copc.HIERARCHY)
        self._index = index
        self._head = bytearray(envelope.head)
        self._tally = Tally(envelope.header)
        self._chunk_writer: ChunkWriter | None = None

        point_format = envelope.header.point_format
        self._laszip_record = codec.laszip_record(point_format, variable_chunks=index is not None)
        self._write_vlrs(self._laszip_record if compress else None)
        fields.POINT_FORMAT.set(self._head, point_format.id | (fields.COMPRESSED if compress else 0))
        fields.POINT_SIZE.set(self._head, point_format.size)
        if compress:
            stream.write(codec.TABLE_POINTER.pack(0))
            _, counts = chunking.counts_from(0, index)
            self._chunk_writer = ChunkWriter(stream, point_format, counts)

    @property
    def count(self) -> int:
        return self._tally.count

    def write(self, points: np.ndarray) -> None:
        self._tally.add(points)
        if self._chunk_writer is None:
            self._stream.write(points.view(np.uint8).data)
        else:
            self._chunk_writer.write(points)

    def append(self, piece: Piece) -> None:
        """Take the next points from a piece's file. Only those around its compressed chunks need any work."""
        n_leading, table, totals = piece.encoded
        dtype = self._envelope.header.point_format.dtype()
        self._tally.add_totals(totals)
        with piece.file.open("rb") as source:
            if self._chunk_writer is None:
                chunking.copy_bytes(source, self._stream, n_leading * dtype.itemsize)
                return
            self._chunk_writer.write(np.frombuffer(source.read(n_leading * dtype.itemsize), dtype))
            self._chunk_writer.copy(source, table)
            self._chunk_writer.write(np.frombuffer(source.read(), dtype))

    def finish(self, recount: bool) -> None:
        """With `recount`, the header gets the counts and bounds of the points that were written."""
        chunks = [] if self._chunk_writer is None else self._finish_chunks(self._chunk_writer)
        if recount:
            self._tally.stamp(self._head)
        gap_start = self._stream.tell()
        self._stream.write(self._envelope.gap)
        evlr_starts = [self._write_evlr(evlr) for evlr in self._envelope.evlrs]
        self._point_to_waveforms(gap_start, evlr_starts)
        if self._index is not None:
            hierarchy_start = self._stream.tell() + vlrs.EVLR_HEADER_SIZE
            info, hierarchy = self._index.relocated(chunks, hierarchy_start)
            evlr_starts.append(self._write_evlr(hierarchy))
            self._head += info.pack(extended=False)  # it follows the header, and is written again with it
        self._stream.write(self._envelope.tail)
        self._point_to_evlrs(evlr_starts)
        self._stream.seek(0)
        self._stream.write(self._head)

    def _finish_chunks(self, chunk_writer: ChunkWriter) -> list[Chunk]:
        """Write the last chunk and the table, and return where each chunk lies."""
        chunk_writer.finish()
        table_start = self._stream.tell()
        self._stream.seek(fields.POINTS_START.get(self._head))
        self._stream.write(codec.TABLE_POINTER.pack(table_start))
        position = self._stream.tell()
        self._stream.seek(table_start)
        self._stream.write(codec.pack_table(chunk_writer.table, self._laszip_record))
        chunks = []
        for count, size in chunk_writer.table:
            chunks.append(Chunk(position, count, size))
            position += size
        return chunks

    def _write_vlrs(self, laszip_record: bytes | None) -> None:
        records = list(self._envelope.vlrs)
        if self._index is not None:
            records.insert(0, self._index.info)  # COPC requires it first
        if laszip_record is not None:
            records.append(Vlr.new(LASZIP, b"lazrs", laszip_record))
        self._stream.write(self._head)
        for record in records:
            self._stream.write(record.pack(extended=False))
        self._stream.write(self._envelope.padding)
        fields.HEADER_SIZE.set(self._head, len(self._head))
        fields.VLR_COUNT.set(self._head, len(records))
        fields.POINTS_START.set(self._head, self._stream.tell())

    def _write_evlr(self, evlr: Vlr) -> int:
        start = self._stream.tell()
        self._stream.write(evlr.pack(extended=True))
        return start

    def _point_to_evlrs(self, starts: list[int]) -> None:
        if fields.minor_version(self._head) < 4:
            return
        if starts:
            fields.EVLRS_START.set(self._head, starts[0])
        elif fields.EVLR_COUNT.get(self._head) or fields.EVLRS_START.get(self._head) > self._stream.tell():
            fields.EVLRS_START.set(self._head, 0)
        fields.EVLR_COUNT.set(self._head, len(starts))

    def _point_to_waveforms(self, gap_start: int, evlr_starts: list[int]) -> None:
        """The pointer follows what it pointed at, whatever that record is called."""
        if fields.minor_version(self._head) < 3 or not (old := fields.WAVEFORMS_START.get(self._head)):
            return
        envelope = self._envelope
        moved = list(zip(envelope.evlrs, evlr_starts, strict=True))
        candidates = [start for evlr, start in moved if vlrs.evlr_start(evlr) == old]
        if 0 <= old - envelope.gap_start < len(envelope.gap):
            candidates.append(gap_start + old - envelope.gap_start)
        candidates += [start for evlr, start in moved if evlr.key[1] == vlrs.WAVEFORMS_ID]
        if candidates:
            fields.WAVEFORMS_START.set(self._head, candidates[0])
        elif envelope.header.global_encoding.waveform_data_packets_internal:
            fields.WAVEFORMS_START.set(self._head, 0)
