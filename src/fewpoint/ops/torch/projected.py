"""The projected level rules, built from the differentiable primitives of `dense`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fewpoint.ops import Edges, Projection
from fewpoint.ops.torch import dense, forms


class ProjectedEdges:
    """What LoConv and HiConv share at one level."""

    def __init__(self, edges: Edges) -> None:
        self.links, self.forms = dense.Links(edges.centres, edges.neighbours), forms.for_values(edges.features)
        self.offsets = dense.scaled(dense.differences(edges.position, self.links))
        self.shapes = _waves(self.offsets)
        self.tints = (
            edges.position.new_zeros(*edges.position.shape[:2], 6) if edges.colour is None else _waves(edges.colour)
        )
        self.features = features = edges.features
        _, spread = self._moments(dense.Terms(features, self.links))
        self.scaled = features / (spread + 1e-5)
        self._at_centres = dense.take(features, edges.centres), dense.take(self.tints, edges.centres)

    def low(self, projection: Projection) -> Tensor:
        pooled = self.forms.pool_edges(self._terms(projection))
        mean, spread = dense.edge_moments(pooled, self.links)
        return _finished(pooled[0], mean, spread + 1e-6)

    def high(self, projection: Projection, learned: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """leaky(max_j (standardise(h W) + T)). T is the fixed term, or a learned one with its 2 x C scale and shift."""
        terms = self._terms(projection)
        mean, spread = self._moments(terms)
        # T is scaled up to meet h W, so that standardising can follow the maximum.
        spread = spread + 1e-6
        if learned is None:
            weights = torch.sin(2 * math.pi * self.shapes + 0.75 * math.pi)  # (cos - sin) / sqrt(2)
            fixed = self.scaled, self.features, self._edge_waves(), weights * (spread[..., None] * math.sqrt(2) / 3)
            highest = self.forms.pool_fixed(terms, dense.FixedTerm(*fixed))
        else:
            highest = self.forms.pool_edges(terms, learned[0], learned[1] * spread)[0]
        return _finished(highest, mean, spread)

    def learned_term(self, phase: Tensor, power: Tensor, signed: bool) -> tuple[Tensor, Tensor]:
        return self.forms.taylor_term(
            self.scaled, self._edge_waves(), self.offsets, self.links.neighbours, phase, power, signed
        )

    def _edge_waves(self) -> Tensor:
        return self.shapes + dense.take(self.tints, self.links.neighbours)

    def _terms(self, projection: Projection) -> dense.Terms:
        of_points = self.forms.project(self.scaled, self.tints, projection.difference)
        of_centres = self.forms.project(*self._at_centres, projection.centre)
        return dense.Terms(of_points, self.links, of_centres, projection.folded, self.shapes)

    def _moments(self, terms: dense.Terms) -> tuple[Tensor, Tensor]:
        return dense.edge_moments(self.forms.pool_edges(terms), self.links)


def _finished(highest: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return functional.leaky_relu_(torch.addcmul(-mean / spread, highest, 1 / spread), 0.1)


def _waves(vectors: Tensor) -> Tensor:
    return torch.stack([vectors.sin(), vectors.cos()], -1).flatten(-2)
