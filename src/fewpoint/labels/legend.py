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


def plain(name: str) -> str:
    return " ".join(re.sub(r"[-_]|\.\s*$", " ", unicodedata.normalize("NFKC", name)).casefold().split())


class Legend:
    """Gives each new name a code: the ASPRS one where there is one. Letter case and spacing do not matter."""

    def __init__(self, names: Mapping[int, str] | None = None, taken: Collection[int] = ()) -> None:
        self.names, self.taken = dict(names or {}), set(taken)

    def code(self, name: str) -> int:
        if number := re.fullmatch(r"\s*([-+]?[0-9]{1,15})([.,]0*)?\s*", name):
            self.taken.add(int(number[1]))
            return int(number[1])
        if plain(name) in _BLANK:
            return UNLABELLED
        known = {plain(each): code for code, each in self.names.items()}
        if plain(name) not in known:
            usual = [_CODES[plain(name)]] if plain(name) in _CODES else []
            free = (code for code in chain(*_FREE) if code not in self.taken)
            if (code := next((code for code in chain(usual, free) if code not in self.names), None)) is None:
                raise InputError("the labels hold over 200 different names, so they are no classes")
            self.names[code], known[plain(name)] = name.strip(), code
        return known[plain(name)]

    def encode(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "O":
            return as_labels(values, len(values))
        words = values.tolist()
        # Numbers go first, so that no name is given one of their codes.
        codes = {name: self.code(name) for name in sorted(set(words), key=lambda word: (not word[:1].isdigit(), word))}
        return np.fromiter(map(codes.__getitem__, words), np.int64, len(words))

    def decode(self, labels: np.ndarray) -> np.ndarray:
        codes, which = np.unique(labels, return_inverse=True)
        return np.array([self.names.get(code, "" if code < 0 else str(code)) for code in codes.tolist()], object)[which]
