"""A trained network as a model for episodes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from fewpoint.benchmark.episodes import Task
from fewpoint.benchmark.models import GPU_BATCH, BatchedModel, stacked
from fewpoint.errors import InputError
from fewpoint.methods.networks.trained import TrainedNet
from fewpoint.ops import to_numpy
from fewpoint.ops.torch import one_thread


class TrainedModel(BatchedModel):
    def __init__(self, net: TrainedNet, trained_on: Sequence[str] = (), wiring: str | None = None) -> None:
        self.net, self.trained_on = net, trained_on
        self.thread_safe, self.batch = (True, 1) if net.device == "cpu" else (False, GPU_BATCH)
        if wiring not in (None, "paper", "released") or (wiring == "released" and net.network.head == "residual"):
            raise InputError(f"this network has no wiring {wiring!r}; the attention heads have paper and released")
        if wiring:
            net.head.wiring = wiring

    def predict_batch(self, tasks: Sequence[Task]) -> Iterator[list[np.ndarray]]:
        return ([to_numpy(each.argmax(-1)) for each in scores] for scores in self.scores(tasks))

    @torch.no_grad()
    def scores(self, tasks: Sequence[Task]) -> list[list[torch.Tensor]]:
        blocks = [stacked([block]) for task in tasks for row in (*task.supports, task.queries) for block in row]
        with one_thread():
            features, answers = iter(self.net.embed(blocks)), []
            for task in tasks:
                *supports, queries = ([next(features) for _ in row] for row in (*task.supports, task.queries))
                answers.append(self.net.answer(supports, task.masks, queries))
        return answers
