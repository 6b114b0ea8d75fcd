"""Pictures of labelled clouds, drawn without a screen."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fewpoint.errors import FileError
from fewpoint.io import files
from fewpoint.labels.classes import NO_CLASS_COLOUR, class_colours, title_of

MOST_POINTS = 1_500_000
_PIXELS = 900  # along a panel's longer side
_AZIMUTH, _ELEVATION = np.radians(25), np.radians(40)  # of the view
_FRAMED_PERCENTILES = (0.02, 99.98)  # so that a few strays do not shrink the rest
_DOT_PIXELS = (2, 16)  # the least and the greatest side of a point
_MOST_DEPTH_STEP = 60  # in pixels; a larger one darkens no further
_DARKEST, _SHADE_RANGE = 0.45, 0.55
_CUTAWAY_HEIGHT = 0.6  # as a share of the scan's
_LEGEND_COLUMNS = 6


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


def save_figure(path: Path, figure: Figure, overwrite: bool) -> None:
    with files.writing(path, overwrite) as stream:
        figure.savefig(stream, format="png", dpi=150, metadata={"Software": "fewpoint"})


def cutaway(panel: Panel) -> Panel:
    """The lower part of a scan, which a ceiling or a canopy hides from above."""
    low, high = np.percentile(panel.xyz[:, 2], [1, 99])
    kept = panel.xyz[:, 2] <= low + _CUTAWAY_HEIGHT * (high - low)
    return Panel("with the top cut away", panel.xyz[kept], panel.labels[kept])


def draw(path: Path, panels: Sequence[Panel], names: Mapping[int, str], overwrite: bool, columns: int = 2) -> None:
    """Write a PNG of panels in rows, over one legend. Codes that `names` lacks are grey."""
    colours = class_colours(names)
    images = [_render(panel, colours) for panel in panels]
    rows = math.ceil(len(panels) / columns)
    aspect = max(image.shape[0] / image.shape[1] for image in images)
    figure = Figure(_figure_inches(rows, columns, aspect, len(names) + 1), layout="constrained")
    for number, (panel, image) in enumerate(zip(panels, images, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(image)
        axes.set_axis_off()
        axes.set_title(panel.title, parse_math=False)
    entries = {f" {title_of(code, names)}": colours[code] for code in names}
    if not all(np.isin(panel.labels, list(names)).all() for panel in panels):
        entries[" no class"] = NO_CLASS_COLOUR
    handles = [Patch(color=colour) for colour in entries.values()]
    legend = figure.legend(handles, list(entries), loc="outside lower center", ncols=_LEGEND_COLUMNS, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    save_figure(path, figure, overwrite)


def _figure_inches(rows: int, columns: int, aspect: float, n_legend_entries: int) -> tuple[float, float]:
    panel_width = min(6, 13 / columns)
    panel_height = panel_width * min(aspect, 1.2) + 0.4  # with its title
    legend_rows = math.ceil(n_legend_entries / _LEGEND_COLUMNS)
    return panel_width * columns, rows * panel_height + 0.25 * legend_rows + 0.2


def _render(panel: Panel, colours: Mapping[int, str]) -> np.ndarray:
    """An oblique view, as rows x columns x 3 colours from 0 to 1."""
    screen, depth = _project(panel.xyz, panel.elevation)
    low, high = np.percentile(screen, _FRAMED_PERCENTILES, axis=1)[..., None]
    pixel = (high - low).max() / _PIXELS or 1
    dot = int(np.clip(2 * _PIXELS / np.sqrt(len(depth)), *_DOT_PIXELS))
    depth = depth / pixel

    is_framed = ((screen >= low) & (screen <= high)).all(axis=0)
    far_to_near = np.argsort(-depth)
    far_to_near = far_to_near[is_framed[far_to_near]]
    rows, columns = ((screen[:, far_to_near] - low) / pixel).astype(int)
    # Each pixel shows the nearest point that covers it, as a place in `far_to_near`; or -1, the background.
    shown = np.full(((high - low)[:, 0] / pixel).astype(int) + dot + 1, -1)
    for down, across in np.ndindex(dot, dot):
        np.maximum.at(shown, (rows + down, columns + across), np.arange(len(far_to_near)))

    codes, which = np.unique(panel.labels[far_to_near], return_inverse=True)
    palette = np.array([*(to_rgb(colours.get(code, NO_CLASS_COLOUR)) for code in codes.tolist()), to_rgb("white")])
    depths = np.append(depth[far_to_near], 1e9)[shown]
    shade = np.where(shown < 0, 1, _eye_dome_lighting(depths, dot))
    return palette[np.append(which, -1)[shown]] * shade[..., None]


def _project(xyz: np.ndarray, elevation: float) -> tuple[np.ndarray, np.ndarray]:
    """Each point's place on the screen, as 2 x n down and right, and its depth behind the screen."""
    x, y, z = (xyz - np.median(xyz, axis=0)).T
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
