"""Sorting points into cells, and cells into coarser ones, on a grid that is fixed to the world.

A cell is an occupied voxel. Space is cut into cubes 256 voxels wide, which stand on the squares of the lattice. Cells
are ordered by cube and then along a Morton curve. So a coarser cell is a run of finer ones, and a tile orders its cells
as the whole scan does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fewpoint.ops.numbering import code_table, slot_of
from fewpoint.ops.simd import (
    WIDTH,
    aligned,
    clamped,
    inline,
    kernel,
    lane_numbers,
    load,
    load_some,
    rint,
    splat,
    store,
    transpose,
    where,
)
from fewpoint.spatial.lattice import FARTHEST, Lattice

SQUARE_BITS = 8
SQUARE = 1 << SQUARE_BITS  # voxels across a square of the lattice

# A cell is one row of lanes: its centroid, its mean channels, and how many base cells it holds.
CHANNELS_AT, MASS = 3, 15

_STEP_BITS = 7  # centroids are whole 128ths of a voxel, which float32 holds exactly wherever a tile's corner is
_STEPS = 1 << _STEP_BITS
_CURVE_BITS = 3 * SQUARE_BITS
_CUBE_BITS = 21  # for each axis of a cube's place, counted from the corner
_CUBE_BIAS = 1 << (_CUBE_BITS - 1)
_FARTHEST_STEP = float(SQUARE * _STEPS * FARTHEST)


class Grid(NamedTuple):
    origin: np.ndarray  # a corner of a cube, in working positions
    voxel: float

    @property
    def lattice(self) -> Lattice:
        """One square of halo is enough: what lies beyond it reaches only the coarsest terrain, and fades."""
        return Lattice(self.origin[:2], SQUARE * self.voxel, halo=1, floor=float(self.origin[2]))

    def cube_at(self, position: ArrayLike) -> np.ndarray:
        """The x, y and z of the cube that holds a position, counted in cubes from the origin."""
        steps = (np.asarray(position) - self.origin) * (_STEPS / self.voxel)
        return (np.clip(steps, -_FARTHEST_STEP, _FARTHEST_STEP) // (_STEPS * SQUARE)).astype(np.int64)


class Cells(NamedTuple):
    """The cells of one level."""

    rows: np.ndarray  # cells x 16, with centroids in voxels from the corner
    keys: np.ndarray  # rising
    squares: np.ndarray  # each cell's square, numbered from 0


def voxelise(xyz: np.ndarray, channels: np.ndarray, grid: Grid, corner: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The base cells of n x 3 points that have channels x n values, and the cell of each point.

    `corner` is the cube that centroids are measured from. It must be near, since they are float32.
    """
    keys = np.empty(len(xyz), np.int64)
    within_voxel = np.empty((3, len(xyz)), np.float32)
    seen, cube_codes = code_table(len(xyz))
    n_cubes = _locate(xyz, grid.origin, _STEPS / grid.voxel, corner, keys, within_voxel, seen, cube_codes)
    order = np.argsort(cube_codes[:n_cubes])
    _rank_cubes(keys, np.argsort(order))
    keys, cell_of_point = unique_keys(keys, _CURVE_BITS + n_cubes.bit_length())

    shifts = np.array([2, 1, 0]) * _CUBE_BITS
    cubes = (cube_codes[order, None] >> shifts & (2**_CUBE_BITS - 1)) - _CUBE_BIAS
    rows = aligned(len(keys), WIDTH, zeros=True)
    _add_points(cell_of_point, within_voxel, channels, aligned(WIDTH, WIDTH), rows)
    _finish_cells(keys, cubes * SQUARE, rows)

    starts_square = np.append(True, (np.diff(cubes[:, :2], axis=0) != 0).any(axis=1))
    square_of_cube = np.cumsum(starts_square, dtype=np.int32) - 1
    return Cells(rows, keys, square_of_cube[keys >> _CURVE_BITS]), cell_of_point


def coarsen(cells: Cells) -> tuple[Cells, np.ndarray]:
    """The cells that are twice as wide, and each finer cell's parent among them."""
    parent, firsts = runs(cells.keys, 3)
    rows = aligned(len(firsts), WIDTH)
    _merge_cells(cells.rows, firsts, rows)
    return Cells(rows, cells.keys[firsts] >> 3, cells.squares[firsts]), parent


def unique_keys(keys: np.ndarray, key_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, for keys under 2^key_bits. The input is overwritten."""
    index_bits = len(keys).bit_length()
    if key_bits + index_bits > 63:
        distinct, inverse = np.unique(keys, return_inverse=True)
        return distinct, inverse.astype(np.int32)
    # A plain sort is vectorised and several times as fast as an argsort, so each index rides in its key.
    _attach_indices(keys, index_bits)
    keys.sort()
    inverse = np.empty(len(keys), np.int32)
    n_distinct = _detach_indices(keys, index_bits, inverse)
    return keys[:n_distinct], inverse


def runs(keys: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
    """For rising keys without their lowest `shift` bits: the run that each is in, and where each run starts."""
    run = np.empty(len(keys), np.int32)
    firsts = np.empty(len(keys) + 1, np.int32)
    n_runs = _find_runs(keys, shift, run, firsts)
    return run, firsts[:n_runs]


@inline
def spread_bits(byte: int) -> int:
    """Put two zeros before each bit."""
    byte = (byte | byte << 8) & 0x00F00F
    byte = (byte | byte << 4) & 0x0C30C3
    return (byte | byte << 2) & 0x249249


@inline
def _squeeze(bits: int) -> int:
    """The inverse of `spread_bits`."""
    bits &= 0x249249
    bits = (bits | bits >> 2) & 0x0C30C3
    bits = (bits | bits >> 4) & 0x00F00F
    return (bits | bits >> 8) & 0xFF


@kernel
def _locate(
    xyz: np.ndarray,
    origin: np.ndarray,
    scale: float,
    corner: np.ndarray,
    keys: np.ndarray,
    within_voxel: np.ndarray,
    seen: np.ndarray,
    cube_codes: np.ndarray,
) -> int:
    """Key each point by its cell, with cubes numbered as they are first seen. Returns the number of cubes."""
    keys[:] = 0
    cube_codes[:] = 0
    for axis in range(3):  # with no table to look up, these loops are vectorised
        start, first_cube = origin[axis], corner[axis] - _CUBE_BIAS
        for point in range(len(xyz)):
            steps = int(np.floor(clamped((xyz[point, axis] - start) * scale, _FARTHEST_STEP)))
            within_voxel[axis, point] = steps & (_STEPS - 1)
            keys[point] |= spread_bits(steps >> _STEP_BITS & (SQUARE - 1)) << axis
            cube = (steps >> (_STEP_BITS + SQUARE_BITS)) - first_cube
            cube_codes[point] = cube_codes[point] << _CUBE_BITS | min(max(cube, 0), 2**_CUBE_BITS - 1)
    count = 0
    for point in range(len(xyz)):
        code = cube_codes[point]  # only earlier places are overwritten
        slot = slot_of(code, seen, cube_codes)
        if not seen[slot]:
            cube_codes[count] = code
            count += 1
            seen[slot] = count
        keys[point] |= (seen[slot] - 1) << _CURVE_BITS
    return count


@kernel
def _rank_cubes(keys: np.ndarray, rank: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = rank[keys[i] >> _CURVE_BITS] << _CURVE_BITS | keys[i] & (SQUARE**3 - 1)


@kernel
def _attach_indices(keys: np.ndarray, bits: int) -> None:
    for i in range(len(keys)):
        keys[i] = keys[i] << bits | i


@kernel
def _detach_indices(packed: np.ndarray, bits: int, inverse: np.ndarray) -> int:
    """Move the distinct keys to the front, and return their number."""
    last = -1
    count = 0
    for i in range(len(packed)):
        key = packed[i] >> bits
        index = packed[i] & ((1 << bits) - 1)
        count += key != last
        inverse[index] = count - 1
        packed[count - 1] = last = key
    return count


@kernel
def _find_runs(keys: np.ndarray, shift: int, run: np.ndarray, firsts: np.ndarray) -> int:
    last = -1
    count = 0
    for i in range(len(keys)):
        firsts[count] = i
        count += keys[i] >> shift != last
        run[i] = count - 1
        last = keys[i] >> shift
    return count


@kernel
def _add_points(
    cell_of_point: np.ndarray, within_voxel: np.ndarray, channels: np.ndarray, matrix: np.ndarray, rows: np.ndarray
) -> None:
    """Add up the points of each cell. Sixteen at a time are turned from columns into rows."""
    for start in range(0, len(cell_of_point), WIDTH):
        count = min(WIDTH, len(cell_of_point) - start)
        for lane in range(WIDTH):
            store(matrix, (lane, 0), splat(lane == MASS))
        for axis in range(3):
            store(matrix, (axis, 0), load_some(within_voxel, (axis, start), count))
        for channel in range(len(channels)):
            store(matrix, (CHANNELS_AT + channel, 0), load_some(channels, (channel, start), count))
        transpose(matrix, (0, 0))
        for lane in range(count):
            cell = cell_of_point[np.uint32(start + lane)]
            store(rows, (cell, 0), load(rows, (cell, 0)) + load(matrix, (lane, 0)))


@kernel
def _finish_cells(keys: np.ndarray, cube_corners: np.ndarray, rows: np.ndarray) -> None:
    """Turn sums into means, and places within a voxel into positions."""
    lanes = lane_numbers(0)
    for cell in range(len(rows)):
        key = keys[cell]
        cube = np.uint32(key >> _CURVE_BITS)
        x, y = cube_corners[cube, 0] + _squeeze(key), cube_corners[cube, 1] + _squeeze(key >> 1)
        voxel = where(lanes < 1, x, where(lanes < 2, y, cube_corners[cube, 2] + _squeeze(key >> 2)))
        means = load(rows, (cell, 0)) / rows[cell, MASS]
        store(rows, (cell, 0), where(lanes < 3, rint(means) * (1 / _STEPS) + voxel, means))


@kernel
def _merge_cells(fine: np.ndarray, firsts: np.ndarray, rows: np.ndarray) -> None:
    """Weighted means, taken as offsets from the first child so that float32 loses nothing."""
    for cell in range(len(rows)):
        first = load(fine, (firsts[cell], 0))
        end = firsts[cell + 1] if cell + 1 < len(rows) else len(fine)
        offsets = first * 0
        mass = np.float32(0)
        for child in range(firsts[cell], end):
            offsets += (load(fine, (child, 0)) - first) * fine[child, MASS]
            mass += fine[child, MASS]
        offsets /= mass
        offsets = where(lane_numbers(0) < 3, rint(offsets * _STEPS) * (1 / _STEPS), offsets)
        store(rows, (cell, 0), where(lane_numbers(0) < MASS, first + offsets, mass))
