"""A tile from scratch disk whose crowded squares are thinned. However many points they hold, few are read at once.

A square is thinned the first time that a tile needs it, and is then kept as a small store of its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import UNLABELLED, Cloud, joined
from fewpoint.pipeline import store
from fewpoint.pipeline.store import Part
from fewpoint.spatial import crowds
from fewpoint.spatial.crowds import StandIns, Votes
from fewpoint.spatial.lattice import Box, Lattice, codes_of
from fewpoint.spatial.scan import Excerpt


class _Crowd(NamedTuple):
    """One crowded square of one scan."""

    whole: Part
    thinned: Part
    first: int  # the place of its first kept point among those of the thinned core

    def stand_ins(self, lattice: Lattice) -> StandIns:
        return StandIns(store.positions([self.thinned]), lattice, self.first)


class ThinnedTile:
    """`parts` are its runs as they are labelled. `spread` gives a result to the points of the core as they were."""

    def __init__(self, parts: Sequence[Part], core: Box, lattice: Lattice) -> None:
        self._core = core
        self._lattice = lattice
        self._whole_core = store.in_core(parts, core)
        sparse, crowded = zip(*map(_parted, parts), strict=True)
        wholes = [square for of_scan in crowded for square in of_scan]
        thinned = parallel.each(lambda square: _thinned(square, lattice), wholes)
        self.parts: list[Part] = [*sparse, *thinned]

        self._crowds: list[_Crowd] = []  # of the core
        first = store.count_points(store.in_core(sparse, core))
        for whole, thin in zip(wholes, thinned, strict=True):
            if core.holds(thin.runs).all():
                self._crowds.append(_Crowd(whole, thin, first))
                first += store.count_points([thin])

    @property
    def n_points(self) -> int:
        """Of the core as it was."""
        return store.count_points(self._whole_core)

    def excerpt(self, white: int) -> Excerpt:
        excerpt = store.gather(self.parts, self._core, white)
        if excerpt.votes is None or not self._crowds:
            return excerpt
        of_crowds = Votes.merge([self._votes_of(crowd) for crowd in self._crowds])
        of_crowds = of_crowds._replace(points=np.arange(len(excerpt.cloud))[excerpt.in_core][of_crowds.points])
        return excerpt._replace(votes=Votes.merge([excerpt.votes, of_crowds]))

    def spread(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """From a value for each point of the thinned core: one for each point of the core as it was, in pieces."""
        if not self._crowds:
            yield values
            return
        first_sparse = 0
        for part in self._whole_core:
            own = [crowd for crowd in self._crowds if crowd.whole.scan is part.scan]
            stand_ins = {codes_of(crowd.thinned.runs).item(): crowd.stand_ins(self._lattice) for crowd in own}
            for run, code in zip(part.runs, codes_of(part.runs).tolist(), strict=True):
                if code in stand_ins:
                    yield values.take(stand_ins[code](store.positions([Part(part.scan, run[None])])))
                else:
                    yield values[first_sparse : first_sparse + run[store.COUNT]]
                    first_sparse += run[store.COUNT]

    def _votes_of(self, crowd: _Crowd) -> Votes:
        votes = Votes.of(np.empty(0, np.int64))
        stand_ins = crowd.stand_ins(self._lattice)
        for piece in store.pieces([crowd.whole]):
            codes = np.full(store.count_points([piece]), UNLABELLED, np.int64)
            store.read_into({store.LABEL: codes}, [piece], white=1)
            own = Votes.of(codes)
            if len(own.points):
                xyz = store.positions([piece]).take(own.points, axis=0)
                votes = Votes.merge([votes, own._replace(points=stand_ins(xyz))])
        return votes


def _parted(part: Part) -> tuple[Part, list[Part]]:
    """The runs of the squares that are not crowded, and those of each square that is."""
    places, counts = store.squares_of(part.runs)
    crowded = codes_of(places[counts > crowds.CROWDED])
    code_of_run = codes_of(part.runs)
    sparse = Part(part.scan, part.runs[~np.isin(code_of_run, crowded)])
    return sparse, [Part(part.scan, part.runs[code_of_run == code]) for code in crowded]


def _thinned(square: Part, lattice: Lattice) -> Part:
    x, y = square.runs[0, :2].tolist()
    scan = square.scan._replace(folder=square.scan.folder / f"square-{x}-{y}")
    if not scan.is_stored():
        kept: list[Cloud] = []
        for piece in store.pieces([square]):
            both = joined([*kept, store.as_stored(piece)])
            kept = [both.select(crowds.thin_square(both.xyz, lattice))]
        store.save_square(scan.folder, kept[0], x, y)
    return Part(scan, scan.runs())
