"""Points as lines of numbers: the bodies of text PLY and PCD files, and the lines of delimited text."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.tabular import Columns

LARGEST_EXACT_FLOAT = 2**53  # above it, float64 skips whole numbers


def split(body: bytes) -> list[bytes]:
    """The lines that are not blank."""
    return list(filter(bytes.strip, body.splitlines()))


def parse(rows: Sequence[bytes], types: Mapping[str, np.dtype], nan_is_zero: bool = False) -> Columns:
    """Rows of numbers between blanks, as 64-bit columns: fractions keep all their digits, whatever was declared.

    With `nan_is_zero`, a column of whole numbers reads "nan" as 0.
    """
    width = sum(math.prod(dtype.shape) for dtype in types.values())
    try:
        table = np.loadtxt(io.BytesIO(b"\n".join(rows)), ndmin=2, comments=None) if rows else np.empty((0, width))
    except ValueError as error:
        raise damaged(error) from error
    if table.shape != (len(rows), width):
        raise InputError(f"the header describes {width} values a point, and the points have {table.shape[1]}")
    columns = {}
    start = 0
    for name, dtype in types.items():
        stop = start + math.prod(dtype.shape)
        values = table[:, start:stop]
        if dtype.base.kind != "f":
            values = np.where(np.isnan(values), 0, values) if nan_is_zero else values
            cells = (cell for row in rows for cell in row.split()[start:stop])
            values = whole_numbers(name, values, cells, dtype.base)
        columns[name] = values if dtype.shape else values[:, 0]
        start = stop
    return columns


def damaged(error: ValueError) -> InputError:
    cause = str(error).split(";")[0]
    return InputError(f"the points are damaged or truncated: {cause[:120]}")


def whole_numbers(name: str, values: np.ndarray, cells: Iterable[bytes], declared: np.dtype) -> np.ndarray:
    """Floats as 64-bit integers. Where a float may have rounded them, the `cells` that they came from are read."""
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    exact = (whole == values) & (np.abs(values) < LARGEST_EXACT_FLOAT)
    if exact.all():
        return whole
    with suppress(ValueError, OverflowError):
        pairs = zip(cells, whole.flat, exact.flat, strict=True)
        numbers = [int(value if is_exact else cell) for cell, value, is_exact in pairs]
        return np.array(numbers, f"{declared.kind}8").reshape(values.shape)
    raise InputError(f"the points are damaged: {name} holds {declared.name} numbers, so not {values[~exact][0]:g}")


def as_text(values: Any) -> Any:
    """An array as Arrow strings, each number with the fewest digits that give it back."""
    import pyarrow as pa  # a binary file does not wait for this import
    from pyarrow import compute

    if isinstance(values, np.ndarray):
        # Arrow takes neither big-endian numbers nor half floats, and would write booleans as words.
        least = np.float32 if values.dtype.kind == "f" else np.uint8 if values.dtype == bool else values.dtype
        values = pa.array(values.astype(np.promote_types(values.dtype, least), copy=False))
    return compute.cast(values, pa.large_string())


def join(columns: Iterable[Any], separator: str = " ", ending: str = "\n") -> bytes:
    """Columns, from NumPy or Arrow, as lines of text."""
    import pyarrow as pa
    from pyarrow import compute

    def scalar(text: str) -> Any:
        return pa.scalar(text, pa.large_string())

    lines = compute.binary_join_element_wise(*map(as_text, columns), scalar(separator))
    lines = compute.binary_join_element_wise(lines, scalar(""), scalar(ending))
    if not len(lines):
        return b""
    length = compute.sum(compute.binary_length(lines)).as_py()
    characters = lines.buffers()[2]  # Arrow keeps all strings end to end
    return characters[:length].to_pybytes()


def as_declared(values: np.ndarray, declared: np.dtype) -> np.ndarray:
    """A column as text has to show it: with no exponent in an integer, and with all the digits of a double."""
    if declared.kind != "f" or declared.itemsize == 8:
        return values.astype(f"{declared.kind}8", copy=False)
    return values
