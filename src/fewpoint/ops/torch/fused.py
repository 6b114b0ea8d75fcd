"""`dense`'s costly operations for float32 on the CPU, where Numba kernels compute them and their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewpoint._utils import parallel
from fewpoint.ops import Stencil, cpu
from fewpoint.ops.cpu import learned, projected
from fewpoint.ops.torch import dense

# Only training-free networks need these, and on the CPU those run without torch.
pool_modulated = dense.pool_modulated
pool_fixed = dense.pool_fixed
scatter = dense.scatter

project = dense.project


def _array(tensor: Tensor) -> np.ndarray:
    """A tensor as the kernels take it. A contiguous float32 one shares its memory."""
    array = tensor.detach().contiguous().numpy()
    return array.astype(np.int32) if array.dtype == np.int64 else array


def _each_block(work: Callable[..., Any], *tensors: Tensor | None) -> list[Any]:
    """`work` on every block's part of the tensors, on the pool. It can write to those that are contiguous."""
    arrays = [None if tensor is None else _array(tensor) for tensor in tensors]
    n_blocks = next(len(array) for array in arrays if array is not None)

    def work_on(block: int) -> Any:
        return work(*(None if array is None else array[block] for array in arrays))

    return parallel.each(work_on, range(n_blocks))


def _joined(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts))


def farthest_points(position: Tensor, count: int) -> Tensor:
    return _joined(_each_block(lambda block: cpu.farthest_points(block[None], count), position))


def nearest(queries: Tensor, position: Tensor, k: int) -> tuple[Tensor, Tensor]:
    by_block = _each_block(lambda some, points: cpu.nearest(some[None], points[None], k), queries, position)
    index, squared = zip(*by_block, strict=True)
    return _joined(list(index)), _joined(list(squared))


def pool_edges(terms: dense.Terms, term: Tensor | None = None, affine: Tensor | None = None) -> dense.Pooled:
    of_centres, folded, offset_codes = terms.rest()
    return dense.Pooled(
        *_PoolEdges.apply(terms.of_points, of_centres, term, affine, folded, offset_codes, *terms.links)
    )


def taylor_term(
    features: Tensor,
    edge_codes: Tensor,
    offsets: Tensor,
    neighbours: Tensor,
    phase: Tensor,
    power: Tensor,
    signed: bool,
) -> tuple[Tensor, Tensor]:
    return _TaylorTerm.apply(features, phase, power, edge_codes, offsets, neighbours, signed)


def interpolate(values: Tensor, stencil: Stencil, shift: Tensor, after: Tensor | None = None) -> Tensor:
    return _Interpolate.apply(values, stencil.weight, shift, after, stencil.points)


def interpolation_moments(values: Tensor, stencil: Stencil) -> tuple[Tensor, Tensor]:
    return _Moments.apply(values, stencil.weight, stencil.points)


def _empty(*shape: int) -> Tensor:
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages, and torch does not


class _PoolEdges(torch.autograd.Function):
    """`dense.pool_edges`, with its gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        of_points: Tensor,
        of_centres: Tensor,
        term: Tensor | None,
        affine: Tensor | None,
        folded: Tensor,
        offset_codes: Tensor,
        centres: Tensor,
        neighbours: Tensor,
    ) -> Any:
        folded = folded.expand(len(of_points), -1, -1)  # the same for each block
        inputs = of_points, of_centres, folded, offset_codes, centres, neighbours, term, affine
        ctx.save_for_backward(*inputs)
        highest = _empty(*of_centres.shape)
        sums = _each_block(projected.pool, *inputs, highest)
        total, squares = torch.tensor(sums, dtype=torch.float32).T.contiguous()
        return highest, total, squares

    @staticmethod
    def backward(ctx: Any, d_highest: Tensor, d_total: Tensor, d_squares: Tensor) -> Any:
        inputs = ctx.saved_tensors
        of_points, of_centres, *_, term, affine = inputs
        d_points = torch.zeros_like(of_points)
        d_centres = _empty(*of_centres.shape)
        d_term = None if term is None else _empty(*term.shape)
        d_affine = None if term is None else torch.zeros_like(affine)
        gradients = d_points, d_centres, d_term, d_affine
        _each_block(learned.pool_gradients, *inputs, d_highest, d_total, d_squares, *gradients)
        return *gradients, None, None, None, None


class _TaylorTerm(torch.autograd.Function):
    """`dense.taylor_term`, with its gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        phase: Tensor,
        power: Tensor,
        edge_codes: Tensor,
        offsets: Tensor,
        neighbours: Tensor,
        signed: bool,
    ) -> Any:
        term = _empty(*neighbours.shape, phase.shape[1])
        sums = torch.zeros(len(features), 2, phase.shape[1])
        ctx.shared = _array(phase), np.float32(power.item()), signed
        inputs = features, edge_codes - edge_codes.mean(2, keepdim=True), offsets, neighbours
        _each_block(lambda *block: learned.taylor_term(*ctx.shared, *block), *inputs, term, sums)
        ctx.save_for_backward(*inputs)
        return term, sums.sum(0)

    @staticmethod
    def backward(ctx: Any, d_term: Tensor, d_sums: Tensor) -> Any:
        features = ctx.saved_tensors[0]
        shared: Any = (*ctx.shared, _array(d_sums))
        d_features = torch.zeros_like(features)
        d_phase = torch.zeros(len(features), 4, d_term.shape[-1])
        d_power = _each_block(
            lambda *block: learned.taylor_gradients(*shared, *block),
            *ctx.saved_tensors,
            d_term,
            d_features,
            d_phase,
        )
        return d_features, d_phase.sum(0), torch.tensor([sum(d_power)], dtype=torch.float32), None, None, None, None


def _interpolated(values: Tensor, index: Tensor, weight: Tensor, shift: Tensor, after: Tensor | None) -> Tensor:
    out = _empty(*index.shape[:2], values.shape[2] + (0 if after is None else after.shape[2]))
    _each_block(cpu.interpolation.interpolate_block, values, index, weight, shift[..., 0], after, out)
    return out


def _interpolation_gradients(values: Tensor, index: Tensor, weight: Tensor, d_rows: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the values and the weights, from that of rows whose last columns they were interpolated to."""
    grads = torch.zeros_like(values, memory_format=torch.contiguous_format), _empty(*weight.shape)
    _each_block(learned.interpolation_gradients, values, index, weight, d_rows, *grads)
    return grads


class _Interpolate(torch.autograd.Function):
    """`dense.interpolate`, with its gradients."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, shift: Tensor, after: Tensor | None, index: Tensor) -> Tensor:
        ctx.save_for_backward(values, index, weight)
        return _interpolated(values, index, weight, shift, after)

    @staticmethod
    def backward(ctx: Any, d_rows: Tensor) -> Any:
        values, index, weight = ctx.saved_tensors
        lead = d_rows.shape[2] - values.shape[2]
        d_shift = d_rows[..., lead:].sum(-1, keepdim=True)
        d_after = d_rows[..., :lead] if lead else None
        d_values, d_weight = _interpolation_gradients(values, index, weight, d_rows)
        return d_values, d_weight, d_shift, d_after, None


class _Moments(torch.autograd.Function):
    """`dense.interpolation_moments`, with its gradients."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, index: Tensor) -> Any:
        ctx.save_for_backward(values, index, weight)
        parts = _each_block(
            lambda v, i, w: cpu.interpolation_moments(v[None], Stencil(i[None], w[None])), values, index, weight
        )
        return tuple(_joined(list(each)) for each in zip(*parts, strict=True))

    @staticmethod
    def backward(ctx: Any, d_sums: Tensor, d_squares: Tensor) -> Any:
        values, index, weight = ctx.saved_tensors
        rows = _interpolated(values, index, weight * (2 * d_squares[..., None]), d_sums[..., None], None)
        return *_interpolation_gradients(values, index, weight, rows), None
