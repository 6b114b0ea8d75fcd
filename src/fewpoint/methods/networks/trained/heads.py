"""The trained heads. They take point features from any encoder, and never see a query's labels."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpoint.spatial.blocks import BLOCK_POINTS

Ways = Tensor | Sequence[Sequence[Tensor]]  # ways x shots, of blocks that may differ in size

_HIDDEN_WIDTH = 196  # of the projection
_PROJECTED_WIDTH = 128
_STATISTICS_ROWS = 72  # that a block's pooled features are mapped to
_TEMPERATURE = math.sqrt(_PROJECTED_WIDTH)  # of the attention and the gates, whatever the width
_QUEST_DROPOUT = 0.1
_RESIDUAL_WIDTH = 32
_MARGIN_SCALE = 10  # training-free log odds are compressed beyond about this size
_ABOVE_ANY_COSINE = 1.001  # so that the logarithm of a cosine distance is finite


class Projection(nn.Module):
    """Maps an encoder's features to those that an `AttentionHead` works on.

    It scales each point's features to length 1, then applies linear maps between BatchNorms and ReLUs. It takes a
    tensor of shape (..., width) and gives one of shape (..., 128).

    Parameters
    ----------
    width : int
        The number of features that the encoder gives a point.
    linear_maps : int, default 2
        With 0 there is only a BatchNorm and a ReLU, and the width stays as it is.

    Examples
    --------
    >>> Projection(40)(torch.randn(4, 700, 40)).shape
    torch.Size([4, 700, 128])
    """

    def __init__(self, width: int, linear_maps: int = 2) -> None:
        super().__init__()
        self.widths = [width]
        if linear_maps:
            self.widths += [_HIDDEN_WIDTH] * (linear_maps - 1) + [_PROJECTED_WIDTH]
        for number, size in enumerate(self.widths):
            if number:
                self.add_module(f"linear{number}", nn.Linear(self.widths[number - 1], size))
            self.add_module(f"norm{number}", nn.BatchNorm1d(size))

    def forward(self, features: Tensor, unit: bool = False) -> Tensor:
        """`unit` says that the features have length 1 already."""
        if not unit:
            features = functional.normalize(features, dim=-1)
        rows = features.flatten(0, -2)
        for layer in self.children():
            rows = linear(layer, rows) if isinstance(layer, nn.Linear) else layer(rows).relu_()
        return rows.unflatten(0, features.shape[:-1])


class Supports(NamedTuple):
    """What a head keeps of the support blocks. The fields' names are those of stored arrays.

    For the residual head, `prototypes` are sums, and `pooled[0]` holds what each of them is set against.
    """

    prototypes: Tensor  # classes x C, of length 1
    pooled: Tensor  # shots x classes x rows x C


class AttentionHead(nn.Module):
    """QUEST, Seg-PN's QUEST or APP: adjusts each class's prototype to each query block.

    `head(support, mask, query)` takes features of shape (ways, shots, n, width), their boolean mask of shape
    (ways, shots, n), and features of shape (queries, n, width). It gives scores of shape (queries, n, 1 + ways), with
    the background first. Points must come shuffled.

    Parameters
    ----------
    kind : {"quest", "seg-pn", "app"}, default "quest"
        The head of TFS3D-T, of Seg-PN or of TaylorSeg-PN.
    width : int, default 128
        The number of features a point.
    pool : int, default 32
        How many consecutive points are max-pooled into one row of a block's statistics. It must divide 2,048.
    pull : bool, default True
        Whether to use the cross attention, which APP calls CAP.
    push : bool, default True
        Whether to use Seg-PN's gate, or APP's ACP. QUEST has neither.
    wiring : {"paper", "released"}, default "paper"
        "released" mixes the queries as the authors' code does, which gives away their slots.

    Examples
    --------
    >>> support, mask = torch.randn(2, 1, 500, 128), torch.rand(2, 1, 500) < 0.5
    >>> AttentionHead("app")(support, mask, torch.randn(4, 700, 128)).shape
    torch.Size([4, 700, 3])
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
        self.kind = kind
        self.pool = pool
        self.pulls = pull
        self.pushes = push and kind != "quest"
        self.wiring = wiring
        # The modules' names are those of stored weights, and their order fixes the weights that a seed gives.
        pooled_rows = BLOCK_POINTS // pool
        if kind == "quest":
            self.query = nn.Linear(pooled_rows, _STATISTICS_ROWS, bias=False)
            self.key = nn.Linear(pooled_rows, _STATISTICS_ROWS, bias=False)
        else:
            self.stats = nn.Linear(pooled_rows, _STATISTICS_ROWS, bias=False)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(_QUEST_DROPOUT if kind == "quest" else 0)
        if kind != "quest":
            self.gate = nn.Linear(width, 1, bias=False)
        if kind == "app":
            self.gate_support = nn.Linear(width, 1, bias=False)
            self.push = nn.Linear(width, width, bias=False)
            self.push_norm = nn.LayerNorm(width)

    def forward(self, support: Ways, mask: Ways, query: Tensor) -> Tensor:
        return self.score(self.classes(support, mask), query)

    def classes(self, support: Ways, mask: Ways, background: bool = True) -> Supports:
        """Each class's prototype and pooled features. Without a background, the classes are just the ways."""
        sums = way_sums(support, mask, lambda block, inside: membership(inside, block.dtype) @ block)
        prototypes = sums[:, 1]
        blocks = torch.stack([_resampled(way) for way in support], 1)  # shots x ways x n x C
        if background:
            prototypes = torch.cat([sums[:, 0].sum(0)[None], prototypes])
            blocks = torch.cat([blocks.mean(1, keepdim=True), blocks], 1)
        return Supports(functional.normalize(prototypes, dim=-1), self._pooled(blocks))

    def score(self, classes: Supports, query: Tensor) -> Tensor:
        """Q x n x classes dot products of the query points with the adjusted prototypes."""
        return query @ self.adjust(classes, query).mT

    def scores(self, classes: Supports, queries: Sequence[Tensor]) -> list[Tensor]:
        """The same, for queries that may differ in size."""
        return [query @ prototypes.T for query, prototypes in zip(queries, self.adjust(classes, queries), strict=True)]

    def adjust(self, classes: Supports, query: Tensor | Sequence[Tensor]) -> Tensor:
        """The prototypes as adjusted to each query block, and averaged over the shots: Q x classes x C."""
        query_map, support_map = (self.query, self.key) if self.kind == "quest" else (self.stats, self.stats)
        query_stats = query_map.weight @ self._pooled(_resampled(query))  # Q x rows x C
        support_stats = support_map.weight @ classes.pooled  # shots x classes x rows x C
        value = self.value(classes.prototypes)
        update = torch.zeros_like(value).expand(len(support_stats), len(query_stats), -1, -1)
        if self.pulls:
            update = update + self._pull(query_stats, support_stats, value)
        if self.pushes:
            update = update + self._push(query_stats, support_stats, value)
        return self.norm(self.dropout(self.out(update)) + classes.prototypes).mean(0)

    def _pull(self, query_stats: Tensor, support_stats: Tensor, value: Tensor) -> Tensor:
        """The cross attention between channels: shots x Q x classes x C."""
        attention = (self._affinity(query_stats, support_stats) / _TEMPERATURE).softmax(-1)
        return (attention * value[:, None]).sum(-1)

    def _push(self, query_stats: Tensor, support_stats: Tensor, value: Tensor) -> Tensor:
        """The values, gated by each side's Gram matrix: shots x Q x classes x C."""
        of_query = _gram_times(query_stats, self.gate)[:, None]
        if self.kind == "app":
            gates = of_query.sigmoid() + _gram_times(support_stats, self.gate_support)[:, None].sigmoid()
            return self.push_norm(self.push(gates * value))
        of_support = _gram_times(support_stats, self.gate)[:, None]
        return (of_query - of_support).sigmoid() * value

    def _pooled(self, blocks: Tensor) -> Tensor:
        """The maximum over each run of `pool` points."""
        return blocks.unflatten(-2, (-1, self.pool)).max(-2).values

    def _affinity(self, query_stats: Tensor, support_stats: Tensor) -> Tensor:
        """The attention's logits: shots x Q x classes x C x C."""
        if self.wiring == "paper":
            return query_stats.mT[:, None] @ support_stats[:, None]
        # The released code reshapes where it should transpose, which mixes the queries and gives away their slots.
        shots, classes, rows, width = support_stats.shape
        queries = len(query_stats)
        mixed = query_stats.reshape(rows, -1).T @ support_stats.reshape(shots, rows, -1)
        if self.kind == "quest":
            return mixed.view(shots, queries, classes, width, width)
        return mixed.view(shots, queries, width, classes, width).transpose(2, 3)


class ResidualHead(nn.Module):
    """Starts as the training-free head, and learns a correction that is the same for every class.

    It is shown only how a point's likeness to a class compares with its likeness to the rest, at each level of each
    branch, so there is little of the training classes that it could memorise.

    `head(own, rest, margin)` takes each point's cosines with each way and with what that way is set against, both of
    shape (queries, n, ways, groups), and the training-free log odds, of shape (queries, n, ways). It gives corrected
    log odds of that shape.

    Parameters
    ----------
    groups : int
        The number of groups of channels that have a cosine of their own: levels times branches.

    Examples
    --------
    >>> own, rest = torch.rand(2, 4, 700, 3, 8)
    >>> ResidualHead(8)(own, rest, torch.randn(4, 700, 3)).shape
    torch.Size([4, 700, 3])
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        n_inputs = 2 * groups + 1
        self.norm = nn.BatchNorm1d(2 * groups, affine=False)
        self.local = nn.Linear(n_inputs, _RESIDUAL_WIDTH)
        self.block = nn.Linear(2 * n_inputs, _RESIDUAL_WIDTH, bias=False)
        self.out = nn.Linear(_RESIDUAL_WIDTH, 1)
        self.temper = nn.Parameter(torch.ones(1))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, own: Tensor, rest: Tensor, margin: Tensor) -> Tensor:
        log_distances = torch.cat([own, rest], -1).neg().add(_ABOVE_ANY_COSINE).log()
        to_own, to_rest = log_distances.chunk(2, -1)
        contrasts = torch.cat([to_own, to_own - to_rest], -1)
        contrasts = self.norm(contrasts.flatten(0, -2)).view_as(contrasts)
        start = torch.asinh(margin / _MARGIN_SCALE)  # keeps the order, and so the labels, of scores that span hundreds
        of_point = torch.cat([contrasts, start[..., None]], -1)
        of_block = torch.cat([of_point.mean(1, keepdim=True), of_point.std(1, keepdim=True, correction=0)], -1)
        hidden = functional.gelu(self.local(of_point) + self.block(of_block))
        return self.temper * start + self.out(hidden)[..., 0]


def membership(inside: Tensor, dtype: torch.dtype) -> Tensor:
    """2 x n weights that pick the points outside a mask, and those inside it."""
    return torch.stack([~inside, inside]).to(dtype)


def way_sums(support: Ways, mask: Ways, sums_of: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Ways x 2 x C: what `sums_of` gives for outside and inside each block's mask, added up over the shots."""
    by_way = []
    for blocks, masks in zip(support, mask, strict=True):
        by_shot = [sums_of(block, inside) for block, inside in zip(blocks, masks, strict=True)]
        by_way.append(torch.stack(by_shot).sum(0))
    return torch.stack(by_way)


def linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    """On the CPU as a convolution, which PyTorch gives to oneDNN. Its BLAS takes twice as long on AMD's processors."""
    if not rows.is_cpu:
        return layer(rows)
    image = rows[None, :, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, layer.weight[..., None, None], layer.bias).permute(0, 2, 3, 1).flatten(0, 2)


def _resampled(blocks: Tensor | Sequence[Tensor]) -> Tensor:
    """B x 2,048 x C: the first of each block's shuffled points, with repeats if it has fewer."""

    def resample(block: Tensor) -> Tensor:
        if len(block) == BLOCK_POINTS:
            return block
        return block[torch.arange(BLOCK_POINTS, device=block.device) % len(block)]

    return torch.stack([resample(block) for block in blocks])


def _gram_times(statistics: Tensor, gate: nn.Module) -> Tensor:
    """x^T x g / sqrt(128), without forming x^T x."""
    return (statistics * gate(statistics)).sum(-2) / _TEMPERATURE
