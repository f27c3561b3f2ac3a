import grpc
import numpy as np
import pytest

from neurond.protocol.status import from_status
from neurond.v1 import service_pb2 as pb
from neurond.v1.service_pb2_grpc import ModelServiceStub
from tests.server.samples import (
    LONG_RUNNING_SPEC,
    RECORDS,
    X,
    build_predict_request,
    build_train_request,
    capture_rpc_failure,
)
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def http_stub(server):
    return ModelServiceStub(server.create_channel(http=True))


@pytest.mark.parametrize("compression", list(grpc.Compression), ids=lambda compression: compression.name)
@pytest.mark.parametrize("repeat_count", [1, 400])
def test_response_equals_that_of_the_grpc_port(stub, http_stub, model_file, compression, repeat_count):
    request = build_predict_request("sample", np.tile(X, (repeat_count, 1)))
    assert http_stub.Predict(request, compression=compression, timeout=60) == stub.Predict(request)


def test_concurrent_calls_get_their_own_responses(stub, http_stub, model_file):
    requests = [build_predict_request("sample", X[index : index + 1]) for index in range(len(X))]
    futures = [http_stub.Predict.future(request) for request in requests]
    assert [future.result() for future in futures] == [stub.Predict(request) for request in requests]


def test_status_details_equal_those_of_the_grpc_port(stub, http_stub, table_model):
    request = build_predict_request(table_model, [RECORDS[0] | {"size": "größe 100%"}])
    error, expected_error = (from_status(each.Predict.future(request).exception()) for each in (http_stub, stub))
    assert (type(error), str(error)) == (type(expected_error), str(expected_error))
    assert error.cell_issues == expected_error.cell_issues
    assert error.cell_issues.issues[0].column_name == "size"


def test_streaming_method_names_the_grpc_port(server, http_stub):
    code, _, message = capture_rpc_failure(lambda: http_stub.PredictStream(iter([pb.PredictStreamRequest()])))
    assert code == "UNIMPLEMENTED"
    assert message.endswith(f"gRPC port, {server.address.rpartition(':')[2]}")


def test_deadline_cancels_the_job(client, http_stub, model_name):
    request = build_train_request(model_name, LONG_RUNNING_SPEC, request_id=model_name)
    assert capture_rpc_failure(lambda: http_stub.Train(request, timeout=0.5))[0] == "DEADLINE_EXCEEDED"
    wait_until(lambda: client.get_job(model_name).state == "cancelled")


def test_staged_request_replaces_the_body(stub, http_stub, model_file):
    request = build_predict_request("sample")
    content = request.ByteSize().to_bytes(4) + request.SerializeToString()
    staged_id = http_stub.StageRequest(pb.StageRequestRequest(content=content)).id
    response = http_stub.Predict(pb.PredictRequest(), metadata=[("neurond-staged-request", staged_id)])
    assert response == stub.Predict(request)


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_message_limit_applies_after_decompression(limited_server, compression):
    stub = ModelServiceStub(limited_server.create_channel(http=True))
    request = build_predict_request("sample", np.zeros((100_000, 4), np.float32))
    failure = capture_rpc_failure(lambda: stub.Predict(request, compression=compression))
    assert failure[:2] == ("RESOURCE_EXHAUSTED", "TOO_LARGE")
