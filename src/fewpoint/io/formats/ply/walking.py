"""Finding the rows of a binary element. With lists, only a walk from the first row shows where a later one starts."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from fewpoint.io.formats import binary
from fewpoint.io.formats.ply.header import Element
from fewpoint.io.formats.ply.lists import at_every_byte

_STRUCT_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}  # for unsigned integers, by their size


def end_of(element: Element, stream: BinaryIO, start: int, order: str) -> int:
    """Where in the file an element ends. Raises InputError if the file ends first."""
    end = start
    if element.has_lists:
        for ends in row_ends(element, stream, start, element.count, order):
            end = int(ends[-1])
    else:
        end += element.count * element.record(order).itemsize
    if end > binary.size_of(stream):
        raise element.truncated()
    return end


def row_ends(element: Element, stream: BinaryIO, start: int, count: int, order: str) -> Iterator[np.ndarray]:
    """Where in the file each of `count` rows with lists ends, for one block of the file at a time."""
    room = binary.BLOCK_BYTES
    while count:
        stream.seek(start)
        block = stream.read(room)
        ends = start + _ends_in(block, element, count, order)
        if len(ends):
            yield ends
            start = int(ends[-1])
            count -= len(ends)
        elif len(block) == room:
            room *= 2  # one row is longer than the block
        else:
            raise element.truncated()


def _ends_in(block: bytes, element: Element, most: int, order: str) -> np.ndarray:
    """Where the rows end that lie wholly in a block, up to `most` of them."""
    if first := _walk(block, element, 1, order):
        stride = first[0]
        count = min(most, len(block) // stride)
        # Nearly always every face has as many corners as the first.
        if _lengths_repeat(block, element, stride, count, order):
            return stride * np.arange(1, count + 1)
    return np.array(_walk(block, element, most, order), np.int64)


def _walk(block: bytes, element: Element, most: int, order: str) -> list[int]:
    """As `_ends_in`, row by row."""
    lists = []  # for each: the bytes before it, how to read its length, and the size of an item
    fixed = 0
    for each in element.properties.values():
        if each.length_type:
            length_format = struct.Struct(order + _STRUCT_CODES[each.length_dtype().itemsize])
            lists.append((fixed, length_format, each.dtype().itemsize))
            fixed = 0
        else:
            fixed += each.dtype().itemsize

    ends = []
    at = 0
    with suppress(struct.error, OverflowError):  # a length lies past the end of the block
        for _ in range(most):
            for before, length_format, item_size in lists:
                (length,) = length_format.unpack_from(block, at + before)
                at += before + length_format.size + length * item_size
            at += fixed
            if at > len(block):
                break
            ends.append(at)
    return ends


def _lengths_repeat(block: bytes, element: Element, stride: int, count: int, order: str) -> bool:
    """Whether `count` rows, if they start `stride` bytes apart, all have lists as long as those of the first."""
    at = 0
    for each in element.properties.values():
        if not each.length_type:
            at += each.dtype().itemsize
            continue
        lengths = at_every_byte(block, each.length_dtype(order))[at::stride][:count]
        if (lengths != lengths[0]).any():
            return False
        at += lengths.itemsize + int(lengths[0]) * each.dtype().itemsize
    return True
