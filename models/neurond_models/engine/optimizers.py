"""Optimizers: the hyperparameters of each, and the kernel call that applies one step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from neurond_models.data import Array
from neurond_models.engine.parameters import Parameter, SparseGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.ops import optimizers, sparse_rows
from neurond_models.specs import Schedule


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    learning_rate: float
    weight_decay: float = 0  # decoupled, and multiplied by the learning rate
    schedule: Schedule = "constant"
    sum_over_batch: bool = False  # a step uses the sum of the rows' gradients instead of their mean
    average_weights: bool = False  # maintain `Parameter.average`

    @property
    def moment_count(self) -> int:
        """The number of state buffers per parameter."""
        return 0

    def has_same_state(self, other: OptimizerConfig) -> bool:
        """Return whether this optimizer can continue from the moments of `other`."""
        return type(self) is type(other) and self.moment_count == other.moment_count


@dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt(OptimizerConfig):
    """Selects `solvers.levenberg_marquardt`, which uses only `learning_rate`."""


@dataclass(frozen=True, kw_only=True)
class FirstOrderOptimizer(OptimizerConfig, ABC):
    """An optimizer that updates each weight from that weight's own gradient."""

    @property
    def betas(self) -> tuple[float, float]:
        """The decay rates of the first and the second moment, for their bias corrections."""
        return 0, 0

    @property
    def moment_decays(self) -> tuple[float, float]:
        """The factors by which a step multiplies the first and the second moment if the gradient is 0."""
        return self.betas

    def build_step_calls(
        self, parameter: Parameter, rows: slice, gradient: Array, step_state: Array
    ) -> list[KernelCall]:
        """Return the calls that update `parameter.value[rows]`. `gradient` has only those rows."""
        step_call = self._bind_step(self._get_step_arguments(parameter, rows, gradient, step_state))
        return [step_call.for_rows(0, len(gradient)), *self._build_average_calls(parameter, rows, step_state)]

    def build_sparse_step_call(self, gradient: SparseGradient, step_state: Array) -> KernelCall:
        """Return the call that updates the selected rows. It does not update their average."""
        step = self._get_step_arguments(gradient.parameter, slice(None), gradient.buffer, step_state)
        moments = [gradient.view_as_rows(moment) for moment in step.moments]
        step = replace(step, value=gradient.view_as_rows(step.value), moments=moments)
        return self._bind_sparse_step(gradient, step)

    def get_learning_rate(self, parameter: Parameter) -> float:
        return float(self.learning_rate * parameter.learning_rate_factor)

    def get_step_decay(self, parameter: Parameter) -> float:
        """Return the fraction by which a step shrinks `parameter`, before the schedule is applied."""
        return float(self.learning_rate * self.weight_decay * parameter.weight_decay_factor)

    def get_state_buffers(self, parameter: Parameter) -> list[Array]:
        """Return every buffer of `parameter` that a step changes."""
        buffers = [parameter.value, parameter.get_moments(self.moment_count)]
        if self.average_weights:
            buffers.append(parameter.average)
        return buffers

    def _get_step_arguments(
        self, parameter: Parameter, rows: slice, gradient: Array, step_state: Array
    ) -> _StepArguments:
        return _StepArguments(
            gradient=gradient,
            value=parameter.value[rows],
            moments=list(parameter.get_moments(self.moment_count)[:, rows]),
            step_state=step_state,
            learning_rate=self.get_learning_rate(parameter),
            weight_decay=self.get_step_decay(parameter),
        )

    def _build_average_calls(self, parameter: Parameter, rows: slice, step_state: Array) -> list[KernelCall]:
        if not self.average_weights:
            return []
        value = parameter.value[rows]
        return [optimizers.update_weight_average(value, parameter.average[rows], step_state).for_rows(0, len(value))]

    @abstractmethod
    def _bind_step(self, step: _StepArguments) -> KernelCall: ...

    def _bind_sparse_step(self, gradient: SparseGradient, step: _StepArguments) -> KernelCall:
        raise NotImplementedError(f"{type(self).__name__} does not support sparse parameters")


@dataclass(frozen=True, kw_only=True)
class _StepArguments:
    gradient: Array
    value: Array
    moments: list[Array]
    step_state: Array
    learning_rate: float
    weight_decay: float


@dataclass(frozen=True, kw_only=True)
class SGD(FirstOrderOptimizer):
    """Stochastic gradient descent: v = momentum * v + g, then w -= learning_rate * v."""

    momentum: float = 0

    @property
    def moment_count(self) -> int:
        return 1 if self.momentum else 0

    @property
    def moment_decays(self) -> tuple[float, float]:
        return self.momentum, 1

    def _bind_step(self, step: _StepArguments) -> KernelCall:
        return optimizers.apply_sgd(*self._get_kernel_arguments(step))

    def _bind_sparse_step(self, gradient: SparseGradient, step: _StepArguments) -> KernelCall:
        return sparse_rows.apply_sparse_sgd(
            gradient.row_indices, gradient.slot_count, *self._get_kernel_arguments(step)
        )

    def _get_kernel_arguments(self, step: _StepArguments) -> tuple[Array, Array, Array, Array, float, float, float]:
        # Without momentum the kernel does not access the velocity, so any array of the right type will do.
        velocity = step.moments[0] if self.momentum else step.gradient
        momentum = float(self.momentum)
        return step.gradient, step.value, velocity, step.step_state, momentum, step.learning_rate, step.weight_decay


@dataclass(frozen=True, kw_only=True)
class Adam(FirstOrderOptimizer):
    """Adam (Kingma and Ba, 2015). With `weight_decay` it is AdamW."""

    beta1: float
    beta2: float

    @property
    def moment_count(self) -> int:
        return 2

    @property
    def betas(self) -> tuple[float, float]:
        return self.beta1, self.beta2

    def _bind_step(self, step: _StepArguments) -> KernelCall:
        return optimizers.apply_adam(*self._get_kernel_arguments(step))

    def _bind_sparse_step(self, gradient: SparseGradient, step: _StepArguments) -> KernelCall:
        return sparse_rows.apply_sparse_adam(
            gradient.row_indices, gradient.slot_count, gradient.step_factors, *self._get_kernel_arguments(step)
        )

    def _get_kernel_arguments(self, step: _StepArguments) -> tuple[Array, Array, Array, Array, Array, float, float]:
        mean, variance = step.moments
        return step.gradient, step.value, mean, variance, step.step_state, step.learning_rate, step.weight_decay


@dataclass(frozen=True, kw_only=True)
class Rprop(FirstOrderOptimizer):
    """Resilient backpropagation: one step per epoch, from the sign of the epoch's total gradient."""

    @property
    def moment_count(self) -> int:
        return 2

    def _get_step_arguments(
        self, parameter: Parameter, rows: slice, gradient: Array, step_state: Array
    ) -> _StepArguments:
        step = super()._get_step_arguments(parameter, rows, gradient, step_state)
        return replace(step, moments=[*step.moments, parameter.epoch_gradient[rows]])

    def _bind_step(self, step: _StepArguments) -> KernelCall:
        previous_signs, step_sizes, epoch_gradient = step.moments
        return optimizers.apply_rprop(
            step.gradient, step.value, epoch_gradient, previous_signs, step_sizes, step.step_state, step.learning_rate
        )
