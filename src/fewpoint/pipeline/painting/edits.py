"""What a user can do to a labelling. Each edit is one line of the strokes file.

A class goes by a number that never changes, whatever becomes of its name and its code.
"""

import zlib
from typing import Annotated

import msgspec
import numpy as np

Points = dict[str, bytes]  # for each scan's identity, what `pack` gives for the numbers of some of its points


class _Edit(msgspec.Struct, tag_field="action", tag=str.lower, frozen=True, omit_defaults=True):
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]  # so that an edit that is sent twice counts once


class Add(_Edit, frozen=True):
    number: int
    name: str
    code: int


class Change(_Edit, frozen=True):
    """None leaves a property as it is."""

    number: int
    name: str | None = None
    code: int | None = None
    locked: bool | None = None
    relabelled: bool | None = None
    bias: Annotated[float, msgspec.Meta(ge=-1, le=1)] | None = None


class Merge(_Edit, frozen=True):
    number: int
    into: int


class Clear(_Edit, frozen=True):
    """Removes all of a class's paint."""

    number: int


class Delete(_Edit, frozen=True):
    number: int


class Paint(_Edit, frozen=True):
    number: int  # or -1, which takes from the points the class that their file gives them
    points: Points
    teaches: bool = True
    level: Annotated[int, msgspec.Meta(ge=0, le=15)] = 0  # that it was thinned to in the view, and is learned at


class Erase(_Edit, frozen=True):
    points: Points


class Undo(_Edit, frozen=True):
    pass


class Redo(_Edit, frozen=True):
    pass


Edit = Add | Change | Merge | Clear | Delete | Paint | Erase | Undo | Redo


def pack(numbers: np.ndarray) -> bytes:
    """Rising numbers, as the steps between them, compressed."""
    return zlib.compress(np.diff(numbers, prepend=0).astype("<u4").tobytes(), level=1)


def unpack(packed: bytes) -> np.ndarray:
    return np.cumsum(np.frombuffer(zlib.decompress(packed), "<u4"), dtype=np.int64)
