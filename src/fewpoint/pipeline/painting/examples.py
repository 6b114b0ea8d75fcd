"""The cells that a fit learns from: of strokes, of the files' own classes, of the first model, and unlabelled."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.cloud import UNLABELLED
from fewpoint.io import files
from fewpoint.methods.pyramid.classifier import density
from fewpoint.methods.pyramid.classifier.patches import random_keys
from fewpoint.methods.pyramid.classifier.sample import UNLABELLED_CELLS
from fewpoint.model.model import ExtractedTile
from fewpoint.pipeline.painting.drafts import Drafts
from fewpoint.pipeline.painting.features import FeatureStore, batch_of
from fewpoint.pipeline.painting.intake import THIN_LEVEL, keys_in_level, spread_keys
from fewpoint.pipeline.painting.spots import Spots
from fewpoint.pipeline.painting.strokes import Base, Stroke
from fewpoint.pipeline.painting.survey import find_sorted, renumbered
from fewpoint.pipeline.scratch import hash_of
from fewpoint.spatial.tiles import squares_to_learn_from

Arrays = dict[str, np.ndarray]

# What a class of the files counts for, in dabs. Where they are all classified, the user's few dabs must be able to win.
_OWN_DABS, _OWN_DABS_IF_CLASSIFIED = 150, 10
_RELABELLED_DABS = 0.03  # a class that is relabelled holds what the user wants to part from it, and must give way
_UNLABELLED_SQUARES = 16  # of a large survey's labelled squares, those that the unlabelled cells are drawn from
_KEPT_CELLS = 200_000


class Examples:
    def __init__(self, features: FeatureStore, drafts: Drafts, cache: Path) -> None:
        self.features = features
        self.drafts = drafts
        self.survey = features.survey
        self._start = self.survey.model
        self._no_spots = Spots.none(len(self._start.method.extractor.feature_names))
        self._folder = cache
        self._cells = Cache(_KEPT_CELLS)
        self._spots: dict[str, tuple[Spots, np.ndarray]] = {}  # of each stroke, with the base's rows that it covers

    def spots(self, strokes: Sequence[Stroke], how: Base) -> Spots:
        """The strokes' spots, and those of the base that no stroke has covered."""
        base = self._base
        classes = renumbered(base.classes, how.sources).astype(np.int64)
        parts = []
        for stroke in strokes:
            if stroke.key not in self._spots:
                self._spots[stroke.key] = (
                    self._spots_of(stroke),
                    np.flatnonzero(find_sorted(stroke.ids, base.points)[1]),
                )
            spots, covered = self._spots[stroke.key]
            classes[covered] = UNLABELLED
            parts.append(spots)
        base = base._replace(classes=classes)
        is_doubted = np.isin(classes, how.relabelled) & (base.points >= 0)
        is_replaced = np.isin(classes, [part.classes[0] for part in parts if len(part.classes)])
        stand_ins = base.select(is_doubted & ~is_replaced).lightened(_RELABELLED_DABS)
        return Spots.joined([base.select((classes >= 0) & ~is_doubted), stand_ins, *parts])

    def _spots_of(self, stroke: Stroke) -> Spots:
        if stroke.number == UNLABELLED:
            return self._no_spots

        def classes_in(square: int) -> np.ndarray:
            ids = self.survey.points(square).ids
            classes = np.full(len(ids), UNLABELLED, np.int8)
            classes[np.searchsorted(ids, stroke.painted[square])] = 0
            return classes

        def draw() -> Arrays:
            from_drafts = self._draw_from_drafts(stroke) if stroke.level else None
            return (from_drafts or self._draw(list(stroke.painted), classes_in))._asdict()

        spots = Spots(**remembered(self._folder / f"stroke-{hash_of(stroke.edit)}", draw))
        spots = spots.select(find_sorted(stroke.ids, spots.points)[1])
        return spots._replace(classes=np.full(len(spots.classes), stroke.number))

    def _draw_from_drafts(self, stroke: Stroke) -> Spots | None:
        """A stroke on a thinned view is learned from the points that were shown, which needs no tile to be opened."""
        parts = []
        for square, painted in stroke.painted.items():
            ids, features = self._draft_of(square, stroke.level)
            if (is_painted := find_sorted(painted, ids)[1]).any():
                parts.append(Spots.of_draft(features[is_painted], ids[is_painted], stroke.level))
        return Spots.joined(parts).thinned() if parts else None

    def _draft_of(self, square: int, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids and the features of a square's points at a level, without strays."""
        tile = int(self.survey.tile_of[square])
        self.drafts.prepare(tile, level)
        features, is_stray, (rows,) = self.drafts.read(tile, level, [square])
        return self.survey.points(square, level).ids[~is_stray[rows]], features[rows[~is_stray[rows]]]

    def _draw(self, squares: list[int], classes_in: Callable[[int], np.ndarray]) -> Spots:
        def draw(job: tuple[int, ExtractedTile]) -> Spots | None:
            square, extracted = job
            if not self.survey.is_whole:
                self._unlabelled_in(square, extracted)  # while its features are at hand
            return Spots.draw(extracted, self.survey.points(square).ids, classes_in(square), self._start.recipe.seed)

        parts: dict[int, Spots | None] = {}
        for some in self.features.by_tile(squares):
            parts |= zip(some, parallel.each(draw, some.items()), strict=True)
        drawn = [part for _, part in sorted(parts.items()) if part is not None]  # whichever were at hand first
        return Spots.joined(drawn).thinned() if drawn else self._no_spots

    @cached_property
    def _base(self) -> Spots:
        """What there is to learn from before any stroke: the first model's sample, and the files' other classes."""
        most_dabs = _OWN_DABS_IF_CLASSIFIED if all(scan.is_classified for scan in self.survey.scans) else _OWN_DABS

        def classes_in(square: int) -> np.ndarray:
            own = self.survey.points(square).own
            return np.where(np.isin(own, self._start.classes), UNLABELLED, own)

        def draw() -> Arrays:
            return self._draw(self._own_squares, classes_in).capped(most_dabs)._asdict()

        own = Spots(**remembered(self._folder / "own", draw)) if self._own_squares else self._no_spots
        if not len(self._start.classes):
            return own
        first = self._start.adviser("labelling")
        weights = first.weights(first.own_context)
        sample, _ = density.adapted(first.sample, weights, first.features, self.sparseness, first.seed)
        return Spots.joined([Spots.of_sample(sample, first.scaling, self._start.classes), own])

    @cached_property
    def sparseness(self) -> float:
        """Of the survey, against the examples of the model that the labelling starts from."""
        conditions = self.survey.tiles[0].conditions
        context = self._start.context(conditions.attributes, conditions.known_spacing)
        return context.sparseness if len(self._start.classes) else 0

    @cached_property
    def _own_squares(self) -> list[int]:
        """Those in which the files' own classes are learned: the labelled squares of a bounded number of tiles."""
        survey = self.survey

        def choose() -> Arrays:
            squares, codes = survey.labelled_squares()
            is_new = ~np.isin(codes, self._start.classes)
            squares, codes, labelled = squares[is_new], codes[is_new], np.unique(squares[is_new])
            counts = np.bincount(survey.tile_of[labelled], survey.counts[labelled], len(survey.tiles))
            is_chosen = squares_to_learn_from(counts, survey.tile_of[squares], codes, self._start.recipe.seed)
            return {"squares": labelled[is_chosen[survey.tile_of[labelled]]]}

        return remembered(self._folder / "own-squares", choose)["squares"].tolist()

    def unlabelled(self, strokes: Sequence[Stroke]) -> np.ndarray:
        """Cells x features, drawn evenly from a small survey, and from the labelled squares of a large one."""
        survey = self.survey
        teaching = [stroke for stroke in strokes if stroke.number != UNLABELLED]
        squares = np.arange(len(survey.counts))
        in_detail = set(squares.tolist())
        if not survey.is_whole:
            in_detail = {
                *self._own_squares,
                *(each for stroke in teaching if not stroke.level for each in stroke.points),
            }
            squares = np.array(sorted(in_detail.union(*(stroke.points for stroke in teaching))), int)
            squares = np.sort(squares[np.argsort(spread_keys(squares))[:_UNLABELLED_SQUARES]])
        sources = [(square, square in in_detail) for square in squares.tolist()]

        def draw() -> np.ndarray:
            at_hand = self.features.of(squares.tolist()) if survey.is_whole else {}
            parts = [
                self._unlabelled_in(square, at_hand.get(square)) if is_in_detail else self._unlabelled_in_draft(square)
                for square, is_in_detail in sources
            ]
            keys, features = (np.concatenate([part[name] for part in parts]) for name in ("keys", "features"))
            return features[np.argsort(keys, kind="stable")[:UNLABELLED_CELLS]]

        if not sources:
            first = self._start.adviser("labelling")
            return first.scaling.undo(first.sample.unlabelled)
        return self._cells.get(tuple(sources), UNLABELLED_CELLS, draw)

    def _unlabelled_in_draft(self, square: int) -> Arrays:
        ids, features = self._draft_of(square, THIN_LEVEL)
        return {"keys": keys_in_level(ids, 0), "features": features}

    def _unlabelled_in(self, square: int, extracted: ExtractedTile | None = None) -> Arrays:
        def draw() -> Arrays:
            own = extracted or self.features.of([square])[square]
            if own.features is None:
                return {"keys": np.zeros(0), "features": self._no_spots.features}
            keys = random_keys(own.features.places, self._start.recipe.seed)
            cells = np.argpartition(keys, min(UNLABELLED_CELLS, len(keys) - 1))[:UNLABELLED_CELLS]
            return {"keys": keys[cells], "features": batch_of(own).matrix(cells)}

        return draw() if self.survey.is_whole else remembered(self._folder / f"unlabelled-{square}", draw)


def remembered(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays in that file, which are computed and saved if it is not there."""
    if path.exists():
        return safetensors.numpy.load_file(path)
    arrays = compute()
    files.save_arrays(path, arrays)
    return arrays
