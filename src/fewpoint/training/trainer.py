"""Episodic training."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import ATTEMPTS, Episode, Setup, make_episode, plan_episode, usable_classes
from fewpoint.benchmark.evaluation import Trial, mean_iou
from fewpoint.benchmark.network_models import stacked
from fewpoint.benchmark.sampling import PROTOCOLS
from fewpoint.benchmark.trained import TrainedModel
from fewpoint.errors import FileError, InputError
from fewpoint.io import archive
from fewpoint.io.files import PathLike
from fewpoint.methods.interface import section
from fewpoint.methods.networks.config import BASELINES, ENCODER, WITH_WEIGHTS, TrainedNetwork, network_of
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.trained import TrainedNet
from fewpoint.methods.networks.trained.levels import POWER_RANGE, NormedLevel
from fewpoint.training.learner import Learner

# As in the papers.
_WEIGHT_DECAY = 0.1
_STEPS, _STEPS_TO_HALVE_RATE = 24_000, 7000
_BASELINE_STEPS, _BASELINE_STEPS_TO_HALVE_RATE = 40_000, 5000
_BACKBONE_SHARE = 0.1  # of the learning rate, for what was pre-trained

_VALIDATION_EPISODES = 100  # at least, unless the setup asks for fewer
_NORM_EPISODES = 16  # whose queries give the levels' BatchNorms their statistics


class Trainer(Learner):
    """A network and its optimiser, with the episodes that it learns from. `train` runs it.

    Parameters
    ----------
    data : Dataset
    method : str
        "tfs3d-t", "tfs3d-t*", "seg-pn", "taylorseg-pn" or "tfs3d-r"; or a baseline: "protonet", "mpti", "attmpti",
        "dgcnn-quest" or "dgcnn-app".
    setup : Setup
        The episodes' ways, shots, protocol and seed. The classes that its fold tests are kept out of training.
    settings : mapping
        Changes to the method's config, by name.
    device : str, default "cpu"
    rate : float, default 0.001
        The first learning rate. It halves every 7,000 steps, or every 5,000 for a baseline.
    encoder : path, optional
        For a baseline, the weights that a `Pretrainer` gave.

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
        encoder: PathLike | None = None,
    ) -> None:
        if method not in WITH_WEIGHTS:
            raise InputError(f"{method} cannot be trained; choose from {', '.join([*WITH_WEIGHTS, ENCODER])}")
        if (method in BASELINES) != (encoder is not None):
            need = (
                f"needs --encoder, a file that train --method {ENCODER} made" if encoder is None else "has no --encoder"
            )
            raise InputError(f"{method} {need}")
        super().__init__(data, method, setup, rate)
        self.classes, _ = usable_classes(data, self.pools, setup)
        self.validation = _validation_trial(data, setup, {code: self.held_back[code] for code in self.classes})
        self._pretraining: archive.Header = {}
        if encoder is None:
            self._start_afresh(network_of(method, settings), device)
        else:
            self._start_from(Path(encoder), settings, device)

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
        if not any(isinstance(module, NormedLevel) for module in self.net.children()):
            return
        tasks = [self.episode(step).task for step in range(_NORM_EPISODES)]
        self.net.measure_levels([stacked([block]) for task in tasks for block in task.queries])

    def step(self, step: int) -> float:
        loss = super().step(step)
        with torch.no_grad():
            for name, parameter in self.net.named_parameters():
                if name.endswith(".power"):
                    parameter.clamp_(*POWER_RANGE)
        return loss

    def held_back_score(self) -> float:
        return mean_iou(self.validation.run(TrainedModel(self.net.eval())).plain)

    def identity(self) -> archive.Header:
        """A baseline has also seen the classes that its encoder was pre-trained on."""
        identity = super().identity()
        if self._pretraining:
            identity["trained_on"] = list(dict.fromkeys([*identity["trained_on"], *self._pretraining["trained_on"]]))
            identity["encoder"] = self._pretraining
        return identity

    def _start_afresh(self, network: TrainedNetwork, device: str) -> None:
        self.net = TrainedNet(network, draw(network, self.setup.seed), device)
        self._learned = {name: each for name, each in self.net.named_parameters() if each.requires_grad}
        if not self._learned:
            raise InputError(f"with the {network.head} head, {self.method} has nothing to learn")
        groups = [{"params": list(self._learned.values()), "share": 1}]
        self.optimiser = torch.optim.AdamW(groups, self.rate, weight_decay=_WEIGHT_DECAY, fused=True)
        self.usual_steps, self.steps_to_halve_rate = _STEPS, _STEPS_TO_HALVE_RATE

    def _start_from(self, encoder: Path, settings: Mapping[str, object], device: str) -> None:
        header, arrays = archive.load(encoder, "weights")
        if header["method"] != ENCODER:
            raise FileError(encoder, f"these weights are for {header['method']}, and an encoder's for {ENCODER}")
        fold, spec = self.setup.fold, self.data.spec
        if seen := [name for name in header["trained_on"] if name in spec.folds[fold]]:
            raise FileError(encoder, f"it was pre-trained on {', '.join(seen)}, which fold {fold} tests")
        self._pretraining = {name: header[name] for name in ("trained_on", "training", "picked_step")}
        self.net = TrainedNet(network_of(self.method, header["settings"] | dict(settings)), {}, device)
        backbone = self.net.encoder.backbone
        backbone.load_state_dict({name: torch.tensor(each) for name, each in section(arrays, "net.backbone").items()})
        rest = [each for name, each in self.net.named_parameters() if not name.startswith("encoder.backbone.")]
        groups = [{"params": list(backbone.parameters()), "share": _BACKBONE_SHARE}, {"params": rest, "share": 1}]
        self.optimiser = torch.optim.Adam(groups, self.rate, fused=True)
        self.usual_steps, self.steps_to_halve_rate = _BASELINE_STEPS, _BASELINE_STEPS_TO_HALVE_RATE

    def _loss(self, step: int) -> torch.Tensor:
        if getattr(self.net.network, "alternate", False):  # TaylorConv learns in one step, and the head in the next
            for name, parameter in self._learned.items():
                parameter.requires_grad_(name.startswith("level") == (step % 2 == 0))
        task, _, truth, _ = self.episode(step)
        supports = [[stacked([block]) for block in way] for way in task.supports]
        scores = torch.cat(self.net(supports, task.masks, [stacked([block]) for block in task.queries]))
        wanted = torch.as_tensor(np.concatenate(truth), device=scores.device)
        if self.net.network.head == "residual":
            return _soft_iou_loss(scores, wanted)
        return functional.cross_entropy(scores, wanted)


def _validation_trial(data: Dataset, setup: Setup, held_back: dict[int, np.ndarray]) -> Trial:
    """One-shot episodes of the classes that have a support and a query among the held-back blocks."""
    pools = {code: blocks for code, blocks in held_back.items() if len(blocks) > 1}
    if not pools:
        raise FileError(data.folder, "there are too few blocks to hold some back for picking the checkpoint")
    ways = min(setup.ways, len(pools))
    episodes = math.ceil(_VALIDATION_EPISODES / math.comb(len(pools), ways))
    episodes = min(episodes, setup.episodes or episodes)
    return Trial(data, dataclasses.replace(setup, ways=ways, shots=1, episodes=episodes), pools)


def _soft_iou_loss(scores: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Cross-entropy teaches a head that is unsure to answer "background", which the benchmark never rewards."""
    given = scores.softmax(-1)[:, 1:]
    wanted = functional.one_hot(truth, scores.shape[1])[:, 1:]
    overlap = (given * wanted).sum()
    return 1 - overlap / (given.sum() + wanted.sum() - overlap)
