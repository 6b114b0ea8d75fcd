"""The main job from end to end: check, learn or load a model, and label the scans."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fewpoint.errors import FewpointError, FileError, blaming, warn
from fewpoint.io import files, formats
from fewpoint.labels.classes import VEGETATION, names_to_show
from fewpoint.labels.policy import LabelPolicy
from fewpoint.methods.pyramid.classifier.trust import estimate_trust
from fewpoint.methods.registry import Recipe
from fewpoint.model import storage
from fewpoint.model.model import Model
from fewpoint.pipeline.corrections import Corrections
from fewpoint.pipeline.held import HeldScan
from fewpoint.pipeline.labelling import Survey
from fewpoint.pipeline.learning import Examples, Sources
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.scratch import hash_of
from fewpoint.spatial.tiles import TILE_POINTS


class FitRequest(NamedTuple):
    """A model that is yet to be learned."""

    recipe: Recipe
    sources: Sources


class Outcome(NamedTuple):
    model: Model
    classes: list[dict[str, Any]]  # as `describe_classes` gives them
    reports: list[dict[str, Any]]  # one for each scan that was written
    failed: list[FewpointError]
    outputs_in_one_place: Callable[[], list[Path]]

    @property
    def summary(self) -> dict[str, Any]:
        """As plain data."""
        failed = [str(error) for error in self.failed]
        return {"method": self.model.recipe.method, "classes": self.classes, "scans": self.reports, "failed": failed}


def segment_files(
    paths: Sequence[Path],
    outputs: Sequence[Path],
    model_or_request: Model | FitRequest,
    options: Options,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    tile_points: int = TILE_POINTS,
    corrections: Mapping[Path, Corrections] | None = None,
    report: Path | None = None,
    announce: Callable[[list[dict[str, Any]]], None] = lambda classes: None,
) -> Outcome:
    """Label each scan into its output. `announce` is given the model's classes before the long work starts."""
    if isinstance(model_or_request, Model) and options.policy.stated is None:
        options = dataclasses.replace(options, policy=LabelPolicy(model_or_request.unlabelled_codes))
    examples = () if isinstance(model_or_request, Model) else model_or_request.sources.examples
    survey = Survey(paths, outputs, options, overwrite, examples, corrections)
    survey.check_outputs()
    held = HeldScan(paths[0]) if len(paths) == 1 and scheduler is None else None
    with survey.scratch.claimed():
        if isinstance(model_or_request, Model):
            model, model_file = _take_up(_as_learned(model_or_request, options), survey)
        else:
            model, model_file = _learn(model_or_request, survey, held)
        classes = describe_classes(model, any(map(formats.is_las, outputs)))
        plants = [each for each in classes if each["code"] in VEGETATION]
        if options.vegetation_heights and len(plants) == 1:
            plants[0]["parted_by_height"] = True
        announce(classes)
        reports = survey.label(model_file, model.recipe.device, scheduler, tile_points, held)
        outcome = Outcome(model, classes, reports, survey.failed, survey.outputs_in_one_place)
        if report is not None and reports:
            _write_report(report, survey, outcome, overwrite)
    return outcome


def describe_classes(model: Model, are_standard: bool) -> list[dict[str, Any]]:
    """Each class, with how far to trust it where the method can tell. `are_standard` says that the codes are LAS's."""
    classes = storage.summary(model)["classes"]
    names = names_to_show(model.classes.tolist(), model.class_names, are_standard)
    for each in classes:
        each["name"] = names[each["code"]] or None
    if model.can_advise:
        for each, trust in zip(classes, estimate_trust(model.adviser("trust")), strict=True):
            each.update(patches=trust.patches, estimated_iou=trust.iou, iou_range=trust.range)
    return classes


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Make a folder, and remove it again if nothing came to be in it."""
    is_new = not folder.exists()
    if is_new:
        with blaming(folder):
            folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def note_left_alone(examples: Examples) -> None:
    if count := examples.n_left_alone:
        warn(f"{count:,} labelled points teach nothing, being withheld, LAS noise (7 and 18) or without a position")


def _write_report(path: Path, survey: Survey, outcome: Outcome, overwrite: bool) -> None:
    from fewpoint.pipeline.report import page

    plan, in_degrees = survey.plan_view()
    scans = {n: report | {"in_degrees": in_degrees[n]} for n, report in zip(in_degrees, outcome.reports, strict=True)}
    codes = {code for report in outcome.reports for code in report["result"]}
    stored_names = {code: name for report in outcome.reports for code, name in report["names"].items()}
    names = names_to_show(codes, stored_names, any(map(formats.is_las, survey.outputs)))
    files.write_bytes(path, page.render(plan, scans, names, outcome.summary).encode(errors="replace"), overwrite)


def _as_learned(model: Model, options: Options) -> Model:
    """With all vegetation as one class, if that is to be parted by height. A network's is only parted."""
    codes = options.as_learned(model.classes)
    return model.with_merged_classes(codes) if model.can_advise and (codes != model.classes).any() else model


def _take_up(model: Model, survey: Survey, model_file: Path | None = None) -> tuple[Model, Path]:
    model_file = model_file or survey.scratch.model_file(storage.dumps(model))
    survey.check_scans(model.classes.tolist(), model.class_names, model_file)
    return model, model_file


def _learn(request: FitRequest, survey: Survey, held: HeldScan | None) -> tuple[Model, Path]:
    """A job that is resumed does not learn again, since it may have replaced its examples by its results."""
    scratch = survey.scratch
    key = hash_of(request, Path.cwd(), survey.options.vegetation_heights is None)
    if (model_file := scratch.recall_model(key)) is not None:
        return _take_up(storage.load(model_file, request.recipe.device), survey, model_file)
    for path in request.sources.examples:
        if scratch.replaced(path):
            raise FileError(path, "an unfinished run has labelled this example in place: repeat that run's command")
    examples = Examples(*request, held=held)
    survey.check_scans(examples.classes.tolist(), examples.names)
    model = _as_learned(examples.fit(scratch.folder), survey.options)
    note_left_alone(examples)
    model_file = scratch.model_file(storage.dumps(model))
    weights = [Path(request.recipe.weights)] if request.recipe.weights else []
    scratch.remember_model(key, [*examples.paths, *weights], model_file)
    return model, model_file
