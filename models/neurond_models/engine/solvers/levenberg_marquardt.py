"""Levenberg-Marquardt (Hagan and Menhaj, 1994), for dense layers and squared error.

An epoch is one step  Δw = -(JᵀJ + μI)⁻¹ Jᵀr,  where the Jacobian J and the residuals r cover all rows and outputs. A
step that does not reduce the loss is retried with a larger damping μ, which makes it closer to gradient descent.
"""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from threading import Event

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, collect_parameters
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.optimizers import LevenbergMarquardt
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, Solver, SolverConfig
from neurond_models.errors import TooLargeError
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.linalg import solve_positive_definite
from neurond_models.kernels.ops.least_squares import compute_jacobian
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.ops.step_state import STEP_STATE_DTYPE
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.tape import Tape

MAX_PARAMETERS = 2000
INITIAL_DAMPING = 0.001
DAMPING_DECREASE = 1 / 3
DAMPING_INCREASE = 4
_MIN_DAMPING = 1e-12
_MAX_DAMPING = 1e6
# JᵀJ is symmetric, so it is computed in bands of this many rows, each starting at the diagonal.
_BAND_ROWS = 192


class LevenbergMarquardtSolver(Solver):
    """Processes the rows in batches, so that memory does not grow with the row count."""

    steps_per_epoch = 1

    def __init__(
        self, member: Member, config: SolverConfig, optimizer: LevenbergMarquardt, resources: TrainingResources
    ) -> None:
        super().__init__(member, config)
        self._parameters = collect_parameters(member.layers)
        self._parameter_count = sum(parameter.size for parameter in self._parameters)
        _check_size(self._parameter_count, self.batch_size, resources)
        self._learning_rate = optimizer.learning_rate
        self._damping = INITIAL_DAMPING
        self._epoch = 0
        self._halted = False
        self._batch_indices = np.zeros(self.batch_size, np.int32)
        self._row_losses = allocate_zeros(self.batch_size, LANES)
        self._jacobian = allocate_zeros(self.batch_size, self._parameter_count + LANES)[:, : self._parameter_count]
        self._batch_hessian = allocate_zeros(self._parameter_count, self._parameter_count)

        step_state = np.zeros((), STEP_STATE_DTYPE)
        step_state["gradient_scale"] = 1  # the only field that the loss reads
        graph = GraphBuilder(self.batch_size, "training", step_state)
        x = graph.allocate_tensor(config.inputs.values.shape[1])
        config.inputs.build_read(graph, self._batch_indices, x.values)
        y = graph.build_forward(member.layers, x)
        config.objective.build_loss(graph, self._batch_indices, y, self._row_losses)
        graph.build_backward()
        self._output_gradients = y.get_gradients()

        self._refresh_tape = Tape([graph.refresh_calls])
        self._forward_tape = Tape([[call.for_rows(0, self.batch_size) for call in graph.forward_calls]])
        jacobian_calls = graph.backward_calls + self._build_jacobian_calls(graph)
        band_calls = self._build_band_calls()
        thread_count = min(resources.thread_count, len(band_calls))
        self._hessian_tape = Tape(
            [[call.for_rows(0, self.batch_size) for call in jacobian_calls]],
            [band_calls[thread_index::thread_count] for thread_index in range(thread_count)],
        )

    @property
    def step_count(self) -> int:
        return self._epoch

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def halted(self) -> bool:
        return self._halted

    @property
    def diverged(self) -> bool:
        return self._epoch > 0 and not math.isfinite(self.epoch_losses[self._epoch - 1])

    def get_state_buffers(self) -> list[Array]:
        return [parameter.value for parameter in self._parameters]

    def train_slice(
        self, max_epoch: int, stop_event: Event, thread_pool: Executor | None = None, max_thread_count: int = 1
    ) -> None:
        self._halted = False
        system, loss = self._build_normal_equations(stop_event, thread_pool)
        loss = self._take_step(system, loss, stop_event)
        if stop_event.is_set():
            return
        self.epoch_losses[self._epoch] = loss
        self._epoch += 1
        self.converged = self._damping > _MAX_DAMPING
        self._halted = self.diverged or self.converged or loss <= self.config.target_loss

    def _build_jacobian_calls(self, graph: GraphBuilder) -> list[KernelCall]:
        calls = []
        offset = 0
        for node in graph.nodes:
            if isinstance(node.layer, Dense):
                columns = self._jacobian[:, offset:]
                calls.append(compute_jacobian(node.input.values_with_bias, node.output.get_gradients(), columns))
                offset += node.layer.weights.size
        return calls

    def _build_band_calls(self) -> list[KernelCall]:
        calls = []
        for start in range(0, self._parameter_count, _BAND_ROWS):
            band = slice(start, start + _BAND_ROWS)
            calls.append(matmul(self._jacobian.T[band], self._jacobian[:, start:], self._batch_hessian[band, start:]))
        return calls

    def _iterate_forward_passes(self, stop_event: Event) -> Iterator[tuple[Array, float]]:
        """Run the forward pass on each batch, and yield its row indices and its contribution to the mean loss."""
        all_indices = self.member.row_indices
        for start in range(0, len(all_indices), self.batch_size):
            if stop_event.is_set():
                return
            row_indices = all_indices[start : start + self.batch_size]
            self._batch_indices[: len(row_indices)] = row_indices
            self._batch_indices[len(row_indices) :] = ~row_indices[0]  # a negative index has zero weight
            self._row_losses[...] = 0
            self._forward_tape.execute_stages()
            yield row_indices, float(self._row_losses.sum(dtype=np.float64)) / len(all_indices)

    def _build_normal_equations(self, stop_event: Event, thread_pool: Executor | None) -> tuple[Array, float]:
        """Return JᵀJ with Jᵀr as its last column, as means over the rows, and the current loss."""
        system = np.zeros((self._parameter_count, self._parameter_count + 1))
        loss = 0.0
        row_weights = self.config.objective.row_weights
        self._refresh_tape.execute_stages()
        for row_indices, batch_loss in self._iterate_forward_passes(stop_event):
            loss += batch_loss
            row_count = len(row_indices)
            root_weights = np.ones(row_count) if row_weights is None else np.sqrt(row_weights[row_indices])
            residuals = self._output_gradients[:row_count] / root_weights[:, None]
            for output_index in range(residuals.shape[1]):
                # Backpropagating a one-hot gradient gives the Jacobian of that output.
                self._output_gradients[...] = 0
                self._output_gradients[:row_count, output_index] = root_weights
                with self._hessian_tape.start_workers(thread_pool):
                    self._hessian_tape.execute_stages()
                system[:, :-1] += self._batch_hessian
                system[:, -1] += np.einsum("r,rp->p", residuals[:, output_index], self._jacobian[:row_count])
        return system / len(self.member.row_indices), loss

    def _take_step(self, system: Array, loss: float, stop_event: Event) -> float:
        """Apply a step that reduces the loss, if there is one, and return the resulting loss."""
        initial_values = np.concatenate([parameter.value.ravel() for parameter in self._parameters])
        diagonal = np.diag_indices(self._parameter_count)
        while self._damping <= _MAX_DAMPING and not stop_event.is_set():
            damped_system = system.copy()
            damped_system[diagonal] += self._damping
            step = solve_positive_definite(damped_system)
            if step is not None:
                self._set_parameters(initial_values - self._learning_rate * step)
                new_loss = sum(batch_loss for _, batch_loss in self._iterate_forward_passes(stop_event))
                if new_loss < loss and not stop_event.is_set():
                    self._damping = max(_MIN_DAMPING, self._damping * DAMPING_DECREASE)
                    return new_loss
            self._damping *= DAMPING_INCREASE
        self._set_parameters(initial_values)
        return loss

    def _set_parameters(self, flat_values: Array) -> None:
        offset = 0
        for parameter in self._parameters:
            parameter.value[...] = flat_values[offset : offset + parameter.size].reshape(parameter.shape)
            offset += parameter.size


def _check_size(parameter_count: int, batch_size: int, resources: TrainingResources) -> None:
    if parameter_count > MAX_PARAMETERS:
        raise TooLargeError(
            f'the network is too large for optimizer="lm": it has {parameter_count:,} parameters, and the limit is '
            f"{MAX_PARAMETERS:,}, because the time per step is cubic in the parameter count; "
            'use fewer hidden units, or optimizer="rprop"'
        )
    required_bytes = parameter_count * (36 * parameter_count + 12 * batch_size)
    resources.check_memory(required_bytes, f'{parameter_count:,} parameters with optimizer="lm"')
