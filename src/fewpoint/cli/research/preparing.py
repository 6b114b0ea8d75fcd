"""`fewpoint prepare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fewpoint.cli import options
from fewpoint.cli.terminal import say, show, show_json
from fewpoint.errors import InputError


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
        fold_classes = [[name.strip() for name in fold.split(",")] for fold in folds or []]
        spec, ids = prepare.own_spec(paths, named, fold_classes, block_size, field)
        rooms = prepare.rooms_of_scans(paths, ids, field)
        recipe = ids, field
    elif dataset not in SPECS:
        raise InputError(f"there is no data set {dataset!r}; choose from {', '.join([*SPECS, OWN])}")
    elif classes or folds or block_size:
        raise InputError(f"{dataset} has its own classes, folds and block size; those options are for scans")
    else:
        spec = SPECS[dataset]
        rooms = prepare.rooms_of_s3dis(raw) if dataset == "s3dis" else prepare.rooms_of_scannet(raw)
    report = prepare.prepare(rooms, spec, out, recipe=recipe)
    for cause in report["failed"]:
        say(f"error: {cause}")
    if as_json:
        show_json(report)
    else:
        show(f"Cut {report['rooms']:,} scans into {report['blocks']:,} blocks of side {spec.block_size:g}, in {out}")
    raise Exit(1 if report["failed"] else 0)
