"""Unlabelled cells as weak labels: for self-training within a fit, and as anchors from one fit to the next."""

import numpy as np

from fewpoint.methods.pyramid.classifier.ridge import leaders
from fewpoint.methods.pyramid.classifier.sample import Cells

_CELLS = 400
# Classes get almost equal numbers of cells, but not one that so few resemble that they are likely mistakes.
_RARE_SHARE, _BALANCE = 0.02, 0.85
_CENTRING = 0.6  # how much of a class's mean score is taken off, so that one class cannot swallow the rest
_SELF_TRAINING_LEAD, _ANCHOR_LEAD = 0.15, 0.3  # by which a guess must lead to count


def self_training_cells(unlabelled: np.ndarray, scores: np.ndarray, total_weight: float) -> Cells:
    """Cells with their present guesses, weighted by how sure those are."""
    guess, lead = leaders(scores - _CENTRING * scores.mean(axis=0))
    rows = _balanced_choice(guess, lead > _SELF_TRAINING_LEAD)
    weights = total_weight * lead[rows] / lead[rows].sum()
    return Cells(unlabelled[rows], guess[rows], weights.astype(np.float32))


def anchor_cells(unlabelled: np.ndarray, scores: np.ndarray, total_weight: float) -> Cells:
    """Cells that a fit is sure of. They hold the next fit steady wherever no new label speaks against them."""
    guess, lead = leaders(scores)
    rows = _balanced_choice(guess, lead > _ANCHOR_LEAD)
    return Cells(unlabelled[rows], guess[rows], np.full(len(rows), total_weight / _CELLS, np.float32))


def _balanced_choice(guess: np.ndarray, is_sure: np.ndarray) -> np.ndarray:
    """The cells are in the order of their random keys, so a cell's place serves as its lot."""
    rows = np.flatnonzero(is_sure)
    share = np.bincount(guess[rows])[guess[rows]] / max(len(rows), 1)
    lots = (rows + 1) * (share + _RARE_SHARE) ** _BALANCE
    return rows[np.argsort(lots, kind="stable")[:_CELLS]]
