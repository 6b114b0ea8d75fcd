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
pool_modulated, pool_fixed, scatter = dense.pool_modulated, dense.pool_fixed, dense.scatter
project = dense.project


def _array(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().contiguous().numpy()
    return array.astype(np.int32) if array.dtype == np.int64 else array


def _each_block(work: Callable[..., Any], *tensors: Tensor | None) -> list[Any]:
    """`work` on every block's part of the tensors, on the pool. It can write to those that are contiguous."""
    arrays = [None if tensor is None else _array(tensor) for tensor in tensors]
    blocks = range(len(next(array for array in arrays if array is not None)))
    return parallel.each(lambda block: work(*(None if array is None else array[block] for array in arrays)), blocks)


def _joined(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts))


def farthest_points(position: Tensor, count: int) -> Tensor:
    return _joined(_each_block(lambda block: cpu.farthest_points(block[None], count), position))


def nearest(queries: Tensor, position: Tensor, k: int) -> tuple[Tensor, Tensor]:
    index, squared = zip(*_each_block(lambda a, b: cpu.nearest(a[None], b[None], k), queries, position), strict=True)
    return _joined(list(index)), _joined(list(squared))


def pool_edges(
    terms: dense.Terms, term: Tensor | None = None, affine: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    of_centres, folded, shapes = terms.rest()
    return _PoolEdges.apply(terms.of_points, of_centres, term, affine, folded, shapes, *terms.links)


def taylor_term(
    features: Tensor, waves: Tensor, offsets: Tensor, neighbours: Tensor, phase: Tensor, power: Tensor, signed: bool
) -> tuple[Tensor, Tensor]:
    return _TaylorTerm.apply(features, phase, power, waves, offsets, neighbours, signed)


def interpolate(values: Tensor, stencil: Stencil, shift: Tensor, after: Tensor | None = None) -> Tensor:
    return _Interpolate.apply(values, stencil.weight, shift, after, stencil.points)


def interpolation_moments(values: Tensor, stencil: Stencil) -> tuple[Tensor, Tensor]:
    return _Moments.apply(values, stencil.weight, stencil.points)


def _empty(*shape: int) -> Tensor:
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages, and torch does not


class _PoolEdges(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        of_points: Tensor,
        of_centres: Tensor,
        term: Tensor | None,
        affine: Tensor | None,
        folded: Tensor,
        *fixed: Tensor,
    ) -> Any:
        highest, table = _empty(*of_centres.shape), _array(folded)
        sums = _each_block(
            lambda p, c, *rest: projected.pool(p, c, table, *rest), of_points, of_centres, *fixed, term, affine, highest
        )
        ctx.save_for_backward(folded, of_points, of_centres, *fixed, term, affine)
        return highest, *torch.tensor(sums, dtype=torch.float32).T.contiguous()

    @staticmethod
    def backward(ctx: Any, d_highest: Tensor, d_total: Tensor, d_squares: Tensor) -> Any:
        folded, *inputs = ctx.saved_tensors
        (of_points, of_centres), (term, affine), table = inputs[:2], inputs[-2:], _array(folded)
        grads = [torch.zeros_like(of_points), _empty(*of_centres.shape), None, None]
        if term is not None:
            grads[2:] = _empty(*term.shape), torch.zeros_like(affine)
        _each_block(
            lambda p, c, *rest: learned.pool_gradients(p, c, table, *rest),
            *inputs,
            d_highest,
            d_total,
            d_squares,
            *grads,
        )
        return *grads, None, None, None, None


class _TaylorTerm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        phase: Tensor,
        power: Tensor,
        waves: Tensor,
        offsets: Tensor,
        neighbours: Tensor,
        signed: bool,
    ) -> Any:
        term, sums = _empty(*neighbours.shape, phase.shape[1]), torch.zeros(len(features), 2, phase.shape[1])
        ctx.shared = _array(phase), np.float32(power.item()), signed
        inputs = features, waves - waves.mean(2, keepdim=True), offsets, neighbours
        _each_block(lambda *block: learned.taylor_term(*ctx.shared, *block), *inputs, term, sums)
        ctx.save_for_backward(*inputs)
        return term, sums.sum(0)

    @staticmethod
    def backward(ctx: Any, d_term: Tensor, d_sums: Tensor) -> Any:
        features = ctx.saved_tensors[0]
        shared: Any = (*ctx.shared, _array(d_sums))
        d_features, d_phase = torch.zeros_like(features), torch.zeros(len(features), 4, d_term.shape[-1])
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


def _spread(values: Tensor, index: Tensor, weight: Tensor, d_rows: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the values and the weights, from that of rows whose last columns they were interpolated to."""
    grads = torch.zeros_like(values, memory_format=torch.contiguous_format), _empty(*weight.shape)
    _each_block(learned.interpolation_gradients, values, index, weight, d_rows, *grads)
    return grads


class _Interpolate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, shift: Tensor, after: Tensor | None, index: Tensor) -> Tensor:
        ctx.save_for_backward(values, index, weight)
        return _interpolated(values, index, weight, shift, after)

    @staticmethod
    def backward(ctx: Any, d_rows: Tensor) -> Any:
        values, index, weight = ctx.saved_tensors
        lead = d_rows.shape[2] - values.shape[2]
        d_shift = d_rows[..., lead:].sum(-1, keepdim=True)
        return *_spread(values, index, weight, d_rows), d_shift, d_rows[..., :lead] if lead else None, None


class _Moments(torch.autograd.Function):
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
        return *_spread(values, index, weight, rows), None
