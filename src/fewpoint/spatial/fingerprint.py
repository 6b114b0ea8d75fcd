"""Telling whether a cloud is the one whose features were kept."""

from collections.abc import Collection, Hashable

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.ops.simd import kernel
from fewpoint.spatial.attributes import fields_of

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MIXER = np.uint64(0xBF58476D1CE4E5B9)


def fingerprint(cloud: Cloud, attributes: Collection[str]) -> Hashable:
    """Of its positions and those attributes. Arrays can be changed in place, so their identity would not do."""
    return _digest_of(cloud.xyz), *((name, _digest_of(cloud[name])) for name in fields_of(*attributes))


def _digest_of(array: np.ndarray) -> int:
    return _digest(np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}").ravel())


@kernel
def _digest(words: np.ndarray) -> int:
    digest = np.uint64(len(words))
    for position in range(len(words)):
        mixed = (np.uint64(words[position]) + np.uint64(position) * _GOLDEN_RATIO) * _MIXER
        digest += (mixed ^ mixed >> np.uint64(31)) * (mixed | np.uint64(1))
    return int(digest)
