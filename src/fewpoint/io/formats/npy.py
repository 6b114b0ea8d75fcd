"""NumPy arrays: n rows of x, y, z and more, or records with those names."""

import tokenize
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats import guessing, tabular

_MOST_COLUMNS = 1000
_SAMPLE_ROWS = 1000


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    if size is None:
        tabular.check_whole(path)
    array = _mapped(path)
    guess = _name_columns(array)
    for span in tabular.chunk_spans(len(array), size):
        rows = _mapped(path)[span]  # anew, since a mapping keeps in memory all that was read through it
        columns = [rows[name] for name in guess.names] if rows.dtype.names else rows.T
        in_memory = [np.array(values, values.dtype.newbyteorder("=")) for values in columns]
        cloud = tabular.to_cloud(dict(zip(guess.names, in_memory, strict=True)))
        cloud.aliases = guess.aliases
        yield cloud


def _name_columns(array: np.ndarray) -> guessing.Guess:
    if array.dtype.names and array.ndim == 1 and all(array[name].dtype.kind in "iufb" for name in array.dtype.names):
        return guessing.Guess(list(array.dtype.names), aliases={})
    if array.ndim == 2 and 3 <= array.shape[1] <= _MOST_COLUMNS and array.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return guessing.guess_columns(list(np.array(array[:_SAMPLE_ROWS], float).T))
    raise InputError(
        f"a scan must be n rows of 3 to {_MOST_COLUMNS:,} numbers, and this is {array.shape} of {array.dtype}"
    )


def _mapped(path: Path) -> np.ndarray:
    """Mapping takes no memory for a header that claims too much."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TypeError, OverflowError, tokenize.TokenError) as error:
        raise InputError("not an array of numbers, or a truncated one") from error
    if not isinstance(array, np.memmap) or array.offset + array.nbytes != path.stat().st_size:
        raise InputError("not a single array, or its header is damaged")
    return array
