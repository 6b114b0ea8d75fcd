"""A PLY file's header: its encoding, its comments, and the properties of each element."""

from codecs import BOM_UTF8
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.tabular import HEADER_BYTES

VERTEX = "vertex"

_STANDARD_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
# Many programs write NumPy's names, such as float32. A few write types that the standard lacks.
_TYPES = {np.dtype(code).name: code for code in (*_STANDARD_TYPES.values(), "i8", "u8")}
_TYPES |= _STANDARD_TYPES | {"bool": "u1"}
_BYTE_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}
_MOST_COUNT_DIGITS = 18


class Property(NamedTuple):
    """The types of a property, as the header spells them."""

    type: str
    length_type: str | None = None  # only a list has one

    @classmethod
    def of(cls, dtype: np.dtype) -> "Property":
        names = {code: name for name, code in _STANDARD_TYPES.items()}
        return cls(names[dtype.str[1:]])

    def dtype(self, order: str = "=") -> np.dtype:
        return np.dtype(order + _TYPES[self.type])

    def length_dtype(self, order: str = "=") -> np.dtype:
        """Unsigned, since no length is negative."""
        return np.dtype(order + _TYPES[self.length_type or "uchar"].replace("i", "u"))


@dataclass
class Element:
    name: str
    count: int
    properties: dict[str, Property] = field(default_factory=dict)

    @property
    def has_lists(self) -> bool:
        return any(each.length_type for each in self.properties.values())

    def record(self, order: str) -> np.dtype:
        """The type of a binary row, for an element that has no lists."""
        return np.dtype([(name, each.dtype(order)) for name, each in self.properties.items()])

    def truncated(self) -> InputError:
        return InputError(f"the file is truncated: it does not hold the {self.count:,} of {self.name} that it claims")


@dataclass(frozen=True)
class Header:
    encoding: str
    comments: list[str]
    elements: list[Element]

    @property
    def is_text(self) -> bool:
        return self.encoding == "ascii"

    @property
    def byte_order(self) -> str:
        return _BYTE_ORDERS[self.encoding]

    @property
    def vertices(self) -> Element:
        return next(element for element in self.elements if element.name == VERTEX)

    def to_bytes(self) -> bytes:
        lines = ["ply", f"format {self.encoding} 1.0", *self.comments]
        for element in self.elements:
            lines.append(f"element {element.name} {element.count}")
            for name, each in element.properties.items():
                prefix = f"list {each.length_type} " if each.length_type else ""
                lines.append(f"property {prefix}{each.type} {name}")
        lines.append("end_header\n")
        return "\n".join(lines).encode(errors="surrogateescape")


def read_header(stream: BinaryIO) -> Header:
    if stream.readline(8).removeprefix(BOM_UTF8).strip() != b"ply":
        raise InputError("not a PLY file")
    encoding = ""
    comments = []
    elements: list[Element] = []
    while (line := _next_line(stream)) != "end_header":
        match line.split():
            case []:
                pass
            case ["comment" | "obj_info", *_]:
                comments.append(line)
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isascii() and count.isdigit() and len(count) <= _MOST_COUNT_DIGITS:
                elements.append(Element(name, int(count)))
            case ["property", *types, name] if elements and name not in elements[-1].properties:
                elements[-1].properties[name] = _property(types, line)
            case _:
                raise _damaged_at(line)
    vertices = [element for element in elements if element.name == VERTEX]
    if not encoding or len(vertices) != 1 or not vertices[0].properties:
        raise InputError("the header needs a format and one element of vertices")
    return Header(encoding, comments, elements)


def _next_line(stream: BinaryIO) -> str:
    line = stream.readline(HEADER_BYTES).decode(errors="surrogateescape")
    cut_short = not line.endswith("\n") and line.strip() != "end_header"
    if cut_short or stream.tell() > HEADER_BYTES:
        raise InputError("the file is truncated, or its header has no end")
    return line.strip()


def _property(types: list[str], line: str) -> Property:
    match types:
        case [name] if name in _TYPES:
            return Property(name)
        case ["list", length, name] if name in _TYPES and length in _TYPES and _TYPES[length][0] != "f":
            return Property(name, length)
    raise _damaged_at(line)


def _damaged_at(line: str) -> InputError:
    return InputError(f"the header is damaged at {line[:60]!r}")
