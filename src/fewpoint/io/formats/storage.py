"""Choosing types for the columns of PLY and PCD files, so that no value changes on its way into one."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from fewpoint._utils import colour, parallel
from fewpoint.cloud import COLOUR, LABELS, UNLABELLED, Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats import tabular
from fewpoint.io.formats.spool import Column, Table

_QUICK_LOOK_POINTS = 1000
_WIDER_TYPES = ("i4", "u4", "i8", "u8", "f8")
_BYTE_TOLERANCE = 1e-4  # of one step in 255: the rounding of float32, and no more


def holds(dtype: np.dtype, values: np.ndarray) -> bool:
    """Whether a type gives back every one of these values exactly."""
    if values.dtype == bool or values.dtype == dtype or not values.size:
        return True
    if values.dtype.kind == "f" and dtype.kind == "f" and values.itemsize <= dtype.itemsize:
        return True
    if values.dtype.kind in "iu":
        lowest, highest = _whole_range(dtype)
        return lowest <= int(values.min()) and int(values.max()) <= highest
    # The first points nearly always show a type to be too narrow.
    if not _survives(dtype, values[:_QUICK_LOOK_POINTS]):
        return False
    return all(parallel.by_span(lambda span: _survives(dtype, values[span]), len(values)))


def _whole_range(dtype: np.dtype) -> tuple[int, int]:
    """The range in which a type has every whole number."""
    if dtype.kind == "f":
        reach = 2 ** (np.finfo(dtype).nmant + 1)
        return -reach, reach
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _survives(dtype: np.dtype, floats: np.ndarray) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        stored = floats.astype(dtype)
        same = stored == floats
        return bool(same.all() or (dtype.kind == "f" and (same | np.isnan(floats)).all()))


def type_for(name: str, chunks: Column, preferred: np.dtype | None = None) -> np.dtype:
    """The type for a column: the `preferred` one if it holds the values of every chunk, and otherwise one that does."""
    own = np.result_type(*{values.dtype for values in chunks}).newbyteorder("=")
    candidates = [] if preferred is None else [preferred]
    if own.kind == "f":
        candidates += [np.dtype("f4" if own.itemsize <= 4 else "f8")]
    elif own.itemsize < 8:  # few programs read 64-bit integers, so those are narrowed where they can be
        candidates += [np.dtype("u1") if own.kind == "b" else own]
    for dtype in (*candidates, *map(np.dtype, _WIDER_TYPES)):
        if all(holds(dtype, values) for values in chunks):
            return dtype
    raise InputError(f"no one type holds all the values of {name} exactly")


def kept_types(
    declared: Mapping[str, np.dtype], cloud: Cloud, axes: Sequence[str], text_reach: float | None
) -> dict[str, np.dtype]:
    """The columns of a text file that keep their declared type, whatever their values.

    Text such as 0.1 is read and written with all its digits, though no float32 is equal to it. `text_reach` is the
    largest coordinate that was read, or None for a binary file. Points that were moved far need a wider type.
    """
    if text_reach is None:
        return {}
    changed = set(cloud.assigned)
    if reach_of(cloud) > 2 * text_reach:
        changed.update(axes)
    return {name: dtype for name, dtype in declared.items() if dtype.kind == "f" and name not in changed}


def reach_of(cloud: Cloud) -> float:
    """The size of the largest coordinate."""
    return float(np.fmax.reduce(np.abs(cloud.xyz), axis=None, initial=0))


def without_negative_labels(cloud: Cloud, declared: Mapping[str, np.dtype]) -> Cloud:
    """Where the file's labels have no negative numbers, "no class" is 0."""
    name = cloud.find(LABELS)
    if name is None or name not in cloud.assigned or name not in declared:
        return cloud
    labels = cloud.fields[name]
    if declared[name].kind != "u" or labels.dtype.kind != "i":
        return cloud
    return cloud.with_field(name, np.where(labels == UNLABELLED, 0, labels))


def colour_names(cloud: Cloud) -> list[str]:
    """The cloud's own names for red, green and blue; or none. Gaussian splats have no such fields."""
    names = [name for name in map(cloud.find, COLOUR) if name is not None]
    bands = [cloud.fields[name] for name in names]
    usable = len(names) == len(COLOUR) and all(band.ndim == 1 and band.dtype.kind in "iuf" for band in bands)
    return names if usable else []


def white_of(tables: Sequence[Table], names: Sequence[str]) -> int:
    """The value of full colour in these columns, over all the chunks."""
    votes = [colour.depth_votes([table[name] for name in names]) for table in tables]
    return colour.depth_of(np.sum(votes, axis=0))


def with_byte_colour(tables: list[Table]) -> list[Table]:
    """With colour as bytes, which viewers expect, if every point keeps exactly the colour that it has."""
    names = colour_names(tabular.to_cloud({name: values[:0] for name, values in tables[0].items()}))
    types = {table[name].dtype for table in tables for name in names}
    if types <= {np.dtype(np.uint8)} or np.dtype(bool) in types:
        return tables
    white = white_of(tables, names)
    converted = [copy.copy(table) for table in tables]
    brightest = 0
    for table in converted:
        for name in names:
            band = _as_bytes(table[name], white)
            if band is None:
                return tables
            table[name] = band
            brightest = max(brightest, band.max(initial=0))
    # Bytes that are all 0 or 1 would be read as colour that runs to 1.
    return tables if brightest == 1 and white != 255 else converted


def _as_bytes(band: np.ndarray, white: int) -> np.ndarray | None:
    """None unless each value is one of the 256 steps from black to white."""
    for part in (band[:_QUICK_LOOK_POINTS], band):
        scaled = part * np.float64(255 / white)
        with np.errstate(invalid="ignore"):
            steps = np.rint(scaled).astype(np.uint8)
        if not (np.abs(scaled - steps) <= _BYTE_TOLERANCE).all():
            return None
    return steps


def pack(table: Table, types: Mapping[str, np.dtype]) -> np.ndarray:
    """One record a point. The types must hold the values."""
    columns = {name: table[name] for name in types}
    count = len(next(iter(columns.values())))
    records = np.empty(count, list(types.items()))

    def fill(span: slice) -> None:
        for name in types:
            records[name][span] = columns[name][span]

    parallel.by_span(fill, count)
    return records
