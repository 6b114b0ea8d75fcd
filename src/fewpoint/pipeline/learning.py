"""From example files, of any size, to a fitted model."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.cloud import UNLABELLED, Cloud, joined
from fewpoint.errors import FileError, blaming
from fewpoint.io import coordinates, files
from fewpoint.labels import policy
from fewpoint.labels.policy import LabelPolicy
from fewpoint.methods.registry import Recipe
from fewpoint.model.conditions import check_not_in_degrees
from fewpoint.model.fitting import MAX_CLASSES, Census, Example, check_classes, fit_model
from fewpoint.model.model import Model
from fewpoint.pipeline.example_files import THINNING, ExampleFile, ExampleReader, NoLabelField
from fewpoint.pipeline.store import LABEL, ExampleOnDisk
from fewpoint.spatial.blocks import column_side, in_sample
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.positions import working_positions
from fewpoint.spatial.spacing import SAMPLE_POINTS

HELD_POINTS = 3_000_000  # of all examples together. The rest go through scratch disk.


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where the labels come from."""

    examples: Sequence[Path] = ()
    cutouts: Sequence[tuple[str, Path]] = ()  # each a class's name, and a file of its points
    scans: Sequence[Path] = ()  # that are to be labelled. Spots and cut-outs are looked for in them.
    field: str | None = None
    policy: LabelPolicy = LabelPolicy()  # noqa: RUF009
    example_unit: str | None = None
    scan_unit: str | None = None


class Examples:
    """Example files, read and checked. Their classes are known before the long work of `fit`."""

    def __init__(self, recipe: Recipe, sources: Sources, held_points: int = HELD_POINTS) -> None:
        self.recipe = recipe
        self.sources = sources
        self._held_points = held_points
        self._method = recipe.build()
        self._reader = ExampleReader(sources.field, self._method.extractor.attributes, held_points)
        self._files = [file for file in self._gather() if file.n_points]
        with blaming(", ".join(map(str, sources.examples or [path for _, path in sources.cutouts]))):
            self._blanks = self._blank_codes()
            totals = self._count_classes()
            self.classes, self.counts = np.array(sorted(totals.items()), np.int64).reshape(-1, 2).T
            check_classes(self.classes)
        self.names = {code: name for code, name in self._reader.legend.names.items() if code in totals}

    @property
    def paths(self) -> list[Path]:
        """Of all the files that the model depends on."""
        named = [*self.sources.examples, *(path for _, path in self.sources.cutouts)]
        return list(dict.fromkeys([*named, *(file.path for file in self._files)]))

    @property
    def n_left_alone(self) -> int:
        """The points that have a class, but are withheld, LAS noise or without a position."""
        return sum(file.n_left_alone for file in self._files)

    def fit(self, scratch: Path) -> Model:
        """Examples that outgrew memory go through a temporary folder in `scratch`."""
        first = next(iter(self._files[0].chunks or self._reader.chunks(self._files[0])))
        units = coordinates.units_of(first.crs_info)
        share = SAMPLE_POINTS / sum(file.n_points for file in self._files)
        examples = [
            self._example(file, blank, units, share, scratch)
            for file, blank in zip(self._files, self._blanks, strict=True)
        ]
        census = Census(self.classes, self.counts, units)
        model = fit_model(self.recipe, self._method, examples, census, self._held_points, Cache(0))
        model.class_names = self.names
        model.unlabelled_codes = None if self.sources.policy.stated is None else list(self.sources.policy.stated)
        return model

    def _gather(self) -> list[ExampleFile]:
        """The files that teach: examples, and the scans in which spots and cut-outs were found."""
        examples, without_labels = self._survey_examples()
        candidates = [file for file in examples if self._may_be_spots(file)]
        if candidates or self.sources.cutouts:
            from fewpoint.pipeline import spots  # it loads much of SciPy

            own = [path for _, path in self.sources.cutouts]
            paths = self.sources.scans or self.sources.examples
            scans = [self._file(path) for path in paths if not any(files.is_same_file(path, each) for each in own)]
            examples = spots.place_spots(examples, candidates, scans, self._reader, self.sources.scans)
            examples += self._place_cutouts(scans)
        holding = {file.path for file in examples if file.by_position}
        if without_labels and not holding:
            raise without_labels[0]
        return [file for file in examples if file.by_position or file.path not in holding or self._has_class(file)]

    def _survey_examples(self) -> tuple[list[ExampleFile], list[FileError]]:
        """A file with no labels is no fault yet: it may be the scan that a sheet of spots is from."""
        examples, without_labels = [], []
        for path in self.sources.examples:
            try:
                examples.append(self._reader.survey(self._file(path)))
            except FileError as error:
                if not isinstance(error.__cause__, NoLabelField) or self.sources.scans:
                    raise
                without_labels.append(error)
        return examples, without_labels

    def _file(self, path: Path) -> ExampleFile:
        is_scan = self.sources.scan_unit and any(files.is_same_file(path, each) for each in self.sources.scans)
        return ExampleFile(path, self.sources.scan_unit if is_scan else self.sources.example_unit)

    def _has_class(self, file: ExampleFile) -> bool:
        blank = self.sources.policy.may_be_blank(file.tally.is_las)
        return any(code >= 0 and code not in blank for code in file.tally.counts)

    def _may_be_spots(self, file: ExampleFile) -> bool:
        """Whether every point has a class, and all are in memory."""
        codes = file.tally.counts
        blank = self.sources.policy.may_be_blank(file.tally.is_las)
        return (
            bool(file.chunks) and len(codes) <= MAX_CLASSES and all(code >= 0 and code not in blank for code in codes)
        )

    def _place_cutouts(self, scans: Sequence[ExampleFile]) -> list[ExampleFile]:
        from fewpoint.pipeline import spots
        from fewpoint.pipeline.cutouts import Cutout

        cutouts = []
        for name, path in self.sources.cutouts:
            if (code := self._reader.legend.code(name)) < 0:
                raise FileError(path, f"{name!r} means no class")
            cutouts.append(Cutout.read(path, code))
        holding = spots.find_holding(cutouts, scans, self._reader) if cutouts else []
        for cutout in cutouts:
            if not cutout.is_found:
                cause = f"only {cutout.found.mean():.0%} of its points are in the scans"
                raise FileError(cutout.path, f"{cause}: cut it from one of them, and save it without a shift")
        return holding

    def _blank_codes(self) -> list[set[int]]:
        """For each file. Labels that were found by position are all classes."""
        coded = [file for file in self._files if not file.by_position]
        blanks = iter(self.sources.policy.blank_in_examples([file.tally for file in coded]))
        return [set() if file.by_position else next(blanks) for file in self._files]

    def _count_classes(self) -> Counter[int]:
        totals: Counter[int] = Counter()
        for file, blank in zip(self._files, self._blanks, strict=True):
            totals.update({code: n for code, n in file.tally.counts.items() if code >= 0 and code not in blank})
        return totals

    def _example(
        self, file: ExampleFile, blank: set[int], units: coordinates.Units | None, share: float, scratch: Path
    ) -> Example:
        def working(cloud: Cloud) -> Cloud:
            moved = cloud.with_field(LABEL, np.where(policy.has_class(cloud[LABEL], blank), cloud[LABEL], UNLABELLED))
            moved.xyz = working_positions(cloud.xyz, cloud.crs_info, self.recipe.up, units, file.meridian)
            return moved

        @contextmanager
        def open_on_disk(lattice: Lattice) -> Iterator[ExampleOnDisk]:
            with blaming(scratch), tempfile.TemporaryDirectory(".fewpoint-scratch", ".", scratch) as folder:
                chunks = map(working, self._reader.chunks(file))
                yield ExampleOnDisk(Path(folder), chunks, lattice, self._method.extractor.attributes)

        with blaming(file.path):
            chunks = [working(cloud) for cloud in file.chunks or self._dense_sample(file, share)]
            cloud = joined(chunks)
            if chunks[0].crs_info is None:
                check_not_in_degrees(cloud, "--example-unit" if self.sources.scans else "--unit")
        labels = cloud.fields.pop(LABEL)
        return Example(cloud, labels) if file.chunks else Example(cloud, open_on_disk=open_on_disk)

    def _dense_sample(self, file: ExampleFile, share: float) -> Iterator[Cloud]:
        thinned = np.concatenate(file.thinned)
        is_sampled = partial(in_sample, anchor=thinned[0], side=column_side([thinned], 1 / THINNING), share=share)
        return (cloud.select(is_sampled(cloud.xyz)) for cloud in self._reader.chunks(file))
