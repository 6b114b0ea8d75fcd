"""What a user settled in the labeller for one scan, as a job of `segment` reads it: one number for each point."""

from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np

from fewpoint.cloud import UNLABELLED

_ROLE_SHIFT = 30
_CODE_OFFSET = 2  # so that 0 means the code that the file has, and 1 no class


class Role(IntEnum):
    OPEN = 0  # the model decides. If its answer may not be given, the point keeps its code.
    OWN = 1  # the point keeps the class that it has in the file, which counts for the points near it
    PAINTED = 2  # the same, and no option changes it
    FIXED = 3  # as painted, but it counts for no other point


class Settled(NamedTuple):
    """For each point of a chunk."""

    codes: np.ndarray
    roles: np.ndarray
    is_recoded: np.ndarray  # whether its code comes from the labeller, and not from the file

    @property
    def speaks(self) -> np.ndarray:
        return (self.roles == Role.OWN) | (self.roles == Role.PAINTED)


class Corrections(msgspec.Struct, frozen=True):
    file: str  # of what `encode` gives for all of the scan's points, as raw bytes. Zeros change nothing.
    locked: tuple[int, ...]  # the codes that are not given
    key: str  # equal for equal corrections

    def __repr__(self) -> str:
        return self.key  # a job is resumed by the repr of its scans, and the file's name differs from run to run

    def read(self, first: int, stored: np.ndarray) -> Settled:
        """For the points from `first` on, whose codes in the scan are `stored`."""
        numbers = np.fromfile(self.file, np.uint32, len(stored), offset=4 * first)
        codes = (numbers & (2**_ROLE_SHIFT - 1)).astype(np.int64)
        is_recoded = codes > 0
        return Settled(np.where(is_recoded, codes - _CODE_OFFSET, stored), numbers >> _ROLE_SHIFT, is_recoded)


def encode(codes: np.ndarray, roles: np.ndarray, is_recoded: np.ndarray) -> np.ndarray:
    numbers = np.where(is_recoded, np.maximum(codes, UNLABELLED) + _CODE_OFFSET, 0)
    return numbers.astype(np.uint32) | roles.astype(np.uint32) << _ROLE_SHIFT
