"""What the residual head is shown: the training-free head's sums and cosines, level by level."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.prototypes import LEAST_LENGTH
from fewpoint.methods.networks.trained.heads import ResidualHead, Supports, Ways, membership, way_sums


def summarise(network: Network, supports: Ways, masks: Ways, background: bool) -> Supports:
    """Each way's prototype, and its rival: the background or, where there is none, the other ways."""

    def sums_of(features: Tensor, inside: Tensor) -> Tensor:
        weights = membership(inside, torch.float32)
        sums = []
        for branch, part in zip(network.branches, features.chunk(len(network.branches), -1), strict=True):
            branch_weights = weights / part.norm(dim=-1) if branch == "unit" else weights
            sums.append(branch_weights @ part)
        return torch.cat(sums, -1)

    outside, prototypes = way_sums(supports, masks, sums_of).unbind(1)
    if background:
        rivals = outside.sum(0).expand_as(prototypes)
    else:
        directions = functional.normalize(prototypes, dim=-1)
        rivals = directions.sum(0) - directions
    return Supports(prototypes, rivals[None])


def score(network: Network, head: ResidualHead, supports: Supports, queries: Tensor, background: bool) -> Tensor:
    """Q x n x classes log odds. A background comes first, and its log odds are 0."""
    by_level, by_branch = _cosines(network, queries, torch.cat([supports.prototypes, supports.pooled[0]]))
    # Made on the device, since a copy would wait for the work that is queued there.
    log_weights = torch.cat([queries.new_full((1,), math.log(weight)) for weight in network.branches.values()])
    log_scores = (log_weights - network.gamma * (1 - by_branch)).logsumexp(-1)
    of_ways, of_rivals = log_scores.chunk(2, -1)
    if not background:
        of_rivals = of_ways.amax(-1, keepdim=True)
    elif network.floor:
        of_rivals = of_rivals.clamp(min=math.log(network.floor))
    with_ways, with_rivals = by_level.chunk(2, 2)
    log_odds = head(with_ways, with_rivals, of_ways - of_rivals)
    return functional.pad(log_odds, (int(background), 0))


def _cosines(network: Network, queries: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """Q x n x prototypes x groups cosines: with each level of each branch as a group, and with each whole branch."""
    widths = network.widths * len(network.branches)
    query_parts = queries.split(widths, -1)
    prototype_parts = prototypes.split(widths, -1)
    dots = torch.stack([points @ means.T for points, means in zip(query_parts, prototype_parts, strict=True)], -1)
    query_squares = torch.stack([part.norm(dim=-1).square() for part in query_parts], -1)
    prototype_squares = torch.stack([part.norm(dim=-1).square() for part in prototype_parts], -1)

    def in_groups_of(n_levels: int) -> Tensor:
        def grouped(values: Tensor) -> Tensor:
            return values.unflatten(-1, (-1, n_levels)).sum(-1)

        lengths = (grouped(query_squares)[:, :, None] * grouped(prototype_squares)).sqrt()
        return grouped(dots) / lengths.clamp(min=LEAST_LENGTH)

    return in_groups_of(1), in_groups_of(len(network.widths))
