"""Reading one room of S3DIS, of ScanNet or of a user's scans, as n x 7: xyz, rgb in 0 to 255, and a class id."""

import csv
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fewpoint.benchmark.datasets import SPECS
from fewpoint.cloud import as_labels
from fewpoint.errors import FileError, blaming, warn
from fewpoint.io import formats

SCANNET_TABLE = "scannetv2-labels.combined.tsv"

_STRAY_BYTE = re.compile(r"[^\t -~]")  # anything but a tab and printable ASCII
_MOST_SPOILED_LINES = 10  # in one file; more mean that it is damaged, or no text


def s3dis_room(paths: Sequence[Path]) -> np.ndarray:
    """A room from its objects' files, whose names give their classes. An unknown class is clutter."""
    classes = SPECS["s3dis"].classes
    parts = []
    for path in paths:
        points = _six_columns(path)
        name = path.stem.rpartition("_")[0]
        class_id = classes.index(name if name in classes else "clutter")
        parts.append(np.c_[points, np.full(len(points), class_id)])
    return np.concatenate(parts)


def scannet_classes(table: Path) -> dict[str, int]:
    """The class id of each raw category."""
    ids = {name: number for number, name in enumerate(SPECS["scannet"].classes)}
    ids["refridgerator"] = ids["refrigerator"]  # as the table spells it
    with blaming(table), table.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        try:
            return {
                row["raw_category"]: ids.get(row["nyu40class"], 0) for row in csv.DictReader(stream, delimiter="\t")
            }
        except (KeyError, csv.Error) as error:
            raise FileError(table, "expected the tab-separated columns raw_category and nyu40class") from error


def scannet_room(mesh: Path, ids: Mapping[str, int]) -> np.ndarray:
    """A room from its mesh and the annotations beside it. Vertices that belong to no object are left out."""
    cloud = formats.read(mesh)
    scan = mesh.name.removesuffix("_vh_clean_2.ply")
    path = mesh.with_name(f"{scan}_vh_clean_2.0.010000.segs.json")
    try:
        with blaming(path):
            distinct, segment = np.unique(json.loads(path.read_bytes())["segIndices"], return_inverse=True)
        if len(segment) != len(cloud) or cloud.rgb is None:
            raise FileError(path, f"it needs a segment for each of the {len(cloud):,} coloured vertices of {mesh.name}")
        path = mesh.with_name(f"{scan}.aggregation.json")
        with blaming(path):
            groups = json.loads(path.read_bytes())["segGroups"]
        class_of = {each: ids.get(group["label"], 0) for group in groups for each in group["segments"]}
    except (ValueError, KeyError, TypeError) as error:
        raise FileError(path, f"not as ScanNet ships it: {error!r}") from error
    labels = np.array([class_of.get(each, -1) for each in distinct.tolist()])[segment]
    return np.c_[cloud.xyz, cloud.rgb, labels][labels >= 0]


def scan_room(path: Path, ids: Mapping[int, int], field: str) -> np.ndarray:
    """A user's scan. `ids` gives the class id of each code in `field`, and other codes get id 0."""
    cloud = formats.read(path)
    with blaming(path):
        codes, which = np.unique(as_labels(cloud[field], len(cloud)), return_inverse=True)
    labels = np.array([ids.get(code, 0) for code in codes.tolist()])[which]
    colour = cloud.colour()
    rgb = np.zeros_like(cloud.xyz) if colour is None else 255 * colour
    return np.c_[cloud.xyz, rgb, labels][cloud.finite()]


def _six_columns(path: Path) -> np.ndarray:
    """The points of one object. S3DIS ships with a control byte in a few lines, which are left out with a note."""
    with blaming(path):
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    points = _parse_points(lines)
    if points is not None:
        return points

    bad = {number: line for number, line in enumerate(lines, 1) if line.strip() and not _is_point(line)}
    good = [line for number, line in enumerate(lines, 1) if number not in bad and line.strip()]
    damaged = [number for number, line in bad.items() if not _STRAY_BYTE.search(line)]
    points = _parse_points(good)
    if damaged or len(bad) > _MOST_SPOILED_LINES or points is None or not good:
        number = min(damaged or bad, default=1)
        raise FileError(path, f"line {number} is not six numbers, x y z r g b: {lines[number - 1][:80]!r}")
    for number, line in bad.items():
        warn(f"{path}: line {number} is spoiled by a stray byte, so that point is left out: {line[:80]!r}")
    return points


def _parse_points(lines: list[str]) -> np.ndarray | None:
    """n x 6, or None if a line is anything but six numbers."""
    if not any(map(str.strip, lines)):
        return np.empty((0, 6))
    try:
        points = np.loadtxt(lines, ndmin=2, comments=None)
    except ValueError:
        return None
    return points if points.shape[1] == 6 and np.isfinite(points).all() else None


def _is_point(line: str) -> bool:
    if not line.isascii() or "_" in line:  # Python takes these in a number, and NumPy does not
        return False
    try:
        values = [float(word) for word in line.split()]
    except ValueError:
        return False
    return len(values) == 6 and all(map(math.isfinite, values))
