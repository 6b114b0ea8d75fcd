"""A network is a frozen config. The papers' networks are presets, and their ablations are fields."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from fewpoint._utils.settings import configured
from fewpoint.errors import InputError
from fewpoint.ops import MAX_NEIGHBOURS
from fewpoint.spatial.blocks import BLOCK_POINTS

MAX_CHANNELS = 8192
MAX_LINEAR_MAPS = 8
MAX_GRAPH_SETTING = 1000


@dataclass(frozen=True, kw_only=True)
class Network:
    """The settings of an encoder and of the training-free head. The fields have the papers' symbols as names."""

    rule: Literal["modulated", "low", "taylor"]
    d: int  # frequencies an axis at level 0
    beta: float = 30  # the highest of them
    theta: float = 0  # if not 0, they are theta^(i/d) turns, as printed
    k: int  # neighbours of a centre
    k_up: int  # coarse points that the decoder averages
    levels: int = 3
    colour: bool = True
    colour_at_level0: bool
    frequencies: Literal["gaussian", "laplacian", "uniform", "log-linear"] = "gaussian"
    spread: float  # of the level frequencies
    delta: float = 0  # if not 0, their variance, as printed
    edges: Literal["released", "paper"] = "released"  # x = concat(df, f[c]) or concat(f[c], f[j])
    taylor_term: Literal["released", "paper"] = "released"  # HiConv sees dp, or also p[c] and p[j]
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
            "theta and delta cannot be negative": min(self.theta, self.delta) >= 0,
            "taylor_term belongs to the taylor rule": self.rule == "taylor" or self.taylor_term == "released",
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
class Head:
    """The settings of a trained network's head. Any but the residual one goes with any encoder."""

    head: Literal["quest", "seg-pn", "app", "residual", "protonet", "mpti"]
    wiring: Literal["paper", "released"] = "paper"
    linear_maps: int = 2  # of the projection; 0 leaves the attention to work on the encoder's own features
    pool: int = 32  # the run of points whose maximum is one row of a block's statistics
    pull: bool = True  # the cross attention: QUEST's, and APP's CAP
    push: bool = True  # APP's ACP, and Seg-PN's gate. With neither, the projection works alone.
    distance: Literal["euclidean", "cosine"] = "cosine"  # ProtoNet's
    prototypes: int = 100  # MPTI's, for each class
    links: int = 200  # from each node of MPTI's graph

    def __post_init__(self) -> None:
        pool_divides_a_block = self.pool >= 1 and BLOCK_POINTS % self.pool == 0
        if not (0 <= self.linear_maps <= MAX_LINEAR_MAPS and pool_divides_a_block):
            raise InputError(
                f"linear_maps must be from 0 to {MAX_LINEAR_MAPS}, and pool a power of two up to {BLOCK_POINTS}"
            )
        if not all(1 <= each <= MAX_GRAPH_SETTING for each in (self.prototypes, self.links)):
            raise InputError(f"prototypes and links must be from 1 to {MAX_GRAPH_SETTING}")
        if self.wiring == "released" and not self.has_attention:
            raise InputError(f"the {self.head} head has only the paper wiring")

    @property
    def has_attention(self) -> bool:
        return self.head in ("quest", "seg-pn", "app")


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork(Head, Network):
    """The settings of one of the papers' encoders with a trained head."""

    power: Literal["learned", "abf", "rbf"] = "learned"  # HiConv's: abf fixes it at 1, rbf at 2 and drops the sign
    sign: bool = True
    alternate: bool = False  # whether TaylorConv and the head take turns to learn

    def __post_init__(self) -> None:
        Network.__post_init__(self)
        Head.__post_init__(self)
        if self.rule != "taylor" and (self.power, self.sign, self.alternate) != ("learned", True, False):
            raise InputError("power, sign and alternate belong to the taylor rule")
        if self.head == "residual" and self.rule == "taylor":
            raise InputError("the residual head has a frozen encoder")
        if self.head != "residual" and len(self.branches) > 1:
            raise InputError("only the residual head takes two branches")


@dataclass(frozen=True, kw_only=True)
class Dgcnn:
    """The settings of the pre-trained encoder."""

    k: int = 20  # neighbours of a point
    colour: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.k <= MAX_NEIGHBOURS:
            raise InputError(f"k must be from 1 to {MAX_NEIGHBOURS}")


@dataclass(frozen=True, kw_only=True)
class Baseline(Head, Dgcnn):
    """The settings of DGCNN with a head."""

    attention: bool = True  # over each block's points

    def __post_init__(self) -> None:
        Dgcnn.__post_init__(self)
        Head.__post_init__(self)
        if self.head == "residual":
            raise InputError("the residual head corrects a training-free encoder, not DGCNN")


def _trained(network: Network, **changes: Any) -> TrainedNetwork:
    return TrainedNetwork(**asdict(network) | changes)


TRAINED = {
    "tfs3d-t": _trained(_TFS3D, d=10, beta=70, xyz_weight=0, head="quest"),
    "tfs3d-t*": _trained(_TFS3D, d=5, beta=70, xyz_weight=0, head="quest"),
    "taylorseg-pn": _trained(_SEG_NN, rule="taylor", d=10, k_up=10, xyz_weight=0, head="app"),
    "seg-pn": _trained(_SEG_NN, d=10, k_up=10, xyz_weight=0, head="seg-pn"),
    "tfs3d-r": _trained(_TFS3D, head="residual"),
}

ENCODER = "dgcnn"  # the method that pre-trains the baselines' encoder
BASELINES = {
    "protonet": Baseline(head="protonet", attention=False),
    "mpti": Baseline(head="mpti", attention=False),
    "attmpti": Baseline(head="mpti"),
    "dgcnn-quest": Baseline(head="quest"),
    "dgcnn-app": Baseline(head="app"),
}
WITH_WEIGHTS: dict[str, Any] = TRAINED | BASELINES

# What form=paper sets: for every network, and for each level rule.
_AS_PRINTED: dict[str, object] = {"edges": "paper", "distance_power": 1, "xyz_weight": 0}
_AS_PRINTED_BY_RULE: dict[str, dict[str, object]] = {
    "modulated": {"theta": 20, "delta": 0.1, "colour_at_level0": True, "colour_term": "paper"},
    "low": {"theta": 30},
    "taylor": {"theta": 30, "taylor_term": "paper"},
}


def network_of(method: str, settings: Mapping[str, object]) -> Any:
    """A method's config, with these changes. `form=paper` makes all those that follow the papers' equations."""
    preset = (PRESETS | WITH_WEIGHTS)[method]
    if not isinstance(preset, Network):
        return configured(preset, settings)
    changes = dict(settings)
    form = str(changes.pop("form", "released")).strip().lower()
    if form not in ("released", "paper"):
        raise InputError(f"form must be one of released, paper, not {form!r}")
    if form == "paper":
        printed = _AS_PRINTED | _AS_PRINTED_BY_RULE[preset.rule]
        if isinstance(preset, TrainedNetwork) and preset.rule == "taylor":
            printed["alternate"] = True
        changes = printed | changes
    return configured(preset, changes)
