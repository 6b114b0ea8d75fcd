"""Finding and reading the points of an uncompressed LAS file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import laspy
import numpy as np

from fewpoint.errors import InputError

_RECORDS_JUDGED = 64
_NEARBY_EXTENTS = 100  # how far outside stale bounds an uncounted point may lie


@dataclass(frozen=True)
class StoredPoints:
    start: int
    end: int
    count: int
    dtype: np.dtype

    def batch_starts(self, batch_size: int) -> list[int]:
        """The points from which reading can start. Each is the first of a batch."""
        return list(range(0, self.count, batch_size))

    def read(self, stream: BinaryIO, batch_size: int, span: range, layers: int) -> Iterator[np.ndarray]:
        """The batches that start within `span`. Plain records have no layers to skip."""
        stream.seek(self.start + span.start * self.dtype.itemsize)
        for first in span[::batch_size]:
            yield np.fromfile(stream, self.dtype, min(batch_size, self.count - first))


def locate(stream: BinaryIO, header: laspy.LasHeader, start: int, limit: int) -> StoredPoints:
    """Checks that the bytes from `start` to `limit` hold the points that the header claims, and no more."""
    count = header.point_count
    dtype = header.point_format.dtype()
    held = (limit - start) // dtype.itemsize
    if held < count:
        raise InputError(f"the file is truncated: its header claims {count:,} points, and it holds {held:,}")
    points = StoredPoints(start, start + count * dtype.itemsize, count, dtype)
    if held > count and _more_points_follow(stream, header, points, limit):
        raise InputError(f"the header is damaged: it claims {count:,} points, and the file holds {held:,}")
    return points


def _more_points_follow(stream: BinaryIO, header: laspy.LasHeader, points: StoredPoints, limit: int) -> bool:
    """Writers may leave padding or data of their own after the points. Points there would go unlabelled."""
    size = points.dtype.itemsize
    stream.seek(points.end)
    following = np.fromfile(stream, points.dtype, min((limit - points.end) // size, _RECORDS_JUDGED))
    following = following[following.view(np.uint8).reshape(-1, size).any(axis=1)]
    if not len(following):
        return False
    if not points.count:
        return True
    xyz = np.stack([following[axis] for axis in "XYZ"], axis=1) * header.scales + header.offsets
    plausible = _inside_bounds(xyz, header, margin=np.abs(header.scales))
    if (limit - points.end) % size == 0:
        # A writer that appended points and never updated the header left the bounds stale too.
        stream.seek(points.end - size)
        last = np.fromfile(stream, points.dtype, 1)
        with np.errstate(all="ignore"):
            margin = _NEARBY_EXTENTS * np.max(header.maxs - header.mins)
        plausible |= _inside_bounds(xyz, header, margin) & (following["point_source_id"] == last["point_source_id"])
    return bool(plausible.mean() >= 0.5)


def _inside_bounds(xyz: np.ndarray, header: laspy.LasHeader, margin: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # the bounds may hold any bits
        return np.asarray(((xyz >= header.mins - margin) & (xyz <= header.maxs + margin)).all(axis=1))
