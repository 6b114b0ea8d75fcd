"""A LAS file's reference system, from its WKT or its GeoTIFF keys. One that cannot be understood counts as none."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from fewpoint.frames import Frame

WKT, GEO_KEYS = (b"LASF_Projection", 2112), (b"LASF_Projection", 34735)

_MODEL, _GEOGRAPHIC, _PROJECTED, _UNIT, _VERTICAL, _VERTICAL_UNIT = 1024, 2048, 3072, 3076, 4096, 4099
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


@lru_cache(64)
def read_frame(wkt: bytes | None, geo_keys: bytes | None) -> Frame | None:
    if not wkt and not geo_keys:
        return None
    import pyproj

    entries = np.frombuffer(geo_keys or b"", "<u2", len(geo_keys or b"") // 8 * 4).reshape(-1, 4)[1:]
    keys = {key: value for key, place, _, value in entries.tolist() if place == 0}
    code = keys.get(_GEOGRAPHIC if keys.get(_MODEL, 2) == 2 and _PROJECTED not in keys else _PROJECTED)
    frame, text = None, (wkt or b"").decode(errors="replace").strip("\0 '\"")
    for definition in (f"EPSG:{code}", text):  # the WKT has the last word
        with suppress(pyproj.exceptions.CRSError, IndexError):
            frame = Frame.of(pyproj.CRS(definition))
    if across := _METRES.get(keys.get(_UNIT, 0)):
        frame = frame or Frame(f"GeoTIFF {sorted(keys.items())}", "projected", across, across)
        if frame.kind == "projected" and "UNIT" not in text:
            frame = frame._replace(across=across, up=across)
    if frame is None or "VERT" in text:
        return frame
    with suppress(pyproj.exceptions.CRSError, IndexError):
        if (vertical := pyproj.CRS(f"EPSG:{keys.get(_VERTICAL)}")).is_vertical:
            frame = frame._replace(up=vertical.axis_info[0].unit_conversion_factor)
    return frame._replace(up=_METRES.get(keys.get(_VERTICAL_UNIT, 0), frame.up))
