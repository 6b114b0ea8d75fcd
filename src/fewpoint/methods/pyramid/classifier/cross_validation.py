"""How far to trust each class, from labelled patches that are held out in turn."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.labels import metrics
from fewpoint.methods.pyramid.classifier.classifier import RidgeClassifier
from fewpoint.methods.pyramid.classifier.ridge import fit_regression
from fewpoint.methods.pyramid.classifier.sample import Sample

_FOLDS = 4
_TOUCHING = 5  # voxels between labelled cells of one patch
_FAR_APART = 1e6


class Trust(NamedTuple):
    patches: int  # separate labelled spots of the class
    iou: float | None  # in percent, on held-out patches; None with only one, which cannot be held out


def estimate_trust(classifier: RidgeClassifier) -> list[Trust]:
    """For each class. Cells of one patch are nearly copies of each other, so only whole patches are held out."""
    sample = classifier.sample
    n_classes = sample.n_classes
    fold, n_patches = _deal_folds(sample)
    weights = classifier.weights(classifier.own_context)
    config = dataclasses.replace(classifier.config, refits=0)

    def held_out_confusion(turn: int) -> np.ndarray:
        kept = fold != turn
        rest = sample._replace(labelled=sample.labelled[kept], classes=sample.classes[kept])
        guesses = fit_regression(rest, weights, config, classifier.seed).scores(sample.labelled[~kept]).argmax(axis=1)
        return metrics.confusion(sample.classes[~kept], guesses, n_classes)

    turns = np.unique(fold[fold >= 0]).tolist()
    confusion = sum(parallel.each(held_out_confusion, turns), np.zeros((n_classes, n_classes)))
    # Each class's mistakes count by its share of the scan, as they will in the result.
    guesses = classifier.regression(classifier.own_context).scores(sample.unlabelled).argmax(axis=1)
    shares = np.bincount(guesses, minlength=n_classes) + 1
    confusion *= (shares / np.maximum(confusion.sum(axis=1), 1))[:, None]
    ious = metrics.iou(*metrics.overlaps(confusion))
    # A few patches that all come out right prove little, so one more is counted as wrong.
    return [Trust(n, float(iou) * n / (n + 1) if n > 1 else None) for n, iou in zip(n_patches, ious, strict=True)]


def _deal_folds(sample: Sample) -> tuple[np.ndarray, list[int]]:
    """Each labelled cell's fold, or -1 if its class has one patch; and each class's number of patches."""
    patch = _patches(sample)
    fold = np.full(len(patch), -1)
    n_patches = []
    for code in range(sample.n_classes):
        distinct, number = np.unique(patch[sample.classes == code], return_inverse=True)
        n_patches.append(len(distinct))
        if len(distinct) > 1:
            fold[sample.classes == code] = (number + code) % _FOLDS
    return fold, n_patches


def _patches(sample: Sample) -> np.ndarray:
    """A number for each labelled cell's patch: the cells of its class and tile that it touches, and theirs."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    class_and_tile = np.c_[sample.classes, sample.places[:, 0]] * _FAR_APART
    pairs = KDTree(np.c_[class_and_tile, sample.places[:, 1:]]).query_pairs(_TOUCHING, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(sample.classes),) * 2)
    return csgraph.connected_components(links, directed=False)[1]
