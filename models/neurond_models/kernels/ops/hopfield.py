"""Recall in a Hopfield network, and Storkey's learning rule. Each unit's state is -1 or +1."""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.simd import (
    LANES,
    broadcast_scalar,
    extract_first_lane,
    fma,
    load,
    reduce_sum,
    store,
)
from neurond_models.kernels.ops.prototypes import find_argmax

_MIN_FLIP_GAIN = 1e-5  # a smaller gain is rounding error, and does not flip its unit
_MAX_FLIPS_PER_UNIT = 20  # with valid weights, recall converges in far fewer


@op
def recall_pattern(
    start: int,
    stop: int,
    probes: Array,
    weights: Array,
    unit_indices: Array,
    fields: Array,
    flip_gains: Array,
    states: Array,
) -> None:
    """Starting from each probe, flip the unit with the largest gain until no gain is positive.

    A unit's gain is -state * field, and flipping it lowers the energy by twice that.

    Range: rows.
    probes: (row_count, unit_count)
    weights: (unit_count, unit_count)
    unit_indices: (unit_count,); 0, 1, 2, ...
    fields: (row_count, unit_count); `probes @ weights` on entry, and overwritten
    flip_gains: (row_count, unit_count); scratch space
    states: (row_count, unit_count + 1); receives the final state, followed by its energy
    """
    unit_count = len(weights)
    for row in range(start, stop):
        for column in range(0, unit_count, LANES):
            state = load(probes, row, column)
            store(state, states, row, column)
            store(0.0 - state * load(fields, row, column), flip_gains, row, column)
        for _ in range(_MAX_FLIPS_PER_UNIT * unit_count):
            unit = find_argmax(flip_gains, row, unit_indices)
            if not flip_gains[row, unit] > _MIN_FLIP_GAIN:  # NaN stops the loop too
                break
            states[row, unit] = -states[row, unit]
            state_change = broadcast_scalar(2 * states[row, unit])
            for column in range(0, unit_count, LANES):
                field = fma(load(weights, unit, column), state_change, load(fields, row, column))
                store(field, fields, row, column)
                store(0.0 - load(states, row, column) * field, flip_gains, row, column)
        total_gain = broadcast_scalar(0.0)
        for column in range(0, unit_count, LANES):
            total_gain += load(flip_gains, row, column)
        states[row, unit_count] = extract_first_lane(reduce_sum(total_gain) * 0.5)


@op
def apply_storkey_rule(start: int, stop: int, pattern: Array, field: Array, weights: Array) -> None:
    """Add a pattern x to the weights (Storkey, 1997): w_ij += (x_i x_j - x_i h_ji - h_ij x_j) / unit_count.

    h_ij is the field of unit i without the contribution of unit j.

    Range: rows of `weights`.
    pattern: (unit_count,)
    field: (unit_count,); `pattern @ weights` before the update
    weights: (unit_count, unit_count)
    """
    learning_rate = 1 / len(weights)
    for unit in range(start, stop):
        # With residual r_i = x_i / 2 - field_i, the numerator is x_i r_j + x_j r_i + 2 w_ij.
        unit_state = pattern[unit]
        unit_residual = fma(broadcast_scalar(pattern[unit]), 0.5, -field[unit])
        for column in range(0, len(weights), LANES):
            other_states = load(pattern, column)
            other_residuals = fma(other_states, 0.5, 0.0 - load(field, column))
            change = other_residuals * unit_state + other_states * unit_residual
            scaled_weights = load(weights, unit, column) * (1 + 2 * learning_rate)
            store(fma(change, learning_rate, scaled_weights), weights, unit, column)
        weights[unit, unit] = 0
