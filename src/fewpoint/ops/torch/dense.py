"""Each operation as it is defined, in plain PyTorch. They serve where no kernel does, and are the test oracle."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewpoint.ops import POWER_EPSILON, STD_EPSILON, Edges, Stencil

gelu = functional.gelu


class Links(NamedTuple):
    """The edges of a level, as indices of its points."""

    centres: Tensor  # B x m
    neighbours: Tensor  # B x m x k


class Terms(NamedTuple):
    """An edge's y = of_points[j] - of_points[c] + of_centres[c] + offset_codes folded. The last three are optional."""

    of_points: Tensor  # B x n x C
    links: Links
    of_centres: Tensor | None = None  # B x m x C
    folded: Tensor | None = None  # 6 x C
    offset_codes: Tensor | None = None  # B x m x k x 6

    def rest(self) -> tuple[Tensor, Tensor, Tensor]:
        """The last three, or zeros for them."""
        if self.of_centres is not None and self.folded is not None and self.offset_codes is not None:
            return self.of_centres, self.folded, self.offset_codes
        zeros = self.of_points.new_zeros
        width = self.of_points.shape[2]
        blocks, count, k = self.links.neighbours.shape
        return zeros(blocks, count, width), zeros(6, width), zeros(blocks, count, k, 6)


class FixedTerm(NamedTuple):
    """HiConv's T = (concat(scaled[j] - scaled[c], features[c]) + edge_codes) weights."""

    scaled: Tensor  # B x n x C/2
    features: Tensor
    edge_codes: Tensor  # B x m x k x 6, a value for each sixth of the channels
    weights: Tensor


class Pooled(NamedTuple):
    """What `pool_edges` gives."""

    highest: Tensor  # B x m x C: max_j (y + T)
    total: Tensor  # B: each block's sum of y
    squares: Tensor  # B: and of y^2


def take(values: Tensor, index: Tensor) -> Tensor:
    first_rows = values.shape[1] * torch.arange(len(values), device=values.device)
    rows = index + first_rows.view(-1, *[1] * (index.ndim - 1))
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, index.shape)


def differences(values: Tensor, links: Links) -> Tensor:
    """values[j] - values[c] for each edge: B x m x k x C."""
    return take(values, links.neighbours) - take(values, links.centres)[:, :, None]


def scaled(values: Tensor) -> Tensor:
    """Values on edges, over their standard deviation in each block."""
    return values / (values.flatten(1).std(dim=1).view(-1, 1, 1, 1) + STD_EPSILON)


def farthest_points(position: Tensor, count: int) -> Tensor:
    picked = torch.zeros(len(position), count, dtype=torch.int64, device=position.device)
    gaps = torch.full_like(position[..., 0], math.inf)
    for turn in range(1, count):
        gaps = torch.minimum(gaps, (position - take(position, picked[:, turn - 1 : turn])).square().sum(-1))
        picked[:, turn] = gaps.argmax(dim=1)
    return picked


def nearest(queries: Tensor, position: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # From differences: the usual product form loses the small distances that the decoder divides by.
    squared = (queries[:, :, None, 0] - position[:, None, :, 0]).square_()
    for axis in (1, 2):
        offset = queries[:, :, None, axis] - position[:, None, :, axis]
        squared.addcmul_(offset, offset)
    squared, index = squared.topk(k, largest=False, sorted=False)
    return index, squared


def pool_modulated(edges: Edges, position_frequencies: Tensor, colour_frequencies: Tensor, form: Tensor) -> Tensor:
    def encoded(values: Tensor, frequencies: Tensor) -> Tensor:
        angles = scaled(differences(values, links))[..., None] * (2 * math.pi * frequencies)
        return torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)

    links = Links(edges.centres, edges.neighbours)
    change = scaled(differences(edges.features, links))
    x = torch.cat([change, take(edges.features, edges.centres)[:, :, None].expand_as(change)], -1)
    position = encoded(edges.position, position_frequencies)
    colour = encoded(torch.zeros_like(edges.position) if edges.colour is None else edges.colour, colour_frequencies)
    y = torch.zeros_like(x)
    for factor, (one, by_position, by_colour) in zip((x, position, colour), form.tolist(), strict=True):
        if one or by_position or by_colour:
            y = torch.addcmul(y, factor, torch.add(one + by_position * position, colour, alpha=by_colour))
    return y.amax(2) + y.mean(2)


def project(features: Tensor, colour_codes: Tensor, matrix: Tensor) -> Tensor:
    """The part of h W that belongs to each point."""
    return torch.cat([features, colour_codes], -1) @ matrix


def pool_edges(terms: Terms, term: Tensor | None = None, affine: Tensor | None = None) -> Pooled:
    """Pool y + T over each centre's edges.

    T is the B x m x k x C `term`. With a B x 2 x C `affine` it is ReLU(affine[0] term + affine[1]).
    """
    of_centres, folded, offset_codes = terms.rest()
    y = differences(terms.of_points, terms.links) + of_centres[:, :, None] + offset_codes @ folded
    if term is not None and affine is not None:
        term = torch.addcmul(affine[:, None, None, 1], affine[:, None, None, 0], term).relu()
    with_term = y if term is None else y + term
    return Pooled(with_term.amax(2), y.sum((1, 2, 3)), y.square().sum((1, 2, 3)))


def pool_fixed(terms: Terms, term: FixedTerm) -> Tensor:
    """max_j (y + T), where T is the fixed HiConv's term."""
    change = differences(term.scaled, terms.links)
    x = torch.cat([change, take(term.features, terms.links.centres)[:, :, None].expand_as(change)], -1)
    by_run = (x.unflatten(-1, (6, -1)) + term.edge_codes[..., None]) * term.weights[..., None]
    return pool_edges(terms, by_run.flatten(-2)).highest


def edge_moments(pooled: Pooled, links: Links) -> tuple[Tensor, Tensor]:
    """Each block's mean and standard deviation of y, as B x 1 x 1, from what `pool_edges` gives."""
    highest, total, squares = pooled
    count = highest[0].numel() * links.neighbours.shape[2]
    variance = (squares - total.square() / count) / (count - 1)
    return (total / count).view(-1, 1, 1), variance.clamp(min=1e-20).sqrt().view(-1, 1, 1)


def taylor_term(
    features: Tensor,
    edge_codes: Tensor,
    offsets: Tensor,
    neighbours: Tensor,
    phase: Tensor,
    power: Tensor,
    signed: bool,
) -> tuple[Tensor, Tensor]:
    """HiConv's u = sign(g) (|g| + 1e-6)^power, and the 2 x C sums of u and u^2 over all edges.

    g = (h - mean_j h) cos(2 pi ReLU((dp, 1) phase)), with a 4 x C `phase`. h is made from `features`, which are scaled,
    and `edge_codes`, the B x m x k x 6 values of E1(dp) + E1(rgb).
    """
    near = take(features, neighbours)
    half = near.shape[-1]
    h = (functional.pad(near, (0, half)) + edge_codes.repeat_interleave(half // 3, -1)) / 3
    turns = (offsets @ phase[:3] + phase[3]).relu()
    g = (h - h.mean(2, keepdim=True)) * torch.cos(2 * math.pi * turns)
    u = (g.abs() + POWER_EPSILON) ** power * (g.sign() if signed else 1)
    return u, torch.stack([u.sum((0, 1, 2)), u.square().sum((0, 1, 2))])


def interpolate(values: Tensor, stencil: Stencil, shift: Tensor, after: Tensor | None = None) -> Tensor:
    rows = stencil.points + values.shape[1] * torch.arange(len(values), device=values.device).view(-1, 1, 1)
    sums = functional.embedding_bag(
        rows.flatten(0, 1), values.flatten(0, 1), per_sample_weights=stencil.weight.flatten(0, 1), mode="sum"
    ).unflatten(0, rows.shape[:2])
    return sums + shift if after is None else torch.cat([after, sums + shift], -1)


def interpolation_moments(values: Tensor, stencil: Stencil) -> tuple[Tensor, Tensor]:
    rows = interpolate(values, stencil, values.new_zeros(1))
    return rows.sum(-1), rows.square().sum(-1)


def scatter(values: Tensor, stencil: Stencil, count: int) -> Tensor:
    shares = (stencil.weight[..., None] * values[:, :, None]).flatten(1, 2)
    index = stencil.points.flatten(1)[..., None].expand_as(shares).long()
    return values.new_zeros(len(values), count, values.shape[2]).scatter_add(1, index, shares)
