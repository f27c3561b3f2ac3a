"""The mini-batch loop: one training step is built once as a tape, and compiled code repeats it."""

import math
import time
from abc import abstractmethod
from concurrent.futures import Executor
from threading import Event

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, count_multiply_adds
from neurond_models.engine.partition import Partition, create_partitions
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, Solver, SolverConfig
from neurond_models.engine.solvers.column_blocks import ColumnBlockedDense, should_split_columns
from neurond_models.engine.solvers.slice_planner import SlicePlanner
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops.step_state import STEP_STATE_DTYPE, accumulate_loss, begin_step
from neurond_models.kernels.runtime.tape import Stage, Tape, execute_calls

# For the first slice only. Both count the multiply-adds of the forward pass in one training step.
_INITIAL_MULTIPLY_ADDS_PER_THREAD = 150_000
_INITIAL_MULTIPLY_ADDS_PER_SECOND = 2e9
_MIN_ROWS_PER_THREAD = 4


class MinibatchSolver(Solver):
    """A step draws a batch, runs the forward pass and the loss, and then updates the parameters.

    Subclasses define the update. Dividing a step among threads never changes the order of a sum, so every thread count
    gives the same weights.
    """

    def __init__(self, member: Member, config: SolverConfig, resources: TrainingResources) -> None:
        super().__init__(member, config)
        self.steps_per_epoch = math.ceil(len(member.row_indices) / self.batch_size)
        self._step_state = np.zeros((), STEP_STATE_DTYPE)
        self._step_state["seed"] = member.seed
        self._step_state["max_steps"] = config.epoch_count * self.steps_per_epoch
        self._step_state["previous_step_count"] = member.previous_step_count
        self._step_state["target_loss"] = config.target_loss
        self._configure_step_state(self._step_state)
        self._halt_flag = np.zeros(1, np.int64)

        self._build_calls(resources)
        self._tapes: dict[int, Tape] = {}  # by thread count

        multiply_add_count = self.batch_size * count_multiply_adds(member.layers)
        self._planner = SlicePlanner(
            thread_count=max(1, multiply_add_count // _INITIAL_MULTIPLY_ADDS_PER_THREAD),
            step_seconds=(multiply_add_count + 10**4) / _INITIAL_MULTIPLY_ADDS_PER_SECOND,
        )

    @property
    def step_count(self) -> int:
        return int(self._step_state["step"])

    @property
    def epoch(self) -> int:
        return int(self._step_state["epoch"])

    @property
    def halted(self) -> bool:
        return bool(self._halt_flag[0])

    @property
    def diverged(self) -> bool:
        return self.halted and not self.epoch_losses[self.epoch - 1] <= self.config.target_loss

    def train_slice(
        self, max_epoch: int, stop_event: Event, thread_pool: Executor | None = None, max_thread_count: int = 1
    ) -> None:
        self._halt_flag[0] = 0
        plan = self._planner.plan_slice(max(1, min(max_thread_count, self.batch_size // _MIN_ROWS_PER_THREAD)))
        tape = self._get_tape(plan.thread_count)
        step_count = min(max_epoch * self.steps_per_epoch - self.step_count, plan.step_count)
        with tape.start_workers(thread_pool):
            # The first half is not timed, because the threads take time to start and to fill their caches.
            tape.execute_stages(step_count // 2, self._halt_flag)
            first_timed_step = self.step_count
            start_time = time.perf_counter()
            tape.execute_stages(step_count - step_count // 2, self._halt_flag)
            seconds = time.perf_counter() - start_time
        if timed_step_count := self.step_count - first_timed_step:
            self._planner.record_slice(plan, step_count, step_seconds=seconds / timed_step_count)

    @abstractmethod
    def _configure_step_state(self, step_state: Array) -> None:
        """Set the fields of `step_state` that the update depends on."""

    @abstractmethod
    def _build_update(self, graph: GraphBuilder) -> None:
        """Add any backward calls to `graph`, and allocate all state that the update keeps between steps."""

    @abstractmethod
    def _build_update_stages(self, partitions: list[Partition]) -> list[Stage]:
        """Return the stages that update the parameters. It is called once for each thread count that is used."""

    def _build_calls(self, resources: TrainingResources) -> None:
        """Build the parts of a step that all thread counts share."""
        inputs = self.config.inputs
        layers = list(self.member.layers)
        row_indices = self.member.row_indices
        batch_indices = np.zeros(self.batch_size, np.int32)
        graph = GraphBuilder(
            self.batch_size,
            "training",
            self._step_state,
            sparse_inputs=inputs.sparse_values,
            batch_indices=batch_indices,
        )
        row_losses = graph.allocate_buffer(self.batch_size, LANES)

        x = graph.allocate_tensor(inputs.values.shape[1])
        if should_split_columns(layers[0]):
            layers[0] = ColumnBlockedDense(layers[0], inputs, batch_indices)
        else:
            inputs.build_read(graph, batch_indices, x.values)
        y = graph.build_forward(layers, x)
        self.config.objective.build_loss(graph, batch_indices, y, row_losses)
        self._build_update(graph)
        execute_calls(*graph.refresh_calls)

        self._graph = graph
        shuffled_indices = resources.allocate_array(row_indices.shape, np.int32)
        self._begin_call = begin_step(self._step_state, row_indices, shuffled_indices, batch_indices)
        self._end_call = accumulate_loss(
            self._step_state, len(row_indices), row_losses, self.epoch_losses, self._halt_flag
        )

    def _get_tape(self, thread_count: int) -> Tape:
        if thread_count not in self._tapes:
            self._tapes[thread_count] = self._build_tape(create_partitions(thread_count))
        return self._tapes[thread_count]

    def _build_tape(self, partitions: list[Partition]) -> Tape:
        """Return one step. Its stages run in order, and the tasks within a stage run in parallel."""
        graph = self._graph
        is_column_blocked = isinstance(graph.nodes[0].layer, ColumnBlockedDense)
        input_stage = ColumnBlockedDense.build_stage(graph, partitions) if is_column_blocked else []
        row_calls = graph.forward_calls + graph.backward_calls
        row_stage = [
            [call.for_rows(*partition.get_range(self.batch_size)) for call in row_calls] for partition in partitions
        ]
        update_stages = self._build_update_stages(partitions)
        return Tape(
            [[self._begin_call, *graph.batch_calls]], input_stage, row_stage, *update_stages, [[self._end_call]]
        )
