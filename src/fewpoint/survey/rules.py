"""Which points of a file have a class, which want one, and which are to be left alone."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from fewpoint.classes import NOISE
from fewpoint.cloud import LABELS, UNLABELLED, Cloud
from fewpoint.errors import InputError
from fewpoint.formats.las.envelope import LasSource
from fewpoint.sources import only
from fewpoint.survey.legend import Legend


def is_las(cloud: Cloud) -> bool:
    return isinstance(cloud.source, LasSource)


def stored_labels(cloud: Cloud, field: str, legend: Legend) -> np.ndarray:
    return legend.encode(cloud[field]) if field in cloud else np.full(len(cloud), UNLABELLED)


def usable(cloud: Cloud) -> np.ndarray:
    """The points that are learned from and may change: all but the withheld, LAS noise and those with no position."""
    kept = cloud.finite()
    if is_las(cloud):
        kept &= (cloud["withheld"] == 0) & ~np.isin(cloud[LABELS], NOISE)
    return kept


def lean(cloud: Cloud, sources: Collection[str]) -> Cloud:
    """The usable points, with only the fields of those sources."""
    bare, kept = only(cloud, sources), usable(cloud)
    return bare if kept.all() else bare.select(kept)


def blank_candidates(las: bool) -> set[int]:
    """The codes that usually mean "no class"."""
    return {0, 1} if las else {0}


def count_codes(labels: np.ndarray) -> Counter[int]:
    if len(labels) and labels.min() >= -1 and labels.max() < 65536:  # counting is far quicker than sorting
        return Counter({code: count for code, count in enumerate(np.bincount(labels + 1).tolist(), -1) if count})
    return Counter(dict(zip(*(array.tolist() for array in np.unique(labels, return_counts=True)), strict=True)))


def one_may_be_painted(counts: Mapping[int, int], others: int, total: int) -> bool:
    """Beside a blank 0, a code 1 that is as scarce as the painted classes may well be one of them."""
    return bool(counts.get(0)) and 0 < counts.get(1, 0) <= min(2 * others, total // 10)


def blank_in_examples(candidates: Mapping[int, int], others: int, total: int) -> set[int]:
    """The codes that mean "no class" in examples of `total` points.

    `candidates` counts the points of each such code, and `others` those that certainly have a class.
    """
    present = {code: count for code, count in sorted(candidates.items()) if count}
    if 2 * sum(present.values()) > total:
        if not one_may_be_painted(present, others, total):
            return set(present)
        doubtful, choices = [1], "--unlabelled 0,1 if it means no class, or --unlabelled 0 if it is a class"
    elif not present:
        return set()
    else:
        doubtful = list(present)
        choices = f"--unlabelled {','.join(map(str, present))} if that means no class, or --unlabelled none"
    share = sum(present[code] for code in doubtful) / total
    codes = " and ".join(f"code {code}" for code in doubtful)
    raise InputError(f"only {share:.1%} of the points have {codes}, which may be a real class: pass {choices}")


def blank_in_scan(las: bool, classes: Collection[int], stated: Collection[int] | None) -> set[int]:
    """The codes to fill in. A code that the model learned as a class is never one, unless the user says so."""
    usual = {0} if stated is not None else blank_candidates(las)
    return usual - set(classes) | set(stated or ())


def has_class(labels: np.ndarray, blank: Collection[int]) -> np.ndarray:
    return (labels >= 0) & ~np.isin(labels, list(blank))
