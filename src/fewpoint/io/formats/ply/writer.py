"""From clouds to a PLY file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import warn
from fewpoint.io.formats import rows, storage, tabular
from fewpoint.io.formats.ply import lists
from fewpoint.io.formats.ply.header import VERTEX, Element, Header, Property
from fewpoint.io.formats.ply.lists import ListColumn
from fewpoint.io.formats.ply.reader import Bodies, PlySource
from fewpoint.io.formats.spool import Column, Spool, Table
from fewpoint.io.formats.tabular import Columns

_DOUBLE = np.dtype("f8")
_NEW_FILE = PlySource(Header("binary_little_endian", [], [Element(VERTEX, 0)]))


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    """The header gives the count of points and types that hold them all, so they are kept until the last has come."""
    remaining = iter(clouds)
    first = next(remaining)
    source = first.source if isinstance(first.source, PlySource) else _NEW_FILE
    known = source.header.vertices.properties
    declared = {name: each.dtype() for name, each in known.items() if not each.length_type}
    kept = storage.kept_types(declared, first, tabular.axis_names(declared) or [], source.text_reach)

    with Spool(path.parent) as spool, Spool(path.parent) as lists_spool:
        first_indices = []
        for cloud in chain([first], remaining):
            tabular.check_same_fields(first, cloud)
            spool.add(_columns(cloud, declared, source), len(cloud))
            lists_spool.add(lists.as_arrays(cloud.source.lists if source.lists else {}), len(cloud))
            first_indices.append(getattr(cloud.source, "first_index", None))
        tabular.keep_only_numbers(spool.tables, "PLY")
        tables = storage.with_byte_colour(spool.tables) if source is _NEW_FILE else spool.tables

        properties = _choose_properties(tables, known, kept)
        properties |= {name: known[name] for name in source.lists}
        in_order = {name: properties[name] for name in known if name in properties} | properties
        vertices = Element(VERTEX, sum(spool.counts), in_order)
        vertex_rows = (
            _vertex_rows(source.header, vertices, table, lists.from_arrays(list_arrays, source.lists), count)
            for table, list_arrays, count in zip(tables, lists_spool.tables, spool.counts, strict=True)
        )
        # Faces point at the vertices by their numbers, so they need them all, in their order.
        is_entire = tabular.is_entire(first_indices, spool.counts, source.header.vertices.count)
        _write_elements(stream, source.header, vertices, vertex_rows, source.bodies if is_entire else {})


def _write_elements(
    stream: BinaryIO, before: Header, vertices: Element, vertex_rows: Iterator[bytes | memoryview], bodies: Bodies
) -> None:
    """The header, the new vertices, and the elements that have `bodies`, in the order that they had `before`."""
    elements = {
        place: vertices if element.name == VERTEX else element
        for place, element in enumerate(before.elements)
        if element.name == VERTEX or place in bodies
    }
    stream.write(replace(before, elements=list(elements.values())).to_bytes())
    for place, element in elements.items():
        if element is vertices:
            stream.writelines(vertex_rows)
        elif isinstance(body := bodies[place], bytes):
            stream.write(body)
        else:
            stream.writelines(body.blocks())


def _columns(cloud: Cloud, declared: Mapping[str, np.dtype], source: PlySource) -> Columns:
    cloud = storage.without_negative_labels(cloud, declared)
    columns = tabular.to_columns(cloud, list(declared) or tabular.XYZ)
    columns = tabular.one_word_names(tabular.flattened(columns), declared)
    for name in source.lists.keys() & columns.keys():
        columns[tabular.free_name(name, [*columns, *source.lists])] = columns.pop(name)
    return columns


def _choose_properties(
    tables: list[Table], known: Mapping[str, Property], kept: Mapping[str, np.dtype]
) -> dict[str, Property]:
    """A type for each column. One that no type of PLY holds is replaced in the tables by its two halves."""
    properties = {}
    for name in list(tables[0]):
        values = Column(tables, name)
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


def _split_in_halves(tables: list[Table], name: str, dtype: np.dtype) -> dict[str, Property]:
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
    header: Header, vertices: Element, columns: Table, vertex_lists: Mapping[str, ListColumn], count: int
) -> bytes | memoryview:
    if header.is_text:
        return rows.join(
            vertex_lists[name].as_text() if each.length_type else rows.as_declared(columns[name], each.dtype())
            for name, each in vertices.properties.items()
        )
    if vertex_lists:
        return lists.pack(vertices, {**columns, **vertex_lists}, count, header.byte_order).data
    types = {name: each.dtype(header.byte_order) for name, each in vertices.properties.items()}
    return storage.pack(columns, types).view(np.uint8).data
