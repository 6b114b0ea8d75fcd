"""The one encoder of all the networks: embed, pool down the levels, and interpolate back up."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from fewpoint._utils import extras
from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.features import DecodedFeatures
from fewpoint.methods.networks.levels import POSITION_SHARE, Draws, build_levels, log_linear
from fewpoint.ops import Array, Edges, Ops, Stencil, cpu

_MOST_BLOCKS = 128  # enough to fill a GPU
_DISTANCE_EPSILON = 1e-8  # keeps the weight of a point's own copy finite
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
        xyz = np.concatenate([part.xyz for part in parts])
        unit = np.concatenate([part.unit for part in parts])
        return cls(xyz, unit, np.concatenate(colours) if colours else None)

    def select(self, index: Any) -> "Blocks":
        return Blocks(self.xyz[index], self.unit[index], None if self.rgb is None else self.rgb[index])


class Stage(NamedTuple):
    """One level's points and their features."""

    position: Array
    features: Array


class Encoder:
    """Turns blocks into features for each point.

    `draws` are the random frequencies of its levels. `convert` turns a NumPy array into one that `ops` computes on.
    """

    def __init__(
        self, network: Network, draws: Draws, ops: Ops = cpu, convert: Callable[[np.ndarray], Array] = _float32
    ) -> None:
        self.network = network
        self.draws = draws
        self.ops = ops
        self.convert = convert
        self.levels = build_levels(network, draws, ops, convert)
        # E0 as one matrix product and one sine: each channel has an axis, a frequency and a phase.
        self._frequencies = convert(np.kron(np.eye(3), np.repeat(log_linear(network, network.d), 2)))
        self._phases = convert(np.tile([0, np.pi / 2], 3 * network.d))

    def __call__(self, blocks: Blocks, branch: str) -> DecodedFeatures:
        return self.decode(self.descend(blocks, branch))

    def with_draws(self, draws: Draws) -> "Encoder":
        """The encoder that has these random draws, which may be this one."""
        if all(np.array_equal(draws[name], own) for name, own in self.draws.items()):
            return self
        return Encoder(self.network, draws, self.ops, self.convert)

    def branches(self, blocks: Blocks) -> dict[str, DecodedFeatures]:
        """The features of each of the network's branches."""
        return {branch: self(blocks, branch) for branch in self.network.branches}

    def batches(self, sizes: Sequence[int]) -> Iterator[slice]:
        """Split blocks of these sizes into batches of one size: large ones on a GPU, and single blocks on the CPU."""
        budget = self.ops.batch_bytes(self._phases)
        start = 0
        for size, run in groupby(sizes):
            # At worst, ten arrays hold a level's edges and three its distances.
            block_bytes = 20 * size * self.network.k * self.network.widths[1] + 6 * size**2
            batch_size = min(max(budget // block_bytes, 1), _MOST_BLOCKS)
            end = start + len(list(run))
            for first in range(start, end, batch_size):
                yield slice(first, min(first + batch_size, end))
            start = end

    def descend(self, blocks: Blocks, branch: str) -> list[Stage]:
        """The points and features of each level, from level 0. A level has half the points and twice the channels."""
        ops = self.ops
        position = self.convert(getattr(blocks, branch))
        colour = self.convert(blocks.rgb) if self.network.colour and blocks.rgb is not None else None
        features = self._embed(position)
        if colour is not None and self.network.colour_at_level0:
            features = POSITION_SHARE * features + (1 - POSITION_SHARE) * self._embed(colour)
        stages = [Stage(position, features)]
        centres = ops.farthest_points(position, _n_centres(position))
        for level in self.levels[branch]:
            centre_position = ops.take(position, centres)
            neighbours, _ = ops.nearest(centre_position, position, min(self.network.k, position.shape[1]))
            features = level(Edges(position, colour, features, centres, neighbours))
            position = centre_position
            if colour is not None:
                colour = ops.take(colour, centres)
            stages.append(Stage(position, features))
            centres = _first_half(position, centres.dtype)
        return stages

    def decode(self, stages: list[Stage]) -> DecodedFeatures:
        """Interpolate from the coarsest level back to the blocks' own points."""
        standardised = self.network.rule != "modulated"
        decoded = None
        for coarse, fine in pairwise(reversed(stages)):
            values = coarse.features if decoded is None else decoded.dense()
            stencil = self._stencil(fine.position, coarse.position)
            decoded = DecodedFeatures.decode(self.ops, fine.features, values, stencil, standardised)
        assert decoded is not None
        return decoded

    def _embed(self, vectors: Array) -> Array:
        """Level 0's encoding, E0: the sines and cosines of each axis at d frequencies."""
        return array_namespace(vectors).sin(vectors @ self._frequencies + self._phases)

    def _stencil(self, fine: Array, coarse: Array) -> Stencil:
        """Each fine point's nearest coarse points, with inverse distance weights that add up to 1."""
        index, squared = self.ops.nearest(fine, coarse, min(self.network.k_up, coarse.shape[1]))
        weight = (squared + _DISTANCE_EPSILON) ** (-self.network.distance_power / 2)
        return Stencil(index, weight / array_namespace(weight).sum(weight, axis=-1, keepdims=True))


def _n_centres(position: Array) -> int:
    return max(position.shape[1] // 2, 1)


def _first_half(position: Array, dtype: Any) -> Array:
    """The next level's centres. Points in the order of farthest point sampling would be picked in that order again."""
    xp = array_namespace(position)
    indices = xp.arange(_n_centres(position), dtype=dtype, device=position.device)
    return xp.tile(indices, (len(position), 1))


def open_encoder(network: Network, draws: Draws, device: str) -> Encoder:
    """An encoder on the Numba kernels for the device "cpu", and on the torch ops for any other."""
    if device == "cpu":
        return Encoder(network, draws)
    extras.require("torch", f"the device {device}")
    from fewpoint.ops import torch as torch_ops

    return Encoder(network, draws, torch_ops, torch_ops.converter(device))
