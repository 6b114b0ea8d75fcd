"""The default method's settings. Each part can be switched off, to see what it is worth."""

from dataclasses import dataclass
from typing import Literal

from fewpoint.errors import InputError


@dataclass(frozen=True, kw_only=True)
class PyramidConfig:
    waves: int = 512
    context: bool = True  # the shape and look of the levels above the first two
    terrain: bool = True  # heights above the terrain model
    segments: bool = True
    # Which features count most: for more of the same site, for other objects than the labelled ones, or none.
    emphasis: Literal["site", "objects", "even"] = "site"
    relevance: bool = True  # features also count by how well they part the labelled classes
    dabs: float = 0  # independent examples a class; 0 estimates that from the labelled cells
    refits: int = 2  # with confident unlabelled cells
    priors: bool = True
    smoothing: int = 4  # rounds

    def __post_init__(self) -> None:
        if not 16 <= self.waves <= 4096:
            raise InputError("waves must be from 16 to 4096")
        if self.dabs and not 1 <= self.dabs <= 1000:
            raise InputError("dabs must be 0, or from 1 to 1000")
        if not (0 <= self.refits <= 100 and 0 <= self.smoothing <= 100):
            raise InputError("refits and smoothing must be from 0 to 100")
