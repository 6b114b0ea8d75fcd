"""The first two kinds of job: spill a scan, and label a tile. Each leaves a file that says it is done."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import blaming
from fewpoint.io import coordinates, files, formats
from fewpoint.labels import policy
from fewpoint.labels.classes import GROUND
from fewpoint.labels.legend import Legend
from fewpoint.model import storage
from fewpoint.model.conditions import Conditions
from fewpoint.model.model import Model
from fewpoint.model.prediction import UNFAMILIAR
from fewpoint.pipeline import decompression_cache, heights, store
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.scratch import ScanFile, read_note, write_note
from fewpoint.pipeline.thinning import ThinnedTile
from fewpoint.spatial.lattice import Box
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import Roofs
from fewpoint.spatial.scan import working_cloud

ANSWER = np.dtype([("best", "u1"), ("noise", "u1"), ("unfamiliar", "?"), ("spare", "u1"), ("confidence", "f4")])

_ONE_CHUNK_ALLOWANCE = 8  # one chunk of a shuffled scan is sparser than the scan


class Job(NamedTuple):
    """What every job of a run shares."""

    model_file: Path  # named by its contents
    device: str
    options: Options

    @property
    def model(self) -> Model:
        return _load(self.model_file, self.device)


class TileJob(NamedTuple):
    parts: list[store.Part]
    core: Box
    conditions: Conditions  # of the tile's whole group of scans
    roofs: Roofs | None
    answers: Path


_load = lru_cache(1)(storage.load)


def spill_scan(job: Job, scan: ScanFile, folder: Path, keep_records: bool) -> store.Stored:
    """Sort a scan onto scratch disk, and find how it differs from the examples."""
    if (stored := read_note(folder / "done", store.Stored)) is not None:
        return stored._replace(folder=folder)
    model = job.model
    path = Path(scan.path)
    outermost: list[Cloud] = []
    crs_info = None
    has_labels = False
    legend = Legend(model.class_names, model.classes.tolist())

    def working_clouds() -> Generator[Cloud]:
        nonlocal crs_info, has_labels
        first = 0
        for cloud in decompression_cache.read_and_keep(path, folder, keep_records):
            if formats.is_las(Path(scan.output)) and not policy.is_las(cloud):
                outermost.append(_outermost_points(cloud))
            cloud = coordinates_stated(cloud, job.options.unit)
            crs_info = cloud.crs_info
            working, usable = working_chunk(model, cloud, model.attributes, scan.meridian, is_first=first == 0)
            own_fields = _own_fields(job, scan, cloud, first, legend)
            working.update({name: values[usable] for name, values in own_fields.items()})
            first += len(cloud)
            has_labels = has_labels or store.LABEL in working.fields
            yield working

    with blaming(path), closing(working_clouds()) as chunks:
        overview, footprint = store.spill(folder, chunks, model.lattice)
        model.check_unit(overview, crs_info)
    if outermost:  # whether LAS can hold the coordinates shows only now
        corners = Cloud(np.concatenate([each.xyz for each in outermost]))
        corners.crs_info = outermost[0].crs_info
        formats.rehearse(Path(scan.output), corners)
    stored = store.Stored(folder, model.conditions(overview), footprint, has_labels)
    write_note(folder / "done", stored)
    return stored


def label_tile(job: Job, tile_job: TileJob) -> None:
    """Save an answer for each point of a tile's core."""
    parts, core, conditions, roofs, path = tile_job
    if path.exists():
        return
    model = job.model
    main_part = max(parts, key=lambda part: part.runs[core.holds(part.runs), store.COUNT].sum())
    with parallel.threads():
        thinned = ThinnedTile(parts, core, model.lattice)
        excerpt = thinned.excerpt(conditions.white)
        tile = model.tile(excerpt, conditions, roofs)
        prediction = model.predict(tile, excerpt, job.options.detail, main_part.scan.conditions.has_other_attributes)
    answers = np.zeros(len(prediction.best), ANSWER)
    answers["best"] = prediction.best
    answers["noise"] = prediction.noise
    if prediction.familiarity is not None:
        answers["unfamiliar"] = (prediction.familiarity < UNFAMILIAR) & (prediction.noise == 0)
    if prediction.confidence is not None:
        answers["confidence"] = prediction.confidence
    with parallel.threads():
        if job.options.needs_heights:
            is_ground = _is_ground(job, store.in_core(thinned.parts, core), answers)
            heights.save_ground(path, model.lattice, tile.cloud.xyz[excerpt.in_core][is_ground])
        words = answers.view(np.uint64)  # NumPy copies records field by field, and numbers at once
        files.save_pieces(path, words.dtype, thinned.n_points, thinned.spread(words))


def working_chunk(
    model: Model, cloud: Cloud, attributes: Sequence[str], meridian: float | None, is_first: bool
) -> tuple[Cloud, np.ndarray]:
    """A chunk's usable points as the model sees them, and their mask."""
    working, usable = working_cloud(cloud, attributes, model.recipe.up, model.units, policy.is_usable(cloud), meridian)
    if is_first and len(working) >= formats.CHUNK_POINTS // 2 and not model.knows_unit_of(cloud.crs_info):
        # A large scan in a far smaller unit would fill the memory with squares before it was refused.
        model.check_unit(Overview.of(working, model.lattice), cloud.crs_info, _ONE_CHUNK_ALLOWANCE)
    return working, usable


def coordinates_stated(cloud: Cloud, unit: str | None) -> Cloud:
    """With the unit that the user stated, unless its file states a coordinate system."""
    return cloud.with_unit(unit) if unit and cloud.crs_info is None else cloud


def meridian_for(cloud: Cloud) -> float | None:
    """About which a scan that starts with these points is projected, if it is in degrees."""
    is_geographic = cloud.crs_info is not None and cloud.crs_info.kind == "geographic"
    return coordinates.meridian_of(cloud.xyz) if is_geographic else None


def _own_fields(job: Job, scan: ScanFile, cloud: Cloud, first: int, legend: Legend) -> dict[str, np.ndarray]:
    """What a tile needs to know of the own labels of a chunk, which starts at the scan's point `first`."""
    options, classes = job.options, job.model.classes.tolist()
    stored = policy.stored_labels(cloud, options.field, legend)
    settled = scan.corrections.read(first, stored) if scan.corrections else None
    may_change = options.may_change(cloud, stored, classes, settled)
    # Labels that stay speak for the points near them. So do all of an example's, when they are to be cleaned.
    is_speaking = ~may_change | (scan.is_example and options.relabel)
    blank = options.policy.blank_in_scan(policy.is_las(cloud), classes)
    if settled is not None:
        stored, is_speaking, blank = settled.codes, is_speaking & settled.speaks, set()
    fields = {}
    if options.needs_heights:
        may_change &= not (scan.corrections and GROUND in scan.corrections.locked)
        fields[store.ROLE] = (store.MAY_CHANGE * may_change + store.WAS_GROUND * (stored == GROUND)).astype(np.uint8)
    speaks = np.flatnonzero(is_speaking)
    codes = options.as_learned(stored[speaks])
    is_class = np.isin(codes, list(set(classes) - blank))
    if is_class.any():
        fields[store.LABEL] = np.full(len(cloud), UNLABELLED, np.result_type(np.int16, np.min_scalar_type(classes[-1])))
        fields[store.LABEL][speaks[is_class]] = codes[is_class]
    return fields


def _is_ground(job: Job, core: Sequence[store.Part], answers: np.ndarray) -> np.ndarray:
    """Which points of a tile's core are ground in the result."""
    role = np.empty(len(answers), np.uint8)
    store.read_into({store.ROLE: role}, core, white=1)
    codes = job.model.classes.take(answers["best"])
    changes = (role & store.MAY_CHANGE > 0) & job.options.accepts(codes, answers["noise"], answers["confidence"])
    return np.where(changes, (codes == GROUND) & (answers["noise"] == 0), role & store.WAS_GROUND > 0)


def _outermost_points(cloud: Cloud) -> Cloud:
    xyz = cloud.xyz[cloud.finite()]
    outermost = Cloud(xyz[[pick(axis) for axis in xyz.T for pick in (np.argmin, np.argmax)]] if len(xyz) else xyz)
    outermost.crs_info = cloud.crs_info
    return outermost
