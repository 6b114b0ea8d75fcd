"""A scan is read twice: to label it, and to write it back. On few cores, LAZ is decompressed only the first time."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpoint._utils import parallel, progress
from fewpoint.cloud import Cloud
from fewpoint.io import files, formats
from fewpoint.io.formats import las
from fewpoint.labels.policy import is_las
from fewpoint.pipeline.ranges import Range
from fewpoint.pipeline.scratch import read_note, write_note

_FEW_CORES = 4  # more of them decompress as fast as a disk reads
_SCRATCH_BYTES_A_POINT = 50
_SCRATCH_BYTES_A_BYTE = 8  # for the formats whose header has no count
_COUNT_FILE = "kept-records"


def room_for(path: Path, start: Cloud) -> int:
    """A generous guess at the bytes that a scan's scratch, kept records and output take, from its first points."""
    if not is_las(start):
        return _SCRATCH_BYTES_A_BYTE * path.stat().st_size
    header = start.source.envelope.header
    return header.point_count * (_SCRATCH_BYTES_A_POINT + 2 * header.point_format.size)


def can_keep(folder: Path, room: int) -> bool:
    """For a whole run, since all its scans are read before any is written."""
    return shutil.disk_usage(folder).free > 2 * room


def is_worth_keeping(path: Path) -> bool:
    """Whether this machine reads a scan's records from scratch sooner than it decompresses them again."""
    return parallel.thread_count() <= _FEW_CORES and formats.is_las(path) and las.is_compressed(path)


def keep(folder: Path, number: int, chunk: Cloud) -> None:
    """Save the records of a chunk that was read with all its fields."""
    files.write_bytes(_records_file(folder, number), chunk.source.points.view(np.uint8).data, overwrite=True)


def mark_complete(folder: Path, n_chunks: int) -> None:
    """Say that all of a scan's chunks are kept. Otherwise none is used."""
    write_note(folder / _COUNT_FILE, n_chunks)


def read_again(path: Path, folder: Path, part: Range) -> Iterator[Cloud]:
    """The chunks of a range, with all their fields."""
    n_chunks = read_note(folder / _COUNT_FILE, int)
    if n_chunks is None:
        yield from part.read(path)
        return
    numbers = range(n_chunks)[part.first_chunk : part.stop_chunk]
    records = (np.fromfile(_records_file(folder, number), np.uint8) for number in numbers)
    with progress.task(f"Writing {path.name}", len(numbers)) as advance:
        for cloud in las.of_records(path, records, part.first_point):
            yield cloud
            advance(1)


def _records_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.records"
