"""The one policy on which points have a class, which want one, and which are to be left alone.

A negative label never means a class. Code 0 and, in LAS, code 1 usually do not either; they are the usual blanks.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fewpoint.cloud import LABELS, UNLABELLED, Cloud, check_one_label_field, names_labels, spelling
from fewpoint.errors import InputError, warn
from fewpoint.io.formats.las.envelope import LasSource
from fewpoint.io.formats.las.header import LAST_LEGACY_FORMAT
from fewpoint.labels.classes import NOISE
from fewpoint.labels.legend import Legend

_MOST_CODES_COUNTED_DIRECTLY = 65536


@dataclass
class Tally:
    """The codes of one file's usable points."""

    is_las: bool = False
    counts: Counter[int] = field(default_factory=Counter)

    @property
    def usual_blanks(self) -> set[int]:
        return usual_blanks(self.is_las)

    def classes(self, blank: Collection[int]) -> Counter[int]:
        """The counts of the codes that mean a class."""
        return Counter({code: count for code, count in self.counts.items() if code >= 0 and code not in blank})


@dataclass(frozen=True)
class LabelPolicy:
    """Says which codes are blank, which is to say that they mean no class."""

    stated: Sequence[int] | None = None  # by the user, with --unlabelled

    def may_be_blank(self, is_las: bool) -> set[int]:
        return usual_blanks(is_las) if self.stated is None else set(self.stated)

    def blank_in_examples(self, tallies: Sequence[Tally]) -> list[set[int]]:
        """For each file. The usual blanks must cover most of the examples; otherwise the user has to say."""
        if self.stated is not None:
            return [set(self.stated) for _ in tallies]
        blanks, n_classified, n_points = _totals(tallies)
        if blanks and 2 * blanks.total() <= n_points:
            codes = ",".join(map(str, sorted(blanks)))
            raise _question(blanks, n_points, f"--unlabelled {codes} if that means no class, or --unlabelled none")
        if _one_may_be_painted(blanks, n_classified, n_points):
            choices = "--unlabelled 0,1 if it means no class, or --unlabelled 0 if it is a class"
            raise _question({1: blanks[1]}, n_points, choices)
        return [tally.usual_blanks for tally in tallies]

    def blank_in_painted_scan(self, tally: Tally) -> set[int]:
        """For the labeller, as for an example. But there a user sees what is loaded, so LAS is taken at its word."""
        if self.stated is not None or not tally.is_las:
            return self.blank_in_examples([tally])[0]
        blanks, n_classified, n_points = _totals([tally])
        if 2 * blanks[0] > n_points and _one_may_be_painted(blanks, n_classified, n_points):
            warn("code 1 is as scarce as the painted classes, so it is loaded as one; --unlabelled 0,1 leaves it out")
            return {0}
        return tally.usual_blanks

    def blank_in_scan(self, is_las: bool, classes: Collection[int]) -> set[int]:
        """The codes to fill in. One that the model learned as a class is never among them, unless it was stated."""
        if self.stated is None:
            return usual_blanks(is_las) - set(classes)
        return {0} - set(classes) | set(self.stated)

    def blank_in_truth(self) -> set[int]:
        """The codes that are not scored. LAS's 1 is scored, as "none of these"."""
        return {0} if self.stated is None else set(self.stated)


def usual_blanks(is_las: bool) -> set[int]:
    return {0, 1} if is_las else {0}


def is_las(cloud: Cloud) -> bool:
    return isinstance(cloud.source, LasSource)


def is_old_las(cloud: Cloud) -> bool:
    """Whether it has a point format whose classes stop at 31, and that has no class for high noise."""
    return is_las(cloud) and cloud.source.envelope.header.point_format.id <= LAST_LEGACY_FORMAT


def has_class(labels: np.ndarray, blank: Collection[int]) -> np.ndarray:
    return (labels >= 0) & ~np.isin(labels, list(blank))


def is_protected(cloud: Cloud) -> np.ndarray:
    """The points that a LAS file marks as withheld or as noise."""
    if not is_las(cloud):
        return np.zeros(len(cloud), bool)
    return (cloud["withheld"] != 0) | np.isin(cloud[LABELS], NOISE)


def is_usable(cloud: Cloud) -> np.ndarray:
    """The points that are learned from and may change: all that have a position and are not protected."""
    from fewpoint.spatial.placeholders import has_position  # it loads Numba, which `info` and `score` do without

    return has_position(cloud) & ~is_protected(cloud)


def label_field(cloud: Cloud, chosen: str | None) -> str:
    """The field to read labels from: the user's choice, LAS's own, or the only one that is named like labels."""
    if chosen is None and not is_las(cloud):
        check_one_label_field([name for name in cloud.fields if names_labels(name)])
    return chosen or LABELS


def stored_labels(cloud: Cloud, field: str, legend: Legend) -> np.ndarray:
    """A field's codes, or -1 for every point if there is no such field."""
    if spelling(field) == LABELS:
        legend.note_stored(cloud.class_names)
    return legend.encode(cloud[field]) if field in cloud else np.full(len(cloud), UNLABELLED)


def count_codes(labels: np.ndarray) -> Counter[int]:
    if len(labels) and labels.min() >= UNLABELLED and labels.max() < _MOST_CODES_COUNTED_DIRECTLY:
        counts = np.bincount(labels - UNLABELLED).tolist()  # far quicker than sorting
        return Counter({code: count for code, count in enumerate(counts, UNLABELLED) if count})
    codes, counts = np.unique(labels, return_counts=True)
    return Counter(dict(zip(codes.tolist(), counts.tolist(), strict=True)))


def _totals(tallies: Sequence[Tally]) -> tuple[Counter[int], int, int]:
    """The points of each usual blank, those that certainly have a class, and all."""
    blanks: Counter[int] = Counter()
    n_classified = 0
    for tally in tallies:
        blanks += Counter({code: tally.counts[code] for code in tally.usual_blanks})
        n_classified += tally.classes(tally.usual_blanks).total()
    return blanks, n_classified, sum(tally.counts.total() for tally in tallies)


def _one_may_be_painted(blanks: Counter[int], n_classified: int, n_points: int) -> bool:
    """Beside a blank 0, a code 1 that is as scarce as the painted classes may well be one of them."""
    return blanks[0] > 0 and 0 < blanks[1] <= min(2 * n_classified, n_points // 10)


def _question(doubtful: Mapping[int, int], n_points: int, choices: str) -> InputError:
    codes = " and ".join(f"code {code}" for code in sorted(doubtful))
    share = sum(doubtful.values()) / n_points
    return InputError(f"only {share:.1%} of the points have {codes}, which may be a real class: pass {choices}")
