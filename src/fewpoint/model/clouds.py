"""Fitting on, and predicting for, whole clouds in memory. `Segmenter` comes through here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import InputError, warn
from fewpoint.io import coordinates
from fewpoint.methods.interface import Batch, Context, Features, Method
from fewpoint.methods.pyramid.classifier import active_learning
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.methods.registry import Recipe
from fewpoint.model.conditions import Conditions, check_not_in_degrees
from fewpoint.model.fitting import Census, Example, check_classes, fit_model
from fewpoint.model.history import History, Labels
from fewpoint.model.model import Model
from fewpoint.model.prediction import Detail, Prediction
from fewpoint.ops.simd import kernel
from fewpoint.spatial.attributes import varying
from fewpoint.spatial.fingerprint import fingerprint
from fewpoint.spatial.scan import ScanInMemory, excerpts, working_cloud
from fewpoint.spatial.tiles import tile_points_for

_ROWS_AT_ONCE = 2048


def feature_cache(whole_points: int) -> Cache:
    """Room for the features of that many points, and for the smaller things that are kept with them."""
    return Cache(whole_points + whole_points // 8 + 100)


def fit(
    recipe: Recipe, clouds: Sequence[Cloud], labels: Sequence[np.ndarray], whole_points: int, cache: Cache
) -> Model:
    """Learn from clouds and their codes, which are negative for unlabelled points."""
    method = recipe.build()
    examples, units = _examples(recipe, method, clouds, labels)
    return fit_model(recipe, method, examples, _census(examples, units), whole_points, cache)


def refit(
    recipe: Recipe,
    clouds: Sequence[Cloud],
    labels: Sequence[np.ndarray],
    whole_points: int,
    cache: Cache,
    history: History,
) -> tuple[Model, History]:
    """`fit` with a warm start, which only the default method has."""
    method = recipe.build()
    if not isinstance(method.classifier, PyramidClassifier):
        return fit(recipe, clouds, labels, whole_points, cache), history
    examples, units = _examples(recipe, method, clouds, labels)
    check_classes(_census(examples, units).classes)
    prints = [fingerprint(each.cloud, varying(each.cloud, method.extractor.attributes)) for each in examples]
    keys = [(each, prints[:place].count(each)) for place, each in enumerate(prints)]

    def fit_step(codes: Labels, anchors: Cells | None) -> Model:
        so_far = [example._replace(labels=codes[key]) for key, example in zip(keys, examples, strict=True)]
        census = _census(so_far, units)
        method = recipe.build()
        assert isinstance(method.classifier, PyramidClassifier)
        if anchors is not None:
            method.classifier.earlier_anchors = anchors._replace(
                classes=np.searchsorted(census.classes, anchors.classes)
            )
        return fit_model(recipe, method, so_far, census, whole_points, cache)

    codes: Labels = {key: each.labels for key, each in zip(keys, examples, strict=True) if each.labels is not None}
    return history.refit(codes, (repr(recipe), *keys), fit_step)


def predict(
    model: Model, cloud: Cloud, whole_points: int, detail: Detail, labels: np.ndarray | None = None
) -> tuple[np.ndarray, Prediction]:
    """Each point's code, which is -1 for a stray and for a point with no position, and the whole prediction.

    A point that has a code in `labels` keeps it, and counts for the points near it.
    """
    placed, scan, state = _open(model, cloud, whole_points, labels)
    if scan is None or state is None:
        prediction = model.blank_prediction(len(cloud), detail)
    else:
        prediction = model.predict_scan(scan, state, tile_points_for(whole_points), detail)
        if scan.thinning:
            prediction = prediction.take(scan.thinning.stand_ins)
        if not placed.all():
            of_placed, prediction = prediction, model.blank_prediction(len(cloud), detail)
            prediction.put(placed, of_placed)
    codes = model.classes.astype(np.int64).take(prediction.best)
    codes[~placed | (prediction.noise > 0)] = UNLABELLED
    if labels is not None:
        labelled = np.flatnonzero(labels >= 0)
        codes[labelled] = labels[labelled]
        prediction.settle(labelled, model.numbers_of(labels[labelled]))
    return codes, prediction


def transform(model: Model, cloud: Cloud, whole_points: int) -> np.ndarray:
    """Points x `model.feature_columns`. A stray, and a point with no position, have NaN."""
    placed, scan, state = _open(model, cloud, whole_points)
    columns = np.array(list(model.feature_columns), np.uint32)
    out = np.empty((len(cloud), len(columns)), np.float32)
    has_features = np.zeros(len(cloud), bool)
    if scan is not None and state is not None:
        for features, rows, points, _ in _extracted(model, placed, scan, state, whole_points):
            by_row = np.argsort(rows)  # so that the features are read in their own order
            rows, points = rows[by_row], points[by_row]
            for span, make_batch in features.batches if features else ():
                own = slice(*np.searchsorted(rows, np.array([span.start, span.stop], rows.dtype)))
                _copy_rows(make_batch(), rows[own] - span.start, columns, out, points[own])
            has_features[points] = True
    out[~has_features] = np.nan
    if scan is not None and scan.thinning:
        out[placed] = out[_users_indices(placed, scan)[scan.thinning.stand_ins]]
    return out


def _copy_rows(batch: Batch, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, points: np.ndarray) -> None:
    def copy(span: slice) -> None:
        _scatter(np.ascontiguousarray(batch.matrix(rows[span])), columns, points[span], out)

    parallel.each(copy, parallel.spans(len(rows), _ROWS_AT_ONCE))


@kernel
def _scatter(matrix: np.ndarray, columns: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """`out[points] = matrix[:, columns]`, without the copy in between."""
    for row in range(len(points)):
        point = np.uint64(points[row])
        for column in range(len(columns)):
            out[point, column] = matrix[row, columns[column]]


def suggest(model: Model, cloud: Cloud, whole_points: int, count: int) -> np.ndarray:
    """The indices of the points around which new labels would teach the most, best first."""
    classifier = model.adviser("suggest")
    placed, scan, state = _open(model, cloud, whole_points)
    if count < 1 or scan is None or state is None:
        return np.empty(0, np.int64)
    pool = active_learning.Pool(classifier)
    for tile in _extracted(model, placed, scan, state, whole_points):
        if tile.features is not None:
            pool.add(tile.features, tile.rows, tile.points)
    return pool.pick(tile.context, count)


class _RealPoints(NamedTuple):
    """Those of a tile's core that are no strays."""

    features: Features | None  # None if there are none
    rows: np.ndarray  # in the features
    points: np.ndarray  # in the user's cloud
    context: Context


def _extracted(
    model: Model, placed: np.ndarray, scan: ScanInMemory, state: Conditions, whole_points: int
) -> Iterator[_RealPoints]:
    indices = _users_indices(placed, scan)
    for tile, excerpt in model.tiles_of(scan, state, excerpts(scan, tile_points_for(whole_points))):
        features, strays, context = model.extract(tile, excerpt.in_core)
        real = strays[excerpt.in_core] == 0
        rows = indices[:0] if features is None else features.row_of_point[excerpt.in_core][real]
        yield _RealPoints(features, rows, indices[excerpt.points][real], context)


def _users_indices(placed: np.ndarray, scan: ScanInMemory) -> np.ndarray:
    """Where each of the scan's points is in the user's cloud."""
    indices = np.flatnonzero(placed)
    return indices[scan.thinning.kept] if scan.thinning else indices


def _examples(
    recipe: Recipe, method: Method, clouds: Sequence[Cloud], labels: Sequence[np.ndarray]
) -> tuple[list[Example], coordinates.Units | None]:
    """The clouds that hold points, in the unit of the first."""
    examples: list[Example] = []
    units = None
    for cloud, codes in zip(clouds, labels, strict=True):
        units = units if examples else coordinates.units_of(cloud.crs_info)
        working, placed = working_cloud(cloud, method.extractor.attributes, recipe.up, units)
        if cloud.crs_info is None:
            check_not_in_degrees(working)
        if len(working):
            examples.append(Example(working, codes if placed.all() else codes[placed]))
    if not examples:
        raise InputError("the examples hold no points")
    return examples, units


def _census(examples: Sequence[Example], units: coordinates.Units | None) -> Census:
    given = [example.labels[example.labels >= 0] for example in examples if example.labels is not None]
    classes, counts = np.unique(np.concatenate(given), return_counts=True)
    return Census(classes, counts, units)


def _open(
    model: Model, cloud: Cloud, whole_points: int, labels: np.ndarray | None = None
) -> tuple[np.ndarray, ScanInMemory | None, Conditions | None]:
    """Which points have a position and, if any has, their scan and how it differs from the examples."""
    working, placed = working_cloud(cloud, model.attributes, model.recipe.up, model.units)
    if not len(working):
        return placed, None, None
    known_by = fingerprint(working, varying(working, model.attributes))
    overview = model.overview(working, known_by)
    model.check_unit(overview, cloud.crs_info)
    state = model.conditions(overview, known_by)
    for note in state.notes():
        warn(f"a scan {note}")
    labels = labels if labels is None or placed.all() else labels[placed]
    return placed, ScanInMemory(working, overview, whole_points, labels, known_by), state
