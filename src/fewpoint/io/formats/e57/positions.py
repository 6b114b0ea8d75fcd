"""From the coordinates that a scan stores to positions in the file's common frame."""

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.e57.scans import Scan
from fewpoint.io.formats.tabular import Columns

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ", "cartesianInvalidState")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation", "sphericalInvalidState")


def names_in(scan: Scan) -> tuple[str, ...]:
    """The three columns that place a scan's points, and then the one that may mark some as invalid."""
    for names in (_CARTESIAN, _SPHERICAL):
        if all(name in scan.names for name in names[:3]):
            return names
    raise InputError("a scan has neither cartesian nor spherical coordinates")


def of_block(scan: Scan, columns: Columns) -> np.ndarray:
    """n x 3. A point that is marked invalid gets NaN."""
    names = names_in(scan)
    *axes, state = names
    stored = [columns[name] for name in axes]
    with np.errstate(invalid="ignore"):  # an invalid point may hold any number
        xyz = np.stack(stored if names == _CARTESIAN else _from_spherical(*stored), axis=1)
        if state in columns:
            xyz[columns[state] != 0] = np.nan
        return _posed(xyz, scan)


def _from_spherical(distance: np.ndarray, azimuth: np.ndarray, elevation: np.ndarray) -> list[np.ndarray]:
    level = distance * np.cos(elevation)
    return [level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)]


def _posed(xyz: np.ndarray, scan: Scan) -> np.ndarray:
    import pye57

    rotation = np.array(scan.rotation)
    translation = np.array(scan.translation)
    if not rotation[1:].any():  # it is absent, or turns by nothing
        return xyz + translation if translation.any() else xyz
    return np.asarray(pye57.E57.to_global(xyz, rotation, translation))
