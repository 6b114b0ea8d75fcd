"""What the formats share that store a point as a row of named columns: PLY, PCD and text."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fewpoint import parallel
from fewpoint.cloud import COLOUR, LABELS, Cloud, spelling
from fewpoint.errors import InputError, warn

WHOLE_FILE_BYTES = 8 << 30
WHOLE_POINTS = 100_000_000
HEADER_BYTES = 1 << 20

_AXES = (
    ("x", "easting", "east", "xm", "longitude", "lon"),
    ("y", "northing", "north", "ym", "latitude", "lat"),
    ("z", "elevation", "elev", "zm", "height", "altitude", "alt"),
)


def check_whole(path: Path) -> None:
    if path.stat().st_size > WHOLE_FILE_BYTES:
        raise InputError(f"this format is read whole, up to {WHOLE_FILE_BYTES >> 30} GiB: split it, or save it as LAZ")


def held_whole(clouds: Iterable[Cloud]) -> list[Cloud]:
    """For a format whose header needs the number of points."""
    pieces = []
    for cloud in clouds:
        pieces.append(cloud)
        if len(pieces) > 1 and sum(map(len, pieces)) > WHOLE_POINTS:
            raise InputError(f"this format is written whole, up to {WHOLE_POINTS:,} points: write LAZ instead")
    return pieces


def axis_names(names: Iterable[str]) -> list[str] | None:
    spelled = {spelling(name): name for name in reversed(list(names))}
    found = [next((spelled[word] for word in words if word in spelled), None) for words in _AXES]
    return None if None in found else [name for name in found if name]


def guess_names(sample: np.ndarray, pts: bool = False) -> list[str]:
    """For columns that have none, from their first rows: x, y and z, then colour and labels where they look like it."""
    names = [*"xyz", *(f"column{place + 1}" for place in range(3, sample.shape[1]))]
    whole = (sample == np.rint(sample)).all(axis=0)

    def like_colour(start: int) -> bool:
        bands = sample[:, start : start + 3]
        return bands.shape[1] == 3 and bool(
            (bands >= 0).all() and (bands <= (65535 if whole[start : start + 3].all() else 1)).all()
        )

    # PTS has intensity first. Elsewhere, colour is the three columns that are most alike.
    starts = [start for start in ((4,) if pts and len(names) > 6 else (3, 4)) if like_colour(start) and len(sample)]
    start = min(starts, key=lambda start: np.ptp(sample[:, start : start + 3], axis=1).mean(), default=None)
    if len(names) > 3 and (start == 4 or (pts and start is None)):
        names[3] = "intensity"
    if start is not None:
        names[start : start + 3] = COLOUR
    codes = np.unique(sample[:, -1][~np.isnan(sample[:, -1])])
    if names[-1].startswith("column") and len(codes) <= 32 and np.isin(codes, np.arange(-1, 256)).all():
        names[-1] = LABELS
    return names


def to_cloud(columns: Mapping[str, np.ndarray]) -> Cloud:
    if (axes := axis_names(columns)) is None:
        raise InputError(f"there are no columns x, y and z among {', '.join(columns)[:200] or 'none'}")
    cloud = Cloud(np.empty((len(columns[axes[0]]), 3)))

    def place(span: slice) -> None:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            for axis, name in enumerate(axes):
                cloud.xyz[span, axis] = columns[name][span]

    if any(columns[name].ndim != 1 for name in axes):
        raise InputError("x, y and z must each be one number a point")
    parallel.by_span(place, len(cloud))
    cloud.update({name: values for name, values in columns.items() if name not in axes})
    return cloud


def to_columns(cloud: Cloud, order: Sequence[str] = "xyz") -> dict[str, np.ndarray]:
    """The columns that the file had, in their order, and then the new ones."""
    held = dict(zip(axis_names(order) or "xyz", cloud.xyz.T, strict=True)) | cloud.fields
    return {name: held[name] for name in order if name in held} | held


def flat_numbers(columns: Mapping[str, np.ndarray], target: str) -> dict[str, np.ndarray]:
    """One number a point under a name with no spaces. A field of several numbers becomes several."""
    flat = {}
    for name, values in columns.items():
        word = "_".join(name.split()) or "field"
        if values.dtype.kind not in "iufb":
            warn(f"{target} cannot hold the field {name!r}, so it is left out")
        elif values.ndim == 1:
            flat[word] = values
        else:
            flat |= {f"{word}_{number}": column for number, column in enumerate(values.reshape(len(values), -1).T)}
    return flat


def eight_bit(cloud: Cloud) -> Cloud:
    """With colour as bytes where that loses nothing, since viewers expect them."""
    if (rgb := cloud.rgb) is None or not len(cloud):
        return cloud
    if (depth := cloud.white()) == 255 and rgb.dtype == np.uint8:
        return cloud
    for divisor in {1: (1 / 255,), 255: (1,), 65535: (257, 256)}[depth]:
        if np.allclose(scaled := rgb / divisor, np.rint(scaled), rtol=0, atol=1e-3):
            for band, values in zip(COLOUR, np.rint(scaled).astype(np.uint8).T, strict=True):
                cloud = cloud.with_field(band, values)
            break
    return cloud


def fitted(name: str, values: np.ndarray, kind: np.dtype) -> np.ndarray:
    """The values in the type that their file gives them. Where that has no negative numbers, 0 is "no class"."""
    if kind.kind == "f" or values.dtype == kind:
        return values.astype(kind, copy=False)
    values = np.fmax(values, 0) if kind.kind == "u" and values.dtype.kind == "i" else values
    with np.errstate(invalid="ignore"):
        stored = values.astype(kind)
    if (lost := stored != values).any():
        limits, what = np.iinfo(kind), "class" if LABELS in spelling(name) else "value"
        raise InputError(
            f"{name} holds whole numbers from {limits.min} to {limits.max}, so not {what} {values[lost][0]:g}"
        )
    return stored


def pack(columns: Mapping[str, np.ndarray], kinds: Mapping[str, np.dtype], count: int) -> np.ndarray:
    records = np.empty(count, list(kinds.items()))
    for name, kind in kinds.items():
        records[name] = fitted(name, columns[name], kind.base)
    return records


def parse_rows(rows: Sequence[bytes], kinds: Mapping[str, np.dtype]) -> dict[str, np.ndarray]:
    """Rows of numbers between blanks. Fractions keep all their digits, whatever type was declared."""
    widths = [int(np.prod(kind.shape)) for kind in kinds.values()]
    try:
        table = np.loadtxt(io.BytesIO(b"\n".join(rows)), ndmin=2, comments=None) if rows else np.empty((0, sum(widths)))
    except ValueError as error:
        raise InputError(f"the points are damaged or truncated: {str(error).split(';')[0][:120]}") from error
    if table.shape != (len(rows), sum(widths)):
        raise InputError(f"the header describes {sum(widths)} values a point, and the points have {table.shape[1]}")
    parts = zip(kinds.items(), np.split(table, np.cumsum(widths)[:-1], axis=1), strict=True)
    shaped = ((name, kind.base, values if kind.shape else values[:, 0]) for (name, kind), values in parts)
    return {
        name: values if kind.kind == "f" else fitted(name, values, np.dtype(np.int64)) for name, kind, values in shaped
    }


def format_rows(columns: Iterable[object], separator: str = " ", ending: str = "\n") -> bytes:
    """Arrays as lines of text, each number with the fewest digits that give it back."""
    import pyarrow as pa
    from pyarrow import compute

    def text(values: object) -> object:
        return compute.cast(pa.array(values) if isinstance(values, np.ndarray) else values, pa.large_string())

    between, after, nothing = (pa.scalar(each, pa.large_string()) for each in (separator, ending, ""))
    lines = compute.binary_join_element_wise(
        compute.binary_join_element_wise(*map(text, columns), between), nothing, after
    )
    return lines.buffers()[2].to_pybytes()[: compute.sum(compute.binary_length(lines)).as_py()] if len(lines) else b""
