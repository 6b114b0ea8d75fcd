"""From a PLY file to clouds. A binary file comes in chunks, and a text file whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io.files import stamp_of
from fewpoint.io.formats import binary, rows, storage, tabular
from fewpoint.io.formats.binary import FilePart
from fewpoint.io.formats.ply import lists, walking
from fewpoint.io.formats.ply.header import VERTEX, Header, read_header
from fewpoint.io.formats.ply.lists import ListColumn, Table

Bodies = dict[int, bytes | FilePart]  # of the elements other than the vertices, by their place in the header

_PADDING = b"\0\r\n "


@dataclass(frozen=True)
class PlySource:
    """All that a PLY file holds besides the cloud's positions and fields."""

    header: Header
    bodies: Bodies = field(default_factory=dict)
    lists: dict[str, ListColumn] = field(default_factory=dict)  # the vertices' list properties
    text_reach: float | None = None  # see storage.kept_types
    first_index: int | None = None  # in the file, of a chunk's first point; a selection has none

    def select(self, points: np.ndarray | slice) -> "PlySource":
        """Faces point at the vertices as they were numbered, so a selection has none."""
        selected = {name: column.select(points) for name, column in self.lists.items()}
        return replace(self, bodies={}, lists=selected, first_index=None)

    def lost_in(self, suffix: str) -> list[str]:
        if suffix == ".ply":
            return []
        others = [element.name for element in self.header.elements if element.name != VERTEX and element.count]
        return [*(f"the list {name!r}" for name in self.lists), *(f"the {name!r} elements" for name in others)]


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    with path.open("rb") as stream:
        header = read_header(stream)
        if header.is_text or size is None:
            tabular.check_whole(path)
        if header.is_text:
            table, bodies = _read_text(header, stream.read())
            yield _as_cloud(table, PlySource(header, bodies, first_index=0))
            return
        start, bodies = _find_elements(path, stream, header, keep_bodies=size is None)
        for span in tabular.chunk_spans(header.vertices.count, size):
            table, start = _read_vertices(stream, header, start, span.stop - span.start)
            yield _as_cloud(table, PlySource(header, bodies, first_index=span.start))


def _as_cloud(table: Table, source: PlySource) -> Cloud:
    cloud = tabular.to_cloud({name: column for name, column in table.items() if isinstance(column, np.ndarray)})
    vertex_lists = {name: column for name, column in table.items() if isinstance(column, ListColumn)}
    text_reach = storage.reach_of(cloud) if source.header.is_text else None
    cloud.source = replace(source, lists=vertex_lists, text_reach=text_reach)
    return cloud


def _read_text(header: Header, body: bytes) -> tuple[Table, Bodies]:
    """The vertices, and the bodies of the other elements."""
    lines = rows.split(body)
    table: Table = {}
    bodies: Bodies = {}
    start = 0
    for place, element in enumerate(header.elements):
        own_lines = lines[start : start + element.count]
        if len(own_lines) < element.count:
            raise element.truncated()
        if element.name != VERTEX:
            bodies[place] = b"\n".join([*own_lines, b""])
        elif element.has_lists:
            table = lists.read_text(element, own_lines)
        else:
            table = dict(rows.parse(own_lines, {name: each.dtype() for name, each in element.properties.items()}))
        start += element.count
    if start < len(lines):
        raise _overfull()
    return table, bodies


def _find_elements(path: Path, stream: BinaryIO, header: Header, keep_bodies: bool) -> tuple[int, Bodies]:
    """Where the vertices of a binary file start, and the other elements. A file of the wrong length is refused here.

    A cloud that is read whole keeps those in memory, since it may outlive its file.
    """
    stamp = stamp_of(path)
    bodies: Bodies = {}
    start = stream.tell()
    for place, element in enumerate(header.elements):
        end = walking.end_of(element, stream, start, header.byte_order)
        if element.name == VERTEX:
            first_vertex = start
        elif keep_bodies:
            bodies[place] = binary.read_exactly(stream, start, end)
        else:
            bodies[place] = FilePart(path.absolute(), stamp, start, end)
        start = end
    if not binary.ends_at(stream, start, _PADDING):
        raise _overfull()
    return first_vertex, bodies


def _read_vertices(stream: BinaryIO, header: Header, start: int, count: int) -> tuple[Table, int]:
    """`count` binary vertices from the byte `start`, and where they end."""
    element = header.vertices
    order = header.byte_order
    if element.has_lists:
        bounds = np.concatenate([[start], *walking.row_ends(element, stream, start, count, order)])
        end = int(bounds[-1])
        return lists.read_binary(element, binary.read_exactly(stream, start, end), bounds[:-1] - start, order), end
    record = element.record(order)
    end = start + count * record.itemsize
    records = np.frombuffer(binary.read_exactly(stream, start, end), record)
    return {name: records[name].astype(each.dtype()) for name, each in element.properties.items()}, end


def _overfull() -> InputError:
    return InputError("the header is damaged: the file holds more than it claims")
