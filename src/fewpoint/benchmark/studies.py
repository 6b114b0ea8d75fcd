"""Several evaluations together: a paper's row, and a sweep over a setting."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Setup
from fewpoint.benchmark.evaluation import Model, Result, evaluate
from fewpoint.errors import FileError
from fewpoint.io import files

_PAPER_WAYS = (2, 3)
_PAPER_SHOTS = (1, 5)


class Entry(NamedTuple):
    """One figure of a paper's table."""

    setup: Setup
    result: Result


def paper_row(models: Sequence[Model], data: Dataset, setup: Setup) -> list[list[Entry]]:
    """For 2 and 3 ways and 1 and 5 shots, each fold's result with its own model."""
    row = []
    for ways, shots in product(_PAPER_WAYS, _PAPER_SHOTS):
        by_fold = []
        for fold, model in enumerate(models):
            own_setup = replace(setup, ways=ways, shots=shots, fold=fold)
            by_fold.append(Entry(own_setup, evaluate(model, data, own_setup)))
        row.append(by_fold)
    return row


def sweep(
    method: str, setting: str, models: dict[str, Model], data: Dataset, setup: Setup, out: Path, overwrite: bool
) -> dict[str, Result]:
    """Writes OUT.csv and OUT.png. `models` has one for each value, and is emptied to free each cache in turn."""
    from fewpoint.benchmark import figures

    if not out.name:
        raise FileError(out, "a sweep's output is a name, to which .csv and .png are added")
    sheet, plot = (out.with_name(out.name + suffix) for suffix in (".csv", ".png"))
    for path in (sheet, plot):
        files.check_writable(path, overwrite)
    results = {value: evaluate(models.pop(value), data, setup) for value in list(models)}
    lines = (",".join(files.sheet_cell(str(cell), ",") for cell in row) + "\n" for row in sweep_rows(setting, results))
    files.write_bytes(sheet, "".join(lines).encode(), overwrite)
    figures.draw_sweep(plot, f"{method}, {setup.protocol}, fold {setup.fold}", setting, results, overwrite)
    return results


def sweep_rows(setting: str, results: dict[str, Result]) -> list[Sequence[object]]:
    """A sweep's results as a table, with its heading."""
    rows = ([value, *(round(x, 2) for x in (each.miou, *each.ci95))] for value, each in results.items())
    return [[setting, "miou", "low", "high"], *rows]
