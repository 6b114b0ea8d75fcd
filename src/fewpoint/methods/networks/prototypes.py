"""The training-free head: a class's prototype is its mean feature, and a point's score is its likeness to that.

Scans and episodes take the same three steps, on any backend: `class_sums` of the labelled blocks, `add_sums` or
`episode_prototypes` to join them, and `log_scores` of the blocks to label. Only a prototype's direction counts, so
a sum stands for a mean.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from array_api_compat import array_namespace

from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.features import DecodedFeatures
from fewpoint.ops import Array

ByBranch = dict[str, Array]

LEAST_LENGTH = 1e-12  # keeps an empty class's cosine from being 0 / 0


def class_sums(features: Mapping[str, DecodedFeatures], membership: Array) -> ByBranch:
    """Each class's sum of features in each block: B x classes x width, from a B x n x classes one-hot array."""
    sums = {}
    for branch, decoded in features.items():
        # The unit branch scales each point's features to length 1 first.
        weights = membership / decoded.lengths[..., None] if branch == "unit" else membership
        sums[branch] = decoded.sums(weights)
    return sums


def mask_membership(masks: Sequence[np.ndarray]) -> np.ndarray:
    """The B x n x 2 membership of an episode's supports: outside each block's mask, and inside it."""
    inside = np.array(masks)
    return np.stack([~inside, inside], axis=-1).astype(np.float32)


def add_sums(prototypes: ByBranch, sums: ByBranch) -> ByBranch:
    """A scan's classes x width prototypes so far, with the `class_sums` of one more batch of blocks added."""
    return {branch: prototypes.get(branch, 0) + by_block.sum(axis=0) for branch, by_block in sums.items()}


def episode_prototypes(batches: Sequence[ByBranch], ways: int, shots: int) -> ByBranch:
    """Episodes x (1 + ways) x width prototypes, with the background first.

    `batches` holds the `class_sums` of the supports under `mask_membership`, by episode, then way, then shot.
    """
    prototypes = {}
    for branch, first in batches[0].items():
        xp = array_namespace(first)
        by_block = xp.concat([sums[branch] for sums in batches])
        by_way = xp.sum(xp.reshape(by_block, (-1, ways, shots, *by_block.shape[1:])), axis=2)
        outside, inside = by_way[:, :, 0], by_way[:, :, 1]
        background = xp.sum(outside, axis=1, keepdims=True)
        prototypes[branch] = xp.concat([background, inside], axis=1)
    return prototypes


def log_scores(network: Network, features: Mapping[str, DecodedFeatures], prototypes: ByBranch) -> Array:
    """B x n x classes logarithms of the scores, which themselves would underflow.

    The prototypes are classes x width, or B x classes x width if each block has its own.
    """
    terms = []
    for branch, weight in network.branches.items():
        xp = array_namespace(prototypes[branch])
        lengths = xp.clip(xp.linalg.vector_norm(prototypes[branch], axis=-1, keepdims=True), min=LEAST_LENGTH)
        cosine = features[branch].dot(prototypes[branch] / lengths) / features[branch].lengths[..., None]
        terms.append(math.log(weight) - network.gamma * (1 - cosine))
    return reduce(xp.logaddexp, terms)


def episode_labels(network: Network, scores: Array) -> Array:
    """Each point's class from its log scores. The floor gives the background the points that are like no prototype."""
    xp = array_namespace(scores)
    if network.floor:
        background = xp.clip(scores[..., :1], min=math.log(network.floor))
        scores = xp.concat([background, scores[..., 1:]], axis=-1)
    return xp.argmax(scores, axis=-1)
