"""Sixteen float32 lanes as one Numba value, so that kernels keep their working set in vector registers.

LLVM maps the lanes to what the machine has: one AVX-512 register, two of AVX2 or four of NEON. Arithmetic and
comparisons take lanes or numbers on either side. What works on lanes can only be called from a kernel.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, overload, register_model

from fewpoint.ops import kernel_cache

WIDTH = 16
AHEAD = 128  # rows: how far a kernel that reads its neighbours prefetches, since the processor sees no pattern
_CACHE_LINE_BYTES = 64

Lanes = Any
Index = int | np.uint32  # Numba tests a signed one for counting from the end, at every use
Function = TypeVar("Function", bound=Callable[..., Any])

intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument

_FLOAT, _INT, _BIT = ir.FloatType(), ir.IntType(32), ir.IntType(1)
_FLOATS, _INTS, _BITS = (ir.VectorType(element, WIDTH) for element in (_FLOAT, _INT, _BIT))
_LANE_NUMBERS = ir.Constant(_INTS, list(range(WIDTH)))


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk. The GIL is released, and division follows NumPy.

    Only Python may call a kernel; what kernels share is `inline`.
    It works on the arrays that it is given, and can neither make nor return one. So it counts no references, which
    takes an atomic step each time that an array is passed on, and makes threads that share the array wait.
    """
    return _compiled(function, counts_references=False)


def allocating_kernel(function: Function) -> Function:
    """A kernel that may make arrays, and return them."""
    return _compiled(function, counts_references=True)


def _compiled(function: Function, counts_references: bool) -> Function:
    kernel_cache.watch(function)
    options: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": counts_references}
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher._cache = kernel_cache.cache_for(function)  # what cache=True would set
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """A helper that becomes part of each kernel that calls it."""
    kernel_cache.watch(function)
    options: Any = {"error_model": "numpy", "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    options |= {"_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def aligned(*shape: int, zeros: bool = False) -> np.ndarray:
    """A new float32 array that starts on a cache line. Loads that straddle two lines cost double."""
    spare = (np.zeros if zeros else np.empty)(math.prod(shape) + WIDTH, np.float32)
    start = -spare.ctypes.data % _CACHE_LINE_BYTES // spare.itemsize
    return spare[start : start + math.prod(shape)].reshape(shape)


class _Vector(types.Type):
    """Numba's type for sixteen floats, or for sixteen results of a comparison."""

    pass


_lanes, _mask = _Vector("float32x16"), _Vector("boolx16")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _FLOATS if vector == _lanes else _BITS)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], flags: tuple[str, ...] = ()) -> Any:
    """Emit a call of the LLVM intrinsic of that name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=flags)


def _broadcast(builder: Any, value: Any) -> Any:
    """Emit a vector that has one value in every lane."""
    undefined = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(undefined, value, _INT(0)), undefined, _INTS(None))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Emit lanes for a value that may be a plain number."""
    if isinstance(kind, _Vector):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, types.float32))


def _lanewise(arity: int, emit: Callable[..., Any], result: Any = _lanes) -> Any:
    """An intrinsic that widens its numbers to lanes and passes them to `emit(builder, ...)`."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    typers = {
        1: lambda context, a: (result(a), codegen),
        2: lambda context, a, b: (result(a, b), codegen),
        3: lambda context, a, b, c: (result(a, b, c), codegen),
    }
    return intrinsic(typers[arity])


def _define(operators: list[Any], emit: Callable[..., Any], result: Any = _lanes) -> None:
    """Make Python's binary operators work on lanes."""
    compute = _lanewise(2, emit, result)

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        return (lambda a, b: compute(a, b)) if isinstance(a, _Vector) or isinstance(b, _Vector) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(choose)


_FUSE = ("contract",)
_LOG2_E = math.log2(math.e)
_define([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define([operator.sub, operator.isub], lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define([operator.mul, operator.imul], lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define([operator.truediv, operator.itruediv], lambda builder, a, b: builder.fdiv(a, b))
_define([operator.lt], lambda builder, a, b: builder.fcmp_ordered("<", a, b), _mask)
_define([operator.le], lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _mask)
_define([operator.gt], lambda builder, a, b: builder.fcmp_ordered(">", a, b), _mask)
_define([operator.ge], lambda builder, a, b: builder.fcmp_ordered(">=", a, b), _mask)

# `splat` puts one number in every lane. The next six are NumPy's functions of those names.
splat = _lanewise(1, lambda builder, a: a)
where = _lanewise(3, lambda builder, mask, a, b: builder.select(mask, a, b))
maximum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
absolute = _lanewise(1, lambda builder, a: _call(builder, "llvm.fabs.v16f32", _FLOATS, [a]))
sqrt = _lanewise(1, lambda builder, a: _call(builder, "llvm.sqrt.v16f32", _FLOATS, [a]))
rint = _lanewise(1, lambda builder, a: _call(builder, "llvm.rint.v16f32", _FLOATS, [a]))
# first, first + 1, and so on.
lane_numbers = _lanewise(1, lambda builder, first: builder.fadd(first, builder.sitofp(_LANE_NUMBERS, _FLOATS)))
# A mask as an integer, with lane 0 in the lowest bit.
bits = _lanewise(
    1, lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(64)), types.int64
)
# The sum of the lanes, and their maximum.
total = _lanewise(
    1,
    lambda builder, a: _call(builder, "llvm.vector.reduce.fadd.v16f32", _FLOAT, [_FLOAT(-0.0), a], ("reassoc",)),
    types.float32,
)
largest = _lanewise(
    1, lambda builder, a: _call(builder, "llvm.vector.reduce.fmax.v16f32", _FLOAT, [a], ("nnan",)), types.float32
)
_power_of_two = _lanewise(
    1,
    lambda builder, a: builder.bitcast(
        builder.shl(builder.add(builder.fptosi(a, _INTS), _INTS([127] * WIDTH)), _INTS([23] * WIDTH)), _FLOATS
    ),
)
# Exact at powers of two and linear between them: a float's bits, read as an integer.
rough_log2 = _lanewise(
    1,
    lambda builder, a: builder.fmul(
        builder.sitofp(builder.sub(builder.bitcast(a, _INTS), _INTS([127 << 23] * WIDTH)), _FLOATS),
        _FLOATS([2.0**-23] * WIDTH),
    ),
)
# The first three lanes go from (x, y, z) to (y, z, x).
roll_xyz = _lanewise(1, lambda builder, a: builder.shuffle_vector(a, a, _INTS([1, 2, 0, *range(3, WIDTH)])))


def rolled(steps: int) -> Any:
    """An intrinsic that moves each lane up by that many, as `np.roll` does."""
    return _lanewise(1, lambda builder, a: builder.shuffle_vector(a, a, _INTS(np.roll(range(WIDTH), steps).tolist())))


@intrinsic
def tagged(context: Any, value: Any, mask: Any, tag: Any) -> Any:
    """`value` with the low bits of `mask` replaced by an integer, which then travels with it through a sort."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        mask, tag = (_broadcast(builder, builder.trunc(each, _INT)) for each in values[1:])
        kept = builder.and_(builder.bitcast(values[0], _INTS), builder.not_(mask))
        return builder.bitcast(builder.or_(kept, tag), _FLOATS)

    return _lanes(_lanes, types.int64, types.int64), codegen


@intrinsic
def insert_sorted(context: Any, rising: Any, value: Any) -> Any:
    """A tuple that rises in every lane, with `value` put in its place and the last element dropped.

    None may be negative. They then compare as integers too, which keeps more of the processor's units busy.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        old = cgutils.unpack_tuple(builder, values[0])
        new, *others = (builder.bitcast(each, _INTS) for each in (values[1], *old[:-1]))
        larger = (_call(builder, "llvm.smax.v16i32", _INTS, [each, new]) for each in others)
        pushed = [builder.bitcast(each, _FLOATS) for each in (new, *larger)]
        kept = [builder.select(builder.fcmp_ordered("<", a, b), a, b) for a, b in zip(pushed, old, strict=True)]
        return context.make_tuple(builder, rising, kept)

    return rising(rising, _lanes), codegen


@intrinsic
def from_bits(context: Any, word: Any) -> Any:
    """The inverse of `bits`, for the lowest sixteen of an int64."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        return builder.bitcast(builder.trunc(values[0], ir.IntType(WIDTH)), _BITS)

    return _mask(types.int64), codegen


@intrinsic
def lowest_bit(context: Any, word: Any) -> Any:
    """The position of the lowest set bit of an int64 that is not 0."""
    return types.int64(types.int64), lambda context, builder, signature, values: builder.cttz(values[0], _BIT(1))


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    """The number of set bits of an int64."""
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def packed(context: Any, value: Any, word: Any) -> Any:
    """The lanes whose bits are set in an int64, moved to the front. The others hold anything."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        mask = builder.bitcast(builder.trunc(values[1], ir.IntType(WIDTH)), _BITS)
        return _call(builder, "llvm.experimental.vector.compress.v16f32", _FLOATS, [values[0], mask, values[0]])

    return _lanes(_lanes, types.int64), codegen


def _address(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
    """Emit a pointer to the lanes at `array[index]`, which are an intrinsic's first two arguments."""
    array_type, index_type = signature.args[:2]
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"lanes need a contiguous float32 array, not {array_type}")
    array = context.make_array(array_type)(context, builder, values[0])
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), cast(Any, index_type), strict=True))
    else:
        parts = [(values[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _FLOATS.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    """Emit a mask of the first `count` lanes."""
    return builder.icmp_signed("<", _LANE_NUMBERS, _broadcast(builder, builder.trunc(count, _INT)))


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """The sixteen values that start at `array[index]`. Bounds are not checked."""
    return _lanes(array, index), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write sixteen values from `array[index]` on. Bounds are not checked."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.none(array, index, _lanes), codegen


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache. It may lie outside the array."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
        address = _address(context, builder, signature, values)
        to_read, locality, is_data = _INT(0), _INT(3), _INT(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, locality, is_data])

    return types.none(array, index), codegen


@intrinsic
def transpose(context: Any, array: Any, index: Any) -> Any:
    """Transpose the 16 x 16 values that start at `array[index]`, in place."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
        first = _address(context, builder, signature, values)
        half = WIDTH // 2
        addresses = [builder.gep(first, [_INT(row)]) for row in range(WIDTH)]
        rows = [builder.load(address, align=4) for address in addresses]
        zips = [_INTS([start + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)]) for start in (0, half)]
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips]
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=4)

    return types.none(array, index), codegen


@intrinsic
def row_totals(context: Any, array: Any, index: Any) -> Any:
    """The sum of each row of the 16 x 16 values that start at `array[index]`, a row in each lane."""

    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        first = _address(context, builder, signature, values)
        rows = [builder.load(builder.gep(first, [_INT(row)]), align=4) for row in range(WIDTH)]
        halves = [_INTS(list(range(start, 2 * WIDTH, 2))) for start in (0, 1)]
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*(builder.shuffle_vector(*pair, half) for half in halves)) for pair in pairs]
        return rows[0]

    return _lanes(array, index), codegen


@intrinsic
def _load_masked(context: Any, array: Any, index: Any, count: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        address = _address(context, builder, signature, values)
        mask = _first_lanes(builder, values[2])
        return _call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, [address, _INT(4), mask, _FLOATS(None)])

    return _lanes(array, index, types.int64), codegen


@intrinsic
def _store_masked(context: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
        address = _address(context, builder, signature, values)
        mask = _first_lanes(builder, values[2])
        _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), [values[3], address, _INT(4), mask])

    return types.none(array, index, types.int64, _lanes), codegen


@inline
def load_some(array: Any, index: Any, count: int) -> Lanes:
    """`load`, with zeros after the first `count` lanes. Masks are slow on some machines, so only tails use them."""
    return load(array, index) if count >= WIDTH else _load_masked(array, index, count)


@inline
def store_some(array: Any, index: Any, count: int, value: Lanes) -> None:
    """`store`, for the first `count` lanes only."""
    if count >= WIDTH:
        store(array, index, value)
    else:
        _store_masked(array, index, count, value)


@inline
def clamped(value: float, most: float) -> float:
    """For a number that is not NaN. Numba's own `min` and `max` look for that, and so take several steps each."""
    value = value if value < most else most
    return value if value > -most else -most


@inline
def sin_turns(turns: Lanes) -> Lanes:
    """sin(2 pi turns), to 2e-6: an odd polynomial fitted over the whole period."""
    x = turns - rint(turns)
    s = x * x
    tail = 81.5961374 + s * (-76.579674 + s * (41.2036821 - s * 12.2687614))
    return x * (6.28318279 + s * (-41.3414193 + s * tail))


@inline
def rough_sin_turns(turns: Lanes) -> Lanes:
    """The same to 0.007, in two thirds of the steps."""
    x = turns - rint(turns)
    s = x * x
    return x * (6.1869 + s * (-38.071 + s * 53.52))


@inline
def exp(x: Lanes) -> Lanes:
    """To a relative 1e-5, for x up to 88. Below -87 it stays at 1e-38."""
    x = maximum(x, -87.0) * _LOG2_E
    whole = rint(x)
    f = x - whole
    tail = 0.05550327 + f * (0.00967218 + f * 0.00134004)
    return _power_of_two(whole) * (1.0 + f * (0.69314721 + f * (0.24022228 + f * tail)))


@inline
def log(x: Lanes) -> Lanes:
    """To 1e-6, for a normal number above 0: the series of artanh, on the mantissa."""
    whole = rint(rough_log2(x))
    mantissa = x * _power_of_two(0 - whole)
    t = (mantissa - 1) / (mantissa + 1)
    s = t * t
    return whole * (1 / _LOG2_E) + t * (2 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7))))
