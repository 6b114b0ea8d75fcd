"""Telling what kind of file a path is. Its extension decides, but other programs use some of the same ones."""

import re
from pathlib import Path
from typing import Literal

from fewpoint.errors import FileError, blaming
from fewpoint.io import files
from fewpoint.io.formats import kitti

# The module for each extension.
WRITABLE = {".las": "las", ".laz": "las", ".ply": "ply", ".pcd": "pcd"}
WRITABLE |= dict.fromkeys((".txt", ".csv", ".xyz", ".pts", ".asc"), "text")
READABLE = WRITABLE | {".e57": "e57", ".npy": "npy", ".ptx": "ptx", ".bin": "kitti"}

MODEL_SUFFIX = ".fewpoint"

_HEAD_BYTES = 1 << 16
_MODEL_START = re.compile(rb'.{4}\0{4}\{.*?"fewpoint"', re.DOTALL)  # a length, and then safetensors' JSON
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_PTX_COUNTS = rb"\d+\s+\d+\s"
_NUMBERS_LINE = re.compile(rb'[-+.,;|"\deE\s]+')
_OTHER_TEXT = {
    rb"(?i:ncols|nrows)\s+\d+\s+(?i:ncols|nrows|xll)": "an ESRI grid, not a point cloud: export its cells as XYZ",
    rb"(?:proj|north):\s+\S+\s+(?:zone|south):": "a GRASS grid, not a point cloud: export its cells as XYZ",
    rb"-----BEGIN PGP": "a PGP signature or key, not a point cloud",
}


def is_text(path: Path) -> bool:
    """Whether a scan of this name is delimited text."""
    return READABLE.get(path.suffix.lower()) == "text"


def is_las(path: Path) -> bool:
    """Whether a scan of this name is LAS or LAZ."""
    return READABLE.get(path.suffix.lower()) == "las"


def kind_of(path: Path) -> Literal["scan", "model"]:
    """Whether a file is a scan or a stored model. Any other kind raises FileError, which calls it that."""
    files.check_readable(path)
    suffix = path.suffix.lower()
    if suffix in (MODEL_SUFFIX, ".safetensors") or _MODEL_START.match(_head(path)):
        return "model"
    if suffix in READABLE:
        return "scan"
    raise FileError(
        path, f"unknown kind of file: it is no model, and a scan's name ends in one of {' '.join(READABLE)}"
    )


def why_no_scan(path: Path) -> str | None:
    """What a file is instead, if it has a scan's extension but belongs to another program."""
    if path.suffix.lower() == ".bin":
        return _why_not_kitti(path)
    if path.suffix.lower() == ".ptx" and not re.match(_TEXT_START + _PTX_COUNTS, _head(path)):
        return "not a PTX scan, which starts with its numbers of columns and rows"
    if is_text(path):
        head = _head(path)
        for start, what in _OTHER_TEXT.items():
            if re.match(_TEXT_START + start, head):
                return f"this is {what}"
    return None


def is_mostly_numbers(path: Path) -> bool:
    """Whether most of a text file's first lines hold nothing but numbers."""
    lines = [line for line in _head(path).splitlines() if line.strip()]
    return 2 * sum(_NUMBERS_LINE.fullmatch(line) is not None for line in lines) > len(lines)


def _why_not_kitti(path: Path) -> str | None:
    head = _head(path)
    if head.startswith(b"CCB"):
        return "this is a CloudCompare project, which only CloudCompare reads: export its cloud as LAZ or PLY"
    if _MODEL_START.match(head):
        return "this is a model, not a scan; a model goes after --model"
    if not kitti.looks_like_scan(head):
        return "unknown kind of .bin file: only KITTI's is read, with x, y, z and reflectance as four float32 a point"
    return None


def _head(path: Path) -> bytes:
    with blaming(path), path.open("rb") as stream:
        return stream.read(_HEAD_BYTES)
