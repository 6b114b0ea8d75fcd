"""From clouds to delimited text."""

import csv
import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fewpoint._utils import parallel
from fewpoint.cloud import COLOUR, LABELS, Cloud, spelling
from fewpoint.errors import InputError, warn
from fewpoint.io.files import sheet_cell
from fewpoint.io.formats import rows, storage, tabular
from fewpoint.io.formats.tabular import XYZ, Columns
from fewpoint.io.formats.text.layout import COMMENT_MARKS, HEAD_LINES, Layout, cells, guess_from_cells
from fewpoint.io.formats.text.reader import TextSource, numbers

_COUNT_WIDTH = 12  # room for a count that is known only at the end
_WRITABLE_KINDS = "iufbOU"  # numbers and words


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    remaining = iter(clouds)
    leading = _leading_chunks(remaining)
    sheet = _Sheet(leading[0], path.suffix.lower())
    layout = sheet.layout

    above = sheet.lines_above(leading)
    count_is_known = len(leading) == 1
    if layout.counted:
        above[-1] = str(len(leading[0])) if count_is_known else " " * _COUNT_WIDTH
    top = layout.byte_order_mark + "".join(line + layout.ending for line in above)
    stream.write(top.encode(errors="surrogateescape"))
    count_at = stream.tell() - len(layout.ending) - _COUNT_WIDTH

    count = 0
    for cloud in chain(leading, remaining):
        tabular.check_same_fields(leading[0], cloud)
        stream.writelines(parallel.by_span(partial(sheet.lines, cloud), len(cloud)))
        count += len(cloud)
    if layout.counted and not count_is_known:
        stream.seek(count_at)
        stream.write(str(count).encode())


def _leading_chunks(clouds: Iterator[Cloud]) -> list[Cloud]:
    """The chunks with the lines that a reader looks at first; and two at least, if there are two."""
    leading = []
    for cloud in clouds:
        leading.append(cloud)
        if len(leading) > 1 and sum(map(len, leading)) >= HEAD_LINES:
            break
    return leading


class _Sheet:
    """The columns of the output, planned from a scan's first chunk."""

    def __init__(self, first: Cloud, suffix: str) -> None:
        self.suffix = suffix
        self.same_format = isinstance(first.source, TextSource) and first.source.suffix == suffix
        self.layout = first.source.layout if self.same_format else _new_layout(suffix)
        self.pts_fields = _pts_fields(first) if suffix == ".pts" and not self.same_format else None
        self.names = list(self._columns(first))

    def lines_above(self, leading: list[Cloud]) -> list[str]:
        """The lines before the points, with a header that names the new columns."""
        layout = self.layout
        above = list(layout.above)
        if layout.header is not None:
            above[layout.header] = self._extended_header(above[layout.header])
        elif not self._reads_back_without_header(leading):
            header = layout.separator.join(sheet_cell(name, layout.separator) for name in self.names)
            if layout.counted:  # as CloudCompare has it
                above.insert(len(above) - 1, f"//{header}")
            else:
                above.append(header)
        return above

    def lines(self, chunk: Cloud, span: slice) -> bytes:
        layout = self.layout
        cloud = chunk.select(span)
        typed = dict(zip(layout.names, cloud.source.typed.columns, strict=True)) if self.same_format else {}
        texts = [_cells(name, values, typed.get(name), layout) for name, values in self._columns(cloud).items()]
        return rows.join(texts, layout.separator, layout.separator * layout.trailing + layout.ending)

    def _columns(self, cloud: Cloud) -> Columns:
        if self.pts_fields is not None:
            cloud = _as_pts(cloud, self.pts_fields)
        columns = tabular.flattened(tabular.to_columns(cloud, self.layout.names))
        for name in [name for name, values in columns.items() if values.dtype.kind not in _WRITABLE_KINDS]:
            warn(f"text cannot hold the field {name!r}, so it is left out")
            del columns[name]
        return columns

    def _extended_header(self, line: str) -> str:
        separator = self.layout.separator
        known = self.layout.names
        if self.names == known:
            return line
        if self.names[: len(known)] != known:  # a column was removed
            return separator.join(sheet_cell(name, separator) for name in self.names)
        titled = line.rstrip(f"{separator} ")
        untitled = len(known) - len(cells(titled.lstrip(COMMENT_MARKS), separator))
        added = "".join(separator + sheet_cell(name, separator) for name in self.names[len(known) :])
        return titled + separator * untitled + added + separator * self.layout.trailing

    def _reads_back_without_header(self, leading: list[Cloud]) -> bool:
        """Whether a reader would guess every column's name from the first lines."""
        room = HEAD_LINES - len(self.layout.above)
        sample: list[list[str]] = []
        for cloud in leading:
            if len(cloud) and len(sample) < room:
                text = self.lines(cloud, slice(room - len(sample))).decode()
                sample += csv.reader(io.StringIO(text), delimiter=self.layout.separator)
        guess = guess_from_cells([list(map(str.strip, row[: len(self.names)])) for row in sample], self.suffix)
        return list(map(spelling, guess.names)) == list(map(spelling, self.names))


def _new_layout(suffix: str) -> Layout:
    if suffix == ".pts":
        return Layout(above=["0"], header=None, names=list(XYZ), separator=" ", counted=True)
    separator = "," if suffix == ".csv" else " "
    return Layout(above=[separator.join(XYZ)], header=0, names=list(XYZ), separator=separator)


def _pts_fields(cloud: Cloud) -> dict[str, str]:
    """The field for each column of a new PTS file: intensity, colour, the labels, and what the user added."""
    usual = {name: cloud.find(name) for name in ("intensity", *COLOUR, LABELS)}
    fields = {name: own for name, own in usual.items() if own is not None}
    if usual[LABELS] in cloud.assigned and LABELS not in cloud.assigned:  # the user asked for the labels' own name
        del fields[LABELS]
    wanted = {*cloud.assigned, *cloud.candidates(LABELS)} - set(fields.values())
    fields |= {name: name for name in cloud.fields if name in wanted}
    if lost := [name for name in cloud.fields if name not in fields.values()]:
        warn(f"PTS cannot hold {', '.join(lost)}, so they are left out")
    return fields


def _as_pts(cloud: Cloud, fields: dict[str, str]) -> Cloud:
    """Other programs take the fourth column for intensity and the next three for colour, whatever they hold."""
    pts = Cloud(cloud.xyz)
    if fields or cloud.colour_bands():
        pts.update({"intensity": np.zeros(len(cloud), np.uint8)})
    if not storage.colour_names(cloud):  # Gaussian splats have colour all the same
        pts.update({name: np.rint(255 * band) for name, band in zip(COLOUR, cloud.colour_bands(), strict=False)})
    pts.update({name: cloud.fields[own] for name, own in fields.items()})
    return pts


def _cells(name: str, values: np.ndarray, typed: pa.ChunkedArray | None, layout: Layout) -> pa.Array:
    """A column as text. A number that did not change stays as it was `typed`."""
    if values.dtype.kind in "OU":
        return _word_cells(name, values, layout.separator)
    before = None if typed is None else numbers(typed, layout.decimal)
    if typed is None or before is None:
        text = _number_cells(values, layout.decimal)
    else:
        text = typed.combine_chunks()
        same = before == values
        if not same.all():
            text = _with_changes(text, same | (np.isnan(before) & np.isnan(values)), values, layout)
    if layout.decimal == layout.separator:
        return compute.binary_join_element_wise('"', text.cast(pa.string()), '"', "")
    return text


def _with_changes(typed: pa.Array, same: np.ndarray, values: np.ndarray, layout: Layout) -> pa.Array:
    if not same.any():
        return _number_cells(values, layout.decimal)
    text = typed if same.all() else compute.if_else(same, typed, _number_cells(values, layout.decimal))
    if layout.separator == " ":  # between blanks, an empty cell would vanish
        return compute.replace_substring_regex(text, "^$", '""') if np.isnan(values).any() else text
    return text


def _number_cells(values: np.ndarray, decimal: str) -> pa.Array:
    text = rows.as_text(values)
    return compute.replace_substring(text, ".", ",") if decimal == "," else text


def _word_cells(name: str, values: np.ndarray, separator: str) -> pa.Array:
    try:
        words = pa.array(values, pa.string()).fill_null("").dictionary_encode()
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise InputError(f"the field {name!r} must hold either numbers or text") from error
    empty = '""' if separator == " " else ""
    safe = []
    for word in words.dictionary.to_pylist():
        if "\n" in word or "\r" in word:
            raise InputError(f"a point takes one line, so {name} cannot hold the line break in {word[:40]!r}")
        safe.append(sheet_cell(word, separator) or empty)
    return pa.array(safe, pa.string()).take(words.indices)
