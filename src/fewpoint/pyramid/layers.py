"""From a piece's points to its cells at every level.

The work is dealt out in shares of whole stacks, each small enough to stay in the processor's cache.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fewpoint import parallel, sources
from fewpoint.cloud import Cloud
from fewpoint.method import Piece
from fewpoint.ops.simd import WIDTH, aligned
from fewpoint.pyramid import channels
from fewpoint.pyramid.calibration import Calibration
from fewpoint.pyramid.grid import BLOCK, coarsen, gather_cells
from fewpoint.pyramid.segments import group_means
from fewpoint.pyramid.terrain import Footing
from fewpoint.tiles import Box

LEVELS = 6
_FINE = 2  # the levels that hold most of the cells
_MARGIN = 16  # voxels around a tile's core that the two finest levels can reach
_SHARE_POINTS = 8192, 65_536  # the least and the most to aim for

Points = np.ndarray | slice


class Layer(NamedTuple):
    rows: np.ndarray  # cells x 16
    stacks: np.ndarray
    parent: np.ndarray  # in the next layer

    def select(self, cells: np.ndarray) -> "Layer":
        return Layer(np.take(self.rows, cells, axis=0), self.stacks[cells], self.parent[cells])


class Layers(NamedTuple):
    """In a tile's halo, the two finest layers hold only the cells near the core, and their parents mean nothing."""

    layers: list[Layer]
    fields: list[np.ndarray]  # the base cells' means of the user's own fields, sixteen to a table
    owner: np.ndarray  # each point's base cell
    starts: np.ndarray  # each share's first cell in each layer, and the ends
    footings: list[Footing]
    in_core: np.ndarray  # for each share
    core: Box | None  # in the rows' voxels


class _Share(NamedTuple):
    layers: list[Layer]
    fields: list[np.ndarray]
    owner: np.ndarray | None
    footing: Footing


def own_fields(names: Sequence[str]) -> list[list[str]]:
    """The fields that the user named, in groups of a table's width."""
    named = [source for source in names if source not in sources.USUAL]
    return [named[start : start + WIDTH] for start in range(0, len(named), WIDTH)]


def build_layers(piece: Piece, calibration: Calibration) -> Layers:
    cloud, grid = piece.cloud, calibration.grid
    squares = grid.lattice.squares(cloud.xyz)
    order, ends = squares.order(), np.cumsum(squares.counts)
    inside = np.ones(len(ends), bool) if piece.core is None else piece.core.holds(squares.places)
    size = np.clip(len(cloud) // 6, *_SHARE_POINTS)
    firsts = np.flatnonzero(np.diff((ends - squares.counts // 2) // size * 2 + inside, prepend=-1))
    points: list[Points] = [*np.split(order, ends[firsts[1:] - 1])] if len(firsts) > 1 else [slice(None)]
    # Float32 positions are taken from the middle point's block, where a stray point cannot drag it.
    middle = np.searchsorted(ends, len(cloud) // 2, "right")
    own = order[ends[middle] - squares.counts[middle] : ends[middle]]
    heights = cloud.xyz[own[:: len(own) // 1000 + 1], 2]
    corner = grid.block_at([*cloud.xyz[order[len(cloud) // 2], :2], np.median(heights)])
    core = piece.core and Box(*((np.array(piece.core) - np.tile(corner[:2], 2)) * BLOCK).tolist())

    def build(number: int) -> _Share:
        near = None if core is None or inside[firsts[number]] else core.grown(_MARGIN)
        return _share(cloud.select(points[number]), piece.sources, piece.white, calibration, corner, near)

    shares = zip((parallel.imap if len(points) > 1 else map)(build, range(len(points))), points, strict=True)
    return Layers(*_joined(shares, len(cloud), len(own_fields(calibration.sources))), inside[firsts], core)


def _share(
    cloud: Cloud, present: Sequence[str], white: int, calibration: Calibration, corner: np.ndarray, near: Box | None
) -> _Share:
    """`near` is given in a halo."""
    values = channels.read_channels(cloud, present, calibration.range_of, white)
    level, owner = gather_cells(cloud.xyz, values, calibration.grid, corner)
    levels, parents = [level], []
    for _ in range(1, LEVELS):
        level, parent = coarsen(level)
        levels.append(level)
        parents.append(parent)
    parents.append(np.zeros(len(level.keys), np.int32))
    layers = [Layer(each.rows, each.stacks, parent) for each, parent in zip(levels, parents, strict=True)]
    footing = Footing.of(levels[0].rows, parents[0], levels[1], parents[1])
    if near is not None:
        kept = near.holds(levels[1].rows)
        layers[:2] = layers[0].select(np.flatnonzero(kept[parents[0]])), layers[1].select(np.flatnonzero(kept))
        return _Share(layers, [], None, footing)
    fields = []
    for group in own_fields(calibration.sources):
        table = aligned(len(owner), WIDTH, zeros=True)
        for column, name in enumerate(group):
            if name in present:
                table[:, column] = channels.squashed(cloud[name], *calibration.range_of[name])
        fields.append(group_means(table, owner, len(parents[0])))
    return _Share(layers, fields, owner, footing)


def _joined(
    shares: Iterable[tuple[_Share, Points]], count: int, field_tables: int
) -> tuple[list[Layer], list[np.ndarray], np.ndarray, np.ndarray, list[Footing]]:
    """From each share and its points. The large arrays are filled as they come, so no fine cell is held twice."""
    # There are never more cells than points, and room that is not written to takes no memory.
    rows, fields = ([aligned(count, WIDTH) for _ in range(tables)] for tables in (_FINE, field_tables))
    owner, starts, stacks, footings = np.zeros(count, np.int32), [np.zeros(LEVELS, int)], 0, []
    parts: list[list[Layer]] = []
    for share, points in shares:
        firsts = starts[-1].tolist()
        starts.append(starts[-1] + [len(layer.rows) for layer in share.layers])
        parts.append([])
        for level, (layer, above) in enumerate(zip(share.layers, [*firsts[1:], 0], strict=True)):
            if level < _FINE:
                rows[level][firsts[level] : starts[-1][level]] = layer.rows
            parts[-1].append(
                Layer(layer.rows if level >= _FINE else rows[level], layer.stacks + stacks, layer.parent + above)
            )
        if share.owner is not None:
            owner[points] = share.owner + firsts[0]
            for table, means in zip(fields, share.fields, strict=True):
                table[firsts[0] : starts[-1][0]] = means
        stacks += int(share.layers[-1].stacks[-1]) + 1
        footings.append(share.footing)
    layers = []
    for level, (total, some) in enumerate(zip(starts[-1], zip(*parts, strict=True), strict=True)):
        all_rows, all_stacks, parents = zip(*some, strict=True)
        joined = rows[level][:total] if level < _FINE else np.concatenate(all_rows, out=aligned(total, WIDTH))
        layers.append(Layer(joined, np.concatenate(all_stacks), np.concatenate(parents)))
    return layers, fields, owner, np.array(starts), footings
