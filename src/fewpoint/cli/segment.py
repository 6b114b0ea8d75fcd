"""The commands that learn and label: `segment` and `fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fewpoint.cli import options, tables, terminal
from fewpoint.cli.sections import Section
from fewpoint.cli.terminal import say, show, show_json, show_table
from fewpoint.errors import InputError

if TYPE_CHECKING:
    from fewpoint.methods.registry import Recipe


def segment(
    scans: Annotated[list[Path], Argument(metavar="SCANS", help="The scans to label: files, folders or patterns.")],
    out: Annotated[
        Path, Option("-o", "--out", metavar="OUT", help="Where to write: a file or, for several scans, a folder.")
    ],
    examples: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="What to learn from: a partly labelled scan or spreadsheet, a GIS layer, or the labeller's folder.",
        ),
    ] = None,
    cutouts: options.Cutouts = None,
    model_file: Annotated[
        Path | None,
        Option("--model", metavar="FILE", help="A model from fewpoint fit or the labeller, in place of examples."),
    ] = None,
    method: options.Method = None,
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    relabel: Annotated[
        bool,
        Option("--relabel", help="Also replace the classes that points already have.", rich_help_panel=Section.CHANGES),
    ] = False,
    from_: Annotated[
        list[str] | None,
        Option(
            "--from",
            metavar="CODES",
            help="Only points that have these classes may change.",
            rich_help_panel=Section.CHANGES,
        ),
    ] = None,
    to: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Only these classes may be given.", rich_help_panel=Section.CHANGES),
    ] = None,
    min_confidence: Annotated[
        float,
        Option(
            metavar="P",
            help="Give a class only where its confidence, from 0 to 1, is at least P.",
            rich_help_panel=Section.CHANGES,
            show_default=False,
        ),
    ] = 0,
    vegetation_heights: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Split vegetation by height above the ground: class 3 under A, 4 under B, and 5 above.",
            rich_help_panel=Section.OUTPUT,
        ),
    ] = None,
    height: Annotated[
        bool, Option("--height", help="Add the field HeightAboveGround.", rich_help_panel=Section.OUTPUT)
    ] = False,
    codes: options.Codes = None,
    point_format: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Upgrade LAS to this point format, 6 to 10, for codes over 31.",
            rich_help_panel=Section.OUTPUT,
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with maps of the result and places to check.")
    ] = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Add the field confidence, from 0 to 1.", rich_help_panel=Section.OUTPUT)
    ] = False,
    preview: options.Preview = None,
    no_noise: options.NoNoise = False,
    up: options.Up = None,
    unit: options.Unit = None,
    example_unit: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The unit of examples that state none; m, if only --unit is given.",
            rich_help_panel=Section.SCANS,
        ),
    ] = None,
    crs: options.Crs = None,
    use: options.Use = None,
    ignore: options.Ignore = None,
    context: Annotated[
        str,
        Option(
            metavar="WHICH",
            help="Which files are treated as one area, with no seams: auto (those that touch), all or none.",
            rich_help_panel=Section.LARGE_JOBS,
        ),
    ] = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.", rich_help_panel=Section.LARGE_JOBS)
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Fill in the classes of scans, from a few labelled points."""
    from fewpoint.pipeline import command

    terminal.announce_compiling()
    summary = command.segment(
        scans,
        out,
        examples or [],
        classes=dict(options.parse_cutouts(cutouts).items()),
        model=model_file,
        field=field,
        codes=options.parse_names_and_codes(codes),
        unlabelled=options.parse_codes(unlabelled),
        relabel=relabel,
        from_=from_,
        to=to,
        min_confidence=min_confidence,
        vegetation_heights=vegetation_heights,
        height=height,
        confidence=confidence,
        point_format=point_format,
        report=report,
        preview=preview,
        noise=not no_noise,
        up=up,
        unit=unit,
        example_unit=example_unit,
        crs=crs,
        use=use or (),
        ignore=options.parse_names(ignore),
        context=context,
        scheduler=scheduler,
        method=method,
        weights=weights,
        device=device,
        settings=options.parse_settings(settings),
        seed=seed,
        threads=threads,
        overwrite=overwrite,
        on_model=tables.say_classes,
        on_failure=lambda error: say(f"error: {error}"),
    )
    if as_json:
        show_json(summary)
    elif summary["scans"]:
        show_table(tables.count_rows(summary["scans"]))
        show()
        show_table(tables.share_rows(summary["scans"], summary["classes"]))
    raise Exit(1 if summary["failed"] else 0)


def fit(
    examples: Annotated[
        list[Path], Argument(metavar="FILES", help="Partly labelled scans; scans and layers; or a labeller's folder.")
    ],
    out: Annotated[Path, Option("-o", "--out", metavar="MODEL", help="The model file, as in survey.fewpoint.")],
    cutouts: options.Cutouts = None,
    method: options.Method = None,
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    no_noise: options.NoNoise = False,
    up: options.Up = None,
    unit: options.Unit = None,
    crs: options.Crs = None,
    codes: options.Codes = None,
    use: options.Use = None,
    ignore: options.Ignore = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Learn from examples and save the model, for segment --model."""
    from fewpoint._utils import parallel
    from fewpoint.io import files, formats
    from fewpoint.io.formats import layers
    from fewpoint.labels.policy import LabelPolicy
    from fewpoint.methods.registry import Recipe
    from fewpoint.model import storage
    from fewpoint.pipeline import command, learning, segmenting

    terminal.announce_compiling()
    recipe = _recipe(method, weights, use, ignore, up, no_noise, settings, seed, device)
    if out.suffix.lower() in formats.READABLE and out.suffix.lower() != ".bin":
        raise InputError(f"{out}: that is a scan's name; call the model something like {out.stem}.fewpoint")
    files.check_writable(out, overwrite)
    with parallel.threads(threads):
        if painted := command.labelling_among(examples, cutouts or []):
            if recipe != Recipe() or any([field, unlabelled, unit, crs, codes]):
                raise InputError(f"{painted}: a labeller's folder keeps its own options: give them to fewpoint label")
            from fewpoint.pipeline.painting.project import Project

            project = Project(painted)
            model, paths = project.model(), project.survey.paths
        else:
            paths = command.find_examples(examples, labelled=not cutouts)
            shapes = [path for path in paths if layers.is_layer(path)]
            sources = learning.Sources(
                examples=paths if not cutouts else shapes,
                cutouts=[(name, path) for name, given in options.parse_cutouts(cutouts).items() for path in given],
                codes=list(options.parse_names_and_codes(codes).items()),
                scans=[path for path in paths if path not in shapes] if cutouts else [],
                field=field,
                policy=LabelPolicy(options.parse_codes(unlabelled)),
                example_unit=options.parse_unit(unit),
                scan_crs=crs,
            )
            found = learning.Examples(recipe, sources)
            model = found.fit(out.parent)
            segmenting.note_left_alone(found)
        files.write_bytes(out, storage.dumps(model), overwrite)
        classes = segmenting.describe_classes(model, any(map(formats.is_las, paths)))
    if as_json:
        show_json({"model": str(out), **storage.summary(model), "classes": classes})
    else:
        show_table(tables.class_rows(classes))
        show(f"Wrote {out}")


def _recipe(
    method: str | None,
    weights: Path | None,
    use: list[str] | None,
    ignore: list[str] | None,
    up: str | None,
    no_noise: bool,
    settings: list[str] | None,
    seed: int,
    device: str,
) -> "Recipe":
    from fewpoint.methods.registry import DEFAULT_METHOD, Recipe

    return Recipe(
        method=method or DEFAULT_METHOD,
        weights=weights,
        use=tuple(use or ()),
        ignore=options.parse_names(ignore),
        up=up or "z",
        noise=not no_noise,
        settings=options.parse_settings(settings),
        seed=seed,
        device=device,
    )
