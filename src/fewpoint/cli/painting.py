"""The command that opens the labeller."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewpoint.cli import options, terminal


def label(
    scan: Annotated[Path, Argument(metavar="SCAN", help="The scan to label. It is never changed.")],
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="FOLDER", help="For strokes and exports; SCAN-labels by default.")
    ] = None,
    field: options.ChosenField = None,
    unlabelled: options.Unlabelled = None,
    no_noise: options.NoNoise = False,
    up: options.Up = None,
    unit: options.Unit = None,
    ignore: options.Ignore = None,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="Any free one by default.", show_default=False)
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Paint a few spots in the browser, and watch the scan label itself."""
    from fewpoint._utils import extras

    extras.require("label", "the labeller")
    import threading
    import webbrowser

    from fewpoint.labeller.project import Project
    from fewpoint.labeller.server import Server
    from fewpoint.methods.registry import Recipe

    terminal.announce_compiling()
    server = Server(port)
    recipe = Recipe(ignore=options.parse_names(ignore), up=up or "z", noise=not no_noise)
    folder = out or Path(f"{scan.stem}-labels")
    project = Project(scan, folder, field, options.parse_codes(unlabelled), recipe, options.parse_unit(unit))
    terminal.say(f"Strokes and exports go to {project.folder}. Stop with Ctrl+C.")
    terminal.show(server.address)
    if not no_browser:
        threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
    server.run(project)
