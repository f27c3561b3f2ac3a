"""Several servers that share one store, and clients that have all their addresses."""

import asyncio
import contextlib
import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import neurond
from neurond_server.store.jobs import JobStore
from tests.server.samples import (
    FAST_SPEC,
    LONG_RUNNING_SPEC,
    X,
    Y,
    build_predict_request,
    build_train_request,
    capture_rpc_failure,
    open_store_backend,
    populate_store,
)
from tests.support.servers import Server, wait_until

FAST_REFRESH_FLAGS = ("--refresh-seconds", 0.05)
s3_only = pytest.mark.parametrize("store", ["bucket"], indirect=True)


@contextlib.contextmanager
def start_servers(store, server_count, *flags):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as executor:
        yield list(executor.map(lambda _: stack.enter_context(Server(store, *flags)), range(server_count)))


def join_addresses(*servers):
    return ",".join(server.address for server in servers)


def is_not_found(client, reference):
    try:
        client.predict(reference, X[:1])
    except neurond.NotFoundError:
        return True
    return False


def snapshot_store(store):
    backend = open_store_backend(store)
    return [backend.list_names(""), *map(backend.list_modification_times, ("models/m", "jobs", "leases", "spool"))]


async def predict_while_killing_servers(servers, expected):
    """Kill 2 of the 3 servers, one after the other, so that most streams are disconnected."""
    response_counts = [0] * 8
    is_finished = False

    async def predict_repeatedly(client_index, predict):
        while not is_finished:
            answer = await predict("m:7", X[:1])
            np.testing.assert_array_equal(answer.probabilities, expected)
            response_counts[client_index] += 1

    async def wait_for_responses():
        min_counts = [count + 20 for count in response_counts]
        while any(count < min_count for count, min_count in zip(response_counts, min_counts, strict=True)):
            await asyncio.sleep(0.01)

    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(120), asyncio.TaskGroup() as task_group:
        for client_index in range(0, 8, 2):
            sync_client = stack.enter_context(neurond.Client(join_addresses(*servers)))
            async_client = await stack.enter_async_context(neurond.AsyncClient([server.address for server in servers]))
            predict_in_thread = functools.partial(asyncio.to_thread, sync_client.predict)
            task_group.create_task(predict_repeatedly(client_index, predict_in_thread))
            task_group.create_task(predict_repeatedly(client_index + 1, async_client.predict))
        for server in servers[:2]:
            await wait_for_responses()
            server.process.kill()
        await wait_for_responses()
        is_finished = True


@s3_only
def test_three_servers_train_one_model_concurrently_and_predictions_fail_over(store):
    with start_servers(store, 3, "--trainers", 1, *FAST_REFRESH_FLAGS) as servers:
        clients = [server.create_client() for server in servers]
        with ThreadPoolExecutor(60) as executor:
            models = list(executor.map(lambda client: client.train("m", X, Y, spec=FAST_SPEC), clients * 20))
        assert sorted(model.version for model in models) == list(range(1, 61))
        listed_metrics = {model.version: model.metrics for model in clients[0].list_models("m")}
        assert listed_metrics == {model.version: model.metrics for model in models}
        assert [job.state for job in clients[1].list_jobs("m")] == ["succeeded"] * 60

        expected = clients[0].predict("m:7", X[:1]).probabilities
        asyncio.run(predict_while_killing_servers(servers, expected))

        with neurond.Client(join_addresses(*servers)) as new_client:  # only the last server is still alive
            assert new_client.predict("m:7", pd.DataFrame(X[:1]).add_prefix("x")).version == 7
            assert new_client.get_weights("m:7")
            assert new_client.train("m", np.tile(X, (400, 1)), np.tile(Y, 400), spec=FAST_SPEC).version == 61


def test_replica_tracks_store_without_modifying_it(store, model_file):
    populate_store(store, m=model_file.read_bytes())
    initial_snapshot = snapshot_store(store)
    with Server(store, "--read-only", *FAST_REFRESH_FLAGS) as replica:
        replica_client = replica.create_client()
        assert replica_client.predict("m", X).version == 1
        assert replica_client.evaluate("m", np.tile(X, (400, 1)), np.tile(Y, 400)).version == 1  # uses an upload
        code, reason, _ = capture_rpc_failure(lambda: replica.create_stub().Train(build_train_request("m")))
        assert (code, reason) == ("FAILED_PRECONDITION", "READ_ONLY")
        for write_method in (replica_client.set_alias, replica_client.delete_model, replica_client.cancel_job):
            with pytest.raises(neurond.ReadOnlyError):
                write_method("m")
        with pytest.raises(neurond.ReadOnlyError):
            replica_client.import_model("m", model_file)
        assert replica.find_child_processes("trainer") == []
        assert snapshot_store(store) == initial_snapshot

        with Server(store) as primary, neurond.Client(join_addresses(replica, primary)) as client:
            job = client.submit("m", X, Y, spec=LONG_RUNNING_SPEC)
            assert replica_client.list_jobs()[0].id == job.id
            assert client.cancel_job(job.id).state == replica_client.get_job(job.id).state == "cancelled"
            assert client.import_model("m", model_file).version == 2
            wait_until(lambda: replica_client.predict("m", X).version == 2)
            assert replica_client.predict("m:1", X).version == 1
            client.delete_model("m:1")
            wait_until(lambda: is_not_found(replica_client, "m:1"))
            client.delete_model("m", all_versions=True)
            wait_until(lambda: is_not_found(replica_client, "m"))
            client.import_model("m", model_file)
            assert replica_client.predict("m", X).version == 3


@pytest.mark.parametrize("flags", [(), ("--read-only", *FAST_REFRESH_FLAGS)], ids=["server", "replica"])
def test_model_copied_from_another_store_replaces_cached_version(start_server, client, model_name, tmp_path, flags):
    for store_name, classes in (("store", ["a", "b"]), ("other", ["c", "d"])):
        client.train(model_name, X, np.take(classes, Y), spec=FAST_SPEC)
        client.export_model(model_name, tmp_path / "file")
        populate_store(tmp_path / store_name, m=(tmp_path / "file").read_bytes())
    reader = start_server(*flags).create_client()
    assert reader.predict("m", X).classes.tolist() == ["a", "b"]
    for file_name in ("1.safetensors", "head.json"):
        (tmp_path / "other/models/m" / file_name).replace(tmp_path / "store/models/m" / file_name)
    wait_until(lambda: reader.predict("m", X).classes.tolist() == ["c", "d"], 10)


@s3_only
def test_cached_model_is_served_while_store_hangs_or_is_unreachable(store, s3_proxy, model_file):
    populate_store(store, m=model_file.read_bytes(), uncached=model_file.read_bytes())
    request_blocked = threading.Event()
    requests_released = threading.Event()

    def block_uncached_reads(request, send):
        if request.path.endswith(("2.safetensors", "uncached/head.json")):
            request_blocked.set()
            requests_released.wait(60)
        return send()

    with Server(store, "--read-only", *FAST_REFRESH_FLAGS, env=s3_proxy.environment) as replica:
        client = replica.create_client()
        dataframe = pd.DataFrame(X).add_prefix("x")
        client.predict("m", dataframe)
        s3_proxy.interceptor = block_uncached_reads
        populate_store(store, m=model_file.read_bytes())
        assert request_blocked.wait(60)
        for _ in range(10):  # these calls stay pending on the stream that the next calls use
            with pytest.raises(neurond.DeadlineExceededError):
                client.predict("uncached", X, timeout=0.02)
        assert client.predict("m", X, timeout=3).version == client.predict("m", dataframe).version == 1
        requests_released.set()
        wait_until(lambda: client.predict("m", X).version == 2)

        s3_proxy.interceptor = lambda request, send: None
        wait_until(lambda: replica.read_log_events("store lost"))
        assert client.predict("m", X).version == client.predict("m", dataframe).version == 2
        code, reason, _ = capture_rpc_failure(lambda: replica.create_stub().Predict(build_predict_request("other")))
        assert (code, reason) == ("UNAVAILABLE", "STORAGE")
        populate_store(store, m=model_file.read_bytes())
        s3_proxy.clear_faults()
        wait_until(lambda: client.predict("m", X).version == 3 and replica.read_log_events("store regained"))
        assert not any(secret in replica.read_log() for secret in s3_proxy.environment.values())


@s3_only
def test_job_record_written_as_store_becomes_unreachable_does_not_stay_queued(store, s3_proxy):
    def disconnect_after_first_put(request, send):
        if request.command != "PUT":
            return send()
        s3_proxy.interceptor = lambda request, send: None
        send()
        return None

    with Server(store, env=s3_proxy.environment) as server:
        s3_proxy.interceptor = disconnect_after_first_put
        with pytest.raises(neurond.StorageError, match="cannot be reached"):
            server.create_client().train("m", X, Y, spec=FAST_SPEC, request_id="job")
        s3_proxy.clear_faults()
        job_store = JobStore(open_store_backend(store))
        wait_until(lambda: job_store.read_record("job").job.failure.reason == "STORAGE")


@s3_only
def test_every_worker_sees_change_by_its_own_server_without_polling(store, model_file):
    populate_store(store, m=model_file.read_bytes())
    with Server(store, "--workers", 2, "--refresh-seconds", 3600) as server:
        clients = [server.create_client() for _ in range(10)]
        writers = itertools.cycle(clients)

        def get_served_versions():
            return {client.predict("m", X[:1]).version for client in clients}

        assert get_served_versions() == {1}
        assert next(writers).train("m", X, Y, spec=FAST_SPEC).version == 2
        assert get_served_versions() == {2}
        for _ in range(2):
            assert {next(writers).rollback("m")} == get_served_versions() == {1}
            assert {next(writers).set_alias("m:2")} == get_served_versions() == {2}
        next(writers).delete_model("m:1")
        assert all(is_not_found(client, "m:1") for client in clients)


def test_predictions_succeed_across_forced_reconnections(start_server, server, three_version_model):
    flags = ("--connection-seconds", 0.1, "--grace", 0.1, "--log-level", "debug")
    second_server = start_server(*flags, store=server.store)
    request = build_predict_request(three_version_model)
    wait_until(lambda: second_server.create_stub().Predict.future(request).exception() is None)  # loads the version
    client = second_server.create_client()

    def predict_and_count_ended_streams():
        assert client.predict(three_version_model, X).version == 3
        return [event["method"] for event in second_server.read_log_events("call ended")].count("PredictStream")

    wait_until(lambda: predict_and_count_ended_streams() > 3)
