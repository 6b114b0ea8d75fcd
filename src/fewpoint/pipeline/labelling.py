"""Filling in the classes of any number of scans of any size, in bounded memory."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint._utils import progress
from fewpoint.errors import FewpointError, FileError, blaming, warn
from fewpoint.io import files, formats
from fewpoint.model.conditions import Conditions
from fewpoint.pipeline import decompression_cache, groups, heights, jobs, spilling, store, workers, writing
from fewpoint.pipeline.checking import Inspector
from fewpoint.pipeline.corrections import Corrections
from fewpoint.pipeline.held import HeldScan
from fewpoint.pipeline.jobs import Job, TileJob
from fewpoint.pipeline.report.plan import Layout, Plan
from fewpoint.pipeline.report.sketch import Frame
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.scratch import DONE, Receipt, ScanFile, Scratch, hash_of
from fewpoint.pipeline.stages import Stages
from fewpoint.pipeline.writing import WriteJob
from fewpoint.spatial import tiles
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.roofs import LowestSurface, find_roofs
from fewpoint.spatial.voxels import SQUARE

UNSUITED = 0.3  # the unfamiliar share of a scan from which the model is said not to suit it


class _Plan(NamedTuple):
    tiles: list[TileJob]
    heights: list[heights.HeightJob]
    writes: dict[int, WriteJob]


def plan_outputs(scans: Sequence[Path], out: Path, several: bool) -> list[Path]:
    """Where each scan goes. With several scans, or if it is one already, `out` is a folder."""
    if not several and not out.is_dir() and out.suffix:
        return [out]
    if not out.is_dir() and (out.exists() or out.suffix.lower() in formats.WRITABLE):
        raise FileError(out, "with several scans the output must be a folder")
    outputs = [out / (scan.name if scan.suffix.lower() in formats.WRITABLE else f"{scan.stem}.laz") for scan in scans]
    taken: dict[str, Path] = {}
    for scan, output in zip(scans, outputs, strict=True):
        if (rival := taken.setdefault(output.name.casefold(), scan)) != scan:
            raise FileError(scan, f"its output would have the same name as that of {rival}")
    return outputs


class Survey:
    """Scans and their outputs. The checks find what they can before any long work, and `label` does the work.

    Among several scans, one that fails goes to `failed` and the rest are finished. Scans go by their numbers.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        outputs: Sequence[Path],
        options: Options,
        overwrite: bool,
        examples: Sequence[Path] = (),
        corrections: Mapping[Path, Corrections] | None = None,
    ) -> None:
        self.paths = paths
        self.outputs = outputs
        self.options = options
        self.overwrite = overwrite
        self._examples = {path.resolve() for path in examples}
        self._corrections = corrections or {}  # by each scan's resolved path
        self.scratch = Scratch(outputs)
        self.failed: list[FewpointError] = []
        self._scans: dict[int, ScanFile] = {}
        self._receipts: dict[int, Receipt] = {}  # of the outputs that this same job wrote before it was cut off
        self._room_needed = 0

    def check_outputs(self) -> None:
        """An output that an unfinished job wrote is no obstacle yet: that job may be this one."""
        for path, output in zip(self.paths, self.outputs, strict=True):
            if not self.overwrite and files.is_same_file(output, path):
                raise FileError(output, "this is the scan itself: choose another output, or --overwrite to replace it")
            files.check_writable(output, self.overwrite or self.scratch.receipt(output) is not None)

    def check_scans(self, classes: Sequence[int], names: dict[int, str], model_file: Path | None = None) -> None:
        """Look at the start of each scan. Given the model, those that it has labelled in place need no look."""
        self.options = self.options.for_model(classes, names)
        inspector = Inspector(self.options, classes, names)
        is_whole_job = True
        for number, path in enumerate(self.paths):
            receipt = self.scratch.replaced(path)
            try:
                if receipt and model_file and receipt.settings == self._settings(model_file):
                    scan, is_whole_job = receipt.scan, False
                else:
                    is_example, corrections = path.resolve() in self._examples, self._corrections.get(path.resolve())
                    scan = inspector.inspect(path, self.outputs[number], is_example, corrections)
            except FileError as error:
                self._fail(error)
                continue
            self._scans[number] = scan
            if scan.meridian is not None and scan.meridian not in inspector.meridians:
                inspector.meridians.append(scan.meridian)
        self._room_needed = inspector.room_needed
        if is_whole_job and self._scans:
            inspector.check_job()

    def label(
        self,
        model_file: Path,
        device: str = "cpu",
        scheduler: str | None = None,
        tile_points: int = tiles.TILE_POINTS,
        held: HeldScan | None = None,
    ) -> list[dict[str, Any]]:
        """Returns a report for each scan that was written."""
        job = Job(model_file, device, self.options, held)
        self._lattice = job.model.lattice
        self._find_receipts(model_file)
        with workers.runner(scheduler, self.scratch.folder) as run:
            stages = Stages(run, self._fail, is_shared=scheduler is not None)
            stored = self._spill(stages, job)
            plan = self._plan(job, stored, tile_points)
            _run_all(run, "Labelling", jobs.label_tile, [(job, each) for each in plan.tiles])
            _run_all(run, "Measuring heights", heights.measure_tile, [(self._lattice, each) for each in plan.heights])
            reports = writing.write_scans(stages, job, plan.writes)
        self.scratch.is_unfinished = len(reports) < len(plan.writes) or (bool(self.failed) and self._is_resumed)
        reports |= {number: self._receipts[number].report for number in stored.keys() - plan.writes.keys()}
        self._written = {number: stored[number] for number in sorted(reports)}
        return [self._finish_report(number, reports[number], stored[number].conditions) for number in sorted(reports)]

    def outputs_in_one_place(self) -> list[Path]:
        """After `label`: the outputs that lie beside the first, and can share a picture."""
        return [self.outputs[number] for number in min(self._groups(self._written, "auto"), default=[])]

    def plan_view(self) -> tuple[Plan, dict[int, bool]]:
        """After `label`: the result from above; and for each scan that was written, whether it is in degrees."""
        assert self._layout is not None
        sketches = {number: self._sketch_file(number) for number in self._written}
        return Plan.of(self._layout, sketches), {n: self._scans[n].meridian is not None for n in self._written}

    def _lay_out(self, stored: dict[int, store.Stored]) -> Layout:
        footprints = [{number: stored[number].footprint for number in group} for group in self._groups(stored, "auto")]
        spacing = _conditions_of_group([scan.conditions for scan in stored.values()]).spacing.even
        in_one_system = len({self._scans[number].system for number in stored}) == 1
        return Layout.of(footprints, spacing or self._lattice.step / SQUARE, in_one_system)

    def _sketch_file(self, number: int) -> Path:
        return self.scratch.receipt_file(self.outputs[number]).with_suffix(".sketch.npy")

    def _settings(self, model_file: Path) -> str:
        return hash_of(model_file.name, self.options, *self._corrections.values())

    def _find_receipts(self, model_file: Path) -> None:
        for number, scan in self._scans.items():
            receipt = self.scratch.receipt(Path(scan.output))
            if receipt is not None and receipt.settings == self._settings(model_file):
                self._receipts[number] = receipt
            files.check_writable(self.outputs[number], self.overwrite or number in self._receipts)

    def _spill(self, stages: Stages, job: Job) -> dict[int, store.Stored]:
        folders = {
            number: self.scratch.folder / f"scan-{hash_of(job.model_file.name, scan, self.options)}"
            for number, scan in self._scans.items()
        }
        self._is_resumed = any(any(folder.glob(f"*{DONE}")) for folder in folders.values())
        if self._is_resumed:
            warn("resuming an unfinished run")
        keep = decompression_cache.can_keep(self.scratch.folder, self._room_needed)
        stored = spilling.spill_scans(stages, job, self._scans, folders, keep)
        for number, scan in stored.items():
            for note in scan.conditions.notes():
                warn(f"{self.paths[number]} {note}")
        return stored

    def _groups(self, stored: dict[int, store.Stored], context: str) -> list[list[int]]:
        numbers = list(stored)
        if context == "none" or not numbers:
            return [[number] for number in numbers]
        if context == "all":
            by_attributes: dict[tuple[str, ...], list[int]] = {}
            for number, scan in stored.items():
                by_attributes.setdefault(scan.conditions.attributes, []).append(number)
            return list(by_attributes.values())
        kinds = [(scan.conditions.attributes, self._scans[number].system) for number, scan in stored.items()]
        footprints = [scan.footprint for scan in stored.values()]
        found = groups.group_scans(footprints, kinds, self._lattice.step / groups.GAPS_A_SQUARE)
        return [[numbers[each] for each in group] for group in found]

    def _plan(self, job: Job, stored: dict[int, store.Stored], tile_points: int) -> _Plan:
        plan = _Plan([], [], {})
        settings = self._settings(job.model_file)
        layout = self._layout = self._lay_out(stored) if self.options.draws_plan and stored else None
        for members in self._groups(stored, self.options.context):
            scans = [stored[number] for number in members]
            key = hash_of([scan.folder.name for scan in scans], tile_points)
            folder = self.scratch.folder / f"tiles-{key}"
            unwritten = {number for number in members if not self._is_written(number, folder)}
            if not unwritten:
                continue
            with blaming(folder):
                folder.mkdir(exist_ok=True)
            tile_jobs, places = plan_tiles(scans, self._lattice, tile_points, folder)
            plan.tiles.extend(tile_jobs)
            if self.options.needs_heights:
                plan.heights.extend(heights.plan_heights([(each.parts, each.core, each.answers) for each in tile_jobs]))
            for number, own_places in zip(members, places, strict=True):
                if number in unwritten:
                    receipt_file = self.scratch.receipt_file(self.outputs[number])
                    overwrite = self.overwrite or number in self._receipts
                    scan = self._scans[number]
                    frame = layout and Frame(layout.boxes[number], layout.pixel, self._sketch_file(number))
                    where = scan, stored[number], folder, own_places, receipt_file
                    plan.writes[number] = WriteJob(*where, settings, overwrite, frame)
        return plan._replace(writes=dict(sorted(plan.writes.items())))

    def _is_written(self, number: int, tiles_folder: Path) -> bool:
        """A scan that was labelled in place is done even if its neighbours have changed, since its original is gone."""
        receipt = self._receipts.get(number)
        if receipt is None:
            return False
        return receipt.tiles == tiles_folder.name or files.is_same_file(self.paths[number], self.outputs[number])

    def _finish_report(self, number: int, report: dict[str, Any], conditions: Conditions) -> dict[str, Any]:
        unfamiliar = report["unfamiliar"]
        suits = None if unfamiliar is None else unfamiliar < UNSUITED
        if suits is False:
            warn(
                f"the model does not suit {self.paths[number]}: {unfamiliar:.0%} of it is unlike the examples, "
                "so its labels are guesses; label a few spots in it"
            )
        names = {"scan": str(self.paths[number]), "output": str(self.outputs[number])}
        return names | report | {"suits": suits, "matched": conditions.matched, "not_used": conditions.dropped}

    def _fail(self, error: FewpointError) -> None:
        if len(self.paths) == 1:
            raise error
        self.failed.append(error)


def _run_all(run: workers.Runner, title: str, function: Callable[..., None], work: workers.Jobs) -> None:
    """Jobs on tiles, which every scan may depend on. So the first that fails stops the run."""
    with progress.task(title, len(work)) if work else progress.nothing() as advance:
        for _, error in run(function, work):
            if error is not None:
                raise error
            advance(1)


def plan_tiles(
    scans: Sequence[store.Stored], lattice: Lattice, tile_points: int, folder: Path
) -> tuple[list[TileJob], list[np.ndarray]]:
    """A group's tiles; and for each of its scans, the `places` of a WriteJob."""
    conditions = _conditions_of_group([scan.conditions for scan in scans])
    roofs = find_roofs(LowestSurface.merge([scan.surface() for scan in scans]), lattice.step / SQUARE)
    by_scan = [scan.runs() for scan in scans]
    n_runs = [len(runs) for runs in by_scan]
    runs = np.concatenate(by_scan)
    scan_of_run = np.repeat(np.arange(len(scans)), n_runs)
    squares, counts = store.squares_of(runs)
    places = np.zeros((len(runs), 2), np.int64)
    tile_jobs = []
    for number, core in enumerate(tiles.plan_cores(squares, counts, lattice.halo, counts > 0, tile_points)):
        in_core = core.holds(runs)
        sizes = runs[in_core, store.COUNT]
        places[in_core] = np.c_[np.full(len(sizes), number), np.cumsum(sizes) - sizes]
        whole_tile = core.grown(lattice.halo)
        near = np.flatnonzero(whole_tile.holds(runs))
        parts = [store.Part(scans[n], runs[near[scan_of_run[near] == n]]) for n in np.unique(scan_of_run[near])]
        tile_jobs.append(TileJob(parts, core, conditions, roofs and roofs.within(whole_tile), folder / f"{number}.npy"))
    return tile_jobs, np.split(places, np.cumsum(n_runs)[:-1])


def _conditions_of_group(scans: Sequence[Conditions]) -> Conditions:
    """The spacing is that of the scan that holds the middle point, when they are ordered by spacing."""
    by_spacing = sorted(scans, key=lambda scan: scan.spacing.even)
    rising = np.cumsum([scan.n_points for scan in by_spacing])
    middle = by_spacing[np.searchsorted(rising, rising[-1] / 2)]
    return dataclasses.replace(middle, white=max(scan.white for scan in scans), n_points=int(rising[-1]), curves={})
