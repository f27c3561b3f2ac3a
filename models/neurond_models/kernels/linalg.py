"""Deterministic linear algebra and column statistics.

BLAS and LAPACK change their summation order with their thread count, so these functions use the `matmul` op or
`np.einsum`, whose order is fixed.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from neurond_models.data import Array
from neurond_models.kernels.compiler.jit import Kernel, compile_for_python
from neurond_models.kernels.ops import inputs, least_squares
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.runtime.buffers import allocate_zeros, copy_to_buffer, pad_to_lanes
from neurond_models.kernels.runtime.tape import execute_calls

_SUBSPACE_ITERATIONS = 30
_GRAM_BLOCK_ROWS = 96


@cache
def _compile_statistics_kernel(dtype: np.dtype[Any]) -> Kernel:
    chunk_type = types.Array(numba.from_dtype(dtype), 2, "C", readonly=True)
    return compile_for_python(inputs.accumulate_statistics, chunk_type, types.int64[::1], types.float64[:, :])


class StatisticsAccumulator:
    """Accumulates statistics per column over chunks of rows, ignoring NaN. Each has shape (column_count,)."""

    def __init__(self, column_count: int) -> None:
        float32_buffer = allocate_zeros(inputs.MAXIMUM + 1, 2 * pad_to_lanes(column_count))
        self._totals = float32_buffer.view(np.float64)[:, :column_count]
        self.counts = self._totals[inputs.COUNT]
        self.minimums = self._totals[inputs.MINIMUM]
        self.maximums = self._totals[inputs.MAXIMUM]
        self.minimums[:] = np.inf
        self.maximums[:] = -np.inf

    def add_rows(self, chunk: Array, row_indices: Array) -> None:
        """Add `chunk[row_indices]`. `chunk` is C-contiguous and `row_indices` is int64."""
        _compile_statistics_kernel(chunk.dtype)(chunk, row_indices, self._totals)

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the means and standard deviations. Every statistic of a column with no values becomes 0."""
        divisors = np.maximum(self.counts, 1)
        self._totals[:, self.counts == 0] = 0
        mean_offsets = self._totals[inputs.SUM] / divisors
        variances = np.maximum(self._totals[inputs.SUM_OF_SQUARES] / divisors - mean_offsets**2, 0)
        return self._totals[inputs.PIVOT] + mean_offsets, np.sqrt(variances)


def solve_positive_definite(system: Array) -> Array | None:
    """Return x such that A x = b, or None if A is not positive definite.

    `system` has shape (n, n + 1), holds the upper triangle of A followed by b, and is overwritten.
    """
    solution = np.empty(len(system))
    kernel = compile_for_python(least_squares.solve_cholesky, types.float64[:, ::1], types.float64[::1])
    return solution if kernel(system, solution) else None


def subtract_projection(vector: Array, basis: Array) -> None:
    """Subtract from `vector`, in place, its projection onto the orthonormal rows of `basis`: one Gram-Schmidt step."""
    vector -= np.einsum("k,kc->c", np.einsum("kc,c->k", basis, vector), basis)


def run_power_iteration(rows: Array, initial_vector: Array, iteration_count: int) -> tuple[Array, float]:
    """Return the dominant unit eigenvector of rowsᵀ @ rows, shape (column_count,), and its eigenvalue."""
    vector = initial_vector
    eigenvalue = 0.0
    for _ in range(iteration_count):
        vector = np.einsum("r,rc->c", np.einsum("rc,c->r", rows, vector), rows)
        eigenvalue = math.hypot(*vector)
        vector /= eigenvalue or 1
    return vector, eigenvalue


def compute_principal_axes(centered_rows: Array, axis_count: int, rng: np.random.Generator) -> Array:
    """Return the principal axes as orthonormal columns, shape (column_count, axis_count), by subspace iteration."""
    rows = centered_rows.astype(np.float32)
    rows /= np.abs(rows).max() or 1
    projections = allocate_zeros(len(rows), axis_count)
    axes = copy_to_buffer(rng.standard_normal((rows.shape[1], axis_count)))
    for _ in range(_SUBSPACE_ITERATIONS):
        execute_calls(matmul(rows, axes, projections), matmul(rows.T, projections, axes))
        basis = axes.T.astype(np.float64, order="C")
        for index, vector in enumerate(basis):
            initial_norm = np.sqrt(np.einsum("c,c", vector, vector))
            subtract_projection(vector, basis[:index])
            norm = np.sqrt(np.einsum("c,c", vector, vector))
            # Axes beyond the rank of the rows are set to zero.
            vector *= 1 / norm if norm > 1e-9 * initial_norm else 0
        axes[:] = basis.T
    return axes


def compute_gram_matrix(rows: Array, check_cancelled: Callable[[], None]) -> Array:
    """Return rowsᵀ @ rows in float32, shape (column_count, column_count)."""
    rows = copy_to_buffer(rows)
    product = allocate_zeros(rows.shape[1], rows.shape[1])
    for start in range(0, len(product), _GRAM_BLOCK_ROWS):
        block = slice(start, start + _GRAM_BLOCK_ROWS)
        execute_calls(matmul(rows.T[block], rows, product[block]))
        check_cancelled()
    return product
