"""A point cloud: coordinates and named fields."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewpoint import colour, parallel
from fewpoint.errors import InputError
from fewpoint.frames import Frame

COLOUR = colour.BANDS
LABELS = "classification"
UNLABELLED = -1

_SYNONYMS = {
    **{name: band for band in COLOUR for name in (band[0], f"diffuse{band}", f"color{band}")},
    **dict.fromkeys(("class", "label", "labels", "classid", "classname"), LABELS),
}


def spelling(name: str) -> str:
    """What is left of a field's name without each program's habits: `scalar_Return_Number` gives `returnnumber`."""
    return re.sub(r"^scalar(?=.)", "", re.sub(r"[\W_]", "", name.lower()))


class Cloud:
    """n points, with `xyz` as n x 3 float64 and `fields` as a dict of arrays that have a row a point.

    `Cloud(xyz, rgb=..., intensity=...)` wraps arrays. Colour may run to 1, 255 or 65,535.
    """

    def __init__(self, xyz: ArrayLike, rgb: ArrayLike | None = None, **fields: ArrayLike) -> None:
        self.xyz = np.ascontiguousarray(_three_columns("xyz", xyz), np.float64)
        self.fields: dict[str, np.ndarray] = {}
        self.frame: Frame | None = None  # the units and the kind of the coordinates, where a file states them
        self.source: Any = None  # what the file's format needs to write the points back as they came
        if rgb is not None:
            self.update(dict(zip(COLOUR, _three_columns("rgb", rgb).T, strict=True)))
        self.update(fields)

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        return f"Cloud({len(self):,} points; {', '.join(['xyz', *self.fields])})"

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def __getitem__(self, name: str) -> np.ndarray:
        if (found := self.find(name)) is None:
            raise InputError(f"no field named {name!r}; the fields are {', '.join(['x, y, z', *self.fields])}")
        return self.fields[found]

    def find(self, name: str) -> str | None:
        """This cloud's own name for a field, whatever its letter case, punctuation or usual synonym."""
        if name in self.fields:
            return name
        wanted = spelling(name)
        same = [own for own in self.fields if spelling(own) == wanted]
        return next(iter(same or [own for own in self.fields if _SYNONYMS.get(spelling(own)) == wanted]), None)

    @property
    def rgb(self) -> np.ndarray | None:
        """n x 3 as stored, or None. That of Gaussian splats runs from 0 to 1."""
        bands = self.colour_bands()
        return np.stack(bands, axis=1) if bands else None

    @property
    def labels(self) -> np.ndarray | None:
        return self.fields.get(self.find(LABELS) or LABELS)

    def colour(self, white: int | None = None) -> np.ndarray | None:
        """n x 3 float32 in [0, 1], or None where there is no colour or all points have the same."""
        bands = self.colour_bands()
        if not any(map(varies, bands)):
            return None
        rgb = np.nan_to_num(np.stack(bands, axis=1, dtype=np.float32), copy=False)
        return np.clip(rgb / np.float32(white or self.white()), 0, 1)

    def colour_bands(self) -> list[np.ndarray]:
        """Red, green and blue; or nothing, if the cloud has no colour."""
        if all(band in self for band in COLOUR):
            return [self[band] for band in COLOUR]
        if all(band in self for band in colour.SPLAT_BANDS):
            return [colour.of_splats(self[band]) for band in colour.SPLAT_BANDS]
        return []

    def white(self) -> int:
        """1, 255 or 65,535: the value of full colour. A few odd values may exceed it."""
        return colour.depth_of(colour.depth_votes(self.colour_bands()))

    def finite(self) -> np.ndarray:
        """Which points have a position."""
        known = np.isfinite(self.xyz)
        return np.ones(len(self), bool) if known.all() else np.logical_and.reduce(known, axis=1)

    def bounds(self) -> np.ndarray | None:
        """2 x 3: the least and the greatest x, y and z, if any point has a position."""
        finite = self.finite()
        axes = (self.xyz if finite.all() else self.xyz[finite]).T  # NumPy reduces single columns far faster
        return np.array([[axis.min() for axis in axes], [axis.max() for axis in axes]]) if axes.size else None

    def update(self, fields: Mapping[str, ArrayLike]) -> None:
        """Add or replace fields, in place."""
        for name, values in fields.items():
            array = np.asarray(values)
            if array.shape[:1] != (len(self),):
                raise InputError(f"{name} has {len(array) if array.ndim else 1:,} values for {len(self):,} points")
            self.fields[name] = array

    def with_field(self, name: str, values: ArrayLike) -> "Cloud":
        """A cloud that shares everything with this one but that field."""
        other = copy.copy(self)
        other.fields = dict(self.fields)
        other.update({self.find(name) or name: values})
        return other

    def with_labels(self, labels: ArrayLike, field: str = LABELS) -> "Cloud":
        return self.with_field(field, as_labels(labels, len(self)))

    def select(self, points: ArrayLike | slice) -> "Cloud":
        """The points that a mask, a slice or indices pick."""
        picked = points if isinstance(points, slice) else np.asarray(points)
        other = copy.copy(self)
        other.xyz = np.ascontiguousarray(_rows(self.xyz, picked))
        other.fields = {name: _rows(values, picked) for name, values in self.fields.items()}
        other.source = None if self.source is None else self.source.select(picked)
        return other


def joined(clouds: Sequence[Cloud]) -> Cloud:
    """The coordinates and fields of a scan's pieces."""
    whole = Cloud(np.concatenate([cloud.xyz for cloud in clouds]))
    whole.update({name: np.concatenate([cloud.fields[name] for cloud in clouds]) for name in clouds[0].fields})
    return whole


def varies(values: np.ndarray) -> bool:
    """Whether a field holds two different numbers."""
    return len(values) > 0 and any(
        np.fmin.reduce(v, axis=None) < np.fmax.reduce(v, axis=None) for v in (values[:1000], values)
    )


def as_labels(values: ArrayLike, count: int) -> np.ndarray:
    """One integer a point. Whole numbers stored as floats are taken, and NaN among them is unlabelled."""
    labels = np.asarray(values)
    if labels.shape != (count,):
        raise InputError(f"labels must be one a point: there are {labels.size:,} for {count:,} points")
    if labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), UNLABELLED, labels)
        if (odd := (labels != np.rint(labels)) | (np.abs(labels) > 2**53)).any():
            raise InputError(f"labels must be whole numbers, and one is {labels[odd][0]:g}")
    elif labels.dtype.kind not in "iub":
        raise InputError(f"labels must be whole numbers, not {labels.dtype}")
    return labels.astype(np.int64, copy=False)


def _rows(values: np.ndarray, picked: np.ndarray | slice) -> np.ndarray:
    """values[picked]. For many indices `take` is several times as quick, but would first copy a strided array."""
    if isinstance(picked, slice) or picked.dtype.kind not in "iu" or picked.ndim != 1 or not values.flags.c_contiguous:
        return values[picked]
    out = np.empty((len(picked), *values.shape[1:]), values.dtype)
    parallel.by_span(lambda span: values.take(picked[span], axis=0, out=out[span]), len(picked))
    return out


def _three_columns(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be n x 3 numbers, not {array.dtype} of shape {array.shape}")
    return array
