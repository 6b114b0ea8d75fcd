"""The labels that a painting gives: what is settled without the model, and the model's answer for the rest."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.cloud import UNLABELLED
from fewpoint.methods.interface import Context
from fewpoint.model.model import ExtractedTile
from fewpoint.model.prediction import Detail, Prediction
from fewpoint.pipeline.corrections import Role
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.survey import INDEX_BITS, find_sorted, renumbered
from fewpoint.pipeline.painting.teacher import Taught, Teacher
from fewpoint.spatial.crowds import Votes

Block = tuple[int, int]  # a square, and the level that it is thinned to

_KEPT_POINTS = 8_000_000
_POINTS_A_JUDGED_ONE = 32  # in a draft, familiarity is judged for a few points, and the others take a neighbour's


class Labels(NamedTuple):
    """For each point of a block."""

    classes: np.ndarray  # their numbers, or -1
    roles: np.ndarray
    is_painted: np.ndarray
    is_stray: np.ndarray
    confidence: np.ndarray  # from 0 to 255
    familiarity: np.ndarray

    def take(self, points: np.ndarray) -> "Labels":
        return Labels(*(each[points] for each in self))


class Results:
    """A square at its finest level has the labels that an export gives. A thinned one has drafts of them."""

    def __init__(self, teacher: Teacher) -> None:
        self.drafts = teacher.examples.drafts
        self.teacher = teacher
        self.features = teacher.examples.features
        self.survey = teacher.survey
        self._cache = Cache(_KEPT_POINTS)
        self._is_classified = np.array([scan.is_classified for scan in self.survey.scans])

    def labels(self, painting: Painting, blocks: Sequence[Block]) -> list[Labels]:
        found = {block: self._cache.held((painting.key, block)) for block in blocks}
        missing = [block for block, labels in found.items() if labels is None]
        found |= zip(missing, self.settled(painting, missing), strict=True)
        open_blocks = [block for block in missing if not found[block].roles.all()]
        taught = self.teacher.teach(painting) if open_blocks else None

        finest = {square: level for square, level in open_blocks if level <= self.survey.finest_levels[square]}
        for some in self.features.by_tile(finest):
            jobs = [((square, finest[square]), extracted) for square, extracted in some.items()]
            jobs.sort(key=lambda job: -len(job[1].noise))
            parallel.each(lambda job: self._fill_exactly(painting, taught, *job, found[job[0]]), jobs)
        thinned = self.by_tile([block for block in open_blocks if finest.get(block[0]) != block[1]])
        for tile, level in thinned:
            self.drafts.prepare(tile, level)
        parallel.each(lambda job: self._fill_from_draft(painting, taught, *job, found), thinned.items())

        for block in missing:
            self._cache.put((painting.key, block), max(len(found[block].classes), 1), found[block])
        return [found[block] for block in blocks]

    def settled(self, painting: Painting, blocks: Sequence[Block]) -> list[Labels]:
        """Without the present model. A class that the user locked keeps the points that it had then."""
        settled = [self.given(painting, block) for block in blocks]
        for number, each in painting.classes.items():
            if each.locked_at is None:
                continue
            for labels, earlier in zip(settled, self.labels(each.locked_at, blocks), strict=True):
                stays = (earlier.classes == number) & ~earlier.is_stray & (labels.roles == Role.OPEN)
                labels.classes[stays], labels.roles[stays] = number, Role.FIXED
        return settled

    def given(self, painting: Painting, block: Block) -> Labels:
        """What the files and the strokes say. It needs no features."""
        points = self.survey.points(*block)
        n_points = len(points.ids)
        classes, roles = np.full(n_points, UNLABELLED, np.int32), np.zeros(n_points, np.uint8)
        if len(labelled := np.flatnonzero(points.own >= 0)):
            classes[labelled] = renumbered(points.own[labelled], painting.sources)
            kept = {number: Role.OWN for number, each in painting.classes.items() if not each.relabelled}
            roles[labelled] = renumbered(classes[labelled], kept, Role.OPEN)
        is_painted = np.zeros(n_points, bool)
        for stroke in painting.strokes_by_square.get(block[0], ()):
            places, is_found = find_sorted(points.ids, stroke.points[block[0]])
            own, has_class = places[is_found], stroke.number != UNLABELLED
            classes[own], is_painted[own] = stroke.number, has_class
            roles[own] = (Role.PAINTED if stroke.teaches else Role.FIXED) if has_class else Role.OPEN
        sure = np.where(roles, np.uint8(255), np.uint8(0))
        return Labels(classes, roles, is_painted, np.zeros(n_points, bool), sure, np.full(n_points, 255, np.uint8))

    def by_tile(self, blocks: Sequence[Block]) -> dict[tuple[int, int], list[int]]:
        """The squares of the blocks, for each tile and level; the finest first, from whose drafts others are made."""
        squares: dict[tuple[int, int], list[int]] = {}
        for square, level in sorted(blocks, key=itemgetter(1)):
            squares.setdefault((int(self.survey.tile_of[square]), level), []).append(square)
        return squares

    def context(self, taught: Taught, square: int) -> Context:
        conditions = self.survey.tiles[self.survey.tile_of[square]].conditions
        return taught.model.context(conditions.attributes, conditions.known_spacing)

    def _is_foreign(self, square: int) -> bool:
        return self.survey.tiles[self.survey.tile_of[square]].conditions.has_other_attributes

    def _fill_exactly(
        self, painting: Painting, taught: Taught | None, block: Block, extracted: ExtractedTile, labels: Labels
    ) -> None:
        square, level = block
        whole = self.given(painting, (square, 0)) if level else labels
        shown = (
            np.searchsorted(self.survey.points(square).ids, self.survey.points(*block).ids) if level else slice(None)
        )
        labels.is_stray[:] = (extracted.noise[shown] > 0) & (labels.roles == Role.OPEN)
        if taught is None:
            return
        speaks = np.flatnonzero((whole.roles == Role.OWN) | (whole.roles == Role.PAINTED))
        votes = None
        if len(speaks):
            code_of = dict(zip(taught.numbers.tolist(), taught.model.classes.tolist(), strict=True))
            votes = Votes(speaks, renumbered(whole.classes[speaks], code_of), np.ones(len(speaks), np.int32))
        extracted = extracted._replace(context=self.context(taught, square))
        detail = Detail.ROUGH_CONFIDENCE
        prediction = taught.model.classify(extracted, shown, votes, detail, self._is_foreign(square))
        self._fill(painting, taught, block, prediction, labels)

    def _fill_from_draft(
        self,
        painting: Painting,
        taught: Taught | None,
        tile_and_level: tuple[int, int],
        squares: list[int],
        found: Mapping[Block, Labels],
    ) -> None:
        tile, level = tile_and_level
        draft = self.drafts.read(tile, level, squares)
        prediction = self._predict_draft(taught, squares[0], draft.features) if taught else None
        for square, rows in zip(squares, draft.rows, strict=True):
            labels = found[square, level]
            labels.is_stray[:] = draft.is_stray[rows] & (labels.roles == Role.OPEN)
            if taught and prediction:
                self._fill(painting, taught, (square, level), prediction.take(rows), labels)

    def _predict_draft(self, taught: Taught, square: int, features: np.ndarray) -> Prediction:
        classifier, context = taught.model.adviser("labelling"), self.context(taught, square)
        judged = features[::_POINTS_A_JUDGED_ONE]
        familiarity = classifier.familiarity(context).of_rows(judged, context.sparseness, self._is_foreign(square))
        familiarity = np.repeat(familiarity, _POINTS_A_JUDGED_ONE)[: len(features)]
        prediction = Prediction.from_probabilities(classifier.draft_proba(features, context), familiarity)
        return prediction._replace(probabilities=None)

    def _fill(self, painting: Painting, taught: Taught, block: Block, prediction: Prediction, labels: Labels) -> None:
        """Give the open points the model's answer, unless that is a locked class."""
        assert prediction.confidence is not None and prediction.familiarity is not None
        is_open = (labels.roles == Role.OPEN) & ~labels.is_stray
        takes = is_open
        if painting.withheld(is_classified=True):
            may_be_given = np.array([~np.isin(taught.numbers, painting.withheld(each)) for each in (False, True)])
            is_classified = self._is_classified[self.survey.points(*block).ids >> INDEX_BITS]
            takes = is_open & may_be_given[is_classified.view(np.uint8), prediction.best]
        np.copyto(labels.classes, taught.numbers.astype(np.int32).take(prediction.best), where=takes)
        np.copyto(labels.confidence, (prediction.confidence * 255).astype(np.uint8), where=is_open)
        np.copyto(labels.familiarity, (prediction.familiarity * 255).astype(np.uint8), where=is_open)
