"""Reading and writing a scan chunk by chunk, through the module of its format.

Each such module offers `chunks(path, size)`, which yields at least one cloud, and may offer
`write(stream, clouds, path)` and `rehearse(path, cloud)`. A cloud's `source` may offer `lost_in(suffix)`, which
lists what else its file held that a file with that extension would not.
"""

import io
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from fewpoint._utils import extras, progress
from fewpoint.cloud import LABELS, Cloud, spelling
from fewpoint.errors import FileError, blaming, warn
from fewpoint.io import files
from fewpoint.io.coordinates import STATED
from fewpoint.io.formats.kinds import MODEL_SUFFIX, READABLE, WRITABLE, is_las, is_text, why_no_scan

CHUNK_POINTS = 1_000_000

_UNITS_ONLY = "E57"  # names the CrsInfo of a scan that is known to be in metres, but has no CRS


def chunks(
    path: Path, size: int | None = CHUNK_POINTS, *, span: slice = slice(0, None), fields: Collection[str] | None = None
) -> Generator[Cloud]:
    """A scan in order, in chunks of about `size` points. With None, or if its format is read whole, there is one.

    Only LAS and LAZ take a `span` of points, as `las.chunks` does. `fields` names all that the caller will read
    besides the positions: the others keep their names, but may be all zero, so such chunks are not to be written.
    """
    files.check_readable(path)
    module = _reader(path)
    with blaming(path), progress.task(f"Going through {path.name}, points") as advance:
        for cloud in module.chunks(path, size, span, fields) if is_las(path) else module.chunks(path, size):
            yield cloud
            advance(len(cloud))


def write_chunks(
    path: Path,
    clouds: Iterable[Cloud],
    overwrite: bool,
    before_naming: Callable[[Path], None] | None = None,
    pieces: Sequence[Any] = (),
) -> None:
    """Write the chunks of one scan, in order, and then any pieces of LAS. The file appears whole or not at all."""
    module = _writer(path)
    write = partial(module.write, pieces=pieces) if pieces else module.write
    with files.writing(path, overwrite, before_naming) as stream:
        write(stream, _prepared(path, clouds), path)


def rehearse(path: Path, cloud: Cloud) -> None:
    """Raise the errors and give the notes that writing these points to `path` would, without touching it."""
    with blaming(path):
        module = _writer(path)
        (cloud,) = _prepared(path, [cloud])
        if hasattr(module, "rehearse"):
            module.rehearse(path, cloud)
        else:
            module.write(io.BytesIO(), [cloud], path)


def _reader(path: Path) -> ModuleType:
    _refuse_model_name(path)
    name = READABLE.get(path.suffix.lower())
    if name is None:
        raise FileError(path, f"unknown kind of file: cannot read it; the name must end in one of {' '.join(READABLE)}")
    if reason := why_no_scan(path):
        raise FileError(path, reason)
    if name == "e57":
        with blaming(path):
            extras.require("e57", "reading E57")
    return import_module(f"fewpoint.io.formats.{name}")


def _writer(path: Path) -> ModuleType:
    _refuse_model_name(path)
    name = WRITABLE.get(path.suffix.lower())
    if name is None:
        raise FileError(path, f"cannot write this kind of file; the name must end in one of {' '.join(WRITABLE)}")
    return import_module(f"fewpoint.io.formats.{name}")


def _refuse_model_name(path: Path) -> None:
    if path.suffix.lower() == MODEL_SUFFIX:
        raise FileError(path, "this is the name of a model, not of a scan; a model goes after --model")


def _prepared(path: Path, clouds: Iterable[Cloud]) -> Iterator[Cloud]:
    """The chunks, with one note on each thing that the output will lack."""
    noted = set()
    for cloud in clouds:
        for what in _losses(path, cloud):
            if what not in noted:
                noted.add(what)
                warn(f"written as {path.suffix.lower()}, a scan loses {what}")
        yield _keeping_label_name(path, cloud)


def _keeping_label_name(path: Path, cloud: Cloud) -> Cloud:
    """LAS takes a field such as `label` for its classification. One that the user asked for keeps its name too."""
    name = cloud.find(LABELS)
    if WRITABLE[path.suffix.lower()] != "las" or name is None or spelling(name) == LABELS:
        return cloud
    if name not in cloud.assigned or LABELS in cloud.assigned:
        return cloud
    both = cloud.select(slice(None))
    both.update({LABELS: cloud[name]})
    return both


def _losses(path: Path, cloud: Cloud) -> list[str]:
    """What a scan has besides its fields that this format has no place for. Each writer names the fields."""
    suffix = path.suffix.lower()
    lost = cloud.source.lost_in(suffix) if hasattr(cloud.source, "lost_in") else []
    if cloud.crs_info is not None and cloud.crs_info.name not in (_UNITS_ONLY, STATED) and not _holds_crs(path, cloud):
        lost.append(f"its CRS ({cloud.crs_info.name[:60]}), which that format cannot hold")
    return lost


def _holds_crs(path: Path, cloud: Cloud) -> bool:
    """Text that keeps its own header still says longitude and latitude."""
    suffix = path.suffix.lower()
    return WRITABLE[suffix] == "las" or (is_text(path) and getattr(cloud.source, "suffix", None) == suffix)
