"""From a PLY file to a cloud."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats import rows, storage, tabular
from fewpoint.io.formats.ply import lists
from fewpoint.io.formats.ply.header import VERTEX, Element, Header, read_header
from fewpoint.io.formats.ply.lists import ListColumn, Table


@dataclass(frozen=True)
class PlySource:
    """All that a PLY file holds besides the cloud's positions and fields."""

    header: Header
    bodies: dict[int, bytes] = field(default_factory=dict)  # of the other elements, by their place in the header
    lists: dict[str, ListColumn] = field(default_factory=dict)  # the vertices' list properties
    text_reach: float | None = None  # see storage.kept_types

    def select(self, points: np.ndarray | slice) -> "PlySource":
        """Faces point at the vertices as they were numbered, so a selection has none."""
        return replace(self, bodies={}, lists={name: column.select(points) for name, column in self.lists.items()})

    def lost_in(self, suffix: str) -> list[str]:
        if suffix == ".ply":
            return []
        others = [element.name for element in self.header.elements if element.name != VERTEX and element.count]
        return [*(f"the list {name!r}" for name in self.lists), *(f"the {name!r} elements" for name in others)]


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    tabular.check_whole(path)
    with path.open("rb") as stream:
        header = read_header(stream)
        body = stream.read()
    table, bodies = _read_text(header, body) if header.is_text else _read_binary(header, body)
    cloud = tabular.to_cloud({name: column for name, column in table.items() if isinstance(column, np.ndarray)})
    vertex_lists = {name: column for name, column in table.items() if isinstance(column, ListColumn)}
    cloud.source = PlySource(header, bodies, vertex_lists, storage.reach_of(cloud) if header.is_text else None)
    yield cloud


def _read_text(header: Header, body: bytes) -> tuple[Table, dict[int, bytes]]:
    """The vertices, and the bodies of the other elements."""
    lines = rows.split(body)
    table: Table = {}
    bodies = {}
    start = 0
    for place, element in enumerate(header.elements):
        own_lines = lines[start : start + element.count]
        if len(own_lines) < element.count:
            raise _truncated(element)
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


def _read_binary(header: Header, body: bytes) -> tuple[Table, dict[int, bytes]]:
    """The vertices, and the bodies of the other elements."""
    order = header.byte_order
    table: Table = {}
    bodies = {}
    start = 0
    for place, element in enumerate(header.elements):
        bounds = lists.row_bounds(element, body, start, order)
        end = bounds[-1]
        if end > len(body):
            raise _truncated(element)
        if element.name != VERTEX:
            bodies[place] = body[start:end]
        elif element.has_lists:
            table = lists.read_binary(element, body, bounds, order)
        else:
            record = [(name, each.dtype(order)) for name, each in element.properties.items()]
            records = np.frombuffer(body, record, element.count, start)
            table = {name: records[name].astype(each.dtype()) for name, each in element.properties.items()}
        start = end
    if body[start:].strip(b"\0\r\n "):
        raise _overfull()
    return table, bodies


def _truncated(element: Element) -> InputError:
    return InputError(f"the file is truncated: it does not hold the {element.count:,} of {element.name} that it claims")


def _overfull() -> InputError:
    return InputError("the header is damaged: the file holds more than it claims")
