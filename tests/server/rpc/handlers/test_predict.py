"""Predict and PredictStream, through the generated gRPC stub."""

import numpy as np
import pytest
from google.protobuf import json_format

from neurond.protocol.data_codec import decode_array, encode_data
from neurond.v1 import service_pb2 as pb
from tests.server.samples import X, build_predict_request, capture_rpc_failure

pytestmark = pytest.mark.usefixtures("model_file")


def run_stream(stub, *messages):
    """Send each list of calls as 1 message, and return the results by call ID."""
    requests = (pb.PredictStreamRequest(calls=calls) for calls in messages)
    return {result.id: result for response in stub.PredictStream(requests) for result in response.results}


def build_call(call_id, rows=X[:2], model="sample", parts=()):
    return pb.PredictCall(id=call_id, request=build_predict_request(model, rows), parts=parts)


def test_predict_accepts_json_request_and_returns_typed_lists(stub, client):
    request_json = {"model": "sample", "data": {"array": {"shape": [1, 4], "numbers": X[0].tolist()}}}
    response = stub.Predict(json_format.ParseDict(request_json, pb.PredictRequest()))
    expected = client.predict("sample", X[:1])
    assert (response.version, response.classes.integers, response.values.integers) == (1, [0, 1], [*expected.values])
    assert response.probabilities.numbers == expected.probabilities[0].tolist()


def test_predict_reads_uploaded_dataset(stub):
    upload = stub.UploadDataset(iter([pb.UploadDatasetRequest(data=encode_data(X), once=True)]))
    request = pb.PredictRequest(model="sample", data={"dataset_id": upload.dataset_id})
    assert stub.Predict(request) == stub.Predict(build_predict_request("sample", X))


def test_answer_is_identical_inline_offloaded_and_on_stream(stub):
    many_rows = np.tile(X, (500, 1))
    expected = decode_array(stub.Predict(build_predict_request("sample")).probabilities)
    responses = [stub.Predict(build_predict_request("sample", many_rows[:100_000]))]
    responses += [
        result.response
        for result in run_stream(
            stub, [build_call(1)], [build_call(2), build_call(3, X)], [build_call(4, many_rows)]
        ).values()
    ]
    assert len(responses) == 5
    for response in responses:
        np.testing.assert_array_equal(decode_array(response.probabilities)[:2], expected)


def test_failed_call_does_not_affect_other_calls_or_stream(stub):
    invalid_calls = [
        build_call(1, X[:, :3]),
        build_call(2, model="absent"),
        build_call(3, parts=[1, 2]),
        build_call(4, parts=[2, 0]),
        pb.PredictCall(id=5),
    ]
    calls = [*invalid_calls, build_call(6)]
    for messages in ([calls], [[single_call] for single_call in calls]):
        results = run_stream(stub, *messages)
        expected_reasons = ["INVALID_DATA", "NOT_FOUND", "INVALID_DATA", "INVALID_DATA", "INVALID_ARGUMENT", ""]
        assert [results[call_id].failure.reason for call_id in range(1, 7)] == expected_reasons
        assert [call_id for call_id, result in results.items() if result.HasField("response")] == [6]


def test_parts_get_separate_results_only_when_one_has_error(stub):
    results = run_stream(
        stub, [build_call(1, parts=[1, 1]), build_call(2, np.float32([X[0], [np.inf] * 4]), parts=[1, 1])]
    )
    assert (results[1].response.values.shape, len(results[1].parts)) == ([2], 0)
    valid_part, invalid_part = results[2].parts
    assert valid_part.response.values.shape == [1]
    assert invalid_part.failure.message.startswith("row 0, column 'x0'")


def test_stream_rejects_message_with_too_many_calls(stub):
    code, reason, _ = capture_rpc_failure(lambda: run_stream(stub, [build_call(1, parts=[1] * 5000)]))
    assert (code, reason) == ("RESOURCE_EXHAUSTED", "TOO_LARGE")
