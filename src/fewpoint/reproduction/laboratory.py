"""Trains and measures what the cells ask for. Each result is kept under a hash of all that it depends on, so a run
that is killed resumes, and experiments share their work."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fewpoint._utils import extras
from fewpoint._utils.settings import configured
from fewpoint.benchmark import Dataset, Model, Setup, evaluate, load_model
from fewpoint.benchmark.evaluation import Trial, mean_iou
from fewpoint.benchmark.models import settings_on
from fewpoint.errors import InputError, blaming
from fewpoint.io import files
from fewpoint.methods.networks.config import BASELINES, ENCODER, PRESETS, WITH_WEIGHTS, Dgcnn, network_of
from fewpoint.reproduction.experiments import Measure

_SECONDS_AN_HOUR = 3600
_EPISODE_BLOCKS, _PRETRAINING_BLOCKS = 4, 16  # of one step
_FEWEST_STEPS_BETWEEN_CHECKPOINTS, _MOST_STEPS_BETWEEN_CHECKPOINTS = 100, 1000


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The user's choices, which hold for every cell. None stands for what the papers take."""

    steps: int | None = None
    pretraining_steps: int | None = None
    episodes: int | None = None
    seed: int = 0
    device: str = "cpu"
    settings: Mapping[str, object] = field(default_factory=dict)  # each for the methods that have it


class Run(NamedTuple):
    """One method on one kind of episode."""

    method: str
    settings: dict[str, object]
    setup: Setup


class Laboratory:
    def __init__(self, data: Dataset, scale: Scale, folder: Path) -> None:
        self.data = data
        self.scale = scale
        self.folder = folder
        known = {name for method in (*PRESETS, *WITH_WEIGHTS) for name in _setting_names(method)}
        if unknown := scale.settings.keys() - known:
            raise InputError(f"no network has the setting {min(unknown)!r}")

    def run_of(self, method: str, settings: Mapping[str, object], setup: Setup) -> Run:
        """With the user's settings under the cell's own. The published protocol has the released wiring."""
        if method not in PRESETS and method not in WITH_WEIGHTS:
            return Run(method, {}, setup)
        chosen = {name: value for name, value in self.scale.settings.items() if name in _setting_names(method)}
        if method in WITH_WEIGHTS:
            extras.require("torch", f"training {method}")
            if setup.protocol == "published" and WITH_WEIGHTS[method].has_attention:
                chosen.setdefault("wiring", "released")
        network = network_of(method, settings_on(self.data, method) | chosen | dict(settings))
        return Run(method, dataclasses.asdict(network), setup)

    def measure(self, measure: Measure, run: Run) -> float:
        if measure == "parameters":
            return _count_parameters(run) / 1e6
        if measure.endswith("hours"):
            episodic = self._training(run)["seconds"] if run.method in WITH_WEIGHTS else 0
            before = self._pretraining(run)["seconds"] if run.method in BASELINES else 0
            seconds = {"pretraining_hours": before, "episodic_hours": episodic, "hours": before + episodic}
            return seconds[measure] / _SECONDS_AN_HOUR
        if measure.startswith("divergence"):
            from fewpoint.reproduction.divergence import divergences

            return self._kept("divergence", run, lambda _: divergences(self.model(run), self.data, run.setup))[measure]
        return self._kept(measure, run, lambda _: {measure: self._score(measure, run)})[measure]

    def model(self, run: Run, cache_megabytes: int = 2000) -> Model:
        """Trained first, if it has weights."""
        if run.method in WITH_WEIGHTS:
            return load_model(
                run.method, weights=self.folder / self._training(run)["weights"], device=self.scale.device
            )
        device = self.scale.device if run.method in PRESETS else "cpu"
        choices: Any = {"seed": run.setup.seed, "device": device, "cache_megabytes": cache_megabytes}
        return load_model(run.method, settings=run.settings, **choices)

    def key(self, *things: object) -> str:
        return hashlib.sha256(repr((self._blocks, self.scale.device, things)).encode()).hexdigest()[:16]

    def _score(self, measure: Measure, run: Run) -> float:
        if measure == "seen":
            pools = {code: self.data.blocks_of[code] for code in self.data.training_classes(run.setup.fold)}
            return mean_iou(Trial(self.data, run.setup, pools).run(self.model(run)).plain)
        if measure == "speed":
            result = evaluate(self.model(run, cache_megabytes=0), self.data, run.setup)
            return result.episodes / result.seconds
        return evaluate(self.model(run), self.data, run.setup).miou

    def _training(self, run: Run) -> dict[str, Any]:
        def work(name: Path) -> dict[str, Any]:
            from fewpoint.training import Trainer

            encoder = self.folder / self._pretraining(run)["weights"] if run.method in BASELINES else None
            trainer = Trainer(self.data, run.method, run.setup, run.settings, self.scale.device, encoder=encoder)
            return _train(trainer, self.scale.steps, name)

        return self._kept("training", run, work)

    def _pretraining(self, baseline: Run) -> dict[str, Any]:
        """One encoder serves all the baselines of a fold."""
        settings = {name: baseline.settings[name] for name in dataclasses.asdict(Dgcnn())}
        setup = Setup(fold=baseline.setup.fold, seed=baseline.setup.seed)

        def work(name: Path) -> dict[str, Any]:
            from fewpoint.training import Pretrainer

            return _train(Pretrainer(self.data, setup, settings, self.scale.device), self._pretraining_steps, name)

        return self._kept("training", Run(ENCODER, dataclasses.asdict(configured(Dgcnn(), settings)), setup), work)

    @property
    def _pretraining_steps(self) -> int | None:
        """Unless they are given, those that go through as many blocks as the episodic steps do."""
        steps = self.scale.steps and math.ceil(self.scale.steps * _EPISODE_BLOCKS / _PRETRAINING_BLOCKS)
        return self.scale.pretraining_steps or steps

    def _kept(self, what: str, run: Run, work: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        """`work` is given a name for any files of its own."""
        steps = self.scale.steps if run.method in WITH_WEIGHTS else None
        pretraining_steps = self._pretraining_steps if run.method in (ENCODER, *BASELINES) else None
        name = self.folder / f"{run.method.replace('*', '-star')}-{what}-{self.key(run, steps, pretraining_steps)}"
        note = name.with_suffix(".json")
        if not note.exists():
            files.write_bytes(note, json.dumps(work(name)).encode(), overwrite=True)
        with blaming(note):
            return json.loads(note.read_bytes())

    @cached_property
    def _blocks(self) -> str:
        """It changes when the data does."""
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self.data.paths]
        return hashlib.sha256(repr((self.data.spec, stamps)).encode()).hexdigest()


def _setting_names(method: str) -> set[str]:
    names = set(dataclasses.asdict((PRESETS | WITH_WEIGHTS)[method]))
    return names if method in BASELINES else names | {"form"}


def _train(learner: Any, steps: int | None, name: Path) -> dict[str, Any]:
    from fewpoint.training import train

    steps = steps or learner.usual_steps
    every = min(max(steps // 8, _FEWEST_STEPS_BETWEEN_CHECKPOINTS), _MOST_STEPS_BETWEEN_CHECKPOINTS)
    path = name.with_suffix(".weights")
    return train(learner, steps, path, overwrite=True, every=every) | {"weights": path.name}


def _count_parameters(run: Run) -> int:
    if run.method not in WITH_WEIGHTS:
        return 0
    from fewpoint.methods.networks.levels import draw
    from fewpoint.methods.networks.trained import TrainedNet, weights

    network = network_of(run.method, run.settings)
    return weights.count_parameters(TrainedNet(network, {} if run.method in BASELINES else draw(network, 0)))
