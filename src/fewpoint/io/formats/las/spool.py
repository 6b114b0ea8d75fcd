"""Keeping the chunks of a scan for a second pass, in bounded memory."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from fewpoint.cloud import Cloud

_HELD_POINTS = 2_000_000  # beside the first chunk, which is in memory in any case


class Spool(ExitStack):
    """Holds the first chunks in memory, and the rest in a file in `folder` that has no name and cannot be left over."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._held: list[Cloud] = []
        self._later_points = 0
        self._file: IO[bytes] | None = None
        self._stored: list[list[tuple[str, np.dtype, tuple[int, ...]]]] = []  # each chunk's arrays; xyz is first

    def add(self, cloud: Cloud) -> None:
        """Its fields must be numbers."""
        self._later_points += len(cloud) if self._held else 0
        if self._later_points <= _HELD_POINTS:
            self._held.append(cloud)
            return
        if self._file is None:
            self._file = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        arrays = [("xyz", cloud.xyz), *cloud.fields.items()]
        for _, array in arrays:
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._stored.append([(name, array.dtype, array.shape) for name, array in arrays])

    def clouds(self) -> Iterator[Cloud]:
        yield from self._held
        if self._file is None:
            return
        self._file.seek(0)
        for layout in self._stored:
            arrays = [
                (name, np.fromfile(self._file, dtype, int(np.prod(shape))).reshape(shape))
                for name, dtype, shape in layout
            ]
            cloud = Cloud(arrays[0][1])
            cloud.update(dict(arrays[1:]))
            yield cloud
