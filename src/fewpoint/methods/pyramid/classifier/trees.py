"""Extremely randomised trees, after Geurts, Ernst and Wehenkel. They draw the sharp lines that waves cannot."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.methods.pyramid.classifier.fourier import Scaling, deal_features, gather_columns
from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.methods.pyramid.features.extractor import Table
from fewpoint.ops.simd import (
    WIDTH,
    aligned,
    allocating_kernel,
    bits,
    from_bits,
    inline,
    kernel,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)

_COLUMNS = 320  # drawn from the features by their weights. Each split tries sixteen that lie side by side.
_LEAST_RANGE = 1e-3  # of a column that can be split
_RANDOM_NUMBERS = 4096
_TREES_A_JOB = 8
_CELLS_A_JOB = 8192
_VECTORS = 4
_GROUP = _VECTORS * WIDTH  # cells that go down the trees together: the bits of an int64


class Blend(NamedTuple):
    bias: np.ndarray  # of each class. The scores hold it already, and the votes get it too.
    share: float  # of the votes
    sure_lead: float  # a cell whose best class leads by this much keeps its scores


class Trees(NamedTuple):
    """The nodes of all the trees. A leaf is its own child, and has a threshold that nothing passes."""

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # for a value up to the threshold. The next node is for one above.
    classes: np.ndarray  # that most of the node's cells have

    @classmethod
    def grow(
        cls, cells: Cells, n_classes: int, feature_weights: np.ndarray, n_trees: int, depth: int, seed: int
    ) -> "Trees":
        rng = np.random.default_rng(seed)
        feature_of_column = deal_features(rng, _COLUMNS, np.sqrt(feature_weights))
        columns = np.take(cells.features, feature_of_column, axis=1, out=aligned(len(cells.classes), _COLUMNS))
        most_nodes = min(2 * len(columns), 2 << depth)

        def grow_some(span: slice) -> list[list[np.ndarray]]:
            grown = []
            for number in range(span.start, span.stop):
                nodes = [np.zeros(most_nodes, kind) for kind in (np.uint32, np.float32, np.uint32, np.uint8)]
                sums = aligned(n_classes + 1, WIDTH)
                chances = np.random.default_rng([seed, number]).random(_RANDOM_NUMBERS, np.float32)
                count = _grow(columns, cells.classes, cells.weights, depth, chances, sums, *nodes)
                grown.append([each[:count] for each in nodes])
            return grown

        trees = [tree for some in parallel.each(grow_some, parallel.spans(n_trees, _TREES_A_JOB)) for tree in some]
        sizes = [len(tree[0]) for tree in trees]
        roots = (np.cumsum(sizes) - sizes).astype(np.uint32)
        split_columns, thresholds, children, classes = map(np.concatenate, zip(*trees, strict=True))
        features = feature_of_column[split_columns].astype(np.uint32)
        return cls(roots, features, thresholds, children + np.repeat(roots, sizes), classes)

    def blend_into(self, scores: np.ndarray, tables: Sequence[Table], scaling: Scaling, blend: Blend) -> None:
        """Mix the trees' votes into cells x classes scores, where those are in doubt."""
        values, rows_of_cells = zip(*tables, strict=True)
        weights = blend.bias, np.float32(blend.share), np.float32(blend.sure_lead)
        shared: tuple[Any, ...] = values, rows_of_cells, *scaling, tuple(self), *weights

        def blend_span(span: slice) -> None:
            cells = np.empty(_GROUP, np.uint32)
            queue = np.empty((len(self.features) + 2, 3), np.int64)
            reached = np.empty((len(self.roots), len(blend.bias)), np.int64)
            columns, votes = aligned(_VECTORS, len(scaling.mean), WIDTH), aligned(len(blend.bias), _GROUP)
            arguments: tuple[Any, ...] = *shared, cells, queue, reached, columns, votes, scores
            _blend(span.start, span.stop, *arguments)

        parallel.each(blend_span, parallel.spans(len(scores), _CELLS_A_JOB))


@allocating_kernel
def _grow(
    columns: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    most_depth: int,
    chances: np.ndarray,
    sums: np.ndarray,
    split_columns: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    leaders: np.ndarray,
) -> int:
    """Grow one tree, level by level, and return its number of nodes. Each node owns a run of `order`."""
    order = np.arange(len(classes))
    runs = np.zeros((len(children), 3), np.int64)  # first, last and depth
    runs[0, 1] = len(order)
    class_weights = np.empty(len(sums) - 1, np.float32)
    n_nodes = 1
    node = 0
    while node < n_nodes:
        first, last, depth = runs[node, 0], runs[node, 1], runs[node, 2]
        class_weights[:] = 0
        for cell in order[first:last]:
            class_weights[classes[cell]] += weights[cell]
        leaders[node], n_present = _leader(class_weights)
        thresholds[node] = np.inf
        children[node] = node
        if depth < most_depth and n_present > 1:
            luck = node * (WIDTH + 1) % (len(chances) - WIDTH - 1)
            start = int(chances[luck + WIDTH] * (columns.shape[1] - WIDTH))
            lane = _best_split(columns, classes, weights, order[first:last], start, chances[luck:], class_weights, sums)
            if lane >= 0:
                split_columns[node] = start + lane
                thresholds[node] = sums[-1, lane]
                children[node] = n_nodes
                middle = first + _part(order[first:last], columns[:, start + lane], thresholds[node])
                runs[n_nodes] = first, middle, depth + 1
                runs[n_nodes + 1] = middle, last, depth + 1
                n_nodes += 2
        node += 1
    return n_nodes


@inline
def _leader(class_weights: np.ndarray) -> tuple[int, int]:
    """The heaviest class, and how many have any weight. Numba's `argmax` would have it import SciPy at every start."""
    leader = n_present = 0
    for code in range(len(class_weights)):
        leader = code if class_weights[code] > class_weights[leader] else leader
        n_present += class_weights[code] > 0
    return leader, n_present


@inline
def _best_split(
    columns: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    start: int,
    chances: np.ndarray,
    class_weights: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Try a random threshold in each of sixteen columns. Returns the lane with the least Gini impurity, or -1.

    The thresholds are left in the last row of `sums`.
    """
    low = high = load(columns, (cells[0], start))
    for cell in cells:
        low = minimum(load(columns, (cell, start)), low)
        high = maximum(load(columns, (cell, start)), high)
    threshold = low + (high - low) * (0.001 + 0.998 * load(chances, 0))
    sums[:] = 0
    store(sums, (len(class_weights), 0), threshold)
    for cell in cells:
        weight = where(load(columns, (cell, start)) > threshold, 0.0, weights[cell])
        store(sums, (classes[cell], 0), load(sums, (classes[cell], 0)) + weight)

    left = right = left_squares = right_squares = splat(0)
    for code in range(len(class_weights)):
        on_left = load(sums, (code, 0))
        on_right = class_weights[code] - on_left
        left, left_squares = left + on_left, left_squares + on_left * on_left
        right, right_squares = right + on_right, right_squares + on_right * on_right
    purity = left_squares / maximum(left, 1e-9) + right_squares / maximum(right, 1e-9)
    purity = where(high - low > _LEAST_RANGE, purity, -1.0)
    best = largest(purity)
    return lowest_bit(~bits(purity < best)) if best >= 0 else -1


@inline
def _part(cells: np.ndarray, values: np.ndarray, threshold: float) -> int:
    """Move the cells whose value is up to the threshold to the front, and return their number."""
    count = 0
    for place in range(len(cells)):
        cell = cells[place]
        cells[place] = cells[count]
        cells[count] = cell
        count += values[cell] <= threshold
    return count


@kernel
def _blend(
    first: int,
    last: int,
    tables: tuple[np.ndarray, ...],
    rows_of_cells: tuple[np.ndarray, ...],
    mean: np.ndarray,
    gain: np.ndarray,
    nodes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    bias: np.ndarray,
    share: np.float32,
    sure: np.float32,
    cells: np.ndarray,
    queue: np.ndarray,
    reached: np.ndarray,
    columns: np.ndarray,
    votes: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Takes the doubtful cells a group at a time."""
    n_classes, n_trees = len(bias), len(nodes[0])
    count = 0
    for cell in range(first, last):
        best = second = np.float32(-np.inf)
        for code in range(n_classes):
            second = max(second, min(best, scores[cell, code]))
            best = max(best, scores[cell, code])
        cells[count] = cell
        count += int(best - second < sure)
        if count < _GROUP and (cell < last - 1 or count == 0):
            continue
        cells[count:] = cells[0]
        gather_columns(tables, rows_of_cells, cells, mean, gain, columns)
        _descend(columns, nodes, queue, reached)
        _count_votes(reached, votes)
        for place in range(count):
            for code in range(n_classes):
                own = scores[cells[place], code] - bias[code] + np.float32(1 / n_classes)
                scores[cells[place], code] += share * (votes[code, place] / np.float32(n_trees) - own)
        count = 0


@inline
def _descend(columns: np.ndarray, nodes: tuple[np.ndarray, ...], queue: np.ndarray, reached: np.ndarray) -> None:
    """Send a group down all the trees, as a mask with a bit for each cell. Neighbours mostly go one way, so they
    visit few nodes between them. `reached` gets the cells to which each tree gives each class."""
    roots, features, thresholds, children, classes = nodes
    reached[:] = 0
    for number in range(len(roots)):
        queue[number, 0], queue[number, 1], queue[number, 2] = roots[number], -1, number
    visited, queued = np.uint64(0), np.uint64(len(roots))
    while visited < queued:  # with no other branch, since none could be predicted
        node, here, tree = np.uint32(queue[visited, 0]), queue[visited, 1], np.uint32(queue[visited, 2])
        visited += np.uint64(1)
        above = 0
        for vector in range(_VECTORS):
            above |= bits(load(columns, (vector, features[node], 0)) > thresholds[node]) << vector * WIDTH
        at_leaf = here if children[node] == node else 0
        reached[tree, classes[node]] |= at_leaf
        for side, going in enumerate((here & ~above & ~at_leaf, here & above)):
            queue[queued, 0], queue[queued, 1], queue[queued, 2] = children[node] + side, going, tree
            queued += np.uint64(going != 0)


@inline
def _count_votes(reached: np.ndarray, votes: np.ndarray) -> None:
    for code in range(reached.shape[1]):
        for vector in range(_VECTORS):
            count = splat(0)
            for tree in range(len(reached)):
                count += where(from_bits(reached[tree, code] >> vector * WIDTH), 1, 0)
            store(votes, (code, vector * WIDTH), count)
