"""The commands that only read: `score` and `info`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fewpoint.cli import options, tables
from fewpoint.cli.terminal import show, show_json, show_table

_UNIT_KEYS = "metres_a_unit", "units"  # of a scan, and of a model


def score(
    result: Annotated[Path, Argument(metavar="RESULT", help="A labelled scan, or a folder of them.")],
    truth: Annotated[
        Path,
        Argument(metavar="TRUTH", help="The same points with their true classes, under the same names in a folder."),
    ],
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    merge: Annotated[
        list[str] | None, Option(metavar="CODES", help="Score these classes as one, as in 3,4. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare a result with the truth, by class and by file."""
    from fewpoint.labels.policy import LabelPolicy
    from fewpoint.pipeline import scoring

    merges = [options.parse_names([each]) for each in merge or []]
    report = scoring.score(result, truth, field, LabelPolicy(options.parse_codes(unlabelled)), merges)
    if as_json:
        show_json(report)
        return
    if len(report["files"]) > 1:
        show_table(tables.file_rows(report))
        show()
    show_table(tables.score_rows(report))
    if report["left_out"]:
        reasons = "being unlabelled, withheld, LAS noise or without a position in the truth"
        show(f"{report['left_out']:,} points are left out, {reasons}; --unlabelled sets the codes")
    show(f"mean IoU {report['miou']:.1f}%, accuracy {report['accuracy']:.1f}%, on {report['points']:,} points")


def info(
    file: Annotated[Path, Argument(metavar="FILE", help="A scan, a folder of scans, or a model.")],
    field: options.Field = "classification",
    as_json: options.Json = False,
) -> None:
    """Say what a scan, a folder of scans or a model holds."""
    from fewpoint.io import archive, formats
    from fewpoint.pipeline import summaries

    if file.is_dir():
        scans = [{"file": str(path), **summaries.summarise(path, field)} for path in formats.find_scans([file])]
        if as_json:
            show_json({"scans": scans})
        else:
            columns = "file", "points", "colour", "crs", "classes"
            show_table([columns, *([_in_words(scan[column]) for column in columns] for scan in scans)])
        return
    if formats.kind_of(file) == "scan":
        report = summaries.summarise(file, field)
    else:
        report = {name: value for name, value in archive.load(file)[0].items() if name not in ("features", "profiles")}
    if as_json:
        show_json(report)
        return
    for name, value in report.items():
        if name in _UNIT_KEYS and value:
            name, value = "unit", "{:.6g} m across, {:.6g} m up".format(*value)
        show(f"{name.replace('_', ' '):14} {_in_words(value)}")


def _in_words(value: Any) -> str:
    match value:
        case dict():
            return ", ".join(f"{key}: {_in_words(each)}" for key, each in value.items() if each is not None) or "none"
        case [dict(), *_]:
            return "; ".join(map(_in_words, value))
        case list():
            return ", ".join(map(_in_words, value)) or "none"
        case None | bool():
            return {None: "none", True: "yes", False: "no"}[value]
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.12g}"
    return str(value)
