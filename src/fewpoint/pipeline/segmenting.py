"""The main job from end to end: check, learn or load a model, and label the scans."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fewpoint.errors import FewpointError, FileError, blaming, warn
from fewpoint.labels.policy import LabelPolicy
from fewpoint.methods.registry import Recipe
from fewpoint.model import storage
from fewpoint.model.model import Model
from fewpoint.pipeline.jobs import Options
from fewpoint.pipeline.labelling import Survey
from fewpoint.pipeline.learning import Examples, Sources
from fewpoint.pipeline.scratch import hash_of
from fewpoint.spatial.tiles import TILE_POINTS


class FitRequest(NamedTuple):
    """A model that is yet to be learned."""

    recipe: Recipe
    sources: Sources


class Outcome(NamedTuple):
    model: Model
    reports: list[dict[str, Any]]  # one for each scan that was written
    failed: list[FewpointError]
    outputs_in_one_place: Callable[[], list[Path]]


def segment_files(
    paths: Sequence[Path],
    outputs: Sequence[Path],
    model_or_request: Model | FitRequest,
    options: Options,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    tile_points: int = TILE_POINTS,
    announce: Callable[[Model], None] = lambda model: None,
) -> Outcome:
    """Label each scan into its output. `announce` is given the model before the long work starts."""
    if isinstance(model_or_request, Model) and options.policy.stated is None:
        options = dataclasses.replace(options, policy=LabelPolicy(model_or_request.unlabelled_codes))
    examples = () if isinstance(model_or_request, Model) else model_or_request.sources.examples
    survey = Survey(paths, outputs, options, overwrite, examples)
    survey.check_outputs()
    with survey.scratch.claimed():
        if isinstance(model_or_request, Model):
            model, model_file = _take_up(model_or_request, survey)
        else:
            model, model_file = _learn(model_or_request, survey)
        announce(model)
        reports = survey.label(model_file, model.recipe.device, scheduler, tile_points)
    return Outcome(model, reports, survey.failed, survey.outputs_in_one_place)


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


def _take_up(model: Model, survey: Survey, model_file: Path | None = None) -> tuple[Model, Path]:
    model_file = model_file or survey.scratch.model_file(storage.dumps(model))
    survey.check_scans(model.classes.tolist(), model.class_names, model_file)
    return model, model_file


def _learn(request: FitRequest, survey: Survey) -> tuple[Model, Path]:
    """A job that is resumed does not learn again, since it may have replaced its examples by its results."""
    scratch = survey.scratch
    key = hash_of(request, Path.cwd())
    if (model_file := scratch.recall_model(key)) is not None:
        return _take_up(storage.load(model_file, request.recipe.device), survey, model_file)
    for path in request.sources.examples:
        if scratch.replaced(path):
            raise FileError(path, "an unfinished run has labelled this example in place: repeat that run's command")
    examples = Examples(*request)
    survey.check_scans(examples.classes.tolist(), examples.names)
    model = examples.fit(scratch.folder)
    note_left_alone(examples)
    model_file = scratch.model_file(storage.dumps(model))
    weights = [Path(request.recipe.weights)] if request.recipe.weights else []
    scratch.remember_model(key, [*examples.paths, *weights], model_file)
    return model, model_file
