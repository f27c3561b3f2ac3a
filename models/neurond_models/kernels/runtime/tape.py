"""Executes `KernelCall`s from compiled code, on one thread or several.

A *task* is a sequence of calls that one thread executes in order. A *stage* is a set of tasks that can run in
parallel. A *tape* is a sequence of stages, with a barrier after each. `Tape` flattens them into 3 int64 arrays:

    call_table      (call_count, 4)      see `build_call_table`
    task_offsets    (task_count + 1,)    task t is rows task_offsets[t] to task_offsets[t + 1] of call_table
    stage_offsets   (stage_count + 1,)   stage s is tasks stage_offsets[s] to stage_offsets[s + 1]

The calling thread is the coordinator: it starts each stage, and waits until the stage's tasks have finished. Any idle
thread, the coordinator included, claims the next unclaimed task, so a descheduled thread delays the others only
briefly. Numba's `prange` has about 10 times the overhead per stage, needs TBB to perform on a busy machine, and
doubles the compile time.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numba import types

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import KernelCall, op
from neurond_models.kernels.compiler.intrinsics import (
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_max,
    flush_denormals,
    invoke,
    set_float_mode,
    sleep_microseconds,
    yield_cpu,
)
from neurond_models.kernels.compiler.jit import compile_for_python, jit

type CallSequence = Sequence[KernelCall]
type Stage = Sequence[CallSequence]

INT64_MATRIX = types.int64[:, ::1]
_INT64_VECTOR = types.int64[::1]

# Columns of a call table.
FUNCTION_ADDRESS, ARGUMENTS_ADDRESS, _START, _STOP = range(4)

# Rows of `sync_state`. Only column 0 is used: the 128-byte rows keep the counters on separate cache lines.
_STAGE_COUNTER = 0  # the number of the latest parallel stage, counted over all executions, or _SHUTDOWN
_FINISHED_TASK_COUNT = 1  # tasks of parallel stages finished so far
_FINISHED_STAGE_COUNT = 2  # stages that earlier executions finished
_FIRST_CLAIM = 3  # row _FIRST_CLAIM + t holds the stage counter at which task t was last claimed
_SYNC_STATE_WIDTH = 16
_SHUTDOWN = -1
_NO_HALT_FLAG = np.zeros(1, np.int64)

# A waiting thread spins, then yields, then sleeps.
_MAX_SPINS = 20_000
_MAX_YIELDS = 500
_SLEEP_MICROSECONDS = 50


def build_call_table(calls: Sequence[KernelCall]) -> Array:
    """Return an int64 row per call: the function's address, the packed arguments' address, start and stop.

    The table holds raw addresses, so it is valid only while the caller keeps a reference to the calls.
    """
    rows = [(call.function_address, call.packed_arguments.ctypes.data, call.start, call.stop) for call in calls]
    return np.array(rows, np.int64).reshape(-1, 4)


def _compute_offsets(groups: Sequence[Sequence[object]]) -> Array:
    """Return the index at which each group starts in their concatenation, followed by the total length."""
    return np.array([0, *accumulate(map(len, groups))], np.int64)


class Tape:
    """Stages of calls, prepared for repeated execution. Empty stages are skipped, and at least 1 must have a task."""

    def __init__(self, *stages: Stage) -> None:
        stages = tuple(stage for stage in stages if stage)
        tasks = [task for stage in stages for task in stage]
        self._calls = [call for task in tasks for call in task]  # keeps the addresses in the call table valid
        self._thread_count = max(map(len, stages))
        self._sync_state = np.zeros((_FIRST_CLAIM + len(tasks), _SYNC_STATE_WIDTH), np.int64)
        self._tables = (
            build_call_table(self._calls),
            _compute_offsets(tasks),
            _compute_offsets(stages),
            self._sync_state,
        )
        self._run_thread = compile_for_python(
            _run_thread, INT64_MATRIX, _INT64_VECTOR, _INT64_VECTOR, INT64_MATRIX, _INT64_VECTOR, types.intp, types.intp
        )

    def execute_stages(self, repeat_count: int = 1, halt_flag: Array = _NO_HALT_FLAG) -> None:
        """Execute all stages `repeat_count` times, or until `halt_flag[0]` is nonzero before a repetition.

        `halt_flag` is an int64 array that an op can set. Outside `start_workers`, the calling thread executes every
        task. A tape supports only 1 execution at a time.
        """
        self._run_thread(*self._tables, halt_flag, repeat_count, 0)

    @contextmanager
    def start_workers(self, thread_pool: Executor | None) -> Iterator[None]:
        """Make threads of `thread_pool` help with each execution in the block. They spin between executions."""
        self._sync_state[_STAGE_COUNTER] = 0
        workers = []
        try:
            if thread_pool is not None:
                for thread_index in range(1, self._thread_count):
                    workers.append(thread_pool.submit(self._run_thread, *self._tables, _NO_HALT_FLAG, 0, thread_index))
            yield
        finally:
            self._sync_state[_STAGE_COUNTER] = _SHUTDOWN
            if workers:
                # A worker that has not started, because the pool is busy, has nothing left to do.
                wait([worker for worker in workers if not worker.cancel()])


def execute_calls(*calls: KernelCall) -> None:
    """Execute the calls once, in order, on this thread."""
    Tape([calls]).execute_stages()


def bind_conditional(condition: Array, calls: Sequence[KernelCall]) -> KernelCall:
    """Return a call that executes `calls` if `condition[0]` is nonzero at the time of execution."""
    conditional_call = _execute_if(condition, build_call_table(calls))
    # The reference to `calls` keeps the addresses in their table valid.
    return replace(conditional_call, arguments=(*conditional_call.arguments, calls))


@op
def _execute_if(start: int, stop: int, condition: Array, call_table: Array) -> None:
    """Execute the calls in `call_table` if `condition[0]` is nonzero. Range: unused; each call has its own."""
    if condition[0]:
        for index in range(len(call_table)):
            call = call_table[index]
            invoke(call[FUNCTION_ADDRESS], call[ARGUMENTS_ADDRESS], call[_START], call[_STOP])


def _run_thread(
    call_table: Array,
    task_offsets: Array,
    stage_offsets: Array,
    sync_state: Array,
    halt_flag: Array,
    repeat_count: int,
    thread_index: int,
) -> None:
    """Execute one thread's part of a tape. Thread 0 is the coordinator, and the others are workers."""
    previous_mode = flush_denormals()
    if thread_index > 0:
        _run_worker(call_table, task_offsets, stage_offsets, sync_state, thread_index)
    else:
        _run_coordinator(call_table, task_offsets, stage_offsets, sync_state, halt_flag, repeat_count)
    set_float_mode(previous_mode)


@jit
def _run_coordinator(
    call_table: Array, task_offsets: Array, stage_offsets: Array, sync_state: Array, halt_flag: Array, repeat_count: int
) -> None:
    stage_counter = sync_state[_FINISHED_STAGE_COUNT, 0]
    started_task_count = sync_state[_FINISHED_TASK_COUNT, 0]
    for _ in range(repeat_count):
        if halt_flag[0]:
            break
        for stage in range(len(stage_offsets) - 1):
            stage_counter += 1
            first_task = stage_offsets[stage]
            task_count = stage_offsets[stage + 1] - first_task
            if task_count == 1:
                _execute_task(call_table, task_offsets, first_task)
                continue
            atomic_exchange(stage_counter, sync_state, _STAGE_COUNTER, 0)
            _execute_unclaimed_tasks(call_table, task_offsets, sync_state, first_task, task_count, stage_counter, 0)
            started_task_count += task_count
            poll_count = 0
            while atomic_load(sync_state, _FINISHED_TASK_COUNT, 0) < started_task_count:
                _back_off(poll_count)
                poll_count += 1
    sync_state[_FINISHED_STAGE_COUNT, 0] = stage_counter


@jit
def _run_worker(
    call_table: Array, task_offsets: Array, stage_offsets: Array, sync_state: Array, thread_index: int
) -> None:
    previous_stage_counter = 0
    poll_count = 0
    while True:
        stage_counter = atomic_load(sync_state, _STAGE_COUNTER, 0)
        if stage_counter == _SHUTDOWN:
            return
        if stage_counter == previous_stage_counter:
            _back_off(poll_count)
            poll_count += 1
            continue
        previous_stage_counter = stage_counter
        poll_count = 0
        stage = (stage_counter - 1) % (len(stage_offsets) - 1)
        first_task = stage_offsets[stage]
        task_count = stage_offsets[stage + 1] - first_task
        _execute_unclaimed_tasks(
            call_table, task_offsets, sync_state, first_task, task_count, stage_counter, thread_index
        )


@jit
def _execute_unclaimed_tasks(
    call_table: Array,
    task_offsets: Array,
    sync_state: Array,
    first_task: int,
    task_count: int,
    stage_counter: int,
    thread_index: int,
) -> None:
    # Each thread tries the same task first in every repetition, because that task's data is still in its cache.
    for offset in range(task_count):
        task = first_task + (thread_index + offset) % task_count
        # Exactly 1 thread raises the claim to `stage_counter`. A thread that is late by a stage claims nothing.
        if atomic_max(stage_counter, sync_state, _FIRST_CLAIM + task, 0) < stage_counter:
            _execute_task(call_table, task_offsets, task)
            atomic_add(1, sync_state, _FINISHED_TASK_COUNT, 0)


@jit
def _execute_task(call_table: Array, task_offsets: Array, task: int) -> None:
    for index in range(task_offsets[task], task_offsets[task + 1]):
        call = call_table[index]
        invoke(call[FUNCTION_ADDRESS], call[ARGUMENTS_ADDRESS], call[_START], call[_STOP])


@jit
def _back_off(poll_count: int) -> None:
    if poll_count > _MAX_SPINS + _MAX_YIELDS:
        # Sleeping frees this core, so the scheduler can move the awaited thread to it.
        sleep_microseconds(_SLEEP_MICROSECONDS)
    elif poll_count > _MAX_SPINS:
        yield_cpu()
