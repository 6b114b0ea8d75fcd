"""Running one experiment, and writing its table and its plot."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fewpoint.benchmark import Setup
from fewpoint.errors import FileError, blaming, warn
from fewpoint.io import files, pictures
from fewpoint.reproduction import presenting
from fewpoint.reproduction.experiments import Catalogue, Column, Row
from fewpoint.reproduction.laboratory import Laboratory, Run
from fewpoint.reproduction.presenting import Cell
from fewpoint.reproduction.rooms import Room


class _Plan(NamedTuple):
    cell: Cell  # without our figures
    runs: list[Run]  # one for each of its folds


class Reproduction:
    """Whatever can be refused is refused when this is made, before any long work."""

    def __init__(
        self, name: str, laboratory: Laboratory, protocol: str, folds: Sequence[int], out: Path, overwrite: bool
    ) -> None:
        catalogue, scale = Catalogue.read(), laboratory.scale
        self.name = name
        self.experiment = catalogue.named(name)
        self.laboratory = laboratory
        self.sheet, self.plot = out / f"{name}.csv", out / f"{name}.png"
        self._setup = Setup(protocol=self.experiment.protocol or protocol, episodes=scale.episodes, seed=scale.seed)
        self._folds = folds
        self._plans = [
            self._plan(row, heading, catalogue.columns[heading], row.printed[place] if row.printed else [])
            for row in self.experiment.rows
            for place, heading in enumerate(self.experiment.columns)
        ]
        # The same command may write its own outputs again, since it may have been killed between them.
        self._stamp = laboratory.folder / f"{name}.stamp"
        self._key = laboratory.key(scale, self._setup, list(folds))
        if not overwrite and not (self._stamp.exists() and self._stamp.read_text() == self._key):
            for path in filter(Path.exists, (self.sheet, self.plot)):
                raise FileError(path, "is from a run with other options or data; pass --overwrite to replace it")

    @property
    def caption(self) -> str:
        scale, dataset = self.laboratory.scale, self.laboratory.data.spec.name
        parts = [f"ours on {dataset} under {self._setup.protocol}"]
        parts += [f"{count:,} {what}" for what in ("steps", "episodes") if (count := getattr(scale, what))]
        parts += [f"{name}={value}" for name, value in scale.settings.items()]
        return f"{self.name}: {self.experiment.title} ({', '.join(parts)})"

    def run(self, announce: Callable[[str], None] = lambda text: None) -> list[Cell]:
        laboratory = self.laboratory
        with blaming(laboratory.folder):
            laboratory.folder.mkdir(parents=True, exist_ok=True)
        if laboratory.data.spec.name != self.experiment.dataset and any(plan.cell.printed for plan in self._plans):
            warn(f"the printed figures of {self.name} are of {self.experiment.dataset}, and this data is not")
        rooms: dict[int, tuple[Room, list[pictures.Panel]]] = {}
        cells = []
        for number, (cell, runs) in enumerate(self._plans, 1):
            if runs:
                announce(f"{self.name}, cell {number} of {len(self._plans)}: {cell.row}, {cell.column}")
            if cell.measure == "room":
                ours = [self._label_room(cell.row, run, rooms) for run in runs]
            else:
                ours = [laboratory.measure(cell.measure, run) for run in runs]
            cells.append(cell._replace(ours={run.setup.fold: each for run, each in zip(runs, ours, strict=True)}))

        files.write_bytes(self._stamp, self._key.encode(), overwrite=True)
        presenting.write_sheet(self.sheet, cells)
        if rooms:
            presenting.draw_rooms(self.plot, list(rooms.values()))
        else:
            presenting.draw_cells(self.plot, self.caption, cells)
        return cells

    def _plan(self, row: Row, heading: str, column: Column, printed: list[float]) -> _Plan:
        cell = Cell(row.name, heading, row.measure or column.measure, {}, printed)
        method = row.method or column.method
        if method is None:
            return _Plan(cell, [])
        is_as_printed = str(self.laboratory.scale.settings.get("form")).strip().lower() == "paper"
        settings = row.settings | (row.as_printed if is_as_printed else {})
        folds = self._folds[:1] if column.first_fold else self._folds
        setups = [dataclasses.replace(self._setup, ways=column.ways, shots=column.shots, fold=fold) for fold in folds]
        return _Plan(cell, [self.laboratory.run_of(method, settings, setup) for setup in setups])

    def _label_room(self, title: str, run: Run, rooms: dict[int, tuple[Room, list[pictures.Panel]]]) -> float:
        if run.setup.fold not in rooms:
            room = Room(self.laboratory.data, run.setup)
            rooms[run.setup.fold] = room, [room.panel(f"{room.name}: truth", room.truth)]
        room, panels = rooms[run.setup.fold]
        labels = room.label(self.laboratory.model(run))
        panels.append(room.panel(f"{title}: mIoU {room.miou(labels):.0f}", labels))
        return room.miou(labels)
