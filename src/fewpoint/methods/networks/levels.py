"""The level rules: from a config and its random draws to one function a level, from edges to the centres' features."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fewpoint.methods.networks import printed
from fewpoint.methods.networks.config import Network
from fewpoint.ops import Array, Edges, Ops, Projection

Draws = Mapping[str, np.ndarray]
Level = Callable[[Edges], Array]

POSITION_SHARE = 0.8  # wherever position and colour are mixed
_FREQUENCY_RANGE = 1000  # the highest log-linear frequency over the lowest
_UNTRAINED_NORM = math.sqrt(1 + 1e-5)  # what a BatchNorm divides by before it has seen any data


def draw(network: Network, seed: int) -> dict[str, np.ndarray]:
    """The network's level frequencies. Each level takes as many as it needs from the front."""
    rng = np.random.default_rng(seed)
    spread = math.sqrt(network.delta) or network.spread

    def sample(count: int) -> np.ndarray:
        if network.frequencies == "laplacian":
            return rng.laplace(0, spread / math.sqrt(2), count)
        if network.frequencies == "uniform":
            return rng.uniform(-1, 1, count) * spread * math.sqrt(3)
        return rng.normal(0, spread, count)

    width = network.widths[-1]
    if network.rule == "modulated":
        kinds = ("v_position", "v_colour")
        return {f"{branch}.{kind}": np.abs(sample(width // 6)) for branch in network.branches for kind in kinds}
    draws = {"v": sample(width)}  # LoConv's
    if network.rule == "taylor":
        draws["w"] = sample(width)  # HiConv's
    return draws


def log_linear(network: Network, count: int) -> np.ndarray:
    """Angular frequencies from beta down towards beta / 1000; or, as printed, from one turn up to theta turns."""
    if network.theta:
        return 2 * math.pi * network.theta ** (np.arange(1, count + 1) / count)
    return network.beta / _FREQUENCY_RANGE ** (np.arange(count) / count)


@dataclass(frozen=True)
class Modulated:
    """TFS3D's rule: each edge's features are modulated by the encodings of its offset and of its change in colour."""

    ops: Ops
    position_frequencies: Array
    colour_frequencies: Array
    plain_form: Array  # see `_bilinear_form`
    colour_form: Array
    is_plain: bool  # whether x is as printed

    def pool(self, edges: Edges) -> Array:
        form = self.plain_form if edges.colour is None else self.colour_form
        if self.is_plain:
            stored = printed.StoredEdges(self.ops, edges, is_plain=True)
            return printed.pool_modulated(stored, self.position_frequencies, self.colour_frequencies, form)
        return self.ops.pool_modulated(edges, self.position_frequencies, self.colour_frequencies, form)

    def __call__(self, edges: Edges) -> Array:
        return self.ops.gelu(self.pool(edges) / _UNTRAINED_NORM)


@dataclass(frozen=True)
class Projected:
    """Seg-NN's rule, which is TaylorConv's LoConv, plus its fixed HiConv if there is a second matrix."""

    ops: Ops
    low: Projection
    high: Projection | None

    def __call__(self, edges: Edges) -> Array:
        return self.ops.pool_projected(edges, self.low, self.high)


def build_levels(
    network: Network, draws: Draws, ops: Ops, convert: Callable[[np.ndarray], Array]
) -> dict[str, list[Level]]:
    """Each branch's levels. `convert` turns a NumPy table into a float32 array of the backend."""

    is_plain, sees_positions = network.edges == "paper", network.taylor_term == "paper"

    def frequencies(name: str, count: int) -> np.ndarray:
        if network.frequencies == "log-linear":
            return log_linear(network, count) / (2 * math.pi)
        return np.asarray(draws[name][:count], np.float64)

    def projection(name: str, width: int) -> Projection:
        matrix = np.cos(2 * math.pi * frequencies(name, width)[:, None] * np.arange(width)) / 3
        folded = matrix.reshape(6, -1, width).sum(1)
        difference, centre = (np.concatenate([half, folded]) for half in np.split(matrix, 2))
        return Projection(convert(difference), convert(centre), convert(folded))

    def modulated(branch: str, width: int) -> Level:
        return Modulated(
            ops,
            position_frequencies=convert(frequencies(f"{branch}.v_position", width // 6)),
            colour_frequencies=convert(frequencies(f"{branch}.v_colour", width // 6)),
            plain_form=convert(_bilinear_form(network, position_share=1)),
            colour_form=convert(_bilinear_form(network, POSITION_SHARE)),
            is_plain=is_plain,
        )

    def projected(width: int) -> Level:
        low, high = projection("v", width), projection("w", width) if network.rule == "taylor" else None
        if is_plain or sees_positions:
            return printed.PrintedProjected(ops, low, high, is_plain, sees_positions)
        return Projected(ops, low, high)

    widths = network.widths[1:]
    if network.rule == "modulated":
        return {branch: [modulated(branch, width) for width in widths] for branch in network.branches}
    shared = [projected(width) for width in widths]
    return dict.fromkeys(network.branches, shared)


def _bilinear_form(network: Network, position_share: float) -> np.ndarray:
    """The matrix that makes the modulated rule's y = (x, Ep, Ec) form (1, Ep, Ec)^T."""
    x, position, colour = np.eye(3)
    one = x  # the first column stands for 1 where the first row stands for x
    mixed = position_share * position + (1 - position_share) * colour
    if network.local_encoding == "none":
        return np.outer(x, one)
    if network.local_encoding == "add":
        return np.outer(x + mixed, one)
    if network.local_encoding == "multiply":
        return np.outer(x, mixed)
    if network.colour_term == "paper":
        return np.outer(x, mixed) + np.diag(mixed)
    return np.outer(x, mixed) + np.outer(position, mixed)
