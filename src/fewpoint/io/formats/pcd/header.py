"""A PCD file's header."""

import math
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.tabular import HEADER_BYTES

ENCODINGS = ("ascii", "binary", "binary_compressed")
NO_VIEWPOINT = "0 0 0 1 0 0 0"

_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_KINDS = {"F": "f", "I": "i", "U": "u"}
_PADDING = "_"  # any number of fields can have this name, so here a blank and their place follow it


def is_padding(name: str) -> bool:
    return name.startswith(f"{_PADDING} ")


@dataclass(frozen=True)
class Header:
    types: dict[str, np.dtype]  # a field with a COUNT above 1 has a shape
    points: int = 0
    height: int = 1  # the rows of an organised cloud
    viewpoint: str = NO_VIEWPOINT
    encoding: str = "binary"

    @property
    def is_text(self) -> bool:
        return self.encoding == "ascii"

    def to_bytes(self) -> bytes:
        types = self.types.values()
        entries = {
            "VERSION": "0.7",
            "FIELDS": " ".join(_PADDING if is_padding(name) else name for name in self.types),
            "SIZE": " ".join(str(dtype.base.itemsize) for dtype in types),
            "TYPE": " ".join(dtype.base.kind.upper() for dtype in types),
            "COUNT": " ".join(str(math.prod(dtype.shape)) for dtype in types),
            "WIDTH": self.points // self.height,
            "HEIGHT": self.height,
            "VIEWPOINT": self.viewpoint,
            "POINTS": self.points,
            "DATA": self.encoding,
        }
        return "".join(f"{key} {value}\n" for key, value in entries.items()).encode(errors="surrogateescape")


def read_header(stream: BinaryIO) -> Header:
    entries = _read_entries(stream)
    try:
        types = _field_types(entries)
        width = int((entries.get("WIDTH") or entries["POINTS"])[0])
        height = int(entries.get("HEIGHT", ["1"])[0])
        points = int(entries.get("POINTS", [width * height])[0])
        (encoding,) = entries["DATA"]
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"the header is damaged: {error!r}") from error
    counts_agree = points == width * height and min(width, height) >= 0
    fields_agree = len(types) == len(entries["FIELDS"]) and all(dtype.itemsize for dtype in types.values())
    if not (counts_agree and fields_agree):
        raise InputError("the header is damaged: its counts or its fields contradict each other")
    if encoding.lower() not in ENCODINGS:
        raise InputError(f"the header is damaged: there is no encoding {encoding!r}")
    viewpoint = " ".join(entries.get("VIEWPOINT", [NO_VIEWPOINT]))
    return Header(types, points, height or 1, viewpoint, encoding.lower())


def _read_entries(stream: BinaryIO) -> dict[str, list[str]]:
    """The words that follow each key."""
    entries: dict[str, list[str]] = {}
    while "DATA" not in entries:
        line = stream.readline(HEADER_BYTES).decode("utf-8-sig", errors="surrogateescape")
        without_comment = line.partition("#")[0]
        key, *words = without_comment.split() or [""]
        if not line.endswith("\n") or stream.tell() > HEADER_BYTES or key.upper() not in ("", *_KEYS):
            raise InputError("not a PCD file, or its header is truncated or damaged")
        entries[key.upper()] = words
    return entries


def _field_types(entries: dict[str, list[str]]) -> dict[str, np.dtype]:
    names = entries["FIELDS"]
    counts = entries.get("COUNT", ["1"] * len(names))
    described = zip(names, entries["TYPE"], entries["SIZE"], counts, strict=True)
    types = {}
    for place, (name, kind, size, count) in enumerate(described):
        shape = () if count == "1" else (int(count),)
        key = f"{_PADDING} {place}" if name == _PADDING else name
        types[key] = np.dtype((f"<{_KINDS[kind]}{int(size)}", shape))
    return types
