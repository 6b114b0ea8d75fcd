"""The command line: parse, call, print. Commands import what they need when they run, so `--help` is instant."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from fewpoint.cli import demo, inspection, painting, research, segment, terminal
from fewpoint.cli.sections import SectionedCommand
from fewpoint.errors import FewpointError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fewpoint {version('fewpoint')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Label a few spots of a point cloud, and get all of it labelled. Start with: fewpoint demo"""


for _command in (
    demo.demo,
    painting.label,
    segment.segment,
    segment.fit,
    inspection.score,
    inspection.info,
    research.prepare,
    research.benchmark,
    research.audit,
    research.train,
    research.reproduce,
):
    app.command(cls=SectionedCommand)(_command)


def _skip_last_collection() -> None:
    """Searching for garbage as the process ends only takes time. But Triton, under PyTorch, would report leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    # As an exception, a request to stop lets half-written files be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Importing Numba makes a great many objects and no garbage. Searching them often slows a short run.
    gc.set_threshold(500_000)
    atexit.register(_skip_last_collection)
    try:
        with terminal.reporting():
            app(prog_name="fewpoint")
    except FewpointError as error:
        terminal.say(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        terminal.say("error: this machine has too little memory for that job")
        sys.exit(1)
