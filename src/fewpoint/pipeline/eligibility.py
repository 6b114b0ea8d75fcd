"""Which points of a chunk are in the tiles, and which may change. It is worked out as a scan is read, and kept."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint.io import files


class Eligibility(NamedTuple):
    """Two masks."""

    usable: np.ndarray
    asked: np.ndarray  # the usable points that may get another class

    def save(self, folder: Path, chunk: int) -> None:
        files.save_array(_file(folder, chunk), np.stack([np.packbits(mask) for mask in self]))

    @classmethod
    def load(cls, folder: Path, chunk: int, n_points: int) -> "Eligibility":
        return cls(*np.unpackbits(np.load(_file(folder, chunk)), axis=1, count=n_points).view(bool))


def _file(folder: Path, chunk: int) -> Path:
    return folder / f"{chunk}.eligible"
