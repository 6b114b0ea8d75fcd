"""Averaging class scores over segments and between alike neighbours, and turning them into probabilities."""

from collections.abc import Callable

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.features.extractor import PyramidBatch
from fewpoint.methods.pyramid.features.graph import Graph
from fewpoint.methods.pyramid.features.schema import HEIGHT_COLUMNS, SEGMENT_COLUMNS
from fewpoint.methods.pyramid.features.shapes import NEAR
from fewpoint.ops.simd import (
    AHEAD,
    WIDTH,
    aligned,
    exp,
    kernel,
    largest,
    load,
    maximum,
    prefetch,
    splat,
    store,
    store_some,
    total,
)

SHARPNESS = 8.0  # from ridge scores, which lie about 1 apart, to log odds

_UNLIKE_HEIGHT = 0.7  # on the logarithmic scale of the features
_CELLS_A_JOB = 16_384
_HEIGHT, _SEGMENT_HEIGHT = HEIGHT_COLUMNS.index("terrain"), SEGMENT_COLUMNS.index("terrain")


def softmax(scores: np.ndarray) -> np.ndarray:
    """The probabilities of samples x classes scores, without smoothing."""
    odds = np.exp(SHARPNESS * (scores - scores.max(axis=1, keepdims=True)))
    return odds / odds.sum(axis=1, keepdims=True)


def pool_over_segments(scores: np.ndarray, batch: PyramidBatch, share: float) -> None:
    """Move padded scores up to that share of the way to the mean of their segment's.

    A cell that stands higher or lower than its segment moves less, so that a bank does not draw a shed into the ground.
    """
    table, segment = batch.segments
    sums, sizes = aligned(len(table), scores.shape[1], zeros=True), np.zeros(len(table), np.float32)
    _add_scores(scores, segment, sums, sizes)
    _in_spans(_pool, slice(0, len(scores)), batch.heights, table, segment, np.float32(share), sums, sizes, scores)


def smooth_probabilities(
    scores: np.ndarray, n_classes: int, graph: Graph, squares: np.ndarray, rounds: int
) -> np.ndarray:
    """Cells x classes, from scores that are padded to whole vectors with a large negative number, and get spoilt."""
    buffers = scores, aligned(*scores.shape)
    probabilities = np.empty((len(scores), n_classes), np.float32)

    def smooth(cells: slice) -> None:
        for number in range(rounds):
            _in_spans(_average, cells, buffers[number % 2], *graph, buffers[1 - number % 2])
        _in_spans(_softmax, cells, buffers[rounds % 2], probabilities)

    parallel.each(smooth, _closed_runs(squares))
    return probabilities


def _closed_runs(squares: np.ndarray) -> list[slice]:
    """Runs of cells that no edge leaves, the longest first. Taken through all its rounds, one stays in the cache."""
    starts = np.unique(np.searchsorted(squares, squares[::_CELLS_A_JOB])).tolist()
    runs = sorted(map(slice, starts, [*starts[1:], len(squares)]), key=lambda run: run.start - run.stop)
    is_uneven = (runs[0].stop - runs[0].start) * parallel.thread_count() > len(squares)
    return [slice(0, len(squares))] if is_uneven else runs


def _in_spans(work: Callable[..., None], cells: slice, *arguments: object) -> None:
    spans = parallel.spans(cells.stop - cells.start, _CELLS_A_JOB)
    parallel.each(lambda span: work(cells.start + span.start, cells.start + span.stop, *arguments), spans)


@kernel
def _add_scores(scores: np.ndarray, segment: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    for cell in range(len(scores)):
        sizes[segment[cell]] += 1
        for start in range(0, scores.shape[1], WIDTH):
            store(sums, (segment[cell], start), load(sums, (segment[cell], start)) + load(scores, (cell, start)))


@kernel
def _pool(
    first: int,
    last: int,
    heights: np.ndarray,
    segments: np.ndarray,
    segment: np.ndarray,
    most_share: np.float32,
    sums: np.ndarray,
    sizes: np.ndarray,
    scores: np.ndarray,
) -> None:
    for cell in range(first, last):
        step = (heights[cell, _HEIGHT] - segments[segment[cell], _SEGMENT_HEIGHT]) / np.float32(_UNLIKE_HEIGHT)
        share = most_share / (np.float32(1) + step * step)
        pull = share / sizes[segment[cell]]
        for start in range(0, scores.shape[1], WIDTH):
            pooled = load(scores, (cell, start)) * (1 - share) + load(sums, (segment[cell], start)) * pull
            store(scores, (cell, start), pooled)


@kernel
def _average(first: int, last: int, scores: np.ndarray, near: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, scores.shape[1], WIDTH):
        for cell in range(np.uint32(first), np.uint32(last)):
            prefetch(scores, (cell + AHEAD, start))
            blend = load(scores, (cell, start)) * weights[cell, 0]
            for rank in range(1, NEAR):
                blend += load(scores, (np.uint32(near[cell, rank]), start)) * weights[cell, rank]
            store(out, (cell, start), blend)


@kernel
def _softmax(first: int, last: int, scores: np.ndarray, out: np.ndarray) -> None:
    n_classes = out.shape[1]
    for cell in range(first, last):
        highest = load(scores, (cell, 0))
        for start in range(WIDTH, n_classes, WIDTH):
            highest = maximum(load(scores, (cell, start)), highest)
        peak = largest(highest)
        sums = splat(0)
        for start in range(0, n_classes, WIDTH):
            odds = exp(maximum((load(scores, (cell, start)) - peak) * SHARPNESS, -60))
            store(scores, (cell, start), odds)
            sums += odds
        share = np.float32(1) / total(sums)
        for start in range(0, n_classes, WIDTH):
            store_some(out, (cell, start), n_classes - start, load(scores, (cell, start)) * share)
