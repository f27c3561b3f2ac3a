"""Activation functions, dropout and elementwise addition."""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import LANES, Vector, fma, load, store, where
from neurond_models.kernels.ops.random import draw_integer_below
from neurond_models.kernels.ops.vector_math import sigmoid

ACTIVATIONS = ("relu", "silu", "sigmoid", "tanh")
_RELU, _SILU, _SIGMOID, _TANH = range(4)


@jit
def _compute_activation(activation_index: int, x: Vector) -> tuple[Vector, Vector]:
    """Return the function's value and derivative at `x`."""
    if activation_index == _RELU:
        return where(x < 0.0, 0.0, x), where(x > 0.0, 1.0, 0.0)
    # tanh(x) = 2 sigmoid(2 x) - 1
    sigmoid_value = sigmoid(x + x if activation_index == _TANH else x)
    sigmoid_derivative = sigmoid_value * (1.0 - sigmoid_value)
    if activation_index == _SILU:
        return x * sigmoid_value, fma(x, sigmoid_derivative, sigmoid_value)
    if activation_index == _TANH:
        return fma(sigmoid_value, 2.0, -1.0), 4.0 * sigmoid_derivative
    return sigmoid_value, sigmoid_derivative


@op
def apply_activation(
    start: int,
    stop: int,
    activation_index: int,
    values: Array,
    derivatives: Array,
    dropout_mask: Array,
    random_key: Array,
    salt: int,
) -> None:
    """Apply `ACTIVATIONS[activation_index]` and dropout to `values` in place, and write the `derivatives` of both.

    Dropout multiplies each row by a slice of `dropout_mask` that starts at a random offset, so it costs 1 random
    number per row. `salt` gives each layer different offsets.

    Range: rows.
    values: (row_count, width)
    derivatives: (row_count, width), or (0, width) to skip the derivatives
    dropout_mask: (mask_length,), much longer than width, or (0,) for no dropout; 0 drops a unit, and the other items
        scale it up
    random_key: (1,), int64
    """
    for row in range(start, stop):
        mask_offset = draw_integer_below(len(dropout_mask) - values.shape[1] - LANES, random_key[0] + salt, row)
        for column in range(0, values.shape[1], LANES):
            value, derivative = _compute_activation(activation_index, load(values, row, column))
            if len(dropout_mask):
                factor = load(dropout_mask, mask_offset + column)
                value *= factor
                derivative *= factor
            store(value, values, row, column)
            if len(derivatives):
                store(derivative, derivatives, row, column)


@op
def add_in_place(start: int, stop: int, values: Array, totals: Array) -> None:
    """Compute `totals += values`.

    Range: rows.
    values, totals: (row_count, width)
    """
    for row in range(start, stop):
        for column in range(0, values.shape[1], LANES):
            store(load(values, row, column) + load(totals, row, column), totals, row, column)
