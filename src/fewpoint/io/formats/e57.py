"""E57, read only. Its scans are posed and joined, and `point_source_id` tells them apart.

Colour and intensity are stretched from the limits that each scan states to 16 bits, as PDAL does.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError, warn
from fewpoint.io import coordinates
from fewpoint.io.coordinates import CrsInfo
from fewpoint.io.formats import tabular

Node = Any  # of libE57's tree. pye57 is optional, so it is imported only when a file is read.
Limits = tuple[float, float]

_METRES = CrsInfo("E57", "projected", 1.0, 1.0)  # the standard's unit
_FULL = 65535

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLOUR = ("colorRed", "colorGreen", "colorBlue")
_LIMITS_NODES = {"intensity": "intensityLimits"} | dict.fromkeys(_COLOUR, "colorLimits")
_INVALID_FLAGS = {"isIntensityInvalid": ("intensity",), "isColorInvalid": _COLOUR, "isTimeStampInvalid": ("timeStamp",)}
_FIELD_NAMES = {
    "colorRed": "red",
    "colorGreen": "green",
    "colorBlue": "blue",
    "timeStamp": "gps_time",
    "returnIndex": "return_number",
    "returnCount": "number_of_returns",
}
_WHERE_ABSENT = {"intensity": np.nan, "timeStamp": np.nan, "returnIndex": 0, "returnCount": 1}  # otherwise 0
_WIDEST_LIMITS = 2**31  # wider ones are only those of a number type


class _Scan(NamedTuple):
    xyz: np.ndarray
    columns: dict[str, np.ndarray]  # under their E57 names, as float64
    limits: dict[str, Limits]


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    tabular.check_whole(path)
    scans, crs_text = _read_file(path)
    cloud = Cloud(_joined([scan.xyz for scan in scans]) if scans else np.empty((0, 3)))
    for name in dict.fromkeys(name for scan in scans for name in scan.columns):
        cloud.fields[_FIELD_NAMES.get(name, name)] = _field(name, scans)
    counts = [len(scan.xyz) for scan in scans]
    cloud.fields["point_source_id"] = np.repeat(np.arange(len(scans), dtype=np.uint16), counts)
    crs_info = CrsInfo.parse(crs_text)
    if crs_info is None and crs_text.strip():
        warn(f"{path.name}: its CRS cannot be understood, so it is taken to be in metres, and no output gets it")
    cloud.crs_info = coordinates.at_true_scale(crs_info, cloud.xyz) or _METRES
    yield cloud


def _read_file(path: Path) -> tuple[list[_Scan], str]:
    """The scans that have points, and the text of the CRS."""
    import pye57

    try:
        with pye57.E57(str(path)) as file:
            headers = [file.get_header(number) for number in range(file.scan_count)]
            if sum(header.point_count for header in headers) > 8 * path.stat().st_size:
                raise InputError("the file is damaged: it claims more points than it can hold")
            scans = [_read_scan(file, header) for header in headers if header.point_count]
            has_crs = file.root.isDefined("coordinateMetadata")
            return scans, str(file.root["coordinateMetadata"].value()) if has_crs else ""
    except (pye57.libe57.E57Exception, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0][:100]
        raise InputError(f"not an E57 file, or a truncated or damaged one: {cause}") from error


def _read_scan(file: Any, header: Any) -> _Scan:
    from pye57 import libe57

    prototype = libe57.StructureNode(header.points.prototype())
    columns = _read_columns(file, header, prototype)
    xyz = _posed(_take_positions(columns), header.node)
    for flag, names in _INVALID_FLAGS.items():
        if flag in columns:
            for name in columns.keys() & names:
                columns[name][columns[flag] != 0] = np.nan
    stated = {name: _limits(header.node, prototype, name) for name in columns.keys() & _LIMITS_NODES.keys()}
    return _Scan(xyz, columns, {name: limits for name, limits in stated.items() if limits is not None})


def _read_columns(file: Any, header: Any, prototype: Node) -> dict[str, np.ndarray]:
    """pye57's own reader drops invalid points and narrows colour to bytes."""
    from pye57 import libe57

    columns = {}
    buffers = libe57.VectorSourceDestBuffer()
    for name in header.point_fields:
        if not isinstance(prototype[name], libe57.FloatNode | libe57.IntegerNode | libe57.ScaledIntegerNode):
            warn(f"{Path(file.path).name}: the field {name!r} is not one number a point, so it is left out")
            continue
        columns[name] = np.empty(header.point_count)
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, columns[name], header.point_count, True, True))
    reader = header.points.reader(buffers)
    try:
        if reader.read() != header.point_count:
            raise InputError("the file is damaged: a scan holds fewer points than it claims")
    finally:
        reader.close()
    return columns


def _take_positions(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Removes the coordinates from the columns. A point that is marked invalid gets NaN."""
    if all(name in columns for name in _CARTESIAN):
        xyz = np.stack([columns.pop(name) for name in _CARTESIAN], axis=1)
        state = columns.pop("cartesianInvalidState", None)
    elif all(name in columns for name in _SPHERICAL):
        distance, azimuth, elevation = (columns.pop(name) for name in _SPHERICAL)
        with np.errstate(invalid="ignore"):  # an invalid point may hold any number
            level = distance * np.cos(elevation)
            xyz = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)], axis=1)
        state = columns.pop("sphericalInvalidState", None)
    else:
        raise InputError("a scan has neither cartesian nor spherical coordinates")
    if state is not None:
        xyz[state != 0] = np.nan
    return xyz


def _posed(xyz: np.ndarray, scan: Node) -> np.ndarray:
    """The parts of a pose are found by name, since a file may store them in any order."""
    import pye57

    rotation = np.array([_number(scan, f"pose/rotation/{part}") or 0.0 for part in "wxyz"])
    translation = np.array([_number(scan, f"pose/translation/{axis}") or 0.0 for axis in "xyz"])
    if not rotation[1:].any():  # it is absent, or turns by nothing
        return xyz + translation if translation.any() else xyz
    with np.errstate(invalid="ignore"):
        return np.asarray(pye57.E57.to_global(xyz, rotation, translation))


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
    return (least, greatest) if 0 < greatest - least <= _FULL else None


def _field(name: str, scans: list[_Scan]) -> np.ndarray:
    """One column of all the scans."""
    stretch = any(name in scan.limits for scan in scans)
    parts = []
    for scan in scans:
        if name not in scan.columns:
            parts.append(np.full(len(scan.xyz), _WHERE_ABSENT.get(name, 0), np.float64))
        elif stretch:
            parts.append(_stretched(scan.columns[name], scan.limits.get(name, (0, 1))))
        else:
            parts.append(scan.columns[name])
    values = _joined(parts)

    if name in _COLOUR:
        values[np.isnan(values)] = 0  # black, as other programs give a point without colour
    if stretch:
        return values.astype(np.float32 if np.isnan(values).any() else np.uint16)
    if name == "returnIndex":
        return values + 1  # E57 counts returns from 0
    return values != 0 if name in _INVALID_FLAGS else values


def _stretched(values: np.ndarray, limits: Limits) -> np.ndarray:
    """In place. Where values lie beyond the stated limits, the limits were wrong and give way."""
    values[np.isinf(values)] = np.nan
    least = np.fmin.reduce(values, initial=limits[0])
    greatest = np.fmax.reduce(values, initial=limits[1])
    values -= least
    values *= _FULL / (greatest - least)
    return np.rint(values, out=values)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
