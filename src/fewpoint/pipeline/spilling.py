"""The first jobs: sort each range of a scan onto scratch disk, and then take an overview of the whole scan.

Each leaves a file that says it is done.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import blaming
from fewpoint.io import formats
from fewpoint.io.coordinates import CrsInfo
from fewpoint.labels import policy
from fewpoint.labels.classes import GROUND
from fewpoint.labels.legend import Legend
from fewpoint.pipeline import chunk_overviews, decompression_cache, store
from fewpoint.pipeline.corrections import Settled
from fewpoint.pipeline.eligibility import Eligibility
from fewpoint.pipeline.jobs import Job, coordinates_stated, working_chunk
from fewpoint.pipeline.ranges import Range
from fewpoint.pipeline.scratch import DONE, ScanFile, hash_of, read_note, write_note
from fewpoint.pipeline.stages import Stages
from fewpoint.spatial.attributes import fields_of

_CHUNKS_AHEAD = 2


class SpilledRange(NamedTuple):
    chunks: list[int]  # their numbers
    filled_chunks: list[int]  # those of them that hold a usable point
    has_labels: bool
    has_records: bool  # in the decompression cache
    crs: tuple[str, str, float, float] | None  # a CrsInfo


class _Chunk(NamedTuple):
    number: int
    as_read: Cloud
    working: Cloud  # its usable points as the model sees them, with the store's own fields
    eligibility: Eligibility


def spill_scans(
    stages: Stages, job: Job, scans: Mapping[int, ScanFile], folders: Mapping[int, Path], may_keep_records: bool
) -> dict[int, store.Stored]:
    """Spill each scan into its folder, and return those that did not fail."""
    notes = {number: read_note(folder / DONE, store.Stored) for number, folder in folders.items()}
    stored = {number: note._replace(folder=folders[number]) for number, note in notes.items() if note}
    ranges = stages.cut({number: scan for number, scan in scans.items() if number not in stored})
    reads = {
        number: [(job, scans[number], folders[number], each, may_keep_records) for each in own_ranges]
        for number, own_ranges in ranges.items()
    }
    spilled = stages.run_several("Reading", spill_range, reads)
    overviews = {number: (job, scans[number], folders[number], each) for number, each in spilled.items()}
    stored |= stages.run_each("Taking an overview", take_overview, overviews)
    return dict(sorted(stored.items()))


def spill_range(job: Job, scan: ScanFile, folder: Path, part: Range, may_keep_records: bool) -> SpilledRange:
    """Sort some chunks of a scan onto scratch disk."""
    note_file = folder / f"range-{hash_of(part)}.{DONE}"
    if (spilled := read_note(note_file, SpilledRange)) is not None:
        return spilled
    model = job.model
    path, output = Path(scan.path), Path(scan.output)
    keeps_records = may_keep_records and not job.held_chunks and decompression_cache.is_worth_keeping(path)
    fields = None if keeps_records else [*fields_of(*model.attributes), job.options.field]
    is_converted = formats.is_las(output) and not formats.is_las(path)
    with blaming(folder):
        folder.mkdir(exist_ok=True)

    def save(chunk: _Chunk) -> _Chunk:
        chunk.eligibility.save(folder, chunk.number)
        if keeps_records:
            decompression_cache.keep(folder, chunk.number, chunk.as_read)
        if len(chunk.working):
            spilled_chunk = store.spill_chunk(folder, chunk.number, chunk.working, model.lattice)
            chunk_overviews.save(folder, chunk.number, spilled_chunk)
        return chunk

    numbers, filled, outermost = [], [], []
    has_labels = False
    with blaming(path), closing(_read(job, path, part, fields)) as clouds:
        prepared = _prepared(job, scan, part, clouds)
        # Chunks that are held need no reading meanwhile, so each may have all the threads.
        for chunk in map(save, prepared) if job.held_chunks else parallel.imap(save, prepared, ahead=_CHUNKS_AHEAD):
            numbers.append(chunk.number)
            if len(chunk.working):
                filled.append(chunk.number)
            if is_converted:
                outermost.append(_outermost_positions(chunk.as_read))
            has_labels = has_labels or store.LABEL in chunk.working.fields
    if is_converted:  # such a scan is one range, so it shows now whether LAS can hold its coordinates
        corners = Cloud(np.concatenate(outermost))
        corners.crs_info = chunk.as_read.crs_info
        formats.rehearse(output, corners)
    crs_info = coordinates_stated(chunk.as_read, job.options.unit).crs_info
    spilled = SpilledRange(numbers, filled, has_labels, keeps_records, crs_info and crs_info[:])
    write_note(note_file, spilled)
    return spilled


def take_overview(job: Job, scan: ScanFile, folder: Path, ranges: Sequence[SpilledRange]) -> store.Stored:
    """Finish the store of a scan whose ranges are all spilled, and find how it differs from the examples."""
    model = job.model
    chunks = (chunk_overviews.load(folder, number, model.lattice) for each in ranges for number in each.filled_chunks)
    crs = ranges[-1].crs
    with blaming(Path(scan.path)):
        overview, footprint = store.finish(folder, chunks)
        model.check_unit(overview, crs and CrsInfo(*crs))
    if all(each.has_records for each in ranges):
        decompression_cache.mark_complete(folder, n_chunks=sum(len(each.chunks) for each in ranges))
    stored = store.Stored(folder, model.conditions(overview), footprint, any(each.has_labels for each in ranges))
    write_note(folder / DONE, stored)
    return stored


def _read(job: Job, path: Path, part: Range, fields: list[str] | None) -> Generator[Cloud]:
    yield from job.held_chunks or part.read(path, fields)


def _prepared(job: Job, scan: ScanFile, part: Range, clouds: Iterator[Cloud]) -> Iterator[_Chunk]:
    model, options = job.model, job.options
    classes = model.classes.tolist()
    legend = Legend(model.class_names, classes)
    first = part.first_point
    for number, as_read in enumerate(clouds, part.first_chunk):
        cloud = coordinates_stated(as_read, options.unit)
        is_first = first == 0 and not job.held_chunks  # an example is in the model's unit
        working, usable = working_chunk(model, cloud, model.attributes, scan.meridian, is_first)
        stored = policy.stored_labels(cloud, options.field, legend)
        settled = scan.corrections.read(first, stored) if scan.corrections else None
        may_change = options.may_change(cloud, stored, classes, settled)
        for name, values in _own_fields(job, scan, cloud, stored, settled, may_change).items():
            working.fields[name] = values if len(working) == len(cloud) else values[usable]
        first += len(cloud)
        yield _Chunk(number, as_read, working, Eligibility(usable, usable & may_change))


def _own_fields(
    job: Job, scan: ScanFile, cloud: Cloud, stored: np.ndarray, settled: Settled | None, may_change: np.ndarray
) -> dict[str, np.ndarray]:
    """What a tile needs to know of a chunk's own labels, which are `stored`."""
    options, classes = job.options, job.model.classes.tolist()
    # Labels that stay speak for the points near them. So do all of an example's, when they are to be cleaned.
    is_speaking = ~may_change | (scan.is_example and options.relabel)
    blank = options.policy.blank_in_scan(policy.is_las(cloud), classes)
    if settled is not None:
        stored, is_speaking, blank = settled.codes, is_speaking & settled.speaks, set()
    fields = {}
    if options.needs_heights:
        may_change = may_change & (scan.corrections is None or GROUND not in scan.corrections.locked)
        fields[store.ROLE] = (store.MAY_CHANGE * may_change + store.WAS_GROUND * (stored == GROUND)).astype(np.uint8)
    speaks = np.flatnonzero(is_speaking)
    codes = options.as_learned(stored[speaks])
    is_class = np.isin(codes, list(set(classes) - blank))
    if is_class.any():
        fields[store.LABEL] = np.full(len(cloud), UNLABELLED, np.result_type(np.int16, np.min_scalar_type(classes[-1])))
        fields[store.LABEL][speaks[is_class]] = codes[is_class]
    return fields


def _outermost_positions(cloud: Cloud) -> np.ndarray:
    xyz = cloud.xyz[cloud.finite()]
    return xyz[[pick(axis) for axis in xyz.T for pick in (np.argmin, np.argmax)]] if len(xyz) else xyz
