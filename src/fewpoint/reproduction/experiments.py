"""An experiment is data: a table whose rows and columns together say what each cell runs and measures."""

from importlib import resources
from typing import Literal

import msgspec

from fewpoint.errors import InputError

Settings = dict[str, bool | int | float | str]
Measure = Literal[
    "miou",
    "seen",
    "room",
    "parameters",
    "pretraining_hours",
    "episodic_hours",
    "hours",
    "speed",
    "divergence_before",
    "divergence_after",
]


class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    measure: Measure = "miou"
    method: str | None = None  # for rows that name none
    ways: int = 2
    shots: int = 1
    first_fold: bool = False  # and no other


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A cell that has no method, from its row or its column, is only quoted."""

    name: str
    method: str | None = None
    measure: Measure | None = None  # in place of the column's
    settings: Settings = {}
    as_printed: Settings = {}  # further settings, for form=paper
    printed: list[list[float]] = []  # for each column: a figure for each fold, one for them all, or none


class Experiment(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    columns: list[str]  # their names in the catalogue
    rows: list[Row]
    dataset: str = "s3dis"  # that the printed figures are of
    protocol: str | None = None  # if it has only one
    note: str = ""


class Catalogue(msgspec.Struct, frozen=True):
    columns: dict[str, Column]
    experiments: dict[str, Experiment]

    @classmethod
    def read(cls) -> "Catalogue":
        text = (resources.files("fewpoint.reproduction") / "experiments.toml").read_bytes()
        return msgspec.toml.decode(text, type=cls)

    def named(self, name: str) -> Experiment:
        if name not in self.experiments:
            raise InputError(f"there is no experiment {name!r}; fewpoint reproduce, with no name, lists them")
        return self.experiments[name]
