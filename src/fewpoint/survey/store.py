"""Scans on scratch disk, sorted by lattice square so that any tile can be read without the rest."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint import files, pieces
from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import blaming
from fewpoint.method import Piece
from fewpoint.sources import USUAL, fields_of, held, present
from fewpoint.survey import rules
from fewpoint.tiles import Box, Lattice

LESSON = "fewpoint lesson"  # the field that carries an example's labels
_INDEX = "index.npy"


class Stored(NamedTuple):
    """One scan. Chunk i is i.npy, and i.order.npy says where its points were in the file's chunk."""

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
    runs, corners, extremes = [np.empty((0, 5), np.int64)], [], []
    for number, cloud in enumerate(chunks):
        if not len(cloud):
            continue
        names = fields_of(*held(cloud, [*sources, LESSON]))
        squares = lattice.squares(cloud.xyz)
        order = squares.order()
        records = np.empty(len(cloud), [("xyz ", "f8", 3), *((name, cloud[name].dtype) for name in names)])
        records["xyz "] = cloud.xyz
        for name in names:
            records[name] = cloud[name]
        save_array(folder / f"{number}.npy", np.take(records, order))
        save_array(folder / f"{number}.order.npy", order)
        runs.append(
            np.c_[
                squares.places,
                np.full(len(squares.counts), number),
                np.cumsum(squares.counts) - squares.counts,
                squares.counts,
            ]
        )
        x, y = cloud.xyz[:, 0], cloud.xyz[:, 1]
        corners.append(
            [
                [x.min(), y.min()],
                [x.max(), y.max()],
                *np.percentile(cloud.xyz[:: len(x) // 5000 + 1, :2], [0.5, 99.5], axis=0),
            ]
        )
        extremes.append({name: [np.fmin.reduce(cloud[name]), np.fmax.reduce(cloud[name])] for name in names})
    # Each chunk's least and greatest values stand in for the scan.
    summary = Cloud(np.zeros((2 * len(extremes), 3)))
    summary.update(
        {name: np.ravel([each.get(name, [np.nan] * 2) for each in extremes]) for name in (extremes or [{}])[0]}
    )
    reach = np.array(corners) if corners else np.zeros((1, 4, 2))
    bounds = np.ravel([reach[:, 0].min(0), reach[:, 1].max(0), reach[:, 2].min(0), reach[:, 3].max(0)]).tolist()
    stored = Stored(folder, tuple(present(summary, sources)), summary.white(), bounds)
    save_array(folder / _INDEX, np.concatenate(runs))
    with files.writing(folder / "done.json", overwrite=True) as stream:
        stream.write(json.dumps(stored[1:]).encode())
    return stored


def squares_of(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places and point counts of the squares."""
    places, square = np.unique(runs[:, :2], axis=0, return_inverse=True)
    return places, np.bincount(square, runs[:, 4]).astype(np.int64)


def gather(parts: Sequence[tuple[Stored, np.ndarray]], core: Box, labelled: bool = False) -> tuple[Piece, np.ndarray]:
    """A tile from some runs of each scan, and which of its points are its core. They come in the order of the runs."""
    sources, every = parts[0][0].sources, np.concatenate([runs for _, runs in parts])
    cloud, at = Cloud(np.empty((every[:, 4].sum(), 3))), 0
    names = fields_of(*sources) + [LESSON] * labelled
    cloud.update(
        {
            name: np.empty(len(cloud), np.int64 if name == LESSON else np.float32 if name in _BUILT_IN else float)
            for name in names
        }
    )
    for stored, runs in parts:
        for chunk in np.unique(runs[:, 2]).tolist():
            records = np.load(stored.folder / f"{chunk}.npy", mmap_mode="r")
            for start, count in runs[runs[:, 2] == chunk, 3:].tolist():
                rows, span = np.asarray(records[start : start + count]), slice(at, at := at + count)
                cloud.xyz[span] = rows["xyz "]
                for name, values in cloud.fields.items():
                    # A dark tile must not be taken for one with fewer bits.
                    values[span] = (
                        rows[name].astype(np.float32) / np.float32(stored.white) if name in COLOUR else rows[name]
                    )
    return Piece(cloud, sources, core), np.repeat(core.holds(every), every[:, 4])


_BUILT_IN = fields_of(*USUAL)
