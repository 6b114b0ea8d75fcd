"""Scans on scratch disk, sorted by lattice square so that any tile can be read without the rest."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from fewpoint import files, parallel
from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import blaming
from fewpoint.method import Piece
from fewpoint.sources import USUAL, fields_of, held, present
from fewpoint.tiles import Box, Lattice

LESSON = "fewpoint lesson"  # the field that carries an example's labels
_CHUNKS_AHEAD = 2
_INDEX, _XYZ, _RANKS = "index.npy", "fewpoint xyz", "fewpoint ranks"


class Stored(NamedTuple):
    """One scan. Each chunk is a safetensors file of columns, with its points in the order of their squares."""

    folder: Path
    sources: tuple[str, ...]  # that vary over the whole scan
    white: int
    bounds: list[float]  # the low and high x and y of all points, and then of all but strays

    def runs(self) -> np.ndarray:
        """A row for each square of each chunk: its x and y, the chunk, and its first point and count there."""
        return np.load(self.folder / _INDEX)

    def ranks(self, chunk: int) -> np.ndarray:
        """Each point's place in that order."""
        with safetensors.safe_open(self.folder / f"{chunk}.columns", "np") as columns:
            return columns.get_tensor(_RANKS)

    @classmethod
    def open(cls, folder: Path) -> "Stored | None":
        with suppress(FileNotFoundError):
            sources, white, bounds = json.loads((folder / "done.json").read_bytes())
            return cls(folder, tuple(sources), white, bounds)
        return None


def spill(folder: Path, chunks: Iterable[Cloud], lattice: Lattice, sources: Sequence[str]) -> Stored:
    """`chunks` are in working units, with only finite positions."""
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    numbered = ((number, cloud) for number, cloud in enumerate(chunks) if len(cloud))
    spilled = list(
        parallel.imap(lambda each: _spill_chunk(folder, *each, lattice, sources), numbered, ahead=_CHUNKS_AHEAD)
    )
    runs, corners, extremes = ([each[part] for each in spilled] for part in range(3))
    # Each chunk's least and greatest values stand in for the scan.
    summary = Cloud(np.zeros((2 * len(extremes), 3)))
    summary.update(
        {name: np.ravel([each.get(name, [np.nan] * 2) for each in extremes]) for name in (extremes or [{}])[0]}
    )
    reach = np.array(corners) if corners else np.zeros((1, 4, 2))
    bounds = np.ravel([reach[:, 0].min(0), reach[:, 1].max(0), reach[:, 2].min(0), reach[:, 3].max(0)]).tolist()
    stored = Stored(folder, tuple(present(summary, sources)), summary.white(), bounds)
    files.save_array(folder / _INDEX, np.concatenate([np.empty((0, 5), np.int64), *runs]))
    files.write_bytes(folder / "done.json", json.dumps(stored[1:]).encode(), overwrite=True)
    return stored


def _spill_chunk(
    folder: Path, number: int, cloud: Cloud, lattice: Lattice, sources: Sequence[str]
) -> tuple[Any, Any, Any]:
    """Returns its runs; its corners, with and without strays; and each field's least and greatest value."""
    names, squares = fields_of(*held(cloud, [*sources, LESSON])), lattice.squares(cloud.xyz)
    order, ranks = squares.order(), np.empty(len(cloud), np.uint32)
    ranks[order] = np.arange(len(cloud), dtype=np.uint32)
    columns = {name: cloud[name][order] for name in names}
    columns[_XYZ], columns[_RANKS] = cloud.xyz.take(order, axis=0), ranks
    files.write_bytes(folder / f"{number}.columns", safetensors.numpy.save(columns), overwrite=True)
    starts, (x, y) = np.cumsum(squares.counts) - squares.counts, cloud.xyz.T[:2]
    inner = np.percentile(cloud.xyz[:: len(x) // 5000 + 1, :2], [0.5, 99.5], axis=0)
    return (
        np.c_[squares.places, np.full(len(starts), number), starts, squares.counts],
        [[x.min(), y.min()], [x.max(), y.max()], *inner],
        {name: [np.fmin.reduce(cloud[name]), np.fmax.reduce(cloud[name])] for name in names},
    )


def squares_of(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places and point counts of the squares."""
    places, square = np.unique(runs[:, :2], axis=0, return_inverse=True)
    return places, np.bincount(square, runs[:, 4]).astype(np.int64)


def gather(parts: Sequence[tuple[Stored, np.ndarray]], core: Box, labelled: bool = False) -> tuple[Piece, np.ndarray]:
    """A tile from some runs of each scan, and which of its points are its core. They come in the order of the runs."""
    sources, every = parts[0][0].sources, np.concatenate([runs for _, runs in parts])
    cloud = Cloud(np.empty((every[:, 4].sum(), 3)))
    names = fields_of(*sources) + [LESSON] * labelled
    cloud.update(
        {
            name: np.empty(len(cloud), np.int64 if name == LESSON else np.float32 if name in _BUILT_IN else float)
            for name in names
        }
    )
    owners = [stored for stored, runs in parts for _ in runs]
    places, white = np.cumsum(every[:, 4]) - every[:, 4], max(stored.white for stored, _ in parts)

    def read(runs: np.ndarray) -> None:
        stored = owners[runs[0]]
        with safetensors.safe_open(stored.folder / f"{every[runs[0], 2]}.columns", "np") as columns:
            for name, out in {_XYZ: cloud.xyz, **cloud.fields}.items():
                column = columns.get_slice(name)
                for at, (start, count) in zip(places[runs].tolist(), every[runs, 3:].tolist(), strict=True):
                    out[at : at + count] = column[start : start + count]
                    if name in COLOUR and stored.white != white:
                        out[at : at + count] *= white / stored.white

    by_chunk = groupby(range(len(every)), lambda run: (owners[run].folder, every[run, 2]))
    parallel.each(read, [np.array(list(runs)) for _, runs in by_chunk])
    return Piece(cloud, sources, white, core), np.repeat(core.holds(every), every[:, 4])


_BUILT_IN = fields_of(*USUAL)
