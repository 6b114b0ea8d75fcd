"""Scans on scratch disk, sorted by lattice square so that any tile can be read without the rest."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint import files, parallel, pieces
from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import blaming
from fewpoint.method import Piece
from fewpoint.sources import USUAL, fields_of, held, present
from fewpoint.survey import rules
from fewpoint.tiles import Box, Lattice

LESSON = "fewpoint lesson"  # the field that carries an example's labels
_CHUNKS_AHEAD = 2
_INDEX = "index.npy"


class Stored(NamedTuple):
    """One scan. Chunk i is i.npy, and i.ranks.npy says where there each point of the file's chunk went."""

    folder: Path
    sources: tuple[str, ...]  # that vary over the whole scan
    white: int
    bounds: list[float]  # the low and high x and y of all points, and then of all but strays

    def runs(self) -> np.ndarray:
        """A row for each square of each chunk: its x and y, the chunk, and its first point and count there."""
        return np.load(self.folder / _INDEX)

    @classmethod
    def open(cls, folder: Path) -> "Stored | None":
        with suppress(FileNotFoundError):
            sources, white, bounds = json.loads((folder / "done.json").read_bytes())
            return cls(folder, tuple(sources), white, bounds)
        return None


def lean(cloud: Cloud, sources: Collection[str]) -> Cloud:
    """The usable points, with only the fields of those sources."""
    bare, kept = pieces.lean(cloud, sources), rules.usable(cloud)
    return bare if kept.all() else bare.select(kept)


def save_array(path: Path, array: np.ndarray) -> None:
    with files.writing(path, overwrite=True) as stream:
        np.lib.format.write_array_header_2_0(stream, np.lib.format.header_data_from_array_1_0(array))
        stream.write(np.ascontiguousarray(array).view(np.uint8).data)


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
    save_array(folder / _INDEX, np.concatenate([np.empty((0, 5), np.int64), *runs]))
    with files.writing(folder / "done.json", overwrite=True) as stream:
        stream.write(json.dumps(stored[1:]).encode())
    return stored


def _spill_chunk(
    folder: Path, number: int, cloud: Cloud, lattice: Lattice, sources: Sequence[str]
) -> tuple[Any, Any, Any]:
    """Returns its runs; its corners, with and without strays; and each field's least and greatest value."""
    names, squares = fields_of(*held(cloud, [*sources, LESSON])), lattice.squares(cloud.xyz)
    order, ranks = squares.order(), np.empty(len(cloud), np.uint32)
    ranks[order] = np.arange(len(cloud), dtype=np.uint32)
    # One record of whole columns, so that each can be read without the rest.
    columns = {"xyz ": cloud.xyz} | {name: cloud[name] for name in names}
    record = np.empty(1, [(name, values.dtype, values.shape) for name, values in columns.items()])
    for name, values in columns.items():
        values.take(order, axis=0, out=record[name][0], mode="clip")
    save_array(folder / f"{number}.npy", record)
    save_array(folder / f"{number}.ranks.npy", ranks)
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
    places = np.cumsum(every[:, 4]) - every[:, 4]

    def read(runs: np.ndarray) -> None:
        stored = owners[runs[0]]
        record = np.load(stored.folder / f"{every[runs[0], 2]}.npy", mmap_mode="r")
        for name, out in {"xyz ": cloud.xyz, **cloud.fields}.items():
            # A dark tile must not be taken for one with fewer bits.
            column, white = np.asarray(record[name][0]), np.float32(stored.white)
            for at, (start, count) in zip(places[runs].tolist(), every[runs, 3:].tolist(), strict=True):
                values = column[start : start + count]
                out[at : at + count] = values.astype(np.float32) / white if name in COLOUR else values

    by_chunk = groupby(range(len(every)), lambda run: (owners[run].folder, every[run, 2]))
    parallel.each(read, [np.array(list(runs)) for _, runs in by_chunk])
    return Piece(cloud, sources, core), np.repeat(core.holds(every), every[:, 4])


_BUILT_IN = fields_of(*USUAL)
