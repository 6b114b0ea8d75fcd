"""An encoder with a trained head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewpoint._utils import parallel
from fewpoint.methods.networks.config import Baseline, TrainedNetwork
from fewpoint.methods.networks.encoder import Blocks, Encoder, open_encoder
from fewpoint.methods.networks.levels import Draws
from fewpoint.methods.networks.trained import residual
from fewpoint.methods.networks.trained.dgcnn import DgcnnEncoder
from fewpoint.methods.networks.trained.heads import AttentionHead, Projection, ResidualHead, Supports, Ways
from fewpoint.methods.networks.trained.levels import NormedLevel, TaylorConv
from fewpoint.methods.networks.trained.metric_heads import PropagationHead, PrototypeHead
from fewpoint.ops import torch as torch_ops


class TrainedNet(nn.Module):
    """An encoder with a head: one of the papers' own or DGCNN, with any of the heads.

    `net(supports, masks, queries)` takes ways x shots `Blocks`, a boolean mask of shape (n,) for each, and a list of
    `Blocks`; each of those holds one block. It gives each query's scores, of shape (n, 1 + ways), with the background
    first. Its steps are `embed`, `classes` and `score`.

    Parameters
    ----------
    network : TrainedNetwork or Baseline
        The settings.
    draws : mapping of str to ndarray
        The random frequencies of the encoder's levels. DGCNN has none.
    device : str, default "cpu"

    Examples
    --------
    >>> from fewpoint.methods.networks.config import TRAINED
    >>> from fewpoint.methods.networks.levels import draw
    >>> net = TrainedNet(TRAINED["seg-pn"], draw(TRAINED["seg-pn"], seed=0))
    >>> support, query = (Blocks.of(xyz, None) for xyz in np.random.rand(2, 1, 256, 3))
    >>> net([[support]], [[np.arange(256) < 100]], [query])[0].shape
    torch.Size([256, 2])
    """

    def __init__(self, network: TrainedNetwork | Baseline, draws: Draws, device: str = "cpu") -> None:
        super().__init__()
        self.network: Any = network
        self.device = device
        self.convert = torch_ops.converter(device)
        self.encoder_learns = isinstance(network, Baseline) or network.rule == "taylor"
        self.encoder: Any
        if isinstance(network, Baseline):
            self.encoder = DgcnnEncoder(network, device)
            width = self.encoder.width
        else:
            self._open_levels(network, draws)
            width = sum(network.widths)
        self.head: Any = self._new_head(width)
        self.to(device)

    def embed(self, blocks: Sequence[Blocks]) -> list[Tensor]:
        """n x C features for each block. In training the blocks are one batch of the BatchNorms."""
        if self.training:
            return list(self._embed(blocks))
        if self.device != "cpu":
            spans = self.encoder.batches([block.xyz.shape[1] for block in blocks])
            return [features for span in spans for features in self._embed(blocks[span])]

        def embed_one(block: Blocks) -> Tensor:
            with torch.no_grad(), torch_ops.one_thread():
                return self._embed([block])[0]

        return parallel.each(embed_one, blocks)

    def classes(self, supports: Ways, masks: Ways, background: bool = True) -> Supports:
        """What the head keeps of ways x shots embedded blocks and their masks."""
        if self.network.head == "residual":
            return residual.summarise(self.network, supports, masks, background)
        return self.head.classes(supports, masks, background)

    def score(self, classes: Supports, queries: Sequence[Tensor], background: bool = True) -> list[Tensor]:
        """n x classes scores for each embedded query."""
        if self.network.head != "residual":
            return self.head.scores(classes, queries)
        # In training the queries are one batch of the head's BatchNorm. Otherwise they may differ in size.
        batches = [torch.stack(list(queries))] if self.training else [query[None] for query in queries]
        return [
            scores
            for batch in batches
            for scores in residual.score(self.network, self.head, classes, batch, background)
        ]

    def forward(
        self, supports: Sequence[Sequence[Blocks]], masks: Sequence[Sequence[np.ndarray]], queries: Sequence[Blocks]
    ) -> list[Tensor]:
        support_blocks = [block for way in supports for block in way]
        if self.training:  # the BatchNorms see the supports as one batch, and the queries as another
            features = self.embed(support_blocks) + self.embed(queries)
        else:
            features = self.embed([*support_blocks, *queries])
        n_supports = len(support_blocks)
        by_way = [features[span] for span in parallel.spans(n_supports, len(supports[0]))]
        return self.answer(by_way, masks, features[n_supports:])

    def answer(self, supports: Ways, masks: Sequence[Sequence[np.ndarray]], queries: Sequence[Tensor]) -> list[Tensor]:
        """The scores of an episode whose blocks are embedded already."""
        inside = [[torch.as_tensor(mask, device=self.device) for mask in way] for way in masks]
        return self.score(self.classes(supports, inside), queries)

    @torch.no_grad()
    def measure_levels(self, blocks: Sequence[Blocks]) -> None:
        """Give TFS3D-T's levels the mean and variance of these blocks, each level in turn."""
        for level in self.children():
            if isinstance(level, NormedLevel):
                (branch,) = self.network.branches
                level.moments = []
                for block in blocks:
                    self.encoder.descend(block, branch)
                mean, mean_square = torch.stack(level.moments).mean(0)
                level.moments = None
                level.norm.running_mean = mean
                level.norm.running_var = (mean_square - mean.square()).clamp(min=0)

    def _new_head(self, width: int) -> nn.Module:
        """An attention head comes with a projection."""
        network = self.network
        if network.head == "residual":
            return ResidualHead(len(network.branches) * len(network.widths))
        if network.head == "protonet":
            return PrototypeHead(network.distance)
        if network.head == "mpti":
            return PropagationHead(network.prototypes, network.links)
        self.project = Projection(width, network.linear_maps)
        choices = {name: getattr(network, name) for name in ("pool", "pull", "push", "wiring")}
        return AttentionHead(network.head, self.project.widths[-1], **choices)

    def _open_levels(self, network: TrainedNetwork, draws: Draws) -> None:
        """Make the papers' encoder, and wrap each of its levels in a module. Seg-PN's have no weights, and stay."""
        if self.encoder_learns:
            self.encoder = Encoder(network, draws, torch_ops, self.convert)
        else:  # a frozen encoder needs no gradients, so on the CPU it runs on the Numba kernels alone
            self.encoder = open_encoder(network, draws, self.device)
        if network.rule == "low" or network.head == "residual":
            return
        (levels,) = self.encoder.levels.values()
        for index, width in enumerate(self.network.widths[1:]):
            rule: Any = levels[index]
            module = TaylorConv(rule, width, self.network) if self.encoder_learns else NormedLevel(rule, width)
            levels[index] = module
            self.add_module(f"level{index + 1}", module)

    def _embed(self, blocks: Sequence[Blocks]) -> Tensor:
        """B x n x C features of blocks of one size."""
        if self.encoder_learns or self.device != "cpu" or len(blocks) == 1:
            features = self._encode(Blocks.join(blocks))
        else:
            features = torch.from_numpy(np.concatenate(parallel.each(self._encode, blocks)))
        return (
            self.project(features, unit=not isinstance(self.network, Baseline))
            if self.network.has_attention
            else features
        )

    def _encode(self, blocks: Blocks) -> Tensor:
        """Of the papers' encoder: its branches side by side for the residual head, or else its one at length 1."""
        if isinstance(self.network, Baseline):
            return self.encoder(blocks)
        branches = list(self.encoder.branches(blocks).values())
        if self.network.head != "residual":
            return torch.as_tensor(branches[0].normalised().dense())
        return torch.cat([torch.as_tensor(features.dense()) for features in branches], -1)
