"""Runs the solvers of an ensemble from the first epoch to the last: validation, progress reports and stopping."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from queue import Empty, PriorityQueue
from threading import Event
from typing import Protocol

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.partition import Partition
from neurond_models.engine.resources import REPORT_INTERVAL_SECONDS, TrainingResources
from neurond_models.engine.solvers.base import Solver
from neurond_models.engine.solvers.early_stopping import Checkpoint, EarlyStopping
from neurond_models.errors import DivergedError
from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool
from neurond_models.results import Epoch, Progress, StopReason

_MAX_CHECKPOINTS = 16
_MAX_HISTORY_LENGTH = 1000
_MAX_RATIO_TO_FIRST_EPOCH_LOSS = 1e4


class ValidationScorer(Protocol):
    """Scores the members on their validation rows."""

    def score_member(self, member_index: int) -> None:
        """Run one member on its validation rows. It is called for several members concurrently."""

    def compute_validation_loss(self) -> tuple[float, Array]:
        """Return the loss to report, and the error per row by which checkpoints are compared."""


@dataclass(frozen=True, kw_only=True)
class StoppingConfig:
    scorer: ValidationScorer | None = None
    # Training stops after this many consecutive checkpoints that are significantly worse than the best. 0 disables it.
    max_worse_checkpoints: int = 0
    deadline: float = math.inf  # a time.monotonic() value
    # Called when an epoch's loss reaches `SolverConfig.target_loss`. Returns the stop reason, or None to continue.
    confirm_target_loss: Callable[[], StopReason | None] = lambda: "converged"


@dataclass(frozen=True, kw_only=True)
class LoopResult:
    stop_reason: StopReason
    history: tuple[Epoch, ...]
    completed_epochs: int
    checkpoint: Checkpoint  # whose weights the layers hold


class TrainingLoop:
    """`loss_scale` converts the solvers' loss to the units that are reported."""

    def __init__(
        self, solvers: Sequence[Solver], stopping: StoppingConfig, resources: TrainingResources, loss_scale: float = 1
    ) -> None:
        self._solvers = solvers
        self._stopping = stopping
        self._resources = resources
        self._loss_scale = loss_scale
        self._epoch_count = solvers[0].config.epoch_count
        self._start_time = time.monotonic()
        self._stop_event = Event()
        self._validation_losses: dict[int, float] = {}
        self._early_stopping = None
        if stopping.scorer and stopping.max_worse_checkpoints:
            self._early_stopping = EarlyStopping(solvers, stopping.max_worse_checkpoints)

    @property
    def _epoch(self) -> int:
        return min(solver.epoch for solver in self._solvers)

    def run(self) -> LoopResult:
        """Train until a stopping condition holds, and leave the selected weights in the layers."""
        with AffinityThreadPool(self._resources.thread_count) as thread_pool:
            try:
                stop_reason = self._train(thread_pool)
            finally:
                self._stop_event.set()
        if self._early_stopping:
            checkpoint = self._early_stopping.restore_checkpoint()
        else:
            checkpoint = Checkpoint.from_solvers(self._solvers)
        if not all(np.isfinite(buffer).all() for solver in self._solvers for buffer in solver.get_state_buffers()):
            raise _build_divergence_error(self._epoch)
        return LoopResult(
            stop_reason=stop_reason, history=self._build_history(), completed_epochs=self._epoch, checkpoint=checkpoint
        )

    def check_final_loss(self, loss: float) -> None:
        """Raise DivergedError if the final weights have a huge loss. No epoch's loss includes the last step."""
        if not loss / self._loss_scale < _MAX_RATIO_TO_FIRST_EPOCH_LOSS * max(1, self._solvers[0].epoch_losses[0]):
            raise _build_divergence_error(self._epoch)

    def _train(self, thread_pool: Executor) -> StopReason:
        for checkpoint_epoch in self._get_checkpoint_epochs():
            stop_reason = None
            while self._epoch < checkpoint_epoch and not stop_reason:
                stop_reason = self._train_until_epoch(checkpoint_epoch, thread_pool)
            if self._stopping.scorer:
                self._validate(self._stopping.scorer, thread_pool)
            self._report_progress()
            if stop_reason:
                return stop_reason
            if self._early_stopping and self._early_stopping.should_stop:
                return "early_stopping"
        return "epochs"

    def _get_checkpoint_epochs(self) -> Sequence[int]:
        """Return the epochs after which to validate. They are spaced geometrically, as the loss changes ever slower."""
        if self._stopping.scorer is None:
            return [self._epoch_count]
        if self._epoch_count <= _MAX_CHECKPOINTS:
            return range(1, self._epoch_count + 1)
        return sorted({round(epoch) for epoch in np.geomspace(1, self._epoch_count, _MAX_CHECKPOINTS)})

    def _train_until_epoch(self, epoch: int, thread_pool: Executor) -> StopReason | None:
        pending_members: PriorityQueue[tuple[int, int]] = PriorityQueue()
        for member_index, solver in enumerate(self._solvers):
            pending_members.put((solver.step_count, member_index))
        # A runner is a thread that trains members. The remaining threads help the runners with their steps.
        active_runners = list(range(min(len(self._solvers), self._resources.thread_count)))
        futures = [
            thread_pool.submit(self._train_pending_members, pending_members, epoch, thread_pool, runner, active_runners)
            for runner in tuple(active_runners)
        ]
        while True:
            if time.monotonic() > self._stopping.deadline:
                self._stop_event.set()
            if not wait(futures, REPORT_INTERVAL_SECONDS).not_done:
                break
            self._report_progress()
        for future in futures:
            future.result()
        for solver in self._solvers:
            solver.apply_deferred_updates()
            if solver.diverged:
                raise _build_divergence_error(solver.epoch)

        # Only kinds with a single member have a target loss or a solver that can converge.
        if self._solvers[0].halted and (stop_reason := self._stopping.confirm_target_loss()):
            return stop_reason
        if self._solvers[0].converged:
            return "converged"
        if self._stop_event.is_set() and self._epoch < self._epoch_count:
            return "max_seconds"
        return None

    def _train_pending_members(
        self,
        pending_members: PriorityQueue[tuple[int, int]],
        epoch: int,
        thread_pool: Executor,
        runner: int,
        active_runners: list[int],
    ) -> None:
        """Train the member with the fewest steps for 1 slice, and repeat, so that all members advance together."""
        with contextlib.suppress(Empty):
            while True:
                _, member_index = pending_members.get_nowait()
                solver = self._solvers[member_index]
                runners = tuple(active_runners)  # a snapshot, because other runners remove themselves
                start, stop = Partition(runners.index(runner), len(runners)).get_range(self._resources.thread_count)
                solver.train_slice(epoch, self._stop_event, thread_pool, max_thread_count=stop - start)
                if solver.epoch < epoch and not solver.halted and not self._stop_event.is_set():
                    pending_members.put((solver.step_count, member_index))
        active_runners.remove(runner)

    def _validate(self, scorer: ValidationScorer, thread_pool: Executor) -> None:
        list(thread_pool.map(scorer.score_member, range(len(self._solvers))))
        loss, row_errors = scorer.compute_validation_loss()
        self._validation_losses.setdefault(self._epoch, loss)
        if self._early_stopping:
            self._early_stopping.record_checkpoint(row_errors)

    def _compute_mean_losses(self, epochs: Array | int) -> Array:
        """Return the training loss of each epoch (counted from 1), averaged over the members."""
        mean_losses: Array = np.mean([solver.epoch_losses[epochs - 1] for solver in self._solvers], 0)
        return self._loss_scale * mean_losses

    def _build_history(self) -> tuple[Epoch, ...]:
        """Return every validated epoch, and evenly spaced other epochs up to the maximum length."""
        sample_count = self._epoch
        if sample_count > _MAX_HISTORY_LENGTH:
            sample_count = _MAX_HISTORY_LENGTH - len(self._validation_losses)
        sampled_epochs = np.linspace(1, self._epoch, sample_count).round().astype(int).tolist()
        epochs = sorted({*sampled_epochs, *self._validation_losses} - {0})
        losses = self._compute_mean_losses(np.array(epochs, int)).tolist()
        return tuple(
            Epoch(epoch, loss, self._validation_losses.get(epoch)) for epoch, loss in zip(epochs, losses, strict=True)
        )

    def _report_progress(self) -> None:
        fractional_epochs = [solver.step_count / solver.steps_per_epoch for solver in self._solvers]
        processed_rows = sum(
            epochs * len(solver.member.row_indices)
            for epochs, solver in zip(fractional_epochs, self._solvers, strict=True)
        )
        fraction_done = sum(fractional_epochs) / len(fractional_epochs) / self._epoch_count
        now = time.monotonic()
        elapsed_seconds = now - self._start_time
        remaining_seconds = None
        if fraction_done:
            estimate = elapsed_seconds * (1 - fraction_done) / fraction_done
            remaining_seconds = max(0, min(estimate, self._stopping.deadline - now))
        epoch = self._epoch
        self._resources.report_progress(
            Progress(
                epoch=epoch,
                epochs=self._epoch_count,
                done=fraction_done,
                loss=float(self._compute_mean_losses(epoch)) if epoch else None,
                validation_loss=next(reversed(self._validation_losses.values()), None),
                rows_per_second=processed_rows / elapsed_seconds,
                seconds_left=remaining_seconds,
            )
        )


def _build_divergence_error(epoch: int) -> DivergedError:
    return DivergedError(f"training diverged at epoch {max(epoch, 1)}; try a lower learning_rate")
