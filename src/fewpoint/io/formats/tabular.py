"""Between a cloud and a table of named columns, which is how every format but LAS stores its points."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud, spelling
from fewpoint.errors import InputError, warn
from fewpoint.io.formats.spool import Table

WHOLE_FILE_BYTES = 8 << 30
HEADER_BYTES = 1 << 20
XYZ = ("x", "y", "z")

Columns = dict[str, np.ndarray]

# The names of each axis, the surest first.
_AXIS_NAMES = (
    ("x", "easting", "east", "xm", "longitude", "lon"),
    ("y", "northing", "north", "ym", "latitude", "lat"),
    ("z", "elevation", "elev", "zm", "height", "altitude", "alt"),
)
_ANY_AXIS = {name for synonyms in _AXIS_NAMES for name in synonyms}


def check_whole(path: Path) -> None:
    """Refuse a file that is too large to be read in one piece."""
    if path.stat().st_size > WHOLE_FILE_BYTES:
        raise InputError(f"a file is read in one piece only up to {WHOLE_FILE_BYTES >> 30} GiB: split it")


def chunk_spans(count: int, size: int | None) -> list[slice]:
    """The points of each chunk. There is one chunk at least, and with no `size` only one."""
    return parallel.spans(count, size or count) if count else [slice(0, 0)]


def is_entire(first_indices: Sequence[int | None], counts: Sequence[int], total: int) -> bool:
    """Whether chunks that started at these points of their file are all its `total` points, in their order."""
    return [*first_indices, total] == list(accumulate(counts, initial=0))


def check_same_fields(first: Cloud, later: Cloud) -> None:
    if odd := first.fields.keys() ^ later.fields.keys():
        raise InputError(f"only some of the points have the field {min(odd)!r}")


def axis_names(names: Iterable[str]) -> list[str] | None:
    """Which of these columns are x, y and z; None if one is missing."""
    by_spelling: dict[str, str] = {}
    for name in names:
        by_spelling.setdefault(spelling(name), name)
    axes = []
    for synonyms in _AXIS_NAMES:
        present = [by_spelling[word] for word in synonyms if word in by_spelling]
        if not present:
            return None
        axes.append(present[0])
    return axes


def to_cloud(columns: Mapping[str, np.ndarray]) -> Cloud:
    """The axes become the positions, and every other column a field."""
    axes = axis_names(columns)
    if axes is None:
        raise InputError(f"there are no columns x, y and z among {', '.join(columns)[:200] or 'none'}")
    if any(columns[name].ndim != 1 for name in axes):
        raise InputError("x, y and z must each be one number a point")
    cloud = Cloud(np.empty((len(columns[axes[0]]), 3)))

    def copy_positions(span: slice) -> None:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            for axis, name in enumerate(axes):
                cloud.xyz[span, axis] = columns[name][span]

    parallel.by_span(copy_positions, len(cloud))
    cloud.update({name: values for name, values in columns.items() if name not in axes})
    return cloud


def to_columns(cloud: Cloud, known: Sequence[str] = XYZ) -> Columns:
    """The `known` columns of the file that the cloud came from, in their order, and then the new ones."""
    axes = axis_names(known) or list(XYZ)
    columns = dict(zip(axes, cloud.xyz.T, strict=True))
    for name, values in cloud.fields.items():
        passes_for_axis = name in axes or (spelling(name) in _ANY_AXIS and axis_names([*axes, name]) != axes)
        columns[free_name(name, [*columns, *cloud.fields]) if passes_for_axis else name] = values
    return {name: columns[name] for name in known if name in columns} | columns


def free_name(name: str, taken: Collection[str]) -> str:
    """Another name for a field whose own is taken."""
    number = 2
    while f"{name}_{number}" in taken:
        number += 1
    warn(f"the name {name!r} is taken in this file, so that field is written as '{name}_{number}'")
    return f"{name}_{number}"


def flattened(columns: Mapping[str, np.ndarray]) -> Columns:
    """One value a point in each column: a field of several becomes `name_0`, `name_1` and so on."""
    flat = {}
    for name, values in columns.items():
        if values.ndim == 1:
            flat[name] = values
            continue
        for number, index in enumerate(np.ndindex(values.shape[1:])):
            part = f"{name}_{number}"
            flat[free_name(part, [*columns, *flat]) if part in columns else part] = values[:, *index]
    return flat


def one_word_names(columns: Mapping[str, np.ndarray], known: Collection[str]) -> Columns:
    """For a header in which a blank ends a name, and # starts a comment."""
    renamed: Columns = {}
    for name, values in columns.items():
        word = name if name in known else "_".join(name.replace("#", " ").split()) or "field"
        if word != name and (word in columns or word in renamed):
            word = free_name(word, [*columns, *renamed])
        renamed[word] = values
    return renamed


def keep_only_numbers(tables: Sequence[Table], target: str) -> None:
    """Remove the columns that do not hold numbers in every chunk. A note names them."""
    unfit = [name for name in tables[0] if any(table[name].dtype.kind not in "iufb" for table in tables)]
    for name in unfit:
        warn(f"{target} cannot hold the field {name!r}, so it is left out")
        for table in tables:
            del table[name]
