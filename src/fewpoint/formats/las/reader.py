"""From a LAS or LAZ file to clouds."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from fewpoint import parallel
from fewpoint.cloud import Cloud
from fewpoint.errors import InputError, blaming
from fewpoint.formats.las import crs
from fewpoint.formats.las.envelope import LASZIP, Envelope, LasSource, read_envelope

_CHUNKED = 2
_LAYERED = 3  # the LAZ compressor of point formats 6 and up, whose chunks state their own sizes
_MOST_POINTS_A_BYTE = 2000  # identical points compress to about 400 a byte


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    with path.open("rb") as stream:
        envelope = read_envelope(stream)
        header = envelope.header
        stream.seek(len(envelope.head) + sum(54 + len(r.data) for r in envelope.records) + len(envelope.padding))
        pieces = _decompressed if header.are_points_compressed else _stored
        for points in pieces(stream, envelope, size or header.point_count or 1):
            yield _as_cloud(envelope, points)


def of_records(path: Path, records: Iterable[np.ndarray]) -> Iterator[Cloud]:
    """Clouds from the bytes of point records that were read from this file before."""
    with blaming(path), path.open("rb") as stream:
        envelope = read_envelope(stream)
    return (_as_cloud(envelope, data.view(envelope.header.point_format.dtype())) for data in records)


def _as_cloud(envelope: Envelope, points: np.ndarray) -> Cloud:
    header = envelope.header
    point_format, cloud = header.point_format, Cloud(np.empty((len(points), 3)))
    packed = laspy.point.dims.get_sub_fields_dict(point_format.id)
    record = laspy.ScaleAwarePointRecord(points, point_format, header.scales, header.offsets)
    for name in list(point_format.dimension_names)[3:]:
        cloud.fields[name] = np.empty(len(points), np.uint8) if name in packed else np.asarray(record[name])

    def unpack(span: slice) -> None:
        for axis, name in enumerate("XYZ"):
            np.add(points[name][span] * header.scales[axis], header.offsets[axis], out=cloud.xyz[span, axis])
        bytes_of = {byte: points[byte][span].copy() for byte in {byte for byte, _ in packed.values()}}
        for name, (byte, bits) in packed.items():
            np.floor_divide(bytes_of[byte] & bits.mask, bits.mask & -bits.mask, out=cloud.fields[name][span])

    parallel.by_span(unpack, len(points))
    cloud.source, cloud.frame = (
        LasSource(envelope, points),
        crs.read_frame(envelope.data(crs.WKT), envelope.data(crs.GEO_KEYS)),
    )
    return cloud


def _stored(stream: BinaryIO, envelope: Envelope, size: int) -> Iterator[np.ndarray]:
    count, dtype = envelope.header.point_count, envelope.header.point_format.dtype()
    held = (envelope.points_end - stream.tell()) // dtype.itemsize
    if held < count:
        raise InputError(f"the file is truncated: its header claims {count:,} points, and it holds {held:,}")
    # Some writers pad the end with zeros. Anything else there is points that would be lost.
    if (
        held > count
        and np.fromfile(stream.name, np.uint8, dtype.itemsize, offset=stream.tell() + count * dtype.itemsize).any()
    ):
        raise InputError(f"the header is damaged: it claims {count:,} points, and the file holds {held:,}")
    for start in range(0, count or 1, size):
        yield np.fromfile(stream, dtype, min(size, count - start))


def _decompressed(stream: BinaryIO, envelope: Envelope, size: int) -> Iterator[np.ndarray]:
    dtype, recipe = envelope.header.point_format.dtype(), envelope.data(LASZIP) or b""
    with _lazrs_errors():
        table = _chunk_table(stream, envelope, recipe)
    if not table:
        yield np.empty(0, dtype)
    batch: list[tuple[int, int]] = []
    count = 0
    for number, entry in enumerate(table, 1):
        batch.append(entry)
        count += entry[0]
        if count >= size or number == len(table):
            points, packed = np.empty(count, dtype), stream.read(sum(length for _, length in batch))
            if recipe[0] == _LAYERED:
                _check_layers(packed, batch, envelope.header.point_format)
            with _lazrs_errors():
                lazrs.decompress_points_with_chunk_table(packed, recipe, points.view(np.uint8), batch)
            if number == len(table) and recipe[0] == _CHUNKED and entry[0] > 1:
                _check_used_up(packed[-entry[1] :], recipe, entry[0], dtype)
            yield points
            batch, count = [], 0


def _chunk_table(stream: BinaryIO, envelope: Envelope, recipe: bytes) -> list[tuple[int, int]]:
    """The points and bytes of each chunk, checked before lazrs allocates by them. Leaves the stream at the first."""
    count, start, vlr = envelope.header.point_count, stream.tell() + 8, lazrs.LazVlr(recipe)
    if vlr.item_size() != envelope.header.point_format.size:
        raise InputError("the header is damaged: its point size is not that of the compressed points")
    if recipe[0] == 1:  # the first LASzip wrote one chunk and no table
        start -= 8
        table = [(count, envelope.points_end - start)]
    elif start >= envelope.points_end and not count:
        table = []
    else:
        table = _read_table(stream, vlr, start, envelope.points_end)
        if table and not vlr.uses_variable_size_chunks():
            full = vlr.chunk_size()
            last = count - full * (len(table) - 1)
            table = [(full, length) for _, length in table[:-1]] + [(min(max(last, 1), full), table[-1][1])]
    table = [(points, length) for points, length in table if points and length]
    if sum(points for points, _ in table) != count or any(n > length * _MOST_POINTS_A_BYTE for n, length in table):
        raise InputError(f"the file is damaged: it does not hold the {count:,} points that its header claims")
    if start + sum(length for _, length in table) > envelope.points_end:
        raise InputError("the file is truncated or damaged: its compressed points run past its end")
    stream.seek(start)
    return table


def _read_table(stream: BinaryIO, vlr: lazrs.LazVlr, start: int, end: int) -> list[tuple[int, int]]:
    table_at = int.from_bytes(stream.read(8), "little", signed=True)
    if table_at == -1:  # a writer that could not seek put the offset at the end
        stream.seek(-8, 2)
        table_at = int.from_bytes(stream.read(8), "little", signed=True)
    if not start <= table_at <= end - 8:
        raise InputError("the file is truncated: the index of its compressed points is missing")
    stream.seek(table_at + 4)
    if int.from_bytes(stream.read(4), "little") > (table_at - start) // vlr.item_size() + 1:
        raise InputError("the file is damaged: the index of its compressed points is impossible")
    stream.seek(table_at)
    table = lazrs.read_chunk_table_only(stream, vlr)
    return [entry for entry in table if entry[1] >= vlr.item_size()]  # a chunk starts with a whole point, if it has any


def _check_used_up(chunk: bytes, recipe: bytes, count: int, dtype: np.dtype) -> None:
    """Only the header says how many points the last chunk has. If they decode without its end, it has more."""
    with suppress(lazrs.LazrsError):
        lazrs.decompress_points_with_chunk_table(
            chunk[:-5], recipe, np.empty(count * dtype.itemsize, np.uint8), [(count, len(chunk) - 5)]
        )
        raise InputError("the header is damaged: the file holds more points than it claims")


def _check_layers(packed: bytes, table: list[tuple[int, int]], point_format: laspy.PointFormat) -> None:
    """A layered chunk is its first point, its count, and the size of each layer, which lazrs allocates unchecked."""
    layers = 9 + {7: 1, 8: 2, 9: 1, 10: 3}.get(point_format.id, 0) + point_format.num_extra_bytes
    start = 0
    for points, length in table:
        preamble = packed[start : start + length][point_format.size :][: 4 + 4 * layers].ljust(4 + 4 * layers, b"\xff")
        stated, *sizes = struct.unpack(f"<{1 + layers}I", preamble)
        if stated != points or sum(sizes) > length:
            raise InputError("the file is damaged: a chunk of compressed points does not match the header")
        start += length


@contextmanager
def _lazrs_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in Rust arrives as a class that cannot be imported and is no Exception.
        if isinstance(error, lazrs.LazrsError) or type(error).__name__ == "PanicException":
            raise InputError(f"the compressed points are truncated or damaged ({error})") from error
        raise
