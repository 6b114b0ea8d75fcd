"""Episodic training. A step's randomness comes from the seed and its number, so a resumed run equals a whole one."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fewpoint._utils import parallel, progress
from fewpoint._utils.settings import configured
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import PROTOCOLS, Episode, Setup, make_episode, plan_episode, usable_classes
from fewpoint.benchmark.evaluation import Trial, mean_iou
from fewpoint.benchmark.network_models import stacked
from fewpoint.benchmark.trained import TrainedModel
from fewpoint.errors import FileError, InputError, warn
from fewpoint.io import archive, files
from fewpoint.methods.interface import prefixed, section
from fewpoint.methods.networks.config import TRAINED
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.trained import TrainedNet, weights

_HELD_BACK = 6  # one block in so many picks the checkpoint
_CHECK_EPISODES = 100
_NORM_EPISODES = 16


class Trainer:
    """One network, on the classes that `setup.fold` does not test."""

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
        self.data, self.method, self.setup, self.rate = data, method, setup, rate
        network = configured(TRAINED[method], settings)
        torch.manual_seed(setup.seed)
        self.net = TrainedNet(network, draw(network, setup.seed), device)
        self.optimiser = torch.optim.AdamW(
            [p for p in self.net.parameters() if p.requires_grad], rate, weight_decay=0.1, fused=True
        )
        held = np.random.default_rng(setup.seed).permutation(len(data.paths)) % _HELD_BACK == 0
        pools = {code: data.blocks_of[code] for code in data.training_classes(setup.fold)}
        self.pools = {code: blocks[~held[blocks]] for code, blocks in pools.items()}
        self.classes, _ = usable_classes(data, self.pools, setup)
        spare = {code: pools[code][held[pools[code]]] for code in self.classes if held[pools[code]].sum() > 1}
        if not spare:
            raise FileError(data.folder, "there are too few blocks to hold some back for picking the checkpoint")
        ways = min(setup.ways, len(spare))
        rounds = -(-_CHECK_EPISODES // math.comb(len(spare), ways))
        self.check = Trial(data, dataclasses.replace(setup, ways=ways, shots=1, episodes=rounds), spare)

    def episode(self, step: int) -> Episode:
        rng = np.random.default_rng([self.setup.seed, step])
        for _ in range(100):
            classes = tuple(rng.choice(self.classes, self.setup.ways, replace=False).tolist())
            if plan := plan_episode(rng, self.pools, classes, self.setup.shots):
                return make_episode(
                    self.data, plan, PROTOCOLS[self.setup.protocol], [self.setup.seed, step, 1], augment=True
                )
        raise FileError(self.data.folder, "the training classes share so many blocks that no episode can be drawn")

    def prepare(self) -> None:
        tasks = [self.episode(step).task for step in range(_NORM_EPISODES)]
        self.net.measure_levels([stacked([block]) for task in tasks for block in task.queries])

    def step(self, step: int) -> float:
        """Returns the loss. If that is not finite, the weights are left as they were."""
        task, _, truth, _ = self.episode(step)
        torch.manual_seed(self.setup.seed * 1_000_003 + step)
        self.optimiser.param_groups[0]["lr"] = self.rate * 0.5 ** (step // 7000)
        supports, queries = [[stacked([b]) for b in way] for way in task.supports], [stacked([b]) for b in task.queries]
        with parallel.threads():
            scores = torch.cat(self.net.train()(supports, task.masks, queries))
            measure = _soft_iou_loss if self.net.network.head == "residual" else functional.cross_entropy
            loss = measure(scores, torch.as_tensor(np.concatenate(truth), device=scores.device))
            if loss.isfinite():
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                with torch.no_grad():
                    for name, parameter in self.net.named_parameters():
                        if name.endswith(".power"):
                            parameter.clamp_(1, 3)
        return loss.item()

    def held_back_score(self) -> float:
        return mean_iou(self.check.run(TrainedModel(self.net.eval())).plain)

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
        moments = {
            f"{number}.{name}": value.cpu()
            for number, each in self.optimiser.state_dict()["state"].items()
            for name, value in each.items()
        }
        return weights.arrays_of(self.net) | prefixed("optimiser", moments)

    def restore(self, arrays: archive.Arrays) -> None:
        weights.restore(self.net, arrays)
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, array in section(arrays, "optimiser").items():
            number, name = key.split(".")
            state.setdefault(int(number), {})[name] = torch.tensor(array)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def train(trainer: Trainer, steps: int, out: Path, overwrite: bool = False, every: int | None = None) -> dict[str, Any]:
    """Writes the best weights to `out` and each step's loss to OUT.csv. Until then OUT.checkpoint lets it resume."""
    checkpoint, log = (out.with_name(f"{out.name}.{suffix}") for suffix in ("checkpoint", "csv"))
    every, identity = every or min(max(steps // 8, 10), 1000), trainer.identity()
    files.check_writable(out, overwrite)
    history, best = np.empty((0, 2)), None  # each step's loss and, at a check, its held-back score
    if checkpoint.exists():
        header, arrays = archive.load(checkpoint, "checkpoint")
        if {name: header[name] for name in identity} == identity and len(arrays["history"]) <= steps:
            trainer.restore(arrays)
            history, best = arrays["history"], section(arrays, "best")
            warn(f"resuming from step {len(history):,}")
        elif not overwrite:
            raise FileError(checkpoint, "left by a run with other options or data; repeat those, or pass --overwrite")
    if best is None:
        files.check_writable(log, overwrite)
        trainer.prepare()
        best = {}
    done, history = len(history), np.concatenate([history, np.full((steps - len(history), 2), np.nan)])
    with progress.task("Training", steps - done) as advance:
        for step in range(done, steps):
            history[step, 0] = trainer.step(step)
            due = (step + 1) % every == 0 or step + 1 == steps
            state = trainer.state() if due else {}
            if not np.isfinite(history[step, 0]) or not all(np.isfinite(array).all() for array in state.values()):
                kept = f"; the last good checkpoint stays in {checkpoint}" if checkpoint.exists() else ""
                raise InputError(f"the loss stopped being finite at step {step + 1:,}: try a lower --rate{kept}")
            if due:
                history[step, 1] = trainer.held_back_score()
                best = weights.arrays_of(trainer.net) if np.nanargmax(history[:, 1]) == step else best
                state |= {"history": history[: step + 1]} | prefixed("best", best)
                archive.save(checkpoint, "checkpoint", identity, state, overwrite=True)
                _write_log(log, history[: step + 1])
            advance(1)
    picked = int(np.nanargmax(history[:, 1]))
    summary = {"steps": steps, "picked_step": picked + 1, "held_back_miou": float(history[picked, 1])}
    _write_log(log, history)
    archive.save(out, "weights", identity | summary, best, overwrite)
    checkpoint.unlink()
    return {"weights": str(out), "log": str(log), "trained_on": identity["trained_on"], **summary}


def _soft_iou_loss(scores: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Cross-entropy teaches a head that is unsure to answer "background", which the benchmark never rewards."""
    given, wanted = scores.softmax(-1)[:, 1:], functional.one_hot(truth, scores.shape[1])[:, 1:]
    overlap = (given * wanted).sum()
    return 1 - overlap / (given.sum() + wanted.sum() - overlap)


def _write_log(path: Path, history: np.ndarray) -> None:
    rows = [
        f"{step},{loss:.6f},{'' if math.isnan(score) else f'{score:.2f}'}"
        for step, (loss, score) in enumerate(history, 1)
    ]
    files.write_bytes(path, "\n".join(["step,loss,held_back_miou", *rows, ""]).encode(), overwrite=True)
