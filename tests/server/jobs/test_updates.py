"""Training that starts from an existing version, and promotion of the result."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurond
from tests.server.samples import (
    FAST_SPEC,
    LONG_RUNNING_SPEC,
    SMALL_MLP_OPTIONS,
    X,
    Y,
    have_equal_weights,
    wait_until_running,
)

ACCURATE_SPEC = neurond.MLP(epochs=60, learning_rate=0.02, **SMALL_MLP_OPTIONS)
VALIDATION_DATA = (X[150:], Y[150:])


def test_update_after_restart_produces_same_weights(server, client, start_server, model_name):
    original_server = start_server(store=server.store)
    original_client = original_server.create_client()
    original_client.train(model_name, X, Y, spec=FAST_SPEC)
    expected_probabilities = original_client.predict(model_name, X).probabilities
    original_client.set_alias(model_name, "stable")
    update_before_restart = original_client.update(model_name, X[:32], Y[:32], promote=False)
    original_server.stop()

    update_after_restart = client.update(model_name, X[:32], Y[:32])
    assert update_after_restart.parent == f"{model_name}:1"
    actual_weights = client.get_weights(update_after_restart.reference)
    assert have_equal_weights(actual_weights, client.get_weights(update_before_restart.reference))
    assert not have_equal_weights(actual_weights, client.get_weights(f"{model_name}:1"))
    np.testing.assert_array_equal(client.predict(f"{model_name}@stable", X).probabilities, expected_probabilities)


def test_training_1_epoch_10_times_equals_training_10_epochs(client, model_name):
    spec = neurond.MLP(epochs=1, learning_rate=0.01, schedule="constant", averaging=False, **SMALL_MLP_OPTIONS)
    expected_model = client.train(model_name, X, Y, spec=dataclasses.replace(spec, epochs=10))
    client.train(model_name, X, Y, spec=spec)
    for _ in range(9):
        client.update(model_name, X, Y, spec=spec)
    assert have_equal_weights(client.get_weights(model_name), client.get_weights(expected_model.reference))


def test_update_accepts_declared_class_and_rejects_undeclared_class(client, model_name):
    labels = np.array(list("abc"))[np.arange(200) % 3]
    assert client.train(model_name, X, labels, spec=FAST_SPEC, classes=list("abcd")).classes == tuple("abcd")
    assert client.predict(model_name, X[:1]).probabilities.shape == (1, 4)
    assert client.update(model_name, X[:1], ["d"]).version == 2
    with pytest.raises(neurond.InvalidDataError, match="'e'"):
        client.update(model_name, X[:1], ["e"])


def test_concurrent_updates_are_serialized(client, model_name, model_file):
    client.import_model(model_name, model_file)
    with ThreadPoolExecutor(6) as executor:
        models = list(executor.map(lambda start: client.update(model_name, X[start:], Y[start:]), range(6)))
    expected = [(parent_version + 1, f"{model_name}:{parent_version}") for parent_version in range(1, 7)]
    assert sorted((model.version, model.parent) for model in models) == expected


def test_update_of_version_older_than_live_is_aborted_unless_unpromoted(client, three_version_model):
    with pytest.raises(neurond.AbortedError, match=f"moved to {three_version_model}:3"):
        client.update(f"{three_version_model}:2", X, Y)
    assert client.update(f"{three_version_model}:2", X, Y, promote=False).aliases == ()


def test_update_is_aborted_when_live_alias_moves_during_training(client, three_version_model):
    model_name = three_version_model
    job = client.submit(model_name, X, Y, parent=model_name, spec=LONG_RUNNING_SPEC, max_seconds=1)
    wait_until_running(client, job.id)
    client.rollback(model_name)
    with pytest.raises(neurond.AbortedError, match=f"moved to {model_name}:2"):
        client.wait_job(job.id)
    assert [model.version for model in client.list_models(model_name)] == [1, 2, 3]


def test_if_better_promotes_only_better_version(client, model_name):
    def train_version(labels, spec):
        return client.train(
            model_name, X[:150], labels[:150], spec=spec, validation_data=VALIDATION_DATA, promote="if_better"
        )

    first_model = train_version(Y, FAST_SPEC)
    better_model = train_version(Y, ACCURATE_SPEC)
    worse_model = train_version(1 - Y, ACCURATE_SPEC)
    assert [model.promoted for model in (first_model, better_model, worse_model)] == [True, True, False]
    assert first_model.comparison is None
    assert (worse_model.comparison.metric, worse_model.comparison.live_version) == ("log_loss", 2)
    expected_loss = client.evaluate(model_name, *VALIDATION_DATA).metrics["log_loss"]
    assert worse_model.comparison.live == better_model.comparison.candidate == expected_loss
    assert client.get_model(model_name).version == 2


def test_if_better_does_not_promote_when_live_alias_moves_during_training(client, three_version_model):
    model_name = three_version_model
    job = client.submit(
        model_name, X, Y, spec=LONG_RUNNING_SPEC, max_seconds=1, validation_data=VALIDATION_DATA, promote="if_better"
    )
    wait_until_running(client, job.id)
    client.rollback(model_name)
    model = client.wait_job(job.id)
    assert model.comparison.candidate < model.comparison.live
    assert model.promoted is False
    assert client.get_model(model_name).version == 2


def test_if_better_names_live_version_that_cannot_be_scored(client, three_version_model):
    with pytest.raises(neurond.InvalidArgumentError, match=f"live version, {three_version_model}:3"):
        client.train(three_version_model, X[:, :3], Y, validation_data=(X[:, :3], Y), promote="if_better")


def test_training_starts_from_initial_weights(client, model_name):
    client.train(model_name, X, Y, spec=ACCURATE_SPEC)
    spec = neurond.MLP(epochs=1, learning_rate=1e-9, **SMALL_MLP_OPTIONS)
    client.train(model_name, X, Y, spec=spec, weights=client.get_weights(model_name))
    expected = client.predict(f"{model_name}:1", X).probabilities
    actual = client.predict(f"{model_name}:2", X).probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-4)
