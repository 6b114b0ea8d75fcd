"""From an E57 file to clouds."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import warn
from fewpoint.io import coordinates
from fewpoint.io.coordinates import CrsInfo
from fewpoint.io.files import Stamp, stamp_of
from fewpoint.io.formats import tabular
from fewpoint.io.formats.e57 import positions
from fewpoint.io.formats.e57.fields import Fields
from fewpoint.io.formats.e57.scans import BLOCK_POINTS, Block, Scan, read_blocks, read_contents

_METRES = CrsInfo("E57", "projected", 1.0, 1.0)  # the standard's unit
_REMEMBERED_FILES = 256


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    if size is None:
        tabular.check_whole(path)
    scans, crs_text = read_contents(path)
    crs_info = _crs_info(path, scans, crs_text)
    count = sum(scan.points for scan in scans)

    blocks: Iterable[Block] = read_blocks(path, scans)
    if size is None or count <= max(size, BLOCK_POINTS):  # it fits in memory, so it is decoded only once
        blocks = list(blocks)
        fields = Fields(scans)
        fields.measure(blocks)
    else:
        fields = _measured_fields(path, stamp_of(path), scans)

    parts = (_as_cloud(block, fields) for block in blocks)
    for cloud in _regrouped(parts, count, size or count) if count else [_no_points()]:
        cloud.crs_info = crs_info
        yield cloud


@lru_cache(_REMEMBERED_FILES)
def _measured_fields(path: Path, stamp: Stamp, scans: tuple[Scan, ...]) -> Fields:
    """This takes a pass over the file. A job reads a scan several times, so it is kept until the `stamp` changes."""
    fields = Fields(scans)
    fields.measure(read_blocks(path, scans, fields.columns_to_measure))
    return fields


def _crs_info(path: Path, scans: Sequence[Scan], text: str) -> CrsInfo:
    if crs_info := CrsInfo.parse(text):
        return coordinates.at_true_scale(crs_info, _first_positions(path, scans)) or crs_info
    if text.strip():
        warn(f"{path.name}: its CRS cannot be understood, so it is taken to be in metres, and no output gets it")
    return _METRES


def _first_positions(path: Path, scans: Sequence[Scan]) -> np.ndarray:
    """Those of the first block that holds more than missed returns."""
    for block in read_blocks(path, scans):
        xyz = positions.of_block(*block)
        if np.nan_to_num(xyz).any():
            return xyz
    return np.empty((0, 3))


def _no_points() -> Cloud:
    return Cloud(np.empty((0, 3)), point_source_id=np.empty(0, np.uint16))


def _as_cloud(block: Block, fields: Fields) -> Cloud:
    cloud = Cloud(positions.of_block(*block))
    cloud.update(fields.convert(*block, len(cloud)))
    return cloud


def _regrouped(parts: Iterable[Cloud], count: int, size: int) -> Iterator[Cloud]:
    """`count` points in chunks of `size`. Each is filled in place, since joining its parts would hold them twice."""
    filled = 0
    for part in parts:
        while len(part):
            if not filled:
                chunk = _room_like(part, min(size, count))
            taken = min(len(part), len(chunk) - filled)
            chunk.xyz[filled : filled + taken] = part.xyz[:taken]
            for name, values in part.fields.items():
                chunk.fields[name][filled : filled + taken] = values[:taken]
            part = part.select(slice(taken, None))
            filled += taken
            if filled == len(chunk):
                yield chunk
                count -= filled
                filled = 0


def _room_like(part: Cloud, count: int) -> Cloud:
    cloud = Cloud(np.empty((count, 3)))
    cloud.update({name: np.empty(count, values.dtype) for name, values in part.fields.items()})
    return cloud
