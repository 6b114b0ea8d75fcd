"""From example files, of any size, to a fitted model."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.cloud import UNLABELLED, Cloud, joined
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import coordinates, files, formats
from fewpoint.io.formats import layers
from fewpoint.labels import policy
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import LabelPolicy
from fewpoint.methods.registry import DEFAULT_METHOD, Recipe
from fewpoint.model.conditions import check_not_in_degrees
from fewpoint.model.fitting import MAX_CLASSES, Census, Example, check_classes, fit_model
from fewpoint.model.model import Model
from fewpoint.pipeline.example_files import THINNING, ExampleFile, ExampleReader, NoLabelField
from fewpoint.pipeline.example_on_disk import ExampleOnDisk
from fewpoint.pipeline.held import HELD_POINTS, HeldScan
from fewpoint.pipeline.store import LABEL
from fewpoint.spatial.blocks import column_side, in_sample
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.positions import working_positions
from fewpoint.spatial.spacing import SAMPLE_POINTS

_PEEK_POINTS = 1000


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where the labels come from."""

    examples: Sequence[Path] = ()
    cutouts: Sequence[tuple[str, Path]] = ()  # each a class's name, and a file of its points or shapes
    codes: Sequence[tuple[str, int]] = ()  # that the user chose for names
    scans: Sequence[Path] = ()  # that are to be labelled. Spots and cut-outs are looked for in them.
    field: str | None = None
    policy: LabelPolicy = LabelPolicy()  # noqa: RUF009
    example_unit: str | None = None
    scan_unit: str | None = None
    scan_crs: str | None = None  # of scans that state none, for shapes to be placed in


def field_of_scans(sources: Sources) -> str | None:
    """The labels' field in point clouds. Beside layers, `field` is only theirs, unless the clouds have it too."""
    if sources.field is None:
        return None
    clouds = [path for path in sources.examples if not layers.is_layer(path)]
    if len(clouds) == len(sources.examples):
        return sources.field
    start = _start_of([*clouds, *sources.scans])
    return sources.field if start is not None and sources.field in start else None


def _legend_for(sources: Sources) -> Legend:
    """With the codes that the user chose, and those that the scans have given to names already."""
    legend = Legend({code: name for name, code in sources.codes})
    if len(legend.names) < len(sources.codes) or any(legend.code(name) != code for name, code in sources.codes):
        raise InputError("--code gives each name one code of its own, as in --code hedge=23")
    if (start := _start_of([path for path in sources.scans if formats.is_las(path)])) is not None:
        legend.note_stored(start.class_names)
    return legend


def _start_of(paths: Sequence[Path]) -> Cloud | None:
    """The first points of the first scan. If it cannot be read, that is reported when it is needed."""
    with suppress(FileError, IndexError), closing(formats.chunks(paths[0], _PEEK_POINTS)) as chunks:
        return next(chunks)
    return None


class Examples:
    """Example files, read and checked. Their classes are known before the long work of `fit`."""

    def __init__(
        self, recipe: Recipe, sources: Sources, held_points: int = HELD_POINTS, held: HeldScan | None = None
    ) -> None:
        self.recipe = recipe
        self.sources = sources
        self._held_points = held_points
        self._method = recipe.build()
        self._layer_paths = [path for path in sources.examples if layers.is_layer(path)]
        self._scan_paths = [path for path in sources.examples if path not in self._layer_paths]
        field = field_of_scans(sources)
        self._reader = ExampleReader(field, self._method.extractor.attributes, held_points, _legend_for(sources), held)
        self._files = [file for file in self._gather() if file.n_points]
        with blaming(", ".join(map(str, sources.examples or [path for _, path in sources.cutouts]))):
            self._blanks = self._blank_codes()
            totals = self._count_classes()
            self.classes, self.counts = np.array(sorted(totals.items()), np.int64).reshape(-1, 2).T
            check_classes(self.classes)
        for name, code in sources.codes:
            if code not in totals:
                raise InputError(f"--code names {name!r}, which is no class of the examples")
        self.names = {code: name for code, name in self._reader.legend.all_names.items() if code in totals}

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
        if candidates or self.sources.cutouts or self._layer_paths:
            from fewpoint.pipeline import spots  # it loads much of SciPy

            own = [path for _, path in self.sources.cutouts]
            paths = self.sources.scans or self._scan_paths
            scans = [self._file(path) for path in paths if not any(files.is_same_file(path, each) for each in own)]
            examples = spots.place_spots(examples, candidates, scans, self._reader, self.sources.scans)
            examples += self._place_cutouts(scans) + self._place_shapes(scans)
        holding = {file.path for file in examples if file.by_position}
        if without_labels and not holding:
            raise without_labels[0]
        return [file for file in examples if file.by_position or file.path not in holding or self._has_class(file)]

    def _survey_examples(self) -> tuple[list[ExampleFile], list[FileError]]:
        """A file with no labels is no fault yet: it may be the scan that a sheet of spots is from."""
        examples, without_labels = [], []
        for path in self._scan_paths:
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
        return bool(file.tally.classes(blank))

    def _may_be_spots(self, file: ExampleFile) -> bool:
        """Whether every point has a class, and all are in memory."""
        codes = file.tally.counts
        blank = self.sources.policy.may_be_blank(file.tally.is_las)
        return bool(file.chunks) and len(codes) <= MAX_CLASSES and file.tally.classes(blank) == codes

    def _place_cutouts(self, scans: Sequence[ExampleFile]) -> list[ExampleFile]:
        from fewpoint.pipeline import spots
        from fewpoint.pipeline.cutouts import Cutout

        cutouts = []
        for name, path in self.sources.cutouts:
            if (code := self._reader.legend.code(name)) < 0:
                raise FileError(path, f"{name!r} means no class")
            if not layers.is_layer(path):
                cutouts.append(Cutout.read(path, code))
        holding = spots.find_holding(cutouts, scans, self._reader) if cutouts else []
        for cutout in cutouts:
            if not cutout.is_found:
                cause = f"only {cutout.found.mean():.0%} of its points are in the scans"
                raise FileError(cutout.path, f"{cause}: cut it from one of them, and save it without a shift")
        return holding

    def _place_shapes(self, scans: Sequence[ExampleFile]) -> list[ExampleFile]:
        named: list[tuple[str | None, Path]] = [(None, path) for path in self._layer_paths]
        named += [(name, path) for name, path in self.sources.cutouts if layers.is_layer(path)]
        read = [
            (path, layer, name) for name, path in named for layer in layers.read_layers(path, self.sources.field, name)
        ]
        if not read:
            return []
        if self.recipe.up != "z":
            raise FileError(named[0][1], "shapes are seen from above, so they need scans whose z points up")
        from fewpoint.pipeline.footprints import Shapes, place_shapes

        shapes = [Shapes.of(path, layer, self._reader.legend, name) for path, layer, name in read]
        return place_shapes(shapes, scans, self._reader, self.sources.scan_crs)

    def _blank_codes(self) -> list[set[int]]:
        """For each file. Labels that were found by position are all classes."""
        coded = [file for file in self._files if not file.by_position]
        blanks = iter(self.sources.policy.blank_in_examples([file.tally for file in coded]))
        return [set() if file.by_position else next(blanks) for file in self._files]

    def _count_classes(self) -> Counter[int]:
        totals: Counter[int] = Counter()
        for file, blank in zip(self._files, self._blanks, strict=True):
            totals.update(file.tally.classes(blank))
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
        if not file.chunks:
            return Example(cloud, open_on_disk=open_on_disk)
        held = self._reader.held_scan(file)
        is_reusable = self.recipe.method == DEFAULT_METHOD  # a network's blocks depend on the order of the points
        return Example(cloud, labels, keep_features=held.keep_features if held and is_reusable else None)

    def _dense_sample(self, file: ExampleFile, share: float) -> Iterator[Cloud]:
        thinned = np.concatenate(file.thinned)
        is_sampled = partial(in_sample, anchor=thinned[0], side=column_side([thinned], 1 / THINNING), share=share)
        return (cloud.select(is_sampled(cloud.xyz)) for cloud in self._reader.chunks(file))
