"""Units and map projections. They serve the computation only: a file's coordinates are never changed."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fewpoint.errors import InputError

if TYPE_CHECKING:
    import pyproj

Units = tuple[float, float]  # metres in a unit, across and up


class Frame(NamedTuple):
    """What matters here of a coordinate reference system."""

    name: str  # of its horizontal part; equal for equal systems
    kind: str  # projected, geographic or geocentric
    across: float  # metres in a unit
    up: float

    @classmethod
    def of(cls, crs: "pyproj.CRS") -> "Frame":
        flat = crs.sub_crs_list[0] if crs.is_compound else crs
        flat = flat.source_crs if flat.is_bound and flat.source_crs else flat
        kind = "geographic" if flat.is_geographic else "geocentric" if flat.is_geocentric else "projected"
        across = 1.0 if kind == "geographic" else flat.axis_info[0].unit_conversion_factor
        up = next((axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"), across)
        return cls(":".join(flat.to_authority() or [flat.name]), kind, across, up)


LONGITUDE_LATITUDE = Frame("EPSG:4326", "geographic", 1.0, 1.0)


def units_of(frame: Frame | None) -> Units | None:
    return None if frame is None else (frame.across, frame.up)


def meridian_of(xyz: np.ndarray) -> float:
    return float(np.rint(xyz[0, 0])) if len(xyz) else 0.0


def working_positions(
    xyz: np.ndarray, frame: Frame | None, examples: Units | None, meridian: float | None = None
) -> np.ndarray:
    """Finite positions in the examples' working unit: the metre if they had a CRS, and otherwise their own.

    Where one side has no CRS, it is taken to share the other's unit.
    """
    across, up = units_of(frame) or examples or (1, 1)
    if frame is not None and frame.kind == "geocentric":
        raise InputError("earth-centred coordinates have no up: convert the scan to a map projection")
    if frame is not None and frame.kind == "geographic" and (np.abs(xyz[:, :2]) <= [360, 90]).all():
        import pyproj

        project = pyproj.Proj(proj="tmerc", ellps="WGS84", lon_0=meridian_of(xyz) if meridian is None else meridian)
        xyz = np.nan_to_num(np.stack([*project(xyz[:, 0], xyz[:, 1]), xyz[:, 2]], axis=1), posinf=1e9, neginf=-1e9)
    elif examples is None:
        across, up = 1, up / across
    return xyz if (across, up) == (1, 1) else xyz * [across, across, up]
