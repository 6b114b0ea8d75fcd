"""The options that the commands on episodes share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Data = Annotated[Path, Option(metavar="DIR", help="A folder of blocks, as fewpoint prepare writes it.")]
DatasetName = Annotated[
    str | None, Option(metavar="NAME", help="s3dis, scannet or scans; read from the folder by default.")
]
Method = Annotated[str, Option(metavar="NAME", help="Any of fewpoint's methods, or module:factory for your own.")]
Ways = Annotated[int, Option(min=1, metavar="N", help="Classes in an episode.")]
Shots = Annotated[int, Option(min=1, metavar="K", help="Support blocks for each class.")]
Fold = Annotated[int, Option(min=0, metavar="F", help="The fold whose classes are tested.")]
Protocol = Annotated[str, Option(metavar="NAME", help="fair, published or dense.")]
Episodes = Annotated[int | None, Option(min=1, metavar="E", help="For each combination of classes; 100 by default.")]
Wiring = Annotated[str | None, Option(metavar="NAME", help="A trained head's: paper, or the leaky released.")]
NoCache = Annotated[bool, Option("--no-cache", help="Encode every block afresh.")]
CacheSize = Annotated[int, Option("--cache-mb", min=0, metavar="MB", help="The most memory for kept features.")]
