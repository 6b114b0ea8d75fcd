"""An experiment's cells as a table, a sheet and a plot, with the printed figures beside ours."""

import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fewpoint.io import files, pictures
from fewpoint.reproduction.experiments import Measure
from fewpoint.reproduction.rooms import Room

# The unit of each measure, and the digits that it is shown with.
_UNITS = {"parameters": ("millions", 3), "speed": ("episodes a second", 1)}
_UNITS |= dict.fromkeys(("miou", "seen", "room"), ("mIoU %", 1))
_UNITS |= dict.fromkeys(("pretraining_hours", "episodic_hours", "hours"), ("hours", 3))
_UNITS |= dict.fromkeys(("divergence_before", "divergence_after"), ("nats", 3))
_ROOMS_ACROSS = 4
_FIRST_ROOM_CODE = 64  # of the classes in a picture, so that they take no standard class's colour


class Cell(NamedTuple):
    row: str
    column: str
    measure: Measure
    ours: dict[int, float]  # by fold; none if it is only quoted
    printed: list[float]  # for each fold, or one for them all, or none

    @property
    def unit(self) -> str:
        return _UNITS[self.measure][0]

    def text(self) -> str:
        """As in `50.6 / 56.6 (51.42 / 54.94)`."""
        ours = " / ".join(f"{each:.{_UNITS[self.measure][1]}f}" for each in self.ours.values()) or "-"
        return f"{ours} ({' / '.join(f'{each:g}' for each in self.printed)})" if self.printed else ours


def table_rows(cells: Sequence[Cell]) -> list[list[str]]:
    units = {cell.column: cell.unit for cell in cells}
    rows = [["", *units], ["", *units.values()]]
    for name in dict.fromkeys(cell.row for cell in cells):
        rows.append([name, *(cell.text() for cell in cells if cell.row == name)])
    return rows


def write_sheet(path: Path, cells: Sequence[Cell]) -> None:
    """A line for each fold of each cell, and one for their mean."""
    lines: list[Sequence[object]] = [["row", "column", "unit", "fold", "ours", "printed"]]
    for cell in cells:
        by_fold = dict(enumerate(cell.printed)) if len(cell.printed) > 1 else {}
        for fold in sorted(cell.ours.keys() | by_fold.keys()):
            lines.append([cell.row, cell.column, cell.unit, fold, cell.ours.get(fold), by_fold.get(fold)])
        lines.append([cell.row, cell.column, cell.unit, "mean", _mean(cell.ours.values()), _mean(cell.printed)])
    text = "".join(",".join(map(_sheet_cell, line)) + "\n" for line in lines)
    files.write_bytes(path, text.encode(), overwrite=True)


def draw_cells(path: Path, title: str, cells: Sequence[Cell]) -> None:
    """A panel for each column, with the means over the folds."""
    rows, columns = (
        list(dict.fromkeys(names)) for names in zip(*((cell.row, cell.column) for cell in cells), strict=True)
    )
    figure = Figure((max(2 + 2.4 * len(columns), 8), 1.8 + 0.32 * len(rows)), layout="constrained")
    for axes, column in zip(figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], columns, strict=True):
        own = [cell for cell in cells if cell.column == column]
        ours = np.array([_mean(cell.ours.values()) for cell in own], float)
        printed = np.array([_mean(cell.printed) for cell in own], float)
        axes.plot(ours, range(len(rows)), "o", label="ours")
        if any(cell.printed for cell in cells):
            axes.plot(printed, range(len(rows)), "D", fillstyle="none", label="printed")
        axes.set(
            title=column, xlabel=own[0].unit, yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.5, -0.5)
        )
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(title, parse_math=False, fontsize="medium", wrap=True)
    pictures.save_figure(path, figure, overwrite=True)


def draw_rooms(path: Path, rooms: Sequence[tuple[Room, list[pictures.Panel]]]) -> None:
    """Each fold's room has classes of its own."""
    panels: list[pictures.Panel] = []
    names: dict[int, str] = {}
    for room, own in rooms:
        before = _FIRST_ROOM_CODE + len(names) - 1
        panels += [panel._replace(labels=np.where(panel.labels, before + panel.labels, 0)) for panel in own]
        names |= {before + way: name for way, name in room.names.items()}
    pictures.draw(path, panels, names, overwrite=True, columns=_ROOMS_ACROSS)


def _mean(values: Collection[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _sheet_cell(value: object) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else files.sheet_cell(str(value), ",")
