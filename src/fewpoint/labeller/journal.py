"""The strokes file: a versioned header, then a line of JSON for each edit, on disk before it is shown."""

import json
import os
from pathlib import Path
from typing import Any

from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import files

VERSION = 1

Edit = dict[str, Any]


class Journal:
    """The edits of a labelling session. `done` holds those that count, and `undone` those that redo would restore."""

    def __init__(self, path: Path, scan: str) -> None:
        """`scan` identifies the points that the edits' indices refer to."""
        self.path = path
        self.revision = 0  # the number of edits in the file, undos and redos among them
        self.done: list[Edit] = []
        self.undone: list[Edit] = []
        if not path.exists():
            header = {"kind": "strokes", "version": VERSION, "scan": scan}
            files.write_bytes(path, json.dumps(header).encode() + b"\n", overwrite=False)
        with blaming(path):
            data = path.read_bytes()
        *lines, torn = data.split(b"\n")  # a killed server may leave half a line, which nobody was told is saved
        self._size = len(data)  # of the file, as this process last left it
        self._end = len(data) - len(torn)  # of its last whole line
        self._replay(lines, scan)

    def _replay(self, lines: list[bytes], scan: str) -> None:
        """Check the header, and apply the edits that follow it."""
        path = self.path
        try:
            header = json.loads(lines[0])
            if header["version"] > VERSION:
                raise FileError(path, "made by a later fewpoint: upgrade to open it")
            if header["scan"] != scan:
                raise FileError(path, "these strokes were painted on other points: choose another folder with -o")
            for line in lines[1:]:
                self._apply(json.loads(line))
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise FileError(path, f"line {self.revision + 2 if lines else 1} or the header is damaged") from error

    def add(self, edit: Edit) -> None:
        """Save an edit to disk, and then apply it."""
        action = edit["action"]
        if (action == "undo" and not self.done) or (action == "redo" and not self.undone):
            raise InputError(f"there is nothing to {action}")
        with blaming(self.path), self.path.open("r+b", buffering=0) as stream:
            if stream.seek(0, os.SEEK_END) != self._size:
                raise InputError("another fewpoint label is saving to this file: stop one of them")
            line = json.dumps(edit, separators=(",", ":")).encode() + b"\n"
            try:
                stream.seek(self._end)
                stream.truncate()
                if stream.write(line) != len(line):
                    raise InputError("no space is left to save the stroke")
                os.fsync(stream.fileno())
            finally:
                self._size = stream.seek(0, os.SEEK_END)
        self._end = self._size
        self._apply(edit)

    def _apply(self, edit: Edit) -> None:
        if edit["action"] == "undo":
            self.undone.append(self.done.pop())
        elif edit["action"] == "redo":
            self.done.append(self.undone.pop())
        else:
            self.done.append(edit)
            self.undone.clear()
        self.revision += 1
