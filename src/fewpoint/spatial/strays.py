"""Finding the strays of a whole cloud, with no model."""

import numpy as np
from numpy.typing import ArrayLike

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.io import coordinates
from fewpoint.spatial import noise
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.positions import up_axis
from fewpoint.spatial.scan import working_cloud
from fewpoint.spatial.spacing import grid_of


def find_noise(cloud: Cloud | ArrayLike, *, up: str = "z") -> np.ndarray:
    """Find the strays: points under or over the surface, alone or in small clusters. It needs no labels.

    Parameters
    ----------
    cloud
        A cloud or an n x 3 array of positions, in any unit.
    up
        The axis that points up.

    Returns
    -------
    n bytes: 7 for a low stray and 18 for a high one, as in LAS. Other points, and those with no position, get 0.

    Examples
    --------
    >>> from fewpoint import demo, find_noise
    >>> scan, _ = demo.scene()
    >>> scan.xyz[0, 2] = 100
    >>> int(find_noise(scan)[0])
    7
    """
    cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    working, placed = working_cloud(cloud, (), up_axis(up), coordinates.units_of(cloud.crs_info))
    strays = np.zeros(len(cloud), np.uint8)
    if len(working) >= noise.FEWEST_POINTS:
        with parallel.threads():
            lattice = grid_of(working.xyz).lattice
            strays[placed] = noise.find_strays(working.xyz, Overview.of(working, lattice).spacing, lattice)
    return strays
