"""Graphs in feature space, with gradients. Float32 on the CPU takes the kernels; all else takes the short form."""

from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor
from torch.nn import functional

from fewpoint._utils import parallel
from fewpoint.ops import EDGE_SLOPE
from fewpoint.ops.cpu import graphs
from fewpoint.ops.simd import WIDTH
from fewpoint.ops.torch.dense import take

_TOLERANCE = 1e-6  # of the conjugate gradients' residual
_MOST_ITERATIONS = 500
_NEGLIGIBLE = 1e-12  # a smaller weight is dropped, since its products would be denormal and slow


def _has_kernels(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32


def _array(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().numpy()


@torch.no_grad()
def nearest_features(features: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For B x n x C features: each row's k nearest in its block, itself among them, and their squared distances."""
    if not _has_kernels(features):
        distances, index = torch.cdist(features, features).topk(k, largest=False, sorted=False)
        return index, distances.square()
    found = parallel.each(lambda block: graphs.nearest_features(block, k), _array(features))
    index, squared = (torch.from_numpy(np.stack(each)) for each in zip(*found, strict=True))
    return index, squared


def convolve_edges(
    of_neighbour: Tensor, of_centre: Tensor, neighbours: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """With y = leaky(of_neighbour[j] + of_centre[c]) weight: B x n x C max_j y, and 2 x C sums of y and y^2."""
    if _has_kernels(weight):
        return _ConvolveEdges.apply(of_neighbour, of_centre, neighbours, weight)
    y = functional.leaky_relu(take(of_neighbour, neighbours) + of_centre[:, :, None], EDGE_SLOPE) @ weight
    return y.amax(2), torch.stack([y.sum((0, 1, 2)), y.square().sum((0, 1, 2))])


def link_nearest(features: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`nearest_features` for n x C nodes, with the gradient of the distances."""
    index, squared = nearest_features(features[None], k)
    return index[0], _Distances.apply(features, index[0], squared[0])


def propagate(neighbours: Tensor, weights: Tensor, seeds: Tensor) -> Tensor:
    """Solve (I - A - A^T) Z = seeds, where row i of A has `weights[i]` at `neighbours[i]`. It runs on the CPU."""
    return _Propagate.apply(neighbours.cpu(), weights.float().cpu(), seeds.float().cpu()).to(seeds)


class _ConvolveEdges(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, of_neighbour: Tensor, of_centre: Tensor, neighbours: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        matrix = _array(weight)
        blocks = [(*block, matrix) for block in zip(*map(_array, (of_neighbour, of_centre, neighbours)), strict=True)]
        highest, winners, sums = zip(*parallel.each(lambda block: graphs.convolve_edges(*block), blocks), strict=True)
        context.blocks = [(*block, own) for block, own in zip(blocks, winners, strict=True)]
        return torch.from_numpy(np.stack(highest)), torch.from_numpy(np.sum(sums, axis=0))

    @staticmethod
    def backward(context: Any, of_highest: Tensor, of_sums: Tensor) -> tuple[Tensor, Tensor, None, Tensor]:
        jobs = [(*block, own, _array(of_sums)) for block, own in zip(context.blocks, _array(of_highest), strict=True)]
        by_block = parallel.each(lambda job: graphs.convolve_edges_backward(*job), jobs)
        of_neighbour, of_centre, of_weight = (torch.from_numpy(np.stack(each)) for each in zip(*by_block, strict=True))
        return of_neighbour, of_centre, None, of_weight.sum(0)


class _Distances(torch.autograd.Function):
    """Gives the distances that the search found a gradient, without a row of features for each edge."""

    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor, squared: Tensor) -> Tensor:
        context.save_for_backward(features, index)
        return squared.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        features, index = context.saved_tensors
        with torch.enable_grad():  # the sum of gradient x |f[i] - f[j]|^2, multiplied out
            features = features.detach().requires_grad_()
            squares = features.square().sum(1)
            gathered = functional.embedding_bag(index, features, per_sample_weights=gradient.contiguous(), mode="sum")
            weighted = (gradient * (squares[:, None] + squares[index])).sum() - 2 * (features * gathered).sum()
        return torch.autograd.grad(weighted, features)[0], None, None


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, neighbours: Tensor, weights: Tensor, seeds: Tensor) -> Tensor:
        weights = torch.where(weights > _NEGLIGIBLE, weights, 0)
        solution = _solve(neighbours, weights, seeds)
        context.save_for_backward(neighbours, weights, solution)
        return solution

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        neighbours, weights, solution = context.saved_tensors
        adjoint = _solve(neighbours, weights, gradient)  # the matrix is its own transpose
        both, swapped = torch.cat([adjoint, solution], 1), torch.cat([solution, adjoint], 1)
        return None, (swapped[neighbours] @ both[:, :, None])[..., 0], None


def _solve(neighbours: Tensor, weights: Tensor, seeds: Tensor) -> Tensor:
    """By conjugate gradients, for all the columns as one system."""
    graph, (n_nodes, n_columns) = (_array(neighbours), _array(weights)), seeds.shape
    padded = np.zeros((n_nodes, n_columns + -n_columns % WIDTH), np.float32)

    def times(values: np.ndarray) -> np.ndarray:
        padded[:, :n_columns] = values.reshape(seeds.shape)
        return values - graphs.times_graph(*graph, padded)[:, :n_columns].ravel()

    matrix = LinearOperator((seeds.numel(),) * 2, times, dtype=np.float64)
    solution, _ = cg(matrix, _array(seeds.double()).ravel(), rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS)
    return torch.from_numpy(solution).float().view_as(seeds)
