"""The one thread pool. Kernels release the GIL, and BLAS is held to one thread so that no two pools compete."""

import ctypes
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from fewpoint.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_M_ARENA_MAX = -8  # see mallopt(3)
_SPAN = 1 << 16  # points whose arrays stay in the cache
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_threads: ContextVar[int] = ContextVar("threads", default=_CORES)


class SharedLimit:
    """A setting of the whole process, held for as long as anyone is inside. `impose` returns what lifts it."""

    def __init__(self, impose: Callable[[], Callable[[], None]]) -> None:
        self._impose = impose
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._lift = self._impose()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._lift()


_controller = cache(ThreadpoolController)


def _limit_blas() -> Callable[[], None]:
    """threadpoolctl ignores all threads but the one that last set a limit, until a `with` block ends in that one.

    This limit may be lifted by any thread, so each change is followed by an empty block.
    """

    def hand_over() -> None:
        with _controller().limit():
            pass

    def lift() -> None:
        limiter.restore_original_limits()
        hand_over()

    limiter = _controller().limit(limits=1, user_api="blas")
    hand_over()
    return lift


_serial_blas = SharedLimit(_limit_blas)


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    # Work that is already on the pool runs its own parts in place, so it can never wait for a free thread.
    return ThreadPoolExecutor(count, "fewpoint", initializer=_threads.set, initargs=(1,))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _reuse_freed_memory() -> None:
    """Freeing one large block makes glibc reuse smaller ones, where it would map fresh pages for each.

    See M_MMAP_THRESHOLD in mallopt(3). Page faults otherwise take a third of the time, and threads queue for them.
    """
    np.empty(31 << 20, np.uint8)


def share_one_heap() -> None:
    """For a server, whose work moves from thread to thread: glibc would keep each thread's freed memory apart."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def thread_count() -> int:
    """The number of threads that work started from here may use."""
    return _threads.get()


@contextmanager
def threads(count: int | None = None) -> Iterator[None]:
    """Run the enclosed work on `count` threads; None keeps the present number, at first one a core."""
    if count is not None and count < 1:
        raise InputError(f"threads must be 1 or more, not {count}")
    _reuse_freed_memory()
    token = _threads.set(count or _threads.get())
    try:
        with _serial_blas:
            yield
    finally:
        _threads.reset(token)


def imap(function: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None) -> Iterator[Result]:
    """Like `map`, on the pool, in order, and only a few items ahead of the consumer."""
    count = thread_count()
    with _serial_blas:
        if count == 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(_pool(count).submit(function, item))
                if len(pending) > (ahead or 2 * count):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])  # so that none outlives a failure's clean-up


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """Run unlike jobs at the same time, and return their results in order."""
    return each(lambda job: job(), jobs)


def spans(count: int, size: int) -> list[slice]:
    """Slices of `size` that cover `count` items. They do not depend on the threads, so neither do the results."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def by_span(work: Callable[[slice], Result], count: int) -> list[Result]:
    """Run `work` on slices of `count` points that are small enough for NumPy to stay in the cache."""
    return each(work, spans(count, _SPAN))


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`imap` as a list, for work that is all at hand. This thread works too, which saves waking another."""
    queue = deque(enumerate(items))
    helpers = thread_count() - 1
    results: list[Any] = [None] * len(queue)
    if len(queue) <= 1:  # its own parts may still use the pool
        return [function(item) for _, item in queue]

    def drain() -> None:
        try:
            while True:
                try:
                    position, item = queue.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            queue.clear()  # after a failure, the other threads stop too

    with threads(1):
        helping = [_pool(helpers + 1).submit(drain) for _ in range(min(helpers, len(queue) - 1))]
        drain()
        for future in helping:
            if not future.cancel():
                future.result()
    return results
