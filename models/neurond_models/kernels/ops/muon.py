"""The elementwise parts of Muon. `engine.muon` combines them with matrix products."""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.simd import (
    LANES,
    broadcast_scalar,
    fma,
    load,
    mask_first_lanes,
    mask_one_lane,
    reduce_sum,
    sqrt,
    store,
    where,
)

# The polynomial a + b * G + c * G ** 2 of a Newton-Schulz iteration (Jordan et al., 2024).
_CONSTANT_COEFFICIENT = 3.4445
_LINEAR_COEFFICIENT = -4.775
_QUADRATIC_COEFFICIENT = 2.0315
_NORM_EPSILON = 1e-12


@op
def compute_nesterov_direction(
    start: int, stop: int, gradient: Array, first_moment: Array, momentum: float, direction: Array
) -> None:
    """Update the moving average of the gradient, and write the Nesterov direction with a Frobenius norm of 1.

        m = momentum * m + (1 - momentum) * g
        direction = normalized(momentum * m + (1 - momentum) * g)

    Range: unused.
    gradient, first_moment, direction: (row_count, column_count)
    """
    column_count = gradient.shape[1]
    sum_of_squares = broadcast_scalar(0.0)
    for row in range(len(gradient)):
        row_sum = broadcast_scalar(0.0)
        for column in range(0, column_count, LANES):
            scaled_gradient = where(mask_first_lanes(column_count - column), load(gradient, row, column), 0.0)
            scaled_gradient *= 1 - momentum
            m = fma(load(first_moment, row, column), momentum, scaled_gradient)
            store(m, first_moment, row, column)
            values = fma(m, momentum, scaled_gradient)
            store(values, direction, row, column)
            row_sum = fma(values, values, row_sum)
        sum_of_squares += row_sum
    scale = 1.0 / (sqrt(reduce_sum(sum_of_squares)) + _NORM_EPSILON)
    for row in range(len(gradient)):
        for column in range(0, column_count, LANES):
            store(load(direction, row, column) * scale, direction, row, column)


@op
def evaluate_polynomial(start: int, stop: int, gram: Array, gram_squared: Array, result: Array) -> None:
    """Write the polynomial of a Newton-Schulz iteration to `result`.

    Range: rows.
    gram, gram_squared, result: (size, size)
    """
    for row in range(start, stop):
        for column in range(0, gram.shape[1], LANES):
            total = where(mask_one_lane(row - column), _CONSTANT_COEFFICIENT, 0.0)
            total = fma(load(gram, row, column), _LINEAR_COEFFICIENT, total)
            store(fma(load(gram_squared, row, column), _QUADRATIC_COEFFICIENT, total), result, row, column)
