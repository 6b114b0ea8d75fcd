"""The researcher's commands."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fewpoint.cli import options, terminal
from fewpoint.cli.terminal import say, show, show_json, show_table
from fewpoint.errors import InputError

if TYPE_CHECKING:
    from fewpoint.benchmark import Dataset, Model, Result, Setup

Data = Annotated[Path, Option(metavar="DIR", help="A folder of blocks, as fewpoint prepare writes it.")]
DatasetName = Annotated[
    str | None, Option(metavar="NAME", help="s3dis, scannet or scans; read from the folder by default.")
]
Method = Annotated[str, Option(metavar="NAME", help="Any of fewpoint's methods, or module:factory for your own.")]
Ways = Annotated[int, Option(min=1, metavar="N", help="Classes in an episode.")]
Shots = Annotated[int, Option(min=1, metavar="K", help="Support blocks for each class.")]
Fold = Annotated[int, Option(min=0, metavar="F", help="The fold whose classes are tested.")]
Protocol = Annotated[str, Option(metavar="NAME", help="fair, published or dense.")]
Episodes = Annotated[int | None, Option(min=1, metavar="E", help="For each combination of classes; 100 by default.")]
Wiring = Annotated[str | None, Option(metavar="NAME", help="A trained head's: paper, or the leaky released.")]
NoCache = Annotated[bool, Option("--no-cache", help="Encode every block afresh.")]
CacheSize = Annotated[int, Option("--cache-mb", min=0, metavar="MB", help="The most memory for kept features.")]


def prepare(
    dataset: Annotated[
        str, Argument(metavar="s3dis|scannet|scans", help="scans is a folder of your own labelled scans.")
    ],
    raw: Annotated[Path, Argument(metavar="RAW", help="The data set as it ships.")],
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="Where the blocks go.")],
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME=CODES", help="For scans: a class. Repeatable.")
    ] = None,
    folds: Annotated[
        list[str] | None, Option("--fold", metavar="NAME,NAME", help="For scans: a fold's classes. Repeatable.")
    ] = None,
    block_size: Annotated[
        float | None, Option(metavar="SIZE", help="For scans; sized from their density by default.")
    ] = None,
    field: options.Field = "classification",
    as_json: options.Json = False,
) -> None:
    """Cut a data set into blocks. Run it again to resume."""
    from fewpoint.benchmark import prepare
    from fewpoint.benchmark.datasets import OWN, SPECS
    from fewpoint.io import formats

    recipe = None
    if dataset == OWN:
        paths = formats.find_scans([raw], labelled=True)
        named = {
            name: options.parse_codes(codes, "--class") or [] for name, codes in options.parse_pairs("--class", classes)
        }
        spec, ids = prepare.own_spec(
            paths, named, [[n.strip() for n in fold.split(",")] for fold in folds or []], block_size, field
        )
        rooms, recipe = prepare.rooms_of_scans(paths, ids, field), (ids, field)
    elif dataset not in SPECS:
        raise InputError(f"there is no data set {dataset!r}; choose from {', '.join([*SPECS, OWN])}")
    elif classes or folds or block_size:
        raise InputError(f"{dataset} has its own classes, folds and block size; those options are for scans")
    else:
        spec, rooms = SPECS[dataset], (prepare.rooms_of_s3dis if dataset == "s3dis" else prepare.rooms_of_scannet)(raw)
    report = prepare.prepare(rooms, spec, out, recipe=recipe)
    for cause in report["failed"]:
        say(f"error: {cause}")
    if as_json:
        show_json(report)
    else:
        show(f"Cut {report['rooms']:,} scans into {report['blocks']:,} blocks of side {spec.block_size:g}, in {out}")
    raise Exit(1 if report["failed"] else 0)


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
        list[Path] | None, Option(metavar="FILE", help="From fewpoint train. With --table, one a fold.")
    ] = None,
    wiring: Wiring = None,
    device: options.Device = "cpu",
    table: Annotated[
        bool, Option("--table", help="A paper's whole row: 2 and 3 ways, 1 and 5 shots, every fold.")
    ] = False,
    sweep: Annotated[str | None, Option(metavar="NAME=A,B,C", help="Score each value of a setting.")] = None,
    out: Annotated[Path, Option("-o", "--out", metavar="NAME", help="A sweep writes NAME.csv and NAME.png.")] = Path(
        "sweep"
    ),
    preview: Annotated[Path | None, Option(metavar="FILE.png", help="Also draw an episode.")] = None,
    no_cache: NoCache = False,
    cache_mb: CacheSize = 2000,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Score a method on few-shot episodes."""
    from fewpoint.benchmark import Dataset, Setup, evaluate, studies

    blocks, setup = (
        Dataset(data, dataset),
        Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, episodes=episodes, seed=seed),
    )
    if table + bool(sweep) + bool(preview) > 1:
        raise InputError("give only one of --table, --sweep and --preview")
    if weights and len(weights) != (len(blocks.spec.folds) if table else 1):
        raise InputError("give --weights once or, with --table, once for each fold in order")

    def load(changes: dict[str, str], file: int = 0) -> "Model":
        chosen, path = options.parse_settings(settings) | changes, weights[file] if weights else None
        return _model(method, blocks, chosen, seed, path, wiring, device, 0 if no_cache else cache_mb)

    if table:
        by_fold = [load({}, number) for number in range(len(blocks.spec.folds))]
        return _show_row(studies.paper_row(by_fold, blocks, setup), as_json)
    if sweep:
        ((name, values),) = options.parse_settings([sweep]).items()
        models = {value.strip(): load({name: value}) for value in values.split(",")}
        results = studies.sweep(method, name, models, blocks, setup, out, overwrite)
        say(f"Wrote {out}.csv and {out}.png")
        if as_json:
            return show_json({"setting": name, "values": {value: asdict(each) for value, each in results.items()}})
        return show_table(studies.sweep_rows(name, results))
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
    show_table([["class", "IoU %"], *result.iou.items(), *([name, "left out"] for name in result.left_out)])
    return show(
        f"mIoU {result.miou:.1f} (95% interval {result.ci95[0]:.1f} to {result.ci95[1]:.1f}) under {protocol}, "
        f"from {result.episodes:,} episodes in {result.seconds:.1f} s"
    )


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
    """Find out how much of a method's score comes from the published protocol's leaks."""
    from fewpoint.benchmark import Dataset, Setup, audit

    blocks, setup = (
        Dataset(data, dataset),
        Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, episodes=episodes, seed=seed),
    )
    model = _model(
        method, blocks, options.parse_settings(settings), seed, weights, wiring, device, 0 if no_cache else cache_mb
    )
    report = audit(model, blocks, setup)
    if as_json:
        return show_json(asdict(report))
    show_table([["episodes", "mIoU %"], *report.scores.items()])
    return show(report.verdict)


def train(
    data: Data,
    method: Annotated[str, Option(metavar="NAME", help="tfs3d-t, tfs3d-t*, taylorseg-pn, seg-pn or tfs3d-r.")],
    out: Annotated[Path, Option("-o", "--out", metavar="WEIGHTS", help="The weights file to write.")],
    dataset: DatasetName = None,
    fold: Annotated[int, Option(min=0, metavar="F", help="The fold whose classes are kept out of training.")] = 0,
    steps: Annotated[int, Option(min=1, max=10**7, metavar="N", help="Steps of one episode each.")] = 24_000,
    protocol: Annotated[str, Option(metavar="NAME", help="fair or published.")] = "fair",
    wiring: Wiring = None,
    ways: Ways = 2,
    shots: Shots = 1,
    rate: Annotated[float, Option(metavar="R", help="The first learning rate; it halves every 7,000 steps.")] = 0.001,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train a network's weights. Run it again to resume."""
    from fewpoint._utils import extras

    extras.require("torch", "training")
    from fewpoint import training
    from fewpoint.benchmark import Dataset, Setup

    terminal.announce_compiling()
    chosen = options.parse_settings(settings) | ({"wiring": wiring} if wiring else {})
    setup = Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, seed=seed)
    report = training.train(
        training.Trainer(Dataset(data, dataset), method, setup, chosen, device, rate), steps, out, overwrite
    )
    if as_json:
        return show_json(report)
    show(f"Trained on {', '.join(report['trained_on'])}. The loss is in {report['log']}.")
    return show(
        f"Wrote {out} from step {report['picked_step']:,}, with a held-back mIoU of {report['held_back_miou']:.1f}."
    )


def _model(
    method: str,
    data: "Dataset",
    settings: dict[str, str],
    seed: int,
    weights: Path | None,
    wiring: str | None,
    device: str,
    cache: int,
) -> "Model":
    from fewpoint.benchmark import load_model

    terminal.announce_compiling()
    if ":" in method:
        sys.path.append(str(Path.cwd()))
    return load_model(
        method, data, settings=settings, seed=seed, weights=weights, wiring=wiring, device=device, cache_megabytes=cache
    )


def _show_row(cells: list[list[tuple["Setup", "Result"]]], as_json: bool) -> None:
    if as_json:
        return show_json({"cells": [asdict(setup) | asdict(result) for folds in cells for setup, result in folds]})
    rows: list[list[object]] = [["episodes", *(f"fold {setup.fold}" for setup, _ in cells[0]), "mean"]]
    for folds in cells:
        setup, scores = folds[0][0], [result.miou for _, result in folds]
        rows.append([f"{setup.ways}-way {setup.shots}-shot", *scores, sum(scores) / len(scores)])
    return show_table(rows)
