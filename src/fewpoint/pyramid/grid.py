"""Sorting points into cells, and cells into coarser ones, on a grid that is fixed to the world.

Space is cut into cubic blocks. Cells are ordered by block and then along a Morton curve, so a coarser cell is a run
of finer ones, and any part of a scan orders its cells as the whole does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fewpoint.ops.numbering import code_table, slot_of
from fewpoint.ops.simd import WIDTH, aligned, inline, kernel, lane_numbers, load, rint, store, where
from fewpoint.tiles import FARTHEST, Lattice

BLOCK_BITS = 8
BLOCK = 1 << BLOCK_BITS

# A cell is one row of lanes: its centroid, its mean channels, and how many base cells it holds.
CHANNELS_AT, MASS = 3, 15

_STEP_BITS = 7  # centroids are whole 128ths of a voxel, which float32 holds exactly wherever a tile's origin is
_STEPS = 1 << _STEP_BITS
_CODE_BITS = FARTHEST.bit_length() + 1
_FARTHEST = float(BLOCK * _STEPS * FARTHEST)


class Grid(NamedTuple):
    origin: np.ndarray  # a corner of a block, in the scan's coordinates
    voxel: float

    @property
    def lattice(self) -> Lattice:
        """A square is a stack of blocks. What lies beyond the next reaches only the coarsest terrain, and fades."""
        return Lattice(self.origin[:2], BLOCK * self.voxel, halo=1)

    def block_at(self, position: ArrayLike) -> np.ndarray:
        steps = np.clip((np.asarray(position) - self.origin) * (_STEPS / self.voxel), -_FARTHEST, _FARTHEST)
        return (steps // (_STEPS * BLOCK)).astype(np.int64)


class Level(NamedTuple):
    rows: np.ndarray  # cells x 16
    keys: np.ndarray  # rising
    stacks: np.ndarray  # each cell's upright stack of blocks


def gather_cells(xyz: np.ndarray, channels: np.ndarray, grid: Grid, corner: np.ndarray) -> tuple[Level, np.ndarray]:
    """The base cells of n x 3 points with channels x n values, and each point's. Rows start from a corner block."""
    keys, within = np.empty(len(xyz), np.int64), np.empty((len(xyz), 3), np.uint8)
    seen, codes = code_table(len(xyz))
    codes = codes[: _locate(xyz, grid.origin, _STEPS / grid.voxel, keys, within, seen, codes)]
    order = np.argsort(codes)
    _rank_blocks(keys, np.argsort(order))
    keys, owner = unique_keys(keys, 3 * BLOCK_BITS + len(codes).bit_length())
    places = (codes[order, None] >> np.array([2, 1, 0]) * _CODE_BITS & (2**_CODE_BITS - 1)) - 2 ** (_CODE_BITS - 1)
    starts_stack = np.append(True, (np.diff(places[:, :2], axis=0) != 0).any(axis=1))
    block = keys >> 3 * BLOCK_BITS
    rows = aligned(len(keys), WIDTH, zeros=True)
    _fill_cells(keys, owner, within, channels, (places - corner) * BLOCK, rows)
    stack_of_block = np.cumsum(starts_stack, dtype=np.int32) - 1
    return Level(rows, keys, stack_of_block[block]), owner


def coarsen(level: Level) -> tuple[Level, np.ndarray]:
    """The level with cells twice as wide, and each finer cell's parent in it."""
    parent, firsts = runs(level.keys, 3)
    rows = aligned(len(firsts), WIDTH)
    _merge_cells(level.rows, firsts, rows)
    return Level(rows, level.keys[firsts] >> 3, level.stacks[firsts]), parent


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
    return keys[: _detach_indices(keys, index_bits, inverse)], inverse


def runs(keys: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
    """For rising keys without their low bits: the run that each is in, and where each run starts."""
    run, firsts = np.empty(len(keys), np.int32), np.empty(len(keys) + 1, np.int32)
    return run, firsts[: _find_runs(keys, shift, run, firsts)]


@inline
def _spread(byte: int) -> int:
    byte = (byte | byte << 8) & 0x00F00F
    byte = (byte | byte << 4) & 0x0C30C3
    return (byte | byte << 2) & 0x249249


@inline
def _squeeze(bits: int) -> int:
    bits &= 0x249249
    bits = (bits | bits >> 2) & 0x0C30C3
    bits = (bits | bits >> 4) & 0x00F00F
    return (bits | bits >> 8) & 0xFF


@kernel
def _locate(
    xyz: np.ndarray,
    origin: np.ndarray,
    scale: float,
    keys: np.ndarray,
    within: np.ndarray,
    seen: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Key each point by its cell, with blocks numbered as they are first seen. Returns the number of blocks."""
    count = 0
    for point in range(len(xyz)):
        code = curve = 0
        for axis in range(3):
            steps = int(np.floor(min(max((xyz[point, axis] - origin[axis]) * scale, -_FARTHEST), _FARTHEST)))
            within[point, axis] = steps & (_STEPS - 1)
            curve |= _spread(steps >> _STEP_BITS & (BLOCK - 1)) << axis
            code = code << _CODE_BITS | (steps >> (_STEP_BITS + BLOCK_BITS)) + (1 << (_CODE_BITS - 1))
        slot = slot_of(code, seen, codes)
        if not seen[slot]:
            codes[count], seen[slot], count = code, count + 1, count + 1
        keys[point] = (seen[slot] - 1) << 3 * BLOCK_BITS | curve
    return count


@kernel
def _rank_blocks(keys: np.ndarray, rank: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = rank[keys[i] >> 3 * BLOCK_BITS] << 3 * BLOCK_BITS | keys[i] & (BLOCK**3 - 1)


@kernel
def _attach_indices(keys: np.ndarray, bits: int) -> None:
    for i in range(len(keys)):
        keys[i] = keys[i] << bits | i


@kernel
def _detach_indices(packed: np.ndarray, bits: int, inverse: np.ndarray) -> int:
    last, count = -1, 0
    for i in range(len(packed)):
        key, index = packed[i] >> bits, packed[i] & ((1 << bits) - 1)
        count += key != last
        inverse[index], packed[count - 1], last = count - 1, key, key
    return count


@kernel
def _find_runs(keys: np.ndarray, shift: int, run: np.ndarray, firsts: np.ndarray) -> int:
    last, count = -1, 0
    for i in range(len(keys)):
        firsts[count] = i
        count += keys[i] >> shift != last
        run[i], last = count - 1, keys[i] >> shift
    return count


@kernel
def _fill_cells(
    keys: np.ndarray, owner: np.ndarray, within: np.ndarray, channels: np.ndarray, corners: np.ndarray, rows: np.ndarray
) -> None:
    for point in range(len(owner)):
        cell = owner[point]
        for axis in range(3):
            rows[cell, axis] += within[point, axis]
        for channel in range(len(channels)):
            rows[cell, CHANNELS_AT + channel] += channels[channel, point]
        rows[cell, MASS] += 1
    for cell in range(len(rows)):
        means = load(rows, (cell, 0)) / rows[cell, MASS]
        store(rows, (cell, 0), where(lane_numbers(0) < 3, rint(means) * (1 / _STEPS), means))
        for axis in range(3):
            rows[cell, axis] += corners[keys[cell] >> 3 * BLOCK_BITS, axis] + _squeeze(keys[cell] >> axis)


@kernel
def _merge_cells(fine: np.ndarray, firsts: np.ndarray, rows: np.ndarray) -> None:
    for cell in range(len(rows)):
        first = load(fine, (firsts[cell], 0))
        offsets, mass = first * 0, np.float32(0)
        for child in range(firsts[cell], firsts[cell + 1] if cell + 1 < len(rows) else len(fine)):
            offsets += (load(fine, (child, 0)) - first) * fine[child, MASS]
            mass += fine[child, MASS]
        offsets /= mass
        offsets = where(lane_numbers(0) < 3, rint(offsets * _STEPS) * (1 / _STEPS), offsets)
        store(rows, (cell, 0), where(lane_numbers(0) < MASS, first + offsets, mass))
