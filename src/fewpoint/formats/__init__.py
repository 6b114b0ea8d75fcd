"""Reading and writing scans. A file's extension chooses its format.

Each format offers `chunks(path, size)`, which yields at least one cloud, and `write(stream, clouds, suffix)`.
"""

import io
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from fewpoint import files
from fewpoint.cloud import Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.files import PathLike

CHUNK_POINTS = 1_000_000

READABLE = {".las": "las", ".laz": "las"}
WRITABLE = READABLE


def read(path: PathLike) -> Cloud:
    """The whole of a scan."""
    (cloud,) = chunks(Path(path), None)
    return cloud


def write(path: PathLike, cloud: Cloud, *, overwrite: bool = False) -> None:
    """Write a cloud. One that was read from this format keeps all that its file held."""
    write_chunks(Path(path), [cloud], overwrite)


def chunks(path: Path, size: int | None = CHUNK_POINTS) -> Iterator[Cloud]:
    """A scan in order, in pieces of about `size` points."""
    files.check_readable(path)
    module = _format(path, READABLE, "read")
    with blaming(path):
        yield from module.chunks(path, size)


def write_chunks(path: Path, clouds: Iterable[Cloud], overwrite: bool) -> None:
    module = _format(path, WRITABLE, "write")
    with files.writing(path, overwrite) as stream:
        module.write(stream, clouds, path.suffix.lower())


def rehearse(path: Path, cloud: Cloud) -> None:
    """Raise what writing these points to `path` would raise, without touching it."""
    with blaming(path):
        _format(path, WRITABLE, "write").write(io.BytesIO(), [cloud], path.suffix.lower())


def _format(path: Path, known: dict[str, str], verb: str) -> ModuleType:
    if (name := known.get(path.suffix.lower())) is None:
        raise FileError(path, f"cannot {verb} this kind of file; the name must end in one of {' '.join(known)}")
    return import_module(f"fewpoint.formats.{name}")
