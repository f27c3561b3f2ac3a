"""Weight updates.

Weight decay is decoupled: each step multiplies the weights by 1 - `weight_decay`, which the caller has already
multiplied by the learning rate. SGD and Adam scale `learning_rate` and `weight_decay` by the schedule's factor.
"""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.jit import Kernel, jit
from neurond_models.kernels.compiler.simd import (
    LANES,
    broadcast_scalar,
    extract_first_lane,
    fma,
    load,
    reduce_sum,
    sqrt,
    store,
    where,
)

ADAM_EPSILON = 1e-8
_RPROP_INCREASE = 1.2
_RPROP_DECREASE = 0.5
# Bounds of an Rprop step size, as multiples of the learning rate.
_RPROP_MIN_STEP = 1e-7
_RPROP_MAX_STEP = 10


@op
def apply_sgd(
    start: int,
    stop: int,
    gradient: Array,
    weights: Array,
    velocity: Array,
    step_state: Record,
    momentum: float,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Apply SGD with momentum: velocity = momentum * velocity + gradient; weights -= learning_rate * velocity.

    If `momentum` is 0, `velocity` is not accessed.

    Range: rows of `weights`.
    gradient, weights, velocity: (row_count, column_count)
    """
    coefficients = compute_sgd_coefficients(step_state, momentum, learning_rate, weight_decay)
    for row in range(start, stop):
        for column in range(0, weights.shape[1], LANES):
            apply_sgd_to_vector(load, coefficients, gradient, row, weights, velocity, row, column)


@jit
def compute_sgd_coefficients(
    step_state: Record, momentum: float, learning_rate: float, weight_decay: float
) -> tuple[float, ...]:
    return momentum, -learning_rate * step_state.schedule_factor, 1 - weight_decay * step_state.schedule_factor


@jit
def apply_sgd_to_vector(
    load_vector: Kernel,
    coefficients: tuple[float, ...],
    gradient: Array,
    gradient_row: int,
    weights: Array,
    velocity: Array,
    row: int,
    column: int,
) -> None:
    momentum, negative_step_size, decay_factor = coefficients
    direction = load_vector(gradient, gradient_row, column)
    if momentum != 0:
        direction = fma(load_vector(velocity, row, column), momentum, direction)
        store(direction, velocity, row, column)
    store(fma(direction, negative_step_size, load_vector(weights, row, column) * decay_factor), weights, row, column)


@op
def apply_adam(
    start: int,
    stop: int,
    gradient: Array,
    weights: Array,
    first_moment: Array,
    second_moment: Array,
    step_state: Record,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Apply Adam (Kingma and Ba, 2015), with the bias corrections folded into the step size and epsilon.

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g * g
        weights -= learning_rate * corrected(m) / (sqrt(corrected(v)) + epsilon)

    Range: rows of `weights`.
    gradient, weights, first_moment, second_moment: (row_count, column_count)
    """
    coefficients = compute_adam_coefficients(step_state, learning_rate, weight_decay)
    moments = (first_moment, second_moment)
    for row in range(start, stop):
        for column in range(0, weights.shape[1], LANES):
            apply_adam_to_vector(load, coefficients, gradient, row, weights, moments, row, column, 1.0)


@jit
def compute_adam_coefficients(step_state: Record, learning_rate: float, weight_decay: float) -> tuple[float, ...]:
    negative_step_size = (
        -learning_rate * step_state.schedule_factor * step_state.bias_correction1 * step_state.bias_correction2
    )
    decay_factor = 1 - weight_decay * step_state.schedule_factor
    epsilon = ADAM_EPSILON * step_state.bias_correction2
    return step_state.beta1, step_state.beta2, negative_step_size, decay_factor, epsilon


@jit
def apply_adam_to_vector(
    load_vector: Kernel,
    coefficients: tuple[float, ...],
    gradient: Array,
    gradient_row: int,
    weights: Array,
    moments: tuple[Array, Array],
    row: int,
    column: int,
    variance_factor: float,
) -> None:
    beta1, beta2, negative_step_size, decay_factor, epsilon = coefficients
    first_moment, second_moment = moments
    g = load_vector(gradient, gradient_row, column)
    m = fma(load_vector(first_moment, row, column), beta1, g * (1 - beta1))
    v = fma(load_vector(second_moment, row, column), beta2, g * g * ((1 - beta2) * variance_factor))
    store(m, first_moment, row, column)
    store(v, second_moment, row, column)
    direction = m / (sqrt(v) + epsilon)
    store(fma(direction, negative_step_size, load_vector(weights, row, column) * decay_factor), weights, row, column)


@op
def apply_rprop(
    start: int,
    stop: int,
    gradient: Array,
    weights: Array,
    epoch_gradient: Array,
    previous_signs: Array,
    step_sizes: Array,
    step_state: Record,
    learning_rate: float,
) -> None:
    """Add `gradient` to `epoch_gradient`. After an epoch's last batch, apply iRprop- (Igel and Hüsken, 2000) to it.

    Only the sign of the sum is used. A weight's step size starts at `learning_rate`, increases while the sign stays
    the same, and decreases when the sign changes.

    Range: rows of `weights`.
    gradient, weights, epoch_gradient, previous_signs, step_sizes: (row_count, column_count); the last 3 start at 0
    """
    for row in range(start, stop):
        for column in range(0, weights.shape[1], LANES):
            total = load(epoch_gradient, row, column) + load(gradient, row, column)
            store(broadcast_scalar(0.0) if step_state.is_last_batch else total, epoch_gradient, row, column)
            if step_state.is_last_batch:
                sign = where(total > 0.0, 1.0, where(total < 0.0, -1.0, 0.0))
                step_size = load(step_sizes, row, column)
                sign_product = sign * load(previous_signs, row, column)
                step_size = where(step_size > 0.0, step_size, learning_rate)
                step_size *= where(sign_product > 0.0, _RPROP_INCREASE, where(sign_product < 0.0, _RPROP_DECREASE, 1.0))
                max_step = _RPROP_MAX_STEP * learning_rate
                min_step = _RPROP_MIN_STEP * learning_rate
                step_size = where(step_size > max_step, max_step, where(step_size < min_step, min_step, step_size))
                sign = where(sign_product < 0.0, 0.0, sign)
                store(step_size, step_sizes, row, column)
                store(sign, previous_signs, row, column)
                store(load(weights, row, column) - sign * step_size, weights, row, column)


@op
def update_weight_average(start: int, stop: int, weights: Array, average: Array, step_state: Record) -> None:
    """Update the moving average of the weights, which covers roughly the last third of the steps so far.

    Range: rows of `weights`.
    weights, average: (row_count, column_count)
    """
    averaging_rate = step_state.averaging_rate
    for row in range(start, stop):
        for column in range(0, weights.shape[1], LANES):
            previous = load(average, row, column)
            store(fma(load(weights, row, column) - previous, averaging_rate, previous), average, row, column)


@op
def clip_by_norm(start: int, stop: int, gradient: Array, max_norm: float) -> None:
    """Scale `gradient` in place so that its L2 norm is at most `max_norm`.

    Range: unused; the op processes the whole gradient.
    gradient: (row_count, column_count); the norm includes the padding, which must be 0
    """
    sum_of_squares = broadcast_scalar(0.0)
    for row in range(len(gradient)):
        for column in range(0, gradient.shape[1], LANES):
            values = load(gradient, row, column)
            sum_of_squares = fma(values, values, sum_of_squares)
    norm = extract_first_lane(sqrt(reduce_sum(sum_of_squares)))
    if norm > max_norm:
        for row in range(len(gradient)):
            for column in range(0, gradient.shape[1], LANES):
                store(load(gradient, row, column) * (max_norm / norm), gradient, row, column)
