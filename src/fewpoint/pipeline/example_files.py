"""Reading example files. Each is gone through once to count its codes, and is held if memory allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from fewpoint.cloud import LABELS, Cloud
from fewpoint.errors import InputError, blaming
from fewpoint.io import files, formats
from fewpoint.labels import policy
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import Tally
from fewpoint.model.fitting import MAX_CLASSES
from fewpoint.pipeline.held import HeldScan
from fewpoint.pipeline.jobs import coordinates_stated, meridian_for
from fewpoint.pipeline.store import LABEL
from fewpoint.spatial.attributes import fields_of, only

THINNING = 256


class LabelsByPosition(Protocol):
    def __call__(self, xyz: np.ndarray) -> np.ndarray: ...


@dataclass
class ExampleFile:
    path: Path
    unit: str | None  # as the user stated it
    by_position: LabelsByPosition | None = None  # what gives its labels, in place of its field
    tally: Tally = field(default_factory=Tally)
    n_left_alone: int = 0  # points that have a class, but are not usable
    meridian: float | None = None
    chunks: list[Cloud] | None = field(default_factory=list)  # None if they outgrew memory
    thinned: list[np.ndarray] = field(default_factory=list)  # one position in THINNING

    @property
    def n_points(self) -> int:
        return self.tally.counts.total()


class ExampleReader:
    """Reads the usable points of examples, with their codes in the field LABEL. It holds up to `room` of them."""

    def __init__(
        self, field: str | None, attributes: Sequence[str], room: int, legend: Legend, held: HeldScan | None
    ) -> None:
        self.field = field
        self.attributes = attributes
        self.legend = legend
        self._room = room
        self._held = held

    def survey(self, file: ExampleFile) -> ExampleFile:
        """Fill in all that is to be known of a file."""
        for cloud in self.chunks(file):
            file.tally.counts.update(policy.count_codes(cloud[LABEL]))
            self.legend.taken.update(file.tally.counts)
            if len(file.tally.counts) > 4 * MAX_CLASSES:
                field = self.field or LABELS
                raise InputError(f"{file.path}: {field} holds over {MAX_CLASSES} different values, so it is no class")
            file.meridian = meridian_for(cloud) if file.meridian is None else file.meridian
            file.thinned.append(cloud.xyz[::THINNING].copy())
            if file.chunks is not None and file.n_points <= self._room:
                file.chunks.append(cloud)
            else:
                file.chunks = None
        self._room -= file.n_points if file.chunks else 0
        return file

    def discard(self, file: ExampleFile) -> None:
        """Free the room that a surveyed file took."""
        self._room += file.n_points if file.chunks else 0
        file.chunks = None

    def chunks(self, file: ExampleFile) -> Iterator[Cloud]:
        """In the file's own coordinates. None is empty."""
        file.n_left_alone = 0
        fields = [*fields_of(*self.attributes), self.field or LABELS]
        held = self.held_scan(file)
        for cloud in held.read(fields) if held else formats.chunks(file.path, fields=fields):
            with blaming(file.path):
                usable = policy.is_usable(cloud)
                bare = only(cloud, self.attributes)
                bare.crs_info = coordinates_stated(cloud, file.unit).crs_info
                bare = bare if usable.all() else bare.select(usable)
                labels = file.by_position(bare.xyz) if file.by_position else self._own_labels(file, cloud, usable)
            if len(bare):
                yield bare.with_field(LABEL, labels)

    def held_scan(self, file: ExampleFile) -> HeldScan | None:
        """If the file is the scan that is to be labelled."""
        return self._held if self._held and files.is_same_file(self._held.path, file.path) else None

    def _own_labels(self, file: ExampleFile, cloud: Cloud, usable: np.ndarray) -> np.ndarray:
        field = policy.label_field(cloud, self.field)
        if field not in cloud:
            raise NoLabelField(field, cloud)
        labels = policy.stored_labels(cloud, field, self.legend)
        file.tally.is_las = policy.is_las(cloud)
        file.n_left_alone += int(policy.has_class(labels[~usable], file.tally.usual_blanks).sum())
        return labels if usable.all() else labels[usable]


class NoLabelField(InputError):
    def __init__(self, name: str, cloud: Cloud) -> None:
        fields = ", ".join(cloud.fields) or "it has none"
        super().__init__(f"no field named {name!r}; name the labels' one with --field: {fields}")
