"""Runs one job: writes its record, trains it in a trainer process, and publishes its version."""

import asyncio
import contextlib
import time
import weakref
from typing import Any

from msgspec import structs

from neurond.protocol.message_converter import to_message
from neurond.v1 import job_pb2, model_pb2
from neurond.v1.job_pb2 import Job
from neurond_models.errors import (
    AbortedError,
    DamagedVersionError,
    DivergedError,
    InvalidArgumentError,
    NotFoundError,
    TooLargeError,
)
from neurond_models.references import LIVE_ALIAS
from neurond_models.version_file import spec_from_json
from neurond_server import metrics
from neurond_server.jobs.active_job import ActiveJob
from neurond_server.jobs.promotion import PromotionContext
from neurond_server.jobs.search.coordinator import SearchCoordinator, check_search_request
from neurond_server.jobs.search.executors import select_executor
from neurond_server.jobs.trainer_pool import TrainerPool
from neurond_server.logs import convert_exception, log_event
from neurond_server.settings import MIB, Settings
from neurond_server.store.jobs import JobStore, get_timestamp
from neurond_server.store.models import ModelStore
from neurond_server.trainer.messages import PlanCommand, PlanResult, TrainCommand, TrainResult
from neurond_server.uploads.upload_directory import UploadDirectory


class JobRunner:
    def __init__(
        self,
        settings: Settings,
        model_store: ModelStore,
        job_store: JobStore,
        uploads: UploadDirectory,
        trainer_pool: TrainerPool,
    ) -> None:
        self._settings = settings
        self._model_store = model_store
        self._job_store = job_store
        self._uploads = uploads
        self._trainer_pool = trainer_pool
        self._update_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def run_job(self, active_job: ActiveJob, previous_record: bytes | None) -> None:
        """Run the job to its final state. `previous_record` is the stored record of a failed attempt, if any."""
        start_time = time.monotonic()
        try:
            await self._claim_job(active_job, previous_record)
            final_job = await self._train_and_publish(active_job)
        except asyncio.CancelledError:
            if active_job.stop_error is None:
                raise
            active_job.task.uncancel()
            final_job = active_job.build_failed_job(active_job.stop_error)
        except Exception as error:
            final_job = active_job.build_failed_job(convert_exception(error))
        active_job.disable_interruption()
        await self._finish_job(active_job, final_job)
        _report_job_end(final_job, round(time.monotonic() - start_time, 3))

    async def save_record(self, active_job: ActiveJob) -> None:
        """Write the job's record if it is out of date. After a store failure it stays marked as out of date."""
        async with active_job.record_lock:
            if active_job.has_record and active_job.has_unsaved_changes:
                # Cleared before the write, so that a change during the write is not lost.
                active_job.has_unsaved_changes = False
                if not await self._try_write_record(active_job.copy_job(), active_job.fingerprint):
                    active_job.has_unsaved_changes = True

    async def _claim_job(self, active_job: ActiveJob, previous_record: bytes | None) -> None:
        """Write the first record, which reserves the job ID for this server."""
        job = active_job.copy_job()
        try:
            is_claimed = await asyncio.to_thread(
                self._job_store.claim_job, job, active_job.fingerprint, previous_record
            )
        except OSError:
            # A failed write to S3 may still have been applied, and that record must not stay queued.
            active_job.has_record = self._settings.uses_s3
            raise
        if not is_claimed:
            raise AbortedError(f"another server has just claimed request_id {job.id!r}; retry to join its job")
        active_job.has_record = True
        active_job.notify_change()

    async def _train_and_publish(self, active_job: ActiveJob) -> Job:
        active_job.enable_interruption()
        async with self._get_update_lock(active_job):
            if active_job.request.HasField("search"):
                promotion, result = await self._run_search(active_job)
            else:
                promotion, result = await self._run_training(active_job)
            active_job.disable_interruption()
            async with active_job.record_lock:
                # From here the record names the version, and a progress update must not overwrite it.
                active_job.has_unsaved_changes = False
                job = active_job.copy_job()
                return await asyncio.to_thread(self._publish_version, job, active_job.fingerprint, promotion, result)

    def _get_update_lock(self, active_job: ActiveJob) -> contextlib.AbstractAsyncContextManager[Any]:
        """Return the lock that serializes a model's updates, so that each continues from the previous one."""
        if not active_job.request.parent:
            return contextlib.nullcontext()
        return self._update_locks.setdefault(active_job.job.name, asyncio.Lock())

    async def _run_training(self, active_job: ActiveJob) -> tuple[PromotionContext, TrainResult]:
        pool = self._trainer_pool
        async with pool.acquire_trainer() as trainer:
            active_job.mark_running()
            promotion, task = await asyncio.to_thread(self._prepare_task, active_job)
            return promotion, await trainer.run_task(pool.assign_threads(task), TrainResult, active_job.update_progress)

    async def _run_search(self, active_job: ActiveJob) -> tuple[PromotionContext, TrainResult]:
        """Plan the search, run its trials, and train the selected ones. Other jobs can use a trainer between steps."""
        check_search_request(active_job.request)
        pool = self._trainer_pool
        async with pool.acquire_trainer() as trainer:
            active_job.mark_running()
            start_time = time.monotonic()
            promotion, task = await asyncio.to_thread(self._prepare_task, active_job)
            plan = await trainer.run_task(PlanCommand(**structs.asdict(task)), PlanResult)

        search = SearchCoordinator(active_job, spec_from_json(plan.default_spec), start_time)
        await search.run_trials(await select_executor(self._settings, pool, task))

        async def train_selection(*, allow_mixture: bool) -> TrainResult:
            async with pool.acquire_trainer() as trainer:
                task.overrides = await search.select_final_overrides(allow_mixture=allow_mixture)
                return await trainer.run_task(pool.assign_threads(task), TrainResult, search.report_final_progress)

        # If the mixture fails, fall back to the options of the best trial, which are known to work.
        with contextlib.suppress(TooLargeError, DivergedError):
            return promotion, await train_selection(allow_mixture=True)
        return promotion, await train_selection(allow_mixture=False)

    def _prepare_task(self, active_job: ActiveJob) -> tuple[PromotionContext, TrainCommand]:
        """Read all that the trainer needs from the store. This blocks."""
        promotion = PromotionContext.from_request(active_job.request, self._model_store)
        task = TrainCommand(
            request_path=str(active_job.request_path),
            upload_directory=str(self._uploads.path),
            memory_bytes=self._settings.job_memory_mib * MIB,
        )
        if promotion.parent is not None:
            name, number = promotion.parent
            # The sample is read first. If the version is deleted meanwhile, the next read raises NotFoundError.
            task.parent_replay_file = self._model_store.read_replay_bytes(name, number)
            task.parent_file = self._model_store.read_version_bytes(name, number)
            task.parent_reference = f"{name}:{number}"
        if promotion.comparison_version is not None:
            name, number = promotion.comparison_version
            task.live_version_file = self._model_store.read_version_bytes(name, number)
        if promotion.initial_live_number is not None:
            task.live_version_reference = f"{promotion.model_name}:{promotion.initial_live_number}"
            task.live_version_summary = self._read_summary(promotion.model_name, promotion.initial_live_number)
        return promotion, task

    def _read_summary(self, name: str, number: int) -> bytes | None:
        """Return a version's serialized summary, or None if it is unreadable: training must be able to replace it."""
        try:
            summary = self._model_store.read_version_summary(name, number)
            return to_message(summary, model_pb2.Summary).SerializeToString()
        except DamagedVersionError, InvalidArgumentError, NotFoundError:
            return None

    def _publish_version(self, job: Job, fingerprint: str, promotion: PromotionContext, result: TrainResult) -> Job:
        """Store the version, and return `job` in the succeeded state. This blocks."""

        def record_version_number(number: int) -> None:
            job.model.name = job.name
            job.model.version = number
            if not self._job_store.save_job(job, fingerprint):
                raise AbortedError(f"another server has taken over request_id {job.id!r}; retry to join its job")

        if result.comparison is not None:
            job.comparison.ParseFromString(result.comparison)
            job.comparison.live_version = promotion.initial_live_number or 0
        _, is_promoted = self._model_store.publish_version(
            job.name,
            result.version_file,
            lambda live_number: promotion.should_promote(
                job, live_number, may_have_forgotten=result.may_have_forgotten
            ),
            record_version_number,
            result.replay_file,
        )
        job.state = job_pb2.JOB_STATE_SUCCEEDED
        job.promoted = is_promoted
        if is_promoted:
            job.model.aliases.append(LIVE_ALIAS)
        job.model.summary.ParseFromString(result.summary)
        return job

    async def _finish_job(self, active_job: ActiveJob, final_job: Job) -> None:
        """Write the final record before notifying callers, so that they can then read it from any other server."""
        final_job.finished = get_timestamp()
        async with active_job.record_lock:
            is_saved = True
            if active_job.has_record:
                is_saved = await self._try_write_record(final_job, active_job.fingerprint)
            active_job.job = final_job
            active_job.notify_change()
            active_job.has_unsaved_changes = not is_saved

    async def _try_write_record(self, job: Job, fingerprint: str) -> bool:
        """Return False if the store failed."""
        try:
            await asyncio.to_thread(self._job_store.save_job, job, fingerprint)
        except OSError:
            return False
        return True


def _report_job_end(job: Job, seconds: float) -> None:
    state = job_pb2.JobState.Name(job.state).removeprefix("JOB_STATE_").lower()
    metrics.recorder.record_job(state, seconds)
    outcome = {"reason": job.failure.reason} if job.HasField("failure") else {"version": job.model.version}
    log_event("job ended", job=job.id, model=job.name, state=state, seconds=seconds, **outcome)
