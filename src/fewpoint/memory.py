"""Keeping results within a budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Memory:
    """Holds results whose sizes add up to at most `budget`. What was used longest ago goes first."""

    def __init__(self, budget: int) -> None:
        self.budget, self._used = budget, 0
        self._entries: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def recall(self, key: Hashable, size: int, compute: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][1]
            # Room is made first, so that the old and the new are never held together.
            while self._entries and self._used + size > self.budget:
                self._used -= self._entries.popitem(last=False)[1][0]
        value = compute()
        with self._lock:
            if key not in self._entries and self._used + size <= self.budget:
                self._entries[key], self._used = (size, value), self._used + size
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._used = 0

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Memory, (self.budget,)  # a copy starts empty
