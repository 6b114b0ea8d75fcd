"""Reading and writing scans. A file's extension chooses its format.

Each format offers `chunks(path, size)`, which yields at least one cloud, and `write(stream, clouds, path)`.
"""

import glob
import io
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from fewpoint import files, progress
from fewpoint.cloud import Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.files import PathLike

CHUNK_POINTS = 1_000_000

WRITABLE = {".las": "las", ".laz": "las", ".ply": "ply", ".pcd": "pcd"} | dict.fromkeys(
    (".txt", ".csv", ".xyz", ".pts"), "text"
)
READABLE = WRITABLE | {".e57": "e57", ".npy": "npy"}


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
    with blaming(path), progress.task(f"Going through {path.name}, points") as advance:
        for cloud in module.chunks(path, size):
            yield cloud
            advance(len(cloud))


def write_chunks(
    path: Path, clouds: Iterable[Cloud], overwrite: bool, before_naming: Callable[[Path], None] | None = None
) -> None:
    module = _format(path, WRITABLE, "write")
    with files.writing(path, overwrite, before_naming) as stream:
        module.write(stream, clouds, path)


def is_text(path: Path) -> bool:
    return READABLE.get(path.suffix.lower()) == "text"


def find_scans(arguments: Iterable[Path]) -> list[Path]:
    """Files as they are, the scans in folders, and the matches of patterns; each once."""
    found: dict[Path, Path] = {}
    for argument in arguments:
        matches = [argument]
        if argument.is_dir() or (not argument.exists() and set(str(argument)) & set("*?[")):
            with blaming(argument):
                inside = (
                    argument.iterdir() if argument.is_dir() else map(Path, glob.glob(str(argument), recursive=True))  # noqa: PTH207
                )
                matches = sorted(
                    p for p in inside if p.suffix.lower() in READABLE and p.name[0] != "." and not p.is_dir()
                )
            if not matches:
                raise FileError(argument, f"no scans found; their names must end in one of {' '.join(READABLE)}")
        found |= {path.resolve(): path for path in matches if path.resolve() not in found}
    return list(found.values())


def rehearse(path: Path, cloud: Cloud) -> None:
    """Raise what writing these points to `path` would raise, without touching it."""
    with blaming(path):
        module = _format(path, WRITABLE, "write")
        if hasattr(module, "rehearse"):
            module.rehearse(path, cloud)
        else:
            module.write(io.BytesIO(), [cloud], path)


def _format(path: Path, known: dict[str, str], verb: str) -> ModuleType:
    if path.suffix.lower() == ".fewpoint":
        raise FileError(path, "this is the name of a model, not of a scan; a model goes after --model")
    if (name := known.get(path.suffix.lower())) is None:
        raise FileError(path, f"cannot {verb} this kind of file; the name must end in one of {' '.join(known)}")
    return import_module(f"fewpoint.formats.{name}")
