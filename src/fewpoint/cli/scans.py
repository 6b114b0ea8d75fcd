"""The surveyor's commands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from fewpoint.cli import options, terminal
from fewpoint.cli.terminal import say, show, show_json, show_table
from fewpoint.errors import InputError, blaming

if TYPE_CHECKING:
    from fewpoint.segmenter import Segmenter


def demo(
    out: Annotated[Path, Option("-o", "--out", metavar="FOLDER", help="Where to write.")] = Path("fewpoint-demo"),
    method: options.Method = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Make a synthetic street, label a few spots, and segment the rest."""
    from fewpoint import demo, files, formats, pictures
    from fewpoint.survey import labelling, learning, legend, reports

    model = _new_model(method, None, seed=seed)
    paths = {name: out / f"{name}.laz" for name in ("scan", "truth", "labelled")} | {"picture": out / "labelled.png"}
    with blaming(out):
        out.mkdir(parents=True, exist_ok=True)
    for path in paths.values():
        files.check_writable(path, overwrite)
    cloud, truth = demo.scene(seed)
    spots = demo.dabs(cloud.xyz, truth, 5, seed)
    say(f"Made a synthetic street of {len(cloud):,} points, and labelled five spots of each class.")
    formats.write(paths["scan"], cloud.with_labels(spots), overwrite=overwrite)
    formats.write(paths["truth"], cloud.with_labels(truth), overwrite=overwrite)
    learning.Examples(model, [paths["scan"]], "classification", None).teach(out)
    model.class_names = demo.NAMES
    _say_classes(model)
    survey = labelling.Survey([paths["scan"]], [paths["labelled"]], labelling.Options(), overwrite)
    survey.check(model.classes_.tolist(), model.class_names)
    survey.label(model)
    result = reports.thinned([paths["labelled"]], "classification", 1, legend.Legend())
    panels = [
        pictures.Panel("a few labelled spots (synthetic scene)", cloud.xyz, spots),
        pictures.Panel("result", *result),
    ]
    pictures.draw(paths["picture"], panels, demo.NAMES, overwrite)
    miou = reports.score(paths["labelled"], paths["truth"], "classification", None)["miou"]
    if as_json:
        show_json({"synthetic": True, "miou": miou, **{name: str(path) for name, path in paths.items()}})
    else:
        show(f"Mean IoU on this synthetic scene: {miou:.1f}%. Real scans are harder.")
        show(f"Wrote {paths['labelled']} and {paths['picture']}. On a scan of your own:")
        show("  fewpoint segment scan.laz --examples scan.laz -o labelled.laz")


def segment(
    scans: Annotated[list[Path], Argument(metavar="SCAN...", help="Files, folders or patterns.")],
    out: Annotated[Path, Option("-o", "--out", metavar="OUT", help="A file or, for several scans, a folder.")],
    examples: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A scan in which some points have a class. Repeatable.")
    ] = None,
    cutouts: options.Cutouts = None,
    model_file: Annotated[Path | None, Option("--model", metavar="FILE", help="A model, in place of examples.")] = None,
    method: options.Method = None,
    field: options.Field = "classification",
    unlabelled: options.Unlabelled = None,
    relabel: Annotated[bool, Option("--relabel", help="Also replace the classes that points already have.")] = False,
    confidence: Annotated[bool, Option("--confidence", help="Add a field with each label's probability.")] = False,
    preview: options.Preview = None,
    context: Annotated[
        str, Option(metavar="WHICH", help="Which scans lend each other context: auto, all or none.")
    ] = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    use: options.Use = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Fill in the classes of scans, from a few labelled points."""
    from fewpoint import formats, parallel
    from fewpoint.segmenter import Segmenter
    from fewpoint.survey import labelling, learning

    if bool(examples or cutouts) == bool(model_file):
        raise InputError("give either examples, as --examples FILE or --class NAME=FILE, or --model FILE")
    if model_file and (method or weights or use or settings or seed):
        raise InputError("--method, --weights, --use, --set and --seed are fixed in a model: give them to fewpoint fit")
    codes, paths = options.parse_codes(unlabelled), formats.find_scans(scans)
    outputs = labelling.plan_outputs(paths, out, several=paths != scans[:1])
    if model_file:
        terminal.announce_compiling()
        model = Segmenter.load(model_file, device=device, threads=threads)
        codes = model.unlabelled_codes if codes is None else codes
    else:
        model = _new_model(method, settings, weights=weights, device=device, use=use or (), seed=seed, threads=threads)
    job = labelling.Options(field=field, unlabelled=codes, relabel=relabel, confidence=confidence, context=context)
    survey = labelling.Survey(paths, outputs, job, overwrite)
    with _output_folder(out, wanted=outputs != [out]), parallel.threads(threads):
        survey.check_outputs()
        if preview:
            from fewpoint import pictures

            pictures.check_picture(preview, overwrite)
        if model_file:
            survey.check(model.classes_.tolist(), model.class_names)
        else:
            taught = formats.find_scans(examples or [])
            lessons = learning.Examples(model, taught, field, codes, options.parse_cutouts(cutouts), paths)
            survey.check(lessons.classes.tolist(), lessons.names)
            lessons.teach(outputs[0].parent)
            _say_left_alone(lessons.left_alone)
            del lessons
            model.forget()
        classes, results = _say_classes(model), survey.label(model, scheduler)
    if preview and results:
        _draw_preview(preview, survey.one_place, results, field, model, overwrite)
    if sum(result["kept"] - result["filled"] for result in results) > 0:
        say("note: most points had a class already, and kept it; --relabel replaces them")
    for error in survey.failed:
        say(f"error: {error}")
    if as_json:
        show_json(
            {"method": model.method, "classes": classes, "scans": results, "failed": list(map(str, survey.failed))}
        )
    elif results:
        rows = [[result[key] for key in ("output", "points", "filled", "kept", "left_alone")] for result in results]
        show_table([["output", "points", "filled", "kept", "left alone"], *rows])
    raise Exit(1 if survey.failed else 0)


def fit(
    examples: Annotated[list[Path], Argument(metavar="FILE...", help="Scans in which some points have a class.")],
    out: Annotated[Path, Option("-o", "--out", metavar="MODEL", help="The model file, as in survey.fewpoint.")],
    cutouts: options.Cutouts = None,
    method: options.Method = None,
    field: options.Field = "classification",
    unlabelled: options.Unlabelled = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    use: options.Use = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Learn once, for many scans."""
    from fewpoint import files, formats
    from fewpoint.survey import learning

    model = _new_model(method, settings, weights=weights, device=device, use=use or (), seed=seed, threads=threads)
    if out.suffix.lower() in formats.READABLE:
        raise InputError(f"{out}: that is a scan's name; call the model something like {out.stem}.fewpoint")
    files.check_writable(out, overwrite)
    paths, cut = formats.find_scans(examples), options.parse_cutouts(cutouts)
    lessons = learning.Examples(model, [] if cut else paths, field, options.parse_codes(unlabelled), cut, paths)
    lessons.teach(out.parent).save(out, overwrite=overwrite)
    _say_left_alone(lessons.left_alone)
    if as_json:
        show_json({"model": str(out), **model.summary(), "classes": _classes(model)})
    else:
        show_table(_class_rows(_classes(model)))
        show(f"Wrote {out}")


def score(
    result: Annotated[Path, Argument(metavar="RESULT", help="A labelled scan, or a folder of them.")],
    truth: Annotated[
        Path,
        Argument(metavar="TRUTH", help="The same points with their true classes, under the same names in a folder."),
    ],
    field: options.Field = "classification",
    unlabelled: options.Unlabelled = None,
    as_json: options.Json = False,
) -> None:
    """Compare a result with the truth: IoU by class, and a confusion matrix."""
    from fewpoint.survey import reports

    report = reports.score(result, truth, field, options.parse_codes(unlabelled))
    if as_json:
        return show_json(report)
    matrix = dict(zip(report["codes"], report["confusion"], strict=True))
    heading = ["true class", "IoU %", *(f"as {code}" for code in report["codes"])]
    show_table(
        [heading, *([report["names"].get(code, str(code)), iou, *matrix[code]] for code, iou in report["iou"].items())]
    )
    return show(f"mean IoU {report['miou']:.1f}%, accuracy {report['accuracy']:.1f}%, on {report['points']:,} points")


def info(
    file: Annotated[Path, Argument(metavar="FILE", help="A scan or a model.")],
    field: options.Field = "classification",
    as_json: options.Json = False,
) -> None:
    """Say what a scan or a model holds."""
    from fewpoint import archive, formats
    from fewpoint.survey import reports

    report = reports.describe(file, field) if file.suffix.lower() in formats.READABLE else archive.load(file)[0]
    if as_json:
        return show_json(report)
    for name, value in report.items():
        show(f"{name.replace('_', ' '):14} {_in_words(value)}")
    return None


@contextmanager
def _output_folder(folder: Path, wanted: bool) -> Iterator[None]:
    """Made if it is wanted, and removed again if nothing came to be in it."""
    if made := wanted and not folder.exists():
        with blaming(folder):
            folder.mkdir(parents=True)
    try:
        yield
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()


def _draw_preview(
    path: Path, outputs: list[Path], results: list[dict[str, Any]], field: str, model: "Segmenter", overwrite: bool
) -> None:
    from fewpoint import pictures
    from fewpoint.survey import legend, reports

    points = sum(result["points"] for result in results if Path(result["output"]) in outputs)
    title = outputs[0].name + f" and {len(outputs) - 1} beside it" * (len(outputs) > 1)
    share, names = pictures.MOST_POINTS / points, legend.Legend(model.class_names)
    panel = pictures.Panel(title, *reports.thinned(outputs, field, share, names))
    shown = sorted({*model.classes_.tolist(), *set(panel.labels[panel.labels > 0].tolist())})
    pictures.draw(
        path, [panel, pictures.cutaway(panel)], {code: _class_title(model, code) for code in shown}, overwrite
    )


def _say_left_alone(count: int) -> None:
    if count:
        say(
            f"note: {count:,} labelled points teach nothing, being withheld, LAS noise (7 and 18) or without a position"
        )


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_in_words(each)}" for key, each in value.items() if each is not None) or "none"
    if isinstance(value, list):
        return ("; " if value and isinstance(value[0], dict) else ", ").join(map(_in_words, value)) or "none"
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    return f"{value:,}" if isinstance(value, int) else f"{value:.12g}" if isinstance(value, float) else str(value)


def _new_model(method: str | None, settings: list[str] | None, **parameters: Any) -> "Segmenter":
    from fewpoint.catalogue import DEFAULT_METHOD
    from fewpoint.segmenter import Segmenter

    terminal.announce_compiling()
    return Segmenter(method or DEFAULT_METHOD, settings=options.parse_settings(settings), **parameters)


def _class_title(model: "Segmenter", code: int) -> str:
    return f"{code} {model.class_names.get(code, '')}".strip()


def _classes(model: "Segmenter") -> list[dict[str, Any]]:
    """Each class, with how far to trust it where the method can tell."""
    trust = model.trust() if model.can_advise else {}
    extra = {code: {"patches": each.patches, "estimated_iou": each.iou} for code, each in trust.items()}
    return [each | extra.get(each["code"], {}) for each in model.summary()["classes"]]


def _class_rows(classes: list[dict[str, Any]]) -> list[list[object]]:
    titles = {"points": "labelled points", "patches": "patches", "estimated_iou": "estimated IoU %"}
    keys = [key for key in titles if key in classes[0]]
    rows = [[f"{c['code']} {c['name'] or ''}", *("-" if c[key] is None else c[key] for key in keys)] for c in classes]
    return [["class", *(titles[key] for key in keys)], *rows]


def _say_classes(model: "Segmenter") -> list[dict[str, Any]]:
    for line in terminal.table(_class_rows(classes := _classes(model))):
        say(line)
    return classes
