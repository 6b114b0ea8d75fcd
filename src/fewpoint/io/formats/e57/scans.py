"""What an E57 file says of its scans, and their points as they are stored. All reading through libE57 is here."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint.errors import InputError, warn
from fewpoint.io.formats.tabular import Columns

Node = Any  # of libE57's tree. pye57 is optional, so it is imported only when a file is read.
Limits = tuple[float, float]

BLOCK_POINTS = 1 << 16  # decoded at a time, whatever the size of a chunk, so that no rounding depends on that
FULL = 65535
COLOUR = ("colorRed", "colorGreen", "colorBlue")

_LIMITS_NODES = {"intensity": "intensityLimits"} | dict.fromkeys(COLOUR, "colorLimits")
_WIDEST_LIMITS = 2**31  # wider ones are only those of a number type
_MOST_POINTS_A_BYTE = 8


@dataclass(frozen=True)
class Scan:
    """One scan that has points."""

    place: int  # among all the file's scans, of which some may be empty
    points: int
    names: tuple[str, ...]  # of the columns that hold one number a point
    rotation: tuple[float, ...]  # a quaternion: w, x, y and z
    translation: tuple[float, ...]
    limits: tuple[tuple[str, Limits], ...]  # of intensity and each band of colour, where the file gives them


Block = tuple[Scan, Columns]  # a run of one scan's points, under their E57 names, as float64


def read_contents(path: Path) -> tuple[tuple[Scan, ...], str]:
    """The scans that have points, and the text of the CRS."""
    with _opened(path) as file:
        headers = [file.get_header(place) for place in range(file.scan_count)]
        if sum(header.point_count for header in headers) > _MOST_POINTS_A_BYTE * path.stat().st_size:
            raise InputError("the file is damaged: it claims more points than it can hold")
        scans = tuple(_describe(path, place, header) for place, header in enumerate(headers) if header.point_count)
        has_crs = file.root.isDefined("coordinateMetadata")
        return scans, str(file.root["coordinateMetadata"].value()) if has_crs else ""


def read_blocks(path: Path, scans: Sequence[Scan], wanted: Collection[str] | None = None) -> Iterator[Block]:
    """The points of these scans in order: all their columns, or only the `wanted` ones."""
    with _opened(path) as file:
        for scan in scans:
            if names := [name for name in scan.names if wanted is None or name in wanted]:
                yield from _scan_blocks(file, scan, names)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pye57

    try:
        with pye57.E57(str(path)) as file:
            yield file
    except (pye57.libe57.E57Exception, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0][:100]
        raise InputError(f"not an E57 file, or a truncated or damaged one: {cause}") from error


def _scan_blocks(file: Any, scan: Scan, names: list[str]) -> Iterator[Block]:
    """pye57's own reader takes a scan whole, drops invalid points and narrows colour to bytes."""
    from pye57 import libe57

    room = min(scan.points, BLOCK_POINTS)
    arrays = {name: np.empty(room) for name in names}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, array, room, True, True))
    reader = file.get_header(scan.place).points.reader(buffers)
    try:
        for first in range(0, scan.points, room):
            count = reader.read()  # which fills the same arrays again, from their start
            if count != min(room, scan.points - first):
                raise InputError("the file is damaged: a scan holds fewer points than it claims")
            yield scan, {name: array[:count].copy() for name, array in arrays.items()}
    finally:
        reader.close()


def _describe(path: Path, place: int, header: Any) -> Scan:
    from pye57 import libe57

    prototype = libe57.StructureNode(header.points.prototype())
    names = []
    for name in header.point_fields:
        if isinstance(prototype[name], libe57.FloatNode | libe57.IntegerNode | libe57.ScaledIntegerNode):
            names.append(name)
        else:
            warn(f"{path.name}: the field {name!r} is not one number a point, so it is left out")
    # The parts of a pose are found by name, since a file may store them in any order.
    rotation = tuple(_number(header.node, f"pose/rotation/{part}") or 0.0 for part in "wxyz")
    translation = tuple(_number(header.node, f"pose/translation/{axis}") or 0.0 for axis in "xyz")
    stated = {name: _limits(header.node, prototype, name) for name in names if name in _LIMITS_NODES}
    limits = tuple((name, limits) for name, limits in stated.items() if limits is not None)
    return Scan(place, header.point_count, tuple(names), rotation, translation, limits)


def _number(parent: Node, path: str) -> float | None:
    node = parent
    for name in path.split("/"):
        if not node.isDefined(name):
            return None
        node = node[name]
    return float(node.scaledValue() if hasattr(node, "scaledValue") else node.value())


def _limits(scan: Node, prototype: Node, name: str) -> Limits | None:
    """The range of a field, as the scan states it, or else as the field's own type does if that is narrow."""
    least = _number(scan, f"{_LIMITS_NODES[name]}/{name}Minimum")
    greatest = _number(scan, f"{_LIMITS_NODES[name]}/{name}Maximum")
    if least is not None and greatest is not None and 0 < greatest - least <= _WIDEST_LIMITS:
        return least, greatest
    field = prototype[name]
    scaled = hasattr(field, "scaledMinimum")
    least = float(field.scaledMinimum() if scaled else field.minimum())
    greatest = float(field.scaledMaximum() if scaled else field.maximum())
    return (least, greatest) if 0 < greatest - least <= FULL else None
