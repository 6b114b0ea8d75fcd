"""The fitted model, and the one path from a tile to its labels."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fewpoint._utils import parallel, progress
from fewpoint._utils.cache import Cache
from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import InputError
from fewpoint.io import coordinates
from fewpoint.methods.interface import Context, Features, Method
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.classifier.patches import OwnLabels
from fewpoint.methods.pyramid.features.schema import Feature
from fewpoint.methods.registry import DEFAULT_METHOD, Recipe
from fewpoint.model import conditions
from fewpoint.model.conditions import Conditions
from fewpoint.model.prediction import Detail, Prediction
from fewpoint.model.profile import Profile
from fewpoint.spatial import noise
from fewpoint.spatial.crowds import Votes
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import Roofs
from fewpoint.spatial.scan import Excerpt, Scan, excerpts
from fewpoint.spatial.spacing import Spacing
from fewpoint.spatial.tiles import Tile
from fewpoint.spatial.voxels import SQUARE

Value = TypeVar("Value")

_POINTS_A_SMALL_ENTRY = 32  # an overview or a mask takes about a thirty-second of the memory of as many features


class ExtractedTile(NamedTuple):
    """A tile's features, which are made without its strays."""

    features: Features | None  # None if the core holds nothing but strays
    noise: np.ndarray  # for each point
    context: Context


@dataclass(eq=False)
class Model:
    """`fitting.py` makes one, and `storage.py` saves and loads it."""

    recipe: Recipe
    method: Method
    classes: np.ndarray  # the codes, rising
    class_counts: np.ndarray  # of labelled points
    units: coordinates.Units | None  # of the examples, if they had a CRS
    profiles: list[Profile] = field(default_factory=list)  # of the examples
    labelled_strays: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # which are therefore no noise
    class_names: dict[int, str] = field(default_factory=dict)
    unlabelled_codes: list[int] | None = None  # the commands' --unlabelled
    cache: Cache = field(default_factory=lambda: Cache(0))  # sized in points
    calibration_key: Hashable = field(default_factory=object)  # equal for models whose extractors are equal

    @property
    def lattice(self) -> Lattice:
        return self.method.extractor.lattice

    @property
    def attributes(self) -> tuple[str, ...]:
        """Those that it learned from, and is not told to ignore."""
        return tuple(name for name in self.method.extractor.attributes if name not in self.recipe.ignore)

    @property
    def feature_columns(self) -> dict[int, str]:
        """The place and the name of each feature, but those of attributes that the model does not use."""
        names = self.method.extractor.feature_names
        if not names:
            return {place: f"feature{place}" for place in range(sum(self.method.config.widths))}
        return {n: name for n, name in enumerate(names) if Feature.named(name).attribute in (None, *self.attributes)}

    @property
    def can_advise(self) -> bool:
        """Whether it can tell familiarity, how far to trust it, and where to label next."""
        return isinstance(self.method.classifier, PyramidClassifier)

    def adviser(self, purpose: str) -> PyramidClassifier:
        if not isinstance(self.method.classifier, PyramidClassifier):
            raise InputError(f"{purpose} needs the method {DEFAULT_METHOD}, with its own classifier")
        return self.method.classifier

    def with_choices(self, **choices: Any) -> "Model":
        """The same model with another `ignore`, `up` or `noise`. A choice of None changes nothing."""
        choices = {name: value for name, value in choices.items() if value is not None}
        if "ignore" in choices:
            choices["ignore"] = (*self.recipe.ignore, *choices["ignore"])
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, **choices))

    def with_merged_classes(self, codes: np.ndarray) -> "Model":
        """The model that has each of its classes under the code given for it. Only the default method can do that."""
        classes, new_class = np.unique(codes, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"with its classes merged the model has only class {classes[0]}: label another")
        classifier = self.adviser("merging classes").with_merged_classes(new_class)
        changed = {*codes[codes != self.classes].tolist(), *self.classes[codes != self.classes].tolist()}
        return dataclasses.replace(
            self,
            method=self.method._replace(classifier=classifier),
            classes=classes,
            class_counts=np.bincount(new_class, self.class_counts).astype(np.int64),
            class_names={code: name for code, name in self.class_names.items() if code not in changed},
        )

    def overview(self, cloud: Cloud, fingerprint: Hashable) -> Overview:
        """Of a working cloud in memory."""
        size = len(cloud) // _POINTS_A_SMALL_ENTRY
        return self._kept(fingerprint, "overview", size, lambda: Overview.of(cloud, self.lattice))

    def profile(self, scan: Scan) -> Profile:
        return self._kept(scan.fingerprint, "profile", 1, lambda: Profile.of(scan.overview, self.attributes))

    def knows_unit_of(self, crs_info: coordinates.CrsInfo | None) -> bool:
        """Whether both a scan in that system and the examples have a known unit."""
        return crs_info is not None and self.units is not None

    def check_unit(self, overview: Overview, crs_info: coordinates.CrsInfo | None, allowance: float = 1) -> None:
        """Refuse a scan that seems to be in another unit than the examples, unless both units are known."""
        if not self.knows_unit_of(crs_info):
            spacings = [each.spacing for each in self.profiles] or [self.lattice.step / SQUARE]
            conditions.check_unit(overview, float(np.median(spacings)), crs_info is not None, allowance)

    def conditions(self, overview: Overview, fingerprint: Hashable = None) -> Conditions:
        """How a scan differs from the examples."""
        what = "conditions", self.attributes
        return self._kept(fingerprint, what, 1, lambda: conditions.compare(overview, self.attributes, self.profiles))

    def tiles_of(self, scan: Scan, state: Conditions, parts: Iterator[Excerpt]) -> Iterator[tuple[Tile, Excerpt]]:
        """Some excerpts of a scan, as the method is to see them."""
        for excerpt in parts:
            cloud = Cloud(excerpt.cloud.xyz)
            cloud.update({name: state.corrected(name, values) for name, values in excerpt.cloud.fields.items()})
            tile = self.tile(excerpt._replace(cloud=cloud), state, scan.overview.roofs)
            if excerpt.core is None and scan.fingerprint is not None:
                tile = tile._replace(fingerprint=(scan.fingerprint, state.attributes, repr(state.curves)))
            yield tile, excerpt

    def tile(self, excerpt: Excerpt, state: Conditions, roofs: Roofs | None) -> Tile:
        """An excerpt whose fields are corrected already, with what is known of its whole scan."""
        return Tile(excerpt.cloud, state.attributes, state.white, excerpt.core, state.known_spacing, roofs)

    def context(self, attributes: tuple[str, ...], spacing: Spacing | None) -> Context:
        """For a scan that has these attributes and that spacing."""
        spacings = [each.spacing for each in self.profiles]
        return Context(attributes, conditions.sparseness(spacing.even, spacings) if spacing else 0)

    def find_strays(self, tile: Tile) -> np.ndarray:
        """For each point: 0, or the ASPRS class of a stray."""
        spacing = tile.spacing
        if not self.recipe.noise or spacing is None:
            return np.zeros(len(tile.cloud), np.uint8)
        size = len(tile.cloud) // _POINTS_A_SMALL_ENTRY
        return self._kept(
            tile.fingerprint, "strays", size, lambda: noise.find_strays(tile.cloud.xyz, spacing, self.lattice)
        )

    def extract(self, tile: Tile, in_core: np.ndarray | slice, strays: np.ndarray | None = None) -> ExtractedTile:
        """Set the strays aside, but for those that were labelled, and give the other points their features."""
        strays = (self.find_strays(tile) if strays is None else strays).copy()
        suspects = np.flatnonzero(strays)
        spared = suspects[_are_among(tile.cloud.xyz[suspects], self.labelled_strays)]
        strays[spared] = 0
        context = self.context(tile.attributes, tile.spacing)
        if strays[in_core].all():
            return ExtractedTile(None, strays, context)

        def extract_features() -> Features:
            is_stray = strays > 0 if len(spared) < len(suspects) else None
            return self.method.extractor.extract_features(tile._replace(is_stray=is_stray))

        what = "features", self.recipe.noise, spared.tobytes()
        return ExtractedTile(self._kept(tile.fingerprint, what, len(tile.cloud), extract_features), strays, context)

    def predict(self, tile: Tile, excerpt: Excerpt, detail: Detail, is_foreign: bool = False) -> Prediction:
        """For the points of a tile's core, with the help of the excerpt's labels, if it has any.

        `is_foreign` says that the scan has other attributes than the examples.
        """
        extracted = self.extract(tile, excerpt.in_core)
        return self.classify(extracted, excerpt.in_core, excerpt.votes, detail, is_foreign)

    def classify(
        self,
        extracted: ExtractedTile,
        in_core: np.ndarray | slice,
        votes: Votes | None,
        detail: Detail,
        is_foreign: bool,
    ) -> Prediction:
        """As `predict`, from features that are at hand."""
        features, strays, context = extracted
        if features is None:
            return self.blank_prediction(len(strays[in_core]), detail)._replace(noise=strays[in_core])
        own_labels = self._own_labels(features, strays, votes)
        strays = strays[in_core]
        by_row = self.blank_prediction(len(features.places) + 1, detail)  # the last row stays blank, for the strays

        def classify_batch(job: tuple[slice, Callable[[], Any]]) -> int:
            rows, make_batch = job
            batch = make_batch()
            if own_labels is None:
                probabilities = self.method.classifier.predict_proba(batch, context)
            else:
                probabilities = self.adviser("labels").predict_proba(batch, context, own_labels.within(rows))
            probabilities = np.ascontiguousarray(probabilities, np.float32)
            familiarity = None
            if by_row.familiarity is not None:
                rough = detail < Detail.CONFIDENCE
                judge = self.adviser("familiarity").familiarity(context)
                familiarity = judge(batch, context.sparseness, is_foreign, rough)
            by_row.put(rows, Prediction.from_probabilities(probabilities, familiarity))
            return rows.stop - rows.start

        # A GPU takes batches in turn, and a single batch shares out its own work.
        in_turn = self.recipe.device != "cpu" or len(features.batches) == 1
        with progress.task("Labelling", len(features.places)) as advance:
            for n_rows in (map if in_turn else parallel.imap)(classify_batch, features.batches):
                advance(n_rows)
        rows = np.where(strays, np.int32(len(features.places)), features.row_of_point[in_core])
        return by_row.take(rows)._replace(noise=strays)

    def predict_scan(self, scan: Scan, state: Conditions, tile_points: int, detail: Detail) -> Prediction:
        """For all the points of a scan in memory."""
        tiles = self.tiles_of(scan, state, excerpts(scan, tile_points))
        if scan.is_whole():
            tile, excerpt = next(tiles)
            return self.predict(tile, excerpt, detail, state.has_other_attributes)
        n_points = int(scan.squares()[1].sum())
        prediction = self.blank_prediction(n_points, detail)
        with progress.task("Labelling", n_points) as advance:
            for tile, excerpt in tiles:
                part = self.predict(tile, excerpt, detail, state.has_other_attributes)
                prediction.put(excerpt.points, part)
                advance(len(part.best))
        return prediction

    def blank_prediction(self, n_points: int, detail: Detail) -> Prediction:
        return Prediction.blank(n_points, len(self.classes), detail, self.can_advise)

    def numbers_of(self, codes: np.ndarray) -> np.ndarray:
        """Each code's place among the classes, or -1 if it is none of them."""
        places = np.searchsorted(self.classes, codes).clip(max=len(self.classes) - 1)
        return np.where(self.classes[places] == codes, places, UNLABELLED)

    def _own_labels(self, features: Features, strays: np.ndarray, votes: Votes | None) -> OwnLabels | None:
        if votes is None or not self.can_advise:
            return None
        points, codes, counts = votes.select(strays[votes.points] == 0)
        return OwnLabels.of(features.row_of_point[points], self.numbers_of(codes), len(self.classes), counts)

    def _kept(self, fingerprint: Hashable, what: Hashable, size: int, compute: Callable[[], Value]) -> Value:
        if fingerprint is None:
            return compute()
        return self.cache.get((self.calibration_key, fingerprint, what), max(size, 1), compute)


def _are_among(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of n x 3 positions are exactly one of the others."""
    if not len(others):
        return np.zeros(len(points), bool)
    return np.isin(np.ascontiguousarray(points).view("V24"), np.ascontiguousarray(others).view("V24")).ravel()
