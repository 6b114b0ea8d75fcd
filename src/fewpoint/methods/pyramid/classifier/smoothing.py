"""Averaging class scores along the edges between alike neighbours, and turning them into probabilities."""

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.graph import Graph
from fewpoint.methods.pyramid.features.shapes import NEAR
from fewpoint.ops.simd import WIDTH, aligned, exp, kernel, largest, load, maximum, splat, store, total

SHARPNESS = 8.0  # from ridge scores, which lie about 1 apart, to log odds

_CELLS_A_JOB = 16_384


def smooth_probabilities(scores: np.ndarray, graph: Graph, rounds: int) -> np.ndarray:
    """From cells x classes scores, padded to whole vectors with a large negative number. They are overwritten."""
    spare = aligned(*scores.shape)
    for rounds_left in range(rounds or 1, 0, -1):
        _round(scores, graph, rounds > 0, rounds_left == 1, spare)
        scores, spare = spare, scores
    return scores


def _round(scores: np.ndarray, graph: Graph, smooth: bool, finish: bool, out: np.ndarray) -> None:
    def average(span: slice) -> None:
        _average(scores, *graph, smooth, span.start, span.stop, finish, out)

    parallel.each(average, parallel.spans(len(scores), _CELLS_A_JOB))


@kernel
def _average(
    scores: np.ndarray,
    near: np.ndarray,
    weights: np.ndarray,
    smooth: bool,
    first: int,
    last: int,
    finish: bool,
    out: np.ndarray,
) -> None:
    """One round over some cells. The last one ends in a softmax."""
    for cell in range(first, last):
        highest = splat(-np.inf)
        for start in range(0, scores.shape[1], WIDTH):
            blend = load(scores, (cell, start))
            if smooth:
                blend *= weights[cell, 0]
                for rank in range(1, NEAR):
                    blend += load(scores, (near[cell, rank], start)) * weights[cell, rank]
            store(out, (cell, start), blend)
            highest = maximum(blend, highest)
        if finish:
            peak = largest(highest)
            odds = splat(0)
            for start in range(0, scores.shape[1], WIDTH):
                store(out, (cell, start), exp(maximum((load(out, (cell, start)) - peak) * SHARPNESS, -60)))
                odds += load(out, (cell, start))
            for start in range(0, scores.shape[1], WIDTH):
                store(out, (cell, start), load(out, (cell, start)) * (np.float32(1) / total(odds)))
