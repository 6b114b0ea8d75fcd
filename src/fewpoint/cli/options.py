"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewpoint.cli.sections import Section
from fewpoint.errors import InputError

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Field = Annotated[str, Option(metavar="NAME", help="The field that holds the labels.")]
ChosenField = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The field that holds the labels, where it is not the usual one.",
        rich_help_panel=Section.LABELS,
    ),
]
Unlabelled = Annotated[
    str | None,
    Option(
        metavar="CODES",
        help="The codes that mean no class, as in 0,1; or the word none.",
        rich_help_panel=Section.LABELS,
    ),
]
Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="pyramid (the default), tfs3d, taylorseg-nn, seg-nn, point-nn, or a trained one.",
        rich_help_panel=Section.METHOD,
        show_default=False,
    ),
]
Use = Annotated[
    list[str] | None,
    Option(metavar="FIELD", help="Also learn from this numeric field. Repeatable.", rich_help_panel=Section.METHOD),
]
Ignore = Annotated[
    list[str] | None,
    Option(
        metavar="FIELD",
        help="A field not to learn from: colour, intensity or returns. Repeatable.",
        rich_help_panel=Section.METHOD,
    ),
]
Up = Annotated[
    str | None,
    Option(
        metavar="AXIS", help="The axis that points up, such as y or -z; z by default.", rich_help_panel=Section.SCANS
    ),
]
NoNoise = Annotated[
    bool, Option("--no-noise", help="Label stray points like any other, not as noise.", rich_help_panel=Section.SCANS)
]
Unit = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The unit of scans that state none: m, cm, mm, km, ft, us-ft, in or degrees.",
        rich_help_panel=Section.SCANS,
    ),
]
Weights = Annotated[
    Path | None,
    Option(metavar="FILE", help="For a trained method: a file from fewpoint train.", rich_help_panel=Section.METHOD),
]
Device = Annotated[
    str,
    Option(
        metavar="NAME", help="cpu or, for the networks, a PyTorch device such as cuda.", rich_help_panel=Section.METHOD
    ),
]
Cutouts = Annotated[
    list[str] | None,
    Option(
        "--class",
        metavar="NAME=FILE",
        help="A file of examples of one class: a cut-out of the scan, or a GIS layer. Repeatable.",
        rich_help_panel=Section.LABELS,
    ),
]
Codes = Annotated[
    list[str] | None,
    Option(
        "--code",
        metavar="NAME=CODE",
        help="Choose a class's code, as in hedge=23. Repeatable.",
        rich_help_panel=Section.LABELS,
    ),
]
Crs = Annotated[
    str | None,
    Option(
        metavar="CODE",
        help="The CRS of scans that state none, as in EPSG:25832, to place GIS layers.",
        rich_help_panel=Section.LABELS,
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a setting of the method. Repeatable.",
        rich_help_panel=Section.METHOD,
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Fixes every random draw.", rich_help_panel=Section.METHOD)]
Threads = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Threads to use; one a core by default.", rich_help_panel=Section.LARGE_JOBS),
]
Preview = Annotated[
    Path | None, Option(metavar="FILE.png", help="Also draw a picture of the result.", rich_help_panel=Section.OUTPUT)
]


def parse_codes(text: str | None, option: str = "--unlabelled") -> list[int] | None:
    if text is None:
        return None
    try:
        return [] if text.strip().lower() == "none" else [int(code) for code in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes codes, as in 0,1, or the word none; not {text!r}") from None


def parse_unit(unit: str | None) -> str | None:
    if unit is not None:
        from fewpoint.io.coordinates import stated_unit

        stated_unit(unit)
    return unit


def parse_names(names: list[str] | None) -> tuple[str, ...]:
    """From an option that may be repeated, or given a list with commas."""
    return tuple(name.strip() for listed in names or [] for name in listed.split(",") if name.strip())


def parse_pairs(option: str, pairs: list[str] | None) -> list[tuple[str, str]]:
    parts = [pair.partition("=") for pair in pairs or []]
    for name, _, value in parts:
        if not name.strip() or not value:
            raise InputError(f"{option} takes a name, = and a value; not {name + _ + value!r}")
    return [(name.strip(), value) for name, _, value in parts]


def parse_cutouts(pairs: list[str] | None) -> dict[str, list[Path]]:
    cutouts: dict[str, list[Path]] = {}
    for name, file in parse_pairs("--class", pairs):
        cutouts.setdefault(name, []).append(Path(file).expanduser())
    return cutouts


def parse_names_and_codes(pairs: list[str] | None) -> dict[str, int]:
    named = parse_pairs("--code", pairs)
    if not all(code.strip().isdecimal() for _, code in named) or len(dict(named)) < len(named):
        raise InputError("--code gives each name one code of its own, as in --code hedge=23")
    return {name: int(code) for name, code in named}


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    return {name.replace("-", "_"): value for name, value in parse_pairs("--set", pairs)}
