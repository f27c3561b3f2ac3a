"""The solver interface, and its inputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from threading import Event

import numpy as np

from neurond_models import limits
from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer, collect_parameters, count_buffer_floats
from neurond_models.engine.objective import Objective, ScaledMatrix
from neurond_models.engine.resources import TrainingResources

# A column's encoder, and its entries in the summary and in the version file.
_BYTES_PER_FEATURE = 512
# The members' float32 outputs, their sum, and a copy.
_BYTES_PER_EVALUATED_OUTPUT = 12
_BYTES_PER_PARAMETER = 64  # the value, its average, 2 moments, a checkpoint of each, and the version file


@dataclass(frozen=True, kw_only=True)
class SolverConfig:
    """The settings that all members of an ensemble share."""

    inputs: ScaledMatrix
    objective: Objective
    batch_size: int
    epoch_count: int
    target_loss: float = -math.inf  # the solver halts after an epoch whose mean loss is at most this


@dataclass(frozen=True, kw_only=True)
class Member:
    """One network of an ensemble, with its training rows."""

    layers: Sequence[AnyLayer]
    row_indices: Array
    seed: int
    previous_step_count: int = 0  # of the runs that an update continues


class Solver(ABC):
    """Trains one member, in place."""

    steps_per_epoch: int
    converged = False  # no step can reduce the loss any further

    def __init__(self, member: Member, config: SolverConfig) -> None:
        self.member = member
        self.config = config
        self.batch_size = min(config.batch_size, len(member.row_indices))
        self.epoch_losses = np.zeros(config.epoch_count)

    @property
    @abstractmethod
    def step_count(self) -> int:
        """The number of completed steps in this run."""

    @property
    @abstractmethod
    def epoch(self) -> int:
        """The number of completed epochs."""

    @property
    @abstractmethod
    def halted(self) -> bool:
        """Whether the last epoch reached `target_loss`, converged or diverged."""

    @property
    @abstractmethod
    def diverged(self) -> bool: ...

    @abstractmethod
    def get_state_buffers(self) -> list[Array]:
        """Return every array that training changes and that a checkpoint must therefore copy."""

    def apply_deferred_updates(self) -> None:  # noqa: B027
        """Bring the state buffers up to date in the middle of an epoch. At the end of an epoch they always are."""

    @abstractmethod
    def train_slice(
        self, max_epoch: int, stop_event: Event, thread_pool: Executor | None = None, max_thread_count: int = 1
    ) -> None:
        """Train for a short time, and at most until `max_epoch` epochs are complete or the solver halts.

        `max_thread_count` includes the calling thread, and `thread_pool` provides the others.
        """


def check_network_size(
    members: Sequence[Sequence[AnyLayer]],
    feature_count: int,
    batch_size: int,
    resources: TrainingResources,
    evaluation_shape: tuple[int, int] = (0, 0),
) -> None:
    """Raise TooLargeError, before anything is allocated, if training these members would exceed a limit.

    `evaluation_shape` is the row count and the output count of the predictions that the metrics are computed from.
    """
    parameter_count = sum(parameter.size for layers in members for parameter in collect_parameters(layers))
    limits.check_limit(parameter_count, limits.MAX_PARAMETERS, "parameters in the network")
    floats_per_row = feature_count + max(map(count_buffer_floats, members)) + 128
    buffer_bytes = 12 * floats_per_row * batch_size * len(members)  # values, gradients and derivatives
    row_count, output_count = evaluation_shape
    evaluation_bytes = row_count * output_count * _BYTES_PER_EVALUATED_OUTPUT
    description = f"{parameter_count:,} parameters at batch_size={batch_size}"
    if evaluation_bytes:
        description += f", and {output_count:,} outputs for each of {row_count:,} evaluation rows,"
    network_bytes = parameter_count * _BYTES_PER_PARAMETER + feature_count * _BYTES_PER_FEATURE
    resources.check_memory(network_bytes + buffer_bytes + evaluation_bytes, description)
