"""What all jobs share, and the job that labels a tile. It leaves a file that says it is done."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.io import coordinates, files, formats
from fewpoint.labels import policy
from fewpoint.labels.classes import GROUND
from fewpoint.model import storage
from fewpoint.model.conditions import Conditions
from fewpoint.model.model import Model
from fewpoint.model.prediction import UNFAMILIAR
from fewpoint.pipeline import heights, store
from fewpoint.pipeline.held import HeldScan
from fewpoint.pipeline.rules import Options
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
    held: HeldScan | None = None  # never on a cluster

    @property
    def held_chunks(self) -> list[Cloud] | None:
        return self.held.chunks if self.held else None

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


def label_tile(job: Job, tile_job: TileJob) -> None:
    """Save an answer for each point of a tile's core."""
    parts, core, conditions, roofs, path = tile_job
    if path.exists():
        return
    model = job.model
    main_part = max(store.in_core(parts, core), key=lambda part: store.count_points([part]))
    with parallel.threads():
        thinned = ThinnedTile(parts, core, model.lattice)
        excerpt = thinned.excerpt(conditions.white)
        tile = model.tile(excerpt, conditions, roofs)
        extracted = (job.held and job.held.take_features(tile, main_part.scan)) or model.extract(tile, excerpt.in_core)
        is_foreign = main_part.scan.conditions.has_other_attributes
        prediction = model.classify(extracted, excerpt.in_core, excerpt.votes, job.options.detail, is_foreign)
        del extracted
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


def _is_ground(job: Job, core: Sequence[store.Part], answers: np.ndarray) -> np.ndarray:
    """Which points of a tile's core are ground in the result."""
    role = np.empty(len(answers), np.uint8)
    store.read_into({store.ROLE: role}, core, white=1)
    codes = job.model.classes.take(answers["best"])
    changes = (role & store.MAY_CHANGE > 0) & job.options.accepts(codes, answers["noise"], answers["confidence"])
    return np.where(changes, (codes == GROUND) & (answers["noise"] == 0), role & store.WAS_GROUND > 0)
