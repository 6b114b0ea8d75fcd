"""The first opening of a survey: fix the voxel, and sort every scan by square into the cache.

Nothing here depends on a label, so no stroke makes any of it stale.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from fewpoint._utils import parallel, progress
from fewpoint.cloud import LABELS, Cloud, joined, spelling
from fewpoint.errors import InputError, blaming
from fewpoint.io import files, formats
from fewpoint.labels import policy
from fewpoint.labels.classes import USER_CODES
from fewpoint.labels.legend import Legend, is_same_name
from fewpoint.methods.registry import Recipe
from fewpoint.model import storage
from fewpoint.model.conditions import compare
from fewpoint.model.fitting import MAX_CLASSES, MOST_PROFILES
from fewpoint.model.model import Model
from fewpoint.model.profile import Profile
from fewpoint.pipeline import checking, jobs, store
from fewpoint.pipeline.painting.calibration import calibrated, untaught
from fewpoint.pipeline.painting.folder import Choices
from fewpoint.pipeline.scratch import read_note, write_note
from fewpoint.spatial.attributes import USUAL
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.voxels import SQUARE

MOST_POINTS = 1_000_000_000
INDEX, OWN = f"{store.OWN_PREFIX}index", f"{store.OWN_PREFIX}own"  # a point's number in its file, and its code there
THIN_LEVEL = 3  # each scan is stored a second time, thinned to this level

_GOLDEN_STEP = np.uint32(2654435769)  # 2^32 over the golden ratio
_COVERAGE_COLUMN = 8  # voxels across


class ScanRecord(msgspec.Struct):
    identity: str  # a hash of its coordinates
    chunk_ends: list[int]
    is_las: bool
    is_old_las: bool
    is_classified: bool  # its own classes are found all over it, and are no mere spots
    counts: dict[int, int]  # of its usable points' codes
    looks: tuple[str, ...]  # the attributes that it can be drawn by
    intensities: tuple[float, float]  # those that are drawn black and white
    system: str | None
    stored: store.Stored
    thinned: store.Stored | None


class Intake(msgspec.Struct):
    scans: list[ScanRecord]
    names: dict[int, str]  # that the files give their codes
    attributes: tuple[str, ...]
    units: tuple[float, float] | None
    n_profiles: int


def is_in_level(indices: np.ndarray, level: int) -> np.ndarray:
    """Level 0 holds all of a file's points, and each next level an evenly spread quarter of the last."""
    return spread_keys(indices) <= np.uint32((2**32 - 1) >> 2 * level)


def keys_in_level(indices: np.ndarray, level: int) -> np.ndarray:
    """For points of that level, evenly from 0 to 1."""
    return spread_keys(indices) * (4**level / 2**32)


def spread_keys(numbers: np.ndarray) -> np.ndarray:
    """32 bits for each. The numbers with the lowest keys are spread evenly among the others."""
    return numbers.astype(np.uint32) * _GOLDEN_STEP


def take_in(
    paths: Sequence[Path], choices: Choices, start: Model | None, names: Mapping[int, str], cache: Path
) -> tuple[Intake, Model]:
    """What is known of the scans, and a model that can make their features. `cache` keeps both.

    A label that is one of the `names` gets its code there.
    """
    recipe = Recipe(ignore=choices.ignore, up=choices.up or "z", noise=choices.noise)
    intake = read_note(cache / "done", Intake)
    if intake is None:
        model = start or calibrated(paths, recipe, choices.unit)
        intake = _Spiller(paths, choices, model, cache, takes_profiles=start is None).run(names)
        arrays = model.method.extractor.state() | storage.arrays_of_profiles(model.profiles)
        files.save_arrays(cache / "calibration", arrays)
        write_note(cache / "done", intake)
    for number, scan in enumerate(intake.scans):  # the folder may have been named otherwise when they were stored
        scan.stored = scan.stored._replace(folder=cache / f"scan-{number}")
        scan.thinned = scan.thinned and scan.thinned._replace(folder=cache / f"thinned-{number}")
    return intake, start or _restored(recipe, intake, cache)


def _restored(recipe: Recipe, intake: Intake, cache: Path) -> Model:
    arrays = safetensors.numpy.load_file(cache / "calibration")
    model = untaught(recipe)
    model.method.extractor.restore(arrays, intake.attributes)
    model.units = intake.units
    model.profiles = storage.profiles_from(arrays, intake.n_profiles)
    return model


class _Spiller:
    """With `takes_profiles` the first scans count as the model's examples. Otherwise all are compared with those."""

    def __init__(
        self, paths: Sequence[Path], choices: Choices, model: Model, cache: Path, takes_profiles: bool
    ) -> None:
        self.paths = paths
        self.choices = choices
        self.model = model
        self.cache = cache
        self.n_examples = min(len(paths), MOST_PROFILES) if takes_profiles else 0
        self.attributes = tuple(dict.fromkeys([*USUAL, *model.attributes]))  # what is ignored is still drawn
        self.n_points = 0
        self._placings: list[tuple[float | None, str | None]] = []

    def run(self, names: Mapping[int, str]) -> Intake:
        self.legend = Legend(self.model.class_names, [*self.model.classes.tolist(), *names])
        self.legend.stored_names |= {code: name for code, name in names.items() if code not in self.legend.names}
        for path in self.paths:
            self._look_at(path)
        # Names get their codes as they are met, so only LAS files, which have none, are read side by side.
        each = parallel.imap if len(self.paths) > 1 and all(map(formats.is_las, self.paths)) else map
        records = []
        with progress.task("Opening", len(self.paths)) if len(self.paths) > 1 else progress.nothing() as advance:
            for numbers in range(self.n_examples), range(self.n_examples, len(self.paths)):
                profiles = []
                for record, profile in each(self._spill, numbers):
                    records.append(record)
                    profiles += [profile] if profile else []
                    advance(1)
                self.model.profiles += profiles
        attributes = self.model.method.extractor.attributes
        return Intake(records, self.legend.all_names, attributes, self.model.units, len(self.model.profiles))

    def _look_at(self, path: Path) -> None:
        """At its start, so that a file which is no scan is named before the long work."""
        with closing(formats.chunks(path, checking.PEEK_POINTS)) as chunks, blaming(path):
            start = next((cloud for cloud in chunks if policy.is_usable(cloud).any()), None)
            if start is None:
                raise InputError("the file holds no points to label")
            policy.stored_labels(start, policy.label_field(start, self.choices.field), self.legend)
            for code, name in start.class_names.items():
                known = self.legend.all_names.get(code, name)
                if (
                    code in USER_CODES
                    and not is_same_name(name, known)
                    and spelling(self.choices.field or LABELS) == LABELS
                ):
                    raise InputError(f"its class {code} is {name}, and that of the model or of other scans is {known}")
        meridians = [meridian for meridian, _ in self._placings if meridian is not None]
        self._placings.append(checking.placing(jobs.coordinates_stated(start, self.choices.unit), meridians))

    def _spill(self, number: int) -> tuple[ScanRecord, Profile | None]:
        model = self.model
        meridian, system = self._placings[number]
        reading = _Reading(self, meridian)
        folder, thinned_folder = self.cache / f"scan-{number}", self.cache / f"thinned-{number}"
        with blaming(self.paths[number]), closing(formats.chunks(self.paths[number])) as chunks:
            overview, footprint = store.spill(folder, reading.working_chunks(chunks), model.lattice)
            model.check_unit(overview, reading.crs_info)
        profile = Profile.of(overview, model.attributes) if number < self.n_examples else None
        conditions = compare(overview, model.attributes, [] if profile else model.profiles)
        stored = store.Stored(folder, conditions, footprint, has_labels=False)
        thinned = joined(reading.thinned)
        if len(thinned):
            store.spill(thinned_folder, [thinned], model.lattice)

        looks = overview.varying(tuple(USUAL))
        intensities = overview.sample["intensity"] if "intensity" in looks else np.zeros(1)
        black, white = np.percentile(np.nan_to_num(conditions.corrected("intensity", intensities)), [1, 99]).tolist()
        record = ScanRecord(
            identity=reading.digest.hexdigest(),
            chunk_ends=reading.chunk_ends,
            is_las=reading.is_las,
            is_old_las=reading.is_old_las,
            is_classified=bool(reading.is_classified),
            counts=dict(reading.counts),
            looks=looks,
            intensities=(black, white),
            system=system,
            stored=stored,
            thinned=stored._replace(folder=thinned_folder) if len(thinned) else None,
        )
        return record, profile


class _Reading:
    """One pass through a scan, and what is noted on the way."""

    def __init__(self, spiller: _Spiller, meridian: float | None) -> None:
        self._spiller = spiller
        self._meridian = meridian
        self.digest = hashlib.sha256()
        self.chunk_ends: list[int] = []
        self.counts: Counter[int] = Counter()
        self.thinned: list[Cloud] = []
        self.is_classified: bool | None = None

    def working_chunks(self, chunks: Iterator[Cloud]) -> Iterator[Cloud]:
        spiller, choices = self._spiller, self._spiller.choices
        first = 0
        for cloud in chunks:
            self.digest.update(cloud.xyz.data)
            cloud = jobs.coordinates_stated(cloud, choices.unit)
            self.crs_info, self.is_las, self.is_old_las = cloud.crs_info, policy.is_las(cloud), policy.is_old_las(cloud)
            working, usable = jobs.working_chunk(spiller.model, cloud, spiller.attributes, self._meridian, first == 0)
            codes = policy.stored_labels(cloud, policy.label_field(cloud, choices.field), spiller.legend)[usable]
            self._count(codes, working)
            indices = (first + np.flatnonzero(usable)).astype(np.uint32)
            is_small = codes.max(initial=0) < 2**15
            working.update({INDEX: indices, OWN: codes.clip(-1, 2**31 - 1).astype(np.int16 if is_small else np.int32)})
            self.thinned.append(working.select(np.flatnonzero(is_in_level(indices, THIN_LEVEL))))
            first += len(cloud)
            self.chunk_ends.append(first)
            yield working

    def _count(self, codes: np.ndarray, working: Cloud) -> None:
        spiller = self._spiller
        spiller.n_points += len(codes)
        if spiller.n_points > MOST_POINTS:
            raise InputError(f"the limit here is {MOST_POINTS:,} points: paint on a part, and use it as --examples")
        self.counts.update(policy.count_codes(codes))
        if len(self.counts) > 4 * MAX_CLASSES:
            raise InputError(f"the labels hold over {MAX_CLASSES} different values, so they are no classes")
        if self.is_classified is None and len(codes):
            blank = policy.LabelPolicy(spiller.choices.unlabelled).may_be_blank(self.is_las)
            self.is_classified = _covers_most(policy.has_class(codes, blank), working.xyz, spiller.model.lattice)


def _covers_most(has_class: np.ndarray, xyz: np.ndarray, lattice: Lattice) -> bool:
    """Whether, seen from above, some points are found in most places."""
    if has_class.all() or not has_class.any():
        return bool(has_class[0])
    columns = lattice.finer(SQUARE // _COVERAGE_COLUMN).squares(xyz)
    is_covered = np.zeros(len(columns.counts), bool)
    is_covered[columns.of_point[has_class]] = True
    return bool(is_covered.mean() > 0.5)
