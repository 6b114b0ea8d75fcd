"""A LAS file's coordinate reference system, from its WKT or its GeoTIFF keys."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from fewpoint.errors import InputError, warn
from fewpoint.io.coordinates import UNIT_DIGITS, CrsInfo
from fewpoint.io.formats.las.envelope import Envelope
from fewpoint.io.formats.las.header import LAST_LEGACY_FORMAT
from fewpoint.io.formats.las.vlrs import Vlr

if TYPE_CHECKING:
    import pyproj

_WKT = (b"LASF_Projection", 2112)
_LIBLAS_WKT = (b"liblas", 2112)
_GEO_KEYS = (b"LASF_Projection", 34735)
_GEO_DOUBLES = (b"LASF_Projection", 34736)
_GEO_TEXT = (b"LASF_Projection", 34737)

# The GeoTIFF keys, and the values that matter here.
_MODEL_TYPE = 1024
_GEODETIC_CRS = 2048
_PROJECTED_CRS = 3072
_LINEAR_UNIT = 3076
_LINEAR_UNIT_SIZE = 3077
_VERTICAL_CRS = 4096
_VERTICAL_UNIT = 4099
_KINDS = {1: "projected", 2: "geographic", 3: "geocentric"}
_USER_DEFINED_NAME = "GeoTIFF"

Keys = dict[int, float]


def read_crs_info(envelope: Envelope) -> CrsInfo | None:
    """The header says which of the two kinds of record counts. The other may be stale, and is only a last resort."""
    wkt = envelope.data(_WKT) or envelope.data(_LIBLAS_WKT) or b""
    from_wkt = CrsInfo.parse(wkt.split(b"\0")[0].decode(errors="replace"))
    header = envelope.header
    if from_wkt and (header.global_encoding.wkt or header.point_format.id > LAST_LEGACY_FORMAT):
        return from_wkt
    return _frame_of_keys(envelope.data(_GEO_KEYS), envelope.data(_GEO_DOUBLES)) or from_wkt


def as_vlrs(crs_info: CrsInfo | None) -> list[Vlr]:
    """The record that gives a new file this system."""
    if crs_info is None:
        return []
    if (wkt := crs_info.to_wkt()) is not None:
        return [Vlr.new(_WKT, b"OGC coordinate system WKT", wkt.encode() + b"\0")]
    if crs_info.name.startswith(_USER_DEFINED_NAME):
        warn("the CRS is made of user-defined GeoTIFF keys, which a new LAS file cannot hold, so it is left out")
    return []


def with_wkt_only(envelope: Envelope, crs_info: CrsInfo | None) -> Envelope:
    """For the point formats of LAS 1.4, which allow no GeoTIFF keys."""
    if crs_info is None:
        return envelope
    if crs_info.to_wkt() is None:
        raise InputError("its CRS is made of user-defined GeoTIFF keys, which the formats of LAS 1.4 cannot hold")
    for key in (_WKT, _LIBLAS_WKT, _GEO_KEYS, _GEO_DOUBLES, _GEO_TEXT):
        envelope = envelope.without(key)
    return replace(envelope, vlrs=[*as_vlrs(crs_info), *envelope.vlrs])


@lru_cache(64)
def _frame_of_keys(directory: bytes | None, doubles: bytes | None) -> CrsInfo | None:
    if not directory:
        return None
    keys = _read_keys(directory, doubles or b"")
    kind = _kind(keys)
    horizontal = _epsg_crs(keys.get(_PROJECTED_CRS if kind == "projected" else _GEODETIC_CRS))
    vertical = _epsg_crs(keys.get(_VERTICAL_CRS))
    if vertical is not None and not vertical.is_vertical:
        vertical = None  # GeoTIFF 1.0 numbered the vertical datums, and EPSG has since used those codes otherwise
    across = _metres_in(keys.get(_LINEAR_UNIT)) or _usable_length(keys.get(_LINEAR_UNIT_SIZE))

    user_defined_name = f"{_USER_DEFINED_NAME} {sorted(keys.items())}"
    if horizontal is not None:
        crs_info = CrsInfo.of(horizontal)
    elif kind != "projected":
        crs_info = CrsInfo(user_defined_name, kind, 1.0, 1.0)
    elif across is not None:
        crs_info = CrsInfo(user_defined_name, kind, across, across)
    else:
        return None

    if crs_info.kind != "projected" or across is None:
        across = crs_info.across
    up = _metres_in(keys.get(_VERTICAL_UNIT))
    if up is None:
        up = across if vertical is None else CrsInfo.of(vertical).up
    definition = None if horizontal is None else _definition(horizontal, vertical, across, up)
    return CrsInfo(crs_info.name, crs_info.kind, across, up, definition)


def _read_keys(directory: bytes, doubles: bytes) -> Keys:
    """The keys that hold a number. A value of 0 means "undefined"."""
    entries = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:]
    numbers = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    keys: Keys = {}
    for key, location, _, value in entries.tolist():
        if location == 0 and value != 0:
            keys[key] = value
        elif location == _GEO_DOUBLES[1] and value < len(numbers):
            keys[key] = numbers[value]
    return keys


def _kind(keys: Keys) -> str:
    if _epsg_crs(keys.get(_PROJECTED_CRS)) is not None:
        return "projected"  # writers get the model type wrong more often than the code
    for model_type, kind in _KINDS.items():
        if keys.get(_MODEL_TYPE) == model_type:
            return kind
    return "geographic" if _GEODETIC_CRS in keys and _PROJECTED_CRS not in keys else "projected"


def _epsg_crs(code: float | None) -> "pyproj.CRS | None":
    import pyproj

    if isinstance(code, int):
        with suppress(pyproj.exceptions.CRSError):
            return pyproj.CRS.from_epsg(code)
    return None


def _metres_in(unit_code: float | None) -> float | None:
    import pyproj

    if unit_code is None:
        return None
    units = pyproj.database.get_units_map("EPSG", "linear", allow_deprecated=True).values()
    return next((_usable_length(unit.conv_factor) for unit in units if unit.code == str(unit_code)), None)


def _usable_length(metres: float | None) -> float | None:
    return round(metres, UNIT_DIGITS) if metres is not None and 0 < metres < np.inf else None


def _definition(horizontal: "pyproj.CRS", vertical: "pyproj.CRS | None", across: float, up: float) -> str:
    """The WKT of two EPSG systems, in the units that the other keys give them."""
    import pyproj

    if horizontal.is_projected:
        horizontal = _in_unit(horizontal, across)
    if len(horizontal.axis_info) > 2 or (vertical is None and up == across):
        return horizontal.to_wkt()
    if vertical is None:
        vertical = pyproj.CRS('VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]')
    parts = [horizontal, _in_unit(vertical, up)]
    return pyproj.crs.CompoundCRS(" + ".join(part.name for part in parts), parts).to_wkt()


def _in_unit(crs: "pyproj.CRS", metres: float) -> "pyproj.CRS":
    import pyproj

    if CrsInfo.of(crs).across == metres:
        return crs
    description = crs.to_json_dict()
    description.pop("id", None)  # it is no longer the system that has this code
    for axis in description["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": f"{metres} m", "conversion_factor": metres}
    return pyproj.CRS.from_json_dict(description)
