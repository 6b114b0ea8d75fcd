"""The baselines' heads, which have no weights. From Zhao et al., "Few-shot 3D Point Cloud Semantic Segmentation"."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpoint.methods.networks.trained.heads import Supports, Ways, membership
from fewpoint.ops.torch import graphs

_COSINE_SCALE = 10
_DAMPING = 0.99  # of the label propagation
_LEAST_DEGREE = 2.2e-16  # as in the authors' code, for a node whose weights all underflow


class PrototypeHead(nn.Module):
    """ProtoNet: a point's score is its likeness to each class's mean feature."""

    def __init__(self, distance: str) -> None:
        super().__init__()
        self.distance = distance

    def classes(self, support: Ways, mask: Ways, background: bool = True) -> Supports:
        def means(block: Tensor, inside: Tensor) -> Tensor:
            weights = membership(inside, block.dtype)
            return weights @ block / weights.sum(1, keepdim=True).clamp(min=1)

        by_way = [torch.stack(list(map(means, *way))).mean(0) for way in zip(support, mask, strict=True)]
        outside, prototypes = torch.stack(by_way).unbind(1)
        if background:
            prototypes = torch.cat([outside.mean(0, keepdim=True), prototypes])
        return Supports(prototypes, prototypes[:0])

    def scores(self, classes: Supports, queries: Sequence[Tensor]) -> list[Tensor]:
        prototypes = classes.prototypes
        if self.distance == "cosine":
            directions = functional.normalize(prototypes, dim=-1)
            return [_COSINE_SCALE * functional.normalize(query, dim=-1) @ directions.T for query in queries]
        squares = prototypes.square().sum(1)
        return [2 * query @ prototypes.T - squares - query.square().sum(1, keepdim=True) for query in queries]


class PropagationHead(nn.Module):
    """MPTI: each class has many prototypes, whose labels spread over a graph that links them with all query points."""

    def __init__(self, n_prototypes: int, n_links: int) -> None:
        super().__init__()
        self.n_prototypes = n_prototypes
        self.n_links = n_links

    def classes(self, support: Ways, mask: Ways, background: bool = True) -> Supports:
        """`pooled` says which class each prototype has, as one-hot rows."""
        ways = [(torch.cat(list(blocks)), torch.cat(list(masks))) for blocks, masks in zip(support, mask, strict=True)]
        members = [features[inside] for features, inside in ways]
        if background:
            members.insert(0, torch.cat([features[~inside] for features, inside in ways]))
        prototypes = [_cluster_means(features, self.n_prototypes) for features in members]
        seeds = torch.block_diag(*(each.new_ones(len(each), 1) for each in prototypes))
        return Supports(torch.cat(prototypes), seeds)

    def scores(self, classes: Supports, queries: Sequence[Tensor]) -> list[Tensor]:
        nodes = torch.cat([classes.prototypes, *queries])
        neighbours, squared = graphs.link_nearest(nodes, min(self.n_links + 1, len(nodes)))
        is_other = neighbours != torch.arange(len(nodes), device=nodes.device)[:, None]
        weights = torch.exp(-squared / 2) * is_other
        degrees = weights.sum(1).index_add(0, neighbours.flatten(), weights.flatten())
        scale = (degrees + _LEAST_DEGREE).rsqrt()
        normalised = _DAMPING * weights * scale[:, None] * scale[neighbours]
        seeds = functional.pad(classes.pooled, (0, 0, 0, len(nodes) - len(classes.pooled)))
        spread = graphs.propagate(neighbours, normalised, seeds)
        return list(spread[len(classes.pooled) :].split([len(query) for query in queries]))


def _cluster_means(features: Tensor, count: int) -> Tensor:
    """Farthest point samples of n x C features, each replaced by the mean of the features nearest to it."""
    if len(features) <= count:
        return features
    with torch.no_grad():
        squares = features.square().sum(1)
        gaps = torch.full_like(squares, torch.inf)
        owner = torch.zeros(len(features), dtype=torch.int64, device=features.device)
        for turn in range(count):
            farthest = gaps.argmax()
            distances = torch.addmv(squares + squares[farthest], features, features[farthest], alpha=-2)
            owner.masked_fill_(distances < gaps, turn)
            gaps = torch.minimum(gaps, distances)
    sizes = torch.bincount(owner, minlength=count)
    sums = features.new_zeros(count, features.shape[1]).index_add(0, owner, features)
    return sums[sizes > 0] / sizes[sizes > 0, None]
