"""From examples to a model. Examples in memory and on disk take this one path."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.cloud import Cloud
from fewpoint.errors import InputError, warn
from fewpoint.io import coordinates
from fewpoint.methods.interface import LabelledTile, Method, State, shared_attributes
from fewpoint.methods.registry import Recipe
from fewpoint.model.conditions import conditions_of_example
from fewpoint.model.model import ExtractedTile, Model
from fewpoint.spatial.attributes import varying
from fewpoint.spatial.fingerprint import fingerprint
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.scan import Scan, ScanInMemory, excerpts
from fewpoint.spatial.tiles import Tile, tile_points_for

MAX_CLASSES = 256
MOST_PROFILES = 64


class Example(NamedTuple):
    """A scan in which some points have a class."""

    cloud: Cloud  # a working cloud: all of it, or a dense sample if it is on disk
    labels: np.ndarray | None = None  # if it is in memory: a code for each point, or -1
    open_on_disk: Callable[[Lattice], AbstractContextManager[Scan]] | None = None
    keep_features: Callable[[Tile, ExtractedTile], None] | None = None  # is given them, if it is worked on whole


class Census(NamedTuple):
    """What the examples' labels and coordinates are like."""

    classes: np.ndarray  # the codes, rising
    counts: np.ndarray
    units: coordinates.Units | None


def fit_model(
    recipe: Recipe, method: Method, examples: Sequence[Example], census: Census, whole_points: int, cache: Cache
) -> Model:
    """Calibrate a freshly built method on the examples, and fit it. `cache` keeps what needs no labels."""
    check_classes(census.classes)
    samples = [sample_tile(example.cloud, method) for example in examples]
    shared = shared_attributes(samples)
    fingerprints = [fingerprint(example.cloud, shared) if cache.budget else None for example in examples]
    calibration_key = repr(recipe), *fingerprints
    _calibrate(recipe, method, samples, cache, calibration_key)
    model = Model(recipe, method, *census, cache=cache, calibration_key=calibration_key)

    def open_example(example: Example, known_by: Hashable) -> AbstractContextManager[Scan]:
        if example.open_on_disk:
            return example.open_on_disk(model.lattice)
        overview = model.overview(example.cloud, known_by)
        return nullcontext(ScanInMemory(example.cloud, overview, whole_points, example.labels, known_by))

    def labelled_tiles() -> Iterator[LabelledTile]:
        for example, known_by in zip(examples, fingerprints, strict=True):
            with open_example(example, known_by) as scan:
                yield from _labelled_tiles(model, scan, tile_points_for(whole_points), example)

    method.classifier.fit(labelled_tiles(), len(census.classes))
    return model


def check_classes(codes: np.ndarray) -> None:
    if len(codes) == 0:
        raise InputError("no point is labelled: label a few points of each class")
    if len(codes) == 1:
        raise InputError(f"only class {codes[0]} is labelled: label a few points of at least two classes")
    if len(codes) > MAX_CLASSES:
        raise InputError(f"the labels hold {len(codes):,} classes, and the limit is {MAX_CLASSES}")


def sample_tile(cloud: Cloud, method: Method) -> Tile:
    """A working cloud, as an extractor is calibrated on it."""
    return Tile(cloud, varying(cloud, method.extractor.attributes), cloud.white())


def _calibrate(recipe: Recipe, method: Method, samples: Sequence[Tile], cache: Cache, key: Hashable) -> None:
    extractor = method.extractor
    for name in recipe.use:
        if name not in recipe.ignore and not all(name in sample.attributes for sample in samples):
            raise InputError(f"the field {name!r} is missing from an example, or has only one value there")

    def calibrate() -> tuple[State, tuple[str, ...]]:
        extractor.calibrate(samples)
        return extractor.state(), extractor.attributes

    extractor.restore(*cache.get(key, 1, calibrate))
    if dropped := {name for sample in samples for name in sample.attributes} - set(extractor.attributes):
        warn(f"only some of the examples have {' and '.join(sorted(dropped))}, so it is not used")


def _labelled_tiles(model: Model, scan: Scan, tile_points: int, example: Example) -> Iterator[LabelledTile]:
    """The features of one example. The model notes its profile, and any strays in it that are labelled."""
    state = conditions_of_example(scan.overview, model.attributes)
    if len(model.profiles) < MOST_PROFILES:
        model.profiles.append(model.profile(scan))
    for tile, excerpt in model.tiles_of(scan, state, excerpts(scan, tile_points, model.recipe.seed)):
        assert excerpt.votes is not None
        labelled, codes, counts = excerpt.votes
        strays = model.find_strays(tile)
        model.labelled_strays = np.concatenate([model.labelled_strays, tile.cloud.xyz[labelled[strays[labelled] > 0]]])
        extracted = model.extract(tile, excerpt.in_core, strays)
        if example.keep_features and excerpt.core is None:
            example.keep_features(tile, extracted)
        if (features := extracted.features) is not None:
            of_labelled = features._replace(row_of_point=features.row_of_point[labelled])
            yield LabelledTile(of_labelled, np.searchsorted(model.classes, codes).astype(np.int16), counts)
