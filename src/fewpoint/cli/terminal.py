"""Results go to standard output; progress and messages to standard error."""

import json
import logging
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from fewpoint._utils import progress
from fewpoint.errors import FewpointWarning

_LOG_SECONDS = 10  # between lines of progress, where there is no terminal


def printable(text: object) -> str:
    """Users' text with its control characters spelled out, so it stays one line and cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def say(message: object) -> None:
    """Print a message to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def show(line: object = "") -> None:
    """Print a line of the result to standard output."""
    print(printable(line), flush=True)


def show_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Lines with the first column to the left and the rest to the right."""
    cells = [[_formatted(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells]


def _formatted(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.1f}"
    return printable(value)


def show_table(rows: Iterable[Sequence[object]]) -> None:
    print("\n".join(table(rows)), flush=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show progress, and each different warning once."""
    said: set[str] = set()

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(f"note: {message}")

    logging.getLogger("laspy").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(), progress.listening(_Display().task):
        warnings.simplefilter("always", FewpointWarning)
        warnings.showwarning = show_warning
        yield


@cache
def announce_compiling() -> None:
    """Say so if Numba starts to compile, which it does only for kernels that are not on disk yet."""
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                say("Compiling kernels that this job is the first to need. Where possible, they are kept for later.")

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Announcer())


class _Display:
    """Shows the outermost task: as a bar on a terminal, and as a line now and then in a log."""

    busy = False

    @contextmanager
    def task(self, title: str, total: float | None) -> Iterator[progress.Advance]:
        if self.busy:
            yield lambda amount: None
            return
        self.busy = True
        try:
            display = _bar if sys.stderr.isatty() else _log
            with display(printable(title), total) as advance:
                yield advance
        finally:
            self.busy = False


@contextmanager
def _bar(title: str, total: float | None) -> Iterator[progress.Advance]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _log(title: str, total: float | None) -> Iterator[progress.Advance]:
    done = 0.0
    last_said = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, last_said
        done += amount
        if time.monotonic() - last_said > _LOG_SECONDS:
            last_said = time.monotonic()
            say(f"{title}: {done / total:.0%}" if total else f"{title}: {done:,.0f}")

    yield advance
