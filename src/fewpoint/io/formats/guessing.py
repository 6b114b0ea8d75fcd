"""Naming the columns of a file that has no header, from its first rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewpoint.cloud import COLOUR, LABELS, UNLABELLED
from fewpoint.io.formats.tabular import XYZ

_MOST_CLASSES = 32
_CODES = np.arange(UNLABELLED, 256)
_LARGEST_USUAL_CODE = 31
_LEAST_ROWS_TO_CORRELATE = 20
_LEAST_BAND_CORRELATION = 0.5

_FOURTH = 3  # the place of the first column after x, y and z
_FIFTH = 4


class Guess(NamedTuple):
    names: list[str]
    aliases: dict[str, list[str]]  # as in Cloud


def numbered(place: int) -> str:
    """The name of a column that has no other."""
    return f"column{place + 1}"


def by_number(names: Sequence[str]) -> dict[str, list[str]]:
    """Aliases by which each column also answers to its number, so that one --field suits a whole folder."""
    return {numbered(place): [name] for place, name in enumerate(names)}


def guess_columns(columns: Sequence[np.ndarray], pts: bool = False) -> Guess:
    """x, y and z, then intensity, colour and labels where they look like it.

    A column holds floats, with NaN for an empty cell, or words. The labels are the last column if it looks like
    classes. If an earlier one does too, both keep their numbers and the user is asked.
    """
    names = [*XYZ, *map(numbered, range(_FOURTH, len(columns)))]
    colour_at = _find_colour(columns, pts)
    if colour_at is not None:
        names[colour_at : colour_at + len(COLOUR)] = COLOUR
    if len(names) > _FOURTH and (colour_at == _FIFTH or (pts and colour_at is None)):
        names[_FOURTH] = "intensity"

    rivals: list[str] = []
    last = len(names) - 1
    if names[last] == numbered(last) and _could_be_last_labels(columns[last]):
        rivals = [name for place, name in enumerate(names[:last]) if _is_rival(name, place, columns[place], pts)]
        if not rivals:
            names[last] = LABELS

    aliases = by_number(names)
    if rivals:
        aliases[LABELS] = [*rivals, names[last]]
    return Guess(names, aliases)


def _distinct(column: np.ndarray) -> np.ndarray:
    """The different values in the cells that are not empty."""
    return np.unique(column[column != ""] if column.dtype == object else column[~np.isnan(column)])


def _like_classes(column: np.ndarray) -> bool:
    values = _distinct(column)
    return len(values) <= _MOST_CLASSES and (column.dtype == object or bool(np.isin(values, _CODES).all()))


def _like_usual_codes(column: np.ndarray) -> bool:
    """Several small codes, as nearly all classes are."""
    values = _distinct(column)
    return _like_classes(column) and len(values) > 1 and 1 < values.max() <= _LARGEST_USUAL_CODE


def _could_be_last_labels(column: np.ndarray) -> bool:
    return column.dtype == object or _like_classes(column)


def _is_rival(name: str, place: int, column: np.ndarray, pts: bool) -> bool:
    """Whether a column before the last could be the labels too."""
    if name == "intensity" and not pts:  # only its place gave it that name
        return column.dtype != object and _like_usual_codes(column)
    return name == numbered(place) and len(_distinct(column)) > 0 and _like_classes(column)


def _find_colour(columns: Sequence[np.ndarray], pts: bool) -> int | None:
    """The place of red. It follows z, or intensity."""
    starts = [start for start in (_FOURTH, _FIFTH) if _like_colour(columns, start)]
    if pts and _FIFTH in starts:
        return _FIFTH

    def unlikeness(start: int) -> float:
        return float(np.ptp(columns[start : start + len(COLOUR)], axis=0).mean())

    return min(starts, key=unlikeness, default=None)


def _like_colour(columns: Sequence[np.ndarray], start: int) -> bool:
    bands = columns[start : start + len(COLOUR)]
    if len(bands) < len(COLOUR) or any(band.dtype == object or not len(band) for band in bands):
        return False
    values = np.array(bands)
    white = 65535 if (values == np.rint(values)).all() else 1
    if not ((values >= 0) & (values <= white)).all():
        return False
    ends_the_row = start + len(COLOUR) == len(columns)
    return not (ends_the_row and _like_usual_codes(bands[2]) and _unrelated(bands[1], bands[2]))


def _unrelated(green: np.ndarray, blue: np.ndarray) -> bool:
    """Even in a dark scan, blue follows green. A class does not follow the return number before it."""
    if len(green) < _LEAST_ROWS_TO_CORRELATE:
        return False
    return bool(np.ptp(green) == 0 or np.corrcoef(green, blue)[0, 1] < _LEAST_BAND_CORRELATION)
