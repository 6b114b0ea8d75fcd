"""`fewpoint benchmark` and `fewpoint audit`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fewpoint.cli import options, terminal
from fewpoint.cli.research.episode_options import (
    CacheSize,
    Data,
    DatasetName,
    Episodes,
    Fold,
    Method,
    NoCache,
    Protocol,
    Shots,
    Ways,
    Wiring,
)
from fewpoint.cli.sections import Section
from fewpoint.cli.terminal import say, show, show_json, show_table
from fewpoint.errors import InputError

if TYPE_CHECKING:
    from fewpoint.benchmark import Dataset, Model, Result
    from fewpoint.benchmark.studies import Entry


def benchmark(
    data: Data,
    dataset: DatasetName = None,
    method: Method = "pyramid",
    ways: Ways = 2,
    shots: Shots = 1,
    fold: Fold = 0,
    protocol: Protocol = "fair",
    episodes: Episodes = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    weights: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="From fewpoint train. With --table, one a fold.", rich_help_panel=Section.METHOD),
    ] = None,
    wiring: Wiring = None,
    device: options.Device = "cpu",
    table: Annotated[
        bool,
        Option(
            "--table",
            help="A paper's whole row: 2 and 3 ways, 1 and 5 shots, every fold.",
            rich_help_panel=Section.OUTPUT,
        ),
    ] = False,
    sweep: Annotated[
        str | None, Option(metavar="NAME=A,B,C", help="Score each value of a setting.", rich_help_panel=Section.OUTPUT)
    ] = None,
    out: Annotated[
        Path,
        Option(
            "-o", "--out", metavar="NAME", help="A sweep writes NAME.csv and NAME.png.", rich_help_panel=Section.OUTPUT
        ),
    ] = Path("sweep"),
    preview: Annotated[
        Path | None, Option(metavar="FILE.png", help="Also draw an episode.", rich_help_panel=Section.OUTPUT)
    ] = None,
    no_cache: NoCache = False,
    cache_mb: CacheSize = 2000,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Score a method on few-shot episodes."""
    from fewpoint.benchmark import Dataset, Setup, evaluate, studies

    blocks = Dataset(data, dataset)
    setup = Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, episodes=episodes, seed=seed)
    cache_megabytes = 0 if no_cache else cache_mb
    if table + bool(sweep) + bool(preview) > 1:
        raise InputError("give only one of --table, --sweep and --preview")
    if weights and len(weights) != (len(blocks.spec.folds) if table else 1):
        raise InputError("give --weights once or, with --table, once for each fold in order")

    def load(changes: dict[str, str], weights_number: int = 0) -> "Model":
        chosen = options.parse_settings(settings) | changes
        path = weights[weights_number] if weights else None
        return _load_model(method, blocks, chosen, seed, path, wiring, device, cache_megabytes)

    if table:
        by_fold = [load({}, number) for number in range(len(blocks.spec.folds))]
        return _show_row(studies.paper_row(by_fold, blocks, setup), as_json)
    if sweep:
        ((name, values),) = options.parse_settings([sweep]).items()
        models = {value.strip(): load({name: value}) for value in values.split(",")}
        results = studies.sweep(method, name, models, blocks, setup, out, overwrite)
        say(f"Wrote {out}.csv and {out}.png")
        return _show_sweep(name, results, as_json)
    model = load({})
    if preview:
        from fewpoint.benchmark import figures
        from fewpoint.io import pictures

        pictures.check_picture(preview, overwrite)
    result = evaluate(model, blocks, setup)
    if preview:
        figures.draw_episode(preview, model, blocks, setup, overwrite)
    if as_json:
        return show_json({"method": method, "dataset": blocks.spec.name, **asdict(setup), **asdict(result)})
    return _show_result(result, protocol)


def audit(
    data: Data,
    dataset: DatasetName = None,
    method: Method = "pyramid",
    ways: Ways = 2,
    shots: Shots = 1,
    fold: Fold = 0,
    protocol: Annotated[str, Option(hidden=True)] = "fair",  # taken, so that a benchmark's line can be reused
    episodes: Episodes = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    weights: options.Weights = None,
    wiring: Wiring = None,
    device: options.Device = "cpu",
    no_cache: NoCache = False,
    cache_mb: CacheSize = 2000,
    as_json: options.Json = False,
) -> None:
    """Measure how much of a score comes from the benchmark's leaks."""
    from fewpoint.benchmark import Dataset, Setup, audit

    blocks = Dataset(data, dataset)
    setup = Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, episodes=episodes, seed=seed)
    cache_megabytes = 0 if no_cache else cache_mb
    model = _load_model(
        method, blocks, options.parse_settings(settings), seed, weights, wiring, device, cache_megabytes
    )
    report = audit(model, blocks, setup)
    if as_json:
        return show_json(asdict(report))
    show_table([["episodes", "mIoU %"], *report.scores.items()])
    return show(report.verdict)


def _load_model(
    method: str,
    data: "Dataset",
    settings: dict[str, str],
    seed: int,
    weights: Path | None,
    wiring: str | None,
    device: str,
    cache_megabytes: int,
) -> "Model":
    from fewpoint.benchmark import load_model

    terminal.announce_compiling()
    if ":" in method:
        sys.path.append(str(Path.cwd()))
    return load_model(
        method,
        data,
        settings=settings,
        seed=seed,
        weights=weights,
        wiring=wiring,
        device=device,
        cache_megabytes=cache_megabytes,
    )


def _show_result(result: "Result", protocol: str) -> None:
    show_table([["class", "IoU %"], *result.iou.items(), *([name, "left out"] for name in result.left_out)])
    low, high = result.ci95
    show(
        f"mIoU {result.miou:.1f} (95% interval {low:.1f} to {high:.1f}) under {protocol}, "
        f"from {result.episodes:,} episodes in {result.seconds:.1f} s"
    )


def _show_sweep(setting: str, results: dict[str, "Result"], as_json: bool) -> None:
    from fewpoint.benchmark.studies import sweep_rows

    if as_json:
        show_json({"setting": setting, "values": {value: asdict(result) for value, result in results.items()}})
    else:
        show_table(sweep_rows(setting, results))


def _show_row(row: list[list["Entry"]], as_json: bool) -> None:
    if as_json:
        return show_json({"cells": [asdict(setup) | asdict(result) for by_fold in row for setup, result in by_fold]})
    lines: list[list[object]] = [["episodes", *(f"fold {entry.setup.fold}" for entry in row[0]), "mean"]]
    for by_fold in row:
        setup = by_fold[0].setup
        scores = [entry.result.miou for entry in by_fold]
        lines.append([f"{setup.ways}-way {setup.shots}-shot", *scores, sum(scores) / len(scores)])
    return show_table(lines)
