"""Elements with list properties, whose rows can each have another length."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats import rows
from fewpoint.io.formats.ply.header import Element


@dataclass(frozen=True)
class ListColumn:
    """A list for each point."""

    lengths: np.ndarray
    items: np.ndarray  # all the lists, end to end

    def select(self, points: np.ndarray | slice) -> "ListColumn":
        starts = np.cumsum(self.lengths) - self.lengths
        lengths = self.lengths[points]
        return ListColumn(lengths, self.items[_item_places(starts[points], lengths)])

    def as_text(self) -> Any:
        """Arrow strings: each list's length, and then its items."""
        import pyarrow as pa
        from pyarrow import compute

        starts = np.cumsum(self.lengths) - self.lengths
        words = pa.concat_arrays([rows.as_text(self.items), rows.as_text(self.lengths)])
        order = np.insert(np.arange(len(self.items)), starts, len(self.items) + np.arange(len(starts)))
        offsets = np.r_[0, np.cumsum(self.lengths + 1)]
        lists = pa.LargeListArray.from_arrays(offsets, words.take(order))
        return compute.binary_join(lists, pa.scalar(" ", pa.large_string()))


Table = dict[str, np.ndarray | ListColumn]


def as_arrays(columns: Mapping[str, ListColumn]) -> dict[str, np.ndarray]:
    """Lists as plain arrays, which can be kept on disk."""
    lengths = {f"lengths of {name}": column.lengths for name, column in columns.items()}
    return lengths | {f"items of {name}": column.items for name, column in columns.items()}


def from_arrays(arrays: Mapping[str, np.ndarray], names: Iterable[str]) -> dict[str, ListColumn]:
    """The lists of these names, from what `as_arrays` gave."""
    return {name: ListColumn(arrays[f"lengths of {name}"], arrays[f"items of {name}"]) for name in names}


def _item_places(starts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Where every item lies, in lists that begin at `starts` and whose items are `step` apart."""
    items_before = np.cumsum(lengths) - lengths
    return np.repeat(starts - step * items_before, lengths) + step * np.arange(lengths.sum())


def at_every_byte(data: Any, dtype: np.dtype) -> np.ndarray:
    """A view whose element i is the number that starts at byte i."""
    count = max(len(data) - dtype.itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def read_binary(element: Element, body: bytes, starts: np.ndarray, order: str) -> Table:
    """The rows that start at these bytes of `body`."""
    table: Table = {}
    at = starts.copy()  # in each row, where the next property starts
    for name, each in element.properties.items():
        numbers = at_every_byte(body, each.dtype(order))
        if each.length_type:
            lengths = at_every_byte(body, each.length_dtype(order))[at].astype(np.int64)
            at += each.length_dtype().itemsize
            items = numbers[_item_places(at, lengths, numbers.itemsize)]
            table[name] = ListColumn(lengths, items.astype(each.dtype()))
            at += lengths * numbers.itemsize
        else:
            table[name] = numbers[at].astype(each.dtype())
            at += numbers.itemsize
    return table


def pack(element: Element, table: Mapping[str, np.ndarray | ListColumn], count: int, order: str) -> np.ndarray:
    """The bytes of `count` binary rows."""
    sizes = np.zeros(count, np.int64)
    for name, each in element.properties.items():
        column = table[name]
        if isinstance(column, ListColumn):
            sizes += each.length_dtype().itemsize + column.lengths * each.dtype().itemsize
        else:
            sizes += each.dtype().itemsize
    body = np.empty(sizes.sum(), np.uint8)
    at = np.cumsum(sizes) - sizes
    for name, each in element.properties.items():
        column = table[name]
        numbers = at_every_byte(body, each.dtype(order))
        if isinstance(column, ListColumn):
            at_every_byte(body, each.length_dtype(order))[at] = column.lengths
            at += each.length_dtype().itemsize
            numbers[_item_places(at, column.lengths, numbers.itemsize)] = column.items
            at += column.lengths * numbers.itemsize
        else:
            numbers[at] = column
            at += numbers.itemsize
    return body


def read_text(element: Element, lines: Sequence[bytes]) -> Table:
    split_lines = [line.split() for line in lines]
    widths = np.array([len(cells) for cells in split_lines], np.int64)
    cells = np.array(list(chain.from_iterable(split_lines)), object)
    try:
        numbers = cells.astype(np.float64)
    except ValueError as error:
        raise rows.damaged(error) from error
    ends = np.cumsum(widths)
    at = ends - widths  # in each row, the next cell

    def check(wrong: np.ndarray) -> None:
        if wrong.any():
            raise InputError(f"vertex {wrong.argmax() + 1:,} does not have the values that the header describes")

    def take(name: str, places: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return numbers[places] if dtype.kind == "f" else rows.whole_numbers(name, numbers[places], cells[places], dtype)

    table: Table = {}
    for name, each in element.properties.items():
        check(at >= ends)
        if each.length_type:
            lengths = take(name, at, np.dtype(np.int64))
            at += 1
            check((lengths < 0) | (lengths > ends - at))
            table[name] = ListColumn(lengths, take(name, _item_places(at, lengths), each.dtype()))
            at += lengths
        else:
            table[name] = take(name, at, each.dtype())
            at += 1
    check(at != ends)
    return table
