from datetime import timedelta

import pytest

from neurond import DamagedVersionError
from neurond.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED, Job
from neurond_server.store.jobs import JobStore, get_timestamp

OLD_TIMESTAMP = "2001-01-01T00:00:00.000000+00:00"


@pytest.fixture
def job_store(backend):
    return JobStore(backend)


def test_job_of_dead_server_succeeded_only_if_its_version_is_visible(backend, model_store, job_store, open_backend):
    model_store.publish_version("m", b"weights", lambda live_version: True)
    for version in (1, 2):
        job = Job(id=f"job{version}", name="m", state=JOB_STATE_RUNNING, model={"name": "m", "version": version})
        job_store.save_job(job, "")
    other_job_store = JobStore(open_backend())
    assert other_job_store.read_record("job1").job.state == JOB_STATE_RUNNING

    backend.close()
    published_job = other_job_store.read_record("job1").job
    interrupted_job = other_job_store.read_record("job2").job
    assert (published_job.state, published_job.promoted) == (JOB_STATE_SUCCEEDED, True)
    assert (interrupted_job.state, interrupted_job.failure.reason) == (JOB_STATE_FAILED, "INTERRUPTED")


def test_job_id_can_be_claimed_only_once(backend):
    assert JobStore(backend).claim_job(Job(id="job"), "a", None) is True
    assert JobStore(backend).claim_job(Job(id="job"), "b", None) is False


def test_only_jobs_that_ended_before_retention_period_are_deleted(job_store):
    job_store.save_job(
        Job(id="old", name="m", state=JOB_STATE_FAILED, created=OLD_TIMESTAMP, finished=OLD_TIMESTAMP), ""
    )
    job_store.save_job(
        Job(id="slow", name="m", state=JOB_STATE_FAILED, created=OLD_TIMESTAMP, finished=get_timestamp()), ""
    )
    job_store.save_job(Job(id="running", name="m", state=JOB_STATE_RUNNING, created=OLD_TIMESTAMP), "")
    job_store.delete_expired_records(timedelta(days=7))
    assert {entry.id for entry in job_store.list_entries()} == {"slow", "running"}


def test_corrupt_record_is_omitted_from_list_and_named_in_read_error(backend, job_store):
    backend.compare_and_swap("jobs/bad.json", None, b'{"holder": ')
    assert job_store.list_entries() == []
    with pytest.raises(DamagedVersionError, match="job bad"):
        job_store.read_record("bad")


def test_list_returns_newest_matching_jobs_regardless_of_save_order(job_store):
    for index in (3, 0, 5, 1, 4, 2):
        timestamp = OLD_TIMESTAMP.replace("2001", f"200{index}")
        job_store.save_job(Job(id=f"job{index}", name="ab"[index % 2], created=timestamp), "")
    entries = job_store.list_entries(lambda entry: entry.name == "a", max_count=2)
    assert [entry.id for entry in entries] == ["job4", "job2"]
