"""The command that shows the whole job on a synthetic street."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from fewpoint.cli import options, tables, terminal
from fewpoint.cli.terminal import say, show, show_json
from fewpoint.errors import blaming

_DABS_A_CLASS = 5


def demo(
    out: Annotated[Path, Option("-o", "--out", metavar="FOLDER", help="Where to write.")] = Path("fewpoint-demo"),
    method: options.Method = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Make a synthetic street to practise on, and label it."""
    import numpy as np

    from fewpoint.cloud import LABELS
    from fewpoint.demo import NAMES, dabs, scene
    from fewpoint.io import files, formats, pictures
    from fewpoint.labels.legend import Legend
    from fewpoint.labels.policy import LabelPolicy
    from fewpoint.methods.registry import DEFAULT_METHOD, Recipe
    from fewpoint.pipeline import learning, scoring, segmenting, summaries
    from fewpoint.pipeline.rules import Options

    terminal.announce_compiling()
    recipe = Recipe(method=method or DEFAULT_METHOD, seed=seed)
    paths = {name: out / f"{name}.laz" for name in ("scan", "truth", "labelled")} | {"picture": out / "labelled.png"}
    tiles = out / "tiles"
    west, east = tiles / "west.laz", tiles / "east.laz"
    with blaming(out):
        tiles.mkdir(parents=True, exist_ok=True)
    for path in (*paths.values(), west, east):
        files.check_writable(path, overwrite)

    cloud, truth = scene(seed)
    raw = cloud.with_labels(np.zeros_like(truth))
    is_west = cloud.xyz[:, 0] < np.median(cloud.xyz[:, 0])
    formats.write(west, raw.select(is_west), overwrite=overwrite)
    formats.write(east, raw.select(~is_west), overwrite=overwrite)

    cloud.class_names = NAMES
    spots = dabs(cloud.xyz, truth, _DABS_A_CLASS, seed)
    say(f"Made a synthetic street of {len(cloud):,} points, and labelled five spots of each class.")
    formats.write(paths["scan"], cloud.with_labels(spots), overwrite=overwrite)
    formats.write(paths["truth"], cloud.with_labels(truth), overwrite=overwrite)

    model = learning.Examples(recipe, learning.Sources(examples=[paths["scan"]])).fit(out)
    segmenting.segment_files(
        [paths["scan"]], [paths["labelled"]], model, Options(), overwrite=overwrite, announce=tables.say_classes
    )

    before = pictures.Panel("a few labelled spots (synthetic scene)", cloud.xyz, spots)
    after = pictures.Panel("result", *summaries.thinned([paths["labelled"]], LABELS, 1, Legend()))
    pictures.draw(paths["picture"], [before, after], NAMES, overwrite)
    miou = scoring.score(paths["labelled"], paths["truth"], LABELS, LabelPolicy())["miou"]
    if as_json:
        show_json(
            {"synthetic": True, "miou": miou, "tiles": str(tiles)} | {name: str(path) for name, path in paths.items()}
        )
    else:
        show(f"Mean IoU on this synthetic scene: {miou:.1f}%. Real scans are harder.")
        show(f"Wrote {paths['labelled']} and {paths['picture']}. To paint the street's raw tiles yourself:")
        show(f"  fewpoint label {shlex.quote(str(tiles))}")
