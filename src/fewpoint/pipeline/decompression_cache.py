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

_FEW_CORES = 4  # more of them decompress as fast as a disk reads
_SCRATCH_BYTES_A_POINT = 50
_SCRATCH_BYTES_A_BYTE = 8  # for the formats whose header has no count
_COUNT_FILE = "records.txt"


def room_for(path: Path, start: Cloud) -> int:
    """A generous guess at the bytes that a scan's scratch, kept records and output take, from its first points."""
    if not is_las(start):
        return _SCRATCH_BYTES_A_BYTE * path.stat().st_size
    header = start.source.envelope.header
    return header.point_count * (_SCRATCH_BYTES_A_POINT + 2 * header.point_format.size)


def can_keep(folder: Path, room: int) -> bool:
    """For a whole run, since all its scans are read before any is written."""
    return shutil.disk_usage(folder).free > 2 * room


def read_and_keep(path: Path, folder: Path, may_keep: bool) -> Iterator[Cloud]:
    """A scan's chunks. Their records are saved in `folder`, if that is worth while."""
    may_keep = may_keep and parallel.thread_count() <= _FEW_CORES
    kept = set()

    def save(numbered: tuple[int, Cloud]) -> Cloud:
        number, cloud = numbered
        if may_keep and is_las(cloud) and cloud.source.envelope.header.are_points_compressed:
            files.write_bytes(folder / f"{number}.records", cloud.source.points.view(np.uint8).data, overwrite=True)
            kept.add(number)
        return cloud

    yield from parallel.imap(save, enumerate(formats.chunks(path)), ahead=1)
    files.write_bytes(folder / _COUNT_FILE, b"%d" % len(kept), overwrite=True)


def read_again(path: Path, folder: Path) -> Iterator[Cloud]:
    """The same chunks."""
    n_kept = int((folder / _COUNT_FILE).read_bytes())
    if not n_kept:
        yield from formats.chunks(path)
        return
    records = (np.fromfile(folder / f"{number}.records", np.uint8) for number in range(n_kept))
    with progress.task(f"Writing {path.name}", n_kept) as advance:
        for cloud in las.of_records(path, records):
            yield cloud
            advance(1)
