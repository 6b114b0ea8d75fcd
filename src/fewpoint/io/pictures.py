"""Pictures of labelled clouds, drawn without a screen."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from fewpoint._utils import parallel
from fewpoint.errors import FileError
from fewpoint.io import files
from fewpoint.labels.classes import NO_CLASS_COLOUR, class_colours, title_of
from fewpoint.ops.simd import kernel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_POINTS = 1_500_000
_PIXELS = 900  # along a panel's longer side
_AZIMUTH, _ELEVATION = np.radians(25), np.radians(40)  # of the view
_FRAMED_PERCENTILES = (0.02, 99.98)  # so that a few strays do not shrink the rest
_DOT_PIXELS = (2, 16)  # the least and the greatest side of a point
_MOST_DEPTH_STEP = 60  # in pixels; a larger one darkens no further
_DARKEST, _SHADE_RANGE = 0.45, 0.55
_CUTAWAY_HEIGHT = 0.6  # as a share of the scan's
_FRAMING_POINTS = 200_000  # are enough to find the frame
_WIDEST_PICTURE = 1950
_TITLE_SIZE, _LEGEND_SIZE, _LINE, _MARGIN = 24, 20, 40, 16  # in pixels
_BACKGROUND_DEPTH = 1e9


class Panel(NamedTuple):
    """One view in a picture: n x 3 points, and a code for each."""

    title: str
    xyz: np.ndarray
    labels: np.ndarray
    elevation: float = _ELEVATION


def check_picture(path: Path, overwrite: bool) -> None:
    """Refuse a path that a picture cannot be written to, before the work that it would show is done."""
    if path.suffix.lower() != ".png":
        raise FileError(path, "a picture's name must end in .png")
    files.check_writable(path, overwrite)


def save_figure(path: Path, figure: "Figure", overwrite: bool) -> None:
    with files.writing(path, overwrite) as stream:
        figure.savefig(stream, format="png", dpi=150, metadata={"Software": "fewpoint"})


def cutaway(panel: Panel) -> Panel:
    """The lower part of a scan, which a ceiling or a canopy hides from above."""
    low, high = np.percentile(panel.xyz[:: len(panel.xyz) // _FRAMING_POINTS + 1, 2], [1, 99])
    kept = panel.xyz[:, 2] <= low + _CUTAWAY_HEIGHT * (high - low)
    return Panel("with the top cut away", panel.xyz.compress(kept, axis=0), panel.labels[kept])


def draw(path: Path, panels: Sequence[Panel], names: Mapping[int, str], overwrite: bool, columns: int = 2) -> None:
    """Write a PNG of panels in rows, over one legend. Codes that `names` lacks are grey."""
    colours = class_colours(names)
    width = min(_PIXELS, _WIDEST_PICTURE // columns)
    images = parallel.each(lambda panel: _render(panel, colours, width - _MARGIN), panels)
    height = _LINE + max(image.height for image in images) + _MARGIN
    entries = {title_of(code, names): colours[code] for code in names}
    if not all(np.isin(panel.labels, list(names)).all() for panel in panels):
        entries["no class"] = NO_CLASS_COLOUR
    legend = _legend(entries, columns * width)

    picture = Image.new("RGB", (columns * width, math.ceil(len(panels) / columns) * height + legend.height), "white")
    pen = ImageDraw.Draw(picture)
    for number, (panel, image) in enumerate(zip(panels, images, strict=True)):
        row, column = divmod(number, columns)
        middle, top = column * width + width // 2, row * height
        title = " ".join(panel.title.split())
        pen.text((middle, top + _LINE // 2), title, "black", _font_to_fit(title, width - _MARGIN), anchor="mm")
        picture.paste(image, (middle - image.width // 2, top + (_LINE + height - image.height) // 2))
    picture.paste(legend, (0, picture.height - legend.height))
    with files.writing(path, overwrite) as stream:
        picture.save(stream, "png", compress_level=3)


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has more alphabets than Pillow's. Importing Matplotlib would take longer than drawing."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf", size)


def _font_to_fit(title: str, width: int) -> ImageFont.FreeTypeFont:
    length = _font(_TITLE_SIZE).getlength(title)
    return _font(max(int(_TITLE_SIZE * width / max(length, width)), 1))


def _legend(entries: Mapping[str, str], width: int) -> Image.Image:
    """Each name beside a patch of its colour, in as many columns as fit."""
    font = _font(_LEGEND_SIZE)
    names = [" ".join(name.split()) for name in entries]
    entry_width = min(2 * _LINE + int(max(map(font.getlength, names))), width)
    columns = min(width // entry_width, len(names))
    legend = Image.new("RGB", (width, math.ceil(len(names) / columns) * _LINE + _MARGIN), "white")
    pen = ImageDraw.Draw(legend)
    for number, (name, colour) in enumerate(zip(names, entries.values(), strict=True)):
        row, column = divmod(number, columns)
        left, middle = (width - columns * entry_width) // 2 + column * entry_width, row * _LINE + _LINE // 2
        pen.rectangle((left + _MARGIN, middle - _LEGEND_SIZE // 2, left + _LINE, middle + _LEGEND_SIZE // 2), colour)
        pen.text((left + _LINE + _MARGIN // 2, middle), name, "black", font, anchor="lm")
    return legend


def _render(panel: Panel, colours: Mapping[int, str], side: int) -> Image.Image:
    """An oblique view, whose longer side has about that many pixels."""
    screen, depth = _project(panel.xyz, panel.elevation)
    sample = screen[:, :: len(depth) // _FRAMING_POINTS + 1]
    low, high = np.percentile(sample, _FRAMED_PERCENTILES, axis=1)[..., None]
    dot = int(np.clip(np.ceil(2 * side / np.sqrt(len(depth))), *_DOT_PIXELS))
    pixel = (high - low).max() / (side - dot - 1) or 1

    shape = ((high - low)[:, 0] / pixel).astype(int) + dot + 1
    depths = np.full(shape, _BACKGROUND_DEPTH, np.float32)
    shown = np.full(shape, -1, np.int32)
    _show_nearest((screen - low) / pixel, depth / pixel, dot, depths, shown)

    is_point = shown >= 0
    codes, which = np.unique(panel.labels[shown[is_point]], return_inverse=True)
    palette = np.array([ImageColor.getrgb(colours.get(code, NO_CLASS_COLOUR)) for code in codes.tolist()], np.float32)
    image = np.full((*shape, 3), 255, np.uint8)
    image[is_point] = palette.reshape(-1, 3)[which] * _eye_dome_lighting(depths, dot)[is_point][:, None]
    return Image.fromarray(image)


@kernel
def _show_nearest(screen: np.ndarray, depth: np.ndarray, dot: int, depths: np.ndarray, shown: np.ndarray) -> None:
    """Give each pixel the nearest point that covers it, and that point's depth."""
    for point in range(len(depth)):
        down, across = screen[0, point], screen[1, point]
        if 0 <= down < shown.shape[0] - dot and 0 <= across < shown.shape[1] - dot:
            for row in range(int(down), int(down) + dot):
                for column in range(int(across), int(across) + dot):
                    if depth[point] < depths[row, column]:
                        depths[row, column] = depth[point]
                        shown[row, column] = point


def _project(xyz: np.ndarray, elevation: float) -> tuple[np.ndarray, np.ndarray]:
    """Each point's place on the screen, as 2 x n down and right, and its depth behind the screen."""
    x, y, z = (xyz - np.median(xyz[:: len(xyz) // 1000 + 1], axis=0)).T
    right = x * np.cos(_AZIMUTH) - y * np.sin(_AZIMUTH)
    ahead = x * np.sin(_AZIMUTH) + y * np.cos(_AZIMUTH)
    down = -ahead * np.sin(elevation) - z * np.cos(elevation)
    depth = ahead * np.cos(elevation) - z * np.sin(elevation)
    return np.stack([down, right]), depth


def _eye_dome_lighting(depths: np.ndarray, reach: int) -> np.ndarray:
    """Each pixel's brightness, which falls where its neighbours are nearer, so that shape shows."""
    behind = np.zeros_like(depths)
    for axis in (0, 1):
        for shift in (-reach, reach):
            behind += np.clip(depths - np.roll(depths, shift, axis), 0, _MOST_DEPTH_STEP)
    return _DARKEST + _SHADE_RANGE * np.exp(-behind / (12 * reach))
