"""Keeping the chunks of a scan in bounded memory, for a writer whose header depends on every point."""

import os
import tempfile
from collections import UserDict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

Table = MutableMapping[str, np.ndarray]  # the columns of one chunk

_HELD_POINTS = 1_000_000  # beside the first chunk, which is in memory in any case


class Spool(ExitStack):
    """Holds the first chunks in memory, and the rest in a file in `folder` that has no name and cannot be left over."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self.counts: list[int] = []  # of each chunk's points
        self.tables: list[Table] = []
        self._later_points = 0

    def add(self, columns: Mapping[str, np.ndarray], count: int) -> None:
        """Keep the columns of a chunk of `count` points."""
        self._later_points += count if self.tables else 0
        is_held = self._later_points <= _HELD_POINTS
        self.tables.append(dict(columns) if is_held else _StoredTable(self._file, columns))
        self.counts.append(count)

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(dir=self._folder))


class Column:
    """One column of all the chunks. It can be gone through many times, and has one chunk in memory at a time."""

    def __init__(self, tables: Sequence[Table], name: str) -> None:
        self._tables = tables
        self._name = name

    def __iter__(self) -> Iterator[np.ndarray]:
        return (table[self._name] for table in self._tables)


class _Place(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


class _StoredTable(UserDict[str, Any]):
    """A table whose arrays go to the end of a file as they are set, and are mapped into memory as they are asked for.

    Mapping costs nothing for a caller that wants only the type. Of an array of objects, only the type is kept.
    """

    def __init__(self, file: IO[bytes], columns: Mapping[str, np.ndarray]) -> None:
        self._file = file
        super().__init__(columns)

    def __setitem__(self, name: str, values: np.ndarray) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        shape = (0,) if values.dtype.hasobject else values.shape
        self.data[name] = _Place(offset, values.dtype, shape)
        if all(shape):
            self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            self._file.flush()

    def __getitem__(self, name: str) -> np.ndarray:
        offset, dtype, shape = self.data[name]
        if not all(shape):  # an empty array cannot be mapped
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(self._file, dtype, "r", offset, shape))
