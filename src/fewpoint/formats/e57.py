"""E57, read only. Its scans are posed and joined, and `point_source_id` tells them apart."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pye57
from pye57 import libe57

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.formats import tabular
from fewpoint.frames import Frame

_NAMES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue", "timeStamp": "gps_time"}
_CARTESIAN, _SPHERICAL = (
    [f"cartesian{axis}" for axis in "XYZ"],
    [f"spherical{part}" for part in ("Range", "Azimuth", "Elevation")],
)


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    tabular.check_whole(path)
    try:
        with pye57.E57(str(path)) as file:
            headers = [file.get_header(number) for number in range(file.scan_count)]
            if sum(header.point_count for header in headers) > 8 * path.stat().st_size:
                raise InputError("the file is damaged: it claims more points than it can hold")
            scans = [_scan(file, header) for header in headers if header.point_count]
    except (libe57.E57Exception, UnicodeDecodeError) as error:
        raise InputError(
            f"not an E57 file, or a truncated or damaged one: {str(error).splitlines()[0][:100]}"
        ) from error
    counts = [len(scan["x"]) for scan in scans]
    names = dict.fromkeys(["x", "y", "z", *(name for scan in scans for name in scan)])
    columns = {
        name: np.concatenate([[], *(scan.get(name, np.zeros(n)) for scan, n in zip(scans, counts, strict=True))])
        for name in names
    }
    cloud = tabular.to_cloud(columns | {"point_source_id": np.repeat(np.arange(len(scans), dtype=np.uint16), counts)})
    cloud.frame = Frame("E57", "projected", 1.0, 1.0)  # the standard fixes the metre
    yield cloud


def _scan(file: pye57.E57, header: Any) -> dict[str, np.ndarray]:
    # pye57's own reader drops invalid points and narrows colour to bytes.
    columns, buffers = (
        {name: np.empty(header.point_count) for name in header.point_fields},
        libe57.VectorSourceDestBuffer(),
    )
    for name, values in columns.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, values, len(values), True, True))
    reader = header.points.reader(buffers)
    try:
        if reader.read() != header.point_count:
            raise InputError("the file is damaged: a scan holds fewer points than it claims")
    finally:
        reader.close()
    if set(_CARTESIAN) <= columns.keys():
        xyz, state = np.stack([columns.pop(name) for name in _CARTESIAN], axis=1), "cartesianInvalidState"
    elif set(_SPHERICAL) <= columns.keys():
        (reach, turn, rise), state = (columns.pop(name) for name in _SPHERICAL), "sphericalInvalidState"
        xyz = reach[:, None] * np.stack(
            [np.cos(rise) * np.cos(turn), np.cos(rise) * np.sin(turn), np.sin(rise)], axis=1
        )
    else:
        raise InputError("a scan has neither cartesian nor spherical coordinates")
    if header.has_pose():
        xyz = file.to_global(xyz, header.rotation, header.translation)
    xyz[columns.pop(state, np.zeros(len(xyz))) != 0] = np.nan
    return dict(zip("xyz", xyz.T, strict=True)) | {_NAMES.get(name, name): values for name, values in columns.items()}
