"""Which scans lend each other context."""

from collections.abc import Hashable, Sequence

import numpy as np

from fewpoint.survey.store import Stored

CHOICES = ("auto", "all", "none")


def groups(scans: Sequence[Stored], systems: Sequence[Hashable], gap: float, context: str) -> list[list[int]]:
    """Scans in one system whose footprints touch, unless any two of them would overlap by half or more.

    "all" joins whatever has the same fields, and "none" joins nothing.
    """
    if context == "none" or not scans:
        return [[number] for number in range(len(scans))]
    kinds = [(scan.sources, system if context == "auto" else None) for scan, system in zip(scans, systems, strict=True)]
    kind, group = np.array([kinds.index(each) for each in kinds]), np.arange(len(scans))
    low, high, inner_low, inner_high = np.array([scan.bounds for scan in scans]).reshape(-1, 4, 2).transpose(1, 0, 2)
    areas = (inner_high - inner_low).prod(axis=1)

    def overlap(one: int, others: np.ndarray) -> bool:
        shared = np.minimum(inner_high[one], inner_high[others]) - np.maximum(inner_low[one], inner_low[others])
        covered = (shared >= 0).all(axis=1) & (2 * shared.prod(axis=1) >= np.minimum(areas[one], areas[others]))
        # Scans that start at one corner were each moved there, as rooms often are.
        return bool((covered | (np.abs(low[others] - low[one]) <= gap).all(axis=1)).any())

    for one in range(len(scans) * (context == "auto")):
        touching = (kind == kind[one]) & ((low <= high[one] + gap) & (high >= low[one] - gap)).all(axis=1)
        for other in np.flatnonzero(touching):
            few, many = sorted((np.flatnonzero(group == group[each]) for each in (one, other)), key=len)
            if group[one] != group[other] and not any(overlap(each, many) for each in few.tolist()):
                group[few] = group[many[0]]
    group = kind if context == "all" else group
    return [np.flatnonzero(group == each).tolist() for each in np.unique(group)]
