"""A server with `--workers 2`."""

import os
import signal
import sys
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import neurond
from neurond.protocol.data_codec import encode_data
from neurond.v1 import service_pb2 as pb
from neurond.v1.data_pb2 import Data
from tests.server.samples import (
    FAST_SPEC,
    LONG_RUNNING_SPEC,
    X,
    Y,
    build_predict_request,
    build_train_request,
    populate_store,
    wait_until_running,
)
from tests.support.servers import Server, find_free_port, has_exited, wait_until


@pytest.fixture(scope="module")
def metrics_port():
    return find_free_port()


@pytest.fixture(scope="module")
def two_worker_server(tmp_path_factory, model_file, metrics_port):
    store = tmp_path_factory.mktemp("store")
    populate_store(store, sample=model_file.read_bytes())
    with Server(store, "--workers", 2, "--metrics-port", metrics_port, "--cache-mib", 1) as server:
        yield server


def connect_to_each_worker(server):
    """Return 1 stub per worker, opening connections until the kernel has assigned one to every worker."""
    workers = server.find_child_processes("worker_process")

    def list_connections():
        return {
            (worker.pid, connection.raddr)
            for worker in workers
            for connection in worker.net_connections("tcp")
            if connection.raddr
        }

    stubs_by_pid = {}
    while len(stubs_by_pid) < len(workers):
        previous_connections = list_connections()
        stub = server.create_stub()
        stub.GetModel(pb.GetModelRequest(model="sample"))
        for pid, _ in list_connections() - previous_connections:
            stubs_by_pid[pid] = stub
    return list(stubs_by_pid.values())


def read_metric(port, metric_name, **labels):
    """Return the sum of the samples of `metric_name` that have `labels`."""
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == metric_name and labels.items() <= sample.labels.items()
    )


def test_change_is_visible_to_every_worker_when_its_call_returns(two_worker_server, model_name):
    first_stub, second_stub = connect_to_each_worker(two_worker_server)
    predict_request = build_predict_request(model_name)
    for version in (1, 2):
        first_stub.Train(build_train_request(model_name))
        assert second_stub.Predict(predict_request).version == version
        assert first_stub.Predict(predict_request).version == version
    for writer, reader, version in [(first_stub, second_stub, 1), (second_stub, first_stub, 2)] * 20:
        writer.SetAlias(pb.SetAliasRequest(model=f"{model_name}:{version}", alias="live"))
        assert reader.Predict(predict_request).version == version


def test_uploads_and_jobs_are_shared_between_workers(two_worker_server, model_name):
    first_stub, second_stub = connect_to_each_worker(two_worker_server)
    chunk = pb.UploadDatasetRequest(data=build_predict_request(model_name, X).data)
    data = Data(dataset_id=first_stub.UploadDataset(iter([chunk])).dataset_id)
    call = second_stub.Train.future(
        build_train_request(model_name, LONG_RUNNING_SPEC, data=data, request_id=model_name)
    )
    client = two_worker_server.create_client()
    wait_until_running(client, model_name)
    call.cancel()
    *_, last_response = first_stub.WatchJob(pb.WatchJobRequest(id=model_name))
    assert last_response.job.failure.reason == "CANCELLED"
    with pytest.raises(neurond.NotFoundError):
        client.get_job("unknown")


@pytest.mark.skipif(sys.platform != "linux" or os.process_cpu_count() < 2, reason="requires Linux and 2 cores")
@pytest.mark.parametrize("fixture_name", ["server", "two_worker_server"])
def test_trainer_affinity_excludes_core_only_while_prediction_rate_is_high(request, fixture_name, model_file):
    server = request.getfixturevalue(fixture_name)
    client = server.create_client()
    trainer = server.find_child_processes("trainer")[0]
    wait_until(lambda: client.predict("sample", X[:1]) and len(trainer.cpu_affinity()) < os.process_cpu_count())
    wait_until(lambda: len(trainer.cpu_affinity()) == os.process_cpu_count())


def test_metrics_are_summed_across_workers(two_worker_server, metrics_port, model_name):
    training_rows = [{"size": float(index % 7), "color": "ab"[index % 2], "label": index % 2} for index in range(40)]
    initial_call_count = read_metric(metrics_port, "neurond_calls_total", method="Train", code="OK")
    two_worker_server.create_client().train(model_name, training_rows, target="label", spec=FAST_SPEC)
    assert read_metric(metrics_port, "neurond_calls_total", method="Train", code="OK") == initial_call_count + 1
    assert read_metric(metrics_port, "neurond_jobs_ended_total", state="succeeded") == initial_call_count + 1

    rows = [{"size": None, "color": "a"}, {"size": 1, "color": "z", "extra": None}, {"size": None, "color": "b"}]
    for stub in connect_to_each_worker(two_worker_server):
        stub.Predict(build_predict_request(model_name, rows))
    expected = {"rows": 6, "cells": 12, "missing": 4, "unseen": 2}
    actual = {name: read_metric(metrics_port, f"neurond_{name}_total", model=model_name) for name in expected}
    assert actual == expected


def test_cache_evicts_versions_beyond_its_size_limit(two_worker_server, metrics_port, model_file, model_name):
    client = two_worker_server.create_client()
    initial_load_count = read_metric(metrics_port, "neurond_cache_loads_total")
    for _ in range(8):
        client.predict(client.import_model(model_name, model_file).reference, X)
    client.predict(f"{model_name}:8", X)
    assert read_metric(metrics_port, "neurond_cache_loads_total") == initial_load_count + 8
    assert 0 < read_metric(metrics_port, "neurond_cache_bytes") <= 2 * 2**20
    assert client.predict(f"{model_name}:1", X).version == 1
    assert read_metric(metrics_port, "neurond_cache_loads_total") == initial_load_count + 9


def test_killed_workers_are_restarted_and_background_job_continues(two_worker_server, model_name):
    client = two_worker_server.create_client()
    expected = client.predict("sample", X).probabilities
    job = client.submit(model_name, X, Y, spec=LONG_RUNNING_SPEC, max_seconds=1)
    killed_workers = two_worker_server.find_child_processes("worker_process")
    for worker in killed_workers:
        worker.kill()

    def count_new_listeners():
        new_workers = set(two_worker_server.find_child_processes("worker_process")) - set(killed_workers)
        statuses = [connection.status for worker in new_workers for connection in worker.net_connections("tcp")]
        return statuses.count(psutil.CONN_LISTEN)

    wait_until(lambda: count_new_listeners() == 2)
    np.testing.assert_array_equal(client.predict("sample", X).probabilities, expected)
    assert client.wait_job(job.id).version == 1
    assert len(two_worker_server.read_log_events("worker died")) == 2


@pytest.mark.parametrize(("signal_number", "expected_status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_child_processes_exit_with_server(start_server, signal_number, expected_status):
    server = start_server("--workers", 2)
    children = psutil.Process(server.process.pid).children()
    assert len(children) == 3
    assert server.stop(signal_number) == expected_status
    wait_until(lambda: all(map(has_exited, children)))


def test_large_train_request_is_forwarded_in_file_that_is_deleted(two_worker_server, model_name):
    request = build_train_request(model_name, neurond.MLP(epochs=1, members=1, hidden=(4,)))
    request.data.CopyFrom(encode_data(np.tile(X, (100, 1))))
    request.labels.CopyFrom(encode_data(np.tile(Y, 100)))
    assert two_worker_server.create_stub().Train(request).job.model.summary.rows == 100 * len(X)
    assert not list(two_worker_server.store.glob("spool/*/staged-*"))
