"""Leica's PTX, read only. Its scans are posed and joined, and `point_source_id` tells them apart.

Each scan is a header of ten lines, and then a line for every cell of the scanner's grid:

    columns
    rows
    the scanner's position, and then its three axes: four lines of three numbers
    the pose: four lines of four numbers, the last of which is the translation
    x y z intensity [red green blue [normal]]

A pulse that gave no return is stored at 0 0 0. Here it is a point with no position.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fewpoint.cloud import COLOUR, Cloud, joined
from fewpoint.errors import InputError

_HEADER_WIDTHS = [1, 1, 3, 3, 3, 3, 4, 4, 4, 4]
_POINT_WIDTHS = (3, 4, 7, 10)
_NORMAL = ("nx", "ny", "nz")
_FIELDS = ("intensity", *COLOUR, *_NORMAL)  # after x, y and z
_BLOCK_POINTS = 100_000


class _Scan(NamedTuple):
    number: int  # from 0
    points: int
    pose: np.ndarray  # 4 x 4, for points as rows


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    widths = _scan_widths(path)
    held: list[Cloud] = []
    yielded = False
    for block in _blocks(path, widths, min(size or _BLOCK_POINTS, _BLOCK_POINTS)):
        held.append(block)
        if size and sum(map(len, held)) >= size:
            yield joined(held)
            held = []
            yielded = True
    if held or not yielded:
        yield joined(held or [Cloud(np.empty((0, 3)))])


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _scan_widths(path: Path) -> list[int]:
    """The values a point of each scan. Every chunk needs the same fields, and only some scans may have colour."""
    widths = []
    with _open(path) as stream:
        lines = filter(str.strip, stream)
        for scan in _scans(lines):
            points = islice(lines, scan.points)
            width = _POINT_WIDTHS[0]
            seen = 0
            for line in points:  # a missed return may have fewer values than the others
                seen += 1
                cells = line.split()
                if len(cells) in _POINT_WIDTHS:
                    width = max(width, len(cells))
                if any(cell.strip("+-0.eE") for cell in cells[:3]):
                    break
            seen += sum(1 for _ in points)
            if seen < scan.points:
                raise InputError(
                    f"the file is truncated: scan {scan.number + 1} claims {scan.points:,} points, and holds {seen:,}"
                )
            widths.append(width)
    return widths


def _scans(lines: Iterator[str]) -> Iterator[_Scan]:
    """The caller takes each scan's points from `lines` before it asks for the next."""
    number = 0
    while header := [line.split() for line in islice(lines, len(_HEADER_WIDTHS))]:
        yield _parse_header(header, number)
        number += 1
    if not number:
        raise InputError("not a PTX scan: it is blank")


def _parse_header(header: list[list[str]], number: int) -> _Scan:
    damaged = InputError(
        f"the header of scan {number + 1} is damaged, or the scan before it has more points than it claims"
        if number
        else "not a PTX scan, or its header is damaged: it needs two counts, and then eight lines of plain numbers"
    )
    if list(map(len, header)) != _HEADER_WIDTHS:
        raise damaged
    try:
        columns = int(header[0][0])
        rows = int(header[1][0])
        pose = np.array(header[-4:], np.float64)
    except ValueError as error:
        raise damaged from error
    if not (0 <= columns < 2**31 and 0 <= rows < 2**31 and np.isfinite(pose).all()):
        raise damaged
    if pose[:3, 3].any():
        raise InputError(f"the pose of scan {number + 1} has its translation in the last column, not in the last row")
    return _Scan(number, columns * rows, pose)


def _blocks(path: Path, widths: list[int], size: int) -> Iterator[Cloud]:
    with _open(path) as stream:
        lines = filter(str.strip, stream)
        for scan, width in zip(_scans(lines), widths, strict=False):
            for first in range(0, scan.points, size):
                block = list(islice(lines, min(size, scan.points - first)))
                table = _parse_points(block, width, max(widths))
                if table is None:
                    raise _fault(block, width, scan, first)
                yield _posed(table, scan)


def _parse_points(lines: list[str], width: int, columns: int) -> np.ndarray | None:
    """Lines of `width` numbers as a table, filled up with zeros to `columns`. None if one is damaged."""
    cells = compute.ascii_split_whitespace(compute.ascii_trim_whitespace(pa.array(lines, pa.large_string())))
    lengths = np.asarray(compute.list_value_length(cells))
    try:
        values = np.asarray(compute.cast(cells.flatten(), pa.float64()))
    except pa.ArrowInvalid:
        return None
    if lengths.max() > width or not np.isin(lengths, _POINT_WIDTHS).all():
        return None
    table = np.zeros((len(lines), columns))
    table[np.arange(columns) < lengths[:, None]] = values
    return None if table[lengths < width, :3].any() else table


def _fault(lines: list[str], width: int, scan: _Scan, first: int) -> InputError:
    """Halve the lines until the first damaged one is left."""
    while len(lines) > 1:
        half = len(lines) // 2
        if _parse_points(lines[:half], width, width) is None:
            lines = lines[:half]
        else:
            lines = lines[half:]
            first += half
    return InputError(
        f"point {first + 1:,} of scan {scan.number + 1} is damaged: it should be x, y, z and intensity as plain "
        f"numbers, with colour if the others have it, and is {lines[0].strip()[:60]!r}"
    )


def _posed(table: np.ndarray, scan: _Scan) -> Cloud:
    rotation = scan.pose[:3, :3]
    translation = scan.pose[3, :3]
    local = table[:, :3]
    with np.errstate(invalid="ignore", over="ignore"):
        xyz = local @ rotation + translation
        if table.shape[1] == _POINT_WIDTHS[-1]:
            table[:, -len(_NORMAL) :] = table[:, -len(_NORMAL) :] @ rotation
    xyz[~local.any(axis=1)] = np.nan
    cloud = Cloud(xyz)
    cloud.update(dict(zip(_FIELDS, table[:, 3:].T, strict=False)))
    cloud.update({"point_source_id": np.full(len(cloud), scan.number, np.uint16)})
    return cloud
