"""An encoder with a trained head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpoint._utils import parallel
from fewpoint.methods.networks.config import TrainedNetwork
from fewpoint.methods.networks.encoder import Blocks, Encoder, open_encoder
from fewpoint.methods.networks.features import Features
from fewpoint.methods.networks.levels import Draws
from fewpoint.methods.networks.trained.heads import AttentionHead, Classes, Projection, ResidualHead, Ways, way_sums
from fewpoint.methods.networks.trained.levels import NormedLevel, TaylorConv
from fewpoint.ops import Stencil
from fewpoint.ops import torch as torch_ops


class TrainedNet(nn.Module):
    """`embed` blocks, make `classes` of the supports, and `score` the queries."""

    def __init__(self, network: TrainedNetwork, draws: Draws, device: str = "cpu") -> None:
        super().__init__()
        self.network, self.device, self.convert = network, device, torch_ops.converter(device)
        self.learns_levels = network.rule == "taylor"
        # A frozen encoder needs no gradients, so on the CPU it runs on the fused kernels alone.
        self.encoder = (
            Encoder(network, draws, torch_ops, self.convert)
            if self.learns_levels
            else open_encoder(network, draws, device)
        )
        self.head: Any
        if network.head == "residual":
            self.head = ResidualHead(len(network.branches) * len(network.widths))
        else:
            self._give_levels_weights()
            self.project = Projection(sum(network.widths), network.linear_maps)
            options = {name: getattr(network, name) for name in ("pool", "pull", "push", "wiring")}
            self.head = AttentionHead(network.head, self.project.widths[-1], **options)
        self.to(device)

    def embed(self, blocks: Sequence[Blocks]) -> list[Tensor]:
        """n x C features for each block. In training the blocks are one batch of the BatchNorms."""
        if self.training or self.device != "cpu":
            spans = [slice(None)] if self.training else self.encoder.batches([each.xyz.shape[1] for each in blocks])
            return [block for span in spans for block in self._embed(blocks[span])]

        def embed_one(block: Blocks) -> Tensor:
            with torch.no_grad(), torch_ops.one_thread():
                return self._embed([block])[0]

        return parallel.each(embed_one, blocks)

    def classes(self, supports: Ways, masks: Ways, background: bool = True) -> Classes:
        if self.network.head != "residual":
            return self.head.classes(supports, masks, background)
        sums = way_sums(supports, masks, self._sums)
        # Each way is set against the background or, where there is none, against the other ways.
        own, means = sums[:, 1], functional.normalize(sums[:, 1], dim=-1)
        return Classes(own, (sums[:, 0].sum(0).expand_as(own) if background else means.sum(0) - means)[None])

    def score(self, classes: Classes, queries: Sequence[Tensor], background: bool = True) -> list[Tensor]:
        """n x classes for each query."""
        if self.network.head != "residual":
            return [query @ each.T for query, each in zip(queries, self.head.adjust(classes, queries), strict=True)]
        batches = [torch.stack(list(queries))] if self.training else [query[None] for query in queries]
        return [each for batch in batches for each in self._residual_scores(classes, batch, background)]

    def forward(
        self, supports: Sequence[Sequence[Blocks]], masks: Sequence[Sequence[np.ndarray]], queries: Sequence[Blocks]
    ) -> list[Tensor]:
        flat, shots = [block for way in supports for block in way], len(supports[0])
        features = self.embed(flat) + self.embed(queries) if self.training else self.embed([*flat, *queries])
        return self.answer([features[span] for span in parallel.spans(len(flat), shots)], masks, features[len(flat) :])

    def answer(self, supports: Ways, masks: Sequence[Sequence[np.ndarray]], queries: Sequence[Tensor]) -> list[Tensor]:
        inside = [[torch.as_tensor(mask, device=self.device) for mask in way] for way in masks]
        return self.score(self.classes(supports, inside), queries)

    @torch.no_grad()
    def measure_levels(self, blocks: Sequence[Blocks]) -> None:
        """Give TFS3D-T's levels the mean and variance of these blocks, each level in turn."""
        for level in self.children():
            if isinstance(level, NormedLevel):
                level.seen = []
                for block in blocks:
                    self.encoder.descend(block, next(iter(self.network.branches)))
                (mean, square), level.seen = torch.stack(level.seen).mean(0), None
                level.norm.running_mean, level.norm.running_var = mean, (square - mean.square()).clamp(min=0)

    def _give_levels_weights(self) -> None:
        (levels,) = self.encoder.levels.values()
        for number, (rule, width) in enumerate(zip(levels, self.network.widths[1:], strict=True)):
            if self.network.rule != "low":
                fixed: Any = rule
                levels[number] = module = (
                    TaylorConv(fixed, width, self.network) if self.learns_levels else NormedLevel(fixed, width)
                )
                self.add_module(f"level{number + 1}", module)

    def _embed(self, blocks: Sequence[Blocks]) -> Tensor:
        residual = self.network.head == "residual"

        def encode(some: Blocks) -> Tensor:
            parts = [
                torch.as_tensor((each if residual else _unit(each)).dense())
                for each in self.encoder.branches(some).values()
            ]
            return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

        if self.learns_levels or self.device != "cpu" or len(blocks) == 1:
            features = encode(Blocks.join(blocks))
        else:
            features = torch.from_numpy(np.concatenate(parallel.each(encode, blocks)))
        return features if residual else self.project(features, unit=True)

    def _sums(self, features: Tensor, inside: Tensor) -> Tensor:
        """2 x C sums outside and inside the mask, made as the training-free head makes them."""
        weights, parts = torch.stack([~inside, inside]).float(), features.chunk(len(self.network.branches), -1)
        return torch.cat(
            [
                (weights / part.norm(dim=-1) if branch == "unit" else weights) @ part
                for branch, part in zip(self.network.branches, parts, strict=True)
            ],
            -1,
        )

    def _residual_scores(self, classes: Classes, queries: Tensor, background: bool) -> Tensor:
        network, prototypes = self.network, torch.cat([classes.prototypes, classes.pooled[0]])
        groups = list(
            zip(
                *(each.split(network.widths * len(network.branches), -1) for each in (queries, prototypes)), strict=True
            )
        )
        dots = torch.stack([points @ means.T for points, means in groups], -1)
        squares = [torch.stack([pair[side].norm(dim=-1).square() for pair in groups], -1) for side in (0, 1)]

        def cosines(size: int) -> Tensor:
            dot, of_points, of_means = (each.unflatten(-1, (-1, size)).sum(-1) for each in (dots, *squares))
            return dot / (of_points[:, :, None] * of_means).sqrt().clamp(min=1e-12)

        weights = self.convert(np.log(list(network.branches.values())))
        free, rest = (weights - network.gamma * (1 - cosines(len(network.widths)))).logsumexp(-1).chunk(2, -1)
        if not background:
            rest = free.amax(-1, keepdim=True)
        elif network.floor:
            rest = rest.clamp(min=float(np.log(network.floor)))
        odds = self.head(*cosines(1).chunk(2, 2), free - rest)
        return functional.pad(odds, (int(background), 0))


def _unit(features: Features) -> Features:
    """Scaled to length 1 before they are made dense, which saves two passes over the large array."""
    share = 1 / features.lengths[..., None]
    stencil = Stencil(features.stencil.points, features.stencil.weight * share)
    return replace(features, fine=features.fine * share, stencil=stencil, shift=features.shift * share)
