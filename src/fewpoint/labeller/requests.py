"""What the page may ask for. msgspec refuses anything else, and anything that is too long."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fewpoint.pipeline.painting import edits

NOISE = -2  # stands for the strays in a list of classes, as -1 does for the points that have none

Real = Annotated[float, Meta(ge=-1e15, le=1e15)]
Length = Annotated[float, Meta(gt=0, le=1e15)]
Pixel = Annotated[float, Meta(ge=-8192, le=16384)]
Pixels = Annotated[int, Meta(ge=1, le=8192)]
Vector = tuple[Real, Real, Real]
Blocks = Annotated[list[tuple[Annotated[int, Meta(ge=0)], Annotated[int, Meta(ge=0, le=15)]]], Meta(max_length=200_000)]
Classes = Annotated[list[Annotated[int, Meta(ge=NOISE, lt=2**31)]], Meta(max_length=300)]


class Section(msgspec.Struct, frozen=True, rename="camel"):
    """An upright slab."""

    middle: tuple[Real, Real]
    along: tuple[Real, Real]  # of length 1
    half_length: Length
    half_width: Length


class View(msgspec.Struct, frozen=True, rename="camel"):
    """What the user saw. Positions are the page's: see `display.Layout`."""

    layout: str
    target: Vector
    axes: tuple[Vector, Vector, Vector]  # right, up and ahead
    distance: Length  # from the eye to the target
    focal: Length  # pixels that a length covers when it is as far away as it is long
    is_parallel: bool
    width: Pixels
    height: Pixels
    floor: Real
    ceiling: Real
    section: Section | None
    hidden: Classes
    blocks: Blocks  # the squares that were drawn, each with its level


class Gesture(msgspec.Struct, frozen=True, tag_field="action", tag="gesture"):
    id: Annotated[str, Meta(min_length=1, max_length=100)]
    tool: Literal["brush", "eraser", "lasso", "segment", "object"]
    view: View
    path: Annotated[list[tuple[Pixel, Pixel]], Meta(min_length=1, max_length=10_000)]
    radius: Annotated[float, Meta(ge=1, le=200)] = 1
    number: int = -1  # of the class to give
    teaches: bool = True
    through: bool = False  # whether a lasso also takes what is out of sight
    only: Classes | None = None  # the classes that may be painted over


class NewClass(msgspec.Struct, frozen=True, tag_field="action", tag="add"):
    id: Annotated[str, Meta(min_length=1, max_length=100)]
    name: str
    code: int | None = None


class Export(msgspec.Struct, frozen=True):
    what: Literal["labelled", "examples", "model"]
    revision: int  # that the page shows


Request = Gesture | NewClass | edits.Change | edits.Merge | edits.Clear | edits.Delete | edits.Undo | edits.Redo
