"""A trained network as a method for whole scans."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from fewpoint.errors import InputError
from fewpoint.methods.interface import Context, FeatureExtractor, LabelledTile, Method, State, prefixed, section
from fewpoint.methods.networks.encoder import Blocks
from fewpoint.methods.networks.scans import PLAIN, BlockBatch, BlockExtractor, labelled_batches
from fewpoint.methods.networks.trained import TrainedNet, weights
from fewpoint.methods.networks.trained.heads import Supports
from fewpoint.ops.torch import one_thread
from fewpoint.spatial.blocks import BLOCK_POINTS

_SHOTS = 5  # blocks that stand for each class


class _Shot(NamedTuple):
    """A block that stands for a class. Those with more of its points sort higher, and then the earlier ones."""

    n_points: int
    earliness: int
    by_colour_mode: dict[str, Blocks]
    mask: np.ndarray


class TrainedClassifier:
    """The `Classifier` of a trained network: its own head, with the examples' best blocks as the supports."""

    def __init__(self, net: TrainedNet) -> None:
        self.net = net
        self.supports: dict[str, Supports] = {}  # by colour mode

    @torch.no_grad()
    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        by_class = _best_shots(examples, n_classes)
        masks = [
            _repeated([torch.as_tensor(shot.mask, device=self.net.device) for shot in shots]) for shots in by_class
        ]
        for mode in by_class[0][0].by_colour_mode:
            with one_thread():
                features = [
                    _repeated(self.net.embed([shot.by_colour_mode[mode] for shot in shots])) for shots in by_class
                ]
                self.supports[mode] = self.net.classes(features, masks, background=False)

    @torch.no_grad()
    @one_thread()
    def predict_proba(self, batch: BlockBatch, context: Context) -> np.ndarray:
        queries = self.net.embed([batch.blocks.select([number]) for number in range(len(batch.is_row))])
        scores = self.net.score(self.supports[batch.colour_mode], queries, background=False)
        return batch.softmax(torch.stack(scores))

    def state(self) -> dict[str, np.ndarray]:
        state = weights.arrays_of(self.net)
        for mode, supports in self.supports.items():
            state |= prefixed(mode, {name: tensor.cpu() for name, tensor in supports._asdict().items()})
        return state

    def restore(self, state: State, stored_names: Sequence[str], extractor: FeatureExtractor) -> None:
        for mode in (PLAIN, *extractor.attributes):
            tensors = {name: self.net.convert(array) for name, array in section(state, mode).items()}
            self.supports[mode] = Supports(**tensors)


def trained_method(net: TrainedNet, seed: int) -> Method:
    """A network with its weights, as a method."""
    if net.network.wiring != "paper":
        raise InputError("weights with the released wiring are for the benchmark, and cannot segment a scan")
    return Method(net.network, BlockExtractor(net.encoder, seed), TrainedClassifier(net))


def _best_shots(examples: Iterable[LabelledTile], n_classes: int) -> list[list[_Shot]]:
    """For each class, the blocks that hold most of its labelled points, brought to the networks' own size."""
    best: list[list[_Shot]] = [[] for _ in range(n_classes)]
    n_blocks = 0
    for batch, labels_by_block in labelled_batches(examples):
        for block, labels in enumerate(labels_by_block):
            drawn = np.arange(BLOCK_POINTS) % len(labels)
            selection = np.s_[block : block + 1, drawn]
            by_mode = {mode: blocks.select(selection) for mode, blocks in batch.by_colour_mode().items()}
            codes, counts = np.unique(labels[labels >= 0], return_counts=True)
            for code, count in zip(codes, counts, strict=True):
                shot = _Shot(count, -n_blocks, by_mode, mask=labels[drawn] == code)
                best[code] = heapq.nlargest(_SHOTS, [*best[code], shot])
            n_blocks += 1
    return best


def _repeated(shots: list[torch.Tensor]) -> list[torch.Tensor]:
    """Every class needs as many shots as the others, so one that has fewer repeats them."""
    return [shots[number % len(shots)] for number in range(_SHOTS)]
