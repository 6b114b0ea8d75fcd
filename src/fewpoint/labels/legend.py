"""Class names and their codes."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from fewpoint.cloud import UNLABELLED, as_labels
from fewpoint.errors import InputError
from fewpoint.io.formats.las import lookup
from fewpoint.labels.classes import ASPRS, USER_CODES, plain, singulars, standard_code

_BLANK = {"", "unlabelled", "unlabeled", "unclassified", "never classified", "none", "na", "n/a", "#n/a", "nan", "null"}
_WHOLE_NUMBER = re.compile(r"\s*([-+]?[0-9]{1,15})([.,]0*)?\s*")


def is_same_name(one: str, other: str) -> bool:
    """But for letter case, spacing, a plural, and the end that a LAS file cuts off."""
    is_cut = plain(lookup.shortened(one)) == plain(other) or plain(lookup.shortened(other)) == plain(one)
    return is_cut or plain(one) in singulars(plain(other)) or plain(other) in singulars(plain(one))


class Legend:
    """Gives each new name a code: the ASPRS one where there is one, and otherwise a free one from 64."""

    def __init__(self, names: Mapping[int, str] | None = None, taken: Collection[int] = ()) -> None:
        self.names = dict(names or {})
        self.taken = set(taken)  # codes that are in use as plain numbers
        self.stored_names: dict[int, str] = {}  # that LAS files give their codes

    @property
    def all_names(self) -> dict[int, str]:
        return self.stored_names | self.names

    def note_stored(self, names: Mapping[int, str]) -> None:
        """Take up the names in a LAS file. The first file to name a code decides."""
        for code, name in names.items():
            is_official = code in ASPRS and is_same_name(name, ASPRS[code])
            self.stored_names.setdefault(code, ASPRS[code] if is_official else name)

    def code(self, name: str) -> int:
        """The code of a name, which is added if it is new. A number is its own code, and a blank is unlabelled."""
        code = self._own_code(name)
        if _WHOLE_NUMBER.fullmatch(name):
            self.taken.add(int(code or 0))
        if code is None:
            code = standard_code(name)
            code = self._free_code() if code is None or code in self.names else code
            self.names[code] = name.strip()
        return code

    def known_code(self, name: str) -> int | None:
        """As `code`, but None for a name that would get a free one."""
        code = self._own_code(name)
        return standard_code(name) if code is None else code

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The codes of a column of names or numbers."""
        if values.dtype.kind != "O":
            return as_labels(values, len(values))
        words = values.tolist()
        # Numbers go first, so that no name is given one of their codes; then official names, so that they get theirs.
        order = sorted(set(words), key=lambda word: (not word[:1].isdigit(), plain(word) not in ASPRS.values(), word))
        codes = {name: self.code(name) for name in order}
        return np.fromiter(map(codes.__getitem__, words), np.int64, len(words))

    def _own_code(self, name: str) -> int | None:
        if number := _WHOLE_NUMBER.fullmatch(name):
            return int(number[1])
        if plain(name) in _BLANK:
            return UNLABELLED
        named = [*self.names.items(), *self.stored_names.items()]
        exact = (code for code, each in named if plain(each) == plain(name))
        return next(exact, next((code for code, each in named if is_same_name(each, name)), None))

    def _free_code(self) -> int:
        for code in USER_CODES:
            if code not in self.taken and code not in self.all_names:
                return code
        raise InputError(f"the labels hold over {len(USER_CODES)} different names, so they are no classes")

    def decode(self, labels: np.ndarray) -> np.ndarray:
        """The names of codes. A code with no name is written as a number, and an unlabelled point as ""."""
        codes, which = np.unique(labels, return_inverse=True)
        names = [self.names.get(code, "" if code < 0 else str(code)) for code in codes.tolist()]
        return np.array(names, object)[which]
