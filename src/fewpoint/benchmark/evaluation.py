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
from fewpoint.benchmark.episodes import Episode, Plan, Setup, Task, make_episode, plan_episodes, usable_classes
from fewpoint.benchmark.sampling import PROTOCOLS, Sampling
from fewpoint.errors import FileError, InputError
from fewpoint.labels import metrics

_BOOTSTRAP_SAMPLES = 1000
_CACHED_POINTS = 6_000_000  # of drawn blocks, at 40 bytes each


class Model(Protocol):
    """Anything with `predict(task)`. It never sees a query's labels.

    These attributes are read if they are there.

    Attributes
    ----------
    thread_safe : bool
        True lets episodes run on several threads.
    batch : int
        The number of tasks that `predict_batch(tasks)` takes at once, for a GPU. If that returns an iterator, the next
        tasks are drawn before it is read.
    trained_on : sequence of str
        The names of classes, on which the model is then refused a score.
    warm_up : callable
        It is called with one task before the clock starts.

    Examples
    --------
    >>> class AllBackground:
    ...     def predict(self, task):
    ...         return [np.zeros(len(query.xyz), int) for query in task.queries]
    """

    def predict(self, task: Task) -> Sequence[np.ndarray]:
        """For each query, a class for each point: 0 for the background, and i + 1 for way i."""


@dataclass(frozen=True)
class Result:
    """A model's score, as `evaluate` gives it.

    Attributes
    ----------
    miou : float
        The mean of the test classes' IoU, in percent. The background is left out.
    ci95 : tuple of float
        Its 95% interval, from resampling the episodes.
    iou : dict of str to float
        Each class's IoU in percent, from its intersections and unions summed over all episodes.
    episodes : int
        How many were run.
    seconds : float
        The time spent on them, without start-up.
    left_out : list of str
        The test classes that have too few blocks.
    """

    miou: float
    ci95: tuple[float, float]
    iou: dict[str, float]
    episodes: int
    seconds: float
    left_out: list[str]


class Tallies(NamedTuple):
    """Episodes x 2 x classes: each class's intersection and union."""

    plain: np.ndarray
    reweighted: np.ndarray  # with each point weighted to undo the density of its draw
    seconds: float


class Trial:
    """The episodes of one setup, which any model can be run on under any sampling."""

    def __init__(self, data: Dataset, setup: Setup, pools: dict[int, np.ndarray] | None = None) -> None:
        self.data = data
        self.setup = setup
        self._drawn = Cache(_CACHED_POINTS)
        pools = pools or {code: data.blocks_of[code] for code in data.test_classes(setup.fold)}
        classes, self.left_out = usable_classes(data, pools, setup)
        self.plans = list(plan_episodes(data, pools, classes, setup))
        self.classes = [code for code in classes if any(code in plan.classes for plan in self.plans)]
        if not self.plans:
            raise FileError(data.folder, "the classes share so many blocks that no episode can be drawn")

    def episode(self, plan: Plan, sampling: Sampling | None = None) -> Episode:
        return make_episode(self.data, plan, sampling or PROTOCOLS[self.setup.protocol], [self.setup.seed], self._drawn)

    def refuse_if_trained(self, model: Model) -> None:
        """Refuse a model that was trained on one of the test classes."""
        if seen := [name for name in self.names if name in getattr(model, "trained_on", ())]:
            raise InputError(f"these weights were trained on {', '.join(seen)}, which fold {self.setup.fold} tests")

    @property
    def names(self) -> list[str]:
        return [self.data.spec.classes[code] for code in self.classes]

    def run(self, model: Model, sampling: Sampling | None = None) -> Tallies:
        """Tally a model's answers, under the setup's protocol unless another sampling is given."""
        if warm_up := getattr(model, "warm_up", None):
            warm_up(self.episode(self.plans[0], sampling).task)
        play = self._play_batches if getattr(model, "batch", 1) > 1 else self._play_singly
        start = time.perf_counter()
        tallies = []
        with progress.task("Episodes", len(self.plans)) as advance:
            for tally in play(model, sampling):
                tallies.append(tally)
                advance(1)
        plain, reweighted = np.stack(tallies, axis=1)
        return Tallies(plain, reweighted, time.perf_counter() - start)

    def _play_singly(self, model: Any, sampling: Sampling | None) -> Iterator[np.ndarray]:
        def play(plan: Plan) -> np.ndarray:
            episode = self.episode(plan, sampling)
            return self._tally(episode, model.predict(episode.task))

        if getattr(model, "thread_safe", False):
            return parallel.imap(play, self.plans)
        return map(play, self.plans)

    def _play_batches(self, model: Any, sampling: Sampling | None) -> Iterator[np.ndarray]:
        """On one thread, since drawing holds the GIL. A batch is drawn while the GPU works on the one before."""
        earlier: Iterable[np.ndarray] = ()
        for span in parallel.spans(len(self.plans), model.batch):
            episodes = [self.episode(plan, sampling) for plan in self.plans[span]]
            yield from earlier
            answers = model.predict_batch([episode.task for episode in episodes])
            earlier = starmap(self._tally, zip(episodes, answers, strict=True))
        yield from earlier

    def _tally(self, episode: Episode, answer: Sequence[np.ndarray]) -> np.ndarray:
        """2 x 2 x classes: plain and reweighted, the intersection and the union of each class."""
        predicted = _checked_answer(episode, answer)
        truth = np.concatenate(episode.truth)
        columns = [self.classes.index(code) for code in episode.classes]
        tally = np.zeros((2, 2, len(self.classes)))
        for out, weights in zip(tally, (None, np.concatenate(episode.weights)), strict=True):
            confusion = metrics.confusion(truth, predicted, len(columns) + 1, weights)
            out[:, columns] = np.array(metrics.overlaps(confusion))[:, 1:]  # without the background
        return tally


def _checked_answer(episode: Episode, answer: Sequence[np.ndarray]) -> np.ndarray:
    """A model's classes for all the query points in turn."""
    by_query = [np.asarray(labels) for labels in answer]
    wanted = [labels.shape for labels in episode.truth]
    given = [labels.shape for labels in by_query]
    if given != wanted:
        raise InputError(f"a model must give each query one class a point: shapes {wanted}, not {str(given)[:80]}")
    predicted = np.concatenate(by_query)
    ways = len(episode.classes)
    if predicted.dtype.kind not in "iub" or predicted.min() < 0 or predicted.max() > ways:
        raise InputError(f"a model's classes must be whole numbers from 0 to {ways}")
    return predicted


def evaluate(model: Model, data: Dataset, setup: Setup | None = None) -> Result:
    """Score a model on few-shot episodes.

    Parameters
    ----------
    model : Model
    data : Dataset
    setup : Setup, optional
        By default 2 ways and 1 shot on fold 0, under the protocol "fair".

    Returns
    -------
    Result

    Examples
    --------
    >>> from fewpoint.benchmark import load_model
    >>> data = Dataset("blocks", "s3dis")
    >>> evaluate(load_model("tfs3d", data), data, Setup(episodes=2)).episodes
    30
    """
    trial = Trial(data, setup or Setup())
    trial.refuse_if_trained(model)
    tallies, _, seconds = trial.run(model)
    iou = metrics.iou(*tallies.sum(axis=0))
    return Result(
        miou=mean_iou(tallies),
        ci95=interval(bootstrap(tallies)),
        iou=dict(zip(trial.names, iou.tolist(), strict=True)),
        episodes=len(tallies),
        seconds=seconds,
        left_out=trial.left_out,
    )


def mean_iou(tallies: np.ndarray) -> float:
    """The mIoU of episodes x 2 x classes tallies, in percent."""
    return float(np.nanmean(metrics.iou(*tallies.sum(axis=0))))


def bootstrap(tallies: np.ndarray) -> np.ndarray:
    """The mIoU of bootstrap samples of the episodes. They are the same samples for any tallies of one trial."""
    rng = np.random.default_rng(0)
    count = len(tallies)
    repeats = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_BOOTSTRAP_SAMPLES))
    return np.array([mean_iou(np.tensordot(each, tallies, 1)[None]) for each in repeats])


def interval(samples: np.ndarray) -> tuple[float, float]:
    """The range that holds the middle 95% of the samples."""
    low, high = np.percentile(samples, [2.5, 97.5]).tolist()
    return low, high
