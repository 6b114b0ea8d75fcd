"""The three kinds of job: spill a scan, label a tile, write a scan. Each leaves a file that says it is done."""

import json
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint import files, formats, frames, parallel
from fewpoint.cloud import LABELS, Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.segmenter import Segmenter
from fewpoint.survey import rereading, rules, store
from fewpoint.survey.legend import Legend
from fewpoint.tiles import Box

CONFIDENCE = "confidence"
_ANSWER = np.dtype([("class", "u1"), ("confidence", "f4")])
_PACKED = f"V{_ANSWER.itemsize}"  # NumPy copies records field by field, and plain bytes at once


@dataclass(frozen=True, kw_only=True)
class Options:
    field: str = LABELS
    unlabelled: list[int] | None = None
    relabel: bool = False
    confidence: bool = False
    context: str = "auto"


class Scan(NamedTuple):
    path: Path
    output: Path
    stamp: tuple[int, ...]
    meridian: float


class Job(NamedTuple):
    """What every job of a run shares."""

    model_file: Path  # named by its contents
    device: str
    options: Options

    @property
    def model(self) -> Segmenter:
        return _load(self.model_file, self.device)


@lru_cache(1)
def _load(path: Path, device: str) -> Segmenter:
    return Segmenter.load(path, device=device)


def stamp_of(path: Path) -> tuple[int, ...]:
    """Changes when the file does, even if its modification time is set back."""
    with blaming(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def wanted(cloud: Cloud, labels: np.ndarray, classes: Sequence[int], options: Options) -> np.ndarray:
    """The points to fill, if they are usable."""
    blank = rules.blank_in_scan(rules.is_las(cloud), classes, options.unlabelled)
    return np.ones(len(cloud), bool) if options.relabel else ~rules.has_class(labels, blank)


def spill_scan(job: Job, scan: Scan, folder: Path, keep_records: bool) -> store.Stored:
    model = job.model

    def placed() -> Generator[Cloud]:
        for cloud in rereading.first(scan.path, folder, keep_records):
            lean = rules.lean(cloud, model.fitted.sources)
            lean.xyz = frames.working_positions(lean.xyz, cloud.frame, model.units, scan.meridian)
            yield lean

    with blaming(scan.path), closing(placed()) as chunks:
        return store.Stored.open(folder) or store.spill(folder, chunks, model.fitted.lattice, model.fitted.sources)


def label_tile(job: Job, parts: Sequence[tuple[store.Stored, np.ndarray]], core: Box, out: Path) -> None:
    if out.exists():
        return
    piece, inside = store.gather(parts, core)
    with parallel.threads():
        beliefs = job.model.fitted.believe(piece)
    answers = np.empty(len(beliefs.probabilities), _ANSWER)
    answers["class"], answers["confidence"] = beliefs.best()
    files.save_array(out, np.take(answers, beliefs.rows[inside]))


def write_scan(
    job: Job, scan: Scan, stored: store.Stored, tiles: Path, where: np.ndarray, overwrite: bool
) -> dict[str, Any]:
    """`where` has a row for each of the scan's runs: its tile, and its first point in that tile's answers."""
    if (report := finished(scan, stored.folder)) is not None:
        return report
    model, options, runs = job.model, job.options, np.c_[stored.runs(), where]
    legend, counts, totals = Legend(model.class_names, model.classes_.tolist()), Counter[int](), Counter[str]()

    def answers(chunk: int) -> np.ndarray:
        own = runs[runs[:, 2] == chunk, 4:]
        held = {tile: np.load(tiles / f"{tile}.npy", mmap_mode="r").view(_PACKED) for tile in set(own[:, 1].tolist())}
        parts = [np.asarray(held[tile])[first : first + n] for n, tile, first in own.tolist()]
        if not parts:
            return np.empty(0, _ANSWER)
        return np.concatenate(parts).take(stored.ranks(chunk)).view(_ANSWER)

    def labelled() -> Iterator[Cloud]:
        for chunk, cloud in enumerate(rereading.again(scan.path, stored.folder)):
            if stamp_of(scan.path) != scan.stamp:
                raise FileError(scan.path, "the file changed while it was being labelled")
            with blaming(scan.path):
                labels, usable = rules.stored_labels(cloud, options.field, legend).copy(), rules.usable(cloud)
            fill, confidence = (
                usable & wanted(cloud, labels, model.classes_.tolist(), options),
                usable.astype(np.float32),
            )
            given = answers(chunk).compress(fill[usable])
            labels[fill], confidence[fill] = model.classes_[given["class"]], given["confidence"]
            counts.update(rules.count_codes(labels[fill]))
            totals.update(
                points=len(cloud),
                filled=len(given),
                kept=int(usable.sum()) - len(given),
                left_alone=int((~usable).sum()),
            )
            result = cloud.with_field(options.field, _as_stored(cloud, labels, fill, scan, options.field, legend))
            yield result.with_field(CONFIDENCE, confidence) if options.confidence else result

    def report_of(partial: Path) -> None:
        status = partial.stat()
        report = {**totals, "classes": dict(sorted(counts.items()))}
        files.write_bytes(
            stored.folder / "written.json",
            json.dumps([status.st_size, status.st_mtime_ns, report]).encode(),
            overwrite=True,
        )

    formats.write_chunks(scan.output, labelled(), overwrite, before_naming=report_of)
    return finished(scan, stored.folder) or {}


def _as_stored(
    cloud: Cloud, labels: np.ndarray, fill: np.ndarray, scan: Scan, field: str, legend: Legend
) -> np.ndarray:
    """Text that had names, or no labels at all, gets names. All else gets codes."""
    if not (formats.is_text(scan.path) and formats.is_text(scan.output)):
        return labels
    if field in cloud and cloud[field].dtype == object:
        return np.where(fill, legend.decode(labels), cloud[field])
    return legend.decode(labels) if legend.names and (field not in cloud or np.isnan(cloud[field]).all()) else labels


def finished(scan: Scan, folder: Path) -> dict[str, Any] | None:
    """The report of a scan whose output this run wrote, if that is still as it was written."""
    if not (folder / "written.json").exists() or not scan.output.exists():
        return None
    *stamp, report = json.loads((folder / "written.json").read_bytes())
    return report if tuple(stamp) == stamp_of(scan.output)[:2] else None
