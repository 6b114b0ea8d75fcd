"""Keeping what was computed from a scan, for as long as its contents stay the same."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from fewpoint.method import Piece
from fewpoint.ops.simd import kernel
from fewpoint.pyramid.channels import fields_of

Value = TypeVar("Value")

_MOST_ENTRIES = 256


class Memory:
    """Holds results for up to `points` points in all. What was used longest ago goes first."""

    def __init__(self, points: int) -> None:
        self.points = points
        self._entries: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()

    def recall(self, key: Hashable, points: int, compute: Callable[[], Value]) -> Value:
        if key not in self._entries:
            while self._entries and (
                len(self._entries) >= _MOST_ENTRIES
                or points + sum(size for size, _ in self._entries.values()) > self.points
            ):
                self._entries.popitem(last=False)
            if points > self.points:
                return compute()
            self._entries[key] = points, compute()
        self._entries.move_to_end(key)
        return self._entries[key][1]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Memory, (self.points,)  # a copy starts empty


def fingerprint(piece: Piece) -> Hashable:
    """Of all that the method reads. Arrays can be changed in place, so their identity would not do."""
    arrays = [piece.cloud.xyz, *(piece.cloud[name] for source in piece.sources for name in fields_of(source))]
    words = (np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}").ravel() for array in arrays)
    return piece.sources, piece.core, tuple(_digest(each) for each in words)


@kernel
def _digest(words: np.ndarray) -> int:
    digest = np.uint64(len(words))
    for position in range(len(words)):
        mixed = (np.uint64(words[position]) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)) * np.uint64(
            0xBF58476D1CE4E5B9
        )
        digest += (mixed ^ mixed >> np.uint64(31)) * (mixed | np.uint64(1))
    return int(digest)
