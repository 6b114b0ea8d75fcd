"""A network is a frozen config. The papers' networks are presets, and their ablations are fields."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from fewpoint.errors import InputError
from fewpoint.ops import MAX_NEIGHBOURS
from fewpoint.spatial.blocks import BLOCK_POINTS

MAX_CHANNELS = 8192
MAX_LINEAR_MAPS = 8


@dataclass(frozen=True, kw_only=True)
class Network:
    """The settings of an encoder and of the training-free head. The fields have the papers' symbols as names."""

    rule: Literal["modulated", "low", "taylor"]
    d: int  # frequencies an axis at level 0
    beta: float = 30  # the highest of them
    k: int  # neighbours of a centre
    k_up: int  # coarse points that the decoder averages
    levels: int = 3
    colour: bool = True
    colour_at_level0: bool
    frequencies: Literal["gaussian", "laplacian", "uniform", "log-linear"] = "gaussian"
    spread: float  # of the level frequencies
    local_encoding: Literal["none", "add", "multiply", "both"] = "both"  # the modulated rule only
    colour_term: Literal["released", "paper"] = "released"  # (x + Ep) Ec or (x + Ec) Ec; the modulated rule only
    distance_power: float = 2  # the decoder's weights are 1 / distance ** this
    unit_weight: float  # of the branch on positions scaled to the unit cube; 0 leaves a branch out
    xyz_weight: float
    gamma: float  # the head's sharpness: a score is exp(-gamma (1 - cosine))
    floor: float = 3e-8  # the least score of a background class

    def __post_init__(self) -> None:
        rules = {
            "d and levels must be 1 or more": min(self.d, self.levels) >= 1,
            f"6 d 2^levels must be at most {MAX_CHANNELS}": 6 * self.d * 2 ** min(self.levels, 20) <= MAX_CHANNELS,
            f"k and k_up must be from 1 to {MAX_NEIGHBOURS}": all(0 < k <= MAX_NEIGHBOURS for k in (self.k, self.k_up)),
            "beta, spread and gamma must be above 0": min(self.beta, self.spread, self.gamma) > 0,
            "distance_power must be from 0 to 4": 0 <= self.distance_power <= 4,
            "floor and the branch weights cannot be negative": min(self.floor, self.unit_weight, self.xyz_weight) >= 0,
            "one branch needs a weight above 0": bool(self.branches),
            "local_encoding and colour_term belong to the modulated rule": self.rule == "modulated"
            or (self.local_encoding, self.colour_term) == ("both", "released"),
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(rule)

    @property
    def branches(self) -> dict[str, float]:
        """The weight of each pass of the encoder, by the name of the positions that it runs on."""
        weights = {"unit": self.unit_weight, "xyz": self.xyz_weight}
        return {name: weight for name, weight in weights.items() if weight}

    @property
    def widths(self) -> list[int]:
        """The channels of each level, from level 0."""
        return [6 * self.d * 2**level for level in range(self.levels + 1)]


_TFS3D = Network(
    rule="modulated", d=15, k=8, k_up=8, colour_at_level0=False, spread=0.1, unit_weight=0.8, xyz_weight=0.2, gamma=400
)
_SEG_NN = Network(
    rule="low", d=20, k=16, k_up=20, colour_at_level0=True, spread=1, unit_weight=1, xyz_weight=1, gamma=100
)

PRESETS = {
    "tfs3d": _TFS3D,
    "taylorseg-nn": replace(_SEG_NN, rule="taylor"),
    "seg-nn": _SEG_NN,
    "point-nn": replace(_TFS3D, colour=False, frequencies="log-linear"),
}


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork(Network):
    """The settings of an encoder with a trained head."""

    head: Literal["quest", "seg-pn", "app", "residual"]
    wiring: Literal["paper", "released"] = "paper"
    linear_maps: int = 2  # of the projection; 0 leaves the attention to work on the encoder's own features
    pool: int = 32  # the run of points whose maximum is one row of a block's statistics
    pull: bool = True  # the cross attention: QUEST's, and APP's CAP
    push: bool = True  # APP's ACP, and Seg-PN's gate. With neither, the projection works alone.
    power: Literal["learned", "abf", "rbf"] = "learned"  # HiConv's: abf fixes it at 1, rbf at 2 and drops the sign
    sign: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        pool_divides_a_block = self.pool >= 1 and BLOCK_POINTS % self.pool == 0
        if not (0 <= self.linear_maps <= MAX_LINEAR_MAPS and pool_divides_a_block):
            raise InputError(
                f"linear_maps must be from 0 to {MAX_LINEAR_MAPS}, and pool a power of two up to {BLOCK_POINTS}"
            )
        if self.rule != "taylor" and (self.power, self.sign) != ("learned", True):
            raise InputError("power and sign belong to the taylor rule")
        if self.head == "residual" and (self.wiring == "released" or self.rule == "taylor"):
            raise InputError("the residual head has only the paper wiring, and a frozen encoder")
        if self.head != "residual" and len(self.branches) > 1:
            raise InputError("only the residual head takes two branches")


def _trained(network: Network, **changes: Any) -> TrainedNetwork:
    return TrainedNetwork(**asdict(network) | changes)


TRAINED = {
    "tfs3d-t": _trained(_TFS3D, d=10, beta=70, xyz_weight=0, head="quest"),
    "tfs3d-t*": _trained(_TFS3D, d=5, beta=70, xyz_weight=0, head="quest"),
    "taylorseg-pn": _trained(_SEG_NN, rule="taylor", d=10, k_up=10, xyz_weight=0, head="app"),
    "seg-pn": _trained(_SEG_NN, d=10, k_up=10, xyz_weight=0, head="seg-pn"),
    "tfs3d-r": _trained(_TFS3D, head="residual"),
}
