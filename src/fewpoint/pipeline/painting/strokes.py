"""Strokes, and the steps by which a model learns them.

As in `model/history.py`, each fit is held steady by the one before. When paint is removed, the steps from the one that
brought it are planned anew, so it leaves no trace. The plan depends only on the edits, and so does the model.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewpoint.model.history import MOST_REPLAYED
from fewpoint.pipeline.painting.survey import Selection, find_sorted
from fewpoint.pipeline.scratch import hash_of


@dataclass(frozen=True, eq=False)
class Stroke:
    edit: str  # the id of the one that painted it
    number: int  # of its class, or -1 for none
    teaches: bool
    level: int  # of the drafts that it is learned from; or 0 for full detail
    painted: Selection  # at first
    points: Selection  # that it has still

    @cached_property
    def ids(self) -> np.ndarray:
        return np.sort(np.concatenate(list(self.points.values())))

    @cached_property
    def key(self) -> str:
        """Equal for equal strokes."""
        return hash_of(self.edit, self.number, self.ids.tobytes())

    def without(self, selection: Selection) -> "Stroke":
        """Itself, if it has none of those points."""
        points = self.points
        for square in self.points.keys() & selection.keys():
            _, is_taken = find_sorted(selection[square], points[square])
            if is_taken.any():
                points = points | {square: points[square][~is_taken]}
        if points is self.points:
            return self
        return dataclasses.replace(self, points={square: ids for square, ids in points.items() if len(ids)})


class Base(NamedTuple):
    """How the classes of the files, and of the model that the labelling starts from, are learned."""

    sources: Mapping[int, int]  # as a Painting's
    relabelled: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Step:
    """One fit. The first learns only from the files' own classes, or is the model that the labelling starts from."""

    key: str  # equal for steps that give the same model
    base: Base
    strokes: tuple[Stroke, ...] = ()  # that it adds
    previous: "Step | None" = None

    @classmethod
    def first(cls, base: Base) -> "Step":
        return cls(hash_of(base), base)

    def chain(self) -> list["Step"]:
        """From the first step to this one."""
        steps = [self]
        while steps[-1].previous is not None:
            steps.append(steps[-1].previous)
        return steps[::-1]

    def all_strokes(self) -> list[Stroke]:
        return [stroke for step in self.chain() for stroke in step.strokes]

    def towards(self, strokes: Sequence[Stroke], base: Base) -> "Step":
        """The last step of a plan that learns these strokes, and keeps as many of this plan's steps as it can."""
        pending = dict.fromkeys(stroke for stroke in strokes if stroke.teaches)
        last, *later = self.chain() if base == self.base else [Step.first(base)]
        for step in later:
            if not all(stroke in pending for stroke in step.strokes):
                break
            last = step
            for stroke in step.strokes:
                del pending[stroke]
        remaining = list(pending)
        n_steps = min(len(remaining), MOST_REPLAYED)
        for number in range(n_steps):
            added = remaining[number * len(remaining) // n_steps : (number + 1) * len(remaining) // n_steps]
            last = Step(hash_of(last.key, [stroke.key for stroke in added]), base, tuple(added), last)
        return last
