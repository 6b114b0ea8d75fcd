"""From clouds to a PCD file."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from fewpoint.cloud import COLOUR, Cloud
from fewpoint.io.formats import rows, storage, tabular
from fewpoint.io.formats.pcd import packed_colour
from fewpoint.io.formats.pcd.header import Header
from fewpoint.io.formats.pcd.reader import SIZES, PcdSource
from fewpoint.io.formats.spool import Column, Spool, Table
from fewpoint.io.formats.tabular import Columns

_FLOAT = np.dtype("f4")
_BYTE = np.dtype("u1")
_NEW_FILE = PcdSource(Header({}))


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    """The header gives the count of points and types that hold them all, so they are kept until the last has come."""
    remaining = iter(clouds)
    first = next(remaining)
    source = first.source if isinstance(first.source, PcdSource) else _NEW_FILE
    with Spool(path.parent) as spool:
        first_indices = []
        for cloud in chain([first], remaining):
            tabular.check_same_fields(first, cloud)
            spool.add(_columns(cloud, source), len(cloud))
            first_indices.append(getattr(cloud.source, "first_index", None))
        tabular.keep_only_numbers(spool.tables, "PCD")
        has_own_bands = any(band in source.header.types for band in storage.colour_names(first))
        tables = spool.tables if has_own_bands else storage.with_byte_colour(spool.tables)
        colour_field = _pack_colour(first, tables, source)

        types = _choose_types(first, tables, source, colour_field)
        fills_its_rows = tabular.is_entire(first_indices, spool.counts, source.header.points)
        height = source.header.height if fills_its_rows else 1
        header = replace(source.header, types=types, points=sum(spool.counts), height=height)
        stream.write(header.to_bytes())
        _write_points(stream, header, tables)


def _choose_types(
    first: Cloud, tables: list[Table], source: PcdSource, colour_field: str | None
) -> dict[str, np.dtype]:
    declared = source.header.types
    names = dict.fromkeys([*(name for name in declared if name in tables[0]), *tables[0]])
    kept = storage.kept_types(declared, first, tabular.axis_names(declared) or [], source.text_reach)
    if colour_field:
        kept[colour_field] = _colour_type(tables[0][colour_field], declared.get(colour_field), source.header)
    types = {name: kept[name] if name in kept else _column_type(name, tables, declared) for name in names}
    if source is _NEW_FILE:
        types |= _axis_types(tables)
    return types


def _columns(cloud: Cloud, source: PcdSource) -> Columns:
    declared = source.header.types
    cloud = storage.without_negative_labels(cloud, declared)
    columns = tabular.to_columns(cloud, list(declared) or tabular.XYZ)
    columns = tabular.one_word_names(columns, declared)
    for name, values in columns.items():
        if values.ndim > 2:
            columns[name] = values.reshape(len(values), math.prod(values.shape[1:]))
    hidden = cloud.source.hidden if source.hidden else {}
    for name in hidden.keys() & columns.keys():
        columns[tabular.free_name(name, [*columns, *hidden])] = columns.pop(name)
    return columns | hidden


def _pack_colour(first: Cloud, tables: list[Table], source: PcdSource) -> str | None:
    """Put colour into the one field in which PCL looks for it, and return that field's name.

    Colour that bytes do not hold also keeps its three fields.
    """
    declared = source.header.types
    name = packed_colour.find(declared)
    own_names = [own for own in storage.colour_names(first) if own in tables[0]]
    if name is None:
        if not own_names or own_names[0] in declared:
            return None
        name = "rgb"
        for table in tables:
            if name in table:
                table[tabular.free_name(name, table)] = table.pop(name)
    if not own_names or (own_names[0] in declared and first.assigned.isdisjoint(own_names)):
        return name

    exact = all(storage.holds(_BYTE, table[own]) for table in tables for own in own_names)
    white = 255 if exact else storage.white_of(tables, own_names)
    homes = dict(zip(COLOUR, own_names, strict=True))
    if "alpha" in packed_colour.bands_in(name) and "alpha" in tables[0] and "alpha" not in declared:
        homes |= {"alpha": "alpha"} if all(storage.holds(_BYTE, table["alpha"]) for table in tables) else {}
    for table in tables:
        bands = {band: table[own] for band, own in homes.items()}
        if not exact:
            bands |= {band: _nearest_bytes(bands[band], white) for band in COLOUR}
        _store_bits(table, name, bands, source.header)
        for band, own in homes.items():
            if own not in declared and (exact or band == "alpha"):
                del table[own]
    return name


def _nearest_bytes(band: np.ndarray, white: int) -> np.ndarray:
    scaled = np.nan_to_num(band * np.float32(255 / white))
    return np.rint(np.clip(scaled, 0, 255)).astype(np.uint8)


def _store_bits(table: Table, name: str, bands: Columns, header: Header) -> None:
    """Colour that did not change stays as it was read."""
    before = packed_colour.bits_of(table[name]) if name in table else np.zeros(len(bands["red"]), "u4")
    bits = packed_colour.pack(bands, before)
    if name in table and np.array_equal(bits, before):
        return
    # As text, a float cannot carry the bits of an opaque red, which are those of a NaN.
    dtype = header.types.get(name, _FLOAT)
    table[name] = bits if header.is_text and dtype.kind == "f" else bits.view(dtype)


def _colour_type(values: np.ndarray, declared: np.dtype | None, header: Header) -> np.dtype:
    """As PCL does, text declares the bits as a whole number when it shows them as one."""
    if header.is_text and values.dtype == np.uint32:
        return values.dtype
    return _FLOAT if declared is None else declared


def _column_type(name: str, tables: list[Table], declared: dict[str, np.dtype]) -> np.dtype:
    base = storage.type_for(name, Column(tables, name), declared[name].base if name in declared else None)
    return np.dtype((base, tables[0][name].shape[1:]))


def _axis_types(tables: list[Table]) -> dict[str, np.dtype]:
    """PCL's own point types take only float32, so that is used where it moves no point."""
    exact = all(storage.holds(_FLOAT, table[axis]) for table in tables for axis in tabular.XYZ)
    return dict.fromkeys(tabular.XYZ, _FLOAT) if exact else {}


def _write_points(stream: BinaryIO, header: Header, tables: list[Table]) -> None:
    types = header.types
    if header.is_text:
        for table in tables:
            columns = {name: rows.as_declared(table[name], dtype.base) for name, dtype in types.items()}
            stream.write(rows.join(tabular.flattened(columns).values()))
    elif header.encoding == "binary":
        for table in tables:
            stream.write(storage.pack(table, types).view(np.uint8).data)
    else:
        plain = b"".join(table[name].astype(dtype.base).tobytes() for name, dtype in types.items() for table in tables)
        room = len(plain) + len(plain) // 16 + 64  # what cannot be compressed grows a little
        stored = lzf.compress(plain, room) if plain else b""
        stream.write(SIZES.pack(len(stored), len(plain)) + stored)
