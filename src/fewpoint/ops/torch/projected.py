"""The projected level rules, built from two differentiable primitives: `pool_edges` and `taylor_term`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fewpoint.ops import Edges, Projection
from fewpoint.ops.torch import dense, fused


class ProjectedEdges:
    """What LoConv and HiConv share at one level."""

    def __init__(self, edges: Edges) -> None:
        self.edges, self.links, self.forms = (
            edges,
            dense.Links(edges.centres, edges.neighbours),
            fused.forms_for(edges.features),
        )
        self.offsets = dense.scaled(dense.differences(edges.position, self.links))
        self.shapes = _waves(self.offsets)
        self.tints = (
            edges.position.new_zeros(*edges.position.shape[:2], 6) if edges.colour is None else _waves(edges.colour)
        )
        features, width = edges.features, edges.features.shape[2]
        nothing = features.new_zeros(*edges.centres.shape, width), features.new_zeros(6, width)
        _, spread = self._moments(self.forms.pool_edges(features, *nothing, self.shapes, self.links, None, None))
        self.scaled = features / (spread + 1e-5)
        self._rows = (
            torch.cat([self.scaled, self.tints], -1),
            dense.take(torch.cat([features, self.tints], -1), edges.centres),
        )

    def low(self, projection: Projection) -> Tensor:
        pooled = self.forms.pool_edges(*self._terms(projection), None, None)
        mean, spread = self._moments(pooled)
        return functional.leaky_relu((pooled[0] - mean) / (spread + 1e-6), 0.1)

    def high(self, projection: Projection, term: Tensor, affine: Tensor | None) -> Tensor:
        """leaky(max_j (standardise(h W) + T)). T is `term`, scaled, shifted and rectified given a 2 x C `affine`."""
        terms = self._terms(projection)
        mean, spread = self._moments(self.forms.pool_edges(*terms, None, None))
        # T is scaled up to meet h W, so that standardising can follow the maximum.
        spread = spread + 1e-6
        if affine is None:
            highest = dense.pool_edges(*terms, term * spread[..., None], None)[0]
        else:
            highest = self.forms.pool_edges(*terms, term, affine * spread)[0]
        return functional.leaky_relu((highest - mean) / spread, 0.1)

    def fixed_term(self) -> Tensor:
        change = dense.differences(self.scaled, self.links)
        x = torch.cat([change, dense.take(self.edges.features, self.links.centres)[:, :, None].expand_as(change)], -1)
        weights = (torch.cos(2 * math.pi * self.shapes) - torch.sin(2 * math.pi * self.shapes)) / 3
        return ((x.unflatten(-1, (6, -1)) + self._edge_waves()[..., None]) * weights[..., None]).flatten(-2)

    def learned_term(self, phase: Tensor, power: Tensor, signed: bool) -> tuple[Tensor, Tensor]:
        return self.forms.taylor_term(
            self.scaled, self._edge_waves(), self.offsets, self.links.neighbours, phase, power, signed
        )

    def _edge_waves(self) -> Tensor:
        return self.shapes + dense.take(self.tints, self.links.neighbours)

    def _terms(self, projection: Projection) -> tuple[Tensor, Tensor, Tensor, Tensor, dense.Links]:
        return (
            self._rows[0] @ projection.difference,
            self._rows[1] @ projection.centre,
            projection.folded,
            self.shapes,
            self.links,
        )

    def _moments(self, pooled: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Each block's mean and standard deviation of y, as B x 1 x 1."""
        highest, total, squares = pooled
        count = highest[0].numel() * self.links.neighbours.shape[2]
        variance = (squares - total.square() / count) / (count - 1)
        return (total / count).view(-1, 1, 1), variance.clamp(min=1e-20).sqrt().view(-1, 1, 1)


def _waves(vectors: Tensor) -> Tensor:
    return torch.stack([vectors.sin(), vectors.cos()], -1).flatten(-2)
