"""The job queue of one server: admission, deduplication of retries, cancellation and shutdown."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import timedelta
from typing import NamedTuple

from neurond.protocol.status import decode_failure
from neurond.v1 import job_pb2
from neurond.v1.job_pb2 import Job
from neurond.v1.service_pb2 import TrainRequest
from neurond_models import errors
from neurond_server import metrics
from neurond_server.jobs.active_job import ActiveJob
from neurond_server.jobs.fingerprint import Fingerprint, compute_upload_fingerprint
from neurond_server.jobs.job_reader import JobPage, JobReader
from neurond_server.jobs.job_runner import JobRunner
from neurond_server.jobs.train_request import (
    SerializedRequest,
    check_reconnect_seconds,
    serialize_request,
    validate_request,
)
from neurond_server.jobs.trainer_pool import TrainerPool
from neurond_server.settings import Settings
from neurond_server.store.jobs import JobListEntry, JobRecord, copy_without_summary, has_ended
from neurond_server.store.models import ModelStore
from neurond_server.uploads.upload_directory import UploadDirectory, get_dataset_ids

_REQUEST_FILE_NAME = "request"


class Submission(NamedTuple):
    # Without its inline rows.
    request: TrainRequest
    job: ActiveJob | JobRecord


class JobQueue:
    """Runs jobs. It is also a `JobSource`, which reads its own jobs from memory and all others through `reader`."""

    def __init__(
        self,
        settings: Settings,
        reader: JobReader,
        model_store: ModelStore,
        uploads: UploadDirectory,
        trainer_pool: TrainerPool,
    ) -> None:
        self._settings = settings
        self._reader = reader
        self._job_store = reader.job_store
        self._uploads = uploads
        self.trainer_pool = trainer_pool
        self._runner = JobRunner(settings, model_store, self._job_store, uploads, trainer_pool)
        # By ID, the jobs that have not ended, and those whose final record has not been written yet.
        self._active_jobs: dict[str, ActiveJob] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    async def submit_job(self, request: TrainRequest) -> Submission:
        """Start or join the job of `request`. Pass the result to `wait_for_submission` without awaiting in between."""
        # The request is stored as a single-use upload, so it is renewed and deleted as the job's other uploads are.
        dataset_ids = get_dataset_ids(request)
        try:
            validate_request(request)
            directory = self._uploads.create_upload(is_single_use=True)
            dataset_ids.add(directory.name)
            serialized = await asyncio.to_thread(serialize_request, request, directory / _REQUEST_FILE_NAME)
            return Submission(serialized.options, await self._find_or_start_job(serialized))
        finally:
            self._release_uploads(dataset_ids)

    async def wait_for_submission(self, submission: Submission) -> Job:
        """Return the finished job, or raise its error. With `request.background`, return it once it has a record."""
        request, submitted = submission
        if not isinstance(submitted, JobRecord):
            job = await self._wait_for_job(submitted, request)
            if request.background and submitted.has_record:
                return job  # Even if it has already failed: the caller reads that from the job.
        elif request.background:
            job = await self.get_job(submitted.job.id)
        else:
            job = await _wait_for_final_state(self.watch_job(submitted.job.id))
        if job.HasField("failure"):
            raise decode_failure(job.failure)
        return job

    async def cancel_job(self, job_id: str, *, if_abandoned: bool = False) -> Job:
        """Return the job in its final state. With `if_abandoned`, do not wait, and keep a job that a caller awaits."""
        if active_job := self._active_jobs.get(job_id):
            if if_abandoned:
                active_job.set_reconnect_seconds(0)
                return active_job.copy_job()
            active_job.request_stop(errors.CancelledError("the job was cancelled"))
            return await _wait_for_final_state(active_job.watch_changes())
        job = await self._reader.get_job(job_id)
        if not has_ended(job):
            raise errors.FailedPreconditionError(f"job {job_id} runs on another server; send CancelJob to that server")
        return job

    async def get_job(self, job_id: str) -> Job:
        if active_job := self._active_jobs.get(job_id):
            return active_job.copy_job()
        return await self._reader.get_job(job_id)

    async def list_jobs(self, model_name: str | None, start_after: JobListEntry | None, page_size: int) -> JobPage:
        page = await self._reader.list_jobs(model_name, start_after, page_size)
        for index, job in enumerate(page.jobs):
            if active_job := self._active_jobs.get(job.id):
                page.jobs[index] = copy_without_summary(active_job.job)
        return page

    async def watch_job(self, job_id: str) -> AsyncIterator[Job]:
        if job_id not in self._active_jobs:
            async for job in self._reader.watch_job(job_id):
                if job_id in self._active_jobs:  # A retry has restarted the job on this server.
                    break
                yield job
            else:
                return
        async for job in self._active_jobs[job_id].watch_changes():
            yield job

    async def rejoin_job(self, job_id: str, reconnect_seconds: int) -> AsyncGenerator[Job]:
        """Yield the states of a job as `watch_job` does, but as a waiting caller."""
        check_reconnect_seconds(reconnect_seconds)
        if active_job := self._active_jobs.get(job_id):
            with active_job.register_waiting_caller(reconnect_seconds):
                async for job in active_job.watch_changes():
                    yield job
            return
        job = await self._reader.get_job(job_id)
        if not has_ended(job):
            raise errors.UnavailableError(f"job {job_id} runs on another server; send WatchJob to that server")
        yield job

    async def stop(self, timeout_seconds: float) -> None:
        """Reject new jobs, interrupt those that do not end within `timeout_seconds`, and stop the trainers."""
        self._is_stopping = True
        if self._tasks and timeout_seconds > 0:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)
        for active_job in self._active_jobs.values():
            active_job.request_stop(errors.JobInterruptedError("interrupted: the server stopped before the job ended"))
        await asyncio.gather(self.trainer_pool.close(), *self._tasks)

    def get_dataset_ids_in_use(self) -> set[str]:
        """Return the IDs of the uploads that the queued and running jobs read."""
        dataset_ids = set()
        for active_job in self._get_unfinished_jobs():
            dataset_ids |= _get_job_dataset_ids(active_job)
        return dataset_ids

    def record_job_metrics(self) -> None:
        states = [active_job.job.state for active_job in self._get_unfinished_jobs()]
        metrics.recorder.set_job_counts(states.count(job_pb2.JOB_STATE_QUEUED), states.count(job_pb2.JOB_STATE_RUNNING))

    async def save_records(self) -> None:
        """Write the job records that are out of date."""
        for active_job in list(self._active_jobs.values()):
            await self._runner.save_record(active_job)
            self._remove_if_saved(active_job)

    async def delete_old_records(self, max_age: timedelta) -> None:
        await asyncio.to_thread(self._job_store.delete_expired_records, max_age)

    async def _find_or_start_job(self, serialized: SerializedRequest) -> ActiveJob | JobRecord:
        """Return the job of an earlier request with the same `request_id`, unless it failed, or else a new job."""
        request = serialized.options
        job_id = request.request_id or secrets.token_hex(8)
        fingerprint = None
        while True:
            record = await asyncio.to_thread(self._job_store.read_record, job_id) if request.request_id else None
            active_job = self._active_jobs.get(job_id)
            existing_job = active_job or record
            original = Fingerprint.decode(existing_job.fingerprint) if existing_job else None
            if fingerprint is None:
                fingerprint = await self._compute_fingerprint(serialized, original)
                if fingerprint.upload_digest:
                    continue  # Another call may have started the job while the uploads were hashed.
            if original and not fingerprint.matches(original):
                raise errors.AlreadyExistsError(f"request_id {job_id!r} was already used for a different request")
            if active_job and active_job.stop_error and not has_ended(active_job.job):
                await asyncio.wait([active_job.task])  # It is stopping, and its final state decides what to do.
            elif existing_job and not existing_job.job.HasField("failure"):
                return existing_job
            else:
                new_job = ActiveJob(job_id, serialized, fingerprint.encode())
                self._start_job(new_job, record.content if record else None)
                return new_job

    async def _compute_fingerprint(self, request: SerializedRequest, original: Fingerprint | None) -> Fingerprint:
        if not request.options.request_id or not get_dataset_ids(request.options):
            return Fingerprint(request.digest)
        return await asyncio.to_thread(compute_upload_fingerprint, request, self._uploads, original)

    def _start_job(self, active_job: ActiveJob, previous_record: bytes | None) -> None:
        if self._is_stopping:
            raise errors.UnavailableError("the server is stopping")
        max_queued_jobs = self._settings.max_queued_jobs
        if len(self._get_unfinished_jobs()) >= self._settings.trainers + max_queued_jobs:
            raise errors.BusyError(f"the job queue is full at --max-queued-jobs={max_queued_jobs}; retry later")
        for dataset_id in get_dataset_ids(active_job.request):
            self._uploads.renew_upload(dataset_id)
        self._active_jobs[active_job.job.id] = active_job
        active_job.task = asyncio.create_task(self._run_job(active_job, previous_record))
        self._tasks.add(active_job.task)
        active_job.task.add_done_callback(self._tasks.discard)

    async def _run_job(self, active_job: ActiveJob, previous_record: bytes | None) -> None:
        await self._runner.run_job(active_job, previous_record)
        self._remove_if_saved(active_job)
        self._release_uploads(_get_job_dataset_ids(active_job))

    async def _wait_for_job(self, active_job: ActiveJob, request: TrainRequest) -> Job:
        """Return the job's first recorded state if `request.background`, or else its final state."""
        if request.background:
            active_job.is_background = True
        with active_job.register_waiting_caller(request.reconnect_seconds):
            if request.background:
                return await anext(active_job.watch_changes())
            return await _wait_for_final_state(active_job.watch_changes())

    def _get_unfinished_jobs(self) -> list[ActiveJob]:
        return [active_job for active_job in self._active_jobs.values() if not has_ended(active_job.job)]

    def _release_uploads(self, dataset_ids: set[str]) -> None:
        """Delete the single-use uploads among `dataset_ids` that no queued or running job reads."""
        self._uploads.delete_single_use_uploads(dataset_ids - self.get_dataset_ids_in_use())

    def _remove_if_saved(self, active_job: ActiveJob) -> None:
        # A retry may have replaced the entry with a new attempt.
        is_current_attempt = self._active_jobs.get(active_job.job.id) is active_job
        if is_current_attempt and has_ended(active_job.job) and not active_job.has_unsaved_changes:
            del self._active_jobs[active_job.job.id]


def _get_job_dataset_ids(active_job: ActiveJob) -> set[str]:
    return get_dataset_ids(active_job.request) | {active_job.request_path.parent.name}


async def _wait_for_final_state(states: AsyncIterator[Job]) -> Job:
    async for job in states:
        final_state = job
    return final_state
