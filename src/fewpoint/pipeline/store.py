"""Scans on scratch disk, sorted by lattice square so that any tile can be read without the rest.

Each chunk is a safetensors file of columns, with its points in the order of their squares. A run is the points of one
square in one chunk.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from fewpoint._utils import parallel
from fewpoint.cloud import COLOUR, UNLABELLED, Cloud
from fewpoint.errors import blaming
from fewpoint.io import files
from fewpoint.model.conditions import Conditions
from fewpoint.ops.simd import kernel
from fewpoint.spatial.attributes import USUAL, fields_of
from fewpoint.spatial.crowds import Votes
from fewpoint.spatial.lattice import Box, Lattice, codes_of, places_of
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import LowestSurface
from fewpoint.spatial.scan import Excerpt

OWN_PREFIX = "fewpoint "  # of the columns that are no attributes
LABEL = "fewpoint label"  # the field that carries the labels to learn from. A chunk that has none may lack it.
XYZ = "fewpoint xyz"
ROLE = "fewpoint role"  # for a job that measures heights: the sum of those of these that hold for a point
MAY_CHANGE, WAS_GROUND = 1, 2

CHUNK, FIRST, COUNT = 2, 3, 4  # the columns of a run, after its square's x and y

_CHUNKS_AHEAD = 2
_POINTS_A_PIECE = 1_000_000
_RUNS_FILE, _SURFACE_FILE = "runs.npy", "surface"
_RANKS = "fewpoint ranks"
_SINGLE_PRECISION = fields_of(*USUAL)
_STRAY_PERCENT = 0.5


class Footprint(NamedTuple):
    """Boxes in plan, each as the low x and y and the high x and y."""

    outer: list[float]  # around all points
    inner: list[float]  # around all but strays


class Stored(NamedTuple):
    """One scan that has been spilled."""

    folder: Path
    conditions: Conditions
    footprint: Footprint
    has_labels: bool

    def runs(self) -> np.ndarray:
        return np.load(self.folder / _RUNS_FILE)

    def is_stored(self) -> bool:
        return (self.folder / _RUNS_FILE).exists()

    def surface(self) -> LowestSurface:
        return LowestSurface(**safetensors.numpy.load_file(self.folder / _SURFACE_FILE))

    def ranks(self, chunk: int) -> np.ndarray:
        """Each point's place in its chunk's file."""
        return self.column(chunk, _RANKS)

    def order(self) -> np.ndarray:
        """For each point in the order of the runs, its place among the scan's usable points."""
        by_chunk, first = [], 0
        for chunk in np.unique(self.runs()[:, CHUNK]).tolist():
            ranks = self.ranks(chunk)
            by_chunk.append(np.empty_like(ranks))
            by_chunk[-1][ranks] = np.arange(first, first + len(ranks), dtype=ranks.dtype)
            first += len(ranks)
        return np.concatenate(by_chunk)

    def column(self, chunk: int, name: str) -> np.ndarray:
        """In the order of the chunk's runs."""
        with safetensors.safe_open(_chunk_file(self.folder, chunk), "np") as columns:
            return columns.get_tensor(name)


class Part(NamedTuple):
    """Some runs of one scan."""

    scan: Stored
    runs: np.ndarray


class SpilledChunk(NamedTuple):
    runs: np.ndarray
    footprint: Footprint
    overview: Overview


def spill(folder: Path, chunks: Iterable[Cloud], lattice: Lattice) -> tuple[Overview, Footprint]:
    """Write a scan's working clouds, which together hold at least one point."""
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    numbered = ((number, cloud) for number, cloud in enumerate(chunks) if len(cloud))
    return finish(
        folder, parallel.imap(lambda each: spill_chunk(folder, *each, lattice), numbered, ahead=_CHUNKS_AHEAD)
    )


def finish(folder: Path, chunks: Iterable[SpilledChunk]) -> tuple[Overview, Footprint]:
    """Make a store of all the chunks that `spill_chunk` wrote, given in their order."""
    runs, footprints = [], []

    def overviews() -> Iterator[Overview]:
        for chunk in chunks:
            runs.append(chunk.runs)
            footprints.append(chunk.footprint)
            yield chunk.overview

    overview = Overview.merge(overviews())
    assert overview is not None
    files.save_array(folder / _RUNS_FILE, np.concatenate(runs))
    files.save_arrays(folder / _SURFACE_FILE, overview.surface._asdict())
    return overview, Footprint(*(_box_around(boxes) for boxes in zip(*footprints, strict=True)))


def squares_of(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the squares that runs lie in, and the points of each."""
    codes, square = np.unique(codes_of(runs), return_inverse=True)
    return places_of(codes), np.bincount(square, runs[:, COUNT]).astype(np.int64)


def gather(parts: Sequence[Part], core: Box, white: int) -> Excerpt:
    """A tile from some runs of each scan, in their order. Fields are corrected, and colour runs to `white`."""
    runs = np.concatenate([part.runs for part in parts])
    cloud = Cloud(np.empty((count_points(parts), 3)))
    for name in fields_of(*parts[0].scan.conditions.attributes):
        cloud.fields[name] = np.empty(len(cloud), np.float32 if name in _SINGLE_PRECISION else np.float64)
    columns = {XYZ: cloud.xyz, **cloud.fields}
    if labelled := any(part.scan.has_labels for part in parts):
        columns[LABEL] = np.full(len(cloud), UNLABELLED, np.int64)
    read_into(columns, parts, white)
    is_in_core = np.repeat(core.holds(runs), runs[:, COUNT])
    votes = Votes.of(columns[LABEL]) if labelled else None
    return Excerpt(cloud, core, is_in_core, votes and votes.select(is_in_core[votes.points]))


def in_core(parts: Sequence[Part], core: Box) -> list[Part]:
    return [Part(part.scan, part.runs[core.holds(part.runs)]) for part in parts]


def count_points(parts: Sequence[Part]) -> int:
    return sum(int(part.runs[:, COUNT].sum()) for part in parts)


def pieces(parts: Sequence[Part]) -> Iterator[Part]:
    """The same runs in the same order, about a million points at a time."""
    for part in parts:
        piece_of_run = (np.cumsum(part.runs[:, COUNT]) - part.runs[:, COUNT]) // _POINTS_A_PIECE
        yield from (Part(part.scan, part.runs[piece_of_run == piece]) for piece in np.unique(piece_of_run))


def positions(parts: Sequence[Part]) -> np.ndarray:
    xyz = np.empty((count_points(parts), 3))
    read_into({XYZ: xyz}, parts, white=1)
    return xyz


def as_stored(part: Part) -> Cloud:
    """Positions, roles and attributes, with nothing corrected."""
    slices: dict[str, list[np.ndarray]] = {}
    for chunk, first, count in part.runs[:, [CHUNK, FIRST, COUNT]].tolist():
        with safetensors.safe_open(_chunk_file(part.scan.folder, chunk), "np") as stored:
            for name in {XYZ, ROLE, *fields_of(*part.scan.conditions.attributes)} & set(stored.keys()):
                slices.setdefault(name, []).append(stored.get_slice(name)[first : first + count])
    cloud = Cloud(np.concatenate(slices.pop(XYZ)))
    cloud.update({name: np.concatenate(each) for name, each in slices.items()})
    return cloud


def save_square(folder: Path, cloud: Cloud, x: int, y: int) -> None:
    """Some points of one square, from `as_stored`, as a store with one run."""
    with blaming(folder):
        folder.mkdir(exist_ok=True)
    files.save_arrays(_chunk_file(folder, 0), cloud.fields | {XYZ: cloud.xyz})
    files.save_array(folder / _RUNS_FILE, np.array([[x, y, 0, 0, len(cloud)]]))


def read_into(columns: dict[str, np.ndarray], parts: Sequence[Part], white: int) -> None:
    """Fill these columns from the runs of the parts. One that a chunk lacks is left as it is."""
    runs = np.concatenate([part.runs for part in parts])
    scan_of_run = [part.scan for part in parts for _ in part.runs]
    starts = np.cumsum(runs[:, COUNT]) - runs[:, COUNT]

    def read_chunk(numbers: list[int]) -> None:
        scan = scan_of_run[numbers[0]]
        places = list(zip(starts[numbers].tolist(), *runs[numbers][:, [FIRST, COUNT]].T.tolist(), strict=True))
        with safetensors.safe_open(_chunk_file(scan.folder, runs[numbers[0], CHUNK]), "np") as stored:
            for name in columns.keys() & stored.keys():
                out, column = columns[name], stored.get_slice(name)
                for start, first, count in places:
                    out[start : start + count] = scan.conditions.corrected(name, column[first : first + count])
                    if name in COLOUR and scan.conditions.white != white:
                        out[start : start + count] *= white / scan.conditions.white

    by_chunk = groupby(range(len(runs)), lambda number: (scan_of_run[number].folder, runs[number, CHUNK]))
    parallel.each(read_chunk, [list(numbers) for _, numbers in by_chunk])


def _chunk_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.columns"


def spill_chunk(folder: Path, number: int, cloud: Cloud, lattice: Lattice) -> SpilledChunk:
    """Write one working cloud, which holds at least one point."""
    squares = lattice.squares(cloud.xyz)
    firsts = np.cumsum(squares.counts) - squares.counts
    runs = np.c_[squares.places, np.full(len(firsts), number), firsts, squares.counts]

    def save() -> None:
        order = squares.order()
        ranks = np.empty(len(cloud), np.uint32)
        ranks[order] = np.arange(len(cloud), dtype=np.uint32)
        columns = {name: values.take(order) for name, values in cloud.fields.items()}
        files.save_arrays(_chunk_file(folder, number), columns | {XYZ: cloud.xyz.take(order, axis=0), _RANKS: ranks})

    def survey() -> SpilledChunk:
        bare = Cloud(cloud.xyz)
        bare.update({name: values for name, values in cloud.fields.items() if not name.startswith(OWN_PREFIX)})
        return SpilledChunk(runs, _footprint_of(cloud.xyz), Overview.of(bare, lattice))

    return parallel.together(save, survey)[1]


def _footprint_of(xyz: np.ndarray) -> Footprint:
    outer = np.array([np.inf, np.inf, -np.inf, -np.inf])
    _widen_box(xyz, outer)
    inner = np.percentile(xyz[:: len(xyz) // 5000 + 1, :2], [_STRAY_PERCENT, 100 - _STRAY_PERCENT], axis=0)
    return Footprint(outer.tolist(), inner.ravel().tolist())


@kernel
def _widen_box(xyz: np.ndarray, box: np.ndarray) -> None:
    """In one pass, where NumPy would take four slow ones."""
    x0, y0, x1, y1 = box[0], box[1], box[2], box[3]
    for point in range(len(xyz)):
        x0, x1 = min(x0, xyz[point, 0]), max(x1, xyz[point, 0])
        y0, y1 = min(y0, xyz[point, 1]), max(y1, xyz[point, 1])
    box[0], box[1], box[2], box[3] = x0, y0, x1, y1


def _box_around(boxes: Sequence[list[float]]) -> list[float]:
    corners = np.array(boxes)
    return [*corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist()]
