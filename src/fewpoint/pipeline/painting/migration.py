"""Taking up version 1 of the strokes file, which held the edits of one scan. The old file is left as it is."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from fewpoint.cloud import UNLABELLED
from fewpoint.errors import FileError, blaming
from fewpoint.labels.classes import USER_CODES
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.painting import Painting


class _Header(msgspec.Struct):
    scan: str  # its identity


class _Line(msgspec.Struct):
    action: str
    code: int = UNLABELLED
    name: str = ""
    points: list[int] = []


def old_strokes_files(scan: Path, folder: Path) -> list[Path]:
    """Those that there are: in the folder, and wherever version 1 put them by default."""
    default = f"{scan.stem}-labels"
    paths = [each / f"{scan.name}.strokes.jsonl" for each in (folder, scan.parent / default, Path(default))]
    return list({path.resolve(): path for path in paths if path.is_file()}.values())


def read_old_strokes(path: Path) -> tuple[str, list[_Line]]:
    """The identity of the scan, and the edits."""
    with blaming(path):
        *lines, _ = path.read_bytes().split(b"\n")
    try:
        header = msgspec.json.decode(lines[0], type=_Header)
        return header.scan, [msgspec.json.decode(line, type=_Line) for line in lines[1:]]
    except (msgspec.DecodeError, IndexError) as error:
        raise FileError(path, "a line or the header is damaged") from error


def upgraded(identity: str, lines: list[_Line], name: str, painting: Painting) -> Iterator[edits.Edit]:
    """The same edits, for a painting that may hold those of other scans. Their ids start with `name`."""
    adopted = _adopted(lines, painting)
    for code in sorted(
        {line.code for line in lines if line.action == "paint"} & painting.classes.keys() & painting.sources.keys()
    ):
        if painting.classes[code].locked:  # version 1 gave every class
            yield edits.Change(f"{name}-unlock-{code}", code, locked=False)
    for place, line in enumerate(lines):
        edit, (number, code) = f"{name}-{place}", adopted.get(line.code, (line.code, line.code))
        if line.action == "class" and number in painting.classes:
            yield edits.Change(edit, number, name=line.name)
        elif line.action == "class":
            yield edits.Add(edit, number, line.name, code)
        elif line.action == "paint":
            yield edits.Paint(edit, number, {identity: edits.pack(np.unique(line.points))})
        else:
            yield (edits.Undo if line.action == "undo" else edits.Redo)(edit)


def _adopted(lines: list[_Line], painting: Painting) -> dict[int, tuple[int, int]]:
    """The number and the code for each code that was added. Two scans may have used one code for two classes."""
    names = {line.code: line.name for line in lines if line.action == "class" and line.code not in painting.sources}
    by_name = {each.name.casefold(): (number, each.code) for number, each in painting.classes.items()}
    taken = {each.code for each in painting.classes.values()}
    free_codes = (code for code in USER_CODES if code not in taken and code not in names)
    return {
        code: by_name.get(name.casefold())
        or (painting.free_number + place, next(free_codes) if code in taken else code)
        for place, (code, name) in enumerate(names.items())
    }
