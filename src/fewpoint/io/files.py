"""Writing files so that each appears whole or not at all."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewpoint.errors import FileError, blaming

Stamp = tuple[int, int, int]
PathLike = str | os.PathLike[str]


def check_readable(path: Path) -> None:
    with blaming(path), path.open("rb") as stream:
        if not stream.read(1):
            raise FileError(path, "the file is empty")


def stamp_of(path: Path) -> Stamp:
    """It changes when the file does, even if its modification time is set back."""
    with blaming(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise now what `writing` would raise after the work is done."""
    with blaming(path):
        _check_free(path, overwrite)
        probe = _partial_name(path)
        probe.touch(exist_ok=False)
        probe.unlink()


@contextmanager
def writing(path: Path, overwrite: bool, before_naming: Callable[[Path], None] | None = None) -> Iterator[BinaryIO]:
    """A stream whose contents take the name `path` only if the block ends without an error."""
    with blaming(path):
        _check_free(path, overwrite)
        target = path.resolve()  # a link keeps pointing at its file
        partial = _partial_name(target)
        stream = partial.open("x+b")
        try:
            with stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            _check_free(path, overwrite)
            if target.exists():
                partial.chmod(target.stat().st_mode)
            if before_naming:
                before_naming(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes | memoryview, overwrite: bool) -> None:
    with writing(path, overwrite) as stream:
        stream.write(data)


def save_array(path: Path, array: np.ndarray) -> None:
    """As `np.save` does, which would hide the cause of a failed write."""
    with writing(path, overwrite=True) as stream:
        np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
        stream.write(array.reshape(-1).view(np.uint8).data)


def save_pieces(path: Path, dtype: np.dtype, count: int, pieces: Iterable[np.ndarray]) -> None:
    """As `save_array`, for that many numbers that are never held together."""
    with writing(path, overwrite=True) as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": (count,)})
        for piece in pieces:
            stream.write(np.ascontiguousarray(piece, dtype).data)


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As safetensors does, which would first make two copies of them all."""
    widest_first = sorted(arrays.items(), key=lambda named: -named[1].itemsize)  # which keeps each one aligned
    header, end = {}, 0
    for name, array in widest_first:
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [end, end + array.nbytes]}
        end += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with writing(path, overwrite=True) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for _, array in widest_first:
            stream.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data)


def leftovers(paths: Sequence[Path]) -> list[Path]:
    """What killed runs had half written of these files, which share a folder."""
    names = {path.name[:100] for path in paths}
    return [each for each in paths[0].parent.glob(".*.????????.part") if each.name[1:-14] in names]


def sheet_cell(text: str, separator: str) -> str:
    """Text as one cell of a delimited file, which a spreadsheet will not run as a formula."""
    if re.match(r"\s*(?:[=@]|[-+](?![\d.,]+(?:[eE][-+]?\d+)?\Z))", text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if set(text) & {separator, '"', "\n", "\r"} else text


def _check_free(path: Path, overwrite: bool) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # which refuses a link that leads round in a loop
    if path.exists() and not path.is_file():
        raise FileError(path, "is a folder or a device, not a file")
    if path.exists() and not overwrite:
        raise FileError(path, "already exists; pass --overwrite (overwrite=True in Python) to replace it")
    if not path.parent.is_dir():
        raise FileError(path, f"there is no folder {path.parent}")


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
