"""The limits of a job, through a real server."""

import numpy as np
import pytest

import neurond
from neurond.v1 import service_pb2 as pb
from tests.server.samples import FAST_SPEC, LONG_RUNNING_SPEC, X, Y, build_train_request, capture_rpc_failure
from tests.support.memory import read_memory_mib, reset_peak_memory
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store"), "--job-memory-mib", 64, "--trainers", 1) as server:
        yield server


def test_rows_of_queued_jobs_wait_on_disk(start_server, soak):
    server = start_server("--trainers", 1)
    request_mib = 114 if soak else 8
    job_count = 20
    client = server.create_client()
    stub = server.create_stub()
    blocking_job = client.submit("blocking", X, Y, spec=LONG_RUNNING_SPEC)
    request = build_train_request("queued", FAST_SPEC, data=np.zeros((request_mib * 2**16, 4), np.float32))
    initial_mib = reset_peak_memory(server.process.pid)
    calls = []
    for _ in range(job_count):
        calls.append(stub.Train.future(request))  # Each caller keeps waiting for its job.
        wait_until(lambda: len(client.list_jobs("queued")) == len(calls))
    assert read_memory_mib(server.process.pid, "VmHWM") - initial_mib < job_count * request_mib / 2
    assert len(list(server.store.glob("spool/*/*/request"))) == 1 + job_count

    for call in calls:
        call.cancel()
    wait_until(lambda: all(job.done for job in client.list_jobs("queued")))
    client.cancel_job(blocking_job.id)
    wait_until(lambda: not list(server.store.glob("spool/*/*/request")))


def test_outputs_of_many_classes_are_counted_before_training(limited_server):
    labels = np.arange(9000) % 3000
    spec = neurond.MLP(hidden=(4,), members=1, encoding="standard", task="classification", validation=0)
    with pytest.raises(neurond.TooLargeError, match="3,000 outputs for each of"):
        limited_server.create_client().train("classes", np.resize(X, (len(labels), 4)), labels, spec=spec)


def test_memory_limit_holds_during_preparation(limited_server):
    records = "[" + ",".join(['{"x":1.5,"y":2.5}'] * 1_000_000) + "]"
    request = pb.TrainRequest(name="records", data={"records": records}, target=["y"])
    _, reason, message = capture_rpc_failure(lambda: limited_server.create_stub().Train(request))
    assert reason == "TOO_LARGE"
    assert "--job-memory-mib=64" in message
    assert limited_server.create_client().train("next", X, Y, spec=FAST_SPEC).version == 1


def test_max_seconds_ends_preparation(client, model_name):
    level_count = 400_000
    table = {"id": [f"user {index}" for index in range(level_count)], "y": np.arange(level_count) % 2}
    with pytest.raises(
        neurond.DeadlineExceededError, match=r"max_seconds=0\.1 elapsed while the data was being prepared"
    ):
        client.train(model_name, table, target="y", types={"id": "category"}, max_seconds=0.1)
    assert model_name not in [model.name for model in client.list_models()]


def test_widest_table_is_trained_and_served(client, model_name, soak):
    column_count = 1_000_000 if soak else 10_000
    rows = np.random.default_rng(0).integers(0, 9, (4, column_count), np.uint8)
    spec = neurond.MLP(hidden=(1,), members=1, encoding="standard", validation=0, epochs=1)
    assert len(client.train(model_name, rows, [0, 1, 0, 1], spec=spec).columns) == 1 + column_count
    assert len(client.predict(model_name, rows).values) == len(rows)
    with pytest.raises(neurond.TooLargeError, match="columns: 1,000,001 exceeds"):
        client.train(model_name, np.zeros((2, 1_000_001), np.uint8), [0, 1], spec=spec)
