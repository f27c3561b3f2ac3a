"""Nearest-prototype search, and prototype updates. Each unit has one prototype.

With c the mean of the prototypes, the prototype w nearest to x has the highest *score*, (x - c)·(w - c) - |w - c|² / 2.
One matrix product computes every score. Centering on c keeps the precision that data far from 0 would lose.
"""

import math

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import (
    LANES,
    Vector,
    broadcast_scalar,
    extract_first_lane,
    fma,
    load,
    mask_first_lanes,
    reduce_max,
    reduce_sum,
    store,
    where,
)

# Columns of the output of `find_nearest_prototypes`.
DISTANCE, NEAREST, SECOND_NEAREST = range(3)
_UNINITIALIZED_CLASS_DISTANCE = 1e30  # the squared distance to a class whose prototypes are not initialized


@op
def center_prototypes(start: int, stop: int, prototypes: Array, center: Array, centered: Array, bias: Array) -> None:
    """Compute the terms of the scores that do not depend on x: score = x·centered + bias.

    Range: unused; the op processes every unit.
    prototypes: (unit_count, input_count)
    center: (1, input_count); receives c
    centered: (unit_count, input_count); receives w - c
    bias: (unit_count,); receives -(w - c)·(w + c) / 2
    """
    for column in range(0, prototypes.shape[1], LANES):
        total = broadcast_scalar(0.0)
        for unit in range(len(prototypes)):
            total += load(prototypes, unit, column)
        store(total * (1 / len(prototypes)), center, 0, column)
    for unit in range(len(prototypes)):
        total = broadcast_scalar(0.0)
        for column in range(0, prototypes.shape[1], LANES):
            prototype = load(prototypes, unit, column)
            mean = load(center, 0, column)
            store(prototype - mean, centered, unit, column)
            total = fma(prototype - mean, prototype + mean, total)
        bias[unit] = extract_first_lane(reduce_sum(total) * -0.5)


@jit
def _compute_residual(inputs: Array, row: int, prototypes: Array, unit: int, column: int) -> Vector:
    """Return the vector of `inputs[row] - prototypes[unit]` that starts at `column`, with 0 in the padding."""
    is_in_bounds = mask_first_lanes(inputs.shape[1] - column)
    return where(is_in_bounds, load(inputs, row, column) - load(prototypes, unit, column), 0.0)


@jit
def _compute_squared_distance(inputs: Array, row: int, prototypes: Array, unit: int) -> Vector:
    """Return the squared distance from `inputs[row]` to `prototypes[unit]`, in every lane."""
    total = broadcast_scalar(0.0)
    for column in range(0, inputs.shape[1], LANES):
        residual = _compute_residual(inputs, row, prototypes, unit, column)
        total = fma(residual, residual, total)
    return reduce_sum(total)


@jit
def find_argmax(values: Array, row: int, column_indices: Array) -> int:
    """Return the first column at which `values[row]` has its maximum, or 0 if every value is NaN.

    `column_indices` is 0, 1, 2, ... as float32. The padding of `values` is compared too.
    """
    lane_maxima = broadcast_scalar(-math.inf)
    lane_indices = broadcast_scalar(0.0)
    for column in range(0, values.shape[1], LANES):
        value = load(values, row, column)
        is_greater = value > lane_maxima
        lane_maxima = where(is_greater, value, lane_maxima)
        lane_indices = where(is_greater, load(column_indices, column), lane_indices)
    # Among the lanes that hold the maximum, the smallest index is the largest negated one.
    negated_indices = where(lane_maxima == reduce_max(lane_maxima), 0.0 - lane_indices, -math.inf)
    return -int(extract_first_lane(reduce_max(negated_indices)))


@op
def find_nearest_prototypes(
    start: int, stop: int, scores: Array, unit_indices: Array, inputs: Array, prototypes: Array, outputs: Array
) -> None:
    """Write each row's nearest unit, the exact distance to it and, if `outputs` has 3 columns, the second nearest.

    Range: rows.
    scores: (row_count, unit_count), with -inf in the padding; modified if `outputs` has 3 columns
    unit_indices: (unit_count,); 0, 1, 2, ...
    inputs: (row_count, input_count)
    prototypes: (unit_count, input_count)
    outputs: (row_count, 2 or 3); the columns are DISTANCE, NEAREST and SECOND_NEAREST
    """
    for row in range(start, stop):
        outputs[row, NEAREST] = find_argmax(scores, row, unit_indices)
    for row in range(start, stop):
        nearest_unit = int(outputs[row, NEAREST])
        squared_distance = extract_first_lane(_compute_squared_distance(inputs, row, prototypes, nearest_unit))
        outputs[row, DISTANCE] = math.sqrt(squared_distance)
        if outputs.shape[1] > SECOND_NEAREST:
            scores[row, nearest_unit] = -math.inf
            outputs[row, SECOND_NEAREST] = find_argmax(scores, row, unit_indices)


@op
def accumulate_residuals(
    start: int,
    stop: int,
    inputs: Array,
    assignments: Array,
    row_weights: Array,
    prototypes: Array,
    residual_sums: Array,
    weight_sums: Array,
) -> None:
    """Add each row's weighted residual, `input - prototype`, and its weight to the sums of its nearest unit.

    Residuals are summed instead of inputs, because their sum stays small for any number of rows.

    Range: rows. Calls must not run in parallel, because any row can update any unit.
    inputs: (row_count, input_count)
    assignments: (row_count, 2 or 3); the output of `find_nearest_prototypes`
    row_weights: (row_count, 1 or more); only column 0 is read
    prototypes, residual_sums: (unit_count, input_count)
    weight_sums: (unit_count,), float64
    """
    for row in range(start, stop):
        unit = int(assignments[row, NEAREST])
        weight = row_weights[row, 0]
        weight_sums[unit] += weight
        for column in range(0, inputs.shape[1], LANES):
            residual = _compute_residual(inputs, row, prototypes, unit, column)
            store(fma(residual, weight, load(residual_sums, unit, column)), residual_sums, unit, column)


@op
def check_update_due(
    start: int,
    stop: int,
    step_state: Record,
    epoch_row_count: int,
    update_interval: int,
    minibatch_epochs: int,
    is_due: Array,
) -> None:
    """Set `is_due[0]` to whether the centroids are updated in this step.

    They are updated at the end of each epoch and, in the first `minibatch_epochs`, after every `update_interval` rows
    if at least as many rows remain.

    Range: unused.
    is_due: (1,), int64
    """
    is_minibatch_due = (
        step_state.epoch < minibatch_epochs
        and step_state.row_offset % update_interval == 0
        and epoch_row_count - step_state.row_offset >= update_interval
    )
    is_due[0] = is_minibatch_due or step_state.is_last_batch


@op
def compute_centroid_totals(
    start: int,
    stop: int,
    prototypes: Array,
    residual_sums: Array,
    weight_sums: Array,
    previous_totals: Array,
    totals: Array,
) -> None:
    """Write `previous_totals` plus the rows that `accumulate_residuals` summed to `totals`, and reset its sums to 0.

    Range: unused; the op processes every unit.
    prototypes, residual_sums: (unit_count, input_count)
    weight_sums: (unit_count,), float64
    previous_totals, totals: (unit_count, input_count + 1); the weighted sum of a unit's rows, then their total weight
    """
    input_count = prototypes.shape[1]
    for unit in range(len(prototypes)):
        for column in range(0, input_count, LANES):
            input_sum = fma(load(prototypes, unit, column), weight_sums[unit], load(residual_sums, unit, column))
            store(input_sum + load(previous_totals, unit, column), totals, unit, column)
            store(broadcast_scalar(0.0), residual_sums, unit, column)
        totals[unit, input_count] = weight_sums[unit] + previous_totals[unit, input_count]
        weight_sums[unit] = 0


@op
def move_to_centroids(start: int, stop: int, totals: Array, prototypes: Array) -> None:
    """Set each prototype to the weighted mean of its rows. A prototype with no rows is unchanged.

    Range: unused; the op processes every unit.
    totals: (unit_count, input_count + 1); the output of `compute_centroid_totals`
    prototypes: (unit_count, input_count)
    """
    input_count = prototypes.shape[1]
    for unit in range(len(prototypes)):
        total_weight = totals[unit, input_count]
        if total_weight > 0:
            for column in range(0, input_count, LANES):
                mean = where(mask_first_lanes(input_count - column), load(totals, unit, column) / total_weight, 0.0)
                store(mean, prototypes, unit, column)


@op
def compute_class_distances(
    start: int,
    stop: int,
    scores: Array,
    inputs: Array,
    center: Array,
    is_initialized: Array,
    outputs: Array,
    nearest_indices: Array,
) -> None:
    """Write the negated squared distance from each row to the nearest prototype of each class.

    Prototype i of class c is unit `i * class_count + c`, so consecutive lanes belong to consecutive classes.

    Range: rows.
    scores: (row_count, unit_count), followed by at least LANES items of padding
    inputs: (row_count, input_count)
    center: (1, input_count)
    is_initialized: (class_count,); 1 if the class's prototypes are initialized, else 0
    outputs: (row_count, class_count)
    nearest_indices: (row_count, class_count); receives the i of each nearest prototype
    """
    class_count = outputs.shape[1]
    for row in range(start, stop):
        center_distance = _compute_squared_distance(inputs, row, center, 0)
        for column in range(0, class_count, LANES):
            max_score = load(scores, row, column)
            nearest_index = broadcast_scalar(0.0)
            for index in range(1, scores.shape[1] // class_count):
                score = load(scores, row, index * class_count + column)
                is_greater = score > max_score
                max_score = where(is_greater, score, max_score)
                nearest_index = where(is_greater, index, nearest_index)
            output = max_score + max_score - center_distance
            output = where(output > 0.0, 0.0, output)  # rounding error can make it positive
            output = where(load(is_initialized, column) > 0.0, output, -_UNINITIALIZED_CLASS_DISTANCE)
            store(output, outputs, row, column)
            store(nearest_index, nearest_indices, row, column)


@op
def compute_prototype_gradient(
    start: int,
    stop: int,
    inputs: Array,
    output_gradients: Array,
    nearest_indices: Array,
    prototypes: Array,
    prototype_gradient: Array,
) -> None:
    """Write the gradient with respect to the prototypes: the backward pass of `compute_class_distances`.

    Range: rows. Each call overwrites all of `prototype_gradient`, so one call must cover the batch.
    inputs: (row_count, input_count)
    output_gradients, nearest_indices: (row_count, class_count)
    prototypes, prototype_gradient: (unit_count, input_count)
    """
    class_count = output_gradients.shape[1]
    for unit in range(len(prototype_gradient)):
        for column in range(0, inputs.shape[1], LANES):
            store(broadcast_scalar(0.0), prototype_gradient, unit, column)
    for row in range(start, stop):
        for class_index in range(class_count):
            gradient = output_gradients[row, class_index]
            if gradient != 0:
                unit = int(nearest_indices[row, class_index]) * class_count + class_index
                for column in range(0, inputs.shape[1], LANES):
                    residual = _compute_residual(inputs, row, prototypes, unit, column)
                    total = fma(residual, gradient + gradient, load(prototype_gradient, unit, column))
                    store(total, prototype_gradient, unit, column)
