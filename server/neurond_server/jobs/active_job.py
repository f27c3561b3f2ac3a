"""The in-memory state of a job that this server runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from neurond.protocol.status import encode_failure
from neurond.v1 import job_pb2
from neurond.v1.job_pb2 import Job
from neurond_models.errors import CancelledError, NeurondError
from neurond_server.jobs.train_request import SerializedRequest
from neurond_server.store.jobs import get_timestamp, has_ended


class ActiveJob:
    # Runs the job. The queue sets it.
    task: asyncio.Task[None]

    def __init__(self, job_id: str, request: SerializedRequest, fingerprint: str) -> None:
        self.job = Job(id=job_id, name=request.options.name, state=job_pb2.JOB_STATE_QUEUED, created=get_timestamp())
        # Without the inline rows, which only the file at `request_path` has.
        self.request = request.options
        self.request_path = request.path
        self.fingerprint = fingerprint
        # The job is cancelled `_reconnect_seconds` after the last waiting caller disconnects, unless any caller set
        # `background`.
        self._waiting_caller_count = 0
        self._reconnect_seconds = 0
        self._cancellation_timer: asyncio.TimerHandle | None = None
        self.is_background = False
        # Whether the store has a record of the job, and whether that record is out of date.
        self.has_record = False
        self.has_unsaved_changes = False
        self.record_lock = asyncio.Lock()
        # The error with which the job was first asked to stop.
        self.stop_error: NeurondError | None = None
        self._is_interruptible = False
        self._job_changed = asyncio.Event()

    def copy_job(self) -> Job:
        job = Job()
        job.CopyFrom(self.job)
        return job

    def build_failed_job(self, error: NeurondError) -> Job:
        """Return a copy of the job in the final state that `error` causes."""
        job = self.copy_job()
        job.state = job_pb2.JOB_STATE_CANCELLED if isinstance(error, CancelledError) else job_pb2.JOB_STATE_FAILED
        job.failure.CopyFrom(encode_failure(error))
        return job

    def notify_change(self) -> None:
        """Mark the record as out of date, and wake the watchers. Call this after each change to `job`."""
        self.has_unsaved_changes = True
        self._job_changed.set()
        self._job_changed = asyncio.Event()

    async def watch_changes(self) -> AsyncIterator[Job]:
        """Yield the job once it has a record, and after each change until it ends. A slow reader skips states."""
        while True:
            job_changed = self._job_changed
            job = self.copy_job()
            if self.has_record or has_ended(job):
                yield job
            if has_ended(job):
                return
            await job_changed.wait()

    @contextlib.contextmanager
    def register_waiting_caller(self, reconnect_seconds: int) -> Iterator[None]:
        """Count the block as a caller that waits for the job."""
        self._waiting_caller_count += 1
        self.set_reconnect_seconds(max(self._reconnect_seconds, reconnect_seconds))
        try:
            yield
        finally:
            self._waiting_caller_count -= 1
            self.set_reconnect_seconds(self._reconnect_seconds)

    def set_reconnect_seconds(self, seconds: int) -> None:
        """Set how long the job continues without a waiting caller. If it has none, that period starts now."""
        self._reconnect_seconds = seconds
        if self._cancellation_timer:
            self._cancellation_timer.cancel()
        if self._waiting_caller_count or self.is_background or has_ended(self.job):
            return
        error = CancelledError("the job was cancelled because its caller disconnected")
        if seconds:
            self._cancellation_timer = asyncio.get_running_loop().call_later(seconds, self.request_stop, error)
        else:
            self.request_stop(error)

    def mark_running(self) -> None:
        self.job.state = job_pb2.JOB_STATE_RUNNING
        self.job.started = get_timestamp()
        self.notify_change()

    def update_progress(self, progress_bytes: bytes) -> None:
        """Replace the job's progress with a serialized `Progress` message."""
        self.job.progress.ParseFromString(progress_bytes)
        self.notify_change()

    def request_stop(self, error: NeurondError) -> None:
        """End the job with `error` now, or when it becomes interruptible. A job that is publishing is not stopped."""
        if self.stop_error is None:
            self.stop_error = error
        if self._is_interruptible:
            self._is_interruptible = False
            self.task.cancel()

    def enable_interruption(self) -> None:
        """Let `request_stop` cancel the task. If a stop was already requested, raise its error."""
        if self.stop_error is not None:
            raise self.stop_error
        self._is_interruptible = True

    def disable_interruption(self) -> None:
        self._is_interruptible = False
