"""PLY. Every element but the vertices, such as a mesh's faces, is carried over as the bytes that it was."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.formats import tabular

_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
_TYPES = {name: kind for kind, name in _NAMES.items()} | {np.dtype(kind).name: kind for kind in _NAMES} | {"bool": "u1"}
_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass
class _Element:
    name: str
    count: int
    properties: dict[str, list[str]] = field(default_factory=dict)  # each one's type, or its list's two
    data: bytes = b""

    def lines(self) -> list[str]:
        kinds = (
            f"property {'list ' * (len(types) - 1)}{' '.join(types)} {name}" for name, types in self.properties.items()
        )
        return [f"element {self.name} {self.count}", *kinds]


@dataclass(frozen=True)
class PlySource:
    encoding: str
    remarks: list[str]
    elements: list[_Element]

    def select(self, points: np.ndarray | slice) -> "PlySource":
        """Faces point at the vertices as they were numbered, so a selection has none."""
        return replace(self, elements=[element for element in self.elements if element.name == "vertex"])


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    tabular.check_whole(path)
    with path.open("rb") as stream:
        source, body = _read_header(stream), stream.read()
    order, columns, at = _ORDERS[source.encoding], {}, 0
    rows = list(filter(bytes.strip, body.splitlines())) if source.encoding == "ascii" else None
    for element in source.elements:
        end = at + element.count if rows is not None else _binary_end(element, body, at, order)
        if end > len(body if rows is None else rows):
            raise InputError(
                f"the file is truncated: it does not hold the {element.count:,} of {element.name} that it claims"
            )
        if element.name != "vertex":
            element.data = body[at:end] if rows is None else b"".join(row + b"\n" for row in rows[at:end])
        else:
            kinds = {name: np.dtype(order + _TYPES[types[0]]) for name, types in element.properties.items()}
            if rows is None:
                records = np.frombuffer(body, list(kinds.items()), element.count, at)
                columns = {name: records[name].astype(kind.newbyteorder("=")) for name, kind in kinds.items()}
            else:
                columns = tabular.parse_rows(rows[at:end], kinds)
        at = end
    if rows[at:] if rows is not None else body[at:].strip(b"\0\r\n "):
        raise InputError("the header is damaged: the file holds more than it claims")
    cloud = tabular.to_cloud(columns)
    cloud.source = source
    yield cloud


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    pieces = tabular.held_whole(clouds)
    first = pieces[0]
    native = isinstance(first.source, PlySource)
    source = first.source if native else PlySource("binary_little_endian", [], [_Element("vertex", 0)])
    place = [element.name for element in source.elements].index("vertex")
    known = source.elements[place].properties

    def columns_of(cloud: Cloud) -> dict[str, np.ndarray]:
        return tabular.flat_numbers(tabular.to_columns(cloud, list(known) or "xyz"), "PLY")

    # Only a whole scan can be known to fit in bytes.
    pieces = [tabular.eight_bit(first)] if len(pieces) == 1 and not native else pieces
    types = {name: known.get(name) or [_type_for(values)] for name, values in columns_of(pieces[0]).items()}
    elements = [
        *source.elements[:place],
        _Element("vertex", sum(map(len, pieces)), types),
        *source.elements[place + 1 :],
    ]
    lines = [
        "ply",
        f"format {source.encoding} 1.0",
        *source.remarks,
        *chain(*(e.lines() for e in elements)),
        "end_header",
        "",
    ]
    stream.write("\n".join(lines).encode(errors="surrogateescape") + b"".join(e.data for e in elements[:place]))
    kinds = {name: np.dtype(_ORDERS[source.encoding] + _TYPES[kind]) for name, (kind,) in types.items()}
    for cloud in pieces:
        columns = columns_of(cloud)
        if source.encoding == "ascii":
            whole = {
                n: tabular.fitted(n, v, np.dtype("u4" if kinds[n].kind == "u" else "i8"))
                for n, v in columns.items()
                if kinds[n].kind != "f"
            }
            stream.write(tabular.format_rows((columns | whole).values()))
        else:
            stream.write(tabular.pack(columns, kinds, len(cloud)).view(np.uint8).data)
    stream.write(b"".join(element.data for element in elements[place + 1 :]))


def _type_for(values: np.ndarray) -> str:
    if values.dtype.str[1:] in _NAMES:
        return _NAMES[values.dtype.str[1:]]
    return (
        "uchar"
        if values.dtype == bool
        else "int"
        if values.dtype.kind == "i" and (np.abs(values) < 2**31).all()
        else "double"
    )


def _read_header(stream: BinaryIO) -> PlySource:
    if stream.readline(8).strip() != b"ply":
        raise InputError("not a PLY file")
    encoding, remarks, elements = "", [], list[_Element]()
    while (line := stream.readline(tabular.HEADER_BYTES).decode(errors="surrogateescape")).strip() != "end_header":
        if not line.endswith("\n") or stream.tell() > tabular.HEADER_BYTES:
            raise InputError("the file is truncated, or its header has no end")
        match line.split():
            case [] | ["comment" | "obj_info", *_]:
                remarks += [line.strip()] if line.strip() else []
            case ["format", name, _] if name in _ORDERS:
                encoding = name
            case ["element", name, count] if count.isascii() and count.isdigit() and len(count) < 19:
                elements.append(_Element(name, int(count)))
            case ["property", *types, name] if elements and name not in elements[-1].properties and _known(types):
                elements[-1].properties[name] = types[-2:]
            case _:
                raise InputError(f"the header is damaged at {line.strip()[:60]!r}")
    vertices = [element for element in elements if element.name == "vertex"]
    if not encoding or len(vertices) != 1 or not vertices[0].properties:
        raise InputError("the header needs a format and one element of vertices")
    if any(len(types) > 1 for types in vertices[0].properties.values()):
        raise InputError("vertices with a list as a property are not supported")
    return PlySource(encoding, remarks, elements)


def _known(types: list[str]) -> bool:
    listed = len(types) == 3 and types[0] == "list" and _TYPES.get(types[1], "f")[0] != "f"
    return (listed or len(types) == 1) and types[-1] in _TYPES


def _binary_end(element: _Element, body: bytes, start: int, order: str) -> int:
    """Where an element ends; past the body's end if it is cut short."""
    kinds = [[np.dtype(_TYPES[name]) for name in types] for types in element.properties.values()]

    def walk(at: int) -> tuple[int, list[int]]:
        """The end of one item, and the places of its lists' lengths."""
        places: list[int] = []
        for *counter, kind in kinds:
            length = 1
            if counter:
                (length,) = struct.unpack_from(order + counter[0].char.upper(), body, at)
                places += range(at, at := at + counter[0].itemsize)
            at += length * kind.itemsize
        return at, places

    try:
        end, places = walk(start) if element.count else (start, [])
        stride = end - start
        # Nearly always every face has as many corners as the first.
        if not places or (
            start + stride * element.count <= len(body)
            and not np.ptp(
                np.frombuffer(body, "u1", stride * element.count, start).reshape(-1, stride)[
                    :, np.subtract(places, start)
                ],
                axis=0,
            ).any()
        ):
            return start + stride * element.count
        for _ in range(element.count - 1):
            end, _ = walk(end)
    except struct.error:
        return len(body) + 1
    return end
