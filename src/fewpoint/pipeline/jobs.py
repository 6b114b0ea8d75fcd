"""The three kinds of job: spill a scan, label a tile, write a scan. Each leaves a file that says it is done."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import LABELS, UNLABELLED, Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.io import coordinates, files, formats
from fewpoint.labels import policy
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import LabelPolicy
from fewpoint.model import storage
from fewpoint.model.conditions import Conditions
from fewpoint.model.model import Model
from fewpoint.model.prediction import UNFAMILIAR, Detail
from fewpoint.pipeline import decompression_cache, store
from fewpoint.pipeline.output import CONFIDENCE, Destination, Result
from fewpoint.pipeline.scratch import Receipt, ScanFile, read_note, read_receipt, stamp_of, write_note
from fewpoint.spatial.lattice import Box
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import Roofs
from fewpoint.spatial.scan import working_cloud

_ANSWER = np.dtype([("best", "u1"), ("noise", "u1"), ("unfamiliar", "?"), ("spare", "u1"), ("confidence", "f4")])
_ONE_CHUNK_ALLOWANCE = 8  # one chunk of a shuffled scan is sparser than the scan


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `segment` does with a model. `docs/labelling.md` explains each."""

    field: str = LABELS
    policy: LabelPolicy = LabelPolicy()  # noqa: RUF009
    relabel: bool = False
    confidence: bool = False
    context: str = "auto"
    unit: str | None = None

    def to_fill(self, cloud: Cloud, stored: np.ndarray, classes: Sequence[int]) -> np.ndarray:
        """Which points want a class, if they are usable."""
        if self.relabel:
            return np.ones(len(cloud), bool)
        return ~policy.has_class(stored, self.policy.blank_in_scan(policy.is_las(cloud), classes))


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


class WriteJob(NamedTuple):
    scan: ScanFile
    stored: store.Stored
    tiles: Path  # the folder of its group's answers
    places: np.ndarray  # for each of the scan's runs: its tile, and its first point in that tile's answers
    receipt_file: Path
    settings: str
    overwrite: bool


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
        for number, cloud in enumerate(decompression_cache.read_and_keep(path, folder, keep_records)):
            if formats.is_las(Path(scan.output)) and not policy.is_las(cloud):
                outermost.append(_outermost_points(cloud))
            cloud = coordinates_stated(cloud, job.options.unit)
            crs_info = cloud.crs_info
            usable = policy.is_usable(cloud)
            working, _ = working_cloud(cloud, model.attributes, model.recipe.up, model.units, usable, scan.meridian)
            if number == 0 and len(working) >= formats.CHUNK_POINTS // 2 and not model.knows_unit_of(crs_info):
                # A large scan in a far smaller unit would fill the memory with squares before it was refused.
                model.check_unit(Overview.of(working, model.lattice), crs_info, _ONE_CHUNK_ALLOWANCE)
            labels = _labels_that_count(job, scan, cloud, legend)
            if (labels >= 0).any():
                has_labels = True
                working.fields[store.LABEL] = labels[usable]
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
    detail = Detail.CONFIDENCE if job.options.confidence else Detail.ROUGH_FAMILIARITY
    main_part = max(parts, key=lambda part: part.runs[core.holds(part.runs), store.COUNT].sum())
    with parallel.threads():
        excerpt = store.gather(parts, core, conditions.white)
        tile = model.tile(excerpt, conditions, roofs)
        prediction = model.predict(tile, excerpt, detail, main_part.scan.conditions.has_other_attributes)
    answers = np.zeros(len(prediction.best), _ANSWER)
    answers["best"] = prediction.best
    answers["noise"] = prediction.noise
    if prediction.familiarity is not None:
        answers["unfamiliar"] = (prediction.familiarity < UNFAMILIAR) & (prediction.noise == 0)
    if prediction.confidence is not None:
        answers["confidence"] = prediction.confidence
    files.save_array(path, answers.view(np.uint64))  # NumPy copies records field by field, and numbers at once


def write_scan(job: Job, write_job: WriteJob) -> dict[str, Any]:
    """Stream a scan out again with its answers, and return its report."""
    writer = _ScanWriter(job, write_job)

    def leave_receipt(partial: Path) -> None:
        scan, settings, tiles = write_job.scan, write_job.settings, write_job.tiles.name
        write_note(write_job.receipt_file, Receipt(scan, stamp_of(partial)[:2], settings, tiles, writer.report()))

    # A worker may have died after its output took its name.
    output = Path(write_job.scan.output)
    receipt = read_receipt(write_job.receipt_file, output)
    if receipt and (receipt.settings, receipt.tiles) == (write_job.settings, write_job.tiles.name):
        return receipt.report
    formats.write_chunks(output, writer.chunks(), write_job.overwrite, before_naming=leave_receipt)
    return writer.report()


def coordinates_stated(cloud: Cloud, unit: str | None) -> Cloud:
    """With the unit that the user stated, unless its file states a coordinate system."""
    return cloud.with_unit(unit) if unit and cloud.crs_info is None else cloud


def meridian_for(cloud: Cloud) -> float | None:
    """About which a scan that starts with these points is projected, if it is in degrees."""
    is_geographic = cloud.crs_info is not None and cloud.crs_info.kind == "geographic"
    return coordinates.meridian_of(cloud.xyz) if is_geographic else None


def _labels_that_count(job: Job, scan: ScanFile, cloud: Cloud, legend: Legend) -> np.ndarray:
    """The scan's own labels that speak for the points near them: those that stay, and all of an example's."""
    classes = job.model.classes.tolist()
    stored = policy.stored_labels(cloud, job.options.field, legend)
    counts = np.isin(stored, list(set(classes) - job.options.policy.blank_in_scan(policy.is_las(cloud), classes)))
    if not scan.is_example:
        counts &= ~job.options.to_fill(cloud, stored, classes)
    return np.where(counts, stored, UNLABELLED)


def _outermost_points(cloud: Cloud) -> Cloud:
    xyz = cloud.xyz[cloud.finite()]
    outermost = Cloud(xyz[[pick(axis) for axis in xyz.T for pick in (np.argmin, np.argmax)]] if len(xyz) else xyz)
    outermost.crs_info = cloud.crs_info
    return outermost


class _ScanWriter:
    def __init__(self, job: Job, write_job: WriteJob) -> None:
        self.model = job.model
        self.options = job.options
        self.job = write_job
        self.path = Path(write_job.scan.path)
        legend = Legend(self.model.class_names, self.model.classes.tolist())
        self.destination = Destination(self.path, Path(write_job.scan.output), job.options.field, legend)
        self.runs = write_job.stored.runs()
        self.totals: Counter[str] = Counter()
        self.class_counts: Counter[int] = Counter()

    def chunks(self) -> Iterator[Cloud]:
        for number, cloud in enumerate(decompression_cache.read_again(self.path, self.job.stored.folder)):
            if stamp_of(self.path) != self.job.scan.stamp:
                raise FileError(self.path, "the file changed while it was being labelled")
            with blaming(self.path):
                labelled = self._labelled(cloud, self._answers(number))
            yield labelled

    def report(self) -> dict[str, Any]:
        counts = {name: self.totals[name] for name in ("points", "filled", "kept", "noise", "left_alone")}
        judged = max(self.totals["judged"], 1)
        return counts | {
            "classes": dict(sorted(self.class_counts.items())),
            "shares": {code: count / counts["filled"] for code, count in sorted(self.class_counts.items())},
            "unfamiliar": self.totals["unfamiliar"] / judged if self.model.can_advise else None,
        }

    def _answers(self, chunk: int) -> np.ndarray:
        """For the chunk's usable points, in their own order."""
        own = self.runs[:, store.CHUNK] == chunk
        if not own.any():
            return np.empty(0, _ANSWER)
        tiles, firsts = self.job.places[own].T.tolist()
        of_tile = {tile: np.asarray(np.load(self.job.tiles / f"{tile}.npy", mmap_mode="r")) for tile in set(tiles)}
        runs = zip(tiles, firsts, self.runs[own, store.COUNT].tolist(), strict=True)
        by_square = np.concatenate([of_tile[tile][first : first + count] for tile, first, count in runs])
        return by_square.take(self.job.stored.ranks(chunk)).view(_ANSWER)

    def _labelled(self, cloud: Cloud, answers: np.ndarray) -> Cloud:
        classes = self.model.classes.tolist()
        stored = policy.stored_labels(cloud, self.options.field, self.destination.legend)
        usable = policy.is_usable(cloud)
        fill = usable & self.options.to_fill(cloud, stored, classes)
        given = answers.view(np.uint64).compress(fill[usable]).view(_ANSWER)
        self._count(len(cloud), answers, given)

        blank = self.options.policy.blank_in_scan(policy.is_las(cloud), classes)
        result = Result(fill, self.model.classes.take(given["best"]), given["noise"])
        labelled = self.destination.with_result(cloud, stored, blank, result)
        if not self.options.confidence:
            return labelled
        confidence = usable.astype(np.float32)
        confidence[fill] = given["confidence"]
        return labelled.with_field(CONFIDENCE, confidence)

    def _count(self, n_points: int, answers: np.ndarray, given: np.ndarray) -> None:
        is_stray = given["noise"] > 0
        n_strays = np.count_nonzero(is_stray)
        counts = np.bincount(given["best"].compress(~is_stray), minlength=len(self.model.classes))
        self.class_counts += Counter(dict(zip(self.model.classes.tolist(), counts.tolist(), strict=True)))
        self.totals.update(
            points=n_points,
            filled=len(given) - int(n_strays),
            kept=len(answers) - len(given),
            noise=int(n_strays),
            left_alone=n_points - len(answers),
            judged=len(answers),
            unfamiliar=int(np.count_nonzero(answers["unfamiliar"])),
        )
