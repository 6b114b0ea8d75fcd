"""The plan of a whole job, of a bounded size however many files it has; and the places in it that are most in doubt."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint.pipeline.report.sketch import PIXEL, merged
from fewpoint.pipeline.store import Footprint

_PIXELS = 900  # along the plan's longer side, at most
_SPACINGS_A_PIXEL = 1.6  # at least, so that the plan has few holes
_STRAY_MARGIN = 0.1  # of a scan's width. Strays beyond it are not drawn.
_LEAST_COVER = 0.03  # scans that cover less of their common box are moved together
_COVER_CELLS = 64
_GUTTER = 0.06  # between scans that were moved, of a typical one's width
_PLACES, _PLACES_ACROSS = 10, 36  # a place is that part of the plan's width
_LEAST_DOUBT = 0.1


class Layout(NamedTuple):
    """Where each scan is drawn."""

    boxes: dict[int, list[float]]  # in its working positions, by its number
    shifts: dict[int, np.ndarray]  # from those to the plan's, which start at 0
    size: np.ndarray
    pixel: float
    is_rearranged: bool

    @classmethod
    def of(cls, groups: Sequence[Mapping[int, Footprint]], spacing: float, in_one_system: bool) -> "Layout":
        """Groups of scans lie as they do in the world, unless they overlap or are far apart."""
        boxes = {number: _box_to_draw(footprint) for group in groups for number, footprint in group.items()}
        corners = [np.reshape([boxes[number] for number in group], (-1, 2)) for group in groups]
        lows = np.array([each.min(axis=0) for each in corners])
        sides = np.maximum(np.array([each.max(axis=0) for each in corners]) - lows, spacing)
        is_rearranged = len(groups) > 1 and not (in_one_system and _share_a_plan(lows, sides))
        places = _on_shelves(sides) if is_rearranged else lows - lows.min(axis=0)
        size = (places + sides).max(axis=0)
        pixel = float(max(size.max() / _PIXELS, _SPACINGS_A_PIXEL * spacing))
        # Whole pixels, so that those of a sketch are those of the plan.
        shifts = np.ceil((places - lows) / pixel) * pixel
        by_scan = {number: shift for group, shift in zip(groups, shifts, strict=True) for number in group}
        return cls(boxes, by_scan, size, pixel, is_rearranged)


class Place(NamedTuple):
    scan: int
    xyz: tuple[float, float, float]  # in that scan's coordinates
    code: int
    confidence: float  # the mean around it
    across: float  # where it is in the picture, from 0 to 1
    down: float


class Plan(NamedTuple):
    """Rows x columns, with north at the top."""

    pixels: np.ndarray  # of sketch.PIXEL
    scans: np.ndarray  # the number of the scan that has the most doubtful point
    layout: Layout

    @classmethod
    def of(cls, layout: Layout, sketches: Mapping[int, Path]) -> "Plan":
        n_columns, n_rows = (layout.size // layout.pixel).astype(int) + 2
        pixels = np.zeros((n_rows, n_columns), PIXEL)
        scans = np.zeros(pixels.shape, np.int32)
        for number, path in sketches.items():
            sketch = np.load(path)
            shift_x, shift_y = layout.shifts[number]
            columns = ((sketch["x"] + shift_x) // layout.pixel).astype(int).clip(0, n_columns - 1)
            rows = n_rows - 1 - ((sketch["y"] + shift_y) // layout.pixel).astype(int).clip(0, n_rows - 1)
            before = pixels[rows, columns]
            is_worse = sketch["most_doubt"] >= before["most_doubt"]
            pixels[rows, columns] = merged(before, sketch)
            scans[rows[is_worse], columns[is_worse]] = number
        return cls(pixels, scans, layout)

    @property
    def doubt(self) -> np.ndarray:
        """The mean of each pixel's points."""
        return self.pixels["doubt"] / np.maximum(self.pixels["points"], 1)

    def without_holes(self) -> "Plan":
        """For drawing: an empty pixel between two that have points looks like one of them."""
        pixels = self.pixels.copy()
        for lines in (pixels, pixels.T, pixels):
            has_points = lines["points"] > 0
            is_hole = ~has_points[1:-1] & has_points[:-2] & has_points[2:]
            lines[1:-1][is_hole] = lines[:-2][is_hole]
        return self._replace(pixels=pixels)

    def places_to_check(self) -> list[Place]:
        """Those with the most doubt around them, the worst first, and none beside another."""
        from scipy.ndimage import uniform_filter

        width = max(max(self.pixels.shape) // _PLACES_ACROSS, 3)
        around = uniform_filter(self.doubt, width, mode="constant")
        cover = uniform_filter(np.float64(self.pixels["points"] > 0), width, mode="constant")
        merit = around * (self.doubt >= around) * (around > _LEAST_DOUBT * cover)
        places: list[Place] = []
        while len(places) < _PLACES and merit.max() > 1e-9:
            row, column = map(int, np.unravel_index(merit.argmax(), merit.shape))
            merit[max(row - 2 * width, 0) : row + 2 * width, max(column - 2 * width, 0) : column + 2 * width] = 0
            pixel = self.pixels[row, column]
            xyz = float(pixel["doubtful_x"]), float(pixel["doubtful_y"]), float(pixel["doubtful_z"])
            confidence = 1 - around[row, column] / cover[row, column]
            in_picture = (column + 0.5) / merit.shape[1], (row + 0.5) / merit.shape[0]
            places.append(
                Place(int(self.scans[row, column]), xyz, int(pixel["doubtful_code"]), confidence, *in_picture)
            )
        return places


def _box_to_draw(footprint: Footprint) -> list[float]:
    inner, outer = np.reshape(footprint.inner, (2, 2)), np.reshape(footprint.outer, (2, 2))
    margin = _STRAY_MARGIN * (inner[1] - inner[0]).max()
    return np.clip(outer, inner[0] - margin, inner[1] + margin).ravel().tolist()


def _share_a_plan(lows: np.ndarray, sides: np.ndarray) -> bool:
    """Whether boxes fill enough of the box around them, and hardly overlap."""
    lows = lows - lows.min(axis=0)
    size = (lows + sides).max(axis=0)
    if sides.prod(axis=1).sum() < _LEAST_COVER * size.prod():
        return False
    layers = np.zeros((_COVER_CELLS, _COVER_CELLS), int)
    for x0, y0, x1, y1 in np.rint(np.c_[lows / size, (lows + sides) / size] * _COVER_CELLS).astype(int):
        layers[x0:x1, y0:y1] += 1
    return bool(4 * (layers > 1).sum() <= (layers > 0).sum())


def _on_shelves(sides: np.ndarray) -> np.ndarray:
    """The low corners of boxes that are laid out like words on a page."""
    spaced = sides + _GUTTER * np.median(sides)
    page_width = max(1.3 * np.sqrt(spaced.prod(axis=1).sum()), spaced[:, 0].max())
    corners = np.empty_like(sides)
    x = top = shelf_height = 0.0
    for number, (width, height) in enumerate(spaced):
        if x + width > page_width:
            x, top, shelf_height = 0.0, top - shelf_height, 0.0
        corners[number] = x, top - sides[number, 1]
        x += width
        shelf_height = max(shelf_height, height)
    return corners - corners.min(axis=0)
