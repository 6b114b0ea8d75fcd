"""A trained network as a method for whole scans."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from fewpoint.errors import InputError
from fewpoint.methods.interface import Context, FeatureExtractor, LabelledTile, Method, State, prefixed, section
from fewpoint.methods.networks.encoder import Blocks
from fewpoint.methods.networks.scans import BlockBatch, BlockExtractor, labelled_batches
from fewpoint.methods.networks.trained import TrainedNet, weights
from fewpoint.methods.networks.trained.heads import Classes
from fewpoint.ops.torch import one_thread
from fewpoint.spatial.blocks import BLOCK_POINTS

_SHOTS = 5


class _Shot(NamedTuple):
    """A block that stands for a class. Those with more of its points sort higher, and then the earlier ones."""

    n_points: int
    earliness: int
    looks: dict[str, Blocks]
    mask: np.ndarray


class TrainedClassifier:
    """The `Classifier` of a trained network: its own head, with the examples' best blocks as the supports."""

    def __init__(self, net: TrainedNet) -> None:
        self.net = net
        self.classes: dict[str, Classes] = {}  # by look

    @torch.no_grad()
    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        shots = _best_shots(examples, n_classes)
        # Every class needs as many shots as the others, so one that has fewer repeats them.
        turns = [np.arange(_SHOTS) % len(own) for own in shots]
        masks = [
            [torch.as_tensor(own[turn].mask, device=self.net.device) for turn in own_turns]
            for own, own_turns in zip(shots, turns, strict=True)
        ]
        for look in shots[0][0].looks:
            with one_thread():
                embedded = [self.net.embed([shot.looks[look] for shot in own]) for own in shots]
                features = [[own[turn] for turn in own_turns] for own, own_turns in zip(embedded, turns, strict=True)]
                self.classes[look] = self.net.classes(features, masks, background=False)

    @torch.no_grad()
    @one_thread()
    def predict_proba(self, batch: BlockBatch, context: Context) -> np.ndarray:
        queries = self.net.embed([batch.blocks.select([number]) for number in range(len(batch.is_row))])
        return batch.softmax(torch.stack(self.net.score(self.classes[batch.look], queries, background=False)))

    def state(self) -> dict[str, np.ndarray]:
        state = weights.arrays_of(self.net)
        for look, classes in self.classes.items():
            state |= prefixed(look, {name: tensor.cpu() for name, tensor in classes._asdict().items()})
        return state

    def restore(self, state: State, stored_names: Sequence[str], extractor: FeatureExtractor) -> None:
        for look in ("plain", *extractor.attributes):
            tensors = {name: self.net.convert(array) for name, array in section(state, look).items()}
            self.classes[look] = Classes(**tensors)


def trained_method(net: TrainedNet, seed: int) -> Method:
    if net.network.wiring != "paper":
        raise InputError("weights with the released wiring are for the benchmark, and cannot segment a scan")
    return Method(net.network, BlockExtractor(net.encoder, seed), TrainedClassifier(net))


def _best_shots(examples: Iterable[LabelledTile], n_classes: int) -> list[list[_Shot]]:
    """For each class, the blocks that hold most of its labelled points, brought to the networks' own size."""
    best: list[list[_Shot]] = [[] for _ in range(n_classes)]
    blocks = ((batch, row, labels) for batch, rows in labelled_batches(examples) for row, labels in enumerate(rows))
    for number, (batch, row, labels) in enumerate(blocks):
        drawn = np.arange(BLOCK_POINTS) % len(labels)
        looks = {look: each.select(np.s_[row : row + 1, drawn]) for look, each in batch.looks().items()}
        for code, count in zip(*np.unique(labels[labels >= 0], return_counts=True), strict=True):
            best[code] = heapq.nlargest(_SHOTS, [*best[code], _Shot(count, -number, looks, labels[drawn] == code)])
    return best
