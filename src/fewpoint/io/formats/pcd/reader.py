"""From a PCD file to clouds. A plain binary file comes in chunks, and a text or compressed one whole."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats import binary, rows, storage, tabular
from fewpoint.io.formats.pcd import packed_colour
from fewpoint.io.formats.pcd.header import NO_VIEWPOINT, Header, is_padding, read_header
from fewpoint.io.formats.tabular import Columns

SIZES = struct.Struct("<II")  # before compressed points: their size as stored, and their plain size
_MOST_COMPRESSION = 100  # LZF's best ratio is 88
_PADDING = b"\0\r\n"  # PCL pads a file to a whole page


@dataclass(frozen=True)
class PcdSource:
    """All that a PCD file holds besides the cloud's positions and fields."""

    header: Header
    hidden: Columns = field(default_factory=dict)  # padding and packed colour, as they were read
    first_index: int | None = None  # in the file, of a chunk's first point; a selection has none
    text_reach: float | None = None  # see storage.kept_types

    def select(self, points: np.ndarray | slice) -> "PcdSource":
        return replace(self, first_index=None, hidden={name: values[points] for name, values in self.hidden.items()})

    def lost_in(self, suffix: str) -> list[str]:
        lost = []
        if self.header.height > 1:
            lost.append("the rows of an organised cloud")
        if [word.rstrip("0").rstrip(".") or "0" for word in self.header.viewpoint.split()] != NO_VIEWPOINT.split():
            lost.append("the viewpoint")
        return [] if suffix == ".pcd" else lost


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    with path.open("rb") as stream:
        header = read_header(stream)
        if header.encoding != "binary" or size is None:
            tabular.check_whole(path)
        if header.encoding == "binary":
            yield from _binary_chunks(header, stream, size)
        else:
            read_body = _read_text if header.is_text else _read_compressed
            yield _as_cloud(header, read_body(header, stream.read()), first_index=0)


def _as_cloud(header: Header, columns: Columns, first_index: int) -> Cloud:
    colour_field = packed_colour.find(header.types)
    hidden = {name: columns.pop(name) for name in header.types if is_padding(name) or name == colour_field}
    cloud = tabular.to_cloud(columns)
    # Colour that has its own fields too is deeper there than a byte.
    if colour_field and not all(band in cloud for band in COLOUR):
        bands = packed_colour.unpack(packed_colour.bits_of(hidden[colour_field]), packed_colour.bands_in(colour_field))
        cloud.update({band: values for band, values in bands.items() if band not in cloud.fields})
    cloud.source = PcdSource(header, hidden, first_index, storage.reach_of(cloud) if header.is_text else None)
    return cloud


def _read_text(header: Header, body: bytes) -> Columns:
    lines = rows.split(body)
    if len(lines) != header.points:
        raise _mismatch(header)
    return rows.parse(lines, header.types, nan_is_zero=True)


def _binary_chunks(header: Header, stream: BinaryIO, size: int | None) -> Iterator[Cloud]:
    start = stream.tell()
    if not binary.ends_at(stream, start + _plain_size(header), _PADDING):
        raise _mismatch(header)
    record = np.dtype(list(header.types.items()))
    for span in tabular.chunk_spans(header.points, size):
        body = binary.read_exactly(stream, start + span.start * record.itemsize, start + span.stop * record.itemsize)
        records = np.frombuffer(body, record)
        yield _as_cloud(header, {name: records[name].copy() for name in header.types}, span.start)


def _read_compressed(header: Header, body: bytes) -> Columns:
    """Here the values lie field by field, and not point by point."""
    plain = _decompress(header, body) if header.points else b""
    columns = {}
    start = 0
    for name, dtype in header.types.items():
        columns[name] = np.frombuffer(plain, dtype, header.points, start).copy()
        start += header.points * dtype.itemsize
    return columns


def _decompress(header: Header, body: bytes) -> bytes:
    size = _plain_size(header)
    if len(body) < SIZES.size or size > _MOST_COMPRESSION * len(body):
        raise _mismatch(header)
    stored_size, stated_size = SIZES.unpack_from(body)
    try:
        plain = lzf.decompress(body[SIZES.size : SIZES.size + stored_size], size)
    except ValueError as error:
        raise _mismatch(header) from error
    if plain is None or not len(plain) == stated_size == size:
        raise _mismatch(header)
    return plain


def _plain_size(header: Header) -> int:
    return header.points * sum(dtype.itemsize for dtype in header.types.values())


def _mismatch(header: Header) -> InputError:
    return InputError(f"the file is truncated or damaged: it does not hold the {header.points:,} points that it claims")
