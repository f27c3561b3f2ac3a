"""Early stopping: selects a checkpoint by its errors on the validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from neurond_models.data import Array
from neurond_models.engine.solvers.base import Solver


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    step_counts: list[int]  # per member

    @classmethod
    def from_solvers(cls, solvers: Sequence[Solver]) -> Checkpoint:
        return cls(min(solver.epoch for solver in solvers), [solver.step_count for solver in solvers])


class EarlyStopping:
    """Keeps a copy of the latest checkpoint whose error is within one paired standard error of the best."""

    def __init__(self, solvers: Sequence[Solver], max_worse_checkpoints: int) -> None:
        self._solvers = solvers
        self._buffers = [buffer for solver in solvers for buffer in solver.get_state_buffers()]
        self._max_worse_checkpoints = max_worse_checkpoints
        self._worse_count = 0
        self._best_row_errors: Array | None = None
        self._saved_buffers: list[Array] = []
        self._saved_checkpoint = Checkpoint.from_solvers(solvers)

    @property
    def should_stop(self) -> bool:
        return self._worse_count >= self._max_worse_checkpoints

    def record_checkpoint(self, row_errors: Array) -> None:
        """Compare the solvers' current state, which has these validation errors, with the best so far."""
        if self._best_row_errors is None or row_errors.mean() < self._best_row_errors.mean():
            self._best_row_errors = row_errors
        differences = row_errors - self._best_row_errors
        standard_error = differences.std() / math.sqrt(len(differences))
        if differences.mean() <= standard_error or not self._saved_buffers:
            self._saved_buffers = [buffer.copy() for buffer in self._buffers]
            self._saved_checkpoint = Checkpoint.from_solvers(self._solvers)
            self._worse_count = 0
        else:
            self._worse_count += 1

    def restore_checkpoint(self) -> Checkpoint:
        """Copy the selected checkpoint back into the solvers' buffers, and return it."""
        if self._worse_count:
            for buffer, saved_buffer in zip(self._buffers, self._saved_buffers, strict=True):
                buffer[...] = saved_buffer
        return self._saved_checkpoint
