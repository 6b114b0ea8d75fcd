"""The trained heads. They take point features from any encoder, and never see a query's labels."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpoint.spatial.blocks import BLOCK_POINTS

Ways = Tensor | Sequence[Sequence[Tensor]]  # ways x shots, of blocks that may differ in size

_STATISTICS = 72
_ROOT = math.sqrt(128)


class Projection(nn.Module):
    """... x width features to ... x 128: scaled to length 1, then linear maps between BatchNorms and ReLUs."""

    def __init__(self, width: int, linear_maps: int = 2) -> None:
        super().__init__()
        self.widths = [width, *[196] * (linear_maps - 1), 128][: linear_maps + 1]
        for number, size in enumerate(self.widths):
            if number:
                self.add_module(f"linear{number}", nn.Linear(self.widths[number - 1], size))
            self.add_module(f"norm{number}", nn.BatchNorm1d(size))

    def forward(self, features: Tensor, unit: bool = False) -> Tensor:
        """`unit` says that the features have length 1 already."""
        rows = (features if unit else functional.normalize(features, dim=-1)).flatten(0, -2)
        for layer in self.children():
            rows = _linear(layer, rows) if isinstance(layer, nn.Linear) else layer(rows).relu_()
        return rows.unflatten(0, features.shape[:-1])


class Classes(NamedTuple):
    """What an attention head keeps of the supports."""

    prototypes: Tensor  # classes x C, of length 1
    pooled: Tensor  # shots x classes x rows x C


class AttentionHead(nn.Module):
    """QUEST, Seg-PN's QUEST or APP: adjusts each class's prototype to each query block.

    `head(support, mask, query)` takes ways x shots x n x C features, their ways x shots x n mask, and Q x n x C
    features. It gives Q x n x (1 + ways) scores, the background first. Points must come shuffled.
    """

    def __init__(
        self,
        kind: Literal["quest", "seg-pn", "app"] = "quest",
        width: int = 128,
        *,
        pool: int = 32,
        pull: bool = True,
        push: bool = True,
        wiring: Literal["paper", "released"] = "paper",
    ) -> None:
        super().__init__()
        self.kind, self.pool, self.pulls, self.pushes, self.wiring = kind, pool, pull, push and kind != "quest", wiring
        for name in ("query", "key") if kind == "quest" else ("stats",):
            self.add_module(name, nn.Linear(BLOCK_POINTS // pool, _STATISTICS, bias=False))
        self.value, self.out, self.norm = (
            nn.Linear(width, width),
            nn.Linear(width, width, bias=False),
            nn.LayerNorm(width),
        )
        self.dropout = nn.Dropout(0.1 if kind == "quest" else 0)
        if kind != "quest":
            self.gate = nn.Linear(width, 1, bias=False)
        if kind == "app":
            self.gate_support, self.push = nn.Linear(width, 1, bias=False), nn.Linear(width, width, bias=False)
            self.push_norm = nn.LayerNorm(width)

    def forward(self, support: Ways, mask: Ways, query: Tensor) -> Tensor:
        return self.score(self.classes(support, mask), query)

    def classes(
        self,
        support: Ways,
        mask: Ways,
        background: bool = True,
    ) -> Classes:
        """Supports may differ in size. Without a background, the classes are just the ways."""
        sums = way_sums(support, mask, lambda block, inside: torch.stack([~inside, inside]).to(block.dtype) @ block)
        prototypes, blocks = (
            sums[:, 1],
            torch.stack([torch.stack([_fixed(block) for block in way]) for way in support], 1),
        )
        if background:
            prototypes, blocks = (
                torch.cat([sums[:, 0].sum(0)[None], prototypes]),
                torch.cat([blocks.mean(1, keepdim=True), blocks], 1),
            )
        return Classes(functional.normalize(prototypes, dim=-1), self._pooled(blocks))

    def score(self, classes: Classes, query: Tensor) -> Tensor:
        return query @ self.adjust(classes, query).mT

    def adjust(self, classes: Classes, query: Tensor | Sequence[Tensor]) -> Tensor:
        """Q x classes x C prototypes. Shapes below run shots x queries x classes."""
        maps = [
            self.get_parameter(f"{name}.weight")
            for name in (("query", "key") if self.kind == "quest" else ("stats",) * 2)
        ]
        q, s = maps[0] @ self._pooled(torch.stack([_fixed(block) for block in query])), maps[1] @ classes.pooled
        value = self.value(classes.prototypes)
        update = torch.zeros_like(value).expand(len(s), len(q), -1, -1)
        if self.pulls:
            update = update + ((self._affinity(q, s) / _ROOT).softmax(-1) * value[:, None]).sum(-1)
        if self.pushes:
            own = _gram_times(q, self.gate)[:, None]
            if self.kind == "app":
                gates = own.sigmoid() + _gram_times(s, self.gate_support)[:, None].sigmoid()
                update = update + self.push_norm(self.push(gates * value))
            else:
                update = update + (own - _gram_times(s, self.gate)[:, None]).sigmoid() * value
        return self.norm(self.dropout(self.out(update)) + classes.prototypes).mean(0)

    def _pooled(self, blocks: Tensor) -> Tensor:
        return blocks.unflatten(-2, (-1, self.pool)).max(-2).values

    def _affinity(self, q: Tensor, s: Tensor) -> Tensor:
        if self.wiring == "paper":
            return q.mT[:, None] @ s[:, None]
        # The released code reshapes where it should transpose, which mixes the queries and gives away their slots.
        (shots, classes, _, width), mixed = s.shape, q.reshape(_STATISTICS, -1).T @ s.reshape(len(s), _STATISTICS, -1)
        if self.kind == "quest":
            return mixed.view(shots, len(q), classes, width, width)
        return mixed.view(shots, len(q), width, classes, width).transpose(2, 3)


class ResidualHead(nn.Module):
    """Starts as the training-free head, and learns a correction that is the same for every class.

    It is shown only how a point's likeness to a class compares with its likeness to the rest, at each level of each
    branch, so there is little of the training classes that it could memorise.
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(2 * groups, affine=False)
        self.local, self.block = nn.Linear(2 * groups + 1, 32), nn.Linear(4 * groups + 2, 32, bias=False)
        self.out = nn.Linear(32, 1)
        self.temper = nn.Parameter(torch.ones(1))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, own: Tensor, rest: Tensor, margin: Tensor) -> Tensor:
        """Q x n x ways log odds against the rest, from Q x n x ways x groups cosines and the training-free log odds."""
        cosines = torch.cat([own, rest], -1).neg().add(1.001).log()
        seen = torch.cat(
            [cosines[..., : own.shape[-1]], cosines[..., : own.shape[-1]] - cosines[..., own.shape[-1] :]], -1
        )
        start = torch.asinh(margin / 10)  # keeps the order, and so the labels, of scores that span hundreds
        seen = torch.cat([self.norm(seen.flatten(0, -2)).view_as(seen), start[..., None]], -1)
        block = torch.cat([seen.mean(1, keepdim=True), seen.std(1, keepdim=True, correction=0)], -1)
        return self.temper * start + self.out(functional.gelu(self.local(seen) + self.block(block)))[..., 0]


def way_sums(support: Ways, mask: Ways, sums_of: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Ways x 2 x C: what `sums_of` gives for outside and inside each block's mask, added up over the shots."""
    return torch.stack([torch.stack(list(map(sums_of, *way))).sum(0) for way in zip(support, mask, strict=True)])


def _linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    """On the CPU as a convolution, which PyTorch gives to oneDNN. Its BLAS takes twice as long on AMD's processors."""
    if not rows.is_cpu:
        return layer(rows)
    image = rows[None, :, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, layer.weight[..., None, None], layer.bias).permute(0, 2, 3, 1).flatten(0, 2)


def _fixed(block: Tensor) -> Tensor:
    """2,048 of a block's shuffled points, with repeats if it has fewer."""
    return block if len(block) == BLOCK_POINTS else block[torch.arange(BLOCK_POINTS, device=block.device) % len(block)]


def _gram_times(statistics: Tensor, gate: nn.Module) -> Tensor:
    """x^T x g / sqrt(128), without forming x^T x."""
    return (statistics * gate(statistics)).sum(-2) / _ROOT
