"""From clouds to a PLY file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import warn
from fewpoint.io.formats import rows, storage, tabular
from fewpoint.io.formats.ply import lists
from fewpoint.io.formats.ply.header import VERTEX, Element, Header, Property
from fewpoint.io.formats.ply.lists import ListColumn
from fewpoint.io.formats.ply.reader import PlySource
from fewpoint.io.formats.tabular import Columns

_DOUBLE = np.dtype("f8")
_NEW_FILE = PlySource(Header("binary_little_endian", [], [Element(VERTEX, 0)]))


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    chunks = tabular.held_whole(clouds)
    source = chunks[0].source
    if not isinstance(source, PlySource):
        source = _NEW_FILE
        chunks = storage.with_byte_colour(chunks)

    known = source.header.vertices.properties
    declared = {name: each.dtype() for name, each in known.items() if not each.length_type}
    tables = tabular.only_numbers([_columns(cloud, declared, source) for cloud in chunks], "PLY")
    kept = storage.kept_types(declared, chunks[0], tabular.axis_names(declared) or [], source.text_reach)
    properties = _choose_properties(tables, known, kept)
    properties |= {name: known[name] for name in source.lists}
    in_order = {name: properties[name] for name in known if name in properties} | properties
    vertices = Element(VERTEX, sum(map(len, chunks)), in_order)

    elements = {
        place: vertices if element.name == VERTEX else element
        for place, element in enumerate(source.header.elements)
        if element.name == VERTEX or place in source.bodies
    }
    header = replace(source.header, elements=list(elements.values()))
    stream.write(header.to_bytes())
    for place, element in elements.items():
        if element is not vertices:
            stream.write(source.bodies[place])
            continue
        for cloud, columns in zip(chunks, tables, strict=True):
            stream.write(_vertex_rows(header, columns, cloud.source.lists if source.lists else {}, len(cloud)))


def _columns(cloud: Cloud, declared: Mapping[str, np.dtype], source: PlySource) -> Columns:
    cloud = storage.without_negative_labels(cloud, declared)
    columns = tabular.to_columns(cloud, list(declared) or tabular.XYZ)
    columns = tabular.one_word_names(tabular.flattened(columns), declared)
    for name in source.lists.keys() & columns.keys():
        columns[tabular.free_name(name, [*columns, *source.lists])] = columns.pop(name)
    return columns


def _choose_properties(
    tables: list[Columns], known: Mapping[str, Property], kept: Mapping[str, np.dtype]
) -> dict[str, Property]:
    """A type for each column. One that no type of PLY holds is replaced in the tables by its two halves."""
    properties = {}
    for name in list(tables[0]):
        values = [table[name] for table in tables]
        declared = known[name].dtype() if name in known else None
        dtype = kept[name] if name in kept else storage.type_for(name, values, declared)
        if declared is not None and dtype == declared:
            properties[name] = known[name]
        elif dtype.kind == "f" or dtype.itemsize < 8:
            properties[name] = Property.of(dtype)
        elif all(storage.holds(_DOUBLE, part) for part in values):
            properties[name] = Property.of(_DOUBLE)
        else:
            properties |= _split_in_halves(tables, name, dtype)
    return properties


def _split_in_halves(tables: list[Columns], name: str, dtype: np.dtype) -> dict[str, Property]:
    high, low = (
        tabular.free_name(half, tables[0]) if half in tables[0] else half for half in (f"{name}_high", f"{name}_low")
    )
    warn(f"PLY has no 64-bit integers, so the field {name!r} is written as its two halves, {high} and {low}")
    for table in tables:
        values = table.pop(name).astype(dtype)
        table[high] = values >> 32
        table[low] = values & 0xFFFFFFFF
    return {high: Property.of(np.dtype(f"{dtype.kind}4")), low: Property.of(np.dtype("u4"))}


def _vertex_rows(
    header: Header, columns: Columns, vertex_lists: Mapping[str, ListColumn], count: int
) -> bytes | memoryview:
    vertices = header.vertices
    if header.is_text:
        return rows.join(
            vertex_lists[name].as_text() if each.length_type else rows.as_declared(columns[name], each.dtype())
            for name, each in vertices.properties.items()
        )
    if vertex_lists:
        return lists.pack(vertices, {**columns, **vertex_lists}, count, header.byte_order).data
    types = {name: each.dtype(header.byte_order) for name, each in vertices.properties.items()}
    return storage.pack(columns, types).view(np.uint8).data
