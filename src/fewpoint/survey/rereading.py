"""A scan is read twice: to label it, and to write it back. On few cores, LAZ is decompressed only the first time."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpoint import files, formats, parallel, progress
from fewpoint.cloud import Cloud
from fewpoint.formats import las
from fewpoint.survey import rules

_FEW_CORES = 4  # more of them decompress as fast as a disk reads
_SCRATCH_A_POINT = 50
_COUNT = "records.txt"


def room_for(path: Path, some: Cloud) -> int:
    """A generous guess at the bytes that a scan's scratch, kept records and output take, from its first points."""
    if not rules.is_las(some):
        return 8 * path.stat().st_size
    header = some.source.envelope.header
    return header.point_count * (_SCRATCH_A_POINT + 2 * header.point_format.size)


def can_keep(folder: Path, room: int) -> bool:
    """For a whole run, since all its scans are read before any is written."""
    return shutil.disk_usage(folder).free > 2 * room


def first(path: Path, folder: Path, keep: bool) -> Iterator[Cloud]:
    keep, kept = keep and parallel.thread_count() <= _FEW_CORES, set()

    def save(number: int, cloud: Cloud) -> Cloud:
        if keep and rules.is_las(cloud) and cloud.source.envelope.header.are_points_compressed:
            files.write_bytes(folder / f"{number}.records", cloud.source.points.view(np.uint8).data, overwrite=True)
            kept.add(number)
        return cloud

    yield from parallel.imap(lambda pair: save(*pair), enumerate(formats.chunks(path)), ahead=1)
    files.write_bytes(folder / _COUNT, b"%d" % len(kept), overwrite=True)


def again(path: Path, folder: Path) -> Iterator[Cloud]:
    """The same chunks."""
    if not (kept := int((folder / _COUNT).read_bytes())):
        yield from formats.chunks(path)
        return
    with progress.task(f"Writing {path.name}", kept) as advance:
        for cloud in las.of_records(path, (np.fromfile(folder / f"{n}.records", np.uint8) for n in range(kept))):
            yield cloud
            advance(1)
