"""Averaging class scores along the edges between alike neighbours, and turning them into probabilities."""

from typing import NamedTuple

import numpy as np

from fewpoint import parallel
from fewpoint.ops.simd import WIDTH, aligned, exp, kernel, largest, load, maximum, splat, store, total
from fewpoint.pyramid import shapes
from fewpoint.pyramid.shapes import NEAR

SHARPNESS = 8.0  # from ridge scores, which lie about 1 apart, to log odds

_CELLS_A_JOB = 16384
# The difference in a feature that makes two neighbours unlike.
_UNLIKE = {
    "scatter": 0.3,
    "flatness": 0.4,
    "light": 0.1,
    "redness": 0.1,
    "yellowness": 0.1,
    "passed": 0.5,
    "height": 0.5,
}


class Graph(NamedTuple):
    near: np.ndarray  # cells x neighbours, the cell itself first
    weights: np.ndarray  # summing to 1


def weigh(near: np.ndarray, stacks: np.ndarray, first: int, cell_shapes: np.ndarray, heights: np.ndarray) -> Graph:
    """For the cells from `first` on; `near` is renumbered from there in place. No edge leaves a stack of blocks."""
    graph = Graph(near, np.empty(near.shape, np.float32))
    gains = np.array([1 / _UNLIKE.get(name, np.inf) for name in shapes.COLUMNS], np.float32)
    inputs = stacks, first, cell_shapes, heights[:, 0] / np.float32(_UNLIKE["height"]), gains
    parallel.each(lambda span: _weigh(*inputs, span.start, span.stop, *graph), parallel.spans(len(near), _CELLS_A_JOB))
    return graph


def probabilities(scores: np.ndarray, graph: Graph, rounds: int) -> np.ndarray:
    """From cells x classes scores, padded to whole vectors with a large negative number. They are overwritten."""
    spare, spans = aligned(*scores.shape), parallel.spans(len(scores), _CELLS_A_JOB)
    for left in range(rounds or 1, 0, -1):
        jobs = [(scores, *graph, rounds > 0, span.start, span.stop, left == 1, spare) for span in spans]
        parallel.each(lambda job: _average(*job), jobs)
        scores, spare = spare, scores
    return scores


@kernel
def _weigh(
    stacks: np.ndarray,
    first: int,
    cell_shapes: np.ndarray,
    heights: np.ndarray,
    gains: np.ndarray,
    start: int,
    stop: int,
    near: np.ndarray,
    weights: np.ndarray,
) -> None:
    one = np.float32(1)
    for cell in range(start, stop):
        own, mass = load(cell_shapes, (cell, 0)), one
        for rank in range(1, NEAR):
            linked = stacks[np.uint32(near[cell, rank])] == stacks[first + cell]
            near[cell, rank] = other = np.uint32(near[cell, rank] - first if linked else cell)
            change = (load(cell_shapes, (other, 0)) - own) * load(gains, 0)
            step = heights[other] - heights[cell]
            unlike = one + total(change * change) + step * step
            weights[cell, rank] = np.float32(linked) / (unlike * unlike)
            mass += weights[cell, rank]
        near[cell, 0], weights[cell, 0] = cell, one
        for rank in range(NEAR):
            weights[cell, rank] *= one / mass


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
            peak, odds = largest(highest), splat(0)
            for start in range(0, scores.shape[1], WIDTH):
                store(out, (cell, start), exp(maximum((load(out, (cell, start)) - peak) * SHARPNESS, -60)))
                odds += load(out, (cell, start))
            for start in range(0, scores.shape[1], WIDTH):
                store(out, (cell, start), load(out, (cell, start)) * (np.float32(1) / total(odds)))
