"""Loss functions with their gradients, and the softmax.

Most losses are written for one row. `_define_loss_op` turns one into an op, and documents every loss op's arguments.
"""

import math

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.intrinsics import load_scalar
from neurond_models.kernels.compiler.jit import Kernel, jit
from neurond_models.kernels.compiler.simd import (
    LANES,
    Vector,
    broadcast_lane,
    broadcast_scalar,
    extract_first_lane,
    fabs,
    fma,
    load,
    mask_first_lanes,
    mask_one_lane,
    reduce_max,
    reduce_sum,
    store,
    where,
)
from neurond_models.kernels.ops.vector_math import exp, log, sigmoid

GLVQ_STEEPNESS = 12  # multiplies the argument of GLVQ's sigmoid
TAIL_PROBABILITY = 0.1  # of a target below the lower quantile, and of one above the upper quantile


def _define_loss_op(row_function: Kernel) -> Kernel:
    """Return a loss op that calls `row_function(row, outputs, targets, offsets, gradients, scale)` for each row.

    `row_function` writes the gradient with respect to the row's outputs, times `scale`, to `gradients[row]`. It
    returns a vector whose lanes sum to the row's loss.
    """
    compute_row_loss = jit(row_function)

    def compute_loss(
        start: int,
        stop: int,
        outputs: Array,
        targets: Array,
        offsets: Array,
        gradients: Array,
        row_losses: Array,
        batch_indices: Array,
        sample_weights: Array,
        step_state: Record,
    ) -> None:
        """Write the weighted gradients, and add the weighted losses to `row_losses`.

        Range: rows of the batch.
        outputs, targets, gradients: (row_count, output_count)
        offsets: (output_count,); added to the logits of a cross-entropy, to cancel the bias that class weights cause
        row_losses: (row_count, LANES); `step_state.accumulate_loss` sums the lanes
        batch_indices: (row_count,), int32; negative for a padding row, whose weight is 0
        sample_weights: (source_row_count,), or (0,) if every weight is 1
        """
        gradient_scale = step_state.gradient_scale
        for row in range(start, stop):
            weight = _get_row_weight(row, batch_indices, sample_weights)
            loss = compute_row_loss(row, outputs, targets, offsets, gradients, weight * gradient_scale)
            store(fma(loss, weight, load(row_losses, row, 0)), row_losses, row, 0)

    # The name is part of an op's cache key. With a common name, every loss would load the same machine code.
    compute_loss.__name__ = row_function.__name__
    return op(compute_loss)


@jit
def _get_row_weight(row: int, batch_indices: Array, sample_weights: Array) -> Vector:
    index = load_scalar(batch_indices, row)
    if index < 0:
        return broadcast_scalar(0.0)
    if len(sample_weights):
        return broadcast_scalar(sample_weights[index])
    return broadcast_scalar(1.0)


@jit
def _fill_padding(fill_value: float, values: Vector, matrix: Array, column: int) -> Vector:
    """Return `values`, which start at `column` of `matrix`, with `fill_value` in the lanes after its last column."""
    return where(mask_first_lanes(matrix.shape[1] - column), values, fill_value)


@jit
def _find_max_logit(logits: Array, row: int, width: int, offsets: Array) -> Vector:
    """Return the maximum of `logits[row] + offsets`, in every lane. `width` may include the padding."""
    maximum = broadcast_scalar(-math.inf)
    for column in range(0, width, LANES):
        logit = _fill_padding(-math.inf, load(logits, row, column) + load(offsets, column), logits, column)
        maximum = where(maximum > logit, maximum, logit)
    return reduce_max(maximum)


@op
def apply_softmax(start: int, stop: int, values: Array, offsets: Array) -> None:
    """Replace each row by `softmax(values[row] + offsets)`.

    Range: rows.
    values: (row_count, class_count)
    offsets: (class_count,)
    """
    for row in range(start, stop):
        max_logit = _find_max_logit(values, row, values.shape[1], offsets)
        total = broadcast_scalar(0.0)
        for column in range(0, values.shape[1], LANES):
            exponential = exp(load(values, row, column) + load(offsets, column) - max_logit)
            exponential = _fill_padding(0.0, exponential, values, column)
            store(exponential, values, row, column)
            total += exponential
        total = reduce_sum(total)
        for column in range(0, values.shape[1], LANES):
            store(load(values, row, column) / total, values, row, column)


@op
def compute_softmax_loss(
    start: int,
    stop: int,
    outputs: Array,
    targets: Array,
    offsets: Array,
    gradients: Array,
    row_losses: Array,
    batch_indices: Array,
    sample_weights: Array,
    step_state: Record,
) -> None:
    """The loss op of the cross-entropy of the outputs' softmax, for one-hot targets. It overwrites `outputs`."""
    arguments = (outputs, targets, offsets, gradients, row_losses, batch_indices, sample_weights)
    if outputs.shape[1] <= LANES:
        # With a constant width, LLVM removes the loops over columns, which cost as much as the arithmetic.
        _compute_softmax_loss(start, stop, LANES, step_state.gradient_scale, arguments)
    else:
        _compute_softmax_loss(start, stop, outputs.shape[1], step_state.gradient_scale, arguments)


@jit
def _compute_softmax_loss(
    start: int, stop: int, width: int, gradient_scale: float, arguments: tuple[Array, ...]
) -> None:
    outputs, targets, offsets, gradients, row_losses, batch_indices, sample_weights = arguments
    # A row is a long chain of dependent instructions. Separate loops shorten the chains, so that the CPU overlaps rows.
    for row in range(start, stop):
        max_logit = _find_max_logit(outputs, row, width, offsets)
        for column in range(0, width, LANES):
            store(load(outputs, row, column) + load(offsets, column) - max_logit, outputs, row, column)
    for column in range(0, width, LANES):
        for row in range(start, stop):
            store(_fill_padding(0.0, exp(load(outputs, row, column)), outputs, column), gradients, row, column)

    # One logarithm serves LANES rows. A row's lane does not depend on `start`, so the order of later sums is fixed.
    for first_row in range(start - start % LANES, stop, LANES):
        rows = range(max(first_row, start), min(first_row + LANES, stop))
        totals = broadcast_scalar(1.0)
        for row in rows:
            total = broadcast_scalar(0.0)
            for column in range(0, width, LANES):
                total += load(gradients, row, column)
            totals = where(mask_one_lane(row - first_row), reduce_sum(total), totals)
        logarithms = log(totals)
        inverse_totals = 1.0 / totals
        for row in rows:
            weight = _get_row_weight(row, batch_indices, sample_weights)
            inverse_total = broadcast_lane(inverse_totals, row - first_row)
            loss = where(mask_one_lane(row - first_row), logarithms, 0.0)
            for column in range(0, width, LANES):
                target = load(targets, row, column)
                probability = load(gradients, row, column) * inverse_total
                store((probability - target) * (weight * gradient_scale), gradients, row, column)
                loss -= target * load(outputs, row, column)
            store(fma(loss, weight, load(row_losses, row, 0)), row_losses, row, 0)


@_define_loss_op
def compute_logistic_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return the mean binary cross-entropy of the outputs' sigmoids, for 0/1 targets. The gradient is of the sum."""
    loss = broadcast_scalar(0.0)
    for column in range(0, outputs.shape[1], LANES):
        logit = load(outputs, row, column) + load(offsets, column)
        target = load(targets, row, column)
        store(_fill_padding(0.0, (sigmoid(logit) - target) * scale, outputs, column), gradients, row, column)
        softplus = where(logit < 0.0, 0.0, logit) + log(1.0 + exp(0.0 - fabs(logit)))
        loss += _fill_padding(0.0, softplus - logit * target, outputs, column)
    return loss * (1 / outputs.shape[1])


@_define_loss_op
def compute_squared_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return the mean squared error. The gradient is of half the sum of squared errors."""
    loss = broadcast_scalar(0.0)
    for column in range(0, outputs.shape[1], LANES):
        residual = _fill_padding(0.0, load(outputs, row, column) - load(targets, row, column), outputs, column)
        store(residual * scale, gradients, row, column)
        loss = fma(residual, residual, loss)
    return loss * (1 / outputs.shape[1])


@_define_loss_op
def compute_pinball_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return the mean pinball loss of a median and 2 quantiles for each target. The gradient is of the sum.

    `outputs` has 3 blocks of equal width: the medians, their distances to the lower quantiles, and their distances to
    the upper quantiles. Only the first block of `targets` is read, and NaN is a target without loss. The quantiles
    pass no gradient to the median.
    """
    target_count = outputs.shape[1] // 3
    gradient_scale = extract_first_lane(scale)
    loss = 0.0
    for column in range(target_count):
        error = targets[row, column] - outputs[row, column]
        for block in range(3):
            output_column = block * target_count + column
            if block == 0:
                excess = error
                probability = 0.5
            else:
                excess = (error if block == 2 else -error) - outputs[row, output_column]
                probability = 1 - TAIL_PROBABILITY
            slope = probability * (excess > 0) - (1 - probability) * (excess < 0)  # 0 for NaN
            gradients[row, output_column] = -slope * gradient_scale
            loss += slope * excess if excess == excess else 0.0
    return where(mask_one_lane(0), broadcast_scalar(loss / outputs.shape[1]), 0.0)


@_define_loss_op
def compute_perceptron_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return the fraction of outputs with the wrong sign, for targets of -1 and +1.

    The gradient is the perceptron rule: -target for a wrong output, and 0 for a correct one.
    """
    mistake_count = broadcast_scalar(0.0)
    for column in range(0, outputs.shape[1], LANES):
        prediction = where(load(outputs, row, column) > 0.0, 1.0, -1.0)
        gradient = _fill_padding(0.0, 0.5 * (prediction - load(targets, row, column)), outputs, column)
        store(gradient * scale, gradients, row, column)
        mistake_count += fabs(gradient)
    return mistake_count * (1 / outputs.shape[1])


@_define_loss_op
def compute_multiclass_perceptron_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return 1 if the largest output is not that of the one-hot target's class, else 0.

    The gradient is the multiclass perceptron rule: after a mistake, +1 for the predicted class and -1 for the true one.
    """
    max_output = extract_first_lane(_find_max_logit(outputs, row, outputs.shape[1], offsets))
    predicted_class = 0
    while predicted_class < outputs.shape[1] - 1 and outputs[row, predicted_class] != max_output:
        predicted_class += 1
    mismatch_count = broadcast_scalar(0.0)
    for column in range(0, outputs.shape[1], LANES):
        gradient = where(mask_one_lane(predicted_class - column), 1.0, 0.0) - load(targets, row, column)
        store(gradient * scale, gradients, row, column)
        mismatch_count += fabs(gradient)
    return mismatch_count * 0.5


@_define_loss_op
def compute_distance_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return the first output, which is a distance, as the loss. `targets` is unused."""
    store(scale, gradients, row, 0)
    return where(mask_one_lane(0), load(outputs, row, 0), 0.0)


@_define_loss_op
def compute_glvq_loss(
    row: int, outputs: Array, targets: Array, offsets: Array, gradients: Array, scale: Vector
) -> Vector:
    """Return the GLVQ loss, sigmoid(GLVQ_STEEPNESS * (d_true - d_other) / (d_true + d_other)), for one-hot targets.

    Each output is a class's negated squared distance. d_true is the squared distance to the true class, and d_other
    that to the nearest other class.
    """
    true_distance = broadcast_scalar(0.0)
    max_other_output = broadcast_scalar(-math.inf)  # -d_other
    for column in range(0, outputs.shape[1], LANES):
        output = load(outputs, row, column)
        is_true_class = load(targets, row, column) > 0.0
        true_distance -= where(is_true_class, output, 0.0)
        other_output = where(is_true_class, -math.inf, _fill_padding(-math.inf, output, outputs, column))
        max_other_output = where(max_other_output > other_output, max_other_output, other_output)
    true_distance = reduce_sum(true_distance)
    max_other_output = reduce_max(max_other_output)

    inverse_sum = 1.0 / (true_distance - max_other_output + 1e-12)
    loss = sigmoid((true_distance + max_other_output) * inverse_sum * GLVQ_STEEPNESS)
    gradient_factor = loss * (1.0 - loss) * scale * inverse_sum * (2 * GLVQ_STEEPNESS)
    for column in range(0, outputs.shape[1], LANES):
        # The gradient is proportional to -d_other for the true class, and to d_true for the nearest other class.
        is_true_class = load(targets, row, column) > 0.0
        is_nearest_other = load(outputs, row, column) == max_other_output
        numerator = where(is_true_class, max_other_output, where(is_nearest_other, true_distance, 0.0))
        store(_fill_padding(0.0, numerator * inverse_sum * gradient_factor, outputs, column), gradients, row, column)
    return where(mask_one_lane(0), loss, 0.0)
