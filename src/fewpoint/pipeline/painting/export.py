"""Writing what was painted: the labelled scans, by the job of `segment`; their examples; or the model."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from fewpoint._utils import progress
from fewpoint.cloud import LABELS, UNLABELLED, Cloud
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import files, formats
from fewpoint.io.files import stamp_of
from fewpoint.labels import policy
from fewpoint.labels.legend import Legend
from fewpoint.model import storage
from fewpoint.pipeline import corrections, labelling, segmenting
from fewpoint.pipeline.corrections import Corrections
from fewpoint.pipeline.output import Destination, Result
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.project import Project
from fewpoint.pipeline.painting.results import Labels
from fewpoint.pipeline.painting.survey import INDEX_BITS, renumbered
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.scratch import hash_of


def export(project: Project, painting: Painting, what: str) -> Path:
    """Write "labelled", "examples" or "model" into the project's folder, under a free name, and return that."""
    paths = project.survey.paths
    stem = f"{paths[0].stem}-{what}" if len(paths) == 1 else what
    if what == "model":
        contents = storage.dumps(project.taught(painting).model)
        files.write_bytes(path := _free_name(project.folder, stem, ".fewpoint"), contents, overwrite=False)
        return path
    model = project.taught(painting).model if what == "labelled" else None
    outputs = labelling.plan_outputs(paths, project.folder, several=True)
    target = _free_name(project.folder, stem, outputs[0].suffix.lower() if len(paths) == 1 else "")
    outputs = [target] if len(paths) == 1 else [target / output.name for output in outputs]
    with segmenting.output_folder(outputs[0].parent), corrections_of(project, painting, paths) as corrected:
        if model is None:
            _write_examples(project, painting, outputs, corrected)
            return target
        project.results.features.make_room()
        choices = project.choices
        options = Options(field=choices.field or LABELS, unit=choices.unit, names=painting.names)
        outcome = segmenting.segment_files(
            paths, outputs, model, options, tile_points=project.survey.tile_points, corrections=corrected
        )
    if outcome.failed:
        raise outcome.failed[0]
    return target


@contextmanager
def corrections_of(project: Project, painting: Painting, paths: Sequence[Path]) -> Iterator[dict[Path, Corrections]]:
    """For those of the paths that are the project's scans, by their resolved paths."""
    survey = project.survey
    resolved = {path.resolve() for path in paths}
    numbers = [number for number, path in enumerate(survey.paths) if path.resolve() in resolved]
    with blaming(project.cache), tempfile.TemporaryDirectory(dir=project.cache) as temporary:
        found = {}
        for number in numbers:
            scan, path = survey.scans[number], survey.paths[number]
            if stamp_of(path) != project.stamps[number]:
                raise FileError(path, "the file has changed since it was opened: run fewpoint label again")
            with Path(temporary, str(number)).open("wb") as stream:
                stream.truncate(4 * scan.chunk_ends[-1])
            locked = tuple(painting.classes[each].code for each in painting.withheld(scan.is_classified))
            key = hash_of(project.cache.name, painting.key, number)
            found[path.resolve()] = Corrections(str(Path(temporary, str(number)).absolute()), locked, key)
        _fill_in(project, painting, set(numbers), Path(temporary))
        yield found


def _fill_in(project: Project, painting: Painting, numbers: set[int], folder: Path) -> None:
    survey = project.survey
    is_all = any(each.locked_at for each in painting.classes.values())

    def has_corrections(square: int) -> bool:
        scans = numbers.intersection(survey.scans_in(square))
        is_marked = is_all or square in painting.strokes_by_square
        return any(is_marked or survey.own_classes[number] for number in scans)

    with progress.task("Preparing", len(survey.tiles)) as advance:
        for tile in range(len(survey.tiles)):
            blocks = [(square, 0) for square in survey.squares_of_tile(tile).tolist() if has_corrections(square)]
            for (square, _), labels in zip(blocks, project.results.settled(painting, blocks), strict=True):
                _fill_in_square(project, painting, square, labels, numbers, folder)
            advance(1)


def _fill_in_square(
    project: Project, painting: Painting, square: int, labels: Labels, numbers: set[int], folder: Path
) -> None:
    survey = project.survey
    points = survey.points(square)
    codes = renumbered(labels.classes, {number: each.code for number, each in painting.classes.items()})
    is_recoded = codes != points.own
    if not all(scan.is_las for scan in survey.scans):  # the labels may be names, and a name may have changed
        changed = [code for code, name in painting.names.items() if name != survey.names.get(code)]
        is_recoded |= np.isin(codes, changed)
    encoded = corrections.encode(codes, labels.roles, is_recoded)
    scans, indices = np.divmod(points.ids, 2**INDEX_BITS)
    for number in numbers.intersection(survey.scans_in(square)):
        own = (scans == number) & (encoded > 0)
        np.memmap(folder / str(number), np.uint32, "r+")[indices[own]] = encoded[own]


def _write_examples(
    project: Project, painting: Painting, outputs: Sequence[Path], corrected: dict[Path, Corrections]
) -> None:
    """Only the scans that hold any. Their other points get no class."""
    survey = project.survey
    painted = {number for square in painting.strokes_by_square for number in survey.scans_in(square)}
    numbers = [number for number, own in enumerate(survey.own_classes) if own or number in painted]
    if not numbers:
        raise InputError("nothing is painted yet")
    with progress.task("Writing", len(numbers)) as advance:
        for number in numbers:
            path = survey.paths[number]
            destination = Destination(path, outputs[number], project.choices.field or LABELS, Legend(painting.names))
            chunks = _examples_of(destination, corrected[path.resolve()], survey.blanks[number], Legend(survey.names))
            formats.write_chunks(outputs[number], chunks, overwrite=False)
            advance(1)


def _examples_of(destination: Destination, corrected: Corrections, blank: set[int], legend: Legend) -> Iterator[Cloud]:
    first = 0
    for cloud in formats.chunks(destination.scan):
        stored = policy.stored_labels(cloud, destination.field, legend)
        settled, usable = corrected.read(first, stored), policy.is_usable(cloud)
        codes = np.where(settled.speaks, settled.codes, UNLABELLED)
        yield destination.with_result(cloud, stored, blank, Result(usable, codes[usable]))
        first += len(cloud)


def _free_name(folder: Path, stem: str, suffix: str) -> Path:
    names = (folder / f"{stem}{'' if number == 1 else f'-{number}'}{suffix}" for number in count(1))
    return next(name for name in names if not name.exists())
