"""Heights above the ground for a whole cloud, with no model."""

import numpy as np
from numpy.typing import ArrayLike

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io import coordinates
from fewpoint.spatial.ground import COARSE, FINE, Surface, ground_samples
from fewpoint.spatial.positions import up_axis, vertical_scale
from fewpoint.spatial.scan import working_cloud
from fewpoint.spatial.spacing import grid_of


def height_above_ground(cloud: Cloud | ArrayLike, mask: ArrayLike, *, up: str = "z") -> np.ndarray:
    """Each point's height above a surface through the ground points.

    Parameters
    ----------
    cloud
        A cloud or an n x 3 array of positions, in any unit.
    mask
        n booleans: which points are ground.
    up
        The axis that points up.

    Returns
    -------
    n float32 heights, in the cloud's own unit. A point with no position gets NaN.

    Examples
    --------
    >>> from fewpoint import demo, height_above_ground
    >>> scan, truth = demo.scene()
    >>> heights = height_above_ground(scan, truth == 2)
    >>> bool(abs(heights[truth == 2]).mean() < 0.05 < 2 < heights[truth == 5].mean())
    True
    """
    cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    is_ground = np.asarray(mask)
    if is_ground.dtype != bool or is_ground.shape != (len(cloud),):
        raise InputError(f"the mask must be {len(cloud):,} booleans, one a point, such as labels == 2")
    units = coordinates.units_of(cloud.crs_info)
    working, placed = working_cloud(cloud, (), up_axis(up), units)
    ground = working.xyz[is_ground[placed]]
    if not len(ground):
        raise InputError("no point with a position is ground, so there is nothing to measure heights from")
    heights = np.full(len(cloud), np.nan, np.float32)
    with parallel.threads():
        lattice = grid_of(working.xyz).lattice
        width = max(np.ptp(working.xyz[:, 0]), np.ptp(working.xyz[:, 1]))
        if 0 < width < lattice.step:  # a small cloud needs finer grids than its spacing suggests
            lattice = lattice._replace(step=width)
        fine = ground_samples(lattice, ground, FINE)
        surface = Surface.coarse(lattice, ground_samples(lattice, fine, COARSE)).refined(fine)
        heights[placed] = surface.heights_of(working.xyz) / vertical_scale(cloud.crs_info, units)
    return heights
