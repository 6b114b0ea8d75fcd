"""From clouds to delimited text."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fewpoint import parallel
from fewpoint.cloud import COLOUR, LABELS, Cloud
from fewpoint.errors import warn
from fewpoint.files import sheet_cell
from fewpoint.formats import tabular
from fewpoint.formats.text.layout import Layout, cells
from fewpoint.formats.text.reader import TextSource, numbers

_COUNT_WIDTH = 12


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    suffix = path.suffix.lower()
    remaining = iter(clouds)
    first, second = next(remaining), next(remaining, None)
    native = isinstance(first.source, TextSource) and first.source.suffix == suffix
    layout = first.source.layout if native else _fresh_layout(first, suffix)
    above, count = list(layout.above), 0
    if layout.header is not None:
        unnamed = len(layout.names) - len(cells(above[layout.header].lstrip("#/ "), layout.separator))
        above[layout.header] += layout.separator * unnamed
        for name in list(_columns(first, layout, native))[len(layout.names) :]:
            above[layout.header] += layout.separator + sheet_cell(name, layout.separator)
    if layout.counted:  # with more to come, room is left for the count
        above[-1] = str(len(first)).ljust(0 if second is None else _COUNT_WIDTH)
    stream.write((layout.mark + "".join(line + layout.ending for line in above)).encode(errors="surrogateescape"))
    count_at = stream.tell() - len(layout.ending) - _COUNT_WIDTH
    for cloud in chain([first], [] if second is None else [second], remaining):
        stream.writelines(parallel.by_span(partial(_lines, cloud, layout, native), len(cloud)))
        count += len(cloud)
    if layout.counted and second is not None:
        stream.seek(count_at)
        stream.write(str(count).encode())


def _lines(whole: Cloud, layout: Layout, native: bool, span: slice) -> bytes:
    cloud = whole.select(span)
    typed = dict(zip(layout.names, cloud.source.typed.columns, strict=True)) if native else {}
    texts = (_text(values, typed.get(name), layout) for name, values in _columns(cloud, layout, native).items())
    return tabular.format_rows(texts, layout.separator, layout.ending)


def _fresh_layout(cloud: Cloud, suffix: str) -> Layout:
    if suffix != ".pts":
        separator = "," if suffix == ".csv" else " "
        return Layout([separator.join("xyz")], 0, list("xyz"), separator)
    kept = [name for name in map(cloud.find, ("intensity", *COLOUR, LABELS)) if name]
    if lost := [name for name in cloud.fields if name not in kept]:
        warn(f"PTS cannot hold {', '.join(lost)}, so they are left out")
    return Layout(["0"], None, [*"xyz", *kept], " ", counted=True)


def _columns(cloud: Cloud, layout: Layout, native: bool) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, values in tabular.to_columns(cloud, layout.names).items():
        if native or layout.header is not None or name in layout.names:
            columns |= {name: values} if values.ndim == 1 else tabular.flat_numbers({name: values}, "text")
    return columns


def _text(values: np.ndarray, typed: pa.ChunkedArray | None, layout: Layout) -> pa.Array:
    if values.dtype.kind not in "iufb":
        words = pa.array(values, pa.string()).dictionary_encode()
        safe = [
            sheet_cell(word, layout.separator) or '""' * (layout.separator == " ")
            for word in words.dictionary.to_pylist()
        ]
        return pa.array(safe, pa.string()).take(words.indices)
    before = None if typed is None else numbers(typed, layout.decimal)
    same = np.zeros(len(values), bool) if before is None else (before == values) | (np.isnan(before) & np.isnan(values))
    text = None if typed is None else typed.combine_chunks()
    if not same.all():
        fresh = compute.cast(pa.array(values.astype(np.uint8) if values.dtype == bool else values), pa.string())
        fresh = compute.replace_substring(fresh, ".", ",") if layout.decimal == "," else fresh
        text = compute.if_else(same, text, fresh) if same.any() else fresh
    return compute.binary_join_element_wise('"', text, '"', "") if layout.decimal == layout.separator else text
