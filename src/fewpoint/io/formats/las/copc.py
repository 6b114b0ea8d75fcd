"""COPC: LAZ whose chunks are the nodes of an octree. See the COPC 1.0 specification.

Labels move no point, so the octree stays as it is. Only the offsets and sizes of its chunks change.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fewpoint.io.formats.las.compressed import Chunk, CompressedPoints
from fewpoint.io.formats.las.envelope import LasFile
from fewpoint.io.formats.las.vlrs import Vlr

INFO = (b"copc", 1)
HIERARCHY = (b"copc", 1000)

_ROOT_PAGE = struct.Struct("<QQ")  # its offset and size, in the info record
_ROOT_PAGE_AT = 40
_INFO_SIZE = 160
_ENTRY = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("points", "<i4")])
_CHILD_PAGE = -1  # as an entry's number of points


def is_named_copc(path: Path) -> bool:
    """PDAL and QGIS choose their reader by this ending."""
    return path.name.lower().endswith(".copc.laz")


@dataclass(frozen=True)
class Index:
    info: Vlr
    pages: dict[int, np.ndarray]  # the hierarchy's entries, by each page's offset in the source; the root is first
    chunks: list[Chunk]  # of the source

    def relocated(self, chunks: Sequence[Chunk], hierarchy_start: int) -> tuple[Vlr, Vlr]:
        """The info and hierarchy records for a file that has the same chunks in other places."""
        moved_chunks = {old.start: new for old, new in zip(self.chunks, chunks, strict=True)}
        moved_pages = {}
        position = hierarchy_start
        for offset, page in self.pages.items():
            moved_pages[offset] = position
            position += page.nbytes

        entries = np.concatenate(list(self.pages.values()))
        for entry in entries:
            if entry["points"] == _CHILD_PAGE:
                entry["offset"] = moved_pages[int(entry["offset"])]
            elif entry["points"] > 0:
                chunk = moved_chunks[int(entry["offset"])]
                entry["offset"] = chunk.start
                entry["size"] = chunk.size
            else:
                entry["offset"] = 0
                entry["size"] = 0

        info = bytearray(self.info.data)
        root = next(iter(self.pages.values()))
        _ROOT_PAGE.pack_into(info, _ROOT_PAGE_AT, hierarchy_start, root.nbytes)
        return self.info._replace(data=bytes(info)), Vlr.new(HIERARCHY, b"EPT hierarchy", entries.tobytes())


def read_index(file: LasFile) -> Index | None:
    """None if the file has no index, or one that does not describe its chunks."""
    records = [*file.envelope.vlrs, *file.envelope.evlrs]
    info = next((record for record in records if record.key == INFO and len(record.data) >= _INFO_SIZE), None)
    if info is None or not isinstance(file.points, CompressedPoints) or file.envelope.header.version.minor < 4:
        return None
    pages = _read_pages(records, *_ROOT_PAGE.unpack_from(info.data, _ROOT_PAGE_AT))
    if pages is None:
        return None
    entries = np.concatenate(list(pages.values()))
    nodes = entries[entries["points"] > 0][["offset", "points"]].tolist()
    if sorted(nodes) != [(chunk.start, chunk.points) for chunk in file.points.chunks]:
        return None
    return Index(info, pages, file.points.chunks)


def _read_pages(records: Sequence[Vlr], root_offset: int, root_size: int) -> dict[int, np.ndarray] | None:
    pages: dict[int, np.ndarray] = {}
    unread = [(root_offset, root_size)]
    while unread:
        offset, size = unread.pop()
        data = _bytes_at(records, offset, size)
        if data is None or size % _ENTRY.itemsize or offset in pages:
            return None
        page = np.frombuffer(data, _ENTRY)
        pages[offset] = page
        unread += page[page["points"] == _CHILD_PAGE][["offset", "size"]].tolist()
    return pages


def _bytes_at(records: Sequence[Vlr], offset: int, size: int) -> bytes | None:
    for record in records:
        start = offset - record.data_start
        if record.key == HIERARCHY and 0 <= start <= start + size <= len(record.data):
            return record.data[start : start + size]
    return None
