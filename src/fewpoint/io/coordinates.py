"""Units and map projections. They serve the computation only: a file's coordinates are never changed."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fewpoint.errors import InputError

if TYPE_CHECKING:
    import pyproj

Units = tuple[float, float]  # metres in a unit, across and up

STATED = "stated by the user"  # the name of a CrsInfo that is only a unit
UNIT_DIGITS = 12  # files spell a survey foot with more or fewer digits, and it must compare equal

_METRES_IN = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "us-ft": 1200 / 3937, "in": 0.0254}
_AUTHORITY_CODE = re.compile(r"[A-Za-z]+:\d+(\+\d+)?")
_LONGITUDE_LATITUDE_LIMITS = (360, 90)
_FAR_AWAY = 1e9  # metres: where points go that cannot be projected
SAMPLE_POINTS = 1000
_MERCATOR_METHOD = re.compile(r"(Popular Visualisation Pseudo )?Mercator")
_SCALE_STEP = 0.0025  # true scales are rounded to this share, so that neighbouring files mostly get the same one


class _Essentials(NamedTuple):
    name: str  # of its horizontal part; equal for equal systems
    kind: str  # projected, geographic or geocentric
    across: float  # metres in a unit
    up: float


class CrsInfo(_Essentials):
    """What matters here of a coordinate reference system.

    `definition` is its full text, such as WKT. Two spellings of one system are equal, so it is not compared.
    """

    definition: str | None = None

    def __new__(cls, name: str, kind: str, across: float, up: float, definition: str | None = None) -> "CrsInfo":
        crs_info = super().__new__(cls, name, kind, across, up)
        crs_info.definition = definition
        return crs_info

    @classmethod
    def of(cls, crs: "pyproj.CRS") -> "CrsInfo":
        horizontal = _horizontal_part(crs)
        if horizontal.is_geographic:
            kind = "geographic"
            across = 1.0
        else:
            kind = "geocentric" if horizontal.is_geocentric else "projected"
            across = horizontal.axis_info[0].unit_conversion_factor
        vertical_axes = [axis for axis in crs.axis_info if axis.direction in ("up", "down")]
        up = vertical_axes[0].unit_conversion_factor if vertical_axes else across
        name = ":".join(horizontal.to_authority() or [horizontal.name])
        return cls(name, kind, round(across, UNIT_DIGITS), round(up, UNIT_DIGITS), crs.srs)

    @classmethod
    def parse(cls, text: str) -> "CrsInfo | None":
        """From WKT, a PROJ string or a code such as EPSG:25832. None if it cannot be understood."""
        return _parse(text.strip(" '\"\r\n\t"))

    def to_wkt(self) -> str | None:
        """WKT 1 where that can express the system, since LAS 1.4 asks for it. None if only the units are known."""
        definition = self.definition or self.name
        if _parse(definition) is None:
            return None
        import pyproj

        crs = pyproj.CRS(definition)
        try:
            return crs.to_wkt("WKT1_GDAL") or crs.to_wkt()
        except pyproj.exceptions.CRSError:
            return crs.to_wkt()


LONGITUDE_LATITUDE = CrsInfo("EPSG:4326", "geographic", 1.0, 1.0)


def stated_unit(unit: str) -> CrsInfo:
    """For coordinates of which the user says only the unit. With degrees, heights are in metres."""
    name = unit.strip().lower()
    if name in ("degrees", "degree", "deg"):
        return CrsInfo(STATED, "geographic", 1.0, 1.0)
    if name not in _METRES_IN:
        raise InputError(f"a unit is one of {', '.join(_METRES_IN)} or degrees, not {unit!r}")
    return CrsInfo(STATED, "projected", _METRES_IN[name], _METRES_IN[name])


def is_stated(crs_info: CrsInfo | None) -> bool:
    return crs_info is not None and crs_info.name == STATED


def units_of(crs_info: CrsInfo | None) -> Units | None:
    return None if crs_info is None else (crs_info.across, crs_info.up)


def at_true_scale(crs_info: CrsInfo | None, xyz: np.ndarray, corner: np.ndarray | None = None) -> CrsInfo | None:
    """The CrsInfo of a scan that starts with these points, with `across` in metres on the ground.

    Most projections are true to scale. Mercator's is not: at 60 degrees north, its metre is half a metre.
    `corner` is a point of the scan's bounds, for when none of its first points has a position.
    """
    if crs_info is None or crs_info.definition is None or not _is_mercator(crs_info.definition):
        return crs_info
    import pyproj

    placed = _placed(xyz[:SAMPLE_POINTS])
    if not len(placed):
        placed = _placed(xyz if corner is None else corner[None])
    if not len(placed):
        return crs_info
    x, y, _ = np.median(placed, axis=0)
    crs = _horizontal_part(pyproj.CRS(crs_info.definition))
    to_degrees = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    longitudes, latitudes = to_degrees.transform([x, x + 1], [y, y + 1])
    metres = pyproj.Geod(ellps="WGS84").line_length(longitudes, latitudes) / np.sqrt(2)
    if not 0 < metres < np.inf:
        return crs_info
    across = np.exp(np.rint(np.log(metres) / _SCALE_STEP) * _SCALE_STEP)
    return CrsInfo(crs_info.name, crs_info.kind, float(across), crs_info.up, crs_info.definition)


def meridian_of(xyz: np.ndarray) -> float:
    """The whole degree of longitude about which a scan in degrees is projected."""
    sample = _placed(xyz[:: len(xyz) // SAMPLE_POINTS + 1])
    longitudes = np.sort(sample[_can_be_degrees(sample), 0])
    # A middle value and not a median: the mean of 180 and -180 is on the other side of the earth.
    return float(np.rint(longitudes[len(longitudes) // 2])) if len(longitudes) else 0.0


def working_positions(
    xyz: np.ndarray, crs_info: CrsInfo | None, examples: Units | None, meridian: float | None = None
) -> np.ndarray:
    """Finite positions in the examples' working unit: the metre if they had a CRS, and otherwise their own.

    Where one side has no CRS, it is taken to share the other's unit.
    """
    kind = crs_info and crs_info.kind
    if kind == "geocentric":
        raise InputError("earth-centred coordinates have no up: convert the scan to a map projection")
    across, up = units_of(crs_info) or examples or (1, 1)
    if kind == "geographic" and _are_degrees(xyz):
        xyz = _projected(xyz, meridian_of(xyz) if meridian is None else meridian)
    elif kind == "geographic" and is_stated(crs_info):
        raise InputError("x and y lie beyond the range of longitude and latitude, so their unit is not degrees")
    elif examples is None:
        up = up / across
        across = 1
    if across == 1 and up == 1:
        return xyz
    return xyz * [across, across, up]


@lru_cache(64)
def _parse(text: str) -> CrsInfo | None:
    # Given plain words, PROJ would look for a system with a similar name.
    if not ("[" in text or text.startswith("+proj") or _AUTHORITY_CODE.fullmatch(text)):
        return None
    import pyproj

    try:
        return CrsInfo.of(pyproj.CRS(text))
    except (pyproj.exceptions.CRSError, IndexError):
        return None


def _horizontal_part(crs: "pyproj.CRS") -> "pyproj.CRS":
    if crs.is_bound and crs.source_crs:
        return _horizontal_part(crs.source_crs)
    return _horizontal_part(crs.sub_crs_list[0]) if crs.is_compound else crs


@lru_cache(64)
def _is_mercator(definition: str) -> bool:
    import pyproj

    projection = _horizontal_part(pyproj.CRS(definition)).coordinate_operation
    return projection is not None and _MERCATOR_METHOD.match(projection.method_name) is not None


def _placed(xyz: np.ndarray) -> np.ndarray:
    """Without the missed returns, which scanners store as NaN, or as one number such as 0 or -9999 on every axis."""
    x, y, z = xyz.T
    missed = (x == y) & ((x == z) | (x == 0))
    return xyz[np.isfinite(xyz).all(axis=1) & ~missed]


def _can_be_degrees(xyz: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(xyz[:, :2]) <= _LONGITUDE_LATITUDE_LIMITS).all(axis=1))


def _are_degrees(xyz: np.ndarray) -> bool:
    """Some files name a geographic system and hold projected coordinates. A few strays do not make them such."""
    sample = _placed(xyz[:: len(xyz) // SAMPLE_POINTS + 1])
    return 2 * int(_can_be_degrees(sample).sum()) >= len(sample)


def _projected(xyz: np.ndarray, meridian: float) -> np.ndarray:
    import pyproj

    projection = pyproj.Proj(proj="tmerc", ellps="WGS84", lon_0=meridian)
    east, north = projection(xyz[:, 0], xyz[:, 1])
    return np.nan_to_num(np.stack([east, north, xyz[:, 2]], axis=1), posinf=_FAR_AWAY, neginf=-_FAR_AWAY)
