"""Which scans lend each other context."""

from collections.abc import Hashable, Sequence

import numpy as np

from fewpoint.pipeline.store import Footprint

CHOICES = ("auto", "all", "none")
GAPS_A_SQUARE = 32  # footprints touch if they come within this part of a square


def group_scans(footprints: Sequence[Footprint], kinds: Sequence[Hashable], gap: float) -> list[list[int]]:
    """Scans of one kind whose footprints come within `gap`, unless any two of them would overlap by half or more."""
    boxes = _Boxes(footprints, gap)
    number_of_kind = {kind: number for number, kind in enumerate(kinds)}
    kind = np.array([number_of_kind[each] for each in kinds])
    group = np.arange(len(kinds))
    members = {number: [number] for number in range(len(kinds))}
    for one in range(len(kinds)):
        touching = np.flatnonzero((kind == kind[one]) & boxes.touch(one))
        candidates = touching[~boxes.overlap(one, touching)]
        for other in np.unique(group[candidates]).tolist():
            few, many = sorted((int(group[one]), other), key=lambda number: len(members[number]))
            if few != many and not any(boxes.overlap(each, members[many]).any() for each in members[few]):
                group[members[few]] = many
                members[many] += members[few]
                members[few] = []
    return sorted(sorted(each) for each in members.values() if each)


def covering_groups(footprints: Sequence[Footprint], groups: Sequence[list[int]], gap: float) -> list[int]:
    """The numbers of the groups that would lie over an earlier one, if all were drawn together."""
    boxes = _Boxes(footprints, gap)
    drawn: list[int] = []
    covering = []
    for number, members in enumerate(groups):
        if drawn and any(boxes.overlap(each, drawn).any() for each in members):
            covering.append(number)
        else:
            drawn += members
    return covering


class _Boxes:
    def __init__(self, footprints: Sequence[Footprint], gap: float) -> None:
        self.gap = gap
        self.outer = np.array([each.outer for each in footprints]).reshape(-1, 4).T.copy()
        self.inner = np.array([each.inner for each in footprints]).reshape(-1, 4).T.copy()
        self.areas = (self.inner[2:] - self.inner[:2]).prod(axis=0)

    def touch(self, one: int) -> np.ndarray:
        own = self.outer[:, one, None]
        return ((self.outer[:2] <= own[2:] + self.gap) & (self.outer[2:] >= own[:2] - self.gap)).all(axis=0)

    def overlap(self, one: int, others: Sequence[int] | np.ndarray) -> np.ndarray:
        own, theirs = self.inner[:, one, None], self.inner[:, others]
        shared = np.minimum(own[2:], theirs[2:]) - np.maximum(own[:2], theirs[:2])
        smaller = np.minimum(self.areas[one], self.areas[others])
        covered = (shared >= 0).all(axis=0) & (2 * shared.prod(axis=0) >= smaller)
        # Scans that start at one corner were each moved there, as rooms often are.
        same_corner = (np.abs(self.outer[:2, others] - self.outer[:2, one, None]) <= self.gap).all(axis=0)
        return covered | same_corner
