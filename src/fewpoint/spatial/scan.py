"""A scan as a source of tiles, wherever its points are held. `pipeline/store.py` has the one on disk."""

from collections.abc import Collection, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.io import coordinates
from fewpoint.spatial import tiles
from fewpoint.spatial.attributes import only
from fewpoint.spatial.lattice import Box, Lattice, Squares
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.placeholders import has_position
from fewpoint.spatial.positions import working_positions


class Excerpt(NamedTuple):
    """The points of one tile: those of its core and of its halo."""

    cloud: Cloud
    core: Box | None = None  # None for the whole scan
    in_core: np.ndarray | slice = slice(None)
    labels: np.ndarray | None = None  # the codes that its points have, and -1 in the halo
    points: np.ndarray | slice = slice(None)  # the scan's own numbers for the points of the core, if it has any


class Scan(Protocol):
    """Points in working positions, with only the fields of attributes."""

    @property
    def overview(self) -> Overview: ...

    @property
    def fingerprint(self) -> Hashable:
        """Equal for equal scans; or None, if the scan is not to be kept in a cache."""

    def is_whole(self) -> bool:
        """Whether it is worked on at once."""

    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The places of the lattice squares that hold points, and how many each holds."""

    def labelled_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Of an example: pairs of a square's number and a class that is labelled in it."""

    def read(self, core: Box | None) -> Excerpt: ...


def excerpts(scan: Scan, tile_points: int, training_seed: int | None = None) -> Iterator[Excerpt]:
    """The scan tile by tile. For training, the tiles cover only a bounded share of the labelled squares."""
    if scan.is_whole():
        yield scan.read(None)
        return
    places, counts = scan.squares()
    if training_seed is None:
        wanted = np.ones(len(counts), bool)
    else:
        wanted = tiles.squares_to_learn_from(counts, *scan.labelled_squares(), training_seed)
    yield from map(scan.read, tiles.plan_cores(places, counts, scan.overview.lattice.halo, wanted, tile_points))


def working_cloud(
    cloud: Cloud,
    attributes: Collection[str],
    up: str,
    example_units: coordinates.Units | None,
    usable: np.ndarray | None = None,
    meridian: float | None = None,
) -> tuple[Cloud, np.ndarray]:
    """A user's cloud as a method sees it, and a mask of the points that this keeps: by default, all with a position."""
    usable = has_position(cloud) if usable is None else usable
    bare = only(cloud, attributes)
    if not usable.all():
        bare = bare.select(usable)
    bare.xyz = working_positions(bare.xyz, cloud.crs_info, up, example_units, meridian)
    return bare, usable


class ScanInMemory:
    """A working cloud, which is cut into tiles if it has over `whole_points` points or is very wide."""

    def __init__(
        self,
        cloud: Cloud,
        overview: Overview,
        whole_points: int,
        labels: np.ndarray | None = None,
        fingerprint: Hashable = None,
    ) -> None:
        self.cloud = cloud
        self.overview = overview
        self.whole_points = whole_points
        self.labels = labels
        self.fingerprint = fingerprint

    def is_whole(self) -> bool:
        return len(self.cloud) <= self.whole_points and self.overview.width <= tiles.WIDEST

    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        return self._squares.places, self._squares.counts

    def labelled_squares(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.labels is not None
        labelled = self.labels >= 0
        return self._squares.of_point[labelled], self.labels[labelled]

    def read(self, core: Box | None) -> Excerpt:
        if core is None:
            return Excerpt(self.cloud, labels=self.labels)
        places, counts = self.squares()
        near = np.flatnonzero(core.grown(self.overview.lattice.halo).holds(places))
        points = np.concatenate([self._points_by_square[square] for square in near])
        in_core = np.repeat(core.holds(places[near]), counts[near])
        labels = None if self.labels is None else np.where(in_core, self.labels[points], UNLABELLED)
        return Excerpt(self.cloud.select(points), core, in_core, labels, points[in_core])

    @cached_property
    def _squares(self) -> Squares:
        lattice: Lattice = self.overview.lattice
        return lattice.squares(self.cloud.xyz)

    @cached_property
    def _points_by_square(self) -> list[np.ndarray]:
        return np.split(self._squares.order(), np.cumsum(self._squares.counts)[:-1])
