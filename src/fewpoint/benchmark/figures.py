"""Pictures of an episode and of a sweep."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Setup
from fewpoint.benchmark.evaluation import Model, Result, Trial
from fewpoint.io import pictures
from fewpoint.io.pictures import Panel


def draw_episode(path: Path, model: Model, data: Dataset, setup: Setup, overwrite: bool) -> None:
    """A row a way: its first support, and a query's truth and prediction."""
    trial = Trial(data, setup)
    plan = trial.plans[np.random.default_rng(setup.seed).integers(len(trial.plans))]
    task, classes, truth, _ = trial.episode(plan)
    names = {way: data.spec.classes[code] for way, code in enumerate(classes, 1)}
    panels = []
    for way, (query, guess) in enumerate(zip(task.queries, model.predict(task), strict=True)):
        panels += [
            Panel(f"support: {names[way + 1]}", task.supports[way][0].xyz, task.masks[way][0] * (way + 1)),
            Panel(f"query {way + 1}: truth", query.xyz, truth[way]),
            Panel(f"query {way + 1}: prediction", query.xyz, np.asarray(guess)),
        ]
    pictures.draw(path, panels, names, overwrite, columns=3)


def draw_sweep(path: Path, title: str, field: str, results: Mapping[str, Result], overwrite: bool) -> None:
    """The mIoU for each value of a setting, with its interval."""
    figure = Figure((6, 4), layout="constrained")
    axes = figure.add_subplot()
    places = range(len(results))
    axes.vlines(places, *np.transpose([each.ci95 for each in results.values()]))
    axes.plot(places, [each.miou for each in results.values()], "o-")
    axes.set_xticks(places, list(results), parse_math=False)
    axes.set_xlabel(field, parse_math=False)
    axes.set_ylabel("mIoU %, with its 95% interval")
    axes.set_title(title, parse_math=False)
    pictures.save_figure(path, figure, overwrite)
