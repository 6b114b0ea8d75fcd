"""One scan's result from above, at the size of the plan's pixels. It is gathered as the scan is written."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint.io import files
from fewpoint.ops.simd import kernel

PIXEL = np.dtype(
    [
        ("x", "f8"),  # of its middle, in working positions
        ("y", "f8"),
        ("top", "f8"),  # the greatest height
        ("code", "i8"),  # of the point that has it
        ("points", "f8"),
        ("doubt", "f8"),  # the sum over its points of one less their confidence
        ("most_doubt", "f8"),
        ("doubtful_x", "f8"),  # the point that has the most, in the file's own coordinates
        ("doubtful_y", "f8"),
        ("doubtful_z", "f8"),
        ("doubtful_code", "i8"),
    ],
    align=True,
)


def merged(before: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Pixels that hold the points of two arrays of pixels, as if the later's had been added last."""
    both = np.where(later["most_doubt"] >= before["most_doubt"], later, before)
    on_top = np.where((before["points"] == 0) | (later["top"] > before["top"]), later, before)
    both["top"], both["code"] = on_top["top"], on_top["code"]
    both["points"], both["doubt"] = (before[name] + later[name] for name in ("points", "doubt"))
    return both


class Frame(NamedTuple):
    box: list[float]  # the low x and y, and the high
    pixel: float
    file: Path  # that the sketch is saved in


class Sketch:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._corner, far_corner = np.floor(np.reshape(frame.box, (2, 2)) / frame.pixel)
        self._pixels = np.zeros((far_corner - self._corner + 1).astype(int), PIXEL)

    def add(self, working: np.ndarray, xyz: np.ndarray, codes: np.ndarray, confidence: np.ndarray) -> None:
        """Some points: their working positions, and those in their file."""
        _add(working, xyz, codes, confidence, self._corner, self._frame.pixel, self._pixels)

    def add_saved(self, file: Path) -> None:
        """The sketch of the scan's next points, which was made in the same frame."""
        later = np.load(file)
        columns = (later["x"] // self._frame.pixel - self._corner[0]).astype(int)
        rows = (later["y"] // self._frame.pixel - self._corner[1]).astype(int)
        self._pixels[columns, rows] = merged(self._pixels[columns, rows], later)

    def save(self) -> None:
        """Only the pixels that hold points."""
        columns, rows = np.nonzero(self._pixels["points"])
        pixels = self._pixels[columns, rows]
        pixels["x"] = (self._corner[0] + columns + 0.5) * self._frame.pixel
        pixels["y"] = (self._corner[1] + rows + 0.5) * self._frame.pixel
        files.save_array(self._frame.file, pixels)


@kernel
def _add(
    working: np.ndarray,
    xyz: np.ndarray,
    codes: np.ndarray,
    confidence: np.ndarray,
    corner: np.ndarray,
    size: float,
    pixels: np.ndarray,
) -> None:
    for point in range(len(codes)):
        column = np.floor(working[point, 0] / size) - corner[0]
        row = np.floor(working[point, 1] / size) - corner[1]
        if not (0 <= column < pixels.shape[0] and 0 <= row < pixels.shape[1]):
            continue
        pixel = pixels[int(column), int(row)]
        if not pixel["points"] or working[point, 2] > pixel["top"]:
            pixel["top"] = working[point, 2]
            pixel["code"] = codes[point]
        doubt = 1 - confidence[point]
        pixel["points"] += 1
        pixel["doubt"] += doubt
        if doubt >= pixel["most_doubt"]:
            pixel["most_doubt"] = doubt
            pixel["doubtful_x"], pixel["doubtful_y"], pixel["doubtful_z"] = xyz[point, 0], xyz[point, 1], xyz[point, 2]
            pixel["doubtful_code"] = codes[point]
