"""The state of a training run, and the ops that start and end each step: batching, the schedule and the epoch loss."""

import math

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import LANES, broadcast_scalar, extract_first_lane, load, reduce_sum, store
from neurond_models.kernels.ops.random import compute_splitmix64, draw_integer_below

SCHEDULES = ("constant", "warmup", "linear", "cosine")
_CONSTANT, _WARMUP, _LINEAR, _COSINE = range(4)
_WARMUP_FRACTION = 0.05
_MAX_WARMUP_STEPS = 500.0  # a run that ends at a time limit can have a `max_steps` far above its actual step count
_LOSS_FLUSH_INTERVAL = 256  # the maximum number of steps for which losses are summed in float32
_MAX_RATIO_TO_FIRST_BATCH_LOSS = 1e5  # times the loss of the first batch

STEP_STATE_DTYPE = np.dtype(
    [
        # Set by the solver before the run.
        ("seed", "i8"),
        ("schedule", "i8"),  # an index into SCHEDULES
        ("max_steps", "i8"),  # of this run
        ("previous_step_count", "i8"),  # of the runs that this one continues
        ("gradient_scale", "f4"),  # multiplies each row's gradient; constant, so a short batch takes a smaller step
        ("beta1", "f8"),
        ("beta2", "f8"),
        ("target_loss", "f8"),  # the run halts after an epoch whose loss is at most this
        # Updated by `begin_step` and `accumulate_loss`.
        ("step", "i8"),  # steps started in this run
        ("epoch", "i8"),  # epochs finished in this run
        ("row_offset", "i8"),  # rows drawn in this epoch
        ("is_last_batch", "i8"),  # whether this step ends its epoch
        ("key", "i8"),  # the key of this step's random numbers
        ("loss_sum", "f8"),  # over the rows of this epoch
        ("divergence_threshold", "f8"),  # the run halts after an epoch whose loss is not below this
        ("schedule_factor", "f4"),  # multiplies the learning rate
        ("bias_correction1", "f4"),  # for Adam: 1 / (1 - beta1 ** t)
        ("bias_correction2", "f4"),  # for Adam: sqrt(1 - beta2 ** t)
        ("averaging_rate", "f4"),  # the coefficient of the current weights in their moving average
    ],
    align=True,
)


@op
def begin_step(
    start: int, stop: int, step_state: Record, row_indices: Array, shuffled_indices: Array, batch_indices: Array
) -> None:
    """Draw the next batch of `row_indices`, which are shuffled once per epoch, and advance `step_state` by 1 step.

    An epoch's last batch is padded with `~row_indices[0]`. Ops read that row, but give it a weight of 0.

    Range: unused.
    row_indices: (epoch_row_count,), integers
    shuffled_indices: (epoch_row_count,), int32; holds this epoch's order between steps
    batch_indices: (batch_size,), int32; receives the batch
    """
    step_state.key = compute_splitmix64(step_state.seed, step_state.previous_step_count + step_state.step)
    if step_state.row_offset == 0:
        # The inside-out Fisher-Yates shuffle.
        for index in range(len(row_indices)):
            swap_index = draw_integer_below(index + 1, step_state.key, index)
            shuffled_indices[index] = shuffled_indices[swap_index]
            shuffled_indices[swap_index] = row_indices[index]

    row_count = min(len(batch_indices), len(row_indices) - step_state.row_offset)
    for index in range(len(batch_indices)):
        batch_indices[index] = shuffled_indices[step_state.row_offset + index] if index < row_count else ~row_indices[0]
    step_state.row_offset += row_count
    step_state.is_last_batch = step_state.row_offset == len(row_indices)

    step_midpoint = step_state.step + 0.5
    step_state.schedule_factor = _compute_schedule_factor(step_state.schedule, step_midpoint, step_state.max_steps)
    step_state.step += 1
    step_state.averaging_rate = 4 / (step_state.step + 3)
    total_step_count = step_state.previous_step_count + step_state.step
    step_state.bias_correction1 = 1 / _compute_moment_bias(step_state.beta1, total_step_count)
    step_state.bias_correction2 = math.sqrt(_compute_moment_bias(step_state.beta2, total_step_count))


@jit
def _compute_schedule_factor(schedule: int, step: float, max_steps: int) -> float:
    """Return the factor of the learning rate at `step`, between 0 and 1."""
    if schedule == _CONSTANT:
        return 1.0
    warmup_steps = min(_WARMUP_FRACTION * max_steps, _MAX_WARMUP_STEPS)
    if step < warmup_steps:
        return step / warmup_steps
    remaining_fraction = (max_steps - step) / (max_steps - warmup_steps)
    if schedule == _COSINE:
        return 0.5 - 0.5 * math.cos(math.pi * remaining_fraction)
    return remaining_fraction if schedule == _LINEAR else 1.0


@jit
def _compute_moment_bias(beta: float, step_count: int) -> float:
    """Return 1 - beta ** step_count. The power is skipped once it is negligible."""
    if step_count * (1 - beta) > 20:
        return 1.0
    return 1 - math.pow(beta, float(step_count))


@op
def accumulate_loss(
    start: int,
    stop: int,
    step_state: Record,
    epoch_row_count: int,
    row_losses: Array,
    epoch_losses: Array,
    halt_flag: Array,
) -> None:
    """Periodically add `row_losses` to the epoch's loss and reset them to 0. End the epoch after its last batch.

    Range: unused.
    row_losses: (batch_size, LANES)
    epoch_losses: (epoch_count,), float64; receives each epoch's mean loss
    halt_flag: (1,), int64; after each epoch, set to whether its loss reached the target, diverged or is NaN
    """
    if step_state.row_offset < epoch_row_count and step_state.step % _LOSS_FLUSH_INTERVAL != 1:
        return
    total = broadcast_scalar(0.0)
    for row in range(len(row_losses)):
        for column in range(0, row_losses.shape[1], LANES):
            total += load(row_losses, row, column)
            store(broadcast_scalar(0.0), row_losses, row, column)
    step_state.loss_sum += extract_first_lane(reduce_sum(total))
    if step_state.step == 1:
        step_state.divergence_threshold = _MAX_RATIO_TO_FIRST_BATCH_LOSS * max(
            1.0, step_state.loss_sum / step_state.row_offset
        )
    if step_state.row_offset == epoch_row_count:
        epoch_loss = step_state.loss_sum / epoch_row_count
        epoch_losses[step_state.epoch] = epoch_loss
        halt_flag[0] = not (step_state.target_loss < epoch_loss < step_state.divergence_threshold)
        step_state.epoch += 1
        step_state.row_offset = 0
        step_state.loss_sum = 0.0
