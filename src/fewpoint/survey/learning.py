"""From example files, of any size, to a fitted model."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fewpoint import formats, frames, pieces, tiles
from fewpoint.cloud import UNLABELLED, Cloud, joined
from fewpoint.columns import column_side, in_sample
from fewpoint.errors import FileError, InputError, blaming, warn
from fewpoint.method import Lesson, Method
from fewpoint.segmenter import MAX_CLASSES, Segmenter, check_classes
from fewpoint.survey import rules, store
from fewpoint.survey.legend import Legend
from fewpoint.survey.store import LESSON

if TYPE_CHECKING:
    from fewpoint.survey.cutouts import Cutout

_MOST_SPOT_POINTS = 100_000
_SAMPLE_POINTS = 1_000_000
_THINNING = 256


@dataclass
class _File:
    path: Path
    cutouts: Sequence["Cutout"] = ()  # that give its labels by position, in place of its field
    usual: set[int] = field(default_factory=set)  # the codes that may mean no class in this format
    counts: Counter[int] = field(default_factory=Counter)
    left_alone: int = 0
    meridian: float | None = None
    held: list[Cloud] | None = field(default_factory=list)  # None once the examples outgrow memory
    thinned: list[np.ndarray] = field(default_factory=list)


class Examples:
    """Example files, read once and checked. `classes` is known before the long work of `teach`."""

    def __init__(
        self,
        model: Segmenter,
        paths: Sequence[Path],
        field: str,
        unlabelled: list[int] | None,
        cutouts: Sequence[tuple[str, Path]] = (),
        cut_from: Sequence[Path] = (),
    ) -> None:
        self.model, self.field, self.unlabelled, self.legend = model, field, unlabelled, Legend()
        self.sources, self._room = model.blank_method().sources, model.whole_points
        self.units: frames.Units | None = None  # of the first example
        self._unit_is_set = False
        self.files = [_File(path) for path in paths]
        for file in self.files:
            self._survey(file)
        cut_from = [path for path in cut_from if path.resolve() not in {own.resolve() for _, own in cutouts}]
        self._place_spots(cut_from)
        if cutouts:
            self._place_cutouts(cutouts, cut_from)
        with blaming(", ".join(map(str, paths or [path for _, path in cutouts]))):
            self.blank = self._blank_codes()
            totals = sum(
                (
                    Counter({c: n for c, n in f.counts.items() if c >= 0 and c not in self._blank_in(f)})
                    for f in self.files
                ),
                Counter[int](),
            )
            self.classes, self.counts = np.array(sorted(totals.items()), np.int64).reshape(-1, 2).T
            check_classes(self.classes)
        self.names = {code: name for code, name in self.legend.names.items() if code in totals}

    def teach(self, scratch: Path) -> Segmenter:
        """Examples that outgrew memory go through a temporary folder in `scratch`."""
        files = [file for file in self.files if file.counts]
        total = sum(file.counts.total() for file in files)
        clouds = [joined(file.held or list(self._dense_sample(file, _SAMPLE_POINTS / total))) for file in files]
        samples = [pieces.whole(cloud, self.sources) for cloud in clouds]

        def lessons(method: Method) -> Iterator[Lesson]:
            for file, cloud, sample in zip(files, clouds, samples, strict=True):
                if file.held:
                    yield sample, self._lesson(file, cloud[LESSON])
                else:
                    with blaming(scratch), tempfile.TemporaryDirectory(".fewpoint-scratch", ".", scratch) as folder:
                        yield from self._tiles(file, method, Path(folder))

        self.model.class_names, self.model.unlabelled_codes = self.names, self.unlabelled
        return self.model.fit_pieces(samples, lessons, self.classes, self.counts, self.units)

    @property
    def left_alone(self) -> int:
        """The examples' points that have a class, but are withheld, LAS noise or without a position."""
        return sum(file.left_alone for file in self.files)

    def _place_cutouts(self, named: Sequence[tuple[str, Path]], scans: Sequence[Path]) -> None:
        from fewpoint.survey.cutouts import Cutout

        for name, path in named:
            if self.legend.code(name) < 0:
                raise FileError(path, f"{name!r} means no class")
        cutouts = [Cutout.read(path, self.legend.code(name)) for name, path in named]
        self.files += self._holding(cutouts, scans)
        for cutout in cutouts:
            cutout.check_found()

    def _place_spots(self, scans: Sequence[Path]) -> None:
        """Examples that hold nothing but labelled spots would teach that every class floats in the air."""
        spots = [(file, cutouts) for file in self.files if (cutouts := self._as_cutouts(file))]
        if not spots:
            return
        before, cutouts = (self.units, self._unit_is_set), [cutout for _, own in spots for cutout in own]
        self._unit_is_set = len(spots) < len(self.files)
        own = {file.path.resolve() for file, _ in spots}
        holding = self._holding(cutouts, [path for path in scans if path.resolve() not in own])
        if all(cutout.is_found for cutout in cutouts):
            self.files = [file for file in self.files if file.path.resolve() not in own] + holding
        else:
            self.units, self._unit_is_set = before
            warn(f"{spots[0][0].path} holds labelled spots alone, which teach little: add the scan that they are from")

    def _as_cutouts(self, file: _File) -> list["Cutout"]:
        blank = file.usual if self.unlabelled is None else self.unlabelled
        if not 0 < file.counts.total() <= _MOST_SPOT_POINTS or any(code < 0 or code in blank for code in file.counts):
            return []
        from fewpoint.survey.cutouts import Cutout, are_spots

        cloud = formats.read(file.path)
        usable = rules.usable(cloud)
        xyz, labels = cloud.xyz[usable], self.legend.encode(cloud[self.field])[usable]
        if len(file.counts) > MAX_CLASSES or not are_spots(frames.working_positions(xyz, cloud.frame, None), labels):
            return []
        return [Cutout(file.path, xyz[labels == code], code) for code in file.counts]

    def _holding(self, cutouts: Sequence["Cutout"], scans: Sequence[Path]) -> list[_File]:
        """The scans in which some of their points are found. Among several, a bad one does not stop the job."""
        holding = []
        for file in (_File(path, cutouts) for path in scans):
            try:
                holding += [file] * self._survey(file)
            except FileError as error:
                if len(scans) == 1:
                    raise
                warn(f"not searched for the examples: {error}")
        return holding

    def _chunks(self, file: _File) -> Iterator[Cloud]:
        left_alone = 0
        for cloud in formats.chunks(file.path):
            with blaming(file.path):
                if file.cutouts:
                    from fewpoint.survey.cutouts import labels_by_position

                    labels = labels_by_position(file.cutouts, cloud.xyz)
                else:
                    if self.field not in cloud:
                        fields = ", ".join(cloud.fields) or "it has none"
                        raise InputError(f"no field named {self.field!r}; name the labels' one with --field: {fields}")
                    labels, file.usual = (
                        self.legend.encode(cloud[self.field]),
                        rules.blank_candidates(rules.is_las(cloud)),
                    )
                    left_alone += int(rules.has_class(labels[~rules.usable(cloud)], file.usual).sum())
                    file.left_alone = left_alone
                if len(lean := rules.lean(cloud.with_field(LESSON, labels), [*self.sources, LESSON])):
                    if not self._unit_is_set:
                        self.units, self._unit_is_set = frames.units_of(cloud.frame), True
                    file.meridian = frames.meridian_of(lean.xyz) if file.meridian is None else file.meridian
                    lean.xyz = frames.working_positions(lean.xyz, cloud.frame, self.units, file.meridian)
                    yield lean

    def _survey(self, file: _File) -> bool:
        """Count a file's codes, and hold it if it fits. Returns whether it has any label."""
        unit_was_set = self._unit_is_set
        for cloud in self._chunks(file):
            file.counts.update(rules.count_codes(cloud[LESSON]))
            self.legend.taken.update(file.counts)
            if len(file.counts) > 4 * MAX_CLASSES:
                raise InputError(
                    f"{file.path}: {self.field} holds over {MAX_CLASSES} different values, so it is no class"
                )
            file.thinned.append(cloud.xyz[::_THINNING].copy())
            self._room -= len(cloud)
            file.held = [*file.held, cloud] if file.held is not None and self._room >= 0 else None
        if not (labelled := any(code >= 0 for code in file.counts)) and file.cutouts:
            self._room += file.counts.total()
            self._unit_is_set = unit_was_set  # a scan that no cut-out came from is no example
        return labelled

    def _blank_codes(self) -> set[int]:
        if self.unlabelled is not None:
            return set(self.unlabelled)
        coded = [file for file in self.files if not file.cutouts]
        candidates = sum((Counter({code: file.counts[code] for code in file.usual}) for file in coded), Counter[int]())
        others = sum(n for file in coded for code, n in file.counts.items() if code >= 0 and code not in file.usual)
        return rules.blank_in_examples(candidates, others, sum(file.counts.total() for file in coded))

    def _blank_in(self, file: _File) -> set[int]:
        return set() if file.cutouts else self.blank if self.unlabelled is not None else self.blank & file.usual

    def _lesson(self, file: _File, labels: np.ndarray) -> np.ndarray:
        return np.where(rules.has_class(labels, self._blank_in(file)), labels, UNLABELLED)

    def _dense_sample(self, file: _File, share: float) -> Iterator[Cloud]:
        thinned = np.concatenate(file.thinned)
        side = column_side([thinned], 1 / _THINNING)
        return (cloud.select(in_sample(cloud.xyz, thinned[0], side, share)) for cloud in self._chunks(file))

    def _tiles(self, file: _File, method: Method, folder: Path) -> Iterator[Lesson]:
        lattice, marks = method.lattice, set[tuple[int, ...]]()

        def noting() -> Iterator[Cloud]:
            for cloud in self._chunks(file):
                labels = self._lesson(file, cloud[LESSON])
                for code in (code for code in rules.count_codes(labels) if code >= 0):
                    marks.update((code, *place) for place in lattice.squares(cloud.xyz[labels == code]).places.tolist())
                yield cloud.with_field(LESSON, labels)

        stored = store.spill(folder, noting(), lattice, method.sources)
        places, counts = store.squares_of(runs := stored.runs())
        number = {tuple(place): square for square, place in enumerate(places.tolist())}
        label, square = np.array([(mark[0], number[mark[1:]]) for mark in sorted(marks)], np.int64).reshape(-1, 2).T
        for core in tiles.plan(
            places, counts, lattice.halo, tiles.squares_to_learn_from(counts, square, label, self.model.seed)
        ):
            piece, inside = store.gather([(stored, runs[core.grown(lattice.halo).holds(runs)])], core, labelled=True)
            yield piece, np.where(inside, piece.cloud.fields.pop(LESSON), UNLABELLED)
