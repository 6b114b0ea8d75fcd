"""A labelling after some edits: its classes and its paint. An edit makes a new one, so undo only has to go back."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from fewpoint.cloud import UNLABELLED
from fewpoint.labels.classes import ASPRS
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.strokes import Base, Step, Stroke
from fewpoint.pipeline.painting.survey import Survey
from fewpoint.pipeline.scratch import hash_of

_FIRST_ADDED_NUMBER = 65536


@dataclass(frozen=True)
class Class:
    name: str
    code: int
    locked: bool = False
    relabelled: bool = False  # the model decides anew on the points that have it in their file
    bias: float = 0
    locked_at: "Painting | None" = None  # if the user locked it: its points then are its points for good

    @classmethod
    def of_code(cls, code: int, names: Mapping[int, str]) -> "Class":
        return cls(names.get(code, f"class {code}"), code)

    @property
    def has_name(self) -> bool:
        return not self.name.removeprefix("class ").isdecimal() or not self.name.startswith("class ")


@dataclass(frozen=True, eq=False)
class Painting:
    key: str  # equal for paintings that give the same labels
    classes: Mapping[int, Class]  # by their numbers. That of a file's or of the first model's class is its code there.
    sources: Mapping[int, int]  # what each of those has become: itself, another class, or -1
    slots: tuple[int, ...]  # the numbers of all classes that there have been, by which the page knows them
    step: Step
    strokes: tuple[Stroke, ...] = ()

    @classmethod
    def untouched(cls, survey: Survey) -> "Painting":
        """The classes of a file that is classified start locked. Those that are only spots in it are examples."""
        start = survey.model
        names = (ASPRS if any(scan.is_las for scan in survey.scans) else {}) | survey.names | start.class_names
        classes = {code: Class.of_code(code, names) for code in sorted({*survey.own_counts, *start.classes.tolist()})}
        if len(start.classes):
            for code, bias in zip(start.classes.tolist(), start.adviser("labelling").leanings.tolist(), strict=True):
                classes[code] = dataclasses.replace(classes[code], bias=bias)
        for scan, own in zip(survey.scans, survey.own_classes, strict=True):
            if scan.is_classified:
                classes |= {code: dataclasses.replace(classes[code], locked=True) for code in own}
        sources = {code: code for code in classes}
        return cls("", classes, sources, tuple(classes), Step.first(Base(sources)))

    @cached_property
    def strokes_by_square(self) -> dict[int, list[Stroke]]:
        by_square: dict[int, list[Stroke]] = {}
        for stroke in self.strokes:
            for square in stroke.points:
                by_square.setdefault(square, []).append(stroke)
        return by_square

    @property
    def names(self) -> dict[int, str]:
        """By code, for the classes that have one."""
        return {each.code: each.name for each in self.classes.values() if each.has_name}

    @property
    def free_number(self) -> int:
        """For a class that the user adds. No code of a file or of a model can be the same."""
        return max([_FIRST_ADDED_NUMBER - 1, *self.slots]) + 1

    def sharing_codes(self) -> list[tuple[int, int]]:
        """The numbers of pairs of classes that have one code, the earlier class first."""
        first_with: dict[int, int] = {}
        pairs = [(first_with.setdefault(each.code, number), number) for number, each in self.classes.items()]
        return [(first, number) for first, number in pairs if first != number]

    def painted_counts(self) -> Counter[int]:
        counts: Counter[int] = Counter()
        for stroke in self.strokes:
            counts[stroke.number] += len(stroke.ids)
        return counts

    def gathered(self, counts: Mapping[int, int]) -> Counter[int]:
        """Counts by the codes in a file or in the first model, as counts by class."""
        gathered: Counter[int] = Counter()
        for code, count in counts.items():
            gathered[self.sources[code]] += count
        del gathered[UNLABELLED]
        return gathered

    def withheld(self, is_classified: bool) -> list[int]:
        """The classes that are not given in a scan. One that came locked is given in a scan that has no classes."""
        return [n for n, each in self.classes.items() if each.locked and (is_classified or each.locked_at is not None)]

    def after(self, edit: edits.Edit, survey: Survey) -> "Painting":
        painting = self._knowing(edit)
        match edit:
            case edits.Add(_, number, name, code):
                return painting._with_class(number, Class(name, code))
            case edits.Change():
                painting = painting._changed(edit)._with_strokes(self.strokes)
            case edits.Merge(_, number, into):
                painting = painting._without_class(number, into)
            case edits.Delete(_, number):
                painting = painting._without_class(number, UNLABELLED)
            case edits.Clear(_, number):
                painting = painting._with_strokes(each for each in self.strokes if each.number != number)
            case edits.Paint() | edits.Erase():
                selection = survey.unpack(edit.points)
                strokes = [stroke.without(selection) for stroke in self.strokes]
                if isinstance(edit, edits.Paint):
                    strokes.append(Stroke(edit.id, edit.number, edit.teaches, edit.level, selection, selection))
                painting = painting._with_strokes(strokes)
        return dataclasses.replace(painting, key=hash_of(self.key, edit.id))

    def _knowing(self, edit: edits.Edit) -> "Painting":
        """With the classes that an edit names. One may have come from a file that no longer has it."""
        painting = self
        for number in getattr(edit, "number", UNLABELLED), getattr(edit, "into", UNLABELLED):
            if number != UNLABELLED and number not in painting.classes and not isinstance(edit, edits.Add):
                painting = painting._with_class(number, Class.of_code(number, ASPRS))
        return painting

    def _with_class(self, number: int, new: Class) -> "Painting":
        slots = self.slots if number in self.slots else (*self.slots, number)
        return dataclasses.replace(self, classes={**self.classes, number: new}, slots=slots)

    def _changed(self, edit: edits.Change) -> "Painting":
        properties = ("name", "code", "locked", "relabelled", "bias")
        changes = {name: getattr(edit, name) for name in properties if getattr(edit, name) is not None}
        if edit.locked is not None:
            changes["locked_at"] = self if edit.locked else None
        return self._with_class(edit.number, dataclasses.replace(self.classes[edit.number], **changes))

    def _without_class(self, number: int, heir: int) -> "Painting":
        """Its paint and its points in the files pass to another class, or to none."""
        strokes = [dataclasses.replace(each, number=heir) if each.number == number else each for each in self.strokes]
        if heir == UNLABELLED:
            strokes = [each for each in self.strokes if each.number != number]
        classes = {other: each for other, each in self.classes.items() if other != number}
        sources = {code: heir if source == number else source for code, source in self.sources.items()}
        return dataclasses.replace(self, classes=classes, sources=sources)._with_strokes(strokes)

    def _with_strokes(self, strokes: Iterable[Stroke]) -> "Painting":
        left = tuple(stroke for stroke in strokes if stroke.points)
        base = Base(self.sources, tuple(number for number, each in self.classes.items() if each.relabelled))
        return dataclasses.replace(self, strokes=left, step=self.step.towards(left, base))
