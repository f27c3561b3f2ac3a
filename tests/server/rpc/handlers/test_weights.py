"""Repeated GetWeights calls, whose responses the server may reuse."""

import pytest

import neurond
from tests.server.samples import X, Y


def test_repeated_call_detects_file_that_was_corrupted_since(client, server, model_name):
    model = client.train(model_name, X, Y, spec=neurond.Perceptron(epochs=1))
    client.get_weights(model)
    path = server.store / "models" / model_name / "1.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))

    with pytest.raises(neurond.DamagedVersionError, match=f"{model_name}:1"):
        client.get_weights(model)
    client.delete_model(model_name, all_versions=True)
