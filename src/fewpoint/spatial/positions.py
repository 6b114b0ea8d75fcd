"""Working positions: upright, and in the examples' unit. A file's own coordinates are never changed."""

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io import coordinates

# For each axis that may point up: the axes that become x, y and z, and their signs. All are turns, not mirrorings.
_TURNS = {
    "z": ([0, 1, 2], [1, 1, 1]),
    "y": ([0, 2, 1], [1, -1, 1]),
    "x": ([2, 1, 0], [-1, 1, 1]),
    "-z": ([0, 1, 2], [1, -1, -1]),
    "-y": ([0, 2, 1], [1, 1, -1]),
    "-x": ([2, 1, 0], [1, 1, -1]),
}


def up_axis(name: str) -> str:
    """The axis that a user means, in its plain spelling."""
    axis = str(name).strip().lower().removeprefix("+")
    if axis not in _TURNS:
        raise InputError(f"the axis that points up is one of {', '.join(_TURNS)}, not {name!r}")
    return axis


def working_positions(
    xyz: np.ndarray,
    crs_info: coordinates.CrsInfo | None,
    up: str,
    example_units: coordinates.Units | None,
    meridian: float | None = None,
) -> np.ndarray:
    """The n x 3 positions that a method works on, from finite ones in that coordinate system."""
    if up != "z":
        axes, signs = _TURNS[up]
        xyz = np.ascontiguousarray(xyz[:, axes] * signs)
    if example_units is None and coordinates.is_stated(crs_info):
        example_units = (1.0, 1.0)  # a stated unit means nothing unless that of the examples is known
    return coordinates.working_positions(xyz, crs_info, example_units, meridian)


def vertical_scale(crs_info: coordinates.CrsInfo | None, example_units: coordinates.Units | None) -> float:
    """The working height of one unit of a scan's own heights."""
    return float(working_positions(np.array([[2.0, 3.0, 1.0]]), crs_info, "z", example_units)[0, 2])
