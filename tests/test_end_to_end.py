"""Reference problems for the dense kinds, through a real server."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import StratifiedKFold, train_test_split

import neurond
from tests.support.reference_implementations import compute_logits, sigmoid, softmax

IRIS_ROWS, IRIS_LABELS = load_iris(return_X_y=True)
SMALL_MLP_OPTIONS = {"epochs": 20, "members": 1, "hidden": (9, 5)}


def test_perceptron_separates_setosa(client, model_name):
    is_setosa = IRIS_LABELS == 0
    model = client.train(model_name, IRIS_ROWS, is_setosa, spec=neurond.Perceptron())
    assert model.metrics["accuracy"] > 0.95
    assert "held-out" in model.measured_on

    model = client.train(model_name, IRIS_ROWS, is_setosa, spec=neurond.Perceptron(validation=0))
    assert model.stop_reason == "converged"
    assert client.predict(model_name, IRIS_ROWS).values.tolist() == is_setosa.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_bp_reaches_target_error_on_xor(client, model_name, seed):
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    labels = np.array([0, 1, 1, 0])
    model = client.train(model_name, rows, labels, spec=neurond.BP(target_error=0.001, seed=seed))
    assert model.stop_reason == "target_error"

    answer = client.predict(model_name, rows)
    assert answer.values.tolist() == labels.tolist()
    assert np.mean((answer.probabilities[:, 1] - labels) ** 2) <= 0.001


def test_bp_reaches_target_error_on_sine(client, model_name):
    train_rows = np.linspace(-np.pi, np.pi, 101)[:, None]
    test_rows = np.linspace(-3, 3, 37)[:, None]
    spec = neurond.BP(target_error=0.001, validation=0)
    model = client.train(model_name, train_rows, np.sin(train_rows[:, 0]), spec=spec)
    assert model.stop_reason == "target_error"

    for rows in (train_rows, test_rows):
        actual = client.predict(model_name, rows).values
        expected = np.sin(rows[:, 0])
        assert np.mean((actual - expected) ** 2) <= 0.001


def test_bp_cross_validated_accuracy_on_iris(client, model_name):
    correct_count = 0
    for train_indices, test_indices in StratifiedKFold(5, shuffle=True, random_state=0).split(IRIS_ROWS, IRIS_LABELS):
        client.train(model_name, IRIS_ROWS[train_indices], IRIS_LABELS[train_indices], spec=neurond.BP())
        actual = client.predict(model_name, IRIS_ROWS[test_indices]).values
        correct_count += (actual == IRIS_LABELS[test_indices]).sum()
    assert correct_count / len(IRIS_ROWS) >= 0.95


def test_bp_accuracy_on_handwritten_digits(client, model_name):
    train_rows, test_rows, train_labels, test_labels = train_test_split(*load_digits(return_X_y=True), random_state=0)
    client.train(model_name, train_rows, train_labels, spec=neurond.BP())
    assert (client.predict(model_name, test_rows).values == test_labels).mean() >= 0.95


def test_default_spec_accuracy_on_penguins_csv(client, model_name):
    csv_path = Path(__file__).parent / "data" / "penguins.csv"
    model = client.train(model_name, csv_path, target="species")
    assert model.metrics["accuracy"] > 0.97
    assert model.baseline["accuracy"] < 0.5
    assert client.predict(model_name, csv_path).values[0] == "Adelie"


def compute_normalized_sigmoid(logits):
    return sigmoid(logits) / sigmoid(logits).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("spec", "activation", "labels", "answer_field", "output_transform"),
    [
        pytest.param(neurond.Perceptron(epochs=20), None, IRIS_LABELS, "scores", np.positive, id="perceptron"),
        pytest.param(neurond.Adaline(epochs=20), None, IRIS_ROWS[:, :2] * 50, "values", np.positive, id="adaline"),
        pytest.param(
            neurond.BP(epochs=20),
            "sigmoid",
            IRIS_LABELS,
            "probabilities",
            compute_normalized_sigmoid,
            id="bp-classification",
        ),
        pytest.param(neurond.BP(epochs=20), "sigmoid", IRIS_ROWS[:, 0] * 50, "values", np.ravel, id="bp-regression"),
        pytest.param(
            neurond.MLP(encoding="standard", activation="relu", **SMALL_MLP_OPTIONS),
            "relu",
            IRIS_LABELS,
            "probabilities",
            softmax,
            id="mlp-classification",
        ),
        pytest.param(
            neurond.MLP(encoding="none", activation="tanh", **SMALL_MLP_OPTIONS),
            "tanh",
            IRIS_ROWS[:, 0] * 50,
            "values",
            np.ravel,
            id="mlp-regression",
        ),
    ],
)
def test_exported_weights_reproduce_predictions_on_unscaled_rows(
    client, model_name, spec, activation, labels, answer_field, output_transform
):
    rows = IRIS_ROWS * [1, 1000, 0.001, 1] + [0, 0, 0, 1e6]
    client.train(model_name, rows, labels, spec=spec)
    actual = output_transform(compute_logits(client.get_weights(model_name), rows, activation))
    expected = getattr(client.predict(model_name, rows), answer_field)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
