"""A point cloud: coordinates and named fields."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewpoint._utils import colour, parallel
from fewpoint.errors import InputError
from fewpoint.io.coordinates import CrsInfo, stated_unit

COLOUR = colour.BANDS
LABELS = "classification"
UNLABELLED = -1

_LABEL_SYNONYMS = ("class", "label", "labels", "classid", "classname")
_SYNONYMS = {
    **{name: band for band in COLOUR for name in (band[0], f"diffuse{band}", f"color{band}")},
    **dict.fromkeys(_LABEL_SYNONYMS, LABELS),
}
_QUICK_LOOK_POINTS = 1000
_LARGEST_EXACT_FLOAT = 2**53


def spelling(name: str) -> str:
    """What is left of a field's name without each program's habits: `scalar_Return_Number` gives `returnnumber`."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return re.sub(r"^scalar(?=.)", "", letters)


def names_labels(name: str) -> bool:
    """Whether this is one of the usual names of the labels."""
    return spelling(name) in (LABELS, *_LABEL_SYNONYMS)


def check_one_label_field(names: Sequence[str]) -> None:
    """Ask the user to choose, if several fields could be the labels."""
    if len(names) > 1:
        advice = "choose one with --field, or by its name in Python"
        raise InputError(f"more than one column could be the labels: {', '.join(names)}; {advice}")


class Cloud:
    """A point cloud: n positions, and named fields that have a row a point.

    Parameters
    ----------
    xyz : array, n x 3
        Positions, in any unit of length. A point with a NaN has no position.
    rgb : array, n x 3, optional
        Colour, which may run to 1, 255 or 65,535. It becomes the fields `red`, `green` and `blue`.
    **fields : arrays of n rows
        Anything else that is known of each point, such as `intensity` or `classification`.

    Attributes
    ----------
    xyz : float64 array, n x 3
    fields : dict of arrays
        `cloud["name"]` finds one whatever its letter case, punctuation or usual synonym.
    class_names : dict
        The names of class codes, as a LAS file holds them. Writing LAS stores them.

    Examples
    --------
    >>> cloud = Cloud([[0, 0, 0], [1, 0, 2]], intensity=[10, 30]).with_labels([2, 6])
    >>> cloud.select(cloud["Intensity"] > 20).labels
    array([6])
    """

    def __init__(self, xyz: ArrayLike, rgb: ArrayLike | None = None, **fields: ArrayLike) -> None:
        self.xyz = np.ascontiguousarray(_three_columns("xyz", xyz), np.float64)
        self.fields: dict[str, np.ndarray] = {}
        self.crs_info: CrsInfo | None = None  # the units and the kind of the coordinates, where a file states them
        self.class_names: Mapping[int, str] = {}
        self.source: Any = None  # what the file's format needs to write the points back as they came
        self.aliases: Mapping[str, Sequence[str]] = {}  # other names that a file gives rise to, and what each may mean
        self.assigned: frozenset[str] = frozenset()  # the fields that `with_field` set, also by the names it was given
        if rgb is not None:
            bands = _three_columns("rgb", rgb).T
            self.update(dict(zip(COLOUR, bands, strict=True)))
        self.update(fields)

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        return f"Cloud({len(self):,} points; {', '.join(['xyz', *self.fields])})"

    def __contains__(self, name: str) -> bool:
        return bool(self.candidates(name))

    def __getitem__(self, name: str) -> np.ndarray:
        own_name = self._settled(name)
        if own_name is None:
            raise InputError(f"no field named {name!r}; the fields are {', '.join(['x, y, z', *self.fields])}")
        return self.fields[own_name]

    def candidates(self, name: str) -> list[str]:
        """The fields that a name may mean. Only the labels can have several, and then the user has to choose."""
        if name in self.fields:
            return [name]
        wanted = spelling(name)
        matches = [own for own in self.fields if spelling(own) == wanted]
        if not matches:
            aliased = self.aliases.get(wanted, ())
            matches = [own for own in self.fields if own in aliased or _SYNONYMS.get(spelling(own)) == wanted]
        return matches if wanted == LABELS else matches[:1]

    def find(self, name: str) -> str | None:
        """This cloud's own name for a field. None if it has no such field, or several that could be meant."""
        matches = self.candidates(name)
        return matches[0] if len(matches) == 1 else None

    def _settled(self, name: str) -> str | None:
        """As `find`, but asks where several fields could be meant."""
        matches = self.candidates(name)
        check_one_label_field(matches)
        return matches[0] if matches else None

    @property
    def rgb(self) -> np.ndarray | None:
        """n x 3 as stored, or None. That of Gaussian splats runs from 0 to 1."""
        bands = self.colour_bands()
        return np.stack(bands, axis=1) if bands else None

    @property
    def labels(self) -> np.ndarray | None:
        """The class of each point as stored, or None. Raises InputError if several fields could be the labels."""
        name = self._settled(LABELS)
        return None if name is None else self.fields[name]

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
        positions = self.xyz if finite.all() else self.xyz[finite]
        if not len(positions):
            return None
        # NumPy reduces single columns far faster than it does a whole array along its rows.
        lowest = [axis.min() for axis in positions.T]
        highest = [axis.max() for axis in positions.T]
        return np.array([lowest, highest])

    def update(self, fields: Mapping[str, ArrayLike]) -> None:
        """Add or replace fields, in place."""
        for name, values in fields.items():
            array = np.asarray(values)
            if array.shape[:1] != (len(self),):
                raise InputError(f"{name} has {len(array) if array.ndim else 1:,} values for {len(self):,} points")
            self.fields[name] = array

    def with_field(self, name: str, values: ArrayLike) -> "Cloud":
        """A cloud that shares everything with this one but one field, which is added or replaced.

        Parameters
        ----------
        name : str
            If the cloud has this field under another spelling, that spelling stays.
        values : array of n rows
        """
        own_name = self._settled(name) or name
        other = copy.copy(self)
        other.fields = dict(self.fields)
        other.update({own_name: values})
        other.assigned = self.assigned | {name, own_name}
        return other

    def with_labels(self, labels: ArrayLike, field: str = LABELS) -> "Cloud":
        """A cloud that shares everything with this one but its labels.

        Parameters
        ----------
        labels : array of n whole numbers
            A class a point. -1 and NaN mean unlabelled.
        field : str
            The field that holds them.
        """
        return self.with_field(field, as_labels(labels, len(self)))

    def with_unit(self, unit: str) -> "Cloud":
        """The same points, with the unit of their positions stated, for a model that was learned in another.

        Parameters
        ----------
        unit : str
            "m", "cm", "mm", "km", "ft", "us-ft", "in", or "degrees" with heights in metres. Examples whose unit was
            not known are then taken to be in metres.
        """
        other = copy.copy(self)
        other.crs_info = stated_unit(unit)
        return other

    def select(self, points: ArrayLike | slice) -> "Cloud":
        """Some of the points, with all their fields.

        Parameters
        ----------
        points : a mask of n booleans, an array of indices, or a slice
        """
        picked = points if isinstance(points, slice) else np.asarray(points)
        other = copy.copy(self)
        other.xyz = np.ascontiguousarray(_rows(self.xyz, picked))
        other.fields = {name: _rows(values, picked) for name, values in self.fields.items()}
        other.source = None if self.source is None else self.source.select(picked)
        return other


def joined(clouds: Sequence[Cloud]) -> Cloud:
    """The coordinates and fields of a scan's chunks, as one cloud."""
    whole = Cloud(np.concatenate([cloud.xyz for cloud in clouds]))
    for name in clouds[0].fields:
        whole.fields[name] = np.concatenate([cloud.fields[name] for cloud in clouds])
    return whole


def varies(values: np.ndarray) -> bool:
    """Whether a field holds two different numbers."""
    if not len(values):
        return False
    # The first points nearly always settle it.
    parts = (values[:_QUICK_LOOK_POINTS], values)
    return any(np.fmin.reduce(part, axis=None) < np.fmax.reduce(part, axis=None) for part in parts)


def as_labels(values: ArrayLike, count: int) -> np.ndarray:
    """One integer a point. Whole numbers stored as floats are taken, and NaN among them is unlabelled."""
    labels = np.asarray(values)
    if labels.shape != (count,):
        raise InputError(f"labels must be one a point: there are {labels.size:,} for {count:,} points")
    if labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), UNLABELLED, labels)
        odd = (labels != np.rint(labels)) | (np.abs(labels) > _LARGEST_EXACT_FLOAT)
        if odd.any():
            raise InputError(f"labels must be whole numbers, and one is {labels[odd][0]:g}")
    elif labels.dtype.kind not in "iub":
        raise InputError(f"labels must be whole numbers, not {labels.dtype}")
    return labels.astype(np.int64, copy=False)


def _rows(values: np.ndarray, picked: np.ndarray | slice) -> np.ndarray:
    """values[picked]. For many indices `take` is several times as quick, but would first copy a strided array."""
    if isinstance(picked, slice) or picked.dtype.kind not in "iu" or picked.ndim != 1 or not values.flags.c_contiguous:
        return values[picked]
    if len(picked) and not -len(values) <= int(picked.min()) <= int(picked.max()) < len(values):
        raise IndexError(f"an index is out of range for {len(values):,} points")
    out = np.empty((len(picked), *values.shape[1:]), values.dtype)
    # If it had to check the indices itself, it would fill a buffer first.
    parallel.by_span(lambda span: values.take(picked[span], axis=0, out=out[span], mode="wrap"), len(picked))
    return out


def _three_columns(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be n x 3 numbers, not {array.dtype} of shape {array.shape}")
    return array
