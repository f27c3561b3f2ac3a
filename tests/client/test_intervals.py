"""Every interface returns the same prediction intervals."""

import asyncio
import json
import urllib.request

import numpy as np
import pandas as pd
import pytest

import neurond
from neurond.protocol.data_codec import encode_data
from neurond.protocol.status import StreamResetError
from neurond.transport.predict_stream import BlockingPredictStreamClient
from neurond.v1 import service_pb2 as pb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"], index=pd.RangeIndex(1000, 1400, name="id"))
TARGETS = pd.DataFrame(X + RNG.normal(size=(400, 2)), columns=["rent", "price"], index=FRAME.index)


@pytest.fixture(scope="module")
def model(client):
    spec = neurond.MLP(epochs=2, hidden=(4,), members=3)
    return client.train("intervals", FRAME.join(TARGETS), target=["price", "rent"], spec=spec)


@pytest.fixture(scope="module")
def local_model(client, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("intervals") / "model.safetensors"
    client.export_model(model, path)
    return neurond.load(path)


def post_json(server, path, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://{server.http_address}{path}", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def assert_same_bounds(actual, expected):
    assert actual.lower.shape == actual.upper.shape == actual.values.shape
    assert np.array_equal([actual.lower, actual.upper], [expected.lower, expected.upper])


def test_concurrent_calls_get_their_own_intervals(server, model, local_model):
    calls = [(X[index : index + 2], interval) for index in range(6) for interval in (0.5, None, 0.9)]

    async def predict_all():
        async with neurond.AsyncClient(server.address) as client:
            return await asyncio.gather(*(client.predict(model, rows, interval=interval) for rows, interval in calls))

    for (rows, interval), answer in zip(calls, asyncio.run(predict_all()), strict=True):
        if interval is None:
            assert answer.lower is answer.upper is None
        else:
            assert_same_bounds(answer, local_model.predict(rows, interval=interval))


def test_chunked_call_has_bounds_for_all_rows(client, model, local_model):
    rows = np.tile(X, (200, 1))
    answer = client.predict(model, rows, interval=0.8)
    assert_same_bounds(answer, local_model.predict(rows, interval=0.8))
    assert np.array_equal(answer.lower[-400:], answer.lower[:400])
    assert answer.columns == ("price", "rent")


def test_unary_fallback_has_bounds(client, model, local_model, monkeypatch):
    def reset_stream(stream, call):
        raise StreamResetError("reset")

    monkeypatch.setattr(BlockingPredictStreamClient, "send_call", reset_stream)
    assert_same_bounds(client.predict(model, X, interval=0.8), local_model.predict(X, interval=0.8))


def test_http_rows_have_bounds(server, model, local_model):
    body = {"records": FRAME[:2].to_dict("records"), "interval": 0.8}
    rows = post_json(server, f"/v1/models/{model.name}/predict", body)["predictions"]
    expected = local_model.predict(X[:2], interval=0.8)
    assert [[row["lower"]["price"], row["lower"]["rent"]] for row in rows] == expected.lower.tolist()
    assert [[row["upper"]["price"], row["upper"]["rent"]] for row in rows] == expected.upper.tolist()


def test_to_pandas_keeps_index_and_names_targets(client, model, local_model):
    answer = client.predict(model, FRAME[::-3], interval=0.8)
    frame = answer.to_pandas()
    assert frame.index.equals(FRAME.index[::-3])
    assert list(frame) == [f"{prefix}_{name}" for prefix in ("prediction", "lower", "upper") for name in answer.columns]
    assert np.array_equal(frame["upper_rent"], answer.upper[:, 1])
    pd.testing.assert_frame_equal(local_model.predict(FRAME[::-3], interval=0.8).to_pandas(), frame)
    assert client.predict(model, FRAME.loc[1007]).to_pandas().index.tolist() == [1007]
    assert client.predict(model, X[:2]).to_pandas().index.tolist() == [0, 1]


def test_to_pandas_has_probability_of_each_class():
    answer = neurond.Answer(np.array([True]), np.array([[0.25, 0.75]]), classes=np.array([False, True]))
    expected = [{"prediction": True, "probability_false": 0.25, "probability_true": 0.75}]
    assert answer.to_pandas().to_dict("records") == expected


def test_invalid_interval_fails_only_its_call(client, stub, model):
    calls = [
        pb.PredictCall(id=index, request=pb.PredictRequest(model=model.name, data=encode_data(X[:2]), interval=value))
        for index, value in enumerate([np.nan, 0.5, 0, None, 0])
    ]
    responses = stub.PredictStream(iter([pb.PredictStreamRequest(calls=calls)]))
    has_failed = {result.id: result.HasField("failure") for response in responses for result in response.results}
    assert has_failed == {0: True, 1: False, 2: True, 3: False, 4: True}
    with pytest.raises(neurond.InvalidArgumentError, match="interval must be a number"):
        client.predict(model, X, interval="80%")


def test_open_inference_parameter_adds_outputs(server, model, local_model):
    body = {
        "inputs": [{"name": "input", "datatype": "FP64", "shape": [1, 2], "data": X[0].tolist()}],
        "parameters": {"interval": 0.8},
    }
    outputs = {
        item["name"]: item["data"] for item in post_json(server, f"/v2/models/{model.name}/infer", body)["outputs"]
    }
    assert outputs["upper"] == local_model.predict(X[:1], interval=0.8).upper[0].tolist()
