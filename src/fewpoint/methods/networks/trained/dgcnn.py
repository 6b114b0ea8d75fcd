"""DGCNN, the encoder of the pre-trained baselines: Wang et al., "Dynamic Graph CNN for Learning on Point Clouds"."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpoint._utils import parallel
from fewpoint.methods.networks.config import Baseline, Dgcnn
from fewpoint.methods.networks.encoder import Blocks
from fewpoint.methods.networks.trained.heads import linear
from fewpoint.methods.networks.trained.levels import affine
from fewpoint.ops import EDGE_SLOPE
from fewpoint.ops import torch as torch_ops
from fewpoint.ops.cpu.graphs import EDGE_WIDTH
from fewpoint.ops.torch import graphs

_INPUTS = 9  # xyz, rgb and unit
_EDGE_CONVOLUTIONS = 3
_WIDE, _DEEP = 512, 256  # the layers that follow them
_HIDDEN = 128
_SEGMENTER_DROPOUT, _ATTENTION_DROPOUT = 0.3, 0.1
_POINTS_A_BATCH = 64 * 2048  # on a GPU, outside training


class EdgeConvolution(nn.Module):
    """The maximum over a point's k nearest of two layers on concat(f[j] - f[c], f[c]).

    No edge is stored. The first layer is linear, so it is taken once a point. The second one's BatchNorm and leaky ReLU
    keep the order of the edges, or reverse it where the norm's weight is negative, so they come after the maximum.
    """

    def __init__(self, width: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.first, self.first_norm = nn.Linear(2 * width, EDGE_WIDTH, bias=False), nn.BatchNorm1d(EDGE_WIDTH)
        self.second, self.second_norm = nn.Linear(EDGE_WIDTH, EDGE_WIDTH, bias=False), nn.BatchNorm1d(EDGE_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        neighbours, _ = graphs.nearest_features(features, min(self.k, features.shape[1]))
        n_edges = neighbours.numel()
        for_difference, for_centre = self.first.weight.chunk(2, dim=1)
        of_neighbour, of_centre = features @ for_difference.T, features @ (for_centre - for_difference).T
        sums = _edge_sums(of_neighbour, of_centre, neighbours) if self.training else features.new_zeros(2, EDGE_WIDTH)
        scale, shift = _affine_of_sums(self.first_norm, sums[0], sums[1], n_edges)

        sign = torch.where(self.second_norm.weight < 0, -1, 1)
        weight = self.second.weight.T * sign
        highest, sums = graphs.convolve_edges(of_neighbour * scale, of_centre * scale + shift, neighbours, weight)
        scale, shift = _affine_of_sums(self.second_norm, sums[0] * sign, sums[1], n_edges)
        return functional.leaky_relu(torch.addcmul(shift, highest, scale * sign), EDGE_SLOPE)


class Layers(nn.Module):
    """Linear maps on the last axis, each with a BatchNorm and a leaky ReLU of that slope."""

    def __init__(self, widths: Sequence[int], slope: float = EDGE_SLOPE, ends_bare: bool = False) -> None:
        super().__init__()
        self.slope = slope
        self.ends_bare = ends_bare  # without the last ReLU
        self.maps = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairwise(widths))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths[1:])

    def forward(self, features: Tensor) -> Tensor:
        rows = features.flatten(0, -2)
        for layer, norm in zip(self.maps, self.norms, strict=True):
            assert isinstance(layer, nn.Linear)
            rows = norm(linear(layer, rows))
            if not (self.ends_bare and layer is self.maps[-1]):
                rows = functional.leaky_relu(rows, self.slope, inplace=True)
        return rows.unflatten(0, features.shape[:-1])


class Backbone(nn.Module):
    """The part that is pre-trained."""

    def __init__(self, network: Dgcnn, device: str) -> None:
        super().__init__()
        self.uses_colour = network.colour
        self.convert = torch_ops.converter(device)
        widths = [_INPUTS] + [EDGE_WIDTH] * (_EDGE_CONVOLUTIONS - 1)
        self.convolutions = nn.ModuleList(EdgeConvolution(width, network.k) for width in widths)
        self.layers = Layers([_EDGE_CONVOLUTIONS * EDGE_WIDTH, _WIDE, _DEEP])

    def forward(self, blocks: Blocks) -> tuple[Tensor, Tensor]:
        """The edge convolutions' outputs side by side, and the deep features."""
        rgb = blocks.rgb if self.uses_colour and blocks.rgb is not None else np.zeros_like(blocks.xyz)
        outputs = [self.convert(np.concatenate([blocks.xyz, rgb, blocks.unit], axis=-1))]
        for convolution in self.convolutions:
            outputs.append(convolution(outputs[-1]))
        edges = torch.cat(outputs[1:], -1)
        return edges, self.layers(edges)


class DgcnnEncoder(nn.Module):
    """Features for episodes: the first edge convolution's, and two that are made from the deep ones."""

    width = 3 * EDGE_WIDTH

    def __init__(self, network: Baseline, device: str) -> None:
        super().__init__()
        self.draws: dict[str, np.ndarray] = {}  # it has no random frequencies
        self.attends = network.attention
        self.backbone = Backbone(network, device)
        self.map = nn.Linear(_DEEP, 3 * EDGE_WIDTH if self.attends else EDGE_WIDTH, bias=False)
        self.learner = Layers([_DEEP, _HIDDEN, EDGE_WIDTH], slope=0, ends_bare=True)

    def forward(self, blocks: Blocks) -> Tensor:
        edges, deep = self.backbone(blocks)
        mapped = self.map(deep)
        if self.attends:
            query, key, value = mapped.chunk(3, -1)
            mapped = _attend(query, key, value, _ATTENTION_DROPOUT if self.training else 0)
        return torch.cat([edges[..., :EDGE_WIDTH], mapped, self.learner(deep)], -1)

    def batches(self, sizes: Sequence[int]) -> Iterator[slice]:
        """Split blocks of these sizes into batches of one size."""
        start = 0
        for size, run in groupby(sizes):
            count = len(list(run))
            for span in parallel.spans(count, max(_POINTS_A_BATCH * 2048 // size**2, 1)):
                yield slice(start + span.start, start + span.stop)
            start += count


class DgcnnSegmenter(nn.Module):
    """What is pre-trained: segmentation, from a point's edge features and the maximum of its block's deep ones."""

    def __init__(self, network: Dgcnn, n_classes: int, device: str) -> None:
        super().__init__()
        self.network = network
        self.backbone = Backbone(network, device)
        self.layers = Layers([_EDGE_CONVOLUTIONS * EDGE_WIDTH + _DEEP, _DEEP, _HIDDEN])
        self.dropout = nn.Dropout(_SEGMENTER_DROPOUT)
        self.out = nn.Linear(_HIDDEN, n_classes)
        self.to(device)

    def forward(self, blocks: Blocks) -> Tensor:
        edges, deep = self.backbone(blocks)
        of_block = deep.max(1, keepdim=True).values.expand_as(deep)
        return self.out(self.dropout(self.layers(torch.cat([edges, of_block], -1))))


def _attend(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    if not (dropout and query.is_cpu):
        return functional.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None], None, dropout)[
            :, 0
        ]
    # On the CPU, PyTorch's dropout takes longer to draw its numbers than all the rest. Here one draw serves four.
    attention = (query / query.shape[-1] ** 0.5 @ key.mT).softmax(-1)
    draws = torch.empty(attention.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    is_dropped = draws[: attention.numel()].view_as(attention) < round(2**16 * dropout) - 2**15
    return attention.masked_fill(is_dropped, 0) @ value / (1 - dropout)


def _edge_sums(of_neighbour: Tensor, of_centre: Tensor, neighbours: Tensor) -> Tensor:
    """The 2 x C sums over all edges of of_neighbour[j] + of_centre[c], and of its square."""
    n_blocks, n_points, k = neighbours.shape
    rows = (neighbours + n_points * torch.arange(n_blocks, device=neighbours.device).view(-1, 1, 1)).flatten(0, 1)
    of_neighbour, of_centre = of_neighbour.flatten(0, 1), of_centre.flatten(0, 1)
    uses = torch.bincount(rows.flatten(), minlength=len(rows)).to(of_neighbour.dtype)
    around = functional.embedding_bag(rows, of_neighbour, mode="sum")
    squares = uses @ of_neighbour.square() + (of_centre * (2 * around + k * of_centre)).sum(0)
    return torch.stack([uses @ of_neighbour + k * of_centre.sum(0), squares])


def _affine_of_sums(norm: nn.BatchNorm1d, plain: Tensor, squares: Tensor, count: int) -> Tensor:
    mean = plain / count
    return affine(norm, mean, (squares / count - mean.square()).clamp(min=0), count)
