"""From the arguments of `fewpoint label` to an open project."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from fewpoint._utils import parallel
from fewpoint.errors import InputError
from fewpoint.io import formats
from fewpoint.labels.policy import LabelPolicy
from fewpoint.methods.registry import Recipe
from fewpoint.model import storage
from fewpoint.model.model import Model
from fewpoint.pipeline import command, learning
from fewpoint.pipeline.painting import folder as folders
from fewpoint.pipeline.painting.folder import Choices
from fewpoint.pipeline.painting.project import Project


class Opening:
    """A labeller's own folder may stand in place of the scans."""

    def __init__(
        self,
        named: Sequence[Path],
        out: Path | None,
        choices: Choices,
        model_file: Path | None,
        examples: Sequence[Path],
    ) -> None:
        if model_file and examples:
            raise InputError("start from either --model or --examples")
        self._recipe = Recipe(ignore=choices.ignore, up=choices.up or "z", noise=choices.noise)
        self._choices = choices
        self._model_file = model_file
        self._examples = examples
        self._is_reopened = len(named) == 1 and out is None and folders.is_labelling(named[0])
        self._scans = [] if self._is_reopened else formats.find_scans(named)
        self.folder = named[0] if self._is_reopened else out or folders.default_folder(self._scans)

    def project(self) -> AbstractContextManager[Project]:
        start = self._first_model if self._model_file or self._examples else None
        return Project.for_painting(self.folder, self._scans, self._choices, start)

    def _first_model(self) -> Model:
        if self._model_file:
            return storage.load(self._model_file)
        if (other := command.labelling_among(self._examples)) is not None:
            return Project(other).model()
        sources = learning.Sources(
            examples=command.find_examples(self._examples),
            scans=self._scans,
            field=self._choices.field,
            policy=LabelPolicy(self._choices.unlabelled),
            scan_unit=self._choices.unit,
        )
        with parallel.threads():
            return learning.Examples(self._recipe, sources).fit(self.folder / folders.CACHE)
