"""KITTI's Velodyne scans, read only: x, y, z and reflectance as four little-endian float32, with no header."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats import tabular

_NAMES = (*tabular.XYZ, "intensity")
_RECORD = np.dtype([(name, "<f4") for name in _NAMES])
_FARTHEST = 1e8  # more than any map coordinate
_LEAST = 1e-20  # the bytes of small integers, read as floats, are less
_BRIGHTEST = 65535


def looks_like_scan(head: bytes) -> bool:
    """Whether a file's first bytes are points. With no header, only their values can tell."""
    records = np.frombuffer(head, _RECORD, len(head) // _RECORD.itemsize)
    table = records.view("<f4").reshape(-1, len(_NAMES))
    table = table[~np.isnan(table).any(axis=1)]
    sizes = np.abs(table[table != 0])
    if 2 * len(table) < len(records) or not len(sizes) or sizes.min() < _LEAST or sizes.max() > _FARTHEST:
        return False
    # KITTI's reflectance runs to 1, and other scanners count in whole numbers. Points of three or five values put
    # coordinates in this column, which do neither.
    reflectance = table[:, -1]
    brightest = _BRIGHTEST if (reflectance == np.rint(reflectance)).all() else 1
    return bool(reflectance.min() >= 0 and reflectance.max() <= brightest)


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    points, rest = divmod(path.stat().st_size, _RECORD.itemsize)
    if rest:
        raise InputError(f"the file is truncated: a KITTI scan has {_RECORD.itemsize} bytes a point")
    if size is None:
        tabular.check_whole(path)
    with path.open("rb") as stream:
        for _ in range(0, points, size or points):
            records = np.fromfile(stream, _RECORD, size or points)
            columns = {axis: records[axis] for axis in tabular.XYZ}
            yield tabular.to_cloud(columns | {"intensity": records["intensity"].copy()})
