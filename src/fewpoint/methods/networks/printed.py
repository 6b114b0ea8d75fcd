"""The level rules as the papers print them, where that is not what their code computes. They run on either backend.

Every edge is stored here, so they are several times slower than the released rules.
"""

import math
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from fewpoint.ops import LEAKY_SLOPE, PROJECTED_EPSILON, STD_EPSILON, Array, Edges, Ops, Projection


class StoredEdges:
    """A level's edges, as B x m x k x C arrays. With `is_plain`, x is concat(f[c], f[j]), and not concat(df, f[c])."""

    def __init__(self, ops: Ops, edges: Edges, is_plain: bool) -> None:
        self.xp = array_namespace(edges.features)
        self.ops = ops
        self.edges = edges
        self.is_plain = is_plain
        self.offsets = self.scaled_changes(edges.position)

    def at_centres(self, values: Array) -> Array:
        return self.ops.take(values, self.edges.centres)[:, :, None]

    def at_neighbours(self, values: Array) -> Array:
        neighbours = self.edges.neighbours
        flat = self.ops.take(values, self.xp.reshape(neighbours, (len(neighbours), -1)))
        return self.xp.reshape(flat, (*neighbours.shape, -1))

    def scaled_changes(self, values: Array) -> Array:
        changes = self.at_neighbours(values) - self.at_centres(values)
        return changes / (self._std(changes) + STD_EPSILON)

    def x(self) -> Array:
        features = self.edges.features
        centre = self.at_centres(features)
        halves = (centre, self.at_neighbours(features)) if self.is_plain else (self.scaled_changes(features), centre)
        return self.xp.concat(self.xp.broadcast_arrays(*halves), axis=-1)

    def h(self) -> Array:
        """(x + E1(dp) + E1(rgb[j])) / 3."""
        x = self.x()
        return (x + self.spread(self._codes(self.offsets, self.at_neighbours), x.shape[-1])) / 3

    def h_of_centres(self) -> Array:
        """That of the edge from each centre to itself."""
        centre = self.at_centres(self.edges.features)
        x = self.xp.concat([centre if self.is_plain else 0 * centre, centre], axis=-1)
        return (x + self.spread(self._codes(0 * self.offsets[:, :, :1], self.at_centres), x.shape[-1])) / 3

    def projected(self, projection: Projection) -> Array:
        """standardise(h W), with the matrix product taken once a point."""
        features = self.edges.features
        first, second = (features @ half[: features.shape[-1]] for half in (projection.difference, projection.centre))
        if self.is_plain:
            y = self.at_centres(first) + self.at_neighbours(second)
        else:
            spread = self._std(self.at_neighbours(features) - self.at_centres(features)) + STD_EPSILON
            y = (self.at_neighbours(first) - self.at_centres(first)) / spread + self.at_centres(second)
        y = y + self._codes(self.offsets, self.at_neighbours) @ projection.folded
        return (y - self.xp.mean(y, axis=(1, 2, 3), keepdims=True)) / (self._std(y) + PROJECTED_EPSILON)

    def geometry(self) -> Array:
        """Nine values an edge: p[c], p[j] and dp."""
        position = self.edges.position
        parts = self.xp.broadcast_arrays(self.at_centres(position), self.at_neighbours(position), self.offsets)
        return self.xp.concat(parts, axis=-1)

    def encoded(self, vectors: Array, frequencies: Array) -> Array:
        """E: for each axis, the sines and then the cosines at these angular frequencies."""
        angles = vectors[..., None] * frequencies
        both = self.xp.concat([self.xp.sin(angles), self.xp.cos(angles)], axis=-1)
        return self.xp.reshape(both, (*vectors.shape[:-1], -1))

    def spread(self, codes: Array, width: int) -> Array:
        """Each code over an equal run of the channels."""
        return codes[..., (np.arange(width) * codes.shape[-1] // width).tolist()]

    def pooled(self, y: Array) -> Array:
        """leaky(max_j y)."""
        highest = self.xp.max(y, axis=2)
        return self.xp.maximum(highest, LEAKY_SLOPE * highest)

    def _codes(self, offsets: Array, colour_at: Array) -> Array:
        codes = self.encoded(offsets, 1)
        colour = self.edges.colour
        return codes if colour is None else codes + self.encoded(colour_at(colour), 1)

    def _std(self, values: Array) -> Array:
        return self.xp.std(values, axis=(1, 2, 3), correction=1, keepdims=True)


def pool_modulated(edges: StoredEdges, position_frequencies: Array, colour_frequencies: Array, form: Array) -> Array:
    """As `Ops.pool_modulated`."""
    colour = edges.edges.colour
    of_position = edges.encoded(edges.offsets, 2 * math.pi * position_frequencies)
    changes = 0 * edges.offsets if colour is None else edges.scaled_changes(colour)
    of_colour = edges.encoded(changes, 2 * math.pi * colour_frequencies)
    y = sum(
        factor * (one + by_position * of_position + by_colour * of_colour)
        for factor, (one, by_position, by_colour) in zip(
            (edges.x(), of_position, of_colour), form.tolist(), strict=True
        )
        if one or by_position or by_colour
    )
    return edges.xp.max(y, axis=2) + edges.xp.mean(y, axis=2)


@dataclass(frozen=True)
class PrintedProjected:
    """LoConv and the fixed HiConv. With `sees_positions`, HiConv's weights are cos(2 pi E1(p[c], p[j], dp))."""

    ops: Ops
    low: Projection
    high: Projection | None
    is_plain: bool
    sees_positions: bool

    def __call__(self, edges: Edges) -> Array:
        stored = StoredEdges(self.ops, edges, self.is_plain)
        low = stored.pooled(stored.projected(self.low))
        if self.high is None:
            return low
        xp = stored.xp
        turns = 2 * math.pi * stored.encoded(stored.geometry() if self.sees_positions else stored.offsets, 1)
        weights = xp.cos(turns) if self.sees_positions else xp.cos(turns) - xp.sin(turns)
        return low + stored.pooled(stored.projected(self.high) + stored.h() * stored.spread(weights, low.shape[-1]))
