import numpy as np
import pytest

from neurond_models.kernels.ops.activations import add_in_place
from neurond_models.kernels.runtime.buffers import allocate_zeros, copy_to_buffer
from neurond_models.kernels.runtime.tape import Tape, bind_conditional, execute_calls
from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool


@pytest.mark.parametrize("uses_thread_pool", [False, True])
def test_tape_executes_each_task_once_per_repetition_and_stages_in_order(uses_thread_pool):
    counts = allocate_zeros(4, 5)
    totals = allocate_zeros(4, 5)
    increment = add_in_place(copy_to_buffer(np.ones((4, 5))), counts)
    # The reversed rows make each task of the second stage read what the other task of the first stage wrote.
    accumulate = add_in_place(counts[::-1], totals)
    tape = Tape(
        [[increment.for_rows(0, 2)], [increment.for_rows(2, 4)]],
        [[accumulate.for_rows(0, 2)], [accumulate.for_rows(2, 4)]],
    )
    with AffinityThreadPool(2) as thread_pool:
        for _ in range(2):
            with tape.start_workers(thread_pool if uses_thread_pool else None):
                tape.execute_stages(20)
                tape.execute_stages(30)
    assert (counts == 100).all()
    assert (totals == sum(range(101))).all()


def test_conditional_call_reads_its_condition_at_each_execution():
    counts = allocate_zeros(1, 5)
    condition = np.zeros(1, np.int64)
    call = bind_conditional(condition, [add_in_place(copy_to_buffer(np.ones((1, 5))), counts).for_rows(0, 1)])
    execute_calls(call)
    assert (counts == 0).all()
    condition[0] = 1
    execute_calls(call)
    assert (counts == 1).all()
