"""The supervisor's handles to its trainer processes."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

import msgspec

from neurond_models.errors import TrainerDiedError
from neurond_server.logs import log_event
from neurond_server.settings import Settings, SettingsError
from neurond_server.system.child_process import ChildProcess
from neurond_server.system.cpu_affinity import CoreReservation
from neurond_server.trainer.launcher import start_trainer
from neurond_server.trainer.messages import (
    CancelCommand,
    LimitExceeded,
    PlanResult,
    ProgressReport,
    TaskFailure,
    TrainCommand,
    TrainerReply,
    TrainResult,
    TrialResult,
    WarmupCommand,
    WarmupResult,
)

# A trainer that does not acknowledge a cancellation within this time, for example while it compiles, is killed.
_CANCEL_TIMEOUT_SECONDS = 0.5


class Trainer:
    """One trainer process, which runs 1 task at a time."""

    def __init__(self, process: ChildProcess, should_warm_up: bool) -> None:
        self._process = process
        self._connected = asyncio.Event()
        self._results: asyncio.Queue[TrainerReply] = asyncio.Queue()
        self._on_progress: Callable[[bytes], None] | None = None
        self.pid = process.pid
        self.is_alive = True
        self.warmed_up = asyncio.Event()
        # Ends when the process has exited.
        self.monitor_task = asyncio.create_task(self._monitor_process(should_warm_up))

    async def run_task[R: TrainerReply](
        self, task: TrainCommand, reply_type: type[R], on_progress: Callable[[bytes], None] | None = None
    ) -> R:
        """Return the trainer's reply to `task`, or raise its error. Cancellation leaves the trainer idle or dead."""
        await self._connected.wait()
        self._on_progress = on_progress
        self._process.send(task)
        try:
            result = await self._results.get()
        except asyncio.CancelledError:
            await self._cancel_task()
            raise
        finally:
            self._on_progress = None
        if isinstance(result, TaskFailure):
            raise result.to_error()
        assert isinstance(result, reply_type)
        return result

    def kill(self) -> None:
        self.is_alive = False
        self._process.kill()

    async def _cancel_task(self) -> None:
        self._process.send(CancelCommand())
        try:
            await asyncio.wait_for(self._results.get(), _CANCEL_TIMEOUT_SECONDS)
        except TimeoutError:
            self.kill()

    async def _monitor_process(self, should_warm_up: bool) -> None:
        await self._process.connect()
        self._connected.set()
        if should_warm_up:
            self._process.send(WarmupCommand())
        else:
            self.warmed_up.set()
        while reply := await self._process.receive(
            WarmupResult | ProgressReport | TrainResult | PlanResult | TrialResult | TaskFailure | LimitExceeded
        ):
            self._handle_reply(reply)
            del reply  # It may hold a large version file, which must not stay in memory while the trainer is idle.
        await self._handle_exit()

    def _handle_reply(self, reply: TrainerReply) -> None:
        match reply:
            case WarmupResult():
                self.warmed_up.set()
            case ProgressReport(progress_bytes):
                if self._on_progress is not None:
                    self._on_progress(progress_bytes)
            case LimitExceeded():
                self.kill()
                self._results.put_nowait(reply)
            case _:
                self._results.put_nowait(reply)

    async def _handle_exit(self) -> None:
        is_unexpected = self.is_alive
        self.is_alive = False
        exit_description = await self._process.wait_for_exit()
        if is_unexpected:
            log_event("trainer died", logging.WARNING, trainer=self.pid, ending=exit_description)
        message = f"the job's trainer {exit_description}"
        if "SIGKILL" in exit_description:
            message += ", which the operating system also sends when it runs out of memory"
        self._results.put_nowait(TaskFailure.from_error(TrainerDiedError(message)))


class TrainerPool:
    """Starts with 1 trainer, and grows to `settings.trainers` when jobs overlap."""

    def __init__(self, settings: Settings, first_process: ChildProcess) -> None:
        self._settings = settings
        self._trainer_slots = asyncio.Semaphore(settings.trainers)
        self._idle_trainers = [Trainer(first_process, settings.warm)]
        self._busy_trainers: set[Trainer] = set()
        self._is_closed = False
        self._cpu_affinity = CoreReservation(settings.workers, self._get_live_pids)

    async def wait_for_warmup(self) -> None:
        """Wait until the first trainer has loaded its kernels."""
        trainer = self._get_trainers()[0]
        warmup_task = asyncio.create_task(trainer.warmed_up.wait())
        await asyncio.wait([warmup_task, trainer.monitor_task], return_when=asyncio.FIRST_COMPLETED)
        if not warmup_task.done():
            warmup_task.cancel()
            raise SettingsError("the trainer process exited during warm-up")

    @contextlib.asynccontextmanager
    async def acquire_trainer(self) -> AsyncIterator[Trainer]:
        """Wait for a free trainer, and reserve it for the duration of the context."""
        async with self._trainer_slots:
            self.replace_dead_trainers()
            trainer = self._idle_trainers.pop() if self._idle_trainers else self._start_trainer()
            self._busy_trainers.add(trainer)
            try:
                yield trainer
            finally:
                self._busy_trainers.remove(trainer)
                self._idle_trainers.append(trainer)
                self.replace_dead_trainers()

    def assign_threads(self, task: TrainCommand) -> TrainCommand:
        """Return a copy of `task` whose thread count is `settings.threads` divided among the busy trainers."""
        return msgspec.structs.replace(task, thread_count=max(1, self._settings.threads // len(self._busy_trainers)))

    def reserve_serving_cores(self) -> None:
        """Keep the trainers off the cores that predictions need, for a short time."""
        self._cpu_affinity.reserve_serving_cores()

    def replace_dead_trainers(self) -> None:
        if self._is_closed:
            return
        live_trainers = [trainer for trainer in self._idle_trainers if trainer.is_alive]
        new_trainers = [self._start_trainer() for _ in range(len(self._idle_trainers) - len(live_trainers))]
        # The last one is used first, and a new trainer is still starting.
        self._idle_trainers = new_trainers + live_trainers

    async def close(self) -> None:
        """Kill all trainers, and wait for them to exit."""
        self._is_closed = True
        trainers = self._get_trainers()
        for trainer in trainers:
            trainer.kill()
        await asyncio.gather(*(trainer.monitor_task for trainer in trainers))

    def _get_trainers(self) -> list[Trainer]:
        return [*self._idle_trainers, *self._busy_trainers]

    def _get_live_pids(self) -> list[int]:
        return [trainer.pid for trainer in self._get_trainers() if trainer.is_alive]

    def _start_trainer(self) -> Trainer:
        return Trainer(start_trainer(), self._settings.warm)
