"""Solving a symmetric, positive definite system in float32.

NumPy would do it in float64 and take several times as long, and importing SciPy's takes longer than a whole fit.
"""

import numpy as np

from fewpoint.ops.simd import WIDTH, aligned, kernel, load, store

_ROWS_AT_ONCE = 4


def solve_positive(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The n x k solution of `matrix @ x = targets`. Only the upper triangle of the matrix counts."""
    n_rows, n_targets = targets.shape
    size = n_rows + -n_rows % WIDTH
    both = aligned(size, size + n_targets + -n_targets % WIDTH, zeros=True)
    np.fill_diagonal(both, 1)
    both[:n_rows, :n_rows] = matrix
    both[:n_rows, size : size + n_targets] = targets
    _factor(both)
    _substitute_back(both)
    return both[:n_rows, size : size + n_targets].copy()


@kernel
def _factor(both: np.ndarray) -> None:
    """Turn the matrix into its upper Cholesky factor. The same steps solve the lower one for the targets beside it."""
    for first in range(0, len(both), _ROWS_AT_ONCE):
        columns = range(first - first % WIDTH, both.shape[1], WIDTH)
        for column in columns:
            a, b = load(both, (first, column)), load(both, (first + 1, column))
            c, d = load(both, (first + 2, column)), load(both, (first + 3, column))
            for earlier in range(first):
                done = load(both, (earlier, column))
                a, b = a - done * both[earlier, first], b - done * both[earlier, first + 1]
                c, d = c - done * both[earlier, first + 2], d - done * both[earlier, first + 3]
            for place, left_over in enumerate((a, b, c, d)):
                store(both, (first + place, column), left_over)
        for row in range(first, first + _ROWS_AT_ONCE):
            for earlier in range(first, row):
                share = both[earlier, row]
                for column in columns:
                    store(both, (row, column), load(both, (row, column)) - load(both, (earlier, column)) * share)
            scale = np.float32(1) / np.sqrt(both[row, row])
            for column in columns:
                store(both, (row, column), load(both, (row, column)) * scale)
            both[row, columns.start : row] = 0


@kernel
def _substitute_back(both: np.ndarray) -> None:
    size = len(both)
    for column in range(size, both.shape[1], WIDTH):
        for row in range(size - 1, -1, -1):
            left_over = load(both, (row, column))
            for later in range(row + 1, size):
                left_over -= load(both, (later, column)) * both[row, later]
            store(both, (row, column), left_over / both[row, row])
