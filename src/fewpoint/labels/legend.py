"""Class names and their codes."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from itertools import chain

import numpy as np

from fewpoint.cloud import UNLABELLED, as_labels
from fewpoint.errors import InputError
from fewpoint.labels.classes import ASPRS

_BLANK = {"", "unlabelled", "unlabeled", "unclassified", "never classified", "none", "na", "n/a", "#n/a", "nan", "null"}
_CODES = {name: code for code, name in ASPRS.items()} | {
    "buildings": 6,
    "road": 11,
    "wire": 14,
    "bridge": 17,
    "noise": 7,
}
# First the codes that ASPRS has not assigned and every point format can hold, then those that it leaves to users.
_FREE = (range(23, 32), range(64, 256))
_WHOLE_NUMBER = re.compile(r"\s*([-+]?[0-9]{1,15})([.,]0*)?\s*")


def plain(name: str) -> str:
    """A name in the form that is compared: in lower case, with single spaces for dashes, and with no full stop."""
    return " ".join(re.sub(r"[-_]|\.\s*$", " ", unicodedata.normalize("NFKC", name)).casefold().split())


class Legend:
    """Gives each new name a code: the ASPRS one where there is one. Letter case and spacing do not matter."""

    def __init__(self, names: Mapping[int, str] | None = None, taken: Collection[int] = ()) -> None:
        self.names = dict(names or {})
        self.taken = set(taken)  # codes that are in use as plain numbers

    def code(self, name: str) -> int:
        """The code of a name, which is added if it is new. A number is its own code, and a blank is unlabelled."""
        if number := _WHOLE_NUMBER.fullmatch(name):
            self.taken.add(int(number[1]))
            return int(number[1])
        key = plain(name)
        if key in _BLANK:
            return UNLABELLED
        known = {plain(each): code for code, each in self.names.items()}
        if key in known:
            return known[key]
        code = self._new_code(key)
        self.names[code] = name.strip()
        return code

    def _new_code(self, key: str) -> int:
        if key in _CODES and _CODES[key] not in self.names:
            return _CODES[key]
        for code in chain(*_FREE):
            if code not in self.taken and code not in self.names:
                return code
        raise InputError("the labels hold over 200 different names, so they are no classes")

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The codes of a column of names or numbers."""
        if values.dtype.kind != "O":
            return as_labels(values, len(values))
        words = values.tolist()
        # Numbers go first, so that no name is given one of their codes.
        codes = {name: self.code(name) for name in sorted(set(words), key=lambda word: (not word[:1].isdigit(), word))}
        return np.fromiter(map(codes.__getitem__, words), np.int64, len(words))

    def decode(self, labels: np.ndarray) -> np.ndarray:
        """The names of codes. A code with no name is written as a number, and an unlabelled point as ""."""
        codes, which = np.unique(labels, return_inverse=True)
        names = [self.names.get(code, "" if code < 0 else str(code)) for code in codes.tolist()]
        return np.array(names, object)[which]
