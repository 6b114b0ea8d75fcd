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
from fewpoint.model.conditions import Conditions, conditions_of_example
from fewpoint.spatial.attributes import USUAL, fields_of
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

    def surface(self) -> LowestSurface:
        return LowestSurface(**safetensors.numpy.load_file(self.folder / _SURFACE_FILE))

    def ranks(self, chunk: int) -> np.ndarray:
        """Each point's place in its chunk's file."""
        return self.column(chunk, _RANKS)

    def column(self, chunk: int, name: str) -> np.ndarray:
        """In the order of the chunk's runs."""
        with safetensors.safe_open(_chunk_file(self.folder, chunk), "np") as columns:
            return columns.get_tensor(name)


class Part(NamedTuple):
    """Some runs of one scan."""

    scan: Stored
    runs: np.ndarray


class _SpilledChunk(NamedTuple):
    runs: np.ndarray
    footprint: Footprint
    overview: Overview


def spill(folder: Path, chunks: Iterable[Cloud], lattice: Lattice) -> tuple[Overview, Footprint]:
    """Write a scan's working clouds, which together hold at least one point."""
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    runs, footprints = [], []

    def overviews() -> Iterator[Overview]:
        numbered = ((number, cloud) for number, cloud in enumerate(chunks) if len(cloud))
        for chunk in parallel.imap(lambda each: _spill_chunk(folder, *each, lattice), numbered, ahead=_CHUNKS_AHEAD):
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
    cloud = Cloud(np.empty((runs[:, COUNT].sum(), 3)))
    for name in fields_of(*parts[0].scan.conditions.attributes):
        cloud.fields[name] = np.empty(len(cloud), np.float32 if name in _SINGLE_PRECISION else np.float64)
    columns = {XYZ: cloud.xyz, **cloud.fields}
    if labelled := any(part.scan.has_labels for part in parts):
        columns[LABEL] = np.full(len(cloud), UNLABELLED, np.int64)
    read_into(columns, parts, white)
    in_core = np.repeat(core.holds(runs), runs[:, COUNT])
    return Excerpt(cloud, core, in_core, np.where(in_core, columns[LABEL], UNLABELLED) if labelled else None)


def gather_core(parts: Sequence[Part], core: Box, name: str) -> np.ndarray:
    """XYZ or ROLE, for the points of a tile's core."""
    parts = [part._replace(runs=part.runs[core.holds(part.runs)]) for part in parts]
    n_points = sum(int(part.runs[:, COUNT].sum()) for part in parts)
    column = np.empty((n_points, 3)) if name == XYZ else np.empty(n_points, np.uint8)
    read_into({name: column}, parts, white=1)
    return column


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


class ExampleOnDisk:
    """The `Scan` of an example that does not fit in memory. Its chunks carry their labels in the field LABEL."""

    fingerprint = None

    def __init__(self, folder: Path, chunks: Iterable[Cloud], lattice: Lattice, attributes: Sequence[str]) -> None:
        self._marks: set[tuple[int, int]] = set()  # a square's code, and a class that is labelled in it
        self.overview, footprint = spill(folder, (self._noted(cloud, lattice) for cloud in chunks), lattice)
        self._stored = Stored(folder, conditions_of_example(self.overview, attributes), footprint, has_labels=True)
        self._runs = self._stored.runs()

    def is_whole(self) -> bool:
        return False

    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        return squares_of(self._runs)

    def labelled_squares(self) -> tuple[np.ndarray, np.ndarray]:
        codes, labels = np.array(sorted(self._marks), np.int64).reshape(-1, 2).T
        return np.searchsorted(codes_of(self.squares()[0]), codes), labels

    def read(self, core: Box | None) -> Excerpt:
        assert core is not None
        near = core.grown(self.overview.lattice.halo).holds(self._runs)
        return gather([Part(self._stored, self._runs[near])], core, self.overview.white)

    def _noted(self, cloud: Cloud, lattice: Lattice) -> Cloud:
        labelled = cloud[LABEL] >= 0
        for label in np.unique(cloud[LABEL][labelled]).tolist():
            squares = lattice.squares(cloud.xyz[cloud[LABEL] == label])
            self._marks.update((code, label) for code in codes_of(squares.places).tolist())
        return cloud


def _chunk_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.columns"


def _spill_chunk(folder: Path, number: int, cloud: Cloud, lattice: Lattice) -> _SpilledChunk:
    squares = lattice.squares(cloud.xyz)
    order = squares.order()
    ranks = np.empty(len(cloud), np.uint32)
    ranks[order] = np.arange(len(cloud), dtype=np.uint32)
    columns = {name: values[order] for name, values in cloud.fields.items()}
    columns |= {XYZ: cloud.xyz.take(order, axis=0), _RANKS: ranks}
    files.save_arrays(_chunk_file(folder, number), columns)

    firsts = np.cumsum(squares.counts) - squares.counts
    runs = np.c_[squares.places, np.full(len(firsts), number), firsts, squares.counts]
    x, y, _ = cloud.xyz.T
    inner = np.percentile(cloud.xyz[:: len(x) // 5000 + 1, :2], [_STRAY_PERCENT, 100 - _STRAY_PERCENT], axis=0)
    footprint = Footprint([x.min(), y.min(), x.max(), y.max()], inner.ravel().tolist())
    bare = Cloud(cloud.xyz)
    bare.update({name: values for name, values in cloud.fields.items() if not name.startswith(OWN_PREFIX)})
    return _SpilledChunk(runs, footprint, Overview.of(bare, lattice))


def _box_around(boxes: Sequence[list[float]]) -> list[float]:
    corners = np.array(boxes)
    return [*corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist()]
