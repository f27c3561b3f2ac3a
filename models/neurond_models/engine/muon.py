"""Muon (Jordan et al., 2024): the step of a hidden layer's weights is their momentum, approximately orthogonalized."""

import math
from dataclasses import dataclass

from neurond_models.data import Array
from neurond_models.engine.optimizers import Adam
from neurond_models.engine.parameters import Parameter
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.ops import muon, optimizers
from neurond_models.kernels.ops.matmul import matmul, transpose
from neurond_models.kernels.runtime.buffers import allocate_zeros, pad_to_lanes

# The root mean square of a typical AdamW step, relative to the learning rate (Liu et al., 2025).
_ADAM_STEP_RMS = 0.2


@dataclass(frozen=True, kw_only=True)
class Muon(Adam):
    """The solver calls `build_matrix_step_calls` for the hidden dense layers. All other parameters use AdamW."""

    iteration_count: int = 3

    def build_matrix_step_calls(self, parameter: Parameter, gradient: Array, step_state: Array) -> list[KernelCall]:
        """Return the calls that update a weight matrix. Its row 0 is the bias, which uses AdamW."""
        weight_rows = slice(1, None)
        step = self._get_step_arguments(parameter, weight_rows, gradient[weight_rows], step_state)
        row_count, column_count = step.value.shape
        direction = _allocate_matrix(row_count, column_count)
        calls = self.build_step_calls(parameter, slice(1), gradient[:1], step_state)
        calls.append(muon.compute_nesterov_direction(step.gradient, step.moments[0], float(self.beta1), direction))
        direction = append_orthogonalization(calls, direction, self.iteration_count)
        learning_rate = step.learning_rate * _ADAM_STEP_RMS * math.sqrt(max(row_count, column_count))
        step_call = optimizers.apply_sgd(
            direction, step.value, direction, step_state, 0.0, learning_rate, step.weight_decay
        )
        return [
            *calls,
            step_call.for_rows(0, row_count),
            *self._build_average_calls(parameter, weight_rows, step_state),
        ]


def append_orthogonalization(calls: list[KernelCall], matrix: Array, iteration_count: int) -> Array:
    """Append Newton-Schulz iterations, X = X @ p(XᵀX), to `calls`, and return the buffer that holds their result.

    They move the singular values of `matrix`, which must be at most 1, toward 1. The calls may overwrite `matrix`,
    whose memory must be padded to a multiple of LANES on both axes.
    """
    row_count, column_count = matrix.shape
    if row_count < column_count:
        # The cost is cubic in the size of XᵀX, so it must be the smaller of the 2 Gram matrices.
        transposed = _allocate_matrix(column_count, row_count)
        calls.append(transpose(matrix, transposed).for_rows(0, row_count))
        transposed = append_orthogonalization(calls, transposed, iteration_count)
        calls.append(transpose(transposed, matrix).for_rows(0, column_count))
        return matrix

    result = _allocate_matrix(row_count, column_count)
    gram, square, polynomial, product, scratch = (_allocate_matrix(column_count, column_count) for _ in range(5))

    def append_polynomial(gram: Array, destination: Array) -> None:
        calls.append(matmul(gram, gram, square))
        calls.append(muon.evaluate_polynomial(gram, square, destination).for_rows(0, column_count))

    if 2 * row_count <= 3 * column_count:
        for _ in range(iteration_count):
            calls.append(matmul(matrix.T, matrix, gram))
            append_polynomial(gram, polynomial)
            calls.append(matmul(matrix, polynomial, result))
            matrix, result = result, matrix
        return matrix

    # For a tall matrix it is cheaper to iterate G = p(G) @ G @ p(G), and to multiply X once by the product of all p(G).
    calls.append(matmul(matrix.T, matrix, gram))
    append_polynomial(gram, product)
    latest_polynomial = product
    for _ in range(iteration_count - 1):
        calls.append(matmul(gram, latest_polynomial, square))
        calls.append(matmul(latest_polynomial, square, gram))
        append_polynomial(gram, polynomial)
        calls.append(matmul(product, polynomial, scratch))
        product, scratch = scratch, product
        latest_polynomial = polynomial
    calls.append(matmul(matrix, product, result))
    return result


def _allocate_matrix(row_count: int, column_count: int) -> Array:
    """Return a buffer with the padding that `transpose` requires."""
    return allocate_zeros(pad_to_lanes(row_count), column_count)[:row_count]
