"""Working out a text file's separator, decimal mark and columns from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fewpoint.errors import InputError
from fewpoint.formats import tabular

NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
# Blank lines, empty rows and comments. A line that starts with a spreadsheet's error, such as #REF!, is a point.
FILLER, SPOILED = r'^[\s,;|"]*$|^\s*(#|//)', r"^\s*#(N/A|[A-Z/0]+[!?]|#+[,;\t])"
_SEPARATORS = "\t;|, "


@dataclass(frozen=True)
class Layout:
    above: list[str]  # every line before the points
    header: int | None  # which of them names the columns
    names: list[str]
    separator: str
    decimal: str = "."
    ending: str = "\n"
    mark: str = ""  # of byte order
    counted: bool = False  # a line gives the number of points


def cells(line: str, separator: str) -> list[str]:
    """A space stands for any run of blanks."""
    text = line.replace("\t", " ").strip() if separator == " " else line.rstrip("\r\n")
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return [text]


def is_count(line: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", line.strip()) is not None


def is_filler(line: str) -> bool:
    return re.match(FILLER, line) is not None and re.match(SPOILED, line) is None


def sniff(lines: list[str], suffix: str) -> Layout:
    if any("\0" in line for line in lines[:5]):
        raise InputError("not UTF-8 text: if it is UTF-16, save it again as UTF-8")
    mark, lines = "\ufeff" * lines[0].startswith("\ufeff"), [lines[0].removeprefix("\ufeff"), *lines[1:]]
    sample = [line for line in lines if not is_filler(line)][-200:]
    separator = max(_SEPARATORS, key=lambda each: sum(_numbers(cells(line, each)) for line in sample))
    rows = [cells(line, separator) for line in lines]
    start = next((n for n, row in enumerate(rows) if _numbers(row) >= 3 and not is_filler(lines[n])), None)
    if start is None:
        raise InputError("no points found: a line needs at least x, y and z, and numbers no thousands separator")
    titled = [cells(line.lstrip("#/ "), separator) for line in lines[:start]]
    header = next((n for n in reversed(range(start)) if tabular.axis_names(titled[n])), None)
    # A line above the points that starts like one is a damaged point, and must not pass for a title.
    suspects = range(0 if header is None else header + 1, start)
    start = next(
        (
            n
            for n in suspects
            if not is_filler(lines[n]) and not is_count(lines[n]) and 2 * _numbers(rows[n]) >= min(len(rows[n]), 4)
        ),
        start,
    )
    body = [row for line, row in zip(lines[start:], rows[start:], strict=True) if not is_filler(line)]
    width = Counter(map(len, body)).most_common(1)[0][0]
    marks = {mark for row in body for cell in row if NUMBER.fullmatch(cell) for mark in ".," if mark in cell}
    if len(marks) > 1:
        raise InputError("some numbers have a decimal point and others a comma, which may separate thousands")
    if header is not None:
        names = titled[header] + [""] * (width - len(titled[header])) * all(not row[-1] for row in body)
    elif separator != " " and start and len(rows[start - 1]) == width and all(rows[start - 1]):
        raise InputError(f"there are no columns x, y and z among {', '.join(rows[start - 1])[:200]}")
    else:
        table = [
            [float(c.replace(",", ".")) if NUMBER.fullmatch(c) else np.nan for c in row]
            for row in body
            if len(row) == width
        ]
        names = tabular.guess_names(np.array(table), suffix == ".pts")
    names = [name if name and name not in names[:place] else f"column{place + 1}" for place, name in enumerate(names)]
    counted = header is None and start > 0 and is_count(lines[start - 1]) and suffix in (".pts", ".xyz")
    ending = "\r\n" if lines[start].endswith("\r\n") else "\n"
    return Layout(
        [line.rstrip("\r\n") for line in lines[:start]],
        header,
        names,
        separator,
        marks.pop() if marks else ".",
        ending,
        mark,
        counted,
    )


def _numbers(row: list[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in row)
