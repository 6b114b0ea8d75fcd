"""A scan is read twice: to label it, and to write it back. On few cores, LAZ is decompressed only the first time."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpoint import files, formats, parallel, progress
from fewpoint.cloud import Cloud
from fewpoint.formats import las
from fewpoint.survey import rules, store

_FEW_CORES = 4  # more of them decompress as fast as a disk reads
_SPARE_DISK = 10  # times the records' size, so that keeping them never costs a run its room
_COUNT = "records.txt"


def first(path: Path, folder: Path) -> Iterator[Cloud]:
    keep, count = None, 0
    for count, cloud in enumerate(formats.chunks(path), 1):
        if keep := _worth_keeping(cloud, folder) if keep is None else keep:
            store.save_array(folder / f"{count}.records.npy", cloud.source.points)
        yield cloud
    with files.writing(folder / _COUNT, overwrite=True) as stream:
        stream.write(b"%d" % (count if keep else 0))


def again(path: Path, folder: Path) -> Iterator[Cloud]:
    """The same chunks."""
    if not (count := int((folder / _COUNT).read_bytes())):
        yield from formats.chunks(path)
        return
    with progress.task(f"Writing {path.name}", count) as advance:
        for cloud in las.of_records(path, (np.load(folder / f"{n}.records.npy") for n in range(1, count + 1))):
            yield cloud
            advance(1)


def _worth_keeping(cloud: Cloud, folder: Path) -> bool:
    if not rules.is_las(cloud) or parallel.thread_count() > _FEW_CORES:
        return False
    header = cloud.source.envelope.header
    size = header.point_count * header.point_format.size
    return header.are_points_compressed and shutil.disk_usage(folder).free > _SPARE_DISK * size
