"""Failures specific to a network store: lost responses, delayed requests, and lease expiration during a pause."""

import os
import re
import time

import obstore
import pytest

from neurond import NotFoundError, StorageError
from neurond.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED, Job
from neurond_models.references import parse_reference
from neurond_server.store import s3_requests
from neurond_server.store.jobs import JobStore
from neurond_server.store.models import ModelStore
from tests.server.samples import open_store_backend
from tests.support.servers import wait_until

pytestmark = pytest.mark.parametrize("store", ["bucket"], indirect=True)


@pytest.fixture
def proxied_backend(s3_proxy, open_backend, monkeypatch):
    """Return a backend whose requests pass through the fault-injecting proxy."""
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_proxy.environment["AWS_ENDPOINT_URL"])
        backend = open_backend()
    backend.acquire_lease()
    return backend


def publish_version(model_store, content=b"weights", **callbacks):
    version, _ = model_store.publish_version("m", content, lambda live_version: True, **callbacks)
    return version


def read_all_versions(model_store):
    versions = model_store.list_versions("m", model_store.read_head("m"))
    return {version: model_store.read_version_bytes("m", version) for version in versions}


def intercept_put(proxy, put_number, handle_put):
    """Pass PUT request number `put_number`, counting from 1, to `handle_put(send)`. Forward all other requests."""
    put_count = 0

    def handle_request(request, send):
        nonlocal put_count
        if request.command != "PUT":
            return send()
        put_count += 1
        return handle_put(send) if put_count == put_number else send()

    proxy.interceptor = handle_request


@pytest.mark.parametrize("response", [None, (500, [], b"")], ids=["disconnect", "error"])
@pytest.mark.parametrize("is_applied", [True, False])
@pytest.mark.parametrize("put_number", [1, 2, 3], ids=["reserve", "file", "commit"])
def test_put_with_lost_response_is_applied_once_despite_concurrent_writer(
    s3_proxy, proxied_backend, model_store, put_number, is_applied, response
):
    concurrent_versions = []

    def drop_response(send):
        if is_applied:
            send()
        concurrent_versions.append(publish_version(model_store, b"concurrent"))
        return response

    intercept_put(s3_proxy, put_number, drop_response)
    version = publish_version(ModelStore(proxied_backend), b"proxied")
    assert read_all_versions(model_store) == {version: b"proxied", concurrent_versions[0]: b"concurrent"}
    head = model_store.read_head("m")
    assert (head.next_version, head.hidden_versions) == (3, {})


@pytest.mark.parametrize(("is_applied", "expected_live_version"), [(True, 2), (False, 1)])
def test_rollback_with_lost_response_is_distinguished_from_identical_concurrent_rollback(
    s3_proxy, proxied_backend, model_store, is_applied, expected_live_version
):
    def drop_response(send):
        if is_applied:
            send()
        else:
            model_store.roll_back_alias("m", "live")

    for _ in range(3):
        publish_version(model_store)
    intercept_put(s3_proxy, 1, drop_response)
    new_target, _ = ModelStore(proxied_backend).roll_back_alias("m", "live")
    assert new_target == model_store.read_head("m").get_alias_target("live") == expected_live_version


def test_compare_and_swap_raises_oserror_when_put_outcome_is_unknown(s3_proxy, proxied_backend, backend):
    def drop_response_after_100_writes(send):
        send()
        for index in range(100):
            backend.compare_and_swap("key", backend.get("key"), b"%d" % index)

    intercept_put(s3_proxy, 1, drop_response_after_100_writes)
    with pytest.raises(OSError, match="may have been applied"):
        proxied_backend.compare_and_swap("key", None, b"proxied")


def test_write_ids_are_stored_newest_first_in_marks_attribute(store, backend):
    client = obstore.store.S3Store.from_url(store, client_options={"allow_http": True})
    client.put("key", b"old", attributes={"marks": "second first"})
    assert backend.compare_and_swap("key", b"old", b"new")
    _, *earlier_write_ids = client.get("key").attributes["marks"].split(" ")
    assert earlier_write_ids == ["second", "first"]


def test_commit_delivered_after_abort_changes_nothing(s3_proxy, open_backend, model_store, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_proxy.environment["AWS_ENDPOINT_URL"])
    proxied_backend = open_backend(lease_seconds=1)
    delayed_sends = []

    def delay_commit(request, send):
        if b'"live":{"version":2' not in request.body:
            return send()
        delayed_sends.append(send)
        return None

    publish_version(model_store, b"first")
    s3_proxy.interceptor = delay_commit
    with pytest.raises(OSError, match="cannot be reached"):
        publish_version(ModelStore(proxied_backend))
    assert {send()[0] for send in delayed_sends} == {412}
    assert read_all_versions(model_store) == {1: b"first"}
    assert model_store.read_head("m").get_alias_target("live") == 1


@pytest.mark.parametrize("put_number", [2, 3], ids=["file", "commit"])
def test_server_whose_lease_expired_during_pause_publishes_nothing(
    s3_proxy, proxied_backend, backend, model_store, put_number
):
    was_checked = False

    def expire_lease_before_put(send):
        nonlocal was_checked
        backend.delete([f"leases/{proxied_backend.acquire_lease()}"])
        publish_version(model_store, b"concurrent")
        response = send()
        with pytest.raises(NotFoundError):
            model_store.resolve_version(parse_reference("m:1"))
        was_checked = True
        return response

    intercept_put(s3_proxy, put_number, expire_lease_before_put)
    with pytest.raises(StorageError, match=r"lease .* expired"):
        publish_version(ModelStore(proxied_backend))
    assert was_checked
    assert read_all_versions(model_store) == {2: b"concurrent"}
    assert sorted(backend.list_names("models/m")) == ["2.safetensors", "head.json"]


def test_job_claimed_by_second_server_is_neither_published_nor_saved_by_first(open_backend):
    first_backend = open_backend()
    second_backend = open_backend()
    first_job_store = JobStore(first_backend)
    second_job_store = JobStore(second_backend)
    second_attempt = Job(id="job", name="m", state=JOB_STATE_RUNNING)

    def claim_on_second_server(version):
        assert first_job_store.save_job(
            Job(id="job", name="m", state=JOB_STATE_RUNNING, model={"version": version}), ""
        )
        second_backend.delete([f"leases/{first_backend.acquire_lease()}"])
        record = second_job_store.read_record("job")
        assert record.job.failure.reason == "INTERRUPTED"
        assert second_job_store.claim_job(second_attempt, "", record.content)

    with pytest.raises(StorageError, match=r"lease .* expired"):
        publish_version(ModelStore(first_backend), on_reserved=claim_on_second_server)
    assert not first_job_store.save_job(Job(id="job", state=JOB_STATE_FAILED, failure={"reason": "STORAGE"}), "")
    assert first_job_store.read_record("job").job == second_attempt
    assert read_all_versions(ModelStore(first_backend)) == {}


def test_failed_job_is_recorded_as_succeeded_when_its_version_was_committed(backend, model_store):
    job_store = JobStore(backend)
    version = publish_version(model_store)
    job_store.save_job(Job(id="job", name="m", state=JOB_STATE_RUNNING, model={"version": version}), "")
    job_store.save_job(Job(id="job", name="m", state=JOB_STATE_FAILED, failure={"reason": "STORAGE"}), "")
    assert job_store.read_record("job").job.state == JOB_STATE_SUCCEEDED


def test_lease_is_held_only_while_it_is_renewed(s3_proxy, open_backend, monkeypatch):
    observer = open_backend(lease_seconds=2)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_proxy.environment["AWS_ENDPOINT_URL"])
    lease_id = open_backend(lease_seconds=0.3).acquire_lease()
    acquisition_time = observer.list_modification_times("leases")[lease_id]
    wait_until(lambda: observer.list_modification_times("leases")[lease_id] > acquisition_time)
    s3_proxy.interceptor = lambda request, send: None
    wait_until(lambda: not observer.is_lease_held(lease_id))
    assert time.time() - acquisition_time > 1  # S3 reports times with a resolution of 1 s
    s3_proxy.clear_faults()
    wait_until(lambda: observer.is_lease_held(lease_id))


def test_acquire_lease_rejects_store_that_ignores_preconditions(s3_proxy, open_backend, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_proxy.environment["AWS_ENDPOINT_URL"])
    s3_proxy.interceptor = lambda request, send: (200, [("ETag", '"1"')], b"") if request.command == "PUT" else send()
    with pytest.raises(OSError, match="does not support conditional puts"):
        open_backend().acquire_lease()


def test_missing_bucket_is_not_reported_as_missing_model(store):
    model_store = ModelStore(open_store_backend("s3://absent"))
    with pytest.raises(OSError, match="NoSuchBucket"):
        model_store.read_head("m")


def build_error_response(status, code):
    return status, [], f"<Error><Code>{code}</Code></Error>".encode()


@pytest.mark.parametrize(
    "response",
    [build_error_response(503, "SlowDown"), build_error_response(400, "RequestTimeout"), None],
    ids=["SlowDown", "RequestTimeout", "disconnect"],
)
def test_publication_outlasts_outage(s3_proxy, proxied_backend, model_store, monkeypatch, response):
    monkeypatch.setattr(s3_requests, "REQUEST_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(s3_requests, "_UNREACHABLE_RETRY_SECONDS", 0.1)

    def start_outage(version):
        end_time = time.monotonic() + 0.4
        s3_proxy.interceptor = lambda request, send: response if time.monotonic() < end_time else send()

    version = publish_version(ModelStore(proxied_backend), on_reserved=start_outage)
    assert read_all_versions(model_store) == {version: b"weights"}


@pytest.mark.parametrize("response", [(301, [], b""), build_error_response(400, "AuthorizationHeaderMalformed")])
def test_wrong_region_is_named(s3_proxy, proxied_backend, response):
    s3_proxy.interceptor = lambda request, send: response
    with pytest.raises(OSError, match="AWS_REGION is not the bucket's region"):
        proxied_backend.list_names("models")


@pytest.mark.parametrize("is_denied_per_key", [False, True])
def test_denied_delete_is_named_and_does_not_block_publication(s3_proxy, proxied_backend, is_denied_per_key):
    def deny_deletes(request, send):
        if request.command != "POST":
            return send()
        if not is_denied_per_key:
            return build_error_response(403, "AccessDenied")
        key = re.search(rb"<Key>.*?</Key>", request.body)[0]
        error = b"<Error>%s<Code>AccessDenied</Code><Message>Access Denied</Message></Error>" % key
        return 200, [], b"<DeleteResult>%s</DeleteResult>" % error

    model_store = ModelStore(proxied_backend)
    publish_version(model_store)
    publish_version(model_store)
    s3_proxy.interceptor = deny_deletes
    with pytest.raises(OSError, match=r"delete was denied .*AccessDenied.* s3:DeleteObject"):
        model_store.delete_version(parse_reference("m:1"))
    assert publish_version(model_store) == 3


@pytest.mark.parametrize(
    ("proxy_variable", "exclusion_variable"), [("AWS_PROXY_URL", "AWS_PROXY_EXCLUDES"), ("HTTP_PROXY", "NO_PROXY")]
)
def test_proxy_variables_are_applied(s3_proxy, open_backend, monkeypatch, proxy_variable, exclusion_variable):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    s3_proxy.interceptor = lambda request, send: build_error_response(403, "ReachedProxy")
    monkeypatch.setenv(proxy_variable, s3_proxy.environment["AWS_ENDPOINT_URL"])
    with pytest.raises(OSError, match="ReachedProxy"):
        open_backend().get("key")
    monkeypatch.setenv(exclusion_variable, "127.0.0.1")
    assert open_backend().get("key") is None
