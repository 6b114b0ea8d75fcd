"""A trained network as a method for whole scans."""

import heapq
from collections.abc import Iterable, Mapping

import numpy as np
import torch

from fewpoint.columns import BLOCK_POINTS
from fewpoint.errors import InputError
from fewpoint.method import Lesson, prefixed, section
from fewpoint.networks.encoder import Blocks
from fewpoint.networks.scans import BlockwiseNetwork
from fewpoint.networks.trained import TrainedNet, weights
from fewpoint.networks.trained.heads import Classes
from fewpoint.ops.torch import one_thread

_SHOTS = 5


class TrainedOnScans(BlockwiseNetwork):
    def __init__(self, net: TrainedNet, seed: int) -> None:
        if net.network.wiring != "paper":
            raise InputError("weights with the released wiring are for the benchmark, and cannot segment a scan")
        super().__init__(net.network, seed, net.device)
        self.net, self.encoder = net, net.encoder

    @torch.no_grad()
    def fit(self, lessons: Iterable[Lesson], classes: int) -> None:
        """A class's shots are the blocks, up to five, that hold most of its labelled points."""
        best: list[list[tuple[int, int, dict[str, Blocks], np.ndarray]]] = [[] for _ in range(classes)]
        batches = self.labelled_blocks(lessons)
        singles = ((blocks, row, labels) for blocks, rows in batches for row, labels in enumerate(rows))
        for number, (blocks, row, labels) in enumerate(singles):
            drawn = np.arange(BLOCK_POINTS) % len(labels)
            full = {look: each.select(np.s_[row : row + 1, drawn]) for look, each in blocks.items()}
            for code, count in zip(*np.unique(labels[labels >= 0], return_counts=True), strict=True):
                best[code] = heapq.nlargest(_SHOTS, [*best[code], (count, -number, full, labels[drawn] == code)])
        self.classes = {}
        for look in self.looks:
            with one_thread():
                own = [self.net.embed([shot[2][look] for shot in shots]) for shots in best]
                # Every class needs as many shots as the others, so one that has fewer repeats them.
                features = [[each[i % len(each)] for i in range(_SHOTS)] for each in own]
                masks = [
                    [torch.as_tensor(shots[i % len(shots)][3], device=self.device) for i in range(_SHOTS)]
                    for shots in best
                ]
                self.classes[look] = self.net.classes(features, masks, background=False)

    @torch.no_grad()
    @one_thread()
    def score(self, blocks: Blocks, look: str) -> torch.Tensor:
        single = [blocks.select([number]) for number in range(len(blocks.xyz))]
        return torch.stack(self.net.score(self.classes[look], self.net.embed(single), background=False))

    def state(self) -> dict[str, np.ndarray]:
        state = {"side": np.array(self.side)} | weights.arrays_of(self.net)
        for look, classes in self.classes.items():
            state |= prefixed(look, {name: tensor.cpu() for name, tensor in classes._asdict().items()})
        return state

    def restore(self, state: Mapping[str, np.ndarray], sources: tuple[str, ...]) -> None:
        self.sources, self.side = sources, float(state["side"])
        self.classes = {
            look: Classes(**{name: self.net.convert(array) for name, array in section(state, look).items()})
            for look in self.looks
        }
