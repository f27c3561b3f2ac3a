"""Sends every kind of oversized call to a replica at once, and measures its peak memory.

With --soak, the replica has the settings of its Kubernetes manifest, and must stay within the manifest's memory limit.
"""

import contextlib
import functools
import json
import re
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest

import neurond
from neurond.protocol.data_codec import encode_data
from neurond.protocol.status import from_status
from neurond.v1 import service_pb2 as pb
from tests.client.transport.conftest import ThreadSafeAdapter
from tests.server.samples import X, Y, build_predict_request, populate_store
from tests.support.memory import read_peak_tree_memory_mib, reset_peak_memory
from tests.support.servers import Server, wait_until

MANIFEST = (Path(__file__).parents[2] / "deploy/kubernetes/replicas.yaml").read_text()
MANIFEST_VARIABLES = dict(re.findall(r'name: (NEUROND_\w+), value: "(\w+)"', MANIFEST))
MANIFEST_MEMORY_MIB = 1024 * int(re.search(r"limits: {memory: (\d+)Gi}", MANIFEST)[1])
QUICK_VARIABLES = MANIFEST_VARIABLES | {"NEUROND_MAX_PENDING_MIB": "64", "NEUROND_MAX_MESSAGE_MIB": "4"}
MIB = 2**20
# The manifest limits the age of a connection, and a call can fail while one closes.
RETRIED_OUTCOMES = ("BUSY", "UNAVAILABLE")


def generate_rows(row_count):
    return np.resize(X, (row_count, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def replica(shared_server, tmp_path_factory, soak):
    directory = tmp_path_factory.mktemp("replica")
    client = shared_server.create_client()

    def train_version(data, labels, **options):
        spec = neurond.MLP(epochs=1, members=1, encoding="standard", validation=0, **options)
        model = client.train("memory-bounds", data, labels, spec=spec)
        client.export_model(model.reference, directory / "exported")
        return (directory / "exported").read_bytes()

    def train_classifier(class_count):
        labels = np.arange(2 * class_count) % class_count
        return train_version(generate_rows(len(labels)), labels, hidden=(8,), task="classification")

    versions = {
        "small": train_version(X, Y, hidden=(8,)),
        "deep": train_version(X, Y, hidden=(512, 512), activation="relu"),
        "classes-1000": train_classifier(1000),
        "classes-5000": train_classifier(5000),
    }
    if soak:  # These fill the cache, and are evicted in turn.
        large_version = train_version(X, Y, hidden=(1400, 1400))
        versions |= {f"large-{index}": large_version for index in range(12)}
    populate_store(directory / "store", **versions)
    with Server(
        directory / "store", "--spool", directory / "spool", env=MANIFEST_VARIABLES if soak else QUICK_VARIABLES
    ) as server:
        replica_client = server.create_client()
        for name in versions:
            replica_client.predict(name, generate_rows(1))
        replica_client.predict("small", build_records(1))
        replica_client.explain("deep", generate_rows(1))
        yield server


def build_records(row_count):
    return [{"x0": 1.25, "x1": 2.5, "x2": 3.75, "x3": 4.125}] * row_count


def serialize_records_request(size_mib):
    row_count = int(size_mib * MIB) // (2 + len(json.dumps(build_records(1)[0])))
    return pb.PredictRequest(model="small", data={"records": json.dumps(build_records(row_count))}).SerializeToString()


def serialize_class_request(row_count, raw):
    return pb.PredictRequest(
        model="classes-1000", data=encode_data(generate_rows(row_count)), raw=raw
    ).SerializeToString()


def get_outcome(call):
    """Run `call`, and return "OK" or the reason of its error."""
    try:
        call()
    except grpc.RpcError as error:
        return from_status(error).reason
    except neurond.NeurondError as error:
        return error.reason
    return "OK"


def build_loads(replica, soak):
    """Return, by name, a call and its expected outcome."""
    scale = 4 if soak else 1
    max_message_mib = 4 * scale
    client = replica.create_client()

    def bind(method, payload, timeout=None):
        channel = replica.create_channel([("grpc.max_receive_message_length", -1)])
        return functools.partial(channel.unary_unary(f"/neurond.v1.ModelService/{method}"), payload, timeout=timeout)

    matrix = build_predict_request("small", generate_rows(scale * 2**17)).SerializeToString()
    integers = pb.PredictRequest(
        model="small", data={"array": {"shape": [scale * 2**19, 4], "integers": [1] * scale * 2**21}}
    )
    # Each empty message has 2 bytes, and many times that once it is parsed.
    empty_columns = pb.PredictRequest(model="small", data={"columns": {"columns": [{}] * 2**10}}).SerializeToString()
    evaluation = pb.EvaluateRequest(
        model="classes-5000", data=encode_data(generate_rows(10)), labels=encode_data(np.arange(10))
    )
    explanation = pb.ExplainRequest(model="deep", data=encode_data(generate_rows(20_000)))
    loads = {
        "20,000 rows of 1,000 classes": (bind("Predict", serialize_class_request(20_000, raw=False)), "TOO_LARGE"),
        "the same through the SDK": (lambda: client.predict("classes-1000", generate_rows(5000 * scale)), "OK"),
        "the largest raw response": (bind("Predict", serialize_class_request(2000 * scale, raw=True)), "OK"),
        "the largest list response": (bind("Predict", serialize_class_request(1000 * scale, raw=False)), "OK"),
        "records above the message limit": (
            bind("Predict", serialize_records_request(123 if soak else 5)),
            "TOO_LARGE",
        ),
        "records below it": (bind("Predict", serialize_records_request(0.6 * max_message_mib)), "OK"),
        "a large matrix": (bind("Predict", matrix), "OK"),
        "1-byte integers": (bind("Predict", integers.SerializeToString()), "TOO_LARGE"),
        "empty messages": (bind("Predict", empty_columns * 1500 * scale), "TOO_LARGE"),
        "Evaluate of 5,000 classes": (bind("Evaluate", evaluation.SerializeToString()), "TOO_LARGE"),
        "abandoned Explain": (bind("Explain", explanation.SerializeToString(), timeout=0.5), "DEADLINE_EXCEEDED"),
    }
    if soak:
        loads["cache churn"] = (lambda: [client.predict(f"large-{index}", X) for index in range(12)], "OK")
        loads["export"] = (
            lambda: list(replica.create_stub().ExportModel(pb.ExportModelRequest(model="large-0"))),
            "OK",
        )
    return loads


def test_replica_stays_within_memory_and_answers_small_calls(replica, soak):
    loads = build_loads(replica, soak)
    close_streams = threading.Event()
    stream_stub = replica.create_stub()
    initial_mib = reset_peak_memory(replica.process.pid)
    outcomes = Counter()
    end_time = time.monotonic() + (60 if soak else 0)

    def repeat_call(name):
        has_run = False
        while not has_run or time.monotonic() < end_time:
            outcome = get_outcome(loads[name][0])
            outcomes[name, outcome] += 1
            has_run = outcome not in RETRIED_OUTCOMES
            time.sleep(0 if outcome == "OK" else 0.2)

    def send_nothing():
        close_streams.wait()
        yield from ()

    client = replica.create_client()
    stub = replica.create_stub()
    small_calls = {
        "SDK": lambda: client.predict("small", generate_rows(1)),
        "unary": lambda: stub.Predict(build_predict_request("small", generate_rows(1))),
    }
    small_call_seconds = defaultdict(list)
    with contextlib.ExitStack() as stack:
        stack.callback(close_streams.set)
        idle_streams = [stream_stub.PredictStream(send_nothing()) for _ in range(1000 if soak else 10)]
        callers_per_load = 3 if soak else 1
        thread_pool = stack.enter_context(ThreadPoolExecutor(callers_per_load * len(loads)))
        futures = [thread_pool.submit(repeat_call, name) for name in [*loads] * callers_per_load]
        while not all(future.done() for future in futures):
            for name, call in small_calls.items():
                start_time = time.monotonic()
                assert call().version == 1
                small_call_seconds[name].append(time.monotonic() - start_time)
            time.sleep(0.05)
        assert [future.result() for future in futures]
        assert not any(stream.done() for stream in idle_streams)

    peak_mib = read_peak_tree_memory_mib(replica.process.pid)
    print(f"{initial_mib:.0f} MiB before, {peak_mib:.0f} MiB at the peak; {sorted(outcomes.items())}")
    for name, seconds in small_call_seconds.items():
        print(f"small {name} calls: median {np.median(seconds):.3f} s, maximum {max(seconds):.3f} s")
    final_outcomes = {(name, outcome) for name, outcome in outcomes if outcome not in RETRIED_OUTCOMES}
    assert final_outcomes == {(name, outcome) for name, (_, outcome) in loads.items()}
    # The margin is for messages in transit, and for freed memory that the allocator keeps.
    assert peak_mib < (MANIFEST_MEMORY_MIB if soak else initial_mib + 2 * 64)


def test_sdk_splits_by_response_size_without_changing_answers(replica):
    client = replica.create_client()
    rows = generate_rows(6000)
    rows[5000, 1] = 1e9
    with pytest.raises(grpc.RpcError) as error_info:
        replica.create_stub().Predict(build_predict_request("classes-5000", rows))
    assert 1 < from_status(error_info.value).suggested_row_count < len(rows)

    answer = client.predict("classes-1000", rows)
    assert [issue.row_index for issue in answer.cell_issues.issues] == [5000]
    np.testing.assert_array_equal(
        answer.probabilities[-100:], client.predict("classes-1000", rows[-100:]).probabilities
    )


def read_cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def measure_cpu_seconds_until_idle(server):
    def is_idle():
        previous_seconds = read_cpu_seconds(server)
        time.sleep(0.3)
        return read_cpu_seconds(server) - previous_seconds < 0.02

    start_seconds = read_cpu_seconds(server)
    wait_until(is_idle)
    return read_cpu_seconds(server) - start_seconds


@pytest.mark.parametrize("method", ["Explain", "Predict"])
def test_work_stops_when_its_caller_leaves(replica, method):
    request_type = getattr(pb, f"{method}Request")
    request = request_type(model="deep", data=encode_data(generate_rows(20_000 if method == "Explain" else 200_000)))
    start_seconds = read_cpu_seconds(replica)
    call = getattr(replica.create_stub(), method).future(request)
    wait_until(lambda: call.done() or read_cpu_seconds(replica) > start_seconds + 0.1)
    assert call.cancel()
    assert measure_cpu_seconds_until_idle(replica) < 0.5


@pytest.mark.parametrize("client_type", [neurond.Client, ThreadSafeAdapter], ids=["blocking", "asyncio"])
def test_chunks_stop_after_predict_timeout(replica, client_type):
    with client_type(replica.address) as client:
        client.predict("deep", generate_rows(1))
        with pytest.raises(neurond.DeadlineExceededError):
            client.predict("deep", generate_rows(1_000_000), timeout=0.2)
        assert measure_cpu_seconds_until_idle(replica) < 0.3
        assert len(client.predict("small", generate_rows(100_000)).values) == 100_000


def test_cancelled_stream_call_stops_and_stream_continues(replica):
    def build_request(call_id, model, row_count):
        call = pb.PredictCall(id=call_id, request=build_predict_request(model, generate_rows(row_count)))
        call.request.raw = True
        return pb.PredictStreamRequest(calls=[call])

    requests = [
        build_request(1, "deep", 100_000),
        pb.PredictStreamRequest(cancelled_ids=[1, 7]),
        build_request(2, "small", 1),
    ]
    responses = replica.create_stub().PredictStream(iter(requests))
    reasons = [(result.id, result.failure.reason) for response in responses for result in response.results]
    assert sorted(reasons) == [(1, "CANCELLED"), (2, "")]
