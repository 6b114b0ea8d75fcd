"""The surveyor's commands."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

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
    from fewpoint.survey import labelling, learning, reports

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
    learning.Examples([paths["scan"]], "classification", None).teach(model)
    model.class_names = demo.NAMES
    _say_classes(model)
    labelling.label(paths["scan"], paths["labelled"], model, labelling.Options(overwrite=overwrite))
    result = reports.thinned([paths["labelled"]], "classification", 1)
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
    scans: Annotated[list[Path], Argument(metavar="SCAN...", help="The scans to label.")],
    out: Annotated[Path, Option("-o", "--out", metavar="OUT", help="A file or, for several scans, a folder.")],
    examples: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A scan in which some points have a class. Repeatable.")
    ] = None,
    model_file: Annotated[Path | None, Option("--model", metavar="FILE", help="A model, in place of examples.")] = None,
    method: options.Method = None,
    field: options.Field = "classification",
    unlabelled: options.Unlabelled = None,
    relabel: Annotated[bool, Option("--relabel", help="Also replace the classes that points already have.")] = False,
    confidence: Annotated[bool, Option("--confidence", help="Add a field with each label's probability.")] = False,
    preview: options.Preview = None,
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
    from fewpoint.segmenter import Segmenter
    from fewpoint.survey import labelling, learning, reports

    if bool(examples) == bool(model_file):
        raise InputError("give either --examples FILE, a scan in which some points have a class, or --model FILE")
    if model_file and (method or weights or use or settings or seed):
        raise InputError("--method, --weights, --use, --set and --seed are fixed in a model: give them to fewpoint fit")
    codes, outputs = options.parse_codes(unlabelled), labelling.plan_outputs(scans, out)
    if model_file:
        terminal.announce_compiling()
        model, lessons = Segmenter.load(model_file, device=device, threads=threads), None
        codes = model.unlabelled_codes if codes is None else codes
    else:
        model, lessons = (
            _new_model(method, settings, weights=weights, device=device, use=use or (), seed=seed, threads=threads),
            learning.Examples(examples or [], field, codes),
        )
    job = labelling.Options(field=field, unlabelled=codes, relabel=relabel, confidence=confidence, overwrite=overwrite)
    made = outputs != [out] and not out.exists()
    try:
        if made:
            with blaming(out):
                out.mkdir(parents=True)
        if preview:
            from fewpoint import pictures

            pictures.check_picture(preview, overwrite)
        for scan, output in zip(scans, outputs, strict=True):
            labelling.check(scan, output, lessons.classes if lessons else model.classes_, job)
        classes = _say_classes(lessons.teach(model) if lessons else model)
        results = [labelling.label(scan, output, model, job) for scan, output in zip(scans, outputs, strict=True)]
    finally:
        if made:
            with suppress(OSError):
                out.rmdir()  # only if nothing was written
    if preview:
        share = pictures.MOST_POINTS / sum(result["points"] for result in results)
        panel = pictures.Panel(out.name, *reports.thinned(outputs, field, share))
        shown = sorted({*model.classes_.tolist(), *set(panel.labels[panel.labels > 0].tolist())})
        pictures.draw(preview, [panel, pictures.cutaway(panel)], {c: _class_title(model, c) for c in shown}, overwrite)
    if as_json:
        show_json({"method": model.method, "classes": classes, "scans": results})
    else:
        columns = ("points", "filled", "kept", "left_alone")
        rows = [[result["output"], *(result[column] for column in columns)] for result in results]
        show_table([["output", "points", "filled", "kept", "left alone"], *rows])


def fit(
    examples: Annotated[list[Path], Argument(metavar="FILE...", help="Scans in which some points have a class.")],
    out: Annotated[Path, Option("-o", "--out", metavar="MODEL", help="The model file, as in survey.fewpoint.")],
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
    learning.Examples(examples, field, options.parse_codes(unlabelled)).teach(model).save(out, overwrite=overwrite)
    if as_json:
        show_json({"model": str(out), **model.summary(), "classes": _classes(model)})
    else:
        show_table(_class_rows(_classes(model)))
        show(f"Wrote {out}")


def score(
    result: Annotated[Path, Argument(metavar="RESULT", help="A labelled scan.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="The same points with their true classes.")],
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
    show_table([heading, *([str(code), iou, *matrix[code]] for code, iou in report["iou"].items())])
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


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_in_words(each)}" for key, each in value.items() if each is not None) or "none"
    if isinstance(value, list):
        return ("; " if value and isinstance(value[0], dict) else ", ").join(map(_in_words, value)) or "none"
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    return f"{value:,}" if isinstance(value, int) else f"{value:.12g}" if isinstance(value, float) else str(value)


def _new_model(method: str | None, settings: list[str] | None, **parameters: Any) -> "Segmenter":
    from fewpoint.segmenter import DEFAULT_METHOD, Segmenter

    terminal.announce_compiling()
    return Segmenter(method or DEFAULT_METHOD, settings=options.parse_settings(settings), **parameters)


def _class_title(model: "Segmenter", code: int) -> str:
    return f"{code} {model.class_names.get(code, '')}".strip()


def _classes(model: "Segmenter") -> list[dict[str, Any]]:
    """Each class, with how far to trust it where the method can tell."""
    trust = model.trust() if model.method == "pyramid" else {}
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
