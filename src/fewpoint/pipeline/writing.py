"""The last jobs: stream a scan out again, with the answers of its tiles put in.

One job writes each output. On a cluster it labels only the first chunk of a large LAS or LAZ file itself, and joins
on the pieces that other jobs have encoded of the rest.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.io import formats
from fewpoint.io.files import stamp_of
from fewpoint.io.formats import las
from fewpoint.labels import policy
from fewpoint.labels.legend import Legend
from fewpoint.pipeline import decompression_cache, heights, store
from fewpoint.pipeline.eligibility import Eligibility
from fewpoint.pipeline.jobs import ANSWER, Job, coordinates_stated
from fewpoint.pipeline.output import CONFIDENCE, HEIGHT, Destination, Result
from fewpoint.pipeline.ranges import Range
from fewpoint.pipeline.report.sketch import Frame, Sketch
from fewpoint.pipeline.scratch import DONE, Receipt, ScanFile, hash_of, read_note, read_receipt, write_note
from fewpoint.pipeline.stages import Stages
from fewpoint.spatial.placeholders import has_position
from fewpoint.spatial.positions import vertical_scale, working_positions

_DOUBTFUL = 0.6  # a confidence under this
_COUNTS = "points", "filled", "kept", "noise", "left_alone", "changed"


class WriteJob(NamedTuple):
    scan: ScanFile
    stored: store.Stored
    tiles: Path  # the folder of its group's answers
    places: np.ndarray  # for each of the scan's runs: its tile, and its first point in that tile's answers
    receipt_file: Path
    settings: str
    overwrite: bool
    frame: Frame | None  # of its sketch for the report


class WrittenRange(NamedTuple):
    """A piece of an output, and what the report needs of it."""

    piece: las.Piece
    totals: dict[str, int]
    given: dict[int, int]
    result: dict[int, int]
    sketch_file: Path | None


def write_scans(stages: Stages, job: Job, write_jobs: Mapping[int, WriteJob]) -> dict[int, dict[str, Any]]:
    """Returns the reports of the scans that did not fail."""
    as_las = {number: each.scan for number, each in write_jobs.items() if formats.is_las(Path(each.scan.output))}
    ranges = {number: [Range.whole()] for number in write_jobs if number not in as_las}
    ranges |= stages.cut(as_las, first_chunk_alone=True)
    by_range = {number: _by_range(write_jobs[number], ranges[number]) for number in sorted(ranges)}
    later = {number: [(job, *each) for each in own[1:]] for number, own in by_range.items()}
    written = stages.run_several("Encoding", write_range, later)
    joins = {number: (job, *by_range[number][0], pieces) for number, pieces in written.items()}
    return stages.run_each("Writing", write_scan, joins)


def write_range(job: Job, write_job: WriteJob, part: Range) -> WrittenRange:
    """Encode a piece of an output onto scratch disk."""
    name = write_job.tiles / f"piece-{hash_of(write_job.scan, write_job.settings, write_job.frame, part)}"
    note_file = name.with_suffix(f".{DONE}")
    if (written := read_note(note_file, WrittenRange)) is not None:
        return written
    frame = write_job.frame and write_job.frame._replace(file=name.with_suffix(".sketch"))
    writer = _ScanWriter(job, write_job._replace(frame=frame), part)
    output = Path(write_job.scan.output)
    with blaming(output):
        piece = las.write_piece(name.with_suffix(".points"), writer.chunks(), output, part.first_point)
    written = WrittenRange(piece, dict(writer.totals), dict(writer.given), dict(writer.result), frame and frame.file)
    write_note(note_file, written)
    return written


def write_scan(job: Job, write_job: WriteJob, first: Range, later: Sequence[WrittenRange]) -> dict[str, Any]:
    """Write an output from its first range and the pieces after it, if any. Returns the scan's report."""
    writer = _ScanWriter(job, write_job, first)

    def leave_receipt(partial: Path) -> None:
        scan, settings, tiles = write_job.scan, write_job.settings, write_job.tiles.name
        write_note(write_job.receipt_file, Receipt(scan, stamp_of(partial)[:2], settings, tiles, writer.report()))

    # A worker may have died after its output took its name.
    output = Path(write_job.scan.output)
    receipt = read_receipt(write_job.receipt_file, output)
    if receipt and (receipt.settings, receipt.tiles) == (write_job.settings, write_job.tiles.name):
        return receipt.report
    pieces = [each.piece for each in later]
    formats.write_chunks(output, writer.chunks(later), write_job.overwrite, leave_receipt, pieces)
    return writer.report()


def _by_range(write_job: WriteJob, ranges: Sequence[Range]) -> list[tuple[WriteJob, Range]]:
    """Each range with a job that has only the places of its own runs, since jobs are sent over the network."""
    runs = write_job.stored.runs()
    return [(write_job._replace(places=write_job.places[_runs_of(each, runs)]), each) for each in ranges]


def _runs_of(part: Range, runs: np.ndarray) -> slice:
    """Runs are in the order of their chunks."""
    chunks = runs[:, store.CHUNK]
    stop = None if part.stop_chunk is None else bisect_left(chunks, part.stop_chunk)
    return slice(bisect_left(chunks, part.first_chunk), stop)


class _ScanWriter:
    def __init__(self, job: Job, write_job: WriteJob, part: Range) -> None:
        self.model = job.model
        self.classes = self.model.classes.tolist()
        self.options = job.options
        self.job = write_job
        self.path = Path(write_job.scan.path)
        legend = Legend(job.options.names_to_write(self.model.class_names), self.classes)
        self.destination = Destination(self.path, Path(write_job.scan.output), job.options.field, legend)
        self.part = part
        self._held_chunks = job.held_chunks
        runs = write_job.stored.runs()
        self.runs = runs[_runs_of(part, runs)]
        self.sketch = write_job.frame and Sketch(write_job.frame)
        self.totals: Counter[str] = Counter()
        self.given: Counter[int] = Counter()
        self.result: Counter[int] = Counter()

    def chunks(self, later: Sequence[WrittenRange] = ()) -> Iterator[Cloud]:
        """Those of its range. After the last, the report and the sketch are complete, and cover `later` too."""
        clouds = self._held_chunks or decompression_cache.read_again(self.path, self.job.stored.folder, self.part)
        for number, cloud in enumerate(clouds, self.part.first_chunk):
            if stamp_of(self.path) != self.job.scan.stamp:
                raise FileError(self.path, "the file changed while it was being labelled")
            with blaming(self.path):
                labelled = self._labelled(cloud, number)
            yield labelled
        for written in later:
            self._take_up(written)
        if self.sketch:
            self.sketch.save()

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {name: self.totals[name] for name in _COUNTS}
        n_judged = max(report["points"] - report["left_alone"], 1)
        report["classes"] = dict(sorted(self.given.items()))
        report["shares"] = {code: count / report["filled"] for code, count in report["classes"].items()}
        report["unfamiliar"] = self.totals["unfamiliar"] / n_judged if self.model.can_advise else None
        if self.sketch:
            report["result"] = dict(sorted(self.result.items()))
            report["names"] = self.destination.legend.all_names
            report["doubtful"] = self.totals["doubtful"] / report["points"]
        return report

    def _take_up(self, written: WrittenRange) -> None:
        self.totals.update(written.totals)
        self.given.update(written.given)
        self.result.update(written.result)
        if self.sketch and written.sketch_file:
            self.sketch.add_saved(written.sketch_file)

    def _labelled(self, cloud: Cloud, chunk: int) -> Cloud:
        options = self.options
        usable, asked = Eligibility.load(self.job.stored.folder, chunk, len(cloud))
        cloud = cloud if options.point_format is None else las.upgraded(cloud, options.point_format)
        if policy.is_las(cloud) and formats.is_las(self.destination.output):
            las.seal(cloud)
        stored = policy.stored_labels(cloud, options.field, self.destination.legend)
        corrections = self.job.scan.corrections
        settled = corrections.read(self.part.first_point + self.totals["points"], stored) if corrections else None
        of_usable = self._from_tiles(chunk, ".npy", np.uint64)  # NumPy copies numbers far faster than records
        answers = (of_usable if asked.all() else of_usable.compress(asked[usable])).view(ANSWER)
        codes = self.model.classes.take(answers["best"])
        if options.needs_heights:
            above_ground = self._heights(cloud, usable, chunk)
            codes = options.parted_by_height(codes, above_ground[asked], self.classes)

        result = Result(asked, codes, answers["noise"])
        accepted = options.accepts(codes, answers["noise"], answers["confidence"])
        if corrections:
            accepted &= ~np.isin(codes, corrections.locked) | (answers["noise"] > 0)
        if not accepted.all():
            result = Result(asked.copy(), codes[accepted], answers["noise"][accepted])
            result.points[asked] = accepted
        self._count(stored, of_usable.view(ANSWER), result)
        blank = options.policy.blank_in_scan(policy.is_las(cloud), self.classes)
        if settled is not None:
            stored, result = settled.codes, result.over(settled.is_recoded, settled.codes)
        labelled = self.destination.with_result(cloud, stored, blank, result)

        if options.confidence or self.sketch:
            confidence = usable.astype(np.float32)
            confidence[asked] = answers["confidence"]
            self._draw(labelled, usable, confidence)
        if options.confidence:
            labelled = labelled.with_field(CONFIDENCE, confidence)
        return labelled.with_field(HEIGHT, above_ground) if options.height else labelled

    def _from_tiles(self, chunk: int, ending: str, kind: type) -> np.ndarray:
        """What the tiles saved for the chunk's usable points, in their own order."""
        own = self.runs[:, store.CHUNK] == chunk
        if not own.any():
            return np.empty(0, kind)
        tiles, firsts = self.job.places[own].T.tolist()
        of_tile = {tile: np.asarray(np.load(self.job.tiles / f"{tile}{ending}", mmap_mode="r")) for tile in set(tiles)}
        runs = zip(tiles, firsts, self.runs[own, store.COUNT].tolist(), strict=True)
        by_square = np.concatenate([of_tile[tile][first : first + count] for tile, first, count in runs])
        return by_square.take(self.job.stored.ranks(chunk))

    def _heights(self, cloud: Cloud, usable: np.ndarray, chunk: int) -> np.ndarray:
        """In the scan's own unit. Withheld points and the file's noise are in no tile, and get the coarse surface."""
        above_ground = np.full(len(cloud), np.nan, np.float32)
        above_ground[usable] = self._from_tiles(chunk, heights.HEIGHTS, np.float32)
        if not usable.all() and (surface := heights.coarse_surface(self.job.tiles, self.model.lattice)):
            others = ~usable & has_position(cloud)
            above_ground[others] = surface.heights_of(self._working(cloud, others))
        crs_info = coordinates_stated(cloud, self.options.unit).crs_info
        return above_ground / np.float32(vertical_scale(crs_info, self.model.units))

    def _working(self, cloud: Cloud, points: np.ndarray) -> np.ndarray:
        crs_info = coordinates_stated(cloud, self.options.unit).crs_info
        xyz = cloud.xyz.compress(points, axis=0)
        return working_positions(xyz, crs_info, self.model.recipe.up, self.model.units, self.job.scan.meridian)

    def _count(self, stored: np.ndarray, of_usable: np.ndarray, result: Result) -> None:
        assert result.noise is not None
        is_stray = result.noise > 0
        n_strays = int(np.count_nonzero(is_stray))
        self.given += policy.count_codes(result.codes.compress(~is_stray))
        self.totals.update(
            points=len(stored),
            filled=len(is_stray) - n_strays,
            kept=len(of_usable) - len(is_stray),
            noise=n_strays,
            left_alone=len(stored) - len(of_usable),
            changed=int(np.count_nonzero((stored.compress(result.points) != result.codes) & ~is_stray)),
            unfamiliar=int(np.count_nonzero(of_usable["unfamiliar"])),
        )

    def _draw(self, labelled: Cloud, usable: np.ndarray, confidence: np.ndarray) -> None:
        if not self.sketch:
            return
        codes = policy.stored_labels(labelled, self.options.field, self.destination.legend)
        self.result += policy.count_codes(codes)
        drawn = usable & (confidence > 0)  # a stray has none
        self.totals["doubtful"] += int(np.count_nonzero(drawn & (confidence < _DOUBTFUL)))
        xyz = labelled.xyz.compress(drawn, axis=0)
        self.sketch.add(self._working(labelled, drawn), xyz, codes.compress(drawn), confidence.compress(drawn))
