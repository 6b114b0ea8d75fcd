"""Keeping results within a budget."""

import threading
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class Cache:
    """An LRU cache for any number of threads, whose entries' sizes add up to at most `budget`."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._entries: LRUCache[Hashable, tuple[int, Any]] = LRUCache(budget, getsizeof=itemgetter(0))
        self._lock = threading.Lock()

    def get(self, key: Hashable, size: int, compute: Callable[[], Value]) -> Value:
        """The value under `key`, computed if it is not held. One larger than the whole budget is not kept."""
        if size > self.budget:
            return compute()
        with self._lock:
            if key in self._entries:
                return self._entries[key][1]
            # Room is made first, so that the old and the new are never held together.
            while self._entries.currsize + size > self.budget:
                self._entries.popitem()
        value = compute()
        self.put(key, size, value)
        return value

    def put(self, key: Hashable, size: int, value: object) -> None:
        if size <= self.budget:
            with self._lock:
                self._entries[key] = size, value

    def held(self, key: Hashable) -> Any:
        """The value under `key`, or None."""
        with self._lock:
            return self._entries.get(key, (0, None))[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Cache, (self.budget,)  # a copy starts empty
