"""A surface through the ground points, to measure heights from.

It is a plane, plus ever finer grids that each take up what the coarser ones left over, after Lee, Wolberg and Shin's
"Scattered Data Interpolation with Multilevel B-Splines". So it follows the ground closely, and spans a building or a
lake smoothly. The coarse grids are fitted once to a whole survey. The fine ones reach less than one square, so a tile
that has the ground of the squares around it gets the heights of the whole.
"""

from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops.numbering import code_table, slot_of
from fewpoint.ops.simd import allocating_kernel, inline, kernel
from fewpoint.spatial.lattice import Lattice

# The cells along a square's side, for the finest grid and for the coarsest of the fine ones.
FINE, COARSE = 128, 8
_PASSES = 2  # of each grid
_DAMPING = 0.02  # the weight of "no change" at a node, so that one that a sample hardly touches stays put
_LEVELLING = 1e-4  # keeps the plane level across ground that lies on a line
_AXIS = 2**31


class _Grid(NamedTuple):
    """Heights at those nodes of a square grid that lie beside a sample. The others are at 0."""

    cells_a_square: float
    seen: np.ndarray  # a hash table of the nodes, as in `ops/numbering.py`
    codes: np.ndarray
    heights: np.ndarray


class Surface(NamedTuple):
    lattice: Lattice
    centre: np.ndarray  # a point of the plane
    slope: np.ndarray
    grids: tuple[_Grid, ...] = ()

    @classmethod
    def coarse(cls, lattice: Lattice, samples: np.ndarray) -> "Surface":
        """From `ground_samples` of all the ground, at COARSE. There is at least one."""
        centre = samples.mean(axis=0)
        plan, heights = samples[:, :2] - centre[:2], samples[:, 2] - centre[2]
        levelling = _LEVELLING * (np.vdot(plan, plan) + lattice.step**2) * np.eye(2)
        surface = cls(lattice, centre, np.linalg.solve(plan.T @ plan + levelling, plan.T @ heights))
        n_squares = max(np.ptp(plan, axis=0).max() / lattice.step, 1)
        return surface._with_grids(samples, -int(np.log2(n_squares)), int(np.log2(COARSE)) - 1)

    def refined(self, samples: np.ndarray) -> "Surface":
        """With `ground_samples` at FINE. It is right wherever those cover a square and the eight around it."""
        return self._with_grids(samples, int(np.log2(COARSE)), int(np.log2(FINE)))

    def heights_of(self, xyz: np.ndarray) -> np.ndarray:
        """How far each of n x 3 points is above the surface."""
        heights = np.empty(len(xyz))

        def measure(span: slice) -> None:
            offsets = xyz[span] - self.centre
            heights[span] = offsets[:, 2] - offsets[:, :2] @ self.slope
            places = self._places(xyz[span])
            for grid in self.grids:
                _subtract(places, *grid, heights[span])

        parallel.by_span(measure, len(xyz))
        return heights

    def _places(self, xyz: np.ndarray) -> np.ndarray:
        return (xyz[:, :2] - self.lattice.origin) / self.lattice.step

    def _with_grids(self, samples: np.ndarray, coarsest: int, finest: int) -> "Surface":
        places = self._places(samples)
        left_over = self.heights_of(samples)
        grids = []
        for level in range(coarsest, finest + 1):
            seen, codes = code_table(4 * len(samples))
            nodes, shares = np.empty((len(samples), 4), np.int32), np.empty((len(samples), 4), np.float32)
            n_nodes = _number_nodes(places, 2.0**level, seen, codes, nodes, shares)
            heights = _fit_nodes(nodes, shares, n_nodes, left_over)
            grids.append(_Grid(2.0**level, *_compact_table(codes[:n_nodes]), heights))
        return self._replace(grids=(*self.grids, *grids))


def ground_samples(lattice: Lattice, ground: np.ndarray, cells_a_square: int) -> np.ndarray:
    """The mean of n x 3 points in each cell that has any."""
    if not len(ground):
        return ground
    cells = lattice.finer(cells_a_square).squares(ground)
    sums = [np.bincount(cells.of_point, axis) for axis in (ground - ground[0]).T]
    return ground[0] + np.stack(sums, axis=1) / cells.counts[:, None]


def _compact_table(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash table that is no larger than these codes need."""
    seen, _ = code_table(len(codes))
    _enter(codes, seen)
    return seen, codes.copy()


@inline
def _corner(x: float, y: float, corner: int) -> tuple[int, float]:
    """The code of one of the four nodes around a place, and its share in bilinear interpolation."""
    column, row = np.floor(x) + corner % 2, np.floor(y) + corner // 2
    return int(column) % _AXIS * _AXIS + int(row) % _AXIS, (1 - abs(x - column)) * (1 - abs(y - row))


@kernel
def _number_nodes(
    places: np.ndarray, scale: float, seen: np.ndarray, codes: np.ndarray, nodes: np.ndarray, shares: np.ndarray
) -> int:
    count = 0
    for sample in range(len(places)):
        for corner in range(4):
            code, shares[sample, corner] = _corner(places[sample, 0] * scale, places[sample, 1] * scale, corner)
            slot = slot_of(code, seen, codes)
            if not seen[slot]:
                codes[count] = code
                count += 1
                seen[slot] = count
            nodes[sample, corner] = seen[slot] - 1
    return count


@kernel
def _enter(codes: np.ndarray, seen: np.ndarray) -> None:
    for number in range(len(codes)):
        seen[slot_of(codes[number], seen, codes)] = number + 1


@allocating_kernel
def _fit_nodes(nodes: np.ndarray, shares: np.ndarray, n_nodes: int, left_over: np.ndarray) -> np.ndarray:
    """Each node takes the weighted mean of what is left over around it. That is then taken off `left_over`."""
    heights = np.zeros(n_nodes)
    for _ in range(_PASSES):
        sums = np.zeros(n_nodes)
        weights = np.full(n_nodes, _DAMPING)
        for sample in range(len(nodes)):
            for corner in range(4):
                sums[nodes[sample, corner]] += shares[sample, corner] * left_over[sample]
                weights[nodes[sample, corner]] += shares[sample, corner]
        sums /= weights
        heights += sums
        for sample in range(len(nodes)):
            for corner in range(4):
                left_over[sample] -= shares[sample, corner] * sums[nodes[sample, corner]]
    return heights


@allocating_kernel
def _subtract(
    places: np.ndarray, scale: float, seen: np.ndarray, codes: np.ndarray, heights: np.ndarray, out: np.ndarray
) -> None:
    """Points that follow each other mostly lie in one cell, whose nodes are then looked up only once."""
    around = np.zeros(4)
    last_column = last_row = np.nan
    for point in range(len(places)):
        x, y = places[point, 0] * scale, places[point, 1] * scale
        column, row = np.floor(x), np.floor(y)
        if column != last_column or row != last_row:
            last_column, last_row = column, row
            for corner in range(4):
                number = seen[slot_of(_corner(x, y, corner)[0], seen, codes)]
                around[corner] = heights[number - 1] if number else 0
        near = around[0] + (x - column) * (around[1] - around[0])
        far = around[2] + (x - column) * (around[3] - around[2])
        out[point] -= near + (y - row) * (far - near)
