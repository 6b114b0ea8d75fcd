"""The strokes file: a versioned header, then a line of JSON for each edit, on disk before it is shown."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import files
from fewpoint.pipeline.painting.edits import Edit

VERSION = 2


class _Header(msgspec.Struct):
    kind: str
    version: int


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.edits: list[Edit] = []
        self._end = 0  # of the last whole line
        if path.exists():
            self._read()

    def add(self, edits: Sequence[Edit]) -> None:
        """Return only when the edits are on disk."""
        if not self._end:
            header = msgspec.json.encode(_Header("strokes", VERSION)) + b"\n"
            files.write_bytes(self.path, header, overwrite=False)
            self._end = len(header)
        lines = msgspec.json.Encoder().encode_lines(edits)
        with blaming(self.path), self.path.open("r+b", buffering=0) as stream:
            stream.seek(self._end)
            stream.truncate()
            if stream.write(lines) != len(lines):
                raise InputError("no space is left to save the stroke")
            os.fsync(stream.fileno())
        self._end += len(lines)
        self.edits += edits

    def _read(self) -> None:
        with blaming(self.path):
            data = self.path.read_bytes()
        *lines, torn = data.split(b"\n")  # a killed server may leave half a line, which nobody was told is saved
        self._end = len(data) - len(torn)
        try:
            if msgspec.json.decode(lines[0], type=_Header).version > VERSION:
                raise FileError(self.path, "made by a later fewpoint: upgrade to open it")
            decoder = msgspec.json.Decoder(Edit)
            for line in lines[1:]:
                self.edits.append(decoder.decode(line))
        except (msgspec.DecodeError, IndexError) as error:
            raise FileError(self.path, f"line {len(self.edits) + 2} or the header is damaged") from error
