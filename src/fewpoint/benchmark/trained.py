"""A trained network as a model for episodes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from fewpoint.benchmark.episodes import Task
from fewpoint.benchmark.network_models import GPU_BATCH, BatchedModel, stacked
from fewpoint.errors import InputError
from fewpoint.methods.networks.trained import TrainedNet
from fewpoint.ops import to_numpy
from fewpoint.ops.torch import one_thread


class TrainedModel(BatchedModel):
    """Runs episodes on threads on the CPU, and in batches on any other device."""

    def __init__(self, net: TrainedNet, trained_on: Sequence[str] = (), wiring: str | None = None) -> None:
        self.net = net
        self.trained_on = trained_on
        self.thread_safe = net.device == "cpu"
        self.batch = 1 if self.thread_safe else GPU_BATCH
        if wiring not in (None, "paper", "released") or (wiring == "released" and not net.network.has_attention):
            raise InputError(f"this network has no wiring {wiring!r}; the attention heads have paper and released")
        if wiring and net.network.has_attention:
            net.head.wiring = wiring

    def predict_batch(self, tasks: Sequence[Task]) -> Iterator[list[np.ndarray]]:
        return ([to_numpy(each.argmax(-1)) for each in scores] for scores in self.scores(tasks))

    @torch.no_grad()
    def scores(self, tasks: Sequence[Task]) -> list[list[torch.Tensor]]:
        """For each task, each query's n x (1 + ways) scores."""
        blocks = [stacked([block]) for task in tasks for row in (*task.supports, task.queries) for block in row]
        with one_thread():
            features = iter(self.net.embed(blocks))
            answers = []
            for task in tasks:
                supports = [[next(features) for _ in way] for way in task.supports]
                queries = [next(features) for _ in task.queries]
                answers.append(self.net.answer(supports, task.masks, queries))
        return answers
