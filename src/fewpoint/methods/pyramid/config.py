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
    # Which features count most: for more of the same site, for other objects than the labelled ones, or none.
    emphasis: Literal["site", "objects", "even"] = "site"
    relevance: bool = True  # features also count by how well they part the labelled classes
    dabs: float = 0  # independent examples a class; 0 estimates that from the labelled cells
    refits: int = 2  # rounds of self-training on confident unlabelled cells
    priors: bool = True
    smoothing: int = 4  # rounds

    # Tuned constants. Each is its value at one dab a class, and the power of the dabs that it grows or decays by.
    ridge_alpha: float = 0.9
    ridge_decay: float = 0.7
    bandwidth: float = 0.65  # of the Fourier features, in radians a standard deviation
    bandwidth_growth: float = 0.15
    self_training_weight: float = 1.5
    self_training_decay: float = 2
    prior_weight: float = 0.4
    prior_growth: float = 0.35

    def __post_init__(self) -> None:
        if not 16 <= self.waves <= 4096:
            raise InputError("waves must be from 16 to 4096")
        if self.dabs and not 1 <= self.dabs <= 1000:
            raise InputError("dabs must be 0, or from 1 to 1000")
        if not (0 <= self.refits <= 100 and 0 <= self.smoothing <= 100):
            raise InputError("refits and smoothing must be from 0 to 100")
        if not all(0.01 <= each <= 100 for each in (self.ridge_alpha, self.bandwidth)):
            raise InputError("ridge_alpha and bandwidth must be from 0.01 to 100")
        if not all(0 <= each <= 100 for each in (self.self_training_weight, self.prior_weight)):
            raise InputError("self_training_weight and prior_weight must be from 0 to 100")
        powers = self.ridge_decay, self.bandwidth_growth, self.self_training_decay, self.prior_growth
        if not all(0 <= each <= 2 for each in powers):
            raise InputError("a growth or a decay must be from 0 to 2")
