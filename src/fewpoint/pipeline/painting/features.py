"""The features of a survey's squares. They are made tile by tile, and those that were last used are kept."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.model.model import ExtractedTile
from fewpoint.pipeline import store
from fewpoint.pipeline.painting.intake import INDEX
from fewpoint.pipeline.painting.survey import WHOLE_POINTS, Survey
from fewpoint.pipeline.thinning import ThinnedTile

Result = TypeVar("Result")

_KEPT_CELLS = 1_400_000  # of a large survey: what the page shows in full detail, and some that it has left
_POINTS_A_CELL = 8  # as many take the memory of one cell


class _OpenTile(NamedTuple):
    extracted: ExtractedTile
    points: dict[int, np.ndarray]  # of each square of the core
    indices: np.ndarray  # of each point, in its file

    def square(self, square: int) -> ExtractedTile:
        """A square's features as those of a tile of its own, which holds on to nothing of this one."""
        features, strays, context = self.extracted
        strays = strays[self.points[square]]
        if features is None or strays.all():
            return ExtractedTile(None, strays, context)
        rows = features.row_of_point[self.points[square]]
        some_row = rows[strays.argmin()]
        span, make_batch = next((span, make) for span, make in features.batches if span.start <= some_row < span.stop)
        batch: PyramidBatch = make_batch()
        batch = batch._replace(places=batch.places.copy(), squares=batch.squares.copy())
        own = features._replace(
            batches=[(slice(0, batch.n_cells), lambda: batch)],
            row_of_point=np.where(strays, 0, rows - span.start),
            places=batch.places,
        )
        return ExtractedTile(own, strays, context)


def batch_of(extracted: ExtractedTile) -> PyramidBatch:
    """The one batch of a square that holds more than strays."""
    assert extracted.features is not None
    return extracted.features.batches[0][1]()


class FeatureStore:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self._squares = Cache((WHOLE_POINTS if survey.is_whole else _KEPT_CELLS) + len(survey.counts))
        self._last_tile = Cache(1)
        self._extracting = threading.Lock()  # two tiles at once would take twice the memory, and no less time

    def by_tile(self, squares: Iterable[int]) -> Iterator[dict[int, ExtractedTile]]:
        """The squares' features: first those that are at hand, and then those of one tile after another."""
        held = {square: self._squares.held(square) for square in squares}
        missing = np.array([square for square, features in held.items() if features is None], int)
        if len(missing) < len(held):
            yield {square: features for square, features in held.items() if features is not None}
        del held
        for tile in np.unique(self.survey.tile_of[missing]).tolist():
            wanted = missing[self.survey.tile_of[missing] == tile].tolist()
            with self._extracting:
                made = self._make(tile, wanted)
            yield made

    def of(self, squares: Iterable[int]) -> dict[int, ExtractedTile]:
        return {square: features for some in self.by_tile(squares) for square, features in some.items()}

    def each_square(self, tile: int, work: Callable[[ExtractedTile, np.ndarray], Result]) -> list[Result]:
        """Work on the features and the indices of each square of a tile, without keeping those features."""
        with self._extracting:
            opened = self._open(tile)

            def of_square(square: int) -> Result:
                return work(self._squares.held(square) or opened.square(square), opened.indices[opened.points[square]])

            return parallel.each(of_square, opened.points)

    def make_room(self) -> None:
        """For a job on the whole survey."""
        self._last_tile.clear()
        if not self.survey.is_whole:
            self._squares.clear()

    def _make(self, tile: int, squares: list[int]) -> dict[int, ExtractedTile]:
        made = {square: self._squares.held(square) for square in squares}  # by another request, while this one waited
        if missing := [square for square, features in made.items() if features is None]:
            missing.sort(key=lambda square: -self.survey.counts[square])
            made |= zip(missing, parallel.each(self._open(tile).square, missing), strict=True)
        for square in missing:
            features, strays, _ = made[square]
            size = max(0 if features is None else len(features.places), len(strays) // _POINTS_A_CELL, 1)
            self._squares.put(square, size, made[square])
        if self.survey.is_whole:
            self._last_tile.clear()
        return made

    def _open(self, tile: int) -> _OpenTile:
        return self._last_tile.get(tile, 1, lambda: self._extract(tile))

    def _extract(self, number: int) -> _OpenTile:
        survey = self.survey
        parts, core, conditions, roofs, _ = survey.tiles[number]
        thinned = ThinnedTile(parts, core, survey.model.lattice)
        excerpt = thinned.excerpt(conditions.white)
        tile = survey.model.tile(excerpt, conditions, roofs)._replace(by_square=True)
        features, strays, context = survey.model.extract(tile, excerpt.in_core)

        def of_whole_core(values: np.ndarray) -> np.ndarray:
            return np.concatenate(list(thinned.spread(values[excerpt.in_core])))

        if features is not None:
            features = features._replace(row_of_point=of_whole_core(features.row_of_point))
        parts = store.in_core(parts, core)
        indices = np.empty(thinned.n_points, np.uint32)
        store.read_into({INDEX: indices}, parts, white=1)

        runs = np.concatenate([part.runs for part in parts])
        ends = np.cumsum(runs[:, store.COUNT])
        spans = np.c_[ends - runs[:, store.COUNT], ends]
        squares = survey.squares_of_tile(number)
        of_run = survey.squares_of_runs(survey.group_of[squares[0]], runs)
        points = {
            square: np.concatenate([np.arange(*span, dtype=np.int32) for span in spans[of_run == square]])
            for square in squares.tolist()
        }
        return _OpenTile(ExtractedTile(features, of_whole_core(strays), context), points, indices)
