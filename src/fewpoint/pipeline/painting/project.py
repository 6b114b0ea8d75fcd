"""A labeller's folder, opened: its survey, its edits, and what they give."""

import hashlib
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

import filelock
import msgspec

from fewpoint._utils import parallel
from fewpoint.errors import FileError, InputError, blaming, warn
from fewpoint.io import files
from fewpoint.io.files import stamp_of
from fewpoint.labels.classes import ASPRS
from fewpoint.labels.legend import is_same_name
from fewpoint.labels.policy import LabelPolicy
from fewpoint.model import storage
from fewpoint.model.model import Model
from fewpoint.pipeline import labelling
from fewpoint.pipeline.painting import edits, migration
from fewpoint.pipeline.painting import folder as folders
from fewpoint.pipeline.painting.drafts import Drafts
from fewpoint.pipeline.painting.examples import Examples
from fewpoint.pipeline.painting.features import FeatureStore
from fewpoint.pipeline.painting.folder import Choices, Settings
from fewpoint.pipeline.painting.intake import take_in
from fewpoint.pipeline.painting.journal import Journal
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.results import Results
from fewpoint.pipeline.painting.survey import Survey
from fewpoint.pipeline.painting.teacher import Taught, Teacher
from fewpoint.pipeline.scratch import hash_of, try_lock

_OTHER_POINTS = "these strokes were painted on other points than {} has now: choose another folder with -o"


class Project:
    """`Project(folder)` only reads the edits, even while a labeller adds to them. `for_painting` may add some."""

    def __init__(self, folder: Path, scans: Sequence[Path] = (), choices: Choices | None = None) -> None:
        """Without scans or choices, it takes those that the folder was last opened with."""
        self.folder = folder
        self._settings = folders.read_settings(folder)
        self.choices = choices or self._settings.choices
        self.journal = Journal(folder / folders.STROKES)
        known = {folders.scan_named(folder, name): identity for name, identity in self._settings.scans.items()}
        painted = {identity for edit in self.journal.edits for identity in getattr(edit, "points", ())}
        # One model serves the folder, so once it has edits its scans are opened even if they are not named.
        kept = [path for path in known if path.exists() and (self.journal.edits or not scans)]
        paths = sorted({*(path.resolve() for path in scans), *kept})
        if scans and len(paths) > len(scans):
            warn(f"{folder} also holds the labelling of other scans, which are opened too; -o starts another")
        if not paths:
            raise FileError(folder, f"its scans are gone, such as {next(iter(known))}: name them to fewpoint label")
        named = {path.resolve(): path for path in scans}
        labelling.plan_outputs(paths, folder, several=True)  # which refuses scans that could never be exported
        self.survey = self._open_survey([named.get(path, path) for path in paths])
        _tell_copies_apart(self.survey, known)

        lost = painted - {scan.identity for scan in self.survey.scans}
        for path, identity in known.items():
            if identity in lost and path.exists():
                raise FileError(self.journal.path, _OTHER_POINTS.format(path.name))
            if identity in lost:
                warn(f"{path} is gone, so the strokes on it are kept but do not count")
        self._gone = {name: identity for name, identity in self._settings.scans.items() if identity in lost}

        features = FeatureStore(self.survey)
        self.results = Results(Teacher(Examples(features, Drafts(features, self.cache), self.cache), self.cache))
        self._done, self._undone = [Painting.untouched(self.survey)], list[Painting]()
        self._ids: set[str] = set()
        self._check_names()
        for line, edit in enumerate(self.journal.edits, 2):
            try:
                self._apply(edit)
            except (IndexError, ValueError, zlib.error) as error:
                raise FileError(self.journal.path, f"line {line} is damaged") from error

    @classmethod
    @contextmanager
    def for_painting(
        cls,
        folder: Path,
        scans: Sequence[Path],
        choices: Choices | None = None,
        start: Callable[[], Model] | None = None,
    ) -> Iterator["Project"]:
        """As the folder's one writer. `start` makes the model to start from, in place of the one that it had."""
        is_new = not folder.exists()
        with ExitStack() as stack:
            try:
                stack.enter_context(_claimed(folder))
                kept = folders.read_settings(folder).choices
                first = _keep_model(folder, start()) if start else kept.start
                project = cls(folder, scans, msgspec.structs.replace((choices or kept).over(kept), start=first))
                project._save()
            except BaseException:
                stack.close()
                if is_new and not (folder / folders.STROKES).exists():
                    shutil.rmtree(folder, ignore_errors=True)
                raise
            yield project

    @property
    def painting(self) -> Painting:
        return self._done[-1]

    @property
    def revision(self) -> int:
        """The number of edits, undos and redos among them."""
        return len(self._ids)

    @property
    def can_undo(self) -> bool:
        return len(self._done) > 1

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def has(self, edit_id: str) -> bool:
        return edit_id in self._ids

    def add(self, edit: edits.Edit) -> None:
        """Save an edit, and then apply it."""
        if isinstance(edit, edits.Undo) and not self.can_undo:
            raise InputError("there is nothing to undo")
        if isinstance(edit, edits.Redo) and not self.can_redo:
            raise InputError("there is nothing to redo")
        self.journal.add([edit])
        self._apply(edit)

    def taught(self, painting: Painting) -> Taught:
        for numbers in painting.sharing_codes():
            one, other = (painting.classes[number] for number in numbers)
            raise InputError(f"{one.name} and {other.name} both have code {one.code}: change one, or merge them")
        taught = self.results.teacher.teach(painting)
        if taught is None:
            raise InputError("paint two classes first, on points that are not noise")
        return taught

    def model(self) -> Model:
        """That of all the edits."""
        with blaming(self.folder):
            return self.taught(self.painting).model

    def _apply(self, edit: edits.Edit) -> None:
        if isinstance(edit, edits.Undo):
            self._undone.append(self._done[1:][-1])
            self._done.pop()
        elif isinstance(edit, edits.Redo):
            self._done.append(self._undone.pop())
        else:
            self._done.append(self.painting.after(edit, self.survey))
            self._undone.clear()
        self._ids.add(edit.id)

    def _check_names(self) -> None:
        """Edits name a class of the scans, or of the first model, by its code. That must still mean what it meant."""
        edited = {getattr(edit, name, None) for edit in self.journal.edits for name in ("number", "into")}
        for code, name in self._done[0].names.items():
            earlier = self._settings.names.get(code, name)
            if code in edited and code not in ASPRS and not is_same_name(name, earlier):
                raise FileError(
                    self.folder, f"here class {code} is {earlier}, and now it would be {name}: choose another -o"
                )

    def _twins(self) -> list[edits.Merge]:
        """A scan or a model that is new here may bring the code of a class that the user added."""
        merges = []
        for brought, added in self.painting.sharing_codes():
            theirs, ours = self.painting.classes[brought], self.painting.classes[added]
            if ours.code not in ASPRS and theirs.has_name and not is_same_name(ours.name, theirs.name):
                cause = f"its class {ours.name} has code {ours.code}, which is that of {theirs.name}"
                raise FileError(self.folder, f"{cause}: open it as it was, and change that code first")
            merges.append(edits.Merge(f"twin-{self.revision}-{added}", added, brought))
        return merges

    def _open_survey(self, paths: list[Path]) -> Survey:
        choices = self.choices
        start = None
        if choices.start is not None:
            given = {"ignore": choices.ignore, "up": choices.up, "noise": None if choices.noise else False}
            start = storage.load(self.folder / choices.start).with_choices(**given)
        stated = start.unlabelled_codes if start and choices.unlabelled is None else choices.unlabelled
        names = [folders.name_from(self.folder, path) for path in paths]
        self.stamps = [stamp_of(path) for path in paths]
        self.cache = self.folder / folders.CACHE / hash_of(version("fewpoint"), names, self.stamps, choices)
        with blaming(self.cache):
            self.cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.cache / "lock"), parallel.threads():
            intake, model = take_in(
                paths, msgspec.structs.replace(choices, unlabelled=stated), start, self._settings.names, self.cache
            )
        with blaming(paths[0] if len(paths) == 1 else paths[0].parent):
            return Survey(paths, intake, model, LabelPolicy(stated))

    def _save(self) -> None:
        """Take up any strokes of version 1, note the scans, and drop the caches of other scans and options."""
        survey = self.survey
        old = [each for number in range(len(survey.scans)) for each in self._old_strokes(number)]
        scans = {
            folders.name_from(self.folder, path): scan.identity
            for path, scan in zip(survey.paths, survey.scans, strict=True)
        }
        twins = self._twins()
        names = self._settings.names | {
            code: name for code, name in self._done[0].names.items() if name != ASPRS.get(code)
        }
        folders.write_settings(self.folder, Settings(scans=self._gone | scans, names=names, choices=self.choices))
        self.journal.add([])
        for merge in twins:
            self.add(merge)
        for upgrade in old:
            fresh = [edit for edit in upgrade() if not self.has(edit.id)]
            self.journal.add(fresh)
            for edit in fresh:
                self._apply(edit)
        for other in self.cache.parent.iterdir():
            if other.is_dir() and other != self.cache:
                shutil.rmtree(other, ignore_errors=True)

    def _old_strokes(self, number: int) -> Iterator[Callable[[], Iterator[edits.Edit]]]:
        path, identity = self.survey.paths[number], self.survey.scans[number].identity
        for file in migration.old_strokes_files(path, self.folder):
            painted_on, lines = migration.read_old_strokes(file)
            if painted_on != identity.partition("-")[0] and files.is_same_file(file.parent, self.folder):
                raise FileError(file, _OTHER_POINTS.format(path.name))
            # Its first stroke names a file, wherever that is moved or copied to.
            name = f"v1-{hash_of(identity, next((line for line in lines if line.points), None))}"
            if identity.startswith(painted_on) and lines and not self.has(f"{name}-{len(lines) - 1}"):
                yield lambda lines=lines, name=name: migration.upgraded(identity, lines, name, self.painting)  # type: ignore[misc]


def _tell_copies_apart(survey: Survey, known: dict[Path, str]) -> None:
    """Scans with the same coordinates, such as a scan and its export, are numbered. A known one keeps its number."""
    kept = [known.get(path.resolve(), "") for path in survey.paths]
    kept = [each if each.startswith(scan.identity) else "" for each, scan in zip(kept, survey.scans, strict=True)]
    taken = set(kept)
    for scan, own in zip(survey.scans, kept, strict=True):
        numbered = (scan.identity + (f"-{number}" if number > 1 else "") for number in count(1))
        scan.identity = own or next(each for each in numbered if each not in taken)
        taken.add(scan.identity)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    with blaming(folder):
        (folder / folders.CACHE).mkdir(parents=True, exist_ok=True)
        lock = try_lock(folder / folders.CACHE)
    if lock is None:
        raise FileError(folder, "another fewpoint label has this folder open: use its page, or stop it")
    try:
        yield
    finally:
        with suppress(OSError):
            lock.release()


def _keep_model(folder: Path, model: Model) -> str:
    """The name of a copy in the folder, so that the labels do not depend on a file elsewhere."""
    model.adviser("the labeller")
    contents = storage.dumps(model)
    name = f"start-{hashlib.sha256(contents).hexdigest()[:8]}.fewpoint"
    if not (folder / name).exists():
        files.write_bytes(folder / name, contents, overwrite=True)
    return name
