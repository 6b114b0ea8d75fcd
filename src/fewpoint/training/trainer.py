"""Episodic training. A step's randomness comes from the seed and its number, so a resumed run equals a whole one."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

from fewpoint._utils import parallel
from fewpoint._utils.settings import configured
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import ATTEMPTS, Episode, Setup, make_episode, plan_episode, usable_classes
from fewpoint.benchmark.evaluation import Trial, mean_iou
from fewpoint.benchmark.network_models import stacked
from fewpoint.benchmark.sampling import PROTOCOLS
from fewpoint.benchmark.trained import TrainedModel
from fewpoint.errors import FileError, InputError
from fewpoint.io import archive
from fewpoint.methods.interface import prefixed, section
from fewpoint.methods.networks.config import TRAINED
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.trained import TrainedNet, weights
from fewpoint.methods.networks.trained.levels import POWER_RANGE

# As in the papers.
_WEIGHT_DECAY = 0.1
_STEPS_TO_HALVE_RATE = 7000

_HELD_BACK = 6  # one block in so many is kept out of training, to pick the checkpoint
_VALIDATION_EPISODES = 100  # at least
_NORM_EPISODES = 16  # whose queries give the levels' BatchNorms their statistics
_SEED_STRIDE = 1_000_003  # between the dropout seeds of two runs


class Trainer:
    """A network and its optimiser, with the episodes that it learns from. `train` runs it.

    Parameters
    ----------
    data : Dataset
    method : {"tfs3d-t", "tfs3d-t*", "seg-pn", "taylorseg-pn", "tfs3d-r"}
    setup : Setup
        The episodes' ways, shots, protocol and seed. The classes that its fold tests are kept out of training.
    settings : mapping
        Changes to the method's config, by name.
    device : str, default "cpu"
    rate : float, default 0.001
        AdamW's first learning rate. It halves every 7,000 steps.

    Examples
    --------
    >>> trainer = Trainer(Dataset("blocks", "s3dis"), "seg-pn", Setup(fold=0), {"d": 1})
    >>> trainer.prepare()
    >>> loss = trainer.step(0)
    """

    def __init__(
        self,
        data: Dataset,
        method: str,
        setup: Setup,
        settings: Mapping[str, object],
        device: str = "cpu",
        rate: float = 1e-3,
    ) -> None:
        if method not in TRAINED:
            raise InputError(f"{method} cannot be trained; choose from {', '.join(TRAINED)}")
        if setup.protocol == "dense":
            raise InputError("training needs blocks of one size: use the protocol fair or published")
        if not 0 < rate < math.inf:
            raise InputError(f"the learning rate must be above 0, not {rate}")
        self.data = data
        self.method = method
        self.setup = setup
        self.rate = rate
        network = configured(TRAINED[method], settings)
        torch.manual_seed(setup.seed)
        self.net = TrainedNet(network, draw(network, setup.seed), device)
        learned = [parameter for parameter in self.net.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.AdamW(learned, rate, weight_decay=_WEIGHT_DECAY, fused=True)

        is_held_back = np.random.default_rng(setup.seed).permutation(len(data.paths)) % _HELD_BACK == 0
        pools = {code: data.blocks_of[code] for code in data.training_classes(setup.fold)}
        self.pools = {code: blocks[~is_held_back[blocks]] for code, blocks in pools.items()}
        self.classes, _ = usable_classes(data, self.pools, setup)
        held_back = {code: pools[code][is_held_back[pools[code]]] for code in self.classes}
        self.validation = _validation_trial(data, setup, held_back)

    def episode(self, step: int) -> Episode:
        """The augmented episode of that step."""
        rng = np.random.default_rng([self.setup.seed, step])
        sampling = PROTOCOLS[self.setup.protocol]
        for _ in range(ATTEMPTS):
            classes = tuple(rng.choice(self.classes, self.setup.ways, replace=False).tolist())
            if plan := plan_episode(rng, self.pools, classes, self.setup.shots):
                return make_episode(self.data, plan, sampling, [self.setup.seed, step, 1], augment=True)
        raise FileError(self.data.folder, "the training classes share so many blocks that no episode can be drawn")

    def prepare(self) -> None:
        """Measure what is not learned, before the first step."""
        tasks = [self.episode(step).task for step in range(_NORM_EPISODES)]
        self.net.measure_levels([stacked([block]) for task in tasks for block in task.queries])

    def step(self, step: int) -> float:
        """Learn from one episode, and return its loss. If that is not finite, the weights are left as they were."""
        episode = self.episode(step)
        torch.manual_seed(self.setup.seed * _SEED_STRIDE + step)
        self.optimiser.param_groups[0]["lr"] = self.rate * 0.5 ** (step // _STEPS_TO_HALVE_RATE)
        with parallel.threads():
            loss = self._loss(episode)
            if loss.isfinite():
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                self._clamp_powers()
        return loss.item()

    def held_back_score(self) -> float:
        """The mIoU on episodes of the training classes, from blocks that training never sees."""
        return mean_iou(self.validation.run(TrainedModel(self.net.eval())).plain)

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

    def _loss(self, episode: Episode) -> torch.Tensor:
        task = episode.task
        supports = [[stacked([block]) for block in way] for way in task.supports]
        queries = [stacked([block]) for block in task.queries]
        self.net.train()
        scores = torch.cat(self.net(supports, task.masks, queries))
        truth = torch.as_tensor(np.concatenate(episode.truth), device=scores.device)
        if self.net.network.head == "residual":
            return _soft_iou_loss(scores, truth)
        return functional.cross_entropy(scores, truth)

    @torch.no_grad()
    def _clamp_powers(self) -> None:
        for name, parameter in self.net.named_parameters():
            if name.endswith(".power"):
                parameter.clamp_(*POWER_RANGE)


def _validation_trial(data: Dataset, setup: Setup, held_back: dict[int, np.ndarray]) -> Trial:
    """One-shot episodes of the classes that have a support and a query among the held-back blocks."""
    pools = {code: blocks for code, blocks in held_back.items() if len(blocks) > 1}
    if not pools:
        raise FileError(data.folder, "there are too few blocks to hold some back for picking the checkpoint")
    ways = min(setup.ways, len(pools))
    episodes = math.ceil(_VALIDATION_EPISODES / math.comb(len(pools), ways))
    return Trial(data, dataclasses.replace(setup, ways=ways, shots=1, episodes=episodes), pools)


def _soft_iou_loss(scores: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Cross-entropy teaches a head that is unsure to answer "background", which the benchmark never rewards."""
    given = scores.softmax(-1)[:, 1:]
    wanted = functional.one_hot(truth, scores.shape[1])[:, 1:]
    overlap = (given * wanted).sum()
    return 1 - overlap / (given.sum() + wanted.sum() - overlap)
