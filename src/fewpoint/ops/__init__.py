"""The operations that point networks are made of: one interface, with a backend behind it.

Every array has blocks along its first axis. With B blocks, n points, m centres, k neighbours and C channels,
positions are B x n x 3 and features B x n x C, in float32. No block's result depends on another block.

An edge runs from a centre c to one of its neighbours j, and df and dp are the changes in features and position along
it. The code of a vector is its encoding E1: the sine and the cosine of each axis, six values in all.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from array_api_compat import to_device

Array = Any  # whatever the backend computes on: a NumPy array or a torch tensor

MAX_NEIGHBOURS = 64

# As in the authors' code.
STD_EPSILON = 1e-5  # added to a standard deviation that features or differences are divided by
PROJECTED_EPSILON = 1e-6  # the same for h W
POWER_EPSILON = 1e-6  # added to |g| before HiConv raises it to a power
LEAKY_SLOPE = 0.1
EDGE_SLOPE = 0.2  # of DGCNN's leaky ReLUs


class Edges(NamedTuple):
    """One level's points, and the edges from its centres to their neighbours."""

    position: Array  # B x n x 3
    colour: Array | None  # B x n x 3
    features: Array  # B x n x C/2
    centres: Array  # B x m, indices of points
    neighbours: Array  # B x m x k, indices of points


class Stencil(NamedTuple):
    """For each of n fine points, k coarse points and their weights."""

    points: Array  # B x n x k
    weight: Array  # B x n x k


class Projection(NamedTuple):
    """A C x C matrix W, laid out for h W with h = (concat(df, f[c]) + E1(dp) + E1(rgb)) / 3.

    E1 holds six distinct values, so the rows of W that meet them fold into six. All three include the 1/3.
    """

    difference: Array  # (C/2 + 6) x C: the rows for df, then the folded rows
    centre: Array  # (C/2 + 6) x C: the rows for f[c], then the folded rows
    folded: Array  # 6 x C


class Ops(Protocol):
    """A backend: the module `ops.cpu` or `ops.torch`."""

    def batch_bytes(self, values: Array) -> int:
        """The memory that a batch of blocks may take on the device that holds these values."""

    def farthest_points(self, position: Array, count: int) -> Array:
        """B x count indices: from point 0, each time the point farthest from those picked; the first wins a tie."""

    def nearest(self, queries: Array, position: Array, k: int) -> tuple[Array, Array]:
        """The indices and squared distances of each query's k nearest points, in no set order."""

    def take(self, values: Array, index: Array) -> Array:
        """Each block's rows at its own indices."""

    def pool_modulated(
        self, edges: Edges, position_frequencies: Array, colour_frequencies: Array, form: Array
    ) -> Array:
        """max_j y + mean_j y, with y = (x, Ep, Ec) form (1, Ep, Ec)^T. Frequencies are C/6; form is 3 x 3."""

    def pool_projected(self, edges: Edges, low: Projection, high: Projection | None) -> Array:
        """The sum of leaky(max_j (standardise(h W) + T)) for each W. T is 0 for `low`, and fixed for `high`."""

    def gelu(self, values: Array) -> Array:
        """The erf form."""

    def interpolate(self, values: Array, stencil: Stencil, shift: Array, after: Array | None = None) -> Array:
        """Each fine point's weighted sum of coarse rows, plus its B x n x 1 shift, following its row of `after`."""

    def interpolation_moments(self, values: Array, stencil: Stencil) -> tuple[Array, Array]:
        """The sum and the sum of squares of each row of `interpolate`, which need not be stored."""

    def scatter(self, values: Array, stencil: Stencil, count: int) -> Array:
        """The transpose of `interpolate`: B x n x C fine rows, spread over `count` coarse points."""


def to_numpy(array: Array) -> np.ndarray:
    """An array of either backend as a NumPy array, copied from its device if need be."""
    return np.asarray(to_device(array, "cpu"))
