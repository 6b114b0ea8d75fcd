"""A first look at each scan, so that a job is refused before the long work and not after it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fewpoint.cloud import LABELS, Cloud, spelling
from fewpoint.errors import FileError, InputError, blaming, warn
from fewpoint.io import formats
from fewpoint.io.files import stamp_of
from fewpoint.io.formats import las
from fewpoint.labels import policy
from fewpoint.labels.classes import ASPRS, GROUND, NOISE
from fewpoint.labels.legend import Legend, is_same_name
from fewpoint.pipeline import decompression_cache, jobs
from fewpoint.pipeline.corrections import Corrections
from fewpoint.pipeline.output import CONFIDENCE, HEIGHT, Destination
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.scratch import ScanFile

PEEK_POINTS = 50_000
_UNIT_DIGITS = 4  # at which the two kinds of foot are one
_NEAR_MERIDIANS = 2  # degrees within which neighbours share one projection


class Inspector:
    """Looks at the scans of one job, for a model with these classes."""

    def __init__(self, options: Options, classes: Sequence[int], names: Mapping[int, str]) -> None:
        self.options = options
        self.classes = classes
        self.names = names
        self.meridians: list[float] = []
        self.room_needed = 0  # bytes of scratch
        self.has_work = False  # whether any point may change
        self._height_units: set[float] = set()
        self._has_ground = not options.needs_heights or GROUND in options.codes_to_give(classes)

    def inspect(self, path: Path, output: Path, is_example: bool, corrections: Corrections | None) -> ScanFile:
        """Read only as far as the first point that may change, and rehearse writing it."""
        stamp = stamp_of(path)
        destination = Destination(
            path, output, self.options.field, Legend(self.options.names_to_write(self.names), self.classes)
        )
        start, has_work = self._start_of(path, destination.legend, is_corrected=corrections is not None)
        if not has_work and self.options.from_classes is None and not self.options.height:
            advice = "--from names those that may change, and --relabel replaces all"
            if learned := policy.usual_blanks(policy.is_las(start)) & set(self.classes):
                advice = (
                    f"the examples make {max(learned)} a class, so add --from {max(learned)} if its points may change"
                )
            raise FileError(path, f"every point has a class already, so there is nothing to fill; {advice}")
        self.has_work |= has_work
        with blaming(path):
            if corrections is None:  # in the labeller, a class may have been renamed
                self._check_names(start)
            sample = self._upgraded(
                start.select(np.full(len(self.classes) + 2, policy.is_usable(start).argmax())), output
            )
        self._rehearse(destination, sample)
        if CONFIDENCE in start.fields and not self.options.confidence:
            warn("the scans' field confidence is kept as it is; --confidence writes it anew")
        self.room_needed += decompression_cache.room_for(path, start)
        start = jobs.coordinates_stated(start, self.options.unit)
        if start.crs_info is not None:
            self._height_units.add(round(start.crs_info.up, _UNIT_DIGITS))
        meridian, system = placing(start, self.meridians)
        return ScanFile(str(path.absolute()), str(output.absolute()), stamp, meridian, system, is_example, corrections)

    def check_job(self) -> None:
        """After the last scan. With --from, one that has nothing to change is copied, but not all can be such."""
        if not self.has_work and self.options.from_classes is not None:
            codes = " or ".join(map(str, self.options.from_classes))
            raise InputError(f"--from: no point of the scans has class {codes}, but for any that is withheld or noise")
        if self.options.vegetation_heights and len(self._height_units) > 1:
            raise InputError(
                "--vegetation-heights are in the scans' unit, and they have several: label each kind apart"
            )
        if not self._has_ground:
            option = "--height" if self.options.height else "--vegetation-heights"
            raise InputError(f"{option} measures from the ground, class 2, which the scans lack and will not be given")

    def _start_of(self, path: Path, legend: Legend, is_corrected: bool) -> tuple[Cloud, bool]:
        """The first chunk that has a usable point, and whether any point of the scan may change."""
        start = None
        has_points = has_work = False
        for cloud in formats.chunks(path, PEEK_POINTS):
            with blaming(path):
                stored = policy.stored_labels(cloud, self.options.field, legend)
            usable = policy.is_usable(cloud)
            may_change = usable & self.options.may_change(cloud, stored, self.classes)
            start = cloud if start is None and usable.any() else start
            has_points |= len(cloud) > 0
            has_work |= bool((usable if is_corrected else may_change).any())
            self._has_ground |= bool((stored[usable] == GROUND).any())
            if has_work and self._has_ground:
                break
        if not has_points:
            raise FileError(path, "the file holds no points")
        if start is None:
            raise FileError(path, "no point can be labelled: each is withheld, LAS noise or without a position")
        return start, has_work

    def _check_names(self, start: Cloud) -> None:
        """Two classes must not come to share a code of the users' own."""
        for code in self.options.codes_to_give(self.classes) if spelling(self.options.field) == LABELS else ():
            ours, theirs = self.names.get(code), start.class_names.get(code)
            if ours and theirs and code not in ASPRS and not self.options.relabel and not is_same_name(ours, theirs):
                raise InputError(
                    f"its class {code} is {theirs}, and the model's is {ours}: learn it with another --code"
                )

    def _upgraded(self, sample: Cloud, output: Path) -> Cloud:
        if self.options.point_format is None:
            return sample
        if not (policy.is_las(sample) and formats.is_las(output)):
            raise InputError("--point-format is for LAS or LAZ that is written as LAS or LAZ")
        return las.upgraded(sample, self.options.point_format)

    def _rehearse(self, destination: Destination, sample: Cloud) -> None:
        codes = self.options.codes_to_give(self.classes) or [0]
        sample = destination.with_names(sample.with_labels(np.resize(codes, len(sample)), self.options.field))
        for name, wanted in (CONFIDENCE, self.options.confidence), (HEIGHT, self.options.height):
            sample = sample.with_field(name, np.full(len(sample), 0.5, np.float32)) if wanted else sample
        formats.rehearse(destination.output, sample)
        if destination.is_las and (clash := set(NOISE) & set(codes)):
            warn(f"class {min(clash)} means noise in LAS, so later runs will leave its points alone")


def placing(start: Cloud, meridians: Sequence[float]) -> tuple[float | None, str | None]:
    """The meridian and the system of a scan that starts with these points, after scans that have those meridians."""
    meridian = jobs.meridian_for(start)
    if meridian is not None:
        meridian = next((each for each in meridians if abs(each - meridian) <= _NEAR_MERIDIANS), meridian)
    return meridian, start.crs_info and repr((start.crs_info.name, round(start.crs_info.across, 9), meridian))
