"""Reading the body of a binary file a part at a time."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io.files import Stamp, stamp_of

BLOCK_BYTES = 1 << 20


def size_of(stream: BinaryIO) -> int:
    return os.fstat(stream.fileno()).st_size


def read_exactly(stream: BinaryIO, start: int, stop: int) -> bytes:
    """Bytes that the file was seen to have."""
    stream.seek(start)
    data = stream.read(stop - start)
    if len(data) < stop - start:
        raise InputError("the file was cut short while it was being read")
    return data


def blocks(stream: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    for at in range(start, stop, BLOCK_BYTES):
        yield read_exactly(stream, at, min(at + BLOCK_BYTES, stop))


def ends_at(stream: BinaryIO, end: int, padding: bytes) -> bool:
    """Whether a file reaches `end`, and holds only these bytes of `padding` after it."""
    size = size_of(stream)
    return end <= size and not any(block.strip(padding) for block in blocks(stream, end, size))


class FilePart(NamedTuple):
    """Bytes that stay in their file until they are copied."""

    path: Path
    stamp: Stamp
    start: int
    stop: int

    def blocks(self) -> Iterator[bytes]:
        with blaming(self.path), self.path.open("rb") as stream:
            if stamp_of(self.path) != self.stamp:
                raise FileError(self.path, "the file changed after its points were read")
            yield from blocks(stream, self.start, self.stop)
