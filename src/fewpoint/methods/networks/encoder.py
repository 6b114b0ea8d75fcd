"""The one encoder of all the networks: embed, pool down the levels, and interpolate back up."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from fewpoint._utils import extras
from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.features import Features
from fewpoint.methods.networks.levels import POSITION_SHARE, Draws, build_levels, log_linear
from fewpoint.ops import Array, Edges, Ops, Stencil, cpu

_MOST_BLOCKS = 128  # enough to fill a GPU
_float32 = partial(np.ascontiguousarray, dtype=np.float32)


class Blocks(NamedTuple):
    """B blocks of n points each."""

    xyz: np.ndarray  # B x n x 3, from each block's minimum
    unit: np.ndarray  # the same, over each block's maximum on each axis
    rgb: np.ndarray | None  # in [0, 1]

    @classmethod
    def of(cls, xyz: np.ndarray, rgb: np.ndarray | None) -> "Blocks":
        """From B x n x 3 coordinates in any place. They keep their precision until they are centred."""
        by_axis = np.ascontiguousarray(xyz.mT)
        by_axis = by_axis - by_axis.min(axis=2, keepdims=True)
        extent = by_axis.max(axis=2, keepdims=True)
        unit = by_axis / np.where(extent > 0, extent, 1)
        return cls(_float32(by_axis.mT), _float32(unit.mT), None if rgb is None else _float32(rgb))

    @classmethod
    def join(cls, parts: Sequence["Blocks"]) -> "Blocks":
        colours = [part.rgb for part in parts if part.rgb is not None]
        xyz, unit = np.concatenate([part.xyz for part in parts]), np.concatenate([part.unit for part in parts])
        return cls(xyz, unit, np.concatenate(colours) if colours else None)

    def select(self, index: Any) -> "Blocks":
        return Blocks(self.xyz[index], self.unit[index], None if self.rgb is None else self.rgb[index])


class Stage(NamedTuple):
    """One level's points."""

    position: Array
    features: Array


class Encoder:
    def __init__(
        self, network: Network, draws: Draws, ops: Ops = cpu, convert: Callable[[np.ndarray], Array] = _float32
    ) -> None:
        self.network, self.draws, self.ops, self.convert = network, draws, ops, convert
        self.levels = build_levels(network, draws, ops, convert)
        # E0 as one matrix product and one sine: each channel has an axis, a frequency and a phase.
        self._frequencies = convert(np.kron(np.eye(3), np.repeat(log_linear(network.beta, network.d), 2)))
        self._phases = convert(np.tile([0, np.pi / 2], 3 * network.d))

    def __call__(self, blocks: Blocks, branch: str) -> Features:
        return self.decode(self.descend(blocks, branch))

    def with_draws(self, draws: Draws) -> "Encoder":
        """The encoder that has these random draws, which may be this one."""
        if all(np.array_equal(draws[name], own) for name, own in self.draws.items()):
            return self
        return Encoder(self.network, draws, self.ops, self.convert)

    def branches(self, blocks: Blocks) -> dict[str, Features]:
        return {branch: self(blocks, branch) for branch in self.network.branches}

    def batches(self, sizes: Sequence[int]) -> Iterator[slice]:
        """Runs of blocks of one size that go through together: many on a GPU, and one on the CPU's threads."""
        start, room = 0, self.ops.batch_bytes(self._phases)
        for size, run in groupby(sizes):
            # At worst, ten arrays hold a level's edges and three its distances.
            block_bytes = 20 * size * self.network.k * self.network.widths[1] + 6 * size**2
            end, step = start + len(list(run)), min(max(room // block_bytes, 1), _MOST_BLOCKS)
            yield from (slice(first, min(first + step, end)) for first in range(start, end, step))
            start = end

    def descend(self, blocks: Blocks, branch: str) -> list[Stage]:
        ops, position = self.ops, self.convert(getattr(blocks, branch))
        colour = self.convert(blocks.rgb) if self.network.colour and blocks.rgb is not None else None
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


def open_encoder(network: Network, draws: Draws, device: str) -> Encoder:
    """On the fused kernels for "cpu", and on the torch ops for any other device."""
    if device == "cpu":
        return Encoder(network, draws)
    extras.require("torch", f"the device {device}")
    from fewpoint.ops import torch as torch_ops

    return Encoder(network, draws, torch_ops, torch_ops.converter(device))
