"""A scan as a source of tiles, wherever its points are held. `pipeline/store.py` has the one on disk."""

from collections.abc import Collection, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.io import coordinates
from fewpoint.spatial import crowds, tiles
from fewpoint.spatial.attributes import only
from fewpoint.spatial.crowds import Votes
from fewpoint.spatial.lattice import Box, Squares
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.placeholders import has_position
from fewpoint.spatial.positions import working_positions


class Excerpt(NamedTuple):
    """The points of one tile: those of its core and of its halo."""

    cloud: Cloud
    core: Box | None = None  # None for the whole scan
    in_core: np.ndarray | slice = slice(None)
    votes: Votes | None = None  # the labels that the points of its core have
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
    """A working cloud with its crowded squares thinned. It is cut into tiles if it is still large, or very wide."""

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
        self.fingerprint = fingerprint
        self.votes = None if labels is None else Votes.of(labels)
        self.thinning = None
        if overview.fullest_square > crowds.CROWDED:
            self.thinning = crowds.thin_scan(cloud.xyz, self._squares, overview.lattice)
        if self.thinning:
            self.cloud = cloud.select(self.thinning.kept)
            del self._squares
            if self.votes is not None:
                self.votes = Votes.merge([self.votes._replace(points=self.thinning.stand_ins[self.votes.points])])

    def is_whole(self) -> bool:
        return len(self.cloud) <= self.whole_points and self.overview.width <= tiles.WIDEST

    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        return self._squares.places, self._squares.counts

    def labelled_squares(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.votes is not None
        return self._squares.of_point[self.votes.points], self.votes.codes

    def read(self, core: Box | None) -> Excerpt:
        if core is None:
            return Excerpt(self.cloud, votes=self.votes)
        places, counts = self.squares()
        near = np.flatnonzero(core.grown(self.overview.lattice.halo).holds(places))
        points = np.concatenate([self._points_by_square[square] for square in near])
        in_core = np.repeat(core.holds(places[near]), counts[near])
        return Excerpt(self.cloud.select(points), core, in_core, self._votes_in(core, points), points[in_core])

    def _votes_in(self, core: Box, points: np.ndarray) -> Votes | None:
        """Those of a core, for a tile that has these points of the scan."""
        if self.votes is None:
            return None
        votes = self.votes.select(core.holds(self._squares.places)[self._squares.of_point[self.votes.points]])
        place_in_tile = np.empty(len(self.cloud), np.int32)
        place_in_tile[points] = np.arange(len(points), dtype=np.int32)
        return votes._replace(points=place_in_tile[votes.points])

    @cached_property
    def _squares(self) -> Squares:
        return self.overview.lattice.squares(self.cloud.xyz)

    @cached_property
    def _points_by_square(self) -> list[np.ndarray]:
        return np.split(self._squares.order(), np.cumsum(self._squares.counts)[:-1])
