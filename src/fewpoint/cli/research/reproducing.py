"""`fewpoint reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewpoint.cli import options, terminal
from fewpoint.cli.research.episode_options import DatasetName, Episodes
from fewpoint.cli.sections import Section
from fewpoint.cli.terminal import say, show, show_json, show_table
from fewpoint.errors import InputError


def reproduce(
    names: Annotated[
        list[str] | None, Argument(metavar="NAMES", help="The experiments to run. With none, all are listed.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="A folder of blocks, as fewpoint prepare writes it.")
    ] = None,
    dataset: DatasetName = None,
    out: Annotated[Path, Option("-o", "--out", metavar="FOLDER", help="For tables, plots and weights.")] = Path(
        "reproduced"
    ),
    protocol: Annotated[str, Option(metavar="NAME", help="published, as in the papers; or fair.")] = "published",
    fold: Annotated[int | None, Option(min=0, metavar="F", help="Only this fold.")] = None,
    steps: Annotated[
        int | None,
        Option(
            min=1,
            max=10**7,
            metavar="N",
            help="Steps of each training; by default as many as the papers take.",
            rich_help_panel=Section.TRAINING,
        ),
    ] = None,
    pretraining_steps: Annotated[
        int | None,
        Option(
            min=1,
            max=10**7,
            metavar="N",
            help="Steps of DGCNN's pre-training; by default 100 epochs, or a quarter of --steps.",
            rich_help_panel=Section.TRAINING,
        ),
    ] = None,
    episodes: Episodes = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run the papers' tables and plots on your data. Run it again to resume."""
    if not names:
        return _list_experiments(as_json)
    if data is None:
        raise InputError("give the blocks to run on, as --data DIR")
    if protocol not in ("published", "fair"):
        raise InputError(f"--protocol is published or fair here, not {protocol!r}")
    from fewpoint.benchmark import Dataset
    from fewpoint.reproduction.laboratory import Laboratory, Scale
    from fewpoint.reproduction.presenting import table_rows
    from fewpoint.reproduction.running import Reproduction

    terminal.announce_compiling()
    blocks = Dataset(data, dataset)
    folds = range(len(blocks.spec.folds)) if fold is None else [fold]
    blocks.test_classes(folds[-1])  # which refuses a fold that there is not
    chosen = options.parse_settings(settings)
    scale = Scale(
        steps=steps, pretraining_steps=pretraining_steps, episodes=episodes, seed=seed, device=device, settings=chosen
    )
    laboratory = Laboratory(blocks, scale, out / "work")
    reports = {}
    for each in [Reproduction(name, laboratory, protocol, folds, out, overwrite) for name in dict.fromkeys(names)]:
        cells = each.run(say)
        reports[each.name] = {
            "table": str(each.sheet),
            "plot": str(each.plot),
            "cells": [cell._asdict() for cell in cells],
        }
        if not as_json:
            show(each.caption)
            show_table(table_rows(cells))
            show(f"Each fold has a figure, and the printed ones are in brackets. {each.experiment.note}".strip())
        say(f"Wrote {each.sheet} and {each.plot}")
    return show_json(reports) if as_json else None


def _list_experiments(as_json: bool) -> None:
    from fewpoint.reproduction.experiments import Catalogue

    titles = {name: each.title for name, each in Catalogue.read().experiments.items()}
    if as_json:
        show_json(titles)
    else:
        for name, title in titles.items():
            show(f"{name:{max(map(len, titles))}}  {title}")
