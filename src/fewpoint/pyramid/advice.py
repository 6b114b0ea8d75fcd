"""How far to trust a model, and where to label next."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fewpoint import metrics, parallel
from fewpoint.method import Piece
from fewpoint.pyramid.head import Sample, fit_head, leaders
from fewpoint.pyramid.model import Pyramid

_FOLDS = 4
_TOUCH = 5  # voxels between labelled cells of one patch
_CANDIDATES = 2000


class Trust(NamedTuple):
    patches: int  # separate labelled spots of the class
    iou: float | None  # in percent, on held-out patches; None with only one, which cannot be held out


def trust(model: Pyramid) -> list[Trust]:
    """Cells of one patch are nearly copies of each other, so only holding out whole patches tests anything."""
    sample, classes = model.sample, int(model.sample.classes.max()) + 1
    patch = _patches(sample)
    fold, counts = np.full(len(patch), -1), []
    for code in range(classes):
        distinct, number = np.unique(patch[sample.classes == code], return_inverse=True)
        counts.append(len(distinct))
        if len(distinct) > 1:
            fold[sample.classes == code] = (number + code) % _FOLDS

    def held_out(turn: int) -> np.ndarray:
        kept = fold != turn
        rest = sample._replace(labelled=sample.labelled[kept], classes=sample.classes[kept])
        head = fit_head(rest, model.emphasis(model.sources), dataclasses.replace(model.config, refits=0), model.seed)
        return metrics.confusion(sample.classes[~kept], head.scores(sample.labelled[~kept]).argmax(axis=1), classes)

    matrix = sum(parallel.each(held_out, np.unique(fold[fold >= 0]).tolist()), np.zeros((classes, classes)))
    # Each class's mistakes count by its share of the scan, as they will in the result.
    shares = np.bincount(model.head(model.sources).scores(sample.unlabelled).argmax(axis=1), minlength=classes) + 1
    scores = metrics.iou(*metrics.overlaps(matrix * (shares / np.maximum(matrix.sum(axis=1), 1))[:, None]))
    # A few patches that all come out right prove little, so one more is counted as wrong.
    return [
        Trust(count, float(score) * count / (count + 1) if count > 1 else None)
        for count, score in zip(counts, scores, strict=True)
    ]


def suggest(model: Pyramid, tiles: Iterable[tuple[Piece, np.ndarray, Any]], count: int) -> np.ndarray:
    """Points that are in doubt, unlike what is labelled, and like many others. Each pick then counts as labelled.

    `tiles` yields a piece, the numbers of its core's points, and their places in it.
    """
    rng, points, features, sizes = np.random.default_rng(model.seed), [], [], []
    for piece, numbers, inside in tiles:
        description = model.describe(piece)
        drawn = rng.choice(len(numbers), min(len(numbers), 16 * _CANDIDATES), replace=False)
        points.append(numbers[drawn])
        features.append(model.scaling(description.features(description.owner[inside][drawn])))
        sizes.append(np.full(len(drawn), len(numbers) / len(drawn)))
    scaled, mass = np.concatenate(features), np.concatenate(sizes)
    guess, lead = leaders(model.head(piece.sources).scores(scaled))
    # A rare class counts as much as a common one in the result, so its cells must count for more.
    worth = mass * np.bincount(guess, mass)[guess] ** -0.8
    chosen = rng.choice(len(worth), min(len(worth), max(_CANDIDATES, count)), replace=False, p=worth / worth.sum())
    emphasis = model.emphasis(piece.sources)
    stretch = np.sqrt(emphasis / emphasis.sum(), dtype=np.float32)
    space, doubt = scaled[chosen] * stretch, np.exp(-3 * lead[chosen])
    between = _squared_distances(space, space)
    gaps = _squared_distances(space, model.sample.labelled * stretch).min(axis=1)
    picks: list[int] = []
    for _ in range(min(count, len(chosen))):
        gains = np.maximum(gaps - between, 0) @ doubt
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        gaps = np.minimum(gaps, between[picks[-1]])
    return np.concatenate(points)[chosen[picks]]


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T, 0)


def _patches(sample: Sample) -> np.ndarray:
    """A number for each labelled cell's patch: the cells of its class and example that it touches, and theirs."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    apart = np.c_[sample.classes, sample.places[:, 0]] * 1e6
    pairs = KDTree(np.c_[apart, sample.places[:, 1:]]).query_pairs(_TOUCH, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(apart),) * 2)
    return csgraph.connected_components(links, directed=False)[1]
