"""Each operation as it is defined, in plain PyTorch. They serve where no kernel does, and are the test oracle."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewpoint.ops import Edges, Stencil

gelu = functional.gelu


class Links(NamedTuple):
    centres: Tensor  # B x m
    neighbours: Tensor  # B x m x k


class Terms(NamedTuple):
    """An edge's y = of_points[j] - of_points[c] + of_centres[c] + shapes folded. The last three may be left out."""

    of_points: Tensor  # B x n x C
    links: Links
    of_centres: Tensor | None = None  # B x m x C
    folded: Tensor | None = None  # 6 x C
    shapes: Tensor | None = None  # B x m x k x 6

    def rest(self) -> tuple[Tensor, Tensor, Tensor]:
        """The last three, or zeros for them."""
        if self.of_centres is not None and self.folded is not None and self.shapes is not None:
            return self.of_centres, self.folded, self.shapes
        zeros, width, (blocks, count, k) = (
            self.of_points.new_zeros,
            self.of_points.shape[2],
            self.links.neighbours.shape,
        )
        return zeros(blocks, count, width), zeros(6, width), zeros(blocks, count, k, 6)


class FixedTerm(NamedTuple):
    """HiConv's T = (concat(scaled[j] - scaled[c], features[c]) + waves) weights."""

    scaled: Tensor  # B x n x C/2
    features: Tensor
    waves: Tensor  # B x m x k x 6, a value for each sixth of the channels
    weights: Tensor


def take(values: Tensor, index: Tensor) -> Tensor:
    rows = index + values.shape[1] * torch.arange(len(values), device=values.device).view(-1, *[1] * (index.ndim - 1))
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, index.shape)


def differences(values: Tensor, links: Links) -> Tensor:
    return take(values, links.neighbours) - take(values, links.centres)[:, :, None]


def scaled(values: Tensor) -> Tensor:
    return values / (values.flatten(1).std(dim=1).view(-1, 1, 1, 1) + 1e-5)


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


def pool_modulated(edges: Edges, position_waves: Tensor, colour_waves: Tensor, form: Tensor) -> Tensor:
    def encoded(values: Tensor, waves: Tensor) -> Tensor:
        angles = scaled(differences(values, links))[..., None] * (2 * math.pi * waves)
        return torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)

    links = Links(edges.centres, edges.neighbours)
    change = scaled(differences(edges.features, links))
    x = torch.cat([change, take(edges.features, edges.centres)[:, :, None].expand_as(change)], -1)
    position = encoded(edges.position, position_waves)
    colour = encoded(torch.zeros_like(edges.position) if edges.colour is None else edges.colour, colour_waves)
    y = torch.zeros_like(x)
    for factor, (one, by_position, by_colour) in zip((x, position, colour), form.tolist(), strict=True):
        if one or by_position or by_colour:
            y = torch.addcmul(y, factor, torch.add(one + by_position * position, colour, alpha=by_colour))
    return y.amax(2) + y.mean(2)


def project(features: Tensor, tints: Tensor, matrix: Tensor) -> Tensor:
    return torch.cat([features, tints], -1) @ matrix


def pool_edges(terms: Terms, term: Tensor | None = None, affine: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """max_j (y + T), and two sums.

    The sums are each block's of y and y^2. T is the B x m x k x C `term`.
    With a B x 2 x C `affine` it is ReLU(affine[0] term + affine[1]).
    """
    of_centres, folded, shapes = terms.rest()
    y = differences(terms.of_points, terms.links) + of_centres[:, :, None] + shapes @ folded
    if term is not None and affine is not None:
        term = torch.addcmul(affine[:, None, None, 1], affine[:, None, None, 0], term).relu()
    return (y if term is None else y + term).amax(2), y.sum((1, 2, 3)), y.square().sum((1, 2, 3))


def pool_fixed(terms: Terms, term: FixedTerm) -> Tensor:
    """max_j (y + T)"""
    change = differences(term.scaled, terms.links)
    x = torch.cat([change, take(term.features, terms.links.centres)[:, :, None].expand_as(change)], -1)
    return pool_edges(
        terms, ((x.unflatten(-1, (6, -1)) + term.waves[..., None]) * term.weights[..., None]).flatten(-2)
    )[0]


def edge_moments(pooled: tuple[Tensor, Tensor, Tensor], links: Links) -> tuple[Tensor, Tensor]:
    """Each block's mean and standard deviation of y, as B x 1 x 1, from what `pool_edges` gives."""
    highest, total, squares = pooled
    count = highest[0].numel() * links.neighbours.shape[2]
    variance = (squares - total.square() / count) / (count - 1)
    return (total / count).view(-1, 1, 1), variance.clamp(min=1e-20).sqrt().view(-1, 1, 1)


def taylor_term(
    features: Tensor, waves: Tensor, offsets: Tensor, neighbours: Tensor, phase: Tensor, power: Tensor, signed: bool
) -> tuple[Tensor, Tensor]:
    """HiConv's u = sign(g) (|g| + 1e-6)^power, and the 2 x C sums of u and u^2 over all edges.

    g = (h - mean_j h) cos(2 pi ReLU((dp, 1) phase)), with a 4 x C `phase`. h is made from `features`, which are scaled,
    and `waves`, the B x m x k x 6 values of E1(dp) + E1(rgb).
    """
    near = take(features, neighbours)
    h = (functional.pad(near, (0, near.shape[-1])) + waves.repeat_interleave(near.shape[-1] // 3, -1)) / 3
    g = (h - h.mean(2, keepdim=True)) * torch.cos(2 * math.pi * (offsets @ phase[:3] + phase[3]).relu())
    u = (g.abs() + 1e-6) ** power * (g.sign() if signed else 1)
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
