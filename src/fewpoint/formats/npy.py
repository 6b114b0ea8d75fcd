"""NumPy arrays: n rows of x, y, z and more, or records with those names."""

import tokenize
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.formats import tabular


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    tabular.check_whole(path)
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TypeError, OverflowError, tokenize.TokenError) as error:
        raise InputError("not an array of numbers, or a truncated one") from error
    if not isinstance(array, np.memmap) or array.offset + array.nbytes != path.stat().st_size:
        raise InputError("not a single array, or its header is damaged")
    if array.dtype.names and array.ndim == 1 and all(array[name].dtype.kind in "iufb" for name in array.dtype.names):
        columns = {name: array[name] for name in array.dtype.names}
    elif array.ndim == 2 and 3 <= array.shape[1] <= 1000 and array.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            columns = dict(zip(tabular.guess_names(array[:1000].astype(float)), array.T, strict=True))
    else:
        raise InputError(f"a scan must be n rows of 3 to 1,000 numbers, and this is {array.shape} of {array.dtype}")
    yield tabular.to_cloud({name: np.array(values, values.dtype.newbyteorder("=")) for name, values in columns.items()})
