"""Reads jobs from their records in the store, whichever server runs them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from neurond.protocol.message_converter import to_message
from neurond.v1 import job_pb2, model_pb2
from neurond.v1.job_pb2 import Job
from neurond_models.errors import DamagedVersionError, NotFoundError
from neurond_server.store.backend import Backend
from neurond_server.store.jobs import JobListEntry, JobStore, has_ended
from neurond_server.store.models import ModelStore

_POLL_INTERVAL_SECONDS = 0.2


class JobPage(NamedTuple):
    # Newest first, and without the summaries of their versions.
    jobs: list[Job]
    # The `start_after` of the next page, or None on the last page.
    last_entry: JobListEntry | None


class JobSource(Protocol):
    """Read access to jobs. `JobReader` reads the store, and `JobQueue` adds the newer state of its own jobs."""

    async def get_job(self, job_id: str) -> Job:
        """Return the job, with the summary of its version if it succeeded. Raise `NotFoundError` if there is none."""

    async def list_jobs(self, model_name: str | None, start_after: JobListEntry | None, page_size: int) -> JobPage:
        """Return the jobs that are older than `start_after`, of the model `model_name` or else of all models."""

    def watch_job(self, job_id: str) -> AsyncIterator[Job]:
        """Yield the job now and after each change, up to its final state."""


class JobReader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._model_store = ModelStore(backend)
        self.job_store = JobStore(backend)

    async def get_job(self, job_id: str) -> Job:
        return await asyncio.to_thread(self._read_job_with_summary, job_id)

    async def list_jobs(self, model_name: str | None, start_after: JobListEntry | None, page_size: int) -> JobPage:
        return await asyncio.to_thread(self._read_page, model_name, start_after, page_size)

    async def watch_job(self, job_id: str) -> AsyncIterator[Job]:
        previous_job = None
        while True:
            job = await self.get_job(job_id)
            if job == previous_job:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                continue
            yield job
            if has_ended(job):
                return
            previous_job = job

    def _read_page(self, model_name: str | None, start_after: JobListEntry | None, page_size: int) -> JobPage:
        def matches_filter(entry: JobListEntry) -> bool:
            return model_name in (None, entry.name) and (start_after is None or entry < start_after)

        # The extra entry shows whether another page follows.
        entries = self.job_store.list_entries(matches_filter, page_size + 1)
        jobs = self._backend.map_concurrently(self._read_job, [entry.id for entry in entries[:page_size]])
        last_entry = entries[page_size - 1] if len(entries) > page_size else None
        return JobPage([job for job in jobs if job is not None], last_entry)

    def _read_job(self, job_id: str) -> Job | None:
        record = self.job_store.read_record(job_id)
        if record is None:
            return None
        if record.job.state != job_pb2.JOB_STATE_SUCCEEDED:
            record.job.ClearField("model")  # Its version number is reserved but not published.
        return record.job

    def _read_job_with_summary(self, job_id: str) -> Job:
        job = self._read_job(job_id)
        if job is None:
            raise NotFoundError(f"there is no job {job_id}")
        if job.state == job_pb2.JOB_STATE_SUCCEEDED:
            job.model.aliases[:] = self._model_store.read_head(job.name).list_aliases(job.model.version)
            with contextlib.suppress(NotFoundError, DamagedVersionError):  # A job record outlives its version.
                summary = self._model_store.read_version_summary(job.name, job.model.version)
                job.model.summary.CopyFrom(to_message(summary, model_pb2.Summary))
        return job
