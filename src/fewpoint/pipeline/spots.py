"""Examples that hold nothing but labelled spots, such as a spreadsheet.

Used as they are, they would teach that every class floats in the air. So they are found again in the scans, which
give them their surroundings.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from fewpoint.cloud import joined
from fewpoint.errors import FileError, warn
from fewpoint.io import coordinates, files, formats
from fewpoint.labels.policy import is_usable
from fewpoint.pipeline.cutouts import Cutout, labels_by_position, spacing_of
from fewpoint.pipeline.example_files import ExampleFile, ExampleReader
from fewpoint.pipeline.store import LABEL

_FEWEST_POINTS_OF_A_SCAN = 500
_MOST_POINTS_OF_A_SPOT = 1000
_MOST_SINGLE_SPOTS = 10_000
_JUDGED_POINTS = 100_000
_TOUCHING, _NEIGHBOURS = 5, 12  # points touch within so many usual spacings, among so many of their nearest
_SPARSER, _FAR_SPARSER = 2, 3  # times the spacing of the scans


class _Kind(Enum):
    SCAN = auto()
    DOUBTFUL = auto()  # spots if they are found in the scans, and otherwise a scan
    SPOTS = auto()


def place_spots(
    examples: list[ExampleFile],
    candidates: Sequence[ExampleFile],
    scans: Sequence[ExampleFile],
    reader: ExampleReader,
    to_label: Sequence[Path],
) -> list[ExampleFile]:
    """The examples, with those `candidates` that are spots replaced by the scans that hold them."""
    kinds = {id(file): _judge(file, scans) for file in candidates}
    sheets = [file for file in candidates if kinds[id(file)] != _Kind.SCAN]
    cutouts = {id(sheet): _as_cutouts(sheet) for sheet in sheets}
    certain = [sheet for sheet in sheets if kinds[id(sheet)] == _Kind.SPOTS] or sheets
    scans = [scan for scan in scans if not any(files.is_same_file(scan.path, sheet.path) for sheet in certain)]
    holding = find_holding([each for sheet in sheets for each in cutouts[id(sheet)]], scans, reader) if sheets else []

    found = [sheet for sheet in sheets if all(cutout.is_found for cutout in cutouts[id(sheet)])]
    for sheet in sheets:
        n_found = sum(int(cutout.found.sum()) for cutout in cutouts[id(sheet)])
        n_spots = sum(len(cutout.found) for cutout in cutouts[id(sheet)])
        if any(sheet is each for each in found):
            if n_found < n_spots:
                warn(f"{sheet.path}: {n_spots - n_found:,} of its {n_spots:,} spots are not in the scans")
        elif kinds[id(sheet)] == _Kind.SPOTS and not any(files.is_same_file(sheet.path, each) for each in to_label):
            cause = f"it holds labelled spots alone, and only {n_found:,} of the {n_spots:,} are in the scans"
            if all(files.is_same_file(scan.path, sheet.path) for scan in scans):
                cause = "it holds labelled spots alone, with no points around them to learn from"
            if 2 * n_found > n_spots:
                lost = next(cutout for cutout in cutouts[id(sheet)] if not cutout.is_found)
                x, y, z = lost.tree.data[~lost.found][0]
                name = reader.legend.names.get(lost.code, lost.code)
                cause += f"; class {name} lacks too many, such as that at {x:.12g}, {y:.12g}, {z:.12g}"
            advice = "give the scan that they are from, in the same coordinates"
            if not np.ptp(joined(sheet.chunks or []).xyz[:, 2]):
                advice += "; or, if their heights are not known, remove the z column"
            raise FileError(sheet.path, f"{cause}: {advice}")
    if len(found) < len(sheets):  # the others must not label anything
        for scan in holding:
            reader.discard(scan)
        holding = (
            find_holding([each for sheet in found for each in cutouts[id(sheet)]], holding, reader) if found else []
        )
    return [file for file in examples if not any(file is sheet for sheet in found)] + holding


def find_holding(cutouts: Sequence[Cutout], scans: Sequence[ExampleFile], reader: ExampleReader) -> list[ExampleFile]:
    """The scans in which some of these points are found, as examples. Among several, a bad one is passed over."""
    holding = []
    for scan in scans:
        file = ExampleFile(scan.path, scan.unit, partial(labels_by_position, cutouts))
        try:
            reader.survey(file)
        except FileError as error:
            if len(scans) == 1:
                raise
            warn(f"not searched for the examples: {error}")
            continue
        if max(file.tally.counts, default=-1) >= 0:
            holding.append(file)
        else:
            reader.discard(file)
    return holding


def _as_cutouts(sheet: ExampleFile) -> list[Cutout]:
    cloud = joined(sheet.chunks or [])
    return [Cutout(sheet.path, cloud.xyz[cloud[LABEL] == code], code) for code in sheet.tally.counts]


def _judge(file: ExampleFile, scans: Sequence[ExampleFile]) -> _Kind:
    assert file.chunks
    if file.n_points < _FEWEST_POINTS_OF_A_SCAN:
        return _Kind.SPOTS
    cloud = joined(file.chunks)
    xyz = coordinates.working_positions(cloud.xyz, file.chunks[0].crs_info, None)
    judged = np.argsort(xyz[:, 0])[:_JUDGED_POINTS] if len(xyz) > _JUDGED_POINTS else slice(None)
    patch_size = _size_of_patches(xyz[judged], cloud[LABEL][judged])
    if patch_size is not None and patch_size <= _MOST_POINTS_OF_A_SPOT:
        return _Kind.SPOTS
    sparseness = _sparseness(cloud.xyz, [scan.path for scan in scans if not files.is_same_file(scan.path, file.path)])
    if sparseness > _FAR_SPARSER and file.n_points <= _MOST_SINGLE_SPOTS:
        return _Kind.SPOTS
    is_patchy = patch_size is not None and len(xyz) <= _JUDGED_POINTS
    return _Kind.DOUBTFUL if is_patchy or sparseness > _SPARSER else _Kind.SCAN


def _size_of_patches(xyz: np.ndarray, labels: np.ndarray) -> float | None:
    """Of the patch around a typical point, if most points lie in patches that touch no other class."""
    distances, near = KDTree(xyz, balanced_tree=False).query(xyz, _NEIGHBOURS)
    point, rank = np.nonzero(distances <= _TOUCHING * np.median(distances[:, 3]))
    other = near[point, rank]
    links = coo_array((np.ones(len(point), bool), (point, other)), shape=(len(xyz),) * 2)
    patch = csgraph.connected_components(links, directed=False)[1]
    is_mixed = np.isin(patch, patch[point[labels[point] != labels[other]]])
    return None if is_mixed.mean() >= 0.5 else float(np.median(np.bincount(patch)[patch]))


def _sparseness(xyz: np.ndarray, scans: Sequence[Path]) -> float:
    """The spacing of some points over that of the start of the first scan that can be read."""
    for path in scans:
        with suppress(FileError), closing(formats.chunks(path)) as chunks:
            start = next(chunks)
            if (usable := is_usable(start)).sum() >= _FEWEST_POINTS_OF_A_SCAN:
                return spacing_of(xyz) / spacing_of(start.xyz[usable])
    return 1.0
