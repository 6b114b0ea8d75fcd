"""From a data set as it ships to blocks."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint._utils import parallel, progress
from fewpoint.benchmark import raw
from fewpoint.benchmark.datasets import OWN, SPEC_FILE, XYZ, Spec, read_spec
from fewpoint.cloud import LABELS, as_labels
from fewpoint.errors import FewpointError, FileError, InputError, blaming
from fewpoint.io import files, formats
from fewpoint.spatial.blocks import column_keys, column_side, grouped

_OTHER = "(other)"  # class 0 of a user's data set
_LEAST_BLOCK_POINTS = 1000  # as in the papers


class Room(NamedTuple):
    """One scan of a data set, not yet read."""

    name: str
    sources: list[Path]
    load: Callable[[], np.ndarray]  # n x 7: xyz, rgb in 0 to 255, and a class id


def rooms_of_s3dis(root: Path) -> list[Room]:
    """The rooms of S3DIS as it ships, or of one of its areas."""
    folders = sorted(
        {*root.glob("Area_*/*/Annotations"), *root.glob("*/Area_*/*/Annotations"), *root.glob("*/Annotations")}
    )
    if not folders:
        raise FileError(root, "no S3DIS rooms here: expected Area_<n>/<room>/Annotations/<class>_<i>.txt")
    parts = {f"{each.resolve().parents[1].name}_{each.parent.name}": sorted(each.glob("[!.]*.txt")) for each in folders}
    return [Room(name, paths, partial(raw.s3dis_room, paths)) for name, paths in parts.items() if paths]


def rooms_of_scannet(root: Path) -> list[Room]:
    """The rooms of ScanNet as it ships."""
    meshes = sorted([*root.glob("*/*_vh_clean_2.ply"), *root.glob("scans/*/*_vh_clean_2.ply")])
    if not meshes:
        raise FileError(root, "no ScanNet scans here: expected <scan>/<scan>_vh_clean_2.ply")
    tables = [folder / raw.SCANNET_TABLE for folder in (root, root.resolve().parent)]
    ids = raw.scannet_classes(next((table for table in tables if table.exists()), tables[0]))
    return [Room(mesh.parent.name, [mesh], partial(raw.scannet_room, mesh, ids)) for mesh in meshes]


def rooms_of_scans(paths: Sequence[Path], ids: Mapping[int, int], field: str = LABELS) -> list[Room]:
    """A user's scans as rooms. `ids` gives the class id of each code, and other codes get id 0."""
    if len({path.stem.casefold() for path in paths}) < len(paths):
        raise InputError("two of the scans have the same name, so their blocks would too")
    return [Room(path.stem, [path], partial(raw.scan_room, path, ids, field)) for path in paths]


def own_spec(
    paths: Sequence[Path],
    classes: Mapping[str, list[int]],
    folds: Sequence[list[str]],
    block_size: float | None,
    field: str,
) -> tuple[Spec, dict[int, int]]:
    """For a user's scans: the data set, and the class id of each code. By default each code above 1 is a class."""
    codes: set[int] = set()
    sides = []
    colour = True
    for path in paths:
        cloud = formats.read(path)
        with blaming(path):
            codes |= set(np.unique(as_labels(cloud[field], len(cloud))).tolist())
        if cloud.finite().any():
            sides.append(column_side([cloud.xyz[cloud.finite()]]))
            colour &= cloud.colour() is not None
    classes = classes or {str(code): [code] for code in sorted(codes) if code > 1}
    folds = folds or [list(classes)[0::2], list(classes)[1::2]]
    if len(classes) < 2 or not sides:
        raise InputError("the scans need points of two classes or more")
    if unknown := [name for fold in folds for name in fold if name not in classes]:
        raise InputError(f"a fold names {unknown[0]!r}, and the classes are {', '.join(classes)}")
    if absent := [name for name, own in classes.items() if not codes & set(own)]:
        raise InputError(f"no point has the class {absent[0]!r}")
    size = float(f"{np.median(sides):.2g}") if block_size is None else block_size
    if not 0 < size < np.inf:
        raise InputError(f"the block size must be above 0, not {size}")
    ids = {code: number for number, own in enumerate(classes.values(), 1) for code in own}
    return Spec(OWN, [_OTHER, *classes], list(folds), size, colour), ids


def prepare(
    rooms: Sequence[Room], spec: Spec, folder: Path, least_points: int = _LEAST_BLOCK_POINTS, recipe: object = None
) -> dict[str, Any]:
    """Cut rooms into blocks, and report how many there are and which rooms failed.

    A room that was finished from the same files and `recipe` is skipped, and a bad one does not stop the rest.
    """
    before = read_spec(folder)
    holds_other_blocks = any(folder.glob("data/*")) if before is None else before != spec
    if holds_other_blocks:
        raise FileError(folder, "already holds blocks that were made in another way: choose another folder")
    with blaming(folder):
        for part in ("data", "done"):
            (folder / part).mkdir(parents=True, exist_ok=True)
    files.write_bytes(folder / SPEC_FILE, json.dumps(dataclasses.asdict(spec), indent=2).encode(), overwrite=True)

    def try_room(room: Room) -> int | FewpointError:
        try:
            return _prepare_room(room, spec, folder, least_points, recipe)
        except FewpointError as error:
            return error

    counts = []
    failed = []
    with progress.task("Rooms", len(rooms)) as advance:
        for outcome in parallel.imap(try_room, rooms):
            if isinstance(outcome, FewpointError):
                failed.append(str(outcome))
            else:
                counts.append(outcome)
            advance(1)
    return {
        "folder": str(folder),
        "rooms": len(counts),
        "blocks": sum(counts),
        "block_size": spec.block_size,
        "failed": failed,
    }


def _prepare_room(room: Room, spec: Spec, folder: Path, least_points: int, recipe: object) -> int:
    """Write a room's blocks unless its marker says that they are up to date, and return their number."""
    marker = folder / "done" / room.name
    with blaming(room.sources[0]):
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in room.sources]
    stamp = hashlib.sha256(repr((stamps, least_points, recipe)).encode()).hexdigest()

    def block_path(number: int) -> Path:
        return folder / "data" / f"{room.name}_block_{number}.npy"

    marked = marker.read_text() if marker.exists() else " 0"
    old_stamp, _, old_count = marked.partition(" ")
    if old_stamp == stamp and all(block_path(number).exists() for number in range(int(old_count))):
        return int(old_count)
    points = room.load()
    blocks = []
    if len(points):
        points[:, XYZ] -= points[:, XYZ].min(axis=0)
        columns = grouped(column_keys(points, spec.block_size), np.arange(len(points)))
        blocks = [column for column in columns if len(column) >= least_points]
    for number, block in enumerate(blocks):
        files.save_array(block_path(number), points[block])
    for number in range(len(blocks), int(old_count)):
        block_path(number).unlink(missing_ok=True)
    files.write_bytes(marker, f"{stamp} {len(blocks)}".encode(), overwrite=True)
    return len(blocks)
