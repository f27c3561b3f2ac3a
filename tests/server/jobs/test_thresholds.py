"""The positive class and the decision threshold, through a server."""

import asyncio

import numpy as np
import pytest

import neurond
from neurond.protocol.data_codec import decode_array, encode_data
from neurond.v1 import service_pb2 as pb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
Y = np.where(X[:, 0] + RNG.normal(size=len(X)) > 1, "Churned", "Stayed")
OPTIONS = {"epochs": 10, "members": 1, "hidden": (8,)}


@pytest.fixture
def model(client, model_name):
    return client.train(model_name, X, Y, spec=neurond.MLP(**OPTIONS, positive_class="Churned", threshold=0.2))


def compute_expected_labels(client, model, rows, threshold):
    return np.where(client.predict(model.reference, rows).probabilities[:, 0] > threshold, "Churned", "Stayed").tolist()


def test_training_and_tuning_inherit_decision_rule_and_warn_about_columns(client, model):
    spec = neurond.MLP(**OPTIONS)
    for retrained in (
        client.train(model.name, X[:, :2], Y, spec=spec, promote=False),
        client.tune(model.name, X[:, :2], Y, spec=spec, trials=2),
    ):
        assert (retrained.positive_class, retrained.spec.threshold) == ("Churned", 0.2)
        assert any("threshold 0.2" in note and model.reference in note for note in retrained.notes)
        assert any("no longer features: 'x2'" in warning for warning in retrained.warnings)
    assert client.evaluate(model.reference, X, Y).positive_class == "Churned"
    assert client.train(model.name, X, Y, spec=neurond.MLP(**OPTIONS, threshold="default")).spec.threshold is None


def test_predict_threshold_applies_in_every_interface(client, stub, model, tmp_path):
    rows = np.tile(X, (100, 1))  # large enough to be split into chunks
    expected = compute_expected_labels(client, model, rows, 0.4)
    assert client.predict(model.name, rows, threshold=0.4).values.tolist() == expected
    client.export_model(model.name, tmp_path / "model.safetensors")
    assert neurond.load(tmp_path / "model.safetensors").predict(rows, threshold=0.4).values.tolist() == expected
    response = stub.Predict(pb.PredictRequest(model=model.name, data=encode_data(X), threshold=0))
    assert set(decode_array(response.values)) == {"Churned"}


def test_concurrent_calls_keep_their_own_thresholds(server, client, model):
    thresholds = [None, 0.0, 0.4, 1.0] * 5

    async def predict_concurrently():
        async with neurond.AsyncClient(server.address) as async_client:
            return await asyncio.gather(*(async_client.predict(model.name, X, threshold=value) for value in thresholds))

    for threshold, answer in zip(thresholds, asyncio.run(predict_concurrently()), strict=True):
        assert answer.values.tolist() == compute_expected_labels(
            client, model, X, 0.2 if threshold is None else threshold
        )


def test_invalid_threshold_fails_only_its_call(client, stub, model):
    calls = [
        pb.PredictCall(id=index, request=pb.PredictRequest(model=model.name, data=encode_data(X[:2]), threshold=value))
        for index, value in enumerate([np.nan, 0.5, 1.5])
    ]
    responses = stub.PredictStream(iter([pb.PredictStreamRequest(calls=calls)]))
    has_failed = {result.id: result.HasField("failure") for response in responses for result in response.results}
    assert has_failed == {0: True, 1: False, 2: True}
    for threshold in ("f1", True, -0.1):
        with pytest.raises(neurond.InvalidArgumentError, match="threshold must be a number"):
            client.predict(model.name, X, threshold=threshold)
