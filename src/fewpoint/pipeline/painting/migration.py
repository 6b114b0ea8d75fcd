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
    number_of = _numbers_for(lines, painting)
    for code in sorted({line.code for line in lines if line.action == "paint"} & painting.classes.keys()):
        if painting.classes[code].locked:  # version 1 gave every class
            yield edits.Change(f"{name}-unlock-{code}", code, locked=False)
    for place, line in enumerate(lines):
        edit, number = f"{name}-{place}", number_of.get(line.code, line.code)
        if line.action == "class" and number in painting.classes:
            yield edits.Change(edit, number, name=line.name)
        elif line.action == "class":
            yield edits.Add(edit, number, line.name, number)
        elif line.action == "paint":
            yield edits.Paint(edit, number, {identity: edits.pack(np.unique(line.points))})
        else:
            yield (edits.Undo if line.action == "undo" else edits.Redo)(edit)


def _numbers_for(lines: list[_Line], painting: Painting) -> dict[int, int]:
    """Two scans' strokes may have used one code for two classes, or two codes for one."""
    names = {line.code: line.name for line in lines if line.action == "class"}
    added = {number: each for number, each in painting.classes.items() if number not in painting.sources}
    by_name = {each.name.casefold(): number for number, each in added.items()}
    taken = {*painting.slots, *names, *(each.code for each in added.values())}
    free = (code for code in USER_CODES if code not in taken)
    return {
        code: by_name.get(name.casefold()) or (next(free) if code in added else code) for code, name in names.items()
    }
