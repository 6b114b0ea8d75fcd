"""Numbering things inside a kernel: codes in the order that they are first seen, and joined sets."""

import numpy as np

from fewpoint.ops.simd import inline


def code_table(most: int) -> tuple[np.ndarray, np.ndarray]:
    """An empty hash table, and room for the codes in order."""
    return np.zeros(2 << most.bit_length(), np.int32), np.empty(most, np.int64)


@inline
def slot_of(code: int, seen: np.ndarray, codes: np.ndarray) -> np.uint32:
    """Where `seen` has the code's number plus one, or 0 if it is new."""
    slot = np.uint32(((code ^ code >> 29) * 0x2545F4914F6CDD1D >> 32) & (len(seen) - 1))
    while seen[slot] and codes[np.uint32(seen[slot] - 1)] != code:
        slot = np.uint32((slot + 1) & (len(seen) - 1))
    return slot


@inline
def find_root(root: np.ndarray, node: int) -> np.uint32:
    """The leader of a node's set, in a union-find forest. The path to it is halved on the way."""
    here = np.uint32(node)
    while root[here] != here:
        root[here] = root[np.uint32(root[here])]
        here = np.uint32(root[here])
    return here
