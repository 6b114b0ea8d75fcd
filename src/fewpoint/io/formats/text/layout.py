"""Working out a text file's separator, decimal mark and columns from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fewpoint.cloud import LABELS, names_labels
from fewpoint.errors import InputError
from fewpoint.io.formats import guessing, tabular

HEAD_LINES = 1000  # that are looked at
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
MISSING = ["", "NA", "N/A", "#N/A", "null", "NULL"]
COUNT = r"^[0-9]{1,18}$"
FILLER = r'^[\s,;|"]*$|^\s*(#|//)'  # blank lines, empty rows and comments
SPOILED = r"^\s*#(N/A|[A-Z/0]+[!?]|#+[,;\t])"  # a point that starts with a spreadsheet's error, such as #REF!
BYTE_ORDER_MARK = "\ufeff"
COMMENT_MARKS = "#/ "  # that may stand before a header

_SEPARATORS = "\t;|, "
_SEPARATOR_SAMPLE_LINES = 200

Row = list[str]


@dataclass(frozen=True, kw_only=True)
class Layout:
    above: list[str]  # every line before the points
    header: int | None  # which of them names the columns
    names: list[str]
    separator: str
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in Cloud
    trailing: int = 0  # separators at the end of every row, with nothing after them
    decimal: str = "."
    ending: str = "\n"
    byte_order_mark: str = ""
    counted: bool = False  # the last line above gives the number of points


def cells(line: str, separator: str) -> Row:
    """A space as the separator stands for any run of blanks."""
    text = line.replace("\t", " ").strip() if separator == " " else line.rstrip("\r\n")
    try:
        row = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [text]
    return [cell.strip() for cell in row]


def is_count(line: str) -> bool:
    return re.match(COUNT, line.strip()) is not None


def is_filler(line: str) -> bool:
    return re.match(FILLER, line) is not None and re.match(SPOILED, line) is None


def sniff(lines: list[str], suffix: str, every_row_ends_in: Callable[[str], bool]) -> Layout:
    """The layout of a file that starts with these lines. `every_row_ends_in` looks at the rest of it."""
    if any("\0" in line for line in lines[:5]):
        raise InputError("not UTF-8 text: if it is UTF-16, save it again as UTF-8")
    mark = BYTE_ORDER_MARK if lines[0].startswith(BYTE_ORDER_MARK) else ""
    lines = [lines[0].removeprefix(mark), *lines[1:]]

    separator = _find_separator(lines)
    rows = [cells(line, separator) for line in lines]
    header, start = _find_header_and_start(lines, rows, separator)
    body = [row for line, row in zip(lines[start:], rows[start:], strict=True) if not is_filler(line)]
    titles = [] if header is None else _titles(lines[header], separator)
    width = Counter(map(len, body)).most_common(1)[0][0] if body else max(len(titles), len(tabular.XYZ))
    decimal = _find_decimal_mark(body)
    body = [row for row in body if len(row) == width]  # the reader names the line of any other

    empty = _empty_columns_at_end(body, titles)
    trailing = empty if empty and every_row_ends_in(separator * empty) else 0
    if header is not None:
        names, aliases = _named_columns(titles, width, empty, trailing)
    else:
        _check_no_header(rows[start - 1] if start else [], width - trailing, separator)
        names, aliases = guess_from_cells([row[: width - trailing] for row in body], suffix)

    may_be_counted = suffix == ".pts" or (suffix == ".xyz" and header is None)
    return Layout(
        above=[line.rstrip("\r\n") for line in lines[:start]],
        header=header,
        names=names,
        separator=separator,
        aliases=aliases,
        trailing=trailing,
        decimal=decimal,
        ending="\r\n" if lines[min(start, len(lines) - 1)].endswith("\r\n") else "\n",
        byte_order_mark=mark,
        counted=may_be_counted and start > 0 and is_count(lines[start - 1]),
    )


def guess_from_cells(rows: Sequence[Row], suffix: str) -> guessing.Guess:
    """The names of columns that have no header."""
    if not rows:
        return guessing.Guess(list(tabular.XYZ), {})
    return guessing.guess_columns([_sample_column(column) for column in zip(*rows, strict=True)], suffix == ".pts")


def _sample_column(column: Sequence[str]) -> np.ndarray:
    try:
        return np.array([np.nan if cell in MISSING else float(cell.replace(",", ".")) for cell in column])
    except ValueError:
        return np.array(column, object)


def _count_numbers(row: Row) -> int:
    return len(list(filter(NUMBER.fullmatch, row)))


def _titles(line: str, separator: str) -> Row:
    return cells(line.lstrip(COMMENT_MARKS), separator)


def _find_separator(lines: list[str]) -> str:
    """The one that gives the most numbers; or with no points, a header."""
    sample = [line for line in lines if not is_filler(line)][-_SEPARATOR_SAMPLE_LINES:]

    def merit(separator: str) -> tuple[int, bool]:
        numbers = sum(_count_numbers(cells(line, separator)) for line in sample)
        return numbers, tabular.axis_names(_titles(lines[0], separator)) is not None

    return max(_SEPARATORS, key=merit)


def _find_header_and_start(lines: list[str], rows: list[Row], separator: str) -> tuple[int | None, int]:
    """The places of the line that names the columns, if any does, and of the first point."""
    points = (place for place, row in enumerate(rows) if _count_numbers(row) >= 3 and not is_filler(lines[place]))
    start = next(points, len(lines))
    headers = (place for place in reversed(range(start)) if tabular.axis_names(_titles(lines[place], separator)))
    header = next(headers, None)
    between = range(0 if header is None else header + 1, start)

    if start == len(lines):
        said = [lines[place].strip() for place in between if not is_filler(lines[place])]
        is_empty_scan = said == ["0"] or (header is not None and not said)
        if not is_empty_scan or len(lines) == HEAD_LINES:
            raise InputError("no points found: a line needs at least x, y and z, and numbers no thousands separator")

    # A line above the points that starts like one is a damaged point, and must not pass for a title.
    for place in between:
        mostly_numbers = 2 * _count_numbers(rows[place]) >= min(len(rows[place]), 4)
        if mostly_numbers and not is_filler(lines[place]) and not is_count(lines[place]):
            return header, place
    return header, start


def _find_decimal_mark(body: list[Row]) -> str:
    numbers = "".join(cell for row in body for cell in row if NUMBER.fullmatch(cell))
    if "." in numbers and "," in numbers:
        raise InputError("some numbers have a decimal point and others a comma, which may separate thousands")
    return "," if "," in numbers else "."


def _empty_columns_at_end(body: list[Row], titles: Row) -> int:
    """How many of the last columns have neither a name nor a value."""
    width = len(body[0]) if body else 0
    used = width
    while used > len(tabular.XYZ) and not any(titles[used - 1 : used]) and not any(row[used - 1] for row in body):
        used -= 1
    return width - used


def _named_columns(titles: Row, width: int, empty: int, trailing: int) -> guessing.Guess:
    """A column whose title is blank, or that of an earlier one, goes by its number."""
    if width - empty <= len(titles) < width:
        titles = titles + [""] * (width - len(titles))
    while len(titles) > width - trailing and not titles[-1]:
        titles = titles[:-1]
    names = [
        title if title and title not in titles[:place] else guessing.numbered(place)
        for place, title in enumerate(titles)
    ]
    label_columns = [name for name, title in zip(names, titles, strict=True) if names_labels(title)]
    return guessing.Guess(names, guessing.by_number(names) | {LABELS: label_columns})


def _check_no_header(row_above: Row, width: int, separator: str) -> None:
    """A full row of words right above the points is a header, though it names no axes."""
    if separator != " " and len(row_above) >= width and all(row_above[:width]) and not any(row_above[width:]):
        raise InputError(f"there are no columns x, y and z among {', '.join(row_above[:width])[:200]}")
