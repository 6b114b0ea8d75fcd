"""The options that the commands on episodes share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewpoint.cli.sections import Section

Data = Annotated[Path, Option(metavar="DIR", help="A folder of blocks, as fewpoint prepare writes it.")]
DatasetName = Annotated[
    str | None, Option(metavar="NAME", help="s3dis or scannet, for blocks that fewpoint prepare did not write.")
]
Method = Annotated[str, Option(metavar="NAME", help="Any of fewpoint's methods, or module:factory for your own.")]
Ways = Annotated[int, Option(min=1, metavar="N", help="Classes in an episode.", rich_help_panel=Section.EPISODES)]
Shots = Annotated[
    int, Option(min=1, metavar="K", help="Support blocks for each class.", rich_help_panel=Section.EPISODES)
]
Fold = Annotated[int, Option(min=0, metavar="F", help="The fold whose classes are tested.")]
Protocol = Annotated[str, Option(metavar="NAME", help="fair, published or dense.")]
Episodes = Annotated[
    int | None,
    Option(
        min=1,
        metavar="E",
        help="Episodes for each combination of classes; 100 by default.",
        rich_help_panel=Section.EPISODES,
    ),
]
Wiring = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="How a trained head treats queries: paper (each alone) or released (mixed, which leaks).",
        rich_help_panel=Section.METHOD,
    ),
]
NoCache = Annotated[bool, Option("--no-cache", help="Encode every block afresh.", rich_help_panel=Section.LARGE_JOBS)]
CacheSize = Annotated[
    int,
    Option(
        "--cache-mb", min=0, metavar="MB", help="The most memory for kept features.", rich_help_panel=Section.LARGE_JOBS
    ),
]
