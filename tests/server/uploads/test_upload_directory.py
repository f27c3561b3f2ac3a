import itertools
import shutil
import threading

import numpy as np
import pytest

import neurond
from neurond.protocol import data_codec
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from tests.server.samples import (
    FAST_SPEC,
    X,
    Y,
    build_train_request,
    capture_rpc_failure,
    have_equal_weights,
    list_uploads,
)
from tests.support.servers import Server, wait_until


def build_upload_request(array):
    return pb.UploadDatasetRequest(data=data_codec.encode_data(array))


def upload_arrays(stub, *arrays):
    """Upload `arrays` as the chunks of 1 dataset, and return a message that refers to it."""
    response = stub.UploadDataset(map(build_upload_request, arrays))
    return data_pb2.Data(dataset_id=response.dataset_id)


def generate_stalled_upload(resume_event):
    yield build_upload_request(X)
    resume_event.wait(60)


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    flags = ("--upload-seconds", 1, "--stall-seconds", 0.5, "--max-upload-mib", 1)
    with Server(tmp_path_factory.mktemp("store"), *flags) as server:
        yield server


def test_upload_is_reusable_and_trains_same_weights_as_inline_data(client, stub, model_name):
    data = upload_arrays(stub, X[:70], X[70:])
    stub.Train(build_train_request(model_name))
    stub.Train(build_train_request(model_name, data=data))
    stub.Train(build_train_request(model_name, data=data))
    assert have_equal_weights(client.get_weights(f"{model_name}:1"), client.get_weights(f"{model_name}:3"))
    assert stub.Evaluate(pb.EvaluateRequest(model=model_name, data=data, labels=data_codec.encode_data(Y))).rows == 200


def test_request_id_is_rejected_for_another_upload_and_joined_for_the_same_rows(client, model_name):
    rows = np.tile(X, (500, 1))
    labels = np.tile(Y, 500)
    options = {"spec": FAST_SPEC, "request_id": model_name}
    assert [client.train(model_name, rows, labels, **options).version for _ in range(2)] == [1, 1]
    rows[-1, -1] += 1
    with pytest.raises(neurond.AlreadyExistsError, match="different request"):
        client.train(model_name, rows, labels, **options)


def test_retry_joins_its_job_after_the_upload_is_deleted(server, stub, model_name):
    data = upload_arrays(stub, X)
    request = build_train_request(model_name, data=data, request_id=model_name)
    expected = stub.Train(request)
    (upload_directory,) = server.store.glob(f"spool/*/{data.dataset_id}")
    shutil.rmtree(upload_directory)
    assert stub.Train(request) == expected


def test_sdk_upload_is_deleted_when_its_job_succeeds_or_fails(server, client, model_name):
    initial_uploads = set(list_uploads(server))
    rows = np.tile(X, (500, 1))
    labels = np.tile(Y, 500)
    assert client.train(model_name, rows, labels, spec=FAST_SPEC).rows == 100_000
    with pytest.raises(neurond.InvalidDataError):
        client.train(model_name, rows, labels[1:], spec=FAST_SPEC)
    with pytest.raises(neurond.InvalidArgumentError):
        client.train("../x", rows, labels, spec=FAST_SPEC)
    wait_until(lambda: set(list_uploads(server)) <= initial_uploads)


@pytest.mark.parametrize("dataset_id", ["0" * 32, "../../models", "."])
def test_unknown_dataset_id_returns_not_found(stub, model_name, dataset_id):
    request = build_train_request(model_name, data=data_pb2.Data(dataset_id=dataset_id))
    code, _, _ = capture_rpc_failure(lambda: stub.Train(request))
    assert code == "NOT_FOUND"


def test_unused_upload_expires(limited_server):
    stub = limited_server.create_stub()
    data = upload_arrays(stub, X)
    assert list_uploads(limited_server)
    wait_until(lambda: not list_uploads(limited_server))
    code, _, message = capture_rpc_failure(lambda: stub.Train(build_train_request("m", data=data)))
    assert code == "NOT_FOUND"
    assert "expired" in message


def test_upload_over_size_limit_is_rejected_before_stream_ends(limited_server):
    infinite_requests = itertools.repeat(build_upload_request(X))
    code, reason, _ = capture_rpc_failure(lambda: limited_server.create_stub().UploadDataset(infinite_requests))
    assert (code, reason) == ("RESOURCE_EXHAUSTED", "TOO_LARGE")
    wait_until(lambda: not list_uploads(limited_server))


def test_stalled_upload_times_out(limited_server):
    resume_event = threading.Event()
    requests = generate_stalled_upload(resume_event)
    code, _, message = capture_rpc_failure(lambda: limited_server.create_stub().UploadDataset(requests))
    resume_event.set()
    assert (code, message) == ("DEADLINE_EXCEEDED", "the caller sent no message within --stall-seconds=0.5")


def test_cancelled_upload_is_deleted(server, stub):
    initial_uploads = set(list_uploads(server))
    resume_event = threading.Event()
    call = stub.UploadDataset.future(generate_stalled_upload(resume_event))
    wait_until(lambda: set(list_uploads(server)) - initial_uploads)
    call.cancel()
    resume_event.set()
    wait_until(lambda: set(list_uploads(server)) <= initial_uploads)


def test_uploads_of_killed_server_are_deleted_by_next_server(start_server):
    killed_server = start_server()
    upload_arrays(killed_server.create_stub(), X)
    killed_server.stop()
    assert list_uploads(killed_server)
    assert not list_uploads(start_server())
