"""Pictures of labelled clouds, drawn without a screen."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fewpoint.errors import FileError
from fewpoint.io import files
from fewpoint.labels.classes import class_colour

MOST_POINTS = 1_500_000
_PIXELS = 900
_GREY = "#c8c8c8"
_TURN, _TILT = np.radians(25), np.radians(40)


class Panel(NamedTuple):
    title: str
    xyz: np.ndarray
    labels: np.ndarray


def check_picture(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".png":
        raise FileError(path, "a picture's name must end in .png")
    files.check_writable(path, overwrite)


def save_figure(path: Path, figure: Figure, overwrite: bool) -> None:
    with files.writing(path, overwrite) as stream:
        figure.savefig(stream, format="png", dpi=150, metadata={"Software": "fewpoint"})


def cutaway(panel: Panel) -> Panel:
    """The lower part of a scan, which a ceiling or a canopy hides from above."""
    low, high = np.percentile(panel.xyz[:, 2], [1, 99])
    kept = panel.xyz[:, 2] <= low + 0.6 * (high - low)
    return Panel("with the top cut away", panel.xyz[kept], panel.labels[kept])


def draw(path: Path, panels: Sequence[Panel], names: Mapping[int, str], overwrite: bool, columns: int = 2) -> None:
    """Panels in rows, over one legend. Codes that `names` lacks are grey."""
    colours = {code: class_colour(position) for position, code in enumerate(names)}
    images = [_render(panel, colours) for panel in panels]
    rows, width = -(-len(panels) // columns), min(6, 13 / columns)
    aspect = max(image.shape[0] / image.shape[1] for image in images)
    legend_rows = -(-(len(names) + 1) // 6)
    figure = Figure(
        (width * columns, rows * (width * min(aspect, 1.2) + 0.4) + 0.25 * legend_rows + 0.2), layout="constrained"
    )
    for number, (panel, image) in enumerate(zip(panels, images, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(image)
        axes.set_axis_off()
        axes.set_title(panel.title, parse_math=False)
    entries = {f" {name}": colours[code] for code, name in names.items()}
    if not all(np.isin(panel.labels, list(names)).all() for panel in panels):
        entries[" no class"] = _GREY
    handles = [Patch(color=colour) for colour in entries.values()]
    legend = figure.legend(handles, list(entries), loc="outside lower center", ncols=6, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    save_figure(path, figure, overwrite)


def _render(panel: Panel, colours: Mapping[int, str]) -> np.ndarray:
    """An oblique view, with each pixel darkened where its neighbours are nearer, so that shape shows."""
    x, y, z = (panel.xyz - np.median(panel.xyz, axis=0)).T
    right, ahead = x * np.cos(_TURN) - y * np.sin(_TURN), x * np.sin(_TURN) + y * np.cos(_TURN)
    screen = np.stack([-ahead * np.sin(_TILT) - z * np.cos(_TILT), right])
    low, high = np.percentile(screen, [0.02, 99.98], axis=1)[..., None]
    step = (high - low).max() / _PIXELS or 1
    size = int(np.clip(2 * _PIXELS / np.sqrt(len(x)), 2, 16))
    depth = (ahead * np.cos(_TILT) - z * np.sin(_TILT)) / step
    order = np.argsort(-depth)
    order = order[((screen >= low) & (screen <= high)).all(axis=0)[order]]
    rows, columns = ((screen[:, order] - low) / step).astype(int)
    shown = np.full(((high - low)[:, 0] / step).astype(int) + size + 1, -1)
    for down, across in np.ndindex(size, size):
        np.maximum.at(shown, (rows + down, columns + across), np.arange(len(order)))
    depths = np.append(depth[order], 1e9)[shown]
    behind = sum(np.clip(depths - np.roll(depths, shift, axis), 0, 60) for axis in (0, 1) for shift in (-size, size))
    codes, which = np.unique(panel.labels[order], return_inverse=True)
    table = np.array([*(to_rgb(colours.get(code, _GREY)) for code in codes.tolist()), (1, 1, 1)])
    shade = np.where(shown < 0, 1, 0.45 + 0.55 * np.exp(-behind / (12 * size)))
    return table[np.append(which, -1)[shown]] * shade[..., None]
