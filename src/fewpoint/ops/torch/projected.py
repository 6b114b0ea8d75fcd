"""The projected level rules, built from the differentiable primitives of `dense`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewpoint.ops import LEAKY_SLOPE, PROJECTED_EPSILON, STD_EPSILON, Edges, Projection
from fewpoint.ops.torch import dense, dispatch


class LearnedTerm(NamedTuple):
    """The learned HiConv's T = ReLU(affine[0] term + affine[1])."""

    term: Tensor  # B x m x k x C
    affine: Tensor  # 2 x C: its BatchNorm, as a scale and a shift


class ProjectedEdges:
    """What LoConv and HiConv share at one level."""

    def __init__(self, edges: Edges) -> None:
        self.links = dense.Links(edges.centres, edges.neighbours)
        self.kernels = dispatch.for_values(edges.features)
        self.offsets = dense.scaled(dense.differences(edges.position, self.links))
        self.offset_codes = _encode(self.offsets)
        if edges.colour is None:
            self.colour_codes = edges.position.new_zeros(*edges.position.shape[:2], 6)
        else:
            self.colour_codes = _encode(edges.colour)
        self.features = features = edges.features
        _, std = self._moments(dense.Terms(features, self.links))
        self.scaled = features / (std + STD_EPSILON)
        self._at_centres = dense.take(features, edges.centres), dense.take(self.colour_codes, edges.centres)

    def low(self, projection: Projection) -> Tensor:
        """LoConv: leaky(max_j standardise(h W))."""
        pooled = self.kernels.pool_edges(self._terms(projection))
        mean, std = dense.edge_moments(pooled, self.links)
        return _finished(pooled.highest, mean, std + PROJECTED_EPSILON)

    def high(self, projection: Projection, learned: LearnedTerm | None = None) -> Tensor:
        """HiConv: leaky(max_j (standardise(h W) + T)), where T is the learned term if there is one, or else fixed."""
        terms = self._terms(projection)
        mean, std = self._moments(terms)
        # T is scaled up to meet h W, so that standardising can follow the maximum.
        std = std + PROJECTED_EPSILON
        if learned is None:
            weights = torch.sin(2 * math.pi * self.offset_codes + 0.75 * math.pi)  # (cos - sin) / sqrt(2)
            weights = weights * (std[..., None] * math.sqrt(2) / 3)
            fixed = dense.FixedTerm(self.scaled, self.features, self._edge_codes(), weights)
            highest = self.kernels.pool_fixed(terms, fixed)
        else:
            highest = self.kernels.pool_edges(terms, learned.term, learned.affine * std).highest
        return _finished(highest, mean, std)

    def learned_term(self, phase: Tensor, power: Tensor, signed: bool) -> tuple[Tensor, Tensor]:
        """`dense.taylor_term` on these edges."""
        return self.kernels.taylor_term(
            self.scaled, self._edge_codes(), self.offsets, self.links.neighbours, phase, power, signed
        )

    def _edge_codes(self) -> Tensor:
        return self.offset_codes + dense.take(self.colour_codes, self.links.neighbours)

    def _terms(self, projection: Projection) -> dense.Terms:
        of_points = self.kernels.project(self.scaled, self.colour_codes, projection.difference)
        of_centres = self.kernels.project(*self._at_centres, projection.centre)
        return dense.Terms(of_points, self.links, of_centres, projection.folded, self.offset_codes)

    def _moments(self, terms: dense.Terms) -> tuple[Tensor, Tensor]:
        return dense.edge_moments(self.kernels.pool_edges(terms), self.links)


def _finished(highest: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Standardise, and apply the leaky ReLU."""
    return functional.leaky_relu_(torch.addcmul(-mean / std, highest, 1 / std), LEAKY_SLOPE)


def _encode(vectors: Tensor) -> Tensor:
    """E1's six values: the sine and cosine of each axis."""
    return torch.stack([vectors.sin(), vectors.cos()], -1).flatten(-2)
