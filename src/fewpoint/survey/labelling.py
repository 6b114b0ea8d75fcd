"""The main job: fill in the classes of any number of scans of any size, in bounded memory."""

import hashlib
import shutil
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint import files, formats, frames, progress, tiles
from fewpoint.errors import FewpointError, FileError, InputError, blaming, warn
from fewpoint.segmenter import Segmenter, warn_if_lacking
from fewpoint.survey import jobs, neighbours, rereading, rules, store, workers
from fewpoint.survey.jobs import Options, Scan
from fewpoint.survey.legend import Legend

Arguments = tuple[Any, ...]

_PEEK_POINTS = 50_000
_SCRATCH_LAYOUT = 2  # raise this when the scratch files or the tiles change, so that no run resumes from older ones


def plan_outputs(scans: Sequence[Path], out: Path, several: bool) -> list[Path]:
    """Where each scan goes. With several scans, or if it is one already, `out` is a folder."""
    if not several and not out.is_dir() and out.suffix:
        return [out]
    if not out.is_dir() and (out.exists() or out.suffix.lower() in formats.WRITABLE):
        raise FileError(out, "with several scans the output must be a folder")
    outputs = [out / (scan.name if scan.suffix.lower() in formats.WRITABLE else f"{scan.stem}.laz") for scan in scans]
    taken: dict[str, Path] = {}
    for scan, output in zip(scans, outputs, strict=True):
        if taken.setdefault(output.name.casefold(), scan) != scan:
            raise FileError(scan, f"its output would have the same name as that of {taken[output.name.casefold()]}")
    return outputs


class Survey:
    """`check` finds what it can before any long work, and `label` does the work.

    Among several scans, one that fails goes to `failed` and the rest are finished.
    """

    def __init__(self, paths: Sequence[Path], outputs: Sequence[Path], options: Options, overwrite: bool) -> None:
        if options.context not in neighbours.CHOICES:
            raise InputError(f"--context is one of {', '.join(neighbours.CHOICES)}, not {options.context!r}")
        self.pairs, self.options, self.overwrite = list(zip(paths, outputs, strict=True)), options, overwrite
        self.scratch = outputs[0].absolute().with_name(f".{outputs[0].name[:100]}.fewpoint-scratch")
        self.scans: dict[int, Scan] = {}
        self.systems: dict[int, Hashable] = {}
        self.failed: list[FewpointError] = []
        self._room = 0

    def check_outputs(self) -> None:
        """An output that an unfinished run wrote is no obstacle yet: that run may be this one."""
        for number, (path, output) in enumerate(self.pairs):
            if not self.overwrite and output.exists() and output.resolve() == path.resolve():
                raise FileError(output, "this is the scan itself: choose another output, or --overwrite to replace it")
            files.check_writable(output, self.overwrite or any(self.scratch.glob(f"*/{number}/written.json")))

    def check(self, classes: Sequence[int], names: dict[int, str]) -> None:
        meridians: list[float] = []
        for number, (path, output) in enumerate(self.pairs):
            try:
                stamp, (frame, meridian) = jobs.stamp_of(path), self._peek(path, output, classes, names)
            except FileError as error:
                self._fail(error)
                continue
            # Neighbours in longitude and latitude must share one projection.
            meridian = next((each for each in meridians if abs(each - meridian) <= 2), meridian)
            meridians += [meridian] * (meridian not in meridians)
            self.scans[number] = Scan(path.absolute(), output.absolute(), stamp, meridian)
            self.systems[number] = frame and (frame.name, round(frame.across, 9), meridian)

    def label(
        self, model: Segmenter, scheduler: str | None = None, tile_points: int = tiles.TILE_POINTS
    ) -> list[dict[str, Any]]:
        data = model.dumps()
        key = hashlib.sha256(
            data + repr((_SCRATCH_LAYOUT, self.scans, self.options, tile_points)).encode()
        ).hexdigest()[:20]
        folder = self.scratch / key
        with self._scratch(folder), workers.runner(scheduler, folder) as run:
            for number, scan in self.scans.items():
                files.check_writable(
                    scan.output, self.overwrite or jobs.finished(scan, folder / str(number)) is not None
                )
            job = jobs.Job(folder / "model", model.device, self.options)
            files.write_bytes(job.model_file, data, overwrite=True)
            keep = rereading.can_keep(folder, self._room)
            spills = {number: (job, scan, folder / str(number), keep) for number, scan in self.scans.items()}
            stored = self._each(run, "Reading", jobs.spill_scan, spills)
            for sources in {each.sources for each in stored.values()}:
                warn_if_lacking(model.fitted.sources, sources)
            work, writes = self._tile_jobs(job, stored, model.fitted.lattice, tile_points)
            with progress.task("Labelling", len(work)) as advance:
                for _, error in run(jobs.label_tile, work):
                    if error is not None:
                        raise error
                    advance(1)
            reports = self._each(run, "Writing", jobs.write_scan, dict(sorted(writes.items())))
        self._written, self._lattice = {number: stored[number] for number in reports}, model.fitted.lattice
        return [
            {"scan": str(self.pairs[n][0]), "output": str(self.pairs[n][1])} | report for n, report in reports.items()
        ]

    @property
    def one_place(self) -> list[Path]:
        """After `label`: the outputs that lie beside the first, and can share a picture."""
        beside = min(self._groups(self._written, self._lattice, "auto"), default=[])
        return [self.pairs[number][1] for number in beside]

    def _groups(self, stored: dict[int, store.Stored], lattice: tiles.Lattice, context: str) -> list[list[int]]:
        numbers, systems = list(stored), [self.systems[number] for number in stored]
        groups = neighbours.groups(list(stored.values()), systems, lattice.step / 32, context)
        return [[numbers[each] for each in group] for group in groups]

    def _tile_jobs(
        self, job: jobs.Job, stored: dict[int, store.Stored], lattice: tiles.Lattice, tile_points: int
    ) -> tuple[list[Arguments], dict[int, Arguments]]:
        """The arguments of each tile's job, and of each scan's writing."""
        work, writes = list[Arguments](), dict[int, Arguments]()
        for members in self._groups(stored, lattice, self.options.context):
            # Named by its members, since a scan that failed last time may have joined.
            answers = job.model_file.with_name(f"tiles-{hashlib.sha256(repr(members).encode()).hexdigest()[:12]}")
            with blaming(answers):
                answers.mkdir(exist_ok=True)
            planned, where = _plan([stored[number] for number in members], lattice.halo, tile_points)
            work += [(job, parts, core, answers / f"{tile}.npy") for tile, (parts, core) in enumerate(planned)]
            for number, places in zip(members, where, strict=True):
                writes[number] = job, self.scans[number], stored[number], answers, places, self.overwrite
        return work, writes

    def _peek(
        self, path: Path, output: Path, classes: Sequence[int], names: dict[int, str]
    ) -> tuple[frames.Frame | None, float]:
        """Reads only as far as the first point to fill."""
        legend, points = Legend(names, classes), 0
        for cloud in formats.chunks(path, _PEEK_POINTS):
            with blaming(path):
                labels, points = rules.stored_labels(cloud, self.options.field, legend), points + len(cloud)
            if (fill := rules.usable(cloud) & jobs.wanted(cloud, labels, classes, self.options)).any():
                sample = cloud.select(np.full(len(classes), fill.argmax()))
                formats.rehearse(output, sample.with_labels(classes, self.options.field))
                self._room += rereading.room_for(path, cloud)
                geographic = cloud.frame is not None and cloud.frame.kind == "geographic"
                return cloud.frame, frames.meridian_of(sample.xyz) if geographic else np.inf
        nothing = "every point has a class already, so there is nothing to fill; --relabel replaces them"
        raise FileError(path, nothing if points else "the file holds no points")

    def _each(
        self, run: workers.Runner, title: str, function: Callable[..., Any], work: dict[int, Arguments]
    ) -> dict[int, Any]:
        numbers, results = list(work), {}
        # A single scan reports its own progress, chunk by chunk.
        with progress.task(title, len(work)) if len(work) > 1 else progress.nothing() as advance:
            for position, result in run(function, list(work.values())):
                if isinstance(result, FewpointError):
                    self._fail(result)
                else:
                    results[numbers[position]] = result
                advance(1)
        return dict(sorted(results.items()))

    def _fail(self, error: FewpointError) -> None:
        if len(self.pairs) == 1:
            raise error
        self.failed.append(error)

    @contextmanager
    def _scratch(self, folder: Path) -> Iterator[None]:
        """Kept only when the run is cut off from outside, which is when resuming it makes sense."""
        with blaming(self.scratch):
            if folder.exists():
                warn("resuming an unfinished run")
            if self.scratch.exists():
                self._remove_partial_outputs()
            if not folder.exists():
                shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            folder.mkdir(exist_ok=True)
        try:
            yield
        except ConnectionError as error:
            raise InputError(str(error)) from error
        except Exception:
            shutil.rmtree(self.scratch, ignore_errors=True)
            raise
        self._remove_partial_outputs()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _remove_partial_outputs(self) -> None:
        for path in files.leftovers([output for _, output in self.pairs]):
            with suppress(OSError):
                path.unlink()


def _plan(scans: Sequence[store.Stored], halo: int, size: int) -> tuple[list[tuple[Any, tiles.Box]], list[np.ndarray]]:
    """A group's tiles, with the runs that each reads; and for each scan, where each run's answers will be."""
    by_scan = [scan.runs() for scan in scans]
    runs, owner = np.concatenate(by_scan), np.repeat(np.arange(len(scans)), [len(each) for each in by_scan])
    (places, counts), where, planned = store.squares_of(runs), np.zeros((len(runs), 2), np.int64), []
    for tile, core in enumerate(tiles.plan(places, counts, halo, np.ones(len(counts), bool), size)):
        near, inside = np.flatnonzero(core.grown(halo).holds(runs)), core.holds(runs)
        where[inside] = np.c_[np.full(inside.sum(), tile), np.cumsum(runs[inside, 4]) - runs[inside, 4]]
        planned.append(([(scans[each], runs[near[owner[near] == each]]) for each in np.unique(owner[near])], core))
    return planned, [where[owner == number] for number in range(len(scans))]
