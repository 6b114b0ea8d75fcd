"""The levels that have weights."""

import torch
from torch import Tensor, nn

from fewpoint.methods.networks.config import TrainedNetwork
from fewpoint.methods.networks.levels import Modulated, Projected
from fewpoint.ops import Edges
from fewpoint.ops.torch import ProjectedEdges


def affine(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, count: int) -> Tensor:
    """A BatchNorm as a 2 x C scale and shift, given its batch's statistics, so the batch need not be stored."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    if norm.training:
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum or 0)
            norm.running_var.lerp_(variance * count / max(count - 1, 1), norm.momentum or 0)
    else:
        mean, variance = norm.running_mean, norm.running_var
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.stack([scale, norm.bias - mean * scale])


class NormedLevel(nn.Module):
    """TFS3D-T's level: TFS3D's, with the mean and variance of the training blocks. Nothing in it is learned."""

    def __init__(self, rule: Modulated, width: int) -> None:
        super().__init__()
        self.rule, self.norm = rule, nn.BatchNorm1d(width).requires_grad_(False).eval()
        self.seen: list[Tensor] | None = None  # collects each block's mean and mean square while it is a list

    def train(self, mode: bool = True) -> "NormedLevel":
        return self

    def forward(self, edges: Edges) -> Tensor:
        pooled = self.rule.pool(edges)
        if self.seen is not None:
            self.seen += torch.stack([torch.as_tensor(pooled).mean(1), torch.as_tensor(pooled).square().mean(1)], 1)
        scale, shift = affine(self.norm, torch.empty(0), torch.empty(0), 0)
        if not isinstance(pooled, Tensor):
            scale, shift = scale.numpy(), shift.numpy()
        return self.rule.ops.gelu(pooled * scale + shift)


class TaylorConv(nn.Module):
    """LoConv, which is fixed, plus a HiConv whose phase, power and norm are learned."""

    def __init__(self, rule: Projected, width: int, network: TrainedNetwork) -> None:
        super().__init__()
        self.rule, self.signed = rule, network.sign and network.power != "rbf"
        self.phase, self.phase_norm, self.norm = nn.Linear(3, width), nn.BatchNorm1d(width), nn.BatchNorm1d(width)
        self.power = nn.Parameter(torch.tensor([2.0 if network.power == "rbf" else 1.0]), network.power == "learned")

    def forward(self, edges: Edges) -> Tensor:
        assert self.rule.high is not None
        projected, count = ProjectedEdges(edges), edges.neighbours.numel()
        # The phase is linear in dp, so its statistics follow from dp's, and its norm folds into it.
        offsets, weight = projected.offsets.reshape(-1, 3), self.phase.weight
        spread = offsets.T @ offsets / count - offsets.mean(0).outer(offsets.mean(0))
        scale, shift = affine(
            self.phase_norm, self.phase(offsets.mean(0)), (weight @ spread * weight).sum(1).clamp(min=0), count
        )
        phase = torch.cat([weight.T * scale, (self.phase.bias * scale + shift)[None]])
        held = self.power + (self.power.clamp(1, 3) - self.power).detach()  # a plain clamp has no gradient at its ends
        term, sums = projected.learned_term(phase, held, self.signed)
        mean = sums[0] / count
        norm = affine(self.norm, mean, (sums[1] / count - mean.square()).clamp(min=0), count)
        return projected.low(self.rule.low) + projected.high(self.rule.high, (term, norm))
