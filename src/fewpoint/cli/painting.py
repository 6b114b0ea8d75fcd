"""The command that opens the labeller."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewpoint.cli import options, terminal


def label(
    scans: Annotated[
        list[Path], Argument(metavar="SCANS", help="Files, folders or patterns, which are never changed.")
    ],
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="FOLDER", help="For strokes and exports; beside the scans by default."),
    ] = None,
    model_file: Annotated[Path | None, Option("--model", metavar="FILE", help="Start from this model.")] = None,
    examples: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Start from a model learned from these files. Repeatable.")
    ] = None,
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    no_noise: options.NoNoise = False,
    up: options.Up = None,
    unit: options.Unit = None,
    ignore: options.Ignore = None,
    port: Annotated[
        int,
        Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port to serve the page on; by default that of the last run.",
            show_default=False,
        ),
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Print the page's address, and do not open it.")] = False,
) -> None:
    """Paint and correct a scan or a survey in the browser."""
    from fewpoint._utils import extras, parallel

    extras.require("label", "the labeller")
    import threading
    import webbrowser

    from fewpoint.labeller.opening import Opening
    from fewpoint.labeller.server import Server
    from fewpoint.labeller.workbench import Workbench, warm_up
    from fewpoint.pipeline.painting.folder import CACHE, Choices

    terminal.announce_compiling()
    parallel.share_one_heap()
    choices = Choices(
        field=field,
        unlabelled=options.parse_codes(unlabelled),
        unit=options.parse_unit(unit),
        ignore=options.parse_names(ignore),
        up=up,
        noise=not no_noise,
    )
    opening = Opening(scans, out, choices, model_file, examples or [])
    server = Server(port, opening.folder / CACHE / "port")
    with opening.project() as project:
        workbench = Workbench(project)
        terminal.say(f"Strokes and exports go to {project.folder}. Stop with Ctrl+C.")
        terminal.show(server.address)
        threading.Thread(target=warm_up, daemon=True).start()
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
        server.run(workbench)
