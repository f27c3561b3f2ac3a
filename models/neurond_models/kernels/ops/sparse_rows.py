"""Sparse parameters: a step accesses only the rows that its batch selects, and defers its effect on the other rows.

Each selected row gets a *slot*, which is its row in a compact gradient buffer:

    row_indices   (slot_capacity,), int32   the parameter's row in each slot, or NO_ROW
    slot_count    (1,), int64               the slots from this index on are unused

In the other rows the gradient is 0, so a step of SGD or Adam has a linear effect, if Adam's epsilon is negligible:

    direction = first_moment / sqrt(second_moment), which shrinks by a constant factor, as both moments do
    weights = decay_factor * weights - step_size * direction
    average = (1 - averaging_rate) * average + averaging_rate * weights

So has any sequence of such steps. A *transition* is the coefficients of a sequence that ends at the current step:

    transitions          (COEFFICIENT_COUNT, capacity)   column i is for the rows selected in the i-th step since the
                                                         last flush, and column 0 for the other rows
    transition_count     (1,), int64                     the number of columns in use; 1 after a flush
    transition_indices   (row_count,), uint16            each row's column of `transitions`

A *flush* applies the transitions to all rows. The rows of a sparse parameter need padding only to a multiple of 4.
"""

import math

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.intrinsics import load_scalar, prefetch
from neurond_models.kernels.compiler.jit import Kernel, jit
from neurond_models.kernels.compiler.simd import LANES, fma, load, load_quad, sqrt, store
from neurond_models.kernels.ops.optimizers import (
    ADAM_EPSILON,
    apply_adam_to_vector,
    apply_sgd_to_vector,
    compute_adam_coefficients,
    compute_sgd_coefficients,
)

NO_ROW = -1
# Rows of `transitions`. A decay multiplies its own value. X_TO_Y is the factor of the old X in the new Y.
COEFFICIENT_COUNT = 8
_WEIGHT_DECAY, _AVERAGE_DECAY, _FIRST_MOMENT_DECAY, _SECOND_MOMENT_DECAY, _DIRECTION_DECAY = range(5)
_DIRECTION_TO_WEIGHT, _DIRECTION_TO_AVERAGE, _WEIGHT_TO_AVERAGE = range(5, COEFFICIENT_COUNT)
# Selected rows are scattered in memory. Prefetching the rows this many slots ahead lets their cache misses overlap.
_PREFETCH_SLOTS = 8
_CACHE_LINE_BYTES = 64
_QUAD_LANES = 4


@jit
def assign_slot(row: int, slots: Array, row_indices: Array, slot_count: int) -> int:
    """Return the slot of `row`. If it has none below `slot_count`, it gets the slot `slot_count`.

    slots: (row_count,), int32; an item is valid only if `row_indices` confirms it, so it never needs clearing
    """
    slot = slots[row]
    slot = slot if (slot < slot_count) & (row_indices[slot] == row) else slot_count
    slots[row] = slot
    row_indices[slot] = row
    return slot


@op
def catch_up_rows(
    start: int,
    stop: int,
    row_indices: Array,
    slot_count: Array,
    weights: Array,
    average: Array,
    first_moment: Array,
    second_moment: Array,
    transitions: Array,
    transition_count: Array,
    transition_indices: Array,
) -> None:
    """Apply the deferred steps to the selected rows, before the current step reads them.

    Range: unused.
    weights: (row_count, column_count)
    average, first_moment, second_moment: shaped as `weights`, or without rows if the optimizer has no such buffer
    """
    buffers = (weights, average, first_moment, second_moment)
    count = slot_count[0]
    for slot in range(count):
        next_row = row_indices[min(slot + _PREFETCH_SLOTS, count - 1)]
        for byte_offset in range(0, weights.shape[1] * weights.itemsize, _CACHE_LINE_BYTES):
            prefetch(weights, next_row, byte_offset)
            prefetch(average, next_row, byte_offset)
            prefetch(first_moment, next_row, byte_offset)
            prefetch(second_moment, next_row, byte_offset)
        row = row_indices[slot]
        if row != NO_ROW:
            _apply_transition(transitions, transition_indices[row], buffers, row)
            transition_indices[row] = transition_count[0]


@op
def apply_sparse_sgd(
    start: int,
    stop: int,
    row_indices: Array,
    slot_count: Array,
    gradient: Array,
    weights: Array,
    velocity: Array,
    step_state: Record,
    momentum: float,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Apply `apply_sgd` to the selected rows.

    Range: unused.
    gradient: (slot_capacity, column_count)
    """
    coefficients = compute_sgd_coefficients(step_state, momentum, learning_rate, weight_decay)
    vector_stop = weights.shape[1] // LANES * LANES
    for slot in range(slot_count[0]):
        row = row_indices[slot]
        if row != NO_ROW:
            for column in range(0, vector_stop, LANES):
                apply_sgd_to_vector(load, coefficients, gradient, slot, weights, velocity, row, column)
            for column in range(vector_stop, weights.shape[1], _QUAD_LANES):
                apply_sgd_to_vector(load_quad, coefficients, gradient, slot, weights, velocity, row, column)


@op
def apply_sparse_adam(
    start: int,
    stop: int,
    row_indices: Array,
    slot_count: Array,
    step_factors: Array,
    gradient: Array,
    weights: Array,
    first_moment: Array,
    second_moment: Array,
    step_state: Record,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Apply `apply_adam` to the selected rows.

    Range: unused.
    step_factors: (row_count,), or empty if all are 1. They scale the second moment, so deferred steps have them too.
    gradient: (slot_capacity, column_count)
    """
    coefficients = compute_adam_coefficients(step_state, learning_rate, weight_decay)
    moments = (first_moment, second_moment)
    vector_stop = weights.shape[1] // LANES * LANES
    for slot in range(slot_count[0]):
        row = row_indices[slot]
        if row != NO_ROW:
            factor = 1 / step_factors[row] ** 2 if len(step_factors) else 1.0
            for column in range(0, vector_stop, LANES):
                apply_adam_to_vector(load, coefficients, gradient, slot, weights, moments, row, column, factor)
            for column in range(vector_stop, weights.shape[1], _QUAD_LANES):
                apply_adam_to_vector(load_quad, coefficients, gradient, slot, weights, moments, row, column, factor)


@op
def advance_transitions(
    start: int,
    stop: int,
    transitions: Array,
    transition_count: Array,
    step_state: Record,
    learning_rate: float,
    weight_decay: float,
    first_moment_decay: float,
    second_moment_decay: float,
    is_flush_due: Array,
) -> None:
    """Append the current step to every transition, and add the transition of the rows that it selected.

    Range: unused.
    is_flush_due: (1,), int64; set to whether `transitions` is full or the epoch ends
    """
    count = transition_count[0]
    _, _, negative_step_size, decay_factor, _ = compute_adam_coefficients(step_state, learning_rate, weight_decay)
    # Without the bound, the direction would grow if beta1 > sqrt(beta2). In Adam, only epsilon ends that growth.
    direction_decay = min(first_moment_decay / math.sqrt(second_moment_decay), math.sqrt(first_moment_decay))
    for index in range(0, count, LANES):
        _scale_coefficients(transitions, _FIRST_MOMENT_DECAY, index, first_moment_decay)
        _scale_coefficients(transitions, _SECOND_MOMENT_DECAY, index, second_moment_decay)
        _scale_coefficients(transitions, _WEIGHT_DECAY, index, decay_factor)
        _scale_coefficients(transitions, _DIRECTION_DECAY, index, direction_decay)
        movement = load(transitions, _DIRECTION_DECAY, index) * negative_step_size
        movement = fma(load(transitions, _DIRECTION_TO_WEIGHT, index), decay_factor, movement)
        store(movement, transitions, _DIRECTION_TO_WEIGHT, index)

    # The optimizer has applied this step to the selected rows, but has not averaged them.
    _reset_transition(transitions, count)
    averaging_rate = step_state.averaging_rate
    for index in range(0, count + 1, LANES):
        _scale_coefficients(transitions, _AVERAGE_DECAY, index, 1 - averaging_rate)
        for source, target in ((_WEIGHT_DECAY, _WEIGHT_TO_AVERAGE), (_DIRECTION_TO_WEIGHT, _DIRECTION_TO_AVERAGE)):
            previous = load(transitions, target, index)
            store(
                fma(load(transitions, source, index) - previous, averaging_rate, previous), transitions, target, index
            )
    transition_count[0] = count + 1
    is_flush_due[0] = count + 1 == transitions.shape[1] or step_state.is_last_batch


@op
def flush_rows(
    start: int,
    stop: int,
    weights: Array,
    average: Array,
    first_moment: Array,
    second_moment: Array,
    transitions: Array,
    transition_count: Array,
    transition_indices: Array,
) -> None:
    """Apply the deferred steps to all rows, and reset the transitions. A `transition_count` of 0 only resets them.

    Range: unused. The shapes are those of `catch_up_rows`.
    """
    if transition_count[0] > 1:
        for row in range(len(weights)):
            _apply_transition(
                transitions, transition_indices[row], (weights, average, first_moment, second_moment), row
            )
            transition_indices[row] = 0
    _reset_transition(transitions, 0)
    transition_count[0] = 1


@jit
def _scale_coefficients(transitions: Array, coefficient: int, index: int, factor: float) -> None:
    store(load(transitions, coefficient, index) * factor, transitions, coefficient, index)


@jit
def _reset_transition(transitions: Array, index: int) -> None:
    for coefficient in range(COEFFICIENT_COUNT):
        transitions[coefficient, index] = coefficient < _DIRECTION_TO_WEIGHT


@jit
def _apply_transition(transitions: Array, index: int, buffers: tuple[Array, ...], row: int) -> None:
    column_count = buffers[0].shape[1]
    vector_stop = column_count // LANES * LANES
    for column in range(0, vector_stop, LANES):
        _apply_transition_to_vector(load, transitions, index, buffers, row, column)
    for column in range(vector_stop, column_count, _QUAD_LANES):
        _apply_transition_to_vector(load_quad, transitions, index, buffers, row, column)


@jit
def _apply_transition_to_vector(
    load_vector: Kernel, transitions: Array, index: int, buffers: tuple[Array, ...], row: int, column: int
) -> None:
    weights, average, first_moment, second_moment = buffers
    values = load_vector(weights, row, column)
    direction = values * 0.0
    if len(first_moment):
        direction = load_vector(first_moment, row, column)
        store(direction * load_scalar(transitions, _FIRST_MOMENT_DECAY, index), first_moment, row, column)
    if len(second_moment):
        variance = load_vector(second_moment, row, column)
        store(variance * load_scalar(transitions, _SECOND_MOMENT_DECAY, index), second_moment, row, column)
        direction = direction / (sqrt(variance) + ADAM_EPSILON)
    movement = direction * load_scalar(transitions, _DIRECTION_TO_WEIGHT, index)
    store(fma(values, load_scalar(transitions, _WEIGHT_DECAY, index), movement), weights, row, column)
    if len(average):
        total = direction * load_scalar(transitions, _DIRECTION_TO_AVERAGE, index)
        total = fma(values, load_scalar(transitions, _WEIGHT_TO_AVERAGE, index), total)
        total = fma(load_vector(average, row, column), load_scalar(transitions, _AVERAGE_DECAY, index), total)
        store(total, average, row, column)
