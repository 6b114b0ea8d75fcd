"""From delimited text to clouds. Arrow parses it; Python reads a block again only to find the line at fault."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud, spelling
from fewpoint.errors import InputError
from fewpoint.io.coordinates import LONGITUDE_LATITUDE
from fewpoint.io.formats import rows, tabular
from fewpoint.io.formats.text.layout import (
    COUNT,
    FILLER,
    HEAD_LINES,
    MISSING,
    NUMBER,
    SPOILED,
    Layout,
    cells,
    is_count,
    is_filler,
    sniff,
)

_LONGEST_LINE = 1 << 16
_BYTES_A_POINT = 40
_BLOCK = 1 << 20  # characters that one thread parses


class _Block(NamedTuple):
    text: str  # whole lines
    first_line: int


class _Parsed(NamedTuple):
    cells: pa.Table
    claimed: int  # points, by the count lines in the block


@dataclass(frozen=True)
class TextSource:
    """All that a text file holds besides the cloud's positions and fields."""

    layout: Layout
    suffix: str
    typed: pa.Table  # every cell as text
    starts_a_scan: bool = False  # whether a count line stood among these points

    def lost_in(self, suffix: str) -> list[str]:
        return ["the counts that part its scans"] if self.starts_a_scan else []

    def select(self, points: np.ndarray | slice) -> "TextSource":
        if isinstance(points, slice):
            return replace(self, typed=self.typed[points])
        return replace(self, typed=self.typed.take(np.arange(len(self.typed))[points]))


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    suffix = path.suffix.lower()
    block_length = min(size * _BYTES_A_POINT, _BLOCK) if size else _BLOCK
    blocks_a_chunk = max(size * _BYTES_A_POINT // _BLOCK, 1) if size else None
    with _open(path) as stream:
        head = _read_head(stream)
        layout = sniff(head, suffix, partial(_every_row_ends_in, path))
        first_rows = "".join(head[len(layout.above) :]) or "\n"  # a file with no points still gives a cloud
        blocks = _blocks(stream, _Block(first_rows, len(layout.above) + 1), block_length)
        claimed = int(layout.above[-1]) if layout.counted else 0
        points = 0
        while batch := list(islice(blocks, blocks_a_chunk)):
            parsed = parallel.each(partial(_parse, layout=layout), batch)
            typed = pa.concat_tables(block.cells for block in parsed)
            cloud = _to_cloud(typed, batch, layout)
            cloud.source = TextSource(layout, suffix, typed, any(block.claimed for block in parsed))
            claimed += sum(block.claimed for block in parsed)
            points += len(cloud)
            yield cloud
    if layout.counted and points != claimed:
        raise InputError(f"the file is truncated or damaged: it claims {claimed:,} points, and holds {points:,}")


def numbers(column: pa.ChunkedArray, decimal: str) -> np.ndarray | None:
    """A column as floats, with NaN for an empty cell; None if it holds other text.

    Whole numbers that a float would round, such as times in nanoseconds, come as 64-bit integers.
    """
    text = compute.replace_substring(column, ",", ".") if decimal == "," else column
    values = _cast(text, pa.float64())
    if values is None:
        text = compute.utf8_trim_whitespace(text)
        values = _cast(compute.if_else(compute.is_in(text, pa.array(MISSING)), "nan", text), pa.float64())
    if values is not None and max(values.max(initial=0), -values.min(initial=0)) >= rows.LARGEST_EXACT_FLOAT:
        whole = _cast(text, pa.uint64() if values.max() >= 2.0**63 else pa.int64())
        return values if whole is None else whole
    return values


def _cast(text: pa.ChunkedArray, target: pa.DataType) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        return np.array(compute.cast(text, target))
    return None


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8", errors="surrogateescape", newline="")


def _read_head(stream: TextIO) -> list[str]:
    head = list(islice(iter(lambda: stream.readline(_LONGEST_LINE), ""), HEAD_LINES))
    if max(map(len, head)) == _LONGEST_LINE:
        raise InputError(f"a line is over the limit of {_LONGEST_LINE:,} characters")
    return head


def _every_row_ends_in(path: Path, ending: str) -> bool:
    """Whether columns that are empty in the first lines stay so. Labels can start anywhere."""
    with _open(path) as stream:
        _read_head(stream)
        for block in _blocks(stream, _Block("", 0), _BLOCK):
            if block.text.endswith("\n") and block.text.count(ending + "\n") == block.text.count("\n"):
                continue
            lines = block.text.split("\n")
            if not all(line.rstrip(" ").endswith(ending) or is_filler(line) or is_count(line) for line in lines):
                return False
    return True


def _blocks(stream: TextIO, start: _Block, length: int) -> Iterator[_Block]:
    """Blocks of about `length` characters. The first begins with `start`, which was read already."""
    text, line = start
    while text := text + stream.read(length) + stream.readline(_LONGEST_LINE):
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        yield _Block(text, line)
        line += text.count("\n")
        text = ""


def _parse(block: _Block, layout: Layout) -> _Parsed:
    lines = _point_lines(block, layout.separator)
    claimed = 0
    if layout.counted:  # a file of several scans has a count before each
        is_count_line = compute.match_substring_regex(lines, COUNT)
        claimed = sum(map(int, lines.filter(is_count_line).to_pylist()))
        lines = lines.filter(compute.invert(is_count_line))
    places = [str(place) for place in range(len(layout.names) + layout.trailing)]
    used = places[: len(layout.names)]
    try:
        typed = csv.read_csv(
            pa.BufferReader(rows.join([lines]) or b"\n"),
            csv.ReadOptions(column_names=places, use_threads=False, block_size=2 * _BLOCK),
            csv.ParseOptions(delimiter=layout.separator),
            csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used),
        )
    except pa.ArrowInvalid as error:
        raise _fault([block], layout) from error
    if len(typed) != len(lines):  # an open quote swallowed lines
        raise _fault([block], layout)
    return _Parsed(typed, claimed)


def _point_lines(block: _Block, separator: str) -> pa.Array:
    """A block's lines, without the blank ones and comments, and with single blanks as separators."""
    text = block.text
    try:
        whole = pa.array([text], pa.large_string())
    except UnicodeEncodeError as error:
        line = block.first_line + text.count("\n", 0, error.start)
        raise InputError(f"line {line} is not UTF-8: save the file as UTF-8") from error
    lines = compute.split_pattern(whole, "\n").flatten()
    skipped = compute.match_substring_regex(lines, FILLER)
    if "#" in text:
        skipped = compute.and_not(skipped, compute.match_substring_regex(lines, SPOILED))
    lines = lines.filter(compute.invert(skipped))
    if separator == " ":
        lines = compute.ascii_trim_whitespace(lines)
        if "  " in text or "\t" in text:
            lines = compute.replace_substring_regex(lines, r"[ \t]{2,}|\t", " ")
    return lines


def _to_cloud(typed: pa.Table, blocks: list[_Block], layout: Layout) -> Cloud:
    axes = tabular.axis_names(layout.names) or []
    parsed = parallel.each(partial(numbers, decimal=layout.decimal), typed.columns)
    columns = {}
    for name, column, values in zip(layout.names, typed.columns, parsed, strict=True):
        if values is None and name in axes:
            raise _fault(blocks, layout)
        columns[name] = _words(column) if values is None else values
    cloud = tabular.to_cloud(columns)
    cloud.aliases = layout.aliases
    cloud.crs_info = LONGITUDE_LATITUDE if spelling(axes[0]).startswith("lon") else None
    return cloud


def _words(column: pa.ChunkedArray) -> np.ndarray:
    encoded = compute.utf8_trim_whitespace(column).combine_chunks().dictionary_encode()
    # An apostrophe before a formula only keeps it text.
    distinct = [re.sub(r"^'(?=[-+=@])", "", word) for word in encoded.dictionary.to_pylist()]
    return np.array(distinct, object)[encoded.indices.to_numpy()]


def _fault(blocks: list[_Block], layout: Layout) -> InputError:
    """The first line that is no point, and why."""
    axes = tabular.axis_names(layout.names) or []
    width = len(layout.names) + layout.trailing
    lines = chain.from_iterable(io.StringIO(block.text) for block in blocks)
    for number, line in enumerate(lines, blocks[0].first_line):
        if is_filler(line) or (layout.counted and is_count(line)):
            continue
        row = cells(line, layout.separator)
        if len(row) != width:
            return InputError(f"line {number} has {len(row)} values, and there are {width} columns")
        for name, cell in zip(layout.names, row, strict=False):
            is_plain = NUMBER.fullmatch(cell) and not ("," in cell and layout.decimal == ".")
            if name in axes and not is_plain and cell not in MISSING:
                return InputError(f"line {number} has {cell[:40]!r} for {name}, which is not a plain number")
    return InputError(f"a quote or a number is damaged after line {blocks[0].first_line}")
