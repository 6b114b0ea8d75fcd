"""Running a model over episodes, and scoring it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, NamedTuple, Protocol

import numpy as np

from fewpoint._utils import parallel, progress
from fewpoint._utils.cache import Cache
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import (
    PROTOCOLS,
    Episode,
    Plan,
    Sampling,
    Setup,
    Task,
    make_episode,
    plan_episodes,
    usable_classes,
)
from fewpoint.errors import FileError, InputError
from fewpoint.labels import metrics

_RESAMPLES = 1000
_KEPT_POINTS = 6_000_000  # of drawn blocks, at 40 bytes each


class Model(Protocol):
    """All that a model needs. These attributes are read if they are there:

    `thread_safe`: True lets episodes run on several threads.
    `batch`: a number of tasks that `predict_batch(tasks)` takes at once, for a GPU. If that returns an iterator,
    the next tasks are drawn before it is read.
    `trained_on`: names of classes, on which the model is then refused a score.
    """

    def predict(self, task: Task) -> Sequence[np.ndarray]:
        """For each query, a class for each point: 0 for the background, and i + 1 for way i."""


@dataclass(frozen=True)
class Result:
    miou: float  # in percent, over the test classes
    ci95: tuple[float, float]  # from resampling episodes
    iou: dict[str, float]
    episodes: int
    seconds: float  # spent on the episodes, without start-up
    left_out: list[str]


class Tallies(NamedTuple):
    """Episodes x 2 x classes: each class's intersection and union."""

    plain: np.ndarray
    even: np.ndarray  # with each point weighted to undo the density of its draw
    seconds: float


class Trial:
    """The episodes of one setup, which any model can be run on under any sampling."""

    def __init__(self, data: Dataset, setup: Setup, pools: dict[int, np.ndarray] | None = None) -> None:
        self.data, self.setup, self._drawn = data, setup, Cache(_KEPT_POINTS)
        pools = pools or {code: data.blocks_of[code] for code in data.test_classes(setup.fold)}
        classes, self.left_out = usable_classes(data, pools, setup)
        self.plans = list(plan_episodes(data, pools, classes, setup))
        self.classes = [code for code in classes if any(code in plan.classes for plan in self.plans)]
        if not self.plans:
            raise FileError(data.folder, "the classes share so many blocks that no episode can be drawn")

    def episode(self, plan: Plan, sampling: Sampling | None = None) -> Episode:
        return make_episode(self.data, plan, sampling or PROTOCOLS[self.setup.protocol], [self.setup.seed], self._drawn)

    def refuse_if_trained(self, model: Model) -> None:
        if seen := [name for name in self.names if name in getattr(model, "trained_on", ())]:
            raise InputError(f"these weights were trained on {', '.join(seen)}, which fold {self.setup.fold} tests")

    @property
    def names(self) -> list[str]:
        return [self.data.spec.classes[code] for code in self.classes]

    def run(self, model: Model, sampling: Sampling | None = None) -> Tallies:
        def play(plan: Plan) -> np.ndarray:
            episode = self.episode(plan, sampling)
            return self._tally(episode, model.predict(episode.task))

        if warm_up := getattr(model, "warm_up", None):
            warm_up(self.episode(self.plans[0], sampling).task)
        start, tallies = time.perf_counter(), []
        if getattr(model, "batch", 1) > 1:
            played = self._play_batches(model, sampling)
        else:
            played = (parallel.imap if getattr(model, "thread_safe", False) else map)(play, self.plans)
        with progress.task("Episodes", len(self.plans)) as advance:
            for tally in played:
                tallies.append(tally)
                advance(1)
        plain, even = np.stack(tallies, axis=1)
        return Tallies(plain, even, time.perf_counter() - start)

    def _play_batches(self, model: Any, sampling: Sampling | None) -> Iterator[np.ndarray]:
        """On one thread, since drawing holds the GIL. A batch is drawn while the GPU works on the one before."""
        earlier: Iterable[np.ndarray] = ()
        for span in parallel.spans(len(self.plans), model.batch):
            episodes = [self.episode(plan, sampling) for plan in self.plans[span]]
            yield from earlier
            earlier = starmap(
                self._tally, zip(episodes, model.predict_batch([each.task for each in episodes]), strict=True)
            )
        yield from earlier

    def _tally(self, episode: Episode, answer: Sequence[np.ndarray]) -> np.ndarray:
        size, guesses = len(episode.classes) + 1, [np.asarray(labels) for labels in answer]
        if [each.shape for each in guesses] != [each.shape for each in episode.truth]:
            wanted, given = [each.shape for each in episode.truth], [each.shape for each in guesses]
            raise InputError(f"a model must give each query one class a point: shapes {wanted}, not {str(given)[:80]}")
        guess = np.concatenate(guesses)
        if guess.dtype.kind not in "iub" or guess.min() < 0 or guess.max() >= size:
            raise InputError(f"a model's classes must be whole numbers from 0 to {size - 1}")
        truth, tally = np.concatenate(episode.truth), np.zeros((2, 2, len(self.classes)))
        for out, weights in zip(tally, (None, np.concatenate(episode.evenness)), strict=True):
            overlaps = metrics.overlaps(metrics.confusion(truth, guess, size, weights))
            out[:, [self.classes.index(code) for code in episode.classes]] = np.array(overlaps)[:, 1:]
        return tally


def evaluate(model: Model, data: Dataset, setup: Setup | None = None) -> Result:
    trial = Trial(data, setup or Setup())
    trial.refuse_if_trained(model)
    tallies, _, seconds = trial.run(model)
    by_class = dict(zip(trial.names, metrics.iou(*tallies.sum(axis=0)).tolist(), strict=True))
    return Result(mean_iou(tallies), interval(resampled(tallies)), by_class, len(tallies), seconds, trial.left_out)


def mean_iou(tallies: np.ndarray) -> float:
    return float(np.nanmean(metrics.iou(*tallies.sum(axis=0))))


def resampled(tallies: np.ndarray) -> np.ndarray:
    """The mIoU of bootstrap samples of the episodes. They are the same samples for any tallies of one trial."""
    rng, count = np.random.default_rng(0), len(tallies)
    repeats = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    return np.array([mean_iou(np.tensordot(each, tallies, 1)[None]) for each in repeats])


def interval(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(samples, [2.5, 97.5]).tolist()
    return low, high
