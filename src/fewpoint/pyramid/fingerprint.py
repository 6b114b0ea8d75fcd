"""Telling whether a scan is the one whose features were kept."""

from collections.abc import Hashable

import numpy as np

from fewpoint.method import Piece
from fewpoint.ops.simd import kernel
from fewpoint.sources import fields_of


def fingerprint(piece: Piece) -> Hashable:
    """Of all that the method reads. Arrays can be changed in place, so their identity would not do."""
    arrays = [piece.cloud.xyz, *(piece.cloud[name] for name in fields_of(*piece.sources))]
    words = (np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}").ravel() for array in arrays)
    return piece.sources, piece.core, tuple(_digest(each) for each in words)


@kernel
def _digest(words: np.ndarray) -> int:
    digest = np.uint64(len(words))
    for position in range(len(words)):
        mixed = (np.uint64(words[position]) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)) * np.uint64(
            0xBF58476D1CE4E5B9
        )
        digest += (mixed ^ mixed >> np.uint64(31)) * (mixed | np.uint64(1))
    return int(digest)
