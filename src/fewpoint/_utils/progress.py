"""Long work reports its progress here. Whoever has a screen may listen; by default nobody does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]


def nothing(*_: object) -> AbstractContextManager[Advance]:
    """The listener that shows nothing."""
    return nullcontext(lambda amount: None)


_listener: ContextVar[Listener] = ContextVar("listener", default=nothing)


def task(title: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A piece of work of size `total`. Call what it yields with each amount done."""
    return _listener.get()(title, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the enclosed work's tasks to a listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
