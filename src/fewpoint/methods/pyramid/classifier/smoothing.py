"""Averaging class scores over segments and between alike neighbours, and turning them into probabilities."""

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.methods.pyramid.features.graph import Graph
from fewpoint.methods.pyramid.features.schema import HEIGHT_COLUMNS, SEGMENT_COLUMNS
from fewpoint.methods.pyramid.features.shapes import NEAR
from fewpoint.ops.simd import WIDTH, aligned, exp, kernel, largest, load, maximum, splat, store, total

SHARPNESS = 8.0  # from ridge scores, which lie about 1 apart, to log odds

_UNLIKE_HEIGHT = 0.7  # on the logarithmic scale of the features
_CELLS_A_JOB = 16_384


def softmax(scores: np.ndarray) -> np.ndarray:
    """The probabilities of samples x classes scores, without smoothing."""
    odds = np.exp(SHARPNESS * (scores - scores.max(axis=1, keepdims=True)))
    return odds / odds.sum(axis=1, keepdims=True)


def pool_over_segments(scores: np.ndarray, batch: PyramidBatch, share: float) -> None:
    """Move padded scores up to that share of the way to the mean of their segment's.

    A cell that stands higher or lower than its segment moves less, so that a bank does not draw a shed into the ground.
    """
    table, segment = batch.segments
    steps = batch.heights[:, HEIGHT_COLUMNS.index("terrain")] - table[:, SEGMENT_COLUMNS.index("terrain")].take(segment)
    shares = np.float32(share) / (1 + (steps / np.float32(_UNLIKE_HEIGHT)) ** 2)
    sums = aligned(len(table), scores.shape[1], zeros=True)
    _pool(scores, segment, shares, sums, np.zeros(len(table), np.float32))


def smooth_probabilities(scores: np.ndarray, graph: Graph, squares: np.ndarray, rounds: int) -> np.ndarray:
    """From cells x classes scores, padded to whole vectors with a large negative number. They are overwritten."""
    buffers = scores, aligned(*scores.shape)
    n_rounds = rounds or 1  # the softmax takes a round even so

    def smooth(cells: slice) -> None:
        for number in range(n_rounds):
            source, out = buffers[number % 2], buffers[1 - number % 2]
            _round(source, graph, cells, rounds > 0, number == n_rounds - 1, out)

    parallel.each(smooth, _closed_runs(squares))
    return buffers[n_rounds % 2]


def _closed_runs(squares: np.ndarray) -> list[slice]:
    """Runs of cells that no edge leaves, the longest first. Taken through all its rounds, one stays in the cache."""
    starts = np.unique(np.searchsorted(squares, squares[::_CELLS_A_JOB])).tolist()
    runs = sorted(map(slice, starts, [*starts[1:], len(squares)]), key=lambda run: run.start - run.stop)
    is_uneven = (runs[0].stop - runs[0].start) * parallel.thread_count() > len(squares)
    return [slice(0, len(squares))] if is_uneven else runs


def _round(scores: np.ndarray, graph: Graph, cells: slice, smooth: bool, finish: bool, out: np.ndarray) -> None:
    def average(span: slice) -> None:
        _average(scores, *graph, smooth, cells.start + span.start, cells.start + span.stop, finish, out)

    parallel.each(average, parallel.spans(cells.stop - cells.start, _CELLS_A_JOB))


@kernel
def _pool(scores: np.ndarray, segment: np.ndarray, shares: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    for cell in range(len(scores)):
        sizes[segment[cell]] += 1
        for start in range(0, scores.shape[1], WIDTH):
            store(sums, (segment[cell], start), load(sums, (segment[cell], start)) + load(scores, (cell, start)))
    for cell in range(len(scores)):
        share = shares[cell]
        pull = share / sizes[segment[cell]]
        for start in range(0, scores.shape[1], WIDTH):
            pooled = load(scores, (cell, start)) * (1 - share) + load(sums, (segment[cell], start)) * pull
            store(scores, (cell, start), pooled)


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
