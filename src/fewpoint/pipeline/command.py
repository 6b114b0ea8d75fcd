"""`fewpoint segment` as a function. The command parses its options, calls this, and prints what it returns."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from fewpoint._utils import parallel
from fewpoint.cloud import LABELS
from fewpoint.errors import FileError, InputError, warn
from fewpoint.io import coordinates, files, formats
from fewpoint.io.files import PathLike
from fewpoint.io.formats import layers
from fewpoint.labels.policy import LabelPolicy
from fewpoint.methods.registry import DEFAULT_METHOD, Recipe
from fewpoint.model import storage
from fewpoint.model.model import Model
from fewpoint.pipeline import labelling, learning, segmenting
from fewpoint.pipeline.painting.folder import is_labelling
from fewpoint.pipeline.rules import Classes, Options
from fewpoint.spatial import tiles

Paths = PathLike | Iterable[PathLike]
Codes = int | str | Iterable[int | str]


def segment(
    scans: Paths,
    out: PathLike,
    examples: Paths = (),
    *,
    classes: Mapping[str | int, Paths] | None = None,
    model: PathLike | None = None,
    field: str | None = None,
    codes: Mapping[str, int] | None = None,
    unlabelled: Iterable[int] | None = None,
    relabel: bool = False,
    from_: Codes | None = None,
    to: Codes | None = None,
    min_confidence: float = 0,
    vegetation_heights: str | Iterable[float] | None = None,
    height: bool = False,
    confidence: bool = False,
    point_format: int | None = None,
    report: PathLike | None = None,
    preview: PathLike | None = None,
    noise: bool = True,
    up: str | None = None,
    unit: str | None = None,
    example_unit: str | None = None,
    crs: str | int | None = None,
    use: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    context: str = "auto",
    scheduler: str | None = None,
    method: str | None = None,
    weights: PathLike | None = None,
    device: str = "cpu",
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
    on_model: Callable[[list[dict[str, Any]]], None] = lambda classes: None,
    on_failure: Callable[[str], None] = warn,
) -> dict[str, Any]:
    """Fill in the classes of scans on disk, as the command `fewpoint segment` does.

    The keywords are the command's options. Those that differ from them are listed here.

    Parameters
    ----------
    scans, examples
        A file, a folder or a pattern, or several. The examples may also be one folder of the labeller's.
    out
        A file or, for several scans, a folder.
    classes
        As --class: for each name or code, its cut-out or layer, or several.
    codes
        As --code: the code for each name.
    from_, to
        A class, or several: as codes or as names.
    noise, settings
        As in `Segmenter`.
    on_model
        Called with the model's classes, before the long work.
    on_failure
        Called with the error of each scan that failed among several, when the others are done. It warns by default.

    Returns
    -------
    What the command prints with --json: `method`, `classes`, a report for each of `scans`, and those that `failed`.

    Examples
    --------
    >>> from fewpoint import demo, segment, write
    >>> scan, truth = demo.scene()
    >>> write("scan.laz", scan.with_labels(demo.dabs(scan.xyz, truth, 5)))
    >>> sorted(segment("scan.laz", "out.laz", examples="scan.laz", to=["ground", 6])["scans"][0]["classes"])
    [2, 6]
    """
    example_paths = _paths(examples)
    cutouts = [(str(name), path) for name, given in (classes or {}).items() for path in _paths(given)]
    if bool(example_paths or cutouts) == bool(model):
        raise InputError("give either examples, as --examples FILE or --class NAME=FILE, or --model FILE")
    painted = labelling_among(example_paths, cutouts)
    if (model or painted) and (method or weights or use or settings or seed or example_unit or codes or crs):
        fixed = "--method, --weights, --use, --set, --seed, --code, --crs and the examples' unit"
        advice = "in a model: give them to fewpoint fit" if model else "in a labeller's folder"
        raise InputError(f"{fixed} are fixed {advice}")
    for each in filter(None, (unit, example_unit)):
        coordinates.stated_unit(each)
    named = _paths(scans)
    paths = formats.find_scans(named)
    if not paths:
        raise InputError("there is no scan to label")
    out = Path(out)
    outputs = labelling.plan_outputs(paths, out, several=paths != named[:1])
    policy = LabelPolicy(None if unlabelled is None else [int(code) for code in _each(unlabelled)])

    model_or_request: Model | segmenting.FitRequest
    choices = {"ignore": _each(ignore), "up": up, "noise": None if noise else False}
    project = None
    if painted:
        from fewpoint.pipeline.painting import export
        from fewpoint.pipeline.painting.project import Project

        with parallel.threads(threads):
            project = Project(painted)
            model_or_request = project.model().with_choices(**choices)
        field, unit = field or project.choices.field, unit or project.choices.unit
    elif model:
        model_or_request = storage.load(_paths(model)[0], device).with_choices(**choices)
    else:
        sources = learning.Sources(
            examples=find_examples(example_paths),
            cutouts=cutouts,
            codes=list((codes or {}).items()),
            scans=paths,
            field=field,
            policy=policy,
            example_unit=example_unit,
            scan_unit=unit,
            scan_crs=None if crs is None else str(crs),
        )
        recipe = Recipe(
            method=method or DEFAULT_METHOD,
            weights=weights,
            use=_each(use),
            ignore=_each(ignore),
            up=up or "z",
            noise=noise,
            settings=settings or {},
            seed=seed,
            device=device,
        )
        model_or_request = segmenting.FitRequest(recipe, sources)
        field = learning.field_of_scans(sources)
    options = Options(
        field=field or LABELS,
        policy=policy,
        relabel=relabel,
        from_classes=_classes(from_),
        to_classes=_classes(to),
        min_confidence=min_confidence,
        vegetation_heights=_numbers("--vegetation-heights", vegetation_heights),
        height=height,
        confidence=confidence,
        point_format=point_format,
        draws_plan=report is not None,
        context=context,
        unit=unit,
        names=project.painting.names if project else {},
    )

    with ExitStack() as stack:
        stack.enter_context(segmenting.output_folder(out) if outputs != [out] else nullcontext())
        stack.enter_context(parallel.threads(threads))
        if report is not None:
            _check_report(Path(report), overwrite)
        if preview is not None:
            from fewpoint.io import pictures

            pictures.check_picture(Path(preview), overwrite)
        corrections = None
        if project is not None:
            corrections = stack.enter_context(export.corrections_of(project, project.painting, paths))
        outcome = segmenting.segment_files(
            paths,
            outputs,
            model_or_request,
            options,
            overwrite=overwrite,
            scheduler=scheduler,
            tile_points=project.survey.tile_points if project and corrections else tiles.TILE_POINTS,
            corrections=corrections,
            report=None if report is None else Path(report),
            announce=on_model,
        )
    if preview is not None and outcome.reports:
        from fewpoint.pipeline.preview import draw_preview

        draw_preview(Path(preview), outcome, options.field, overwrite)
    if project is None:
        _note_little_change(outcome, options)
    for error in outcome.failed:
        on_failure(str(error))
    return outcome.summary


def labelling_among(examples: Sequence[Path], cutouts: Sequence[object] = ()) -> Path | None:
    """The labeller's folder, if that is what the examples are."""
    folder = next(filter(is_labelling, examples), None)
    if folder is not None and len(examples) + len(cutouts) > 1:
        raise FileError(
            folder, "a labeller's folder is used alone; to add to it, give fewpoint label the other examples"
        )
    return folder


def find_examples(arguments: Iterable[Path], labelled: bool = True) -> list[Path]:
    """As `find_scans`, with the layers that a pattern for layers matches."""
    paths: list[Path] = []
    for argument in arguments:
        is_layers = argument.suffix.lower() in layers.SUFFIXES and not argument.is_dir()
        paths += formats.matches(argument) if is_layers else formats.find_scans([argument], labelled)
    return list({path.resolve(): path for path in paths}.values())


def _check_report(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise FileError(path, "a report's name must end in .html")
    files.check_writable(path, overwrite)


def _note_little_change(outcome: segmenting.Outcome, options: Options) -> None:
    kept, filled, changed = (sum(each[key] for each in outcome.reports) for key in ("kept", "filled", "changed"))
    is_plain = options.from_classes is None and options.to_classes is None and not options.min_confidence
    if is_plain and kept > filled > 0 and not options.relabel:
        warn("most points had a class already, and kept it; --from names the classes that may change")
    if outcome.reports and options.from_classes is not None and not changed:
        warn("no point changed its class; to split a class, learn only its parts, as docs/delivering.md shows")


def _each(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _paths(given: Paths | None) -> list[Path]:
    paths = () if given is None else _each(given)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("segment works on files, so give their paths; for a cloud or a model in memory, use Segmenter")
    return [Path(path) for path in paths]


def _numbers(option: str, given: Any) -> tuple[float, ...] | None:
    """Text may hold several, between commas or spaces."""
    if given is None:
        return None
    try:
        return tuple(map(float, given.replace(",", " ").split() if isinstance(given, str) else _each(given)))
    except (TypeError, ValueError):
        raise InputError(f"{option} takes numbers, not {given!r}") from None


def _classes(given: Codes | None) -> Classes | None:
    """Text may hold several, between commas."""
    if given is None:
        return None
    return tuple(name.strip() for each in _each(given) for name in str(each).split(",") if name.strip())
