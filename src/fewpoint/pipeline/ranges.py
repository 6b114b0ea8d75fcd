"""A range is a run of a scan's chunks, which one job reads or writes.

The chunks are the same however a scan is cut into ranges, and so are the labels.
"""

from collections.abc import Collection, Generator
from pathlib import Path
from typing import NamedTuple

from fewpoint.cloud import Cloud
from fewpoint.io import formats
from fewpoint.io.formats import las


class Range(NamedTuple):
    chunk_points: int  # about how many a chunk holds
    first_chunk: int = 0
    stop_chunk: int | None = None  # None at the scan's end
    first_point: int = 0
    stop_point: int | None = None

    @classmethod
    def whole(cls) -> "Range":
        return cls(formats.CHUNK_POINTS)

    def read(self, path: Path, fields: Collection[str] | None = None) -> Generator[Cloud]:
        return formats.chunks(path, self.chunk_points, span=slice(self.first_point, self.stop_point), fields=fields)


def cut(path: Path, n_ranges: int, first_chunk_alone: bool = False) -> list[Range]:
    """Up to that many even ranges; after one for the first chunk, if that is to be alone. Only LAS and LAZ are cut."""
    whole = Range.whole()
    if n_ranges == 1 or not formats.is_las(path):
        return [whole]
    starts = las.chunk_starts(path, whole.chunk_points)
    if len(starts) <= 1:
        return [whole]
    cuts = {len(starts) * number // n_ranges for number in range(n_ranges)}
    firsts = sorted(cuts | {1} if first_chunk_alone else cuts)
    return [
        Range(whole.chunk_points, first, stop, starts[first], None if stop is None else starts[stop])
        for first, stop in zip(firsts, [*firsts[1:], None], strict=True)
    ]
