"""What pre-training and episodic training share: the held-back blocks, the optimiser's step, and its state."""

import dataclasses
import hashlib
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from fewpoint._utils import parallel
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Setup
from fewpoint.errors import InputError
from fewpoint.io import archive
from fewpoint.methods.interface import prefixed, section
from fewpoint.methods.networks.trained import weights

_HELD_BACK = 6  # one block in so many is kept out of training, to pick the checkpoint
_SEED_STRIDE = 1_000_003  # between the dropout seeds of two runs


class Learner(ABC):
    """A step's randomness comes from the seed and its number, so a resumed run equals a whole one."""

    net: Any
    optimiser: torch.optim.Optimizer  # each of its groups has a `share` of the rate
    classes: list[int]  # that it learns
    usual_steps: int  # of the papers' run
    steps_to_halve_rate: int

    def __init__(self, data: Dataset, method: str, setup: Setup, rate: float) -> None:
        if setup.protocol == "dense":
            raise InputError("training needs blocks of one size: use the protocol fair or published")
        if not 0 < rate < math.inf:
            raise InputError(f"the learning rate must be above 0, not {rate}")
        self.data = data
        self.method = method
        self.setup = setup
        self.rate = rate
        is_held_back = np.random.default_rng(setup.seed).permutation(len(data.paths)) % _HELD_BACK == 0
        pools = {code: data.blocks_of[code] for code in data.training_classes(setup.fold)}
        self.pools = {code: blocks[~is_held_back[blocks]] for code, blocks in pools.items()}
        self.held_back = {code: blocks[is_held_back[blocks]] for code, blocks in pools.items()}
        torch.manual_seed(setup.seed)

    def prepare(self) -> None:  # noqa: B027
        """Measure what is not learned, before the first step."""

    def step(self, step: int) -> float:
        """Learn from one batch, and return its loss. If that is not finite, the weights are left as they were."""
        torch.manual_seed(self.setup.seed * _SEED_STRIDE + step)
        for group in self.optimiser.param_groups:
            group["lr"] = group["share"] * self.rate * 0.5 ** (step // self.steps_to_halve_rate)
        self.net.train()
        with parallel.threads():
            loss = self._loss(step)
            if loss.isfinite():
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
        return loss.item()

    @abstractmethod
    def held_back_score(self) -> float:
        """The mIoU of the training classes, on blocks that training never sees."""

    def identity(self) -> archive.Header:
        """All that the result depends on, but the number of steps."""
        blocks = hashlib.sha256(repr([(path.name, path.stat().st_size) for path in self.data.paths]).encode())
        blocks.update(b"".join(pool.tobytes() for pool in self.pools.values()))
        run = dataclasses.asdict(self.setup) | {
            "dataset": self.data.spec.name,
            "blocks": blocks.hexdigest()[:16],
            "rate": self.rate,
        }
        names = [self.data.spec.classes[code] for code in self.classes]
        return weights.header_of(self.method, self.net.network, names) | {"training": run}

    def state(self) -> archive.Arrays:
        """The network's and the optimiser's arrays, for a checkpoint."""
        moments = {
            f"{number}.{name}": value.cpu()
            for number, each in self.optimiser.state_dict()["state"].items()
            for name, value in each.items()
        }
        return weights.arrays_of(self.net) | prefixed("optimiser", moments)

    def restore(self, arrays: archive.Arrays) -> None:
        """The inverse of `state`."""
        weights.restore(self.net, arrays)
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, array in section(arrays, "optimiser").items():
            number, name = key.split(".")
            state.setdefault(int(number), {})[name] = torch.tensor(array)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})

    @abstractmethod
    def _loss(self, step: int) -> torch.Tensor: ...
