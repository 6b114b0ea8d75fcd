"""The default method's settings. Each part can be switched off, to see what it is worth."""

from dataclasses import dataclass
from typing import Literal

from fewpoint.errors import InputError

REFERENCE_WAVES = 512  # the number of Fourier features that the ridge was tuned at


@dataclass(frozen=True, kw_only=True)
class PyramidConfig:
    """A dab is one touch of a brush. The more dabs a class has, the more the labels decide."""

    waves: int = 512  # random Fourier features
    context: bool = True  # the shape and look of the levels above the first two
    terrain: bool = True  # heights above the terrain model
    segments: bool = True
    surroundings: bool = True  # the fine detail around a cell, and what stands above and below it
    # Which features count most: for more of the same site, for other objects than the labelled ones, or none.
    emphasis: Literal["site", "objects", "even"] = "site"
    bimodality: bool = True  # features also count by how clearly their values fall into two heaps
    relevance: bool = True  # and by how well they part the labelled classes
    dabs: float = 0  # independent examples of each class; 0 estimates them from the labelled cells
    refits: int = 3  # rounds of self-training on confident unlabelled cells
    trees: int = 32
    priors: bool = True
    local: bool = True  # a scan's own labels count most near where they lie
    pooling: float = 0.45  # the say of a cell's segment, when there are few dabs
    smoothing: int = 5  # rounds

    # Tuned constants. Most are a value at one dab a class, and the power of the dabs that it grows or decays by.
    ridge_alpha: float = 11
    tree_share: float = 0.65  # of a doubtful cell's scores, when there are many dabs
    bandwidth: float = 0.8  # of the Fourier features, in radians a standard deviation
    bandwidth_growth: float = 0.03
    self_training_weight: float = 1.5
    self_training_decay: float = 3
    prior_weight: float = 0.5
    prior_growth: float = 0.2
    anchor_weight: float = 2.5  # of all the anchors of a warm start together, in dabs
    anchor_growth: float = 0.3

    def __post_init__(self) -> None:
        if not 16 <= self.waves <= 4096:
            raise InputError("waves must be from 16 to 4096")
        if self.dabs and not 1 <= self.dabs <= 1000:
            raise InputError("dabs must be 0, or from 1 to 1000")
        if not all(0 <= each <= 100 for each in (self.refits, self.smoothing, self.trees)):
            raise InputError("refits, smoothing and trees must be from 0 to 100")
        if not all(0.01 <= each <= 100 for each in (self.ridge_alpha, self.bandwidth)):
            raise InputError("ridge_alpha and bandwidth must be from 0.01 to 100")
        if not all(0 <= each <= 100 for each in (self.self_training_weight, self.prior_weight, self.anchor_weight)):
            raise InputError("self_training_weight, prior_weight and anchor_weight must be from 0 to 100")
        if not (0 <= self.tree_share <= 1 and 0 <= self.pooling <= 1):
            raise InputError("tree_share and pooling must be from 0 to 1")
        powers = self.bandwidth_growth, self.self_training_decay, self.prior_growth, self.anchor_growth
        if not all(0 <= each <= 4 for each in powers):
            raise InputError("a growth or a decay must be from 0 to 4")
