"""Mini-batch gradient descent: adds gradient clipping and optimizer steps to the gradients that layers declare."""

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, collect_parameters
from neurond_models.engine.muon import Muon
from neurond_models.engine.optimizers import FirstOrderOptimizer
from neurond_models.engine.parameters import BlockedGradient, SparseGradient, WholeGradient
from neurond_models.engine.partition import Partition
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, SolverConfig
from neurond_models.engine.solvers.minibatch import MinibatchSolver
from neurond_models.engine.solvers.sparse_update import build_sparse_update
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.ops.optimizers import clip_by_norm
from neurond_models.kernels.ops.step_state import SCHEDULES
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.tape import Stage, execute_calls


class GradientDescentSolver(MinibatchSolver):
    def __init__(
        self, member: Member, config: SolverConfig, optimizer: FirstOrderOptimizer, resources: TrainingResources
    ) -> None:
        self._optimizer = optimizer
        self._flush_calls: list[KernelCall] = []
        self._blocked_gradients: list[BlockedGradient] = []  # each block is applied as soon as it is computed
        self._buffered_gradients: list[tuple[BlockedGradient, Array]] = []  # computed in an earlier stage
        self._serial_updates: list[list[KernelCall]] = [[]]  # each runs in 1 thread
        super().__init__(member, config, resources)

    def get_state_buffers(self) -> list[Array]:
        parameters = collect_parameters(self.member.layers)
        return [buffer for parameter in parameters for buffer in self._optimizer.get_state_buffers(parameter)]

    def apply_deferred_updates(self) -> None:
        if self._flush_calls:
            execute_calls(*self._flush_calls)

    def _configure_step_state(self, step_state: Array) -> None:
        step_state["schedule"] = SCHEDULES.index(self._optimizer.schedule)
        step_state["gradient_scale"] = 1 if self._optimizer.sum_over_batch else 1 / self.batch_size
        step_state["beta1"], step_state["beta2"] = self._optimizer.betas

    def _build_update(self, graph: GraphBuilder) -> None:
        gradients = graph.build_backward()
        for gradient in gradients:
            # Whole and sparse gradients can depend on each other, so they share a thread.
            if isinstance(gradient, WholeGradient):
                self._serial_updates[0] += self._build_whole_update(gradient)
                continue
            if isinstance(gradient, SparseGradient):
                update = build_sparse_update(gradient, self._optimizer, self._step_state)
                graph.batch_calls += update.catch_up_calls
                self._serial_updates[0] += update.update_calls
                self._flush_calls += update.flush_calls
                continue
            is_hidden_dense = gradient.has_bias_row and gradient is not gradients[-1]
            uses_muon = is_hidden_dense and isinstance(self._optimizer, Muon)
            if gradient.parameter.max_gradient_norm is None and not uses_muon:
                self._blocked_gradients.append(gradient)
                continue
            # Clipping and Muon need the whole gradient.
            buffer = allocate_zeros(*gradient.parameter.shape)
            self._buffered_gradients.append((gradient, buffer))
            refresh_calls = gradient.build_refresh_calls(slice(0, len(buffer)))
            whole = WholeGradient(parameter=gradient.parameter, buffer=buffer, calls=[], refresh_calls=refresh_calls)
            self._serial_updates.append(self._build_whole_update(whole, uses_muon=uses_muon))

    def _build_update_stages(self, partitions: list[Partition]) -> list[Stage]:
        # Each stage has one list of calls per thread.
        gradient_stage: list[list[KernelCall]] = [[] for _ in partitions]
        update_stage: list[list[KernelCall]] = [[] for _ in partitions]
        for index, calls in enumerate(self._serial_updates):
            update_stage[index % len(partitions)] += calls
        for partition in partitions:
            for gradient, buffer in self._buffered_gradients:
                for rows in gradient.iterate_blocks(partition):
                    gradient_stage[partition.index] += gradient.build_calls(rows, buffer[rows])
            for gradient in self._blocked_gradients:
                update_stage[partition.index] += self._build_blocked_update(gradient, partition)
        return [gradient_stage, update_stage] if any(gradient_stage) else [update_stage]

    def _build_whole_update(self, gradient: WholeGradient, *, uses_muon: bool = False) -> list[KernelCall]:
        parameter = gradient.parameter
        calls = list(gradient.calls)
        if parameter.max_gradient_norm is not None:
            calls.append(clip_by_norm(gradient.buffer, parameter.max_gradient_norm))
        if uses_muon:
            assert isinstance(self._optimizer, Muon)
            calls += self._optimizer.build_matrix_step_calls(parameter, gradient.buffer, self._step_state)
        else:
            calls += self._optimizer.build_step_calls(parameter, slice(None), gradient.buffer, self._step_state)
        return [*calls, *gradient.refresh_calls]

    def _build_blocked_update(self, gradient: BlockedGradient, partition: Partition) -> list[KernelCall]:
        """Return calls that update each block right after computing its gradient, which is then still in cache."""
        blocks = list(gradient.iterate_blocks(partition))
        max_row_count = max((rows.stop - rows.start for rows in blocks), default=0)
        buffer = allocate_zeros(max_row_count, gradient.parameter.shape[1])
        calls: list[KernelCall] = []
        for rows in blocks:
            block_gradient = buffer[: rows.stop - rows.start]
            calls += gradient.build_calls(rows, block_gradient)
            calls += self._optimizer.build_step_calls(gradient.parameter, rows, block_gradient, self._step_state)
            calls += gradient.build_refresh_calls(rows)
        return calls
