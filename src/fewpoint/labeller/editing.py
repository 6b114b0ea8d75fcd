"""From what the page asks for to an edit that may be saved. What may not be is refused here, with its reason."""

from collections import Counter
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewpoint.cloud import LABELS, Cloud, spelling
from fewpoint.errors import InputError
from fewpoint.io import formats
from fewpoint.labeller.display import NO_CLASS_SLOT, Layout
from fewpoint.labeller.requests import Gesture, NewClass, Request
from fewpoint.labeller.selecting import Selector
from fewpoint.labels import policy
from fewpoint.labels.classes import NOISE
from fewpoint.labels.legend import Legend
from fewpoint.pipeline import labelling
from fewpoint.pipeline.checking import PEEK_POINTS
from fewpoint.pipeline.corrections import Role
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.intake import THIN_LEVEL
from fewpoint.pipeline.painting.painting import Class
from fewpoint.pipeline.painting.project import Project
from fewpoint.pipeline.painting.results import Labels
from fewpoint.pipeline.painting.survey import MOST_CLASSES

_LONGEST_NAME = 60
_HIGHEST_CODE, _HIGHEST_OLD_LAS_CODE = 255, 31


class Outcome(NamedTuple):
    edit: edits.Edit | None  # None if nothing would change
    n_points: int = 0  # that a gesture paints or erases
    spared: dict[int, int] = {}  # noqa: RUF012 - for each locked class, its points under the gesture
    covered: dict[int, int] = {}  # noqa: RUF012 - for each class that a file keeps, its points that are painted over


class Editor:
    def __init__(self, project: Project, layout: Layout) -> None:
        self.project = project
        self.survey = project.survey
        self.layout = layout

    def outcome(self, request: Request) -> Outcome:
        match request:
            case Gesture():
                return self._of_gesture(request)
            case NewClass():
                return Outcome(self._added(request))
            case edits.Change():
                return Outcome(self._changed(request))
            case edits.Merge(_, number, into):
                if self._unlocked(number) is self._unlocked(into):
                    raise InputError("a class cannot be merged into itself")
            case edits.Clear() | edits.Delete():
                self._unlocked(request.number)
        return Outcome(request)

    def _class(self, number: int) -> Class:
        if number not in self.project.painting.classes:
            raise InputError("that class is no longer there")
        return self.project.painting.classes[number]

    def _unlocked(self, number: int) -> Class:
        if (found := self._class(number)).locked:
            raise InputError(f"{found.name} is locked: unlock it first")
        return found

    def _added(self, request: NewClass) -> edits.Add:
        painting = self.project.painting
        if len(painting.classes) >= MOST_CLASSES or len(painting.slots) >= NO_CLASS_SLOT:
            raise InputError(f"the page shows up to {MOST_CLASSES} classes")
        name = self._checked_name(request.name, None)
        code = request.code
        if code is None:
            taken = {each.code for each in painting.classes.values()}
            legend = Legend(dict.fromkeys(taken, ""), taken)
            legend.note_stored({code: name for code, name in self.survey.names.items() if code not in taken})
            code = legend.code(name)
        self._check_code(code, name, None)
        return edits.Add(request.id, painting.free_number, name, code)

    def _changed(self, change: edits.Change) -> edits.Change:
        old = self._class(change.number)
        name = None if change.name is None else self._checked_name(change.name, change.number)
        if change.code not in (None, old.code):
            self._check_code(change.code or 0, name or old.name, change.number)
        locked = False if change.relabelled else change.locked  # a class that is relabelled must be one that is given
        locked = None if locked == old.locked else locked
        return edits.Change(change.id, change.number, name, change.code, locked, change.relabelled, change.bias)

    def _checked_name(self, typed: str, number: int | None) -> str:
        name = typed.strip()
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
            raise InputError(f"a class needs a name of up to {_LONGEST_NAME} characters")
        for other, each in self.project.painting.classes.items():
            if other != number and each.name.casefold() == name.casefold():
                raise InputError(f"there is a class {each.name} already")
        return name

    def _check_code(self, code: int, name: str, number: int | None) -> None:
        outputs = labelling.plan_outputs(self.survey.paths, self.project.folder, several=True)
        for other, each in self.project.painting.classes.items():
            if other != number and each.code == code:
                raise InputError(f"code {code} is that of {each.name}: choose another, or merge the two")
        if not 2 <= code <= _HIGHEST_CODE or (code in NOISE and any(map(formats.is_las, outputs))):
            raise InputError(f"a class needs a code from 2 to {_HIGHEST_CODE}; in LAS, 7 and 18 are noise")
        self.check_fits_old_las(code, name)
        formats.rehearse(outputs[0], self._some_point.with_labels([code], self.project.choices.field or LABELS))

    def check_fits_old_las(self, code: int, name: str) -> None:
        is_classification = spelling(self.project.choices.field or LABELS) == LABELS
        if code > _HIGHEST_OLD_LAS_CODE and is_classification and any(scan.is_old_las for scan in self.survey.scans):
            raise InputError(f"this LAS file holds codes up to 31: type a free one for {name}, such as 23 to 31")

    @cached_property
    def _some_point(self) -> Cloud:
        with closing(formats.chunks(self.survey.paths[0], PEEK_POINTS)) as chunks:
            return next(
                cloud.select(usable[:1]) for cloud in chunks if len(usable := np.flatnonzero(policy.is_usable(cloud)))
            )

    def _of_gesture(self, gesture: Gesture) -> Outcome:
        painting, results = self.project.painting, self.project.results
        if gesture.view.layout != self.project.cache.name:
            raise InputError("the scans or the options have changed since that stroke was drawn")
        if gesture.tool != "eraser":
            self._unlocked(gesture.number)
        places = Selector(results, self.layout, painting, gesture).select()
        locked = [number for number, each in painting.classes.items() if each.locked]
        spared: Counter[int] = Counter()
        covered: Counter[int] = Counter()
        selection = {}
        for square, settled in zip(places, results.settled(painting, [(each, 0) for each in places]), strict=True):
            labels = settled.take(places[square])
            would_change = self._would_change(gesture, labels)
            is_locked = (labels.roles != Role.OPEN) & np.isin(labels.classes, locked)
            changes = would_change & ~is_locked
            spared += policy.count_codes(labels.classes[would_change & is_locked])
            covered += policy.count_codes(labels.classes[changes & (labels.roles == Role.OWN)])
            if changes.any():
                selection[square] = self.survey.points(square).ids[places[square][changes]]
        covered.pop(gesture.number, None)
        edit: edits.Edit | None = None
        if selection and gesture.tool == "eraser":
            edit = edits.Erase(gesture.id, self.survey.pack(selection))
        elif selection:
            levels = dict(gesture.view.blocks)
            is_thinned = all(levels.get(square, 0) > self.survey.finest_levels[square] for square in selection)
            level = min(max(levels[square] for square in selection), THIN_LEVEL) if is_thinned else 0
            edit = edits.Paint(gesture.id, gesture.number, self.survey.pack(selection), gesture.teaches, level)
        return Outcome(edit, sum(map(len, selection.values())), dict(spared), dict(covered))

    @staticmethod
    def _would_change(gesture: Gesture, labels: Labels) -> np.ndarray:
        if gesture.tool == "eraser":
            return labels.is_painted
        role = Role.PAINTED if gesture.teaches else Role.FIXED
        return ~(labels.is_painted & (labels.classes == gesture.number) & (labels.roles == role))
