"""From delimited text to clouds. Arrow parses it; Python reads a block again only to find the line at fault."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from fewpoint import parallel
from fewpoint.cloud import Cloud, spelling
from fewpoint.errors import InputError
from fewpoint.formats import tabular
from fewpoint.formats.text.layout import FILLER, NUMBER, SPOILED, Layout, cells, is_count, is_filler, sniff
from fewpoint.frames import LONGITUDE_LATITUDE

_HEAD_LINES = 1000
_LONGEST_LINE = 1 << 16
_BYTES_A_POINT = 40
_BLOCK = 1 << 20  # characters that one thread parses
_MISSING = ["", "NA", "N/A", "#N/A", "null", "NULL"]


class _Block(NamedTuple):
    text: str  # whole lines
    line: int  # the number of the first


@dataclass(frozen=True)
class TextSource:
    layout: Layout
    suffix: str
    typed: pa.Table  # every cell as text

    def select(self, points: np.ndarray | slice) -> "TextSource":
        typed = self.typed[points] if isinstance(points, slice) else self.typed.take(np.arange(len(self.typed))[points])
        return TextSource(self.layout, self.suffix, typed)


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as stream:
        head = list(islice(iter(lambda: stream.readline(_LONGEST_LINE), ""), _HEAD_LINES))
        if max(map(len, head)) == _LONGEST_LINE:
            raise InputError(f"a line is over the limit of {_LONGEST_LINE:,} characters")
        layout = sniff(head, path.suffix.lower())
        blocks = _blocks(stream, "".join(head[len(layout.above) :]), len(layout.above) + 1, size)
        points, claimed = 0, int(layout.above[-1]) if layout.counted else 0
        while batch := list(islice(blocks, size and max(size * _BYTES_A_POINT // _BLOCK, 1))):
            tables, counts = zip(*parallel.each(lambda block: _cells(block, layout), batch), strict=True)
            cloud = _cloud(typed := pa.concat_tables(tables), batch, layout)
            cloud.source = TextSource(layout, path.suffix.lower(), typed)
            points, claimed = points + len(cloud), claimed + sum(counts)
            yield cloud
    if layout.counted and points != claimed:
        raise InputError(f"the file is truncated or damaged: it claims {claimed:,} points, and holds {points:,}")


def numbers(column: pa.ChunkedArray, decimal: str) -> np.ndarray | None:
    """A column as floats, with NaN for an empty cell; None if it holds other text."""
    text = compute.replace_substring(column, ",", ".") if decimal == "," else column
    try:
        return np.array(compute.cast(text, pa.float64()))
    except pa.ArrowInvalid:
        text = compute.utf8_trim_whitespace(text)
    try:
        return np.array(
            compute.cast(compute.if_else(compute.is_in(text, pa.array(_MISSING)), "nan", text), pa.float64())
        )
    except pa.ArrowInvalid:
        return None


def _blocks(stream: TextIO, text: str, line: int, size: int | None) -> Iterator[_Block]:
    """From `text` on, which was read already."""
    length = min(size * _BYTES_A_POINT, _BLOCK) if size else _BLOCK
    while text := text + stream.read(length) + stream.readline(_LONGEST_LINE):
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        yield _Block(text, line)
        text, line = "", line + text.count("\n")


def _cells(block: _Block, layout: Layout) -> tuple[pa.Table, int]:
    """A block's cells, and the points that its count lines claim."""
    text = block.text
    try:
        whole = pa.array([text], pa.large_string())
    except UnicodeEncodeError as error:
        line = block.line + text.count("\n", 0, error.start)
        raise InputError(f"line {line} is not UTF-8: save the file as UTF-8") from error
    lines = compute.split_pattern(whole, "\n").flatten()
    skipped = compute.match_substring_regex(lines, FILLER)
    skipped = compute.and_not(skipped, compute.match_substring_regex(lines, SPOILED)) if "#" in text else skipped
    rows, claimed = lines.filter(compute.invert(skipped)), 0
    if layout.separator == " ":
        rows = compute.ascii_trim_whitespace(rows)
        rows = compute.replace_substring_regex(rows, r"[ \t]{2,}|\t", " ") if "  " in text or "\t" in text else rows
    if layout.counted:  # a file of several scans has a count before each
        counts = compute.match_substring_regex(rows, r"^[0-9]{1,18}$")
        rows, claimed = rows.filter(compute.invert(counts)), sum(map(int, rows.filter(counts).to_pylist()))
    names = [str(place) for place in range(len(layout.names))]
    try:
        typed = csv.read_csv(
            pa.BufferReader(tabular.format_rows([rows]) or b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * _BLOCK),
            csv.ParseOptions(delimiter=layout.separator),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise _fault([block], layout) from error
    if len(typed) != len(rows):  # an open quote swallowed lines
        raise _fault([block], layout)
    return typed, claimed


def _cloud(typed: pa.Table, blocks: list[_Block], layout: Layout) -> Cloud:
    axes, columns = tabular.axis_names(layout.names) or [], {}
    parsed = parallel.each(lambda column: numbers(column, layout.decimal), typed.columns)
    for name, column, values in zip(layout.names, typed.columns, parsed, strict=True):
        if values is None:
            if name in axes:
                raise _fault(blocks, layout)
            words = compute.utf8_trim_whitespace(column).combine_chunks().dictionary_encode()
            # An apostrophe before a formula only keeps it text.
            distinct = [re.sub(r"^'(?=[-+=@])", "", word) for word in words.dictionary.to_pylist()]
            values = np.array(distinct, object)[words.indices.to_numpy()]
        columns[name] = values
    cloud = tabular.to_cloud(columns)
    cloud.frame = LONGITUDE_LATITUDE if spelling(axes[0]).startswith("lon") else None
    return cloud


def _fault(blocks: list[_Block], layout: Layout) -> InputError:
    axes, first = tabular.axis_names(layout.names) or [], blocks[0].line
    for number, line in enumerate(chain.from_iterable(io.StringIO(block.text) for block in blocks), first):
        if is_filler(line) or (layout.counted and is_count(line)):
            continue
        if len(row := cells(line, layout.separator)) != len(layout.names):
            return InputError(f"line {number} has {len(row)} values, and there are {len(layout.names)} columns")
        for name, cell in zip(layout.names, row, strict=True):
            if (
                name in axes
                and cell not in _MISSING
                and (not NUMBER.fullmatch(cell) or ("," in cell and layout.decimal == "."))
            ):
                return InputError(f"line {number} has {cell[:40]!r} for {name}, which is not a plain number")
    return InputError(f"a quote or a number is damaged after line {first}")
