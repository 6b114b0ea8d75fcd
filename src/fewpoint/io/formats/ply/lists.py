"""Elements with list properties, whose rows can each have another length."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats import rows
from fewpoint.io.formats.ply.header import Element

_STRUCT_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}  # for unsigned integers, by their size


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


def _item_places(starts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Where every item lies, in lists that begin at `starts` and whose items are `step` apart."""
    items_before = np.cumsum(lengths) - lengths
    return np.repeat(starts - step * items_before, lengths) + step * np.arange(lengths.sum())


def _at_every_byte(data: Any, dtype: np.dtype) -> np.ndarray:
    """A view whose element i is the number that starts at byte i."""
    count = max(len(data) - dtype.itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def row_bounds(element: Element, body: bytes, start: int, order: str) -> Sequence[int]:
    """Where each row of a binary element starts, and last where the element ends.

    If the body is cut short, the last is past its end.
    """
    lists = []  # for each: the bytes before it, how to read its length, and the size of an item
    fixed = 0
    for each in element.properties.values():
        if each.length_type:
            length_format = struct.Struct(order + _STRUCT_CODES[each.length_dtype().itemsize])
            lists.append((fixed, length_format, each.dtype().itemsize))
            fixed = 0
        else:
            fixed += each.dtype().itemsize

    def walk(count: int) -> Iterator[int]:
        at = start
        yield at
        for _ in range(count):
            for before, length_format, item_size in lists:
                (length,) = length_format.unpack_from(body, at + before)
                at += before + length_format.size + length * item_size
            at += fixed
            yield at

    try:
        stride = max(walk(min(element.count, 1))) - start
        if not stride:
            return [start]
        even = range(start, start + stride * element.count + 1, stride)
        # Nearly always every face has as many corners as the first.
        if not lists or (even[-1] <= len(body) and _lengths_repeat(element, body, even, order)):
            return even
        return list(walk(element.count))
    except (struct.error, OverflowError):
        return [len(body) + 1]


def _lengths_repeat(element: Element, body: bytes, bounds: range, order: str) -> bool:
    """Whether every row, if it starts at these bounds, has lists as long as those of the first."""
    at = bounds.start
    for each in element.properties.values():
        if not each.length_type:
            at += each.dtype().itemsize
            continue
        lengths = _at_every_byte(body, each.length_dtype(order))[at :: bounds.step][: element.count]
        if (lengths != lengths[0]).any():
            return False
        at += lengths.itemsize + int(lengths[0]) * each.dtype().itemsize
    return True


def read_binary(element: Element, body: bytes, bounds: Sequence[int], order: str) -> Table:
    table: Table = {}
    at = np.array(bounds[:-1], np.int64)  # in each row, where the next property starts
    for name, each in element.properties.items():
        numbers = _at_every_byte(body, each.dtype(order))
        if each.length_type:
            lengths = _at_every_byte(body, each.length_dtype(order))[at].astype(np.int64)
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
        numbers = _at_every_byte(body, each.dtype(order))
        if isinstance(column, ListColumn):
            _at_every_byte(body, each.length_dtype(order))[at] = column.lengths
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
