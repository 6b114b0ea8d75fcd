"""The features of the points of a thinned view, kept on disk. From them a stroke relabels a whole survey at once.

A file holds one tile at one level. Within a square its rows are in the order of their cells, so neighbours are near.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from fewpoint.io import files
from fewpoint.model.model import ExtractedTile
from fewpoint.ops.simd import aligned
from fewpoint.pipeline.painting.features import FeatureStore, batch_of
from fewpoint.pipeline.painting.intake import THIN_LEVEL, is_in_level

_STEP = np.float32(1 / 1024)  # features are kept as 16-bit integers, which read far faster than half precision
_STRAY = np.iinfo(np.int16).min


class Draft(NamedTuple):
    """For some squares of one tile, at one level."""

    features: np.ndarray
    is_stray: np.ndarray
    rows: list[np.ndarray]  # for each square, the row of each of its points


class _Saved(NamedTuple):
    """Of one square, or of all those of a tile."""

    features: np.ndarray
    indices: np.ndarray  # of each row's point, in its file
    places: np.ndarray  # of each row's point, among those of its square at that level

    def thinned(self, level: int) -> "_Saved":
        kept = is_in_level(self.indices, level)
        return _Saved(self.features[kept], self.indices[kept], np.argsort(np.argsort(self.places[kept])))


class Drafts:
    def __init__(self, features: FeatureStore, cache: Path) -> None:
        self._features = features
        self._survey = features.survey
        self._folder = cache
        self._n_features = len(self._survey.model.method.extractor.feature_names)

    def is_at_hand(self, tile: int, level: int) -> bool:
        """Whether `prepare` would need no features."""
        return self._finer_level(tile, level + 1) is not None

    def prepare(self, tile: int, level: int) -> None:
        if self._file(tile, level).exists():
            return
        finer = self._finer_level(tile, level)
        if finer is None:
            finer = min(level, THIN_LEVEL)  # so that the first steps of zooming in need no features
            squares = self._features.each_square(tile, partial(self._of_square, finer))
            self._save(tile, finer, squares)
        else:
            saved = safetensors.numpy.load_file(self._file(tile, finer))
            columns = (np.split(saved[name], saved["starts"][1:-1]) for name in _Saved._fields)
            squares = list(map(_Saved, *columns))
        if finer < level:
            self._save(tile, level, [square.thinned(level) for square in squares])

    def read(self, tile: int, level: int, squares: Sequence[int]) -> Draft:
        """After `prepare`."""
        with safetensors.safe_open(self._file(tile, level), "np") as saved:
            starts, places = saved.get_tensor("starts"), saved.get_tensor("places")
            numbers = np.searchsorted(self._survey.squares_of_tile(tile), squares)
            spans = list(map(slice, starts[numbers].tolist(), starts[numbers + 1].tolist()))
            features = aligned(sum(span.stop - span.start for span in spans), self._n_features)
            rows = []
            first = 0
            for span in spans:
                own = np.empty(span.stop - span.start, np.int32)
                own[places[span]] = np.arange(first, first + len(own))
                if len(own):
                    np.multiply(saved.get_slice("features")[span], _STEP, out=features[first : first + len(own)])
                rows.append(own)
                first += len(own)
        return Draft(features, features[:, 0] == _STRAY * _STEP, rows)

    def _of_square(self, level: int, extracted: ExtractedTile, indices: np.ndarray) -> _Saved:
        points = np.flatnonzero(is_in_level(indices, level))
        places = np.arange(len(points))
        features = np.zeros((len(points), self._n_features), np.int16)
        if extracted.features is not None:
            cells = extracted.features.row_of_point[points]
            places = np.argsort(cells, kind="stable")
            features[:] = np.rint(batch_of(extracted).matrix(cells[places]) / _STEP).clip(_STRAY + 1, -_STRAY - 1)
        features[extracted.noise[points[places]] > 0, 0] = _STRAY
        return _Saved(features, indices[points[places]], places)

    def _save(self, tile: int, level: int, squares: Sequence[_Saved]) -> None:
        arrays = _Saved(*map(np.concatenate, zip(*squares, strict=True)))._asdict()
        arrays["starts"] = np.cumsum([0, *(len(square.places) for square in squares)])
        files.save_arrays(self._file(tile, level), arrays)

    def _finer_level(self, tile: int, level: int) -> int | None:
        return next((finer for finer in range(level - 1, 0, -1) if self._file(tile, finer).exists()), None)

    def _file(self, tile: int, level: int) -> Path:
        return self._folder / f"drafts-{tile}-{level}"
