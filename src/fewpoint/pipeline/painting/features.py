"""The features of a survey's squares. Those in view are kept in memory; for a thinned view, drafts are kept on disk."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.io import files
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.model.model import ExtractedTile
from fewpoint.ops.simd import aligned
from fewpoint.pipeline import store
from fewpoint.pipeline.painting.intake import INDEX, THIN_LEVEL, is_in_level
from fewpoint.pipeline.painting.survey import WHOLE_POINTS, Survey

_DRAFT_STEP = np.float32(1 / 1024)  # drafts are 16-bit integers, which read far faster than half precision
_STRAY = np.iinfo(np.int16).min
_POINTS_A_CELL = 8  # as many take the memory of one cell


class Draft(NamedTuple):
    """For the points of a square at some level."""

    features: np.ndarray
    is_stray: np.ndarray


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
    def __init__(self, survey: Survey, cache: Path) -> None:
        self.survey = survey
        self._folder = cache
        self._squares = Cache(WHOLE_POINTS + len(survey.counts))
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

    def has_draft(self, square: int, level: int) -> bool:
        return self._draft_file(int(self.survey.tile_of[square]), level) is not None

    def prepare_drafts(self, squares: Iterable[tuple[int, int]]) -> None:
        """For squares, each with its level."""
        wanted = {(min(level, THIN_LEVEL), int(self.survey.tile_of[square])) for square, level in squares}
        for level, tile in sorted(wanted):
            if self._draft_file(tile, level) is None:
                with self._extracting:
                    self._save_drafts(tile, level)

    def draft(self, square: int, level: int) -> Draft:
        """After `prepare_drafts`."""
        path = self._draft_file(int(self.survey.tile_of[square]), level)
        with safetensors.safe_open(path, "np") as saved:
            rows, indices = saved.get_tensor(f"{square}"), saved.get_tensor(f"{square}.indices")
        rows = rows.compress(is_in_level(indices, level), axis=0)
        return Draft(np.multiply(rows, _DRAFT_STEP, out=aligned(*rows.shape)), rows[:, 0] == _STRAY)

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
        excerpt = store.gather(parts, core, conditions.white)
        tile = survey.model.tile(excerpt, conditions, roofs)._replace(by_square=True)
        indices = np.empty(len(tile.cloud), np.uint32)
        store.read_into({INDEX: indices}, parts, white=1)

        runs = np.concatenate([part.runs for part in parts])
        ends = np.cumsum(runs[:, store.COUNT])
        spans = np.c_[ends - runs[:, store.COUNT], ends]
        squares = np.flatnonzero(survey.tile_of == number)
        of_run = survey.squares_of_runs(survey.group_of[squares[0]], runs)
        points = {
            square: np.concatenate([np.arange(*span, dtype=np.int32) for span in spans[of_run == square]])
            for square in squares.tolist()
        }
        return _OpenTile(survey.model.extract(tile, excerpt.in_core), points, indices)

    def _draft_file(self, tile: int, level: int) -> Path | None:
        """One that holds that level, and as little else as may be."""
        paths = (self._folder / f"drafts-{tile}-{finer}" for finer in range(min(level, THIN_LEVEL), 0, -1))
        return next((path for path in paths if path.exists()), None)

    def _save_drafts(self, number: int, level: int) -> None:
        if self._draft_file(number, level) is not None:
            return
        tile = self._open(number)
        n_features = len(self.survey.model.method.extractor.feature_names)

        def of_square(square: int) -> dict[str, np.ndarray]:
            extracted = self._squares.held(square) or tile.square(square)
            indices = tile.indices[tile.points[square]]
            points = np.flatnonzero(is_in_level(indices, level))
            rows = np.zeros((len(points), n_features), np.int16)
            if extracted.features is not None:
                features = batch_of(extracted).matrix(extracted.features.row_of_point[points])
                rows[:] = np.rint(features / _DRAFT_STEP).clip(_STRAY + 1, -_STRAY - 1)
            rows[extracted.noise[points] > 0, 0] = _STRAY
            return {f"{square}": rows, f"{square}.indices": indices[points]}

        arrays = {name: array for each in parallel.each(of_square, tile.points) for name, array in each.items()}
        files.write_bytes(self._folder / f"drafts-{number}-{level}", safetensors.numpy.save(arrays), overwrite=True)
