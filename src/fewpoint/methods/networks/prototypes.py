"""The training-free head: a class is the mean of its features, and a point's score is its likeness to that mean."""

import math
from collections.abc import Mapping
from functools import reduce

from array_api_compat import array_namespace

from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.features import Features
from fewpoint.ops import Array


def class_sums(features: Features, branch: str, membership: Array) -> Array:
    """B x classes x width, from B x n x classes of ones and zeros. Added up over blocks, they are the prototypes."""
    return features.sums(membership / features.lengths[..., None] if branch == "unit" else membership)


def episode_prototypes(sums: Array) -> Array:
    """The background and then each way, from the ... x ways x shots x 2 x width sums outside and inside the masks."""
    xp = array_namespace(sums)
    by_way = xp.sum(sums, axis=-3)
    return xp.concat([xp.sum(by_way[..., 0, :], axis=-2, keepdims=True), by_way[..., 1, :]], axis=-2)


def log_scores(network: Network, features: Mapping[str, Features], prototypes: Mapping[str, Array]) -> Array:
    """B x n x classes. The scores themselves would underflow."""
    terms = []
    for branch, weight in network.branches.items():
        xp = array_namespace(prototypes[branch])
        lengths = xp.clip(xp.linalg.vector_norm(prototypes[branch], axis=-1, keepdims=True), min=1e-12)
        cosine = features[branch].dot(prototypes[branch] / lengths) / features[branch].lengths[..., None]
        terms.append(math.log(weight) - network.gamma * (1 - cosine))
    return reduce(xp.logaddexp, terms)


def with_floor(network: Network, scores: Array) -> Array:
    """Raise the score of class 0, the background, so that it takes the points that are unlike every prototype."""
    if not network.floor:
        return scores
    xp = array_namespace(scores)
    return xp.concat([xp.clip(scores[..., :1], min=math.log(network.floor)), scores[..., 1:]], axis=-1)
