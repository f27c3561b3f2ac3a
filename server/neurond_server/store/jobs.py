"""Job records. A record is written only by the server that claimed the job, under that server's lease."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from google.protobuf import json_format

from neurond.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_QUEUED, JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED, Failure, Job
from neurond_models.errors import DamagedVersionError, InvalidArgumentError, JobInterruptedError
from neurond_models.references import LIVE_ALIAS
from neurond_server.store.backend import Backend
from neurond_server.store.models import ModelStore

_JOB_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")
_DECODE_ERRORS = (msgspec.DecodeError, json_format.ParseError, UnicodeDecodeError)
_ENTRY_CACHE_SIZE = 100_000
_ENTRY_BATCH_SIZE = 256
# S3 rejects the requests of a machine whose clock differs from its own by more than this.
_MAX_CLOCK_SKEW = timedelta(minutes=15)


class JobRecord(NamedTuple):
    job: Job
    fingerprint: str
    # The record's bytes, which a later compare-and-swap passes as the expected value.
    content: bytes


class JobListEntry(msgspec.Struct, order=True):
    """The fields of a job that a listing sorts and filters by. They have the names that they have in `Job`."""

    created: str
    id: str
    name: str


class _StoredRecord[JobFields](msgspec.Struct):
    """The JSON document of a job record. Its encoded field names are a stored format."""

    lease_id: str = msgspec.field(name="holder")
    # A hash of the request, which distinguishes a retry from a different request with the same ID.
    fingerprint: str
    job: JobFields


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format, with a fixed width so that timestamps sort as strings."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def has_ended(job: Job) -> bool:
    return job.state not in (JOB_STATE_QUEUED, JOB_STATE_RUNNING)


def copy_without_summary(job: Job) -> Job:
    """Return a copy of `job` as it is stored and listed. The model's summary is stored in the version file."""
    job_copy = Job()
    job_copy.CopyFrom(job)
    if job_copy.HasField("model"):
        job_copy.model.ClearField("summary")
    return job_copy


def check_job_id(job_id: str, field_name: str = "id") -> str:
    """Return `job_id`, or raise an `InvalidArgumentError` that names `field_name`."""
    if not _JOB_ID_PATTERN.fullmatch(job_id):
        raise InvalidArgumentError(f"{field_name} must be 1 to 64 letters, digits, '-' or '_', not {job_id!r:.100}")
    return job_id


class JobStore:
    """The job records in a backend. Every method blocks on the backend."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._model_store = ModelStore(backend)
        self._read_cached_entry = functools.lru_cache(_ENTRY_CACHE_SIZE)(self._read_entry)

    def claim_job(self, job: Job, fingerprint: str, previous_record: bytes | None) -> bool:
        """Write the first record of `job`, replacing the `previous_record` of an earlier attempt, if any.

        Return False if another server has claimed the job ID in the meantime, or if the earlier attempt succeeded.
        """
        if previous_record and self._finalize_attempt(job.id, previous_record):
            return False
        return self._write_record(job, fingerprint, previous_record)

    def save_job(self, job: Job, fingerprint: str) -> bool:
        """Update the record of `job`. Return False if another server claimed it after this server's lease expired."""
        while True:  # an earlier write that appeared to fail may be applied between the read and the write
            previous_record = self._backend.get(_build_job_key(job.id))
            if previous_record:
                with contextlib.suppress(DamagedVersionError):  # a corrupt record is overwritten
                    stored_record, _ = _decode_record(job.id, previous_record)
                    if stored_record.lease_id != self._backend.acquire_lease():
                        return False
                    if job.HasField("failure") and self._finalize_attempt(job.id, previous_record):
                        return True
            if self._write_record(job, fingerprint, previous_record):
                return True

    def read_record(self, job_id: str) -> JobRecord | None:
        """Return the record of a job, or None. If its server has died, the job is returned in a final state."""
        key = _build_job_key(job_id)
        content = self._backend.get(key)
        if content is None:
            return None
        stored_record, job = _decode_record(job_id, content)
        if not has_ended(job) and not self._backend.is_lease_held(stored_record.lease_id):
            if self._backend.get(key) != content:  # the server updated the record just before it exited
                return self.read_record(job_id)
            self._infer_final_state(job)
        return JobRecord(job, stored_record.fingerprint, content)

    def list_entries(
        self, predicate: Callable[[JobListEntry], bool] = lambda entry: True, max_count: int | None = None
    ) -> list[JobListEntry]:
        """Return up to `max_count` entries that satisfy `predicate`, newest first.

        A job is created before its record is modified. Records are therefore read in descending order of
        modification time, and reading stops once they are older than `max_count` matching jobs.
        """
        modification_times = self._backend.list_modification_times("jobs")
        files = sorted(modification_times.items(), key=lambda file: file[1], reverse=True)
        matches: list[JobListEntry] = []
        for batch in itertools.batched(files, _ENTRY_BATCH_SIZE, strict=False):
            _, latest_modification_time = batch[0]
            max_creation_time = datetime.fromtimestamp(latest_modification_time, UTC) + _MAX_CLOCK_SKEW
            if max_count and len(matches) == max_count and matches[-1].created > max_creation_time.isoformat():
                break
            entries = self._backend.map_concurrently(self._read_cached_entry, batch)
            matches.extend(entry for entry in entries if entry and predicate(entry))
            if max_count:
                matches = sorted(matches, reverse=True)[:max_count]
        return sorted(matches, reverse=True)

    def delete_expired_records(self, max_age: timedelta) -> None:
        """Delete the records of the jobs that ended more than `max_age` ago."""
        cutoff_time = (datetime.now(UTC) - max_age).isoformat()
        job_ids = [entry.id for entry in self.list_entries(lambda entry: entry.created < cutoff_time)]
        records = self._backend.map_concurrently(self.read_record, job_ids)
        ended_jobs = (record.job for record in records if record and has_ended(record.job))
        self._backend.delete(_build_job_key(job.id) for job in ended_jobs if job.finished < cutoff_time)

    def _read_entry(self, file: tuple[str, float]) -> JobListEntry | None:
        """Return the entry in a file, or None if it is missing or corrupt.

        `file` is (name, modification time). The time is part of the cache key, so a rewritten record is read again.
        """
        file_name, _ = file
        content = self._backend.get(f"jobs/{file_name}") or b""
        try:
            return msgspec.json.decode(content, type=_StoredRecord[JobListEntry]).job
        except _DECODE_ERRORS:
            return None

    def _write_record(self, job: Job, fingerprint: str, expected: bytes | None) -> bool:
        job_fields = json_format.MessageToDict(copy_without_summary(job), preserving_proto_field_name=True)
        content = msgspec.json.encode(_StoredRecord(self._backend.acquire_lease(), fingerprint, job_fields))
        return self._backend.compare_and_swap(_build_job_key(job.id), expected, content)

    def _finalize_attempt(self, job_id: str, content: bytes) -> bool:
        """Fix the outcome of an attempt that appears to have failed, and return whether it succeeded.

        Its version may already be visible, or a delayed write may still commit it, so it is aborted before the check.
        """
        stored_record, job = _decode_record(job_id, content)
        if not job.HasField("model"):
            return False
        self._model_store.abort_versions(job.name, {job.model.version})
        self._infer_final_state(job)
        if job.state != JOB_STATE_SUCCEEDED:
            return False
        self._write_record(job, stored_record.fingerprint, content)
        return True

    def _infer_final_state(self, job: Job) -> None:
        """Set the state of an interrupted job: it succeeded if and only if its version is visible.

        This is reliable because the job record names the version before that version can become visible.
        """
        head = self._model_store.read_head(job.name)
        if job.HasField("model") and self._model_store.has_version(job.name, job.model.version, head):
            job.state = JOB_STATE_SUCCEEDED
            job.promoted = head.get_alias_target(LIVE_ALIAS) == job.model.version
        else:
            job.state = JOB_STATE_FAILED
            job.ClearField("model")
            message = "interrupted: the server stopped before the job ended"
            job.failure.CopyFrom(Failure(reason=JobInterruptedError.reason, message=message))


def _decode_record(job_id: str, content: bytes) -> tuple[_StoredRecord[dict[str, Any]], Job]:
    try:
        stored_record = msgspec.json.decode(content, type=_StoredRecord[dict[str, Any]])
        job = json_format.ParseDict(stored_record.job, Job(), ignore_unknown_fields=True)
    except _DECODE_ERRORS:
        raise DamagedVersionError(f"the record of job {job_id} is corrupt") from None
    return stored_record, job


def _build_job_key(job_id: str) -> str:
    return f"jobs/{check_job_id(job_id)}.json"
