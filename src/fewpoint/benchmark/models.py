"""fewpoint's own methods, as models for episodes."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint._utils.settings import configured
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Block, Task
from fewpoint.benchmark.evaluation import Model
from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io.files import PathLike
from fewpoint.methods import interface
from fewpoint.methods.networks.config import PRESETS, Network
from fewpoint.methods.networks.encoder import Blocks, Encoder, open_encoder
from fewpoint.methods.networks.features import Features
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.prototypes import class_sums, episode_prototypes, log_scores, with_floor
from fewpoint.methods.pyramid.classifier.classifier import RidgeClassifier
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.extractor import PyramidExtractor
from fewpoint.methods.registry import DEFAULT_METHOD, check_method, load_weights
from fewpoint.ops import Array, to_numpy
from fewpoint.spatial.attributes import varying
from fewpoint.spatial.tiles import Tile

CACHE_MEGABYTES = 2000
GPU_BATCH = 64  # episodes

_ON_SCANNET = {name: {"levels": 2, "beta": 20} for name in ("seg-nn", "taylorseg-nn")}
# An episode's supports are other objects than its queries, so their colours and their class shares do not carry over.
_PYRAMID_IN_EPISODES = {"emphasis": "objects", "priors": False, "refits": 0, "waves": 1024}


def load_model(
    method: str,
    data: Dataset | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    weights: PathLike | None = None,
    wiring: str | None = None,
    device: str = "cpu",
    cache_megabytes: int = CACHE_MEGABYTES,
) -> Model:
    """A method by name, set up as its paper has it for `data`. `package.module:name` calls that with the settings."""
    settings = dict(settings or {})
    if ":" in method:
        try:
            factory = pkgutil.resolve_name(method)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot load the model {method}: {error}") from error
        return factory(**settings)
    check_method(method, weights, settings, device)
    if weights is not None:
        from fewpoint.benchmark.trained import TrainedModel

        return TrainedModel(*load_weights(weights, method, device), wiring)
    if wiring:
        raise InputError(f"{method} has no trained head, and so no wiring")
    if method == DEFAULT_METHOD:
        return PyramidModel(_PYRAMID_IN_EPISODES | settings, seed)
    tuned = _ON_SCANNET.get(method, {}) if data and data.spec.name == "scannet" else {}
    network = configured(PRESETS[method], {**tuned, **settings})
    encoder = open_encoder(network, draw(network, seed), device)
    return FreeModel(encoder, cache_megabytes) if device == "cpu" else BatchedFreeModel(encoder)


def stacked(blocks: Sequence[Block]) -> Blocks:
    colours = [block.rgb for block in blocks if block.rgb is not None]
    return Blocks.of(np.stack([block.xyz for block in blocks]), np.stack(colours) if colours else None)


def _in_and_out(masks: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([~np.array(masks), np.array(masks)], axis=-1).astype(np.float32)


class FreeModel:
    """A training-free network on the CPU: a block at a time, with a cache."""

    thread_safe = True

    def __init__(self, encoder: Encoder, cache_megabytes: int = 0) -> None:
        self.encoder, self.network = encoder, encoder.network
        # A support leaves only two sums, so those get a share of their own that queries cannot push out.
        self._supports, self._queries = Cache(cache_megabytes * 200_000), Cache(cache_megabytes * 800_000)

    def warm_up(self, task: Task) -> None:
        FreeModel(self.encoder).predict(task)

    def predict(self, task: Task) -> list[np.ndarray]:
        return [with_floor(self.network, scores).argmax(axis=-1) for scores in self.log_scores(task)]

    def log_scores(self, task: Task) -> list[np.ndarray]:
        pairs = [pair for way in zip(task.supports, task.masks, strict=True) for pair in zip(*way, strict=True)]
        sums = np.stack(parallel.each(lambda pair: self._sums(*pair), pairs), axis=1)
        by_way = sums.reshape(len(sums), len(task.supports), -1, *sums.shape[2:])
        prototypes = {
            branch: episode_prototypes(each) for branch, each in zip(self.network.branches, by_way, strict=True)
        }
        return parallel.each(lambda query: log_scores(self.network, self._features(query), prototypes)[0], task.queries)

    def _encode(self, block: Block) -> dict[str, Features]:
        return self.encoder.branches(stacked([block]))

    def _sums(self, block: Block, mask: np.ndarray) -> np.ndarray:
        def compute() -> np.ndarray:
            return np.concatenate(
                [class_sums(f, branch, _in_and_out([mask])) for branch, f in self._encode(block).items()]
            )

        size = len(mask) + 8 * len(self.network.branches) * sum(self.network.widths)
        return compute() if block.key is None else self._supports.get((block.key, mask.tobytes()), size, compute)

    def _features(self, block: Block) -> dict[str, Features]:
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
        self.encoder, self.network = encoder, encoder.network

    def predict_batch(self, tasks: Sequence[Task]) -> Iterator[list[np.ndarray]]:
        runs = [with_floor(self.network, scores).argmax(-1).short() for scores in self.log_scores(tasks)]
        labels = (query for run in runs for query in to_numpy(run))
        return (list(islice(labels, len(task.queries))) for task in tasks)

    def log_scores(self, tasks: Sequence[Task]) -> list[Array]:
        """For all the tasks' queries in turn, in runs. Nothing here waits for the GPU."""
        import torch

        ways = len(tasks[0].supports)
        supports = [block for task in tasks for way in task.supports for block in way]
        masks = [mask for task in tasks for way in task.masks for mask in way]
        sums: dict[str, list[Array]] = {branch: [] for branch in self.network.branches}
        for span, features in self._encoded(supports):
            membership = self.encoder.convert(_in_and_out(masks[span]))
            for branch, each in features.items():
                sums[branch].append(class_sums(each, branch, membership))
        prototypes = {
            branch: episode_prototypes(torch.cat(parts).unflatten(0, (len(tasks), ways, -1))).repeat_interleave(ways, 0)
            for branch, parts in sums.items()
        }
        return [
            log_scores(self.network, features, {branch: each[span] for branch, each in prototypes.items()})
            for span, features in self._encoded([query for task in tasks for query in task.queries])
        ]

    def _encoded(self, blocks: Sequence[Block]) -> Iterator[tuple[slice, dict[str, Features]]]:
        for span in self.encoder.batches([len(block.xyz) for block in blocks]):
            yield span, self.encoder.branches(stacked(blocks[span]))


class PyramidModel:
    """Each episode's supports are the examples of a new model, with the background as one more class.

    Blocks are clean and all alike in density, and their colours differ by design. So nothing is set aside or matched.
    """

    thread_safe = True

    def __init__(self, settings: Mapping[str, object], seed: int) -> None:
        self.config = configured(PyramidConfig(), settings)
        self.counts_dabs = "dabs" not in settings
        self.seed = seed

    def warm_up(self, task: Task) -> None:
        self.predict(task)

    def predict(self, task: Task) -> list[np.ndarray]:
        labels = [mask * (way + 1) for way, masks in enumerate(task.masks) for mask in masks]
        classes = np.unique(np.concatenate(labels))
        if len(classes) == 1:
            return [np.full(len(query.xyz), classes[0]) for query in task.queries]
        config = replace(self.config, dabs=len(task.supports[0])) if self.counts_dabs else self.config
        extractor, classifier = PyramidExtractor(), RidgeClassifier(config, self.seed)

        def features_of(tile: Tile) -> interface.Features:
            shared = tuple(name for name in tile.attributes if name in extractor.attributes)
            return extractor.extract_features(tile._replace(attributes=shared))

        def label(query: Block) -> np.ndarray:
            features = features_of(_as_tile(query))
            ((_, make_batch),) = features.batches
            probabilities = classifier.predict_proba(make_batch(), interface.Context(features.attributes))
            return classes[probabilities.argmax(axis=1)[features.row_of_point]]

        supports = [_as_tile(block) for way in task.supports for block in way]
        with parallel.threads():
            extractor.calibrate(supports)
            numbers = (np.searchsorted(classes, each) for each in labels)
            classifier.fit(map(interface.LabelledTile, map(features_of, supports), numbers), len(classes))
            return [label(query) for query in task.queries]


def _as_tile(block: Block) -> Tile:
    cloud = Cloud(block.xyz, block.rgb)
    return Tile(cloud, varying(cloud, ["colour"]), cloud.white())


def _bytes_a_point(network: Network) -> int:
    """Of a block's kept features: level 0, the rest on half the points, and the stencil."""
    return 4 * len(network.branches) * (network.widths[0] + sum(network.widths[1:]) // 2 + 2 * network.k_up + 1)
