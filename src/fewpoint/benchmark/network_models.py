"""The training-free networks as models for episodes, and what they share with the trained ones.

The head itself is in `methods.networks.prototypes`. These classes only decide which blocks are encoded together, and
what is kept.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.benchmark.episodes import Task
from fewpoint.benchmark.sampling import Block
from fewpoint.methods.networks import prototypes as head
from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.encoder import Blocks, Encoder
from fewpoint.methods.networks.features import DecodedFeatures
from fewpoint.ops import Array, to_numpy

GPU_BATCH = 64  # episodes

_SUPPORT_SHARE = 0.2  # of the cache. A support leaves only two sums, which queries must not push out.
_FLOAT_BYTES = 4


def stacked(blocks: Sequence[Block]) -> Blocks:
    """Blocks of one size, as the encoder takes them."""
    colours = [block.rgb for block in blocks if block.rgb is not None]
    return Blocks.of(np.stack([block.xyz for block in blocks]), np.stack(colours) if colours else None)


class FreeModel:
    """A training-free network on the CPU: a block at a time, with a cache."""

    thread_safe = True

    def __init__(self, encoder: Encoder, cache_megabytes: int = 0) -> None:
        self.encoder = encoder
        self.network = encoder.network
        cache_bytes = cache_megabytes * 1_000_000
        self._supports = Cache(round(cache_bytes * _SUPPORT_SHARE))
        self._queries = Cache(cache_bytes - self._supports.budget)

    def warm_up(self, task: Task) -> None:
        """Load the kernels, and leave the cache empty."""
        FreeModel(self.encoder).predict(task)

    def predict(self, task: Task) -> list[np.ndarray]:
        return [head.episode_labels(self.network, scores) for scores in self.log_scores(task)]

    def log_scores(self, task: Task) -> list[np.ndarray]:
        """n x (1 + ways) for each query."""
        supports = zip(chain(*task.supports), chain(*task.masks), strict=True)
        sums = parallel.each(lambda support: self._sums(*support), supports)
        prototypes = head.episode_prototypes(sums, task.ways, task.shots)

        def score(query: Block) -> np.ndarray:
            return head.log_scores(self.network, self._features(query), prototypes)[0]

        return parallel.each(score, task.queries)

    def _encode(self, block: Block) -> dict[str, DecodedFeatures]:
        return self.encoder.branches(stacked([block]))

    def _sums(self, block: Block, mask: np.ndarray) -> head.ByBranch:
        def compute() -> head.ByBranch:
            return head.class_sums(self._encode(block), head.mask_membership([mask]))

        if block.key is None:
            return compute()
        n_floats = 2 * len(self.network.branches) * sum(self.network.widths)
        return self._supports.get((block.key, mask.tobytes()), len(mask) + _FLOAT_BYTES * n_floats, compute)

    def _features(self, block: Block) -> dict[str, DecodedFeatures]:
        if block.key is None:
            return self._encode(block)
        return self._queries.get(block.key, len(block.xyz) * _bytes_a_point(self.network), lambda: self._encode(block))


class BatchedModel:
    """A network that can take the blocks of many episodes together."""

    batch = GPU_BATCH

    def warm_up(self, task: Task) -> None:
        self.predict(task)

    def predict(self, task: Task) -> list[np.ndarray]:
        return next(self.predict_batch([task]))

    def predict_batch(self, tasks: Sequence[Task]) -> Iterator[list[np.ndarray]]:
        raise NotImplementedError


class BatchedFreeModel(BatchedModel):
    """A training-free network on a GPU."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.network = encoder.network

    def predict_batch(self, tasks: Sequence[Task]) -> Iterator[list[np.ndarray]]:
        on_device = [head.episode_labels(self.network, scores).short() for scores in self.log_scores(tasks)]
        # Labels are fetched only as they are read, so the caller can draw more episodes while the GPU works.
        by_query = chain.from_iterable(map(to_numpy, on_device))
        return (list(islice(by_query, len(task.queries))) for task in tasks)

    def log_scores(self, tasks: Sequence[Task]) -> list[Array]:
        """B x n x (1 + ways) for each batch of the tasks' queries, in order. Nothing here waits for the GPU."""
        supports = [block for task in tasks for way in task.supports for block in way]
        masks = [mask for task in tasks for way in task.masks for mask in way]
        queries = [query for task in tasks for query in task.queries]
        sums = [
            head.class_sums(features, self.encoder.convert(head.mask_membership(masks[span])))
            for span, features in self._encoded(supports)
        ]
        by_task = head.episode_prototypes(sums, tasks[0].ways, tasks[0].shots)
        by_query = {branch: values.repeat_interleave(len(tasks[0].queries), 0) for branch, values in by_task.items()}
        return [
            head.log_scores(self.network, features, {branch: values[span] for branch, values in by_query.items()})
            for span, features in self._encoded(queries)
        ]

    def _encoded(self, blocks: Sequence[Block]) -> Iterator[tuple[slice, dict[str, DecodedFeatures]]]:
        for span in self.encoder.batches([len(block.xyz) for block in blocks]):
            yield span, self.encoder.branches(stacked(blocks[span]))


def _bytes_a_point(network: Network) -> int:
    """The memory that a query's kept features take, for each of its points."""
    fine = network.widths[0]
    coarse = sum(network.widths[1:]) // 2  # on half the points
    stencil = 2 * network.k_up + 1
    return _FLOAT_BYTES * len(network.branches) * (fine + coarse + stencil)
