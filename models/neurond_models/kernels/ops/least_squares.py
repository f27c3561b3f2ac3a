"""Linear algebra for Levenberg-Marquardt. LAPACK is not used, because its results depend on its thread count."""

import math

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.simd import LANES, load, store


@op
def compute_jacobian(start: int, stop: int, inputs: Array, output_gradients: Array, jacobian: Array) -> None:
    """Write each row's gradient with respect to a dense layer's weights: the flattened outer product of the 2 inputs.

    Range: rows.
    inputs: (row_count, input_count)
    output_gradients: (row_count, output_count)
    jacobian: (row_count, input_count * output_count); up to LANES - 1 items after each row are overwritten too
    """
    output_count = output_gradients.shape[1]
    for row in range(start, stop):
        for input_index in range(inputs.shape[1]):
            for column in range(0, output_count, LANES):
                product = load(output_gradients, row, column) * inputs[row, input_index]
                store(product, jacobian, row, input_index * output_count + column)


def solve_cholesky(system: Array, solution: Array) -> bool:
    """Solve A x = b by Cholesky factorization. Return False if A is not positive definite.

    Compile with `compile_for_python`.

    system: (size, size + 1), float64; the upper triangle of A, with b as the last column; overwritten
    solution: (size,), float64; receives x
    """
    size = len(system)
    # Factorize A = UᵀU, row by row. The same operations turn b into the y that solves Uᵀy = b.
    for row in range(size):
        current_row = system[row][row:]
        for previous_index in range(row):
            previous_row = system[previous_index][row:]
            factor = previous_row[0]
            for column in range(len(current_row)):
                current_row[column] -= factor * previous_row[column]
        if not current_row[0] > 0:  # NaN fails too
            return False
        scale = 1 / math.sqrt(current_row[0])
        for column in range(len(current_row)):
            current_row[column] *= scale
    # Solve U x = y by back substitution.
    for row in range(size - 1, -1, -1):
        remainder = system[row, size]
        for column in range(row + 1, size):
            remainder -= system[row, column] * solution[column]
        solution[row] = remainder / system[row, row]
    return True
