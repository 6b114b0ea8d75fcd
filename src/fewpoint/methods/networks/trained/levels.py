"""The levels that have weights."""

import math

import torch
from torch import Tensor, nn

from fewpoint.methods.networks.config import TrainedNetwork
from fewpoint.methods.networks.levels import Modulated, Projected
from fewpoint.methods.networks.printed import PrintedProjected, StoredEdges
from fewpoint.ops import POWER_EPSILON, Edges
from fewpoint.ops.torch.projected import LearnedTerm, ProjectedEdges

POWER_RANGE = (1, 3)  # that HiConv's learned power is held in


def affine(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, count: int) -> Tensor:
    """A BatchNorm as a 2 x C scale and shift, given its batch's statistics, so the batch need not be stored."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    if not norm.training:
        return _scale_and_shift(norm, norm.running_mean, norm.running_var)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum or 0)
        norm.running_var.lerp_(variance * count / max(count - 1, 1), norm.momentum or 0)
    return _scale_and_shift(norm, mean, variance)


def _scale_and_shift(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor) -> Tensor:
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.stack([scale, norm.bias - mean * scale])


class NormedLevel(nn.Module):
    """TFS3D-T's level: TFS3D's, with the mean and variance of the training blocks. Nothing in it is learned."""

    def __init__(self, rule: Modulated, width: int) -> None:
        super().__init__()
        self.rule = rule
        self.norm = nn.BatchNorm1d(width).requires_grad_(False).eval()
        self.moments: list[Tensor] | None = None  # while it is a list, it collects each block's mean and mean square

    def train(self, mode: bool = True) -> "NormedLevel":
        """Stay in inference mode: the statistics are measured once, before training."""
        return self

    def forward(self, edges: Edges) -> Tensor:
        pooled = self.rule.pool(edges)
        if self.moments is not None:
            values = torch.as_tensor(pooled)
            self.moments += torch.stack([values.mean(1), values.square().mean(1)], 1)
        assert self.norm.running_mean is not None
        assert self.norm.running_var is not None
        scale, shift = _scale_and_shift(self.norm, self.norm.running_mean, self.norm.running_var)
        if not isinstance(pooled, Tensor):
            scale, shift = scale.numpy(), shift.numpy()
        return self.rule.ops.gelu(pooled * scale + shift)


class TaylorConv(nn.Module):
    """LoConv, which is fixed, plus a HiConv whose phase, power and norm are learned."""

    def __init__(self, rule: Projected | PrintedProjected, width: int, network: TrainedNetwork) -> None:
        super().__init__()
        self.rule = rule
        self.signed = network.sign and network.power != "rbf"
        self.phase = nn.Linear(9 if network.taylor_term == "paper" else 3, width)
        self.phase_norm = nn.BatchNorm1d(width)
        self.norm = nn.BatchNorm1d(width)
        first_power = 2.0 if network.power == "rbf" else 1.0
        self.power = nn.Parameter(torch.tensor([first_power]), requires_grad=network.power == "learned")

    def forward(self, edges: Edges) -> Tensor:
        assert self.rule.high is not None
        # A plain clamp has no gradient at its ends.
        power = self.power + (self.power.clamp(*POWER_RANGE) - self.power).detach()
        if isinstance(self.rule, PrintedProjected):
            return self._as_printed(edges, self.rule, power)
        projected = ProjectedEdges(edges)
        n_edges = edges.neighbours.numel()
        phase = self._normed_phase(projected.offsets.reshape(-1, 3))
        term, sums = projected.learned_term(phase, power, self.signed)
        mean = sums[0] / n_edges
        variance = (sums[1] / n_edges - mean.square()).clamp(min=0)
        learned = LearnedTerm(term, affine(self.norm, mean, variance, n_edges))
        return projected.low(self.rule.low) + projected.high(self.rule.high, learned)

    def _as_printed(self, edges: Edges, rule: PrintedProjected, power: Tensor) -> Tensor:
        """With `sees_positions`, the weights come from p[c], p[j] and dp, and the differences are from the centre."""
        assert rule.high is not None
        stored = StoredEdges(rule.ops, edges, rule.is_plain)
        h = stored.h()
        differences = h - (stored.h_of_centres() if rule.sees_positions else h.mean(2, keepdim=True))
        geometry = stored.geometry() if rule.sees_positions else stored.offsets
        turns = self.phase_norm(self.phase(geometry.flatten(0, 2))).relu()
        g = differences.flatten(0, 2) * torch.cos(2 * math.pi * turns)
        term = self.norm((g.abs() + POWER_EPSILON) ** power * (g.sign() if self.signed else 1)).relu()
        return stored.pooled(stored.projected(rule.low)) + stored.pooled(stored.projected(rule.high) + term.view_as(h))

    def _normed_phase(self, offsets: Tensor) -> Tensor:
        """The phase's linear map with its BatchNorm folded in, as 4 x C: three rows for dp, and the bias.

        The phase is linear in dp, so its statistics follow from those of the edges' offsets.
        """
        weight = self.phase.weight
        mean_offset = offsets.mean(0)
        covariance = offsets.T @ offsets / len(offsets) - mean_offset.outer(mean_offset)
        mean = self.phase(mean_offset)
        variance = (weight @ covariance * weight).sum(1).clamp(min=0)
        scale, shift = affine(self.phase_norm, mean, variance, len(offsets))
        bias = self.phase.bias * scale + shift
        return torch.cat([weight.T * scale, bias[None]])
