import threading

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import neurond
from neurond.v1 import service_pb2 as pb
from tests.server.samples import (
    X,
    build_predict_request,
    capture_rpc_failure,
)
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    flags = "--max-message-mib", 1, "--max-import-mib", 1, "--max-pending-mib", 1, "--max-calls", 3
    with Server(tmp_path_factory.mktemp("store"), *flags) as server:
        yield server


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_message_size_limit_applies_after_decompression(limited_server, compression):
    request = build_predict_request("m", np.zeros((2**17, 4), np.float32))
    assert (
        capture_rpc_failure(lambda: limited_server.create_stub().Predict(request, compression=compression))[0]
        == "RESOURCE_EXHAUSTED"
    )


def test_import_above_size_limit_is_rejected(limited_server):
    chunks = (pb.ImportModelRequest(name="m", chunk=bytes(2**19)) for _ in range(4))
    code, reason, _ = capture_rpc_failure(lambda: limited_server.create_stub().ImportModel(chunks))
    assert (code, reason) == ("RESOURCE_EXHAUSTED", "TOO_LARGE")


def test_idle_streams_hold_no_slot(limited_server):
    clients = [limited_server.create_client() for _ in range(6)]
    for client in clients * 2:
        with pytest.raises(neurond.NotFoundError):
            client.predict("absent", X)
    assert (
        capture_rpc_failure(lambda: limited_server.create_stub().Predict(build_predict_request("absent", X)))[0]
        == "NOT_FOUND"
    )


def test_calls_above_max_calls_are_rejected_except_control_calls(limited_server, model_file):
    stub = limited_server.create_stub()
    client = limited_server.create_client()
    for _ in range(2):
        client.import_model("controlled", model_file)
    close_streams = threading.Event()

    def is_call_rejected():
        return capture_rpc_failure(lambda: stub.Predict(build_predict_request("absent", X)))[1] == "BUSY"

    def send_one_chunk_then_idle():
        yield pb.UploadDatasetRequest(data={"array": {"numbers": [1]}})
        close_streams.wait(60)

    uploads = [stub.UploadDataset.future(send_one_chunk_then_idle()) for _ in range(3)]
    wait_until(lambda: len(list(limited_server.store.glob("spool/*/*/0"))) == 3)
    assert is_call_rejected()
    health = health_pb2_grpc.HealthStub(limited_server.create_channel()).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    stub.SetAlias(pb.SetAliasRequest(model="controlled:1", alias="live"))
    assert client.get_model("controlled").version == 1
    close_streams.set()
    assert [upload.result().rows for upload in uploads] == [1] * 3
    assert not is_call_rejected()


def test_burst_of_calls_is_served_or_rejected_as_resource_exhausted(limited_server):
    get_model = limited_server.create_stub().GetModel
    capture_rpc_failure(lambda: get_model(pb.GetModelRequest(model="m")))
    calls = [get_model.future(pb.GetModelRequest(model="m")) for _ in range(4000)]
    assert {call.code().name for call in calls} <= {"NOT_FOUND", "RESOURCE_EXHAUSTED"}


def test_budget_rejects_large_requests_while_it_is_held_and_admits_small_ones(limited_server, model_file):
    stub = limited_server.create_stub()
    limited_server.create_client().import_model("held", model_file)
    close_stream = threading.Event()

    def send_one_chunk_then_idle():
        yield pb.UploadDatasetRequest(data={"array": {"dtype": "uint8", "raw": bytes(200_000)}})
        close_stream.wait(60)

    upload = stub.UploadDataset.future(send_one_chunk_then_idle())
    wait_until(lambda: any(path.stat().st_size > 2**16 for path in limited_server.store.glob("spool/*/*/0")))
    large_request = build_predict_request("absent", np.zeros((10_000, 4), np.float32))
    assert capture_rpc_failure(lambda: stub.Predict(large_request))[:2] == ("RESOURCE_EXHAUSTED", "BUSY")
    assert stub.Predict(build_predict_request("held", X[:1])).version == 1
    close_stream.set()
    upload.result()
    assert capture_rpc_failure(lambda: stub.Predict(large_request))[0] == "NOT_FOUND"


def test_stream_waits_for_byte_budget_held_by_its_own_batches(limited_server, model_file):
    client = limited_server.create_client()
    rows = [{"x0": 1.25, "x1": 2.5, "x2": 3.75, "x3": 4.125}] * 100_000
    client.import_model("streamed", model_file)
    wait_until(lambda: all(job.done for job in client.list_jobs()))
    assert len(client.predict("streamed", rows).values) == len(rows)


def test_malformed_message_is_invalid_argument(server):
    for method in ("Predict", "UploadDataset", "PredictStream"):
        call = server.create_channel().stream_stream(f"/neurond.v1.ModelService/{method}")
        assert capture_rpc_failure(lambda call=call: call(iter([b"\x0a\xff\xff"])))[0] == "INVALID_ARGUMENT"


def test_deeply_nested_records_are_rejected(stub, three_version_model):
    request = pb.PredictRequest(model=three_version_model, data={"records": '[{"x0":' + "[" * 100_000})
    assert capture_rpc_failure(lambda: stub.Predict(request))[0] == "INVALID_ARGUMENT"


def test_records_without_common_keys_are_rejected_before_expansion(client, model_name):
    with pytest.raises(neurond.TooLargeError, match="keys that records lack"):
        client.train(model_name, [{f"key{row}": 1, "label": row % 2} for row in range(20_000)], target="label")


def test_error_about_5000_columns_is_truncated_and_keeps_its_status(client, model_name):
    with pytest.raises(neurond.InvalidArgumentError) as error_info:
        client.train(model_name, [{"a": 1, "b": 0}] * 4, target=[f"缺少的列{index}" for index in range(5000)])
    assert "缺少的列0" in str(error_info.value)
    assert len(str(error_info.value)) < 2100
