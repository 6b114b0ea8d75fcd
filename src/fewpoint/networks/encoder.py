"""The one encoder of all the networks: embed, pool down the levels, and interpolate back up."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from fewpoint.networks.config import Network
from fewpoint.networks.features import Features
from fewpoint.networks.levels import POSITION_SHARE, Draws, build_levels, log_linear
from fewpoint.ops import Array, Edges, Ops, Stencil, cpu

_float32 = partial(np.ascontiguousarray, dtype=np.float32)


class Blocks(NamedTuple):
    """B blocks of n points each."""

    xyz: Array  # B x n x 3, from each block's minimum
    unit: Array  # the same, over each block's maximum on each axis
    rgb: Array | None  # in [0, 1]

    @classmethod
    def of(cls, xyz: np.ndarray, rgb: np.ndarray | None) -> "Blocks":
        """From B x n x 3 coordinates in any place. They keep their precision until they are centred."""
        by_axis = np.ascontiguousarray(xyz.mT)
        by_axis = by_axis - by_axis.min(axis=2, keepdims=True)
        extent = by_axis.max(axis=2, keepdims=True)
        unit = by_axis / np.where(extent > 0, extent, 1)
        return cls(_float32(by_axis.mT), _float32(unit.mT), None if rgb is None else _float32(rgb))


class Stage(NamedTuple):
    """One level's points."""

    position: Array
    features: Array


class Encoder:
    def __init__(
        self, network: Network, draws: Draws, ops: Ops = cpu, convert: Callable[[np.ndarray], Array] = _float32
    ) -> None:
        self.network, self.draws, self.ops = network, draws, ops
        self.levels = build_levels(network, draws, ops, convert)
        # E0 as one matrix product and one sine: each channel has an axis, a frequency and a phase.
        self._frequencies = convert(np.kron(np.eye(3), np.repeat(log_linear(network.beta, network.d), 2)))
        self._phases = convert(np.tile([0, np.pi / 2], 3 * network.d))

    def __call__(self, blocks: Blocks, branch: str) -> Features:
        return self.decode(self.descend(blocks, branch))

    def descend(self, blocks: Blocks, branch: str) -> list[Stage]:
        ops, position, colour = self.ops, getattr(blocks, branch), blocks.rgb if self.network.colour else None
        xp = array_namespace(position)
        features = self._embed(position)
        if colour is not None and self.network.colour_at_level0:
            features = POSITION_SHARE * features + (1 - POSITION_SHARE) * self._embed(colour)
        stages = [Stage(position, features)]
        centres = ops.farthest_points(position, max(position.shape[1] // 2, 1))
        for level in self.levels[branch]:
            kept = ops.take(position, centres)
            neighbours, _ = ops.nearest(kept, position, min(self.network.k, position.shape[1]))
            features = level(Edges(position, colour, features, centres, neighbours))
            position, colour = kept, None if colour is None else ops.take(colour, centres)
            stages.append(Stage(position, features))
            # Points that are in picking order would be picked in that order again.
            first_half = xp.arange(max(position.shape[1] // 2, 1), dtype=centres.dtype, device=position.device)
            centres = xp.tile(first_half, (len(position), 1))
        return stages

    def decode(self, stages: list[Stage]) -> Features:
        decoded = None
        for coarse, fine in pairwise(reversed(stages)):
            values = coarse.features if decoded is None else decoded.dense()
            stencil = self._stencil(fine.position, coarse.position)
            decoded = Features.decode(self.ops, fine.features, values, stencil, self.network.rule != "modulated")
        assert decoded is not None
        return decoded

    def _embed(self, vectors: Array) -> Array:
        return array_namespace(vectors).sin(vectors @ self._frequencies + self._phases)

    def _stencil(self, fine: Array, coarse: Array) -> Stencil:
        index, squared = self.ops.nearest(fine, coarse, min(self.network.k_up, coarse.shape[1]))
        weight = (squared + 1e-8) ** (-self.network.distance_power / 2)
        return Stencil(index, weight / array_namespace(weight).sum(weight, axis=-1, keepdims=True))
