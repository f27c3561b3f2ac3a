"""The update of a sparse parameter. `kernels.ops.sparse_rows` explains how steps are deferred."""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.optimizers import FirstOrderOptimizer
from neurond_models.engine.parameters import SparseGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.ops import sparse_rows
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.tape import bind_conditional, execute_calls

# A step updates every transition, and a flush updates every row after this many steps, so this balances their costs.
_TRANSITION_CAPACITY = 1024


@dataclass(frozen=True)
class SparseUpdate:
    catch_up_calls: list[KernelCall]  # run after the rows are selected, and before the forward pass
    update_calls: list[KernelCall]  # run after the backward pass
    flush_calls: list[KernelCall]  # bring all rows up to date; `update_calls` include them at the end of each epoch


def build_sparse_update(gradient: SparseGradient, optimizer: FirstOrderOptimizer, step_state: Array) -> SparseUpdate:
    parameter = gradient.parameter
    weights = gradient.view_as_rows(parameter.value)
    absent = weights[:0]
    average = gradient.view_as_rows(parameter.average) if optimizer.average_weights else absent
    moments = [*map(gradient.view_as_rows, parameter.get_moments(optimizer.moment_count)), absent, absent]
    transitions = allocate_zeros(sparse_rows.COEFFICIENT_COUNT, _TRANSITION_CAPACITY)
    transition_count = np.zeros(1, np.int64)
    state = (weights, average, moments[0], moments[1], transitions, transition_count, np.zeros(len(weights), np.uint16))
    flush_calls = [sparse_rows.flush_rows(*state)]
    execute_calls(*flush_calls)

    first_moment_decay, second_moment_decay = optimizer.moment_decays
    is_flush_due = np.zeros(1, np.int64)
    advance_call = sparse_rows.advance_transitions(
        transitions,
        transition_count,
        step_state,
        optimizer.get_learning_rate(parameter),
        optimizer.get_step_decay(parameter),
        float(first_moment_decay),
        1.0 if gradient.keeps_second_moment else float(second_moment_decay),
        is_flush_due,
    )
    catch_up_call = sparse_rows.catch_up_rows(gradient.row_indices, gradient.slot_count, *state)
    step_call = optimizer.build_sparse_step_call(gradient, step_state)
    return SparseUpdate(
        catch_up_calls=[catch_up_call, *gradient.refresh_calls],
        update_calls=[*gradient.calls, step_call, advance_call, bind_conditional(is_flush_due, flush_calls)],
        flush_calls=flush_calls,
    )
