"""Intersection over union."""

import numpy as np


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Counts of points by true class (rows) and predicted class (columns), both numbered from 0."""
    pairs = truth.astype(np.int64) * classes + predicted
    return np.bincount(pairs, weights, minlength=classes**2).reshape(classes, classes)


def overlaps(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's intersection and union, from a confusion matrix."""
    hits = np.diagonal(matrix)
    return hits, matrix.sum(axis=0) + matrix.sum(axis=1) - hits


def iou(intersection: np.ndarray, union: np.ndarray) -> np.ndarray:
    """Intersection over union in percent, and NaN for a class that neither side has."""
    return np.where(union > 0, 100 * intersection / np.maximum(union, 1e-12), np.nan)
