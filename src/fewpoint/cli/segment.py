"""The commands that learn and label: `segment` and `fit`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from fewpoint.cli import options, tables, terminal
from fewpoint.cli.terminal import say, show, show_json, show_table
from fewpoint.errors import InputError

if TYPE_CHECKING:
    from fewpoint.methods.registry import Recipe
    from fewpoint.model.model import Model
    from fewpoint.pipeline.segmenting import Outcome


def segment(
    scans: Annotated[list[Path], Argument(metavar="SCAN...", help="Files, folders or patterns.")],
    out: Annotated[Path, Option("-o", "--out", metavar="OUT", help="A file or, for several scans, a folder.")],
    examples: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A scan in which some points have a class. Repeatable.")
    ] = None,
    cutouts: options.Cutouts = None,
    model_file: Annotated[Path | None, Option("--model", metavar="FILE", help="A model, in place of examples.")] = None,
    method: options.Method = None,
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    relabel: Annotated[bool, Option("--relabel", help="Also replace the classes that points already have.")] = False,
    confidence: Annotated[bool, Option("--confidence", help="Add a field with each label's probability.")] = False,
    preview: options.Preview = None,
    no_noise: options.NoNoise = False,
    up: options.Up = None,
    unit: options.Unit = None,
    example_unit: Annotated[
        str | None, Option(metavar="NAME", help="The same for the examples; m, if --unit is given.")
    ] = None,
    use: options.Use = None,
    ignore: options.Ignore = None,
    context: Annotated[
        str, Option(metavar="WHICH", help="Which scans lend each other context: auto, all or none.")
    ] = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Fill in the classes of scans, from a few labelled points."""
    from fewpoint._utils import parallel
    from fewpoint.cloud import LABELS
    from fewpoint.io import formats
    from fewpoint.labels.policy import LabelPolicy
    from fewpoint.model import storage
    from fewpoint.pipeline import jobs, labelling, learning, segmenting

    if bool(examples or cutouts) == bool(model_file):
        raise InputError("give either examples, as --examples FILE or --class NAME=FILE, or --model FILE")
    if model_file and (method or weights or use or settings or seed or example_unit):
        fixed = "--method, --weights, --use, --set, --seed and the examples' unit"
        raise InputError(f"{fixed} are fixed in a model: give them to fewpoint fit")
    terminal.announce_compiling()
    policy = LabelPolicy(options.parse_codes(unlabelled))
    unit = options.parse_unit(unit)
    job = jobs.Options(
        field=field or LABELS, policy=policy, relabel=relabel, confidence=confidence, context=context, unit=unit
    )
    paths = formats.find_scans(scans)
    outputs = labelling.plan_outputs(paths, out, several=paths != scans[:1])

    model_or_request: Model | segmenting.FitRequest
    if model_file:
        choices = {"ignore": options.parse_names(ignore), "up": up, "noise": False if no_noise else None}
        model_or_request = storage.load(model_file, device).with_choices(**choices)
    else:
        sources = learning.Sources(
            examples=formats.find_scans(examples or [], labelled=True),
            cutouts=options.parse_cutouts(cutouts),
            scans=paths,
            field=field,
            policy=policy,
            example_unit=options.parse_unit(example_unit),
            scan_unit=unit,
        )
        model_or_request = segmenting.FitRequest(
            _recipe(method, weights, use, ignore, up, no_noise, settings, seed, device), sources
        )

    classes: list[dict[str, Any]] = []
    with segmenting.output_folder(out) if outputs != [out] else nullcontext(), parallel.threads(threads):
        if preview:
            from fewpoint.io import pictures

            pictures.check_picture(preview, overwrite)
        outcome = segmenting.segment_files(
            paths,
            outputs,
            model_or_request,
            job,
            overwrite=overwrite,
            scheduler=scheduler,
            announce=lambda model: classes.extend(tables.say_classes(model)),
        )
    if preview and outcome.reports:
        from fewpoint.pipeline.preview import draw_preview

        draw_preview(preview, outcome, job.field, overwrite)
    _show_outcome(outcome, classes, as_json)
    raise Exit(1 if outcome.failed else 0)


def fit(
    examples: Annotated[list[Path], Argument(metavar="FILE...", help="Scans in which some points have a class.")],
    out: Annotated[Path, Option("-o", "--out", metavar="MODEL", help="The model file, as in survey.fewpoint.")],
    cutouts: options.Cutouts = None,
    method: options.Method = None,
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    no_noise: options.NoNoise = False,
    up: options.Up = None,
    unit: options.Unit = None,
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
    """Learn once, for many scans."""
    from fewpoint._utils import parallel
    from fewpoint.io import files, formats
    from fewpoint.labels.policy import LabelPolicy
    from fewpoint.model import storage
    from fewpoint.pipeline import learning, segmenting

    terminal.announce_compiling()
    recipe = _recipe(method, weights, use, ignore, up, no_noise, settings, seed, device)
    if out.suffix.lower() in formats.READABLE and out.suffix.lower() != ".bin":
        raise InputError(f"{out}: that is a scan's name; call the model something like {out.stem}.fewpoint")
    files.check_writable(out, overwrite)
    paths = formats.find_scans(examples, labelled=not cutouts)
    sources = learning.Sources(
        examples=[] if cutouts else paths,
        cutouts=options.parse_cutouts(cutouts),
        scans=paths if cutouts else [],
        field=field,
        policy=LabelPolicy(options.parse_codes(unlabelled)),
        example_unit=options.parse_unit(unit),
    )
    with parallel.threads(threads):
        found = learning.Examples(recipe, sources)
        model = found.fit(out.parent)
        files.write_bytes(out, storage.dumps(model), overwrite)
        segmenting.note_left_alone(found)
        classes = tables.classes_of(model)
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


def _show_outcome(outcome: "Outcome", classes: list[dict[str, Any]], as_json: bool) -> None:
    if sum(report["kept"] - report["filled"] for report in outcome.reports) > 0:
        say("note: most points had a class already, and kept it; --relabel replaces them")
    for error in outcome.failed:
        say(f"error: {error}")
    if as_json:
        failed = [str(error) for error in outcome.failed]
        method = outcome.model.recipe.method
        show_json({"method": method, "classes": classes, "scans": outcome.reports, "failed": failed})
    elif outcome.reports:
        show_table(tables.count_rows(outcome.reports))
        show()
        show_table(tables.share_rows(outcome.reports, classes))
