"""`train`, from request to version: options, stop conditions and input validation."""

import numpy as np
import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import DivergedError, InvalidArgumentError, InvalidSpecError, TooLargeError
from neurond_models.specs import BP, MLP, Adaline, Perceptron
from tests.models.samples import FAST_SPEC, build_table, make_blobs, train_version
from tests.support.reference_implementations import make_random_weights, sigmoid

X, Y = make_blobs()
Y_REGRESSION = X[:, 0] * 0.37


def make_imbalanced_data(row_count, seed):
    """Return features, boolean labels where True is the minority class, and the true probability of True."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2))
    probabilities = sigmoid(1.5 * x[:, 0] - 3)
    return x, rng.random(row_count) < probabilities, probabilities


@pytest.mark.parametrize("class_weight", [None, "balanced", {True: 20}], ids=["none", "balanced", "explicit"])
def test_class_weight_shifts_decision_threshold_and_preserves_calibration(class_weight):
    x_train, y_train, _ = make_imbalanced_data(4000, seed=0)
    x_test, _, true_probabilities = make_imbalanced_data(4000, seed=1)
    version = train_version(x_train, y_train, spec=MLP(class_weight=class_weight, members=2, hidden=(16,)))
    prediction = version.predict(x_test)
    probabilities = prediction.probabilities[:, 1]
    assert probabilities.mean() == pytest.approx(true_probabilities.mean(), abs=0.015)
    assert np.abs(probabilities - true_probabilities).mean() < 0.025

    if class_weight is None:
        expected_threshold = 0.5
    elif class_weight == "balanced":
        expected_threshold = y_train.mean()
    else:
        expected_threshold = 1 / 21
    assert (prediction.values == (probabilities > expected_threshold)).mean() > 0.995


def test_multiclass_prediction_maximizes_class_weighted_probability():
    prediction = train_version(X, Y, spec=MLP(epochs=3, class_weight={2: 30})).predict(X)
    assert prediction.values.tolist() == (prediction.probabilities * [1, 1, 30]).argmax(1).tolist()


def test_threshold_determines_predicted_class():
    x, y, _ = make_imbalanced_data(500, seed=0)
    prediction = train_version(x, y, spec=MLP(threshold=0.2, members=2, hidden=(8,))).predict(x)
    assert prediction.values.tolist() == (prediction.probabilities[:, 1] > 0.2).tolist()


def compute_f1(y_true, y_pred):
    return 2 * (y_true & y_pred).sum() / (y_true.sum() + y_pred.sum())


def test_f1_threshold_maximizes_validation_f1_and_is_reported_in_summary():
    x_train, y_train, _ = make_imbalanced_data(1000, seed=0)
    x_validation, y_validation, _ = make_imbalanced_data(500, seed=1)
    spec = MLP(threshold="f1", members=1, hidden=(8,))
    version = train_version(x_train, y_train, validation_data=x_validation, validation_labels=y_validation, spec=spec)
    probabilities = version.predict(x_validation).probabilities[:, 1]
    max_f1 = max(compute_f1(y_validation, probabilities >= threshold) for threshold in probabilities)
    actual_f1 = version.evaluate(x_validation, y_validation).metrics["f1"]
    assert actual_f1 == pytest.approx(max_f1)
    assert version.summary.metrics["f1"] == actual_f1
    assert 0 < version.summary.spec.threshold < 0.5
    assert "threshold selection" in version.summary.measured_on


def test_f1_threshold_uses_default_when_labels_have_single_class():
    version = train_version(X, np.zeros_like(Y), classes=[0, 1], spec=MLP(epochs=1, threshold="f1"))
    assert version.summary.spec.threshold == 0.5


@pytest.mark.parametrize("weight_scale", [1, 1e307])
def test_sample_weight_is_equivalent_to_repeating_rows(weight_scale):
    data = build_table(x=np.zeros(3), w=np.array([1, 3, 0]) * weight_scale, y=np.array([10.5, 20.5, 1000]))
    version = train_version(data, target=["y"], weight="w", spec=Adaline())
    assert version.predict([{"x": 0}]).values == pytest.approx([18])


def test_early_stopping_restores_weights_of_earlier_epoch():
    x, y, _ = make_imbalanced_data(300, seed=0)
    noisy_x = np.c_[x, np.random.default_rng(0).normal(size=(300, 30))]
    options = {"members": 1, "validation": 0.3, "encoding": "standard", "schedule": "constant", "epochs": 300}
    stopped_summary = train_version(noisy_x, y, spec=MLP(early_stopping=True, **options)).summary
    full_summary = train_version(noisy_x, y, spec=MLP(early_stopping=False, **options)).summary
    assert stopped_summary.stop_reason == "early_stopping"
    assert full_summary.stop_reason == "epochs"
    assert stopped_summary.metrics["log_loss"] < full_summary.metrics["log_loss"]
    assert stopped_summary.metrics["log_loss"] < stopped_summary.history[-1].validation_loss
    assert "also used for early stopping" in stopped_summary.measured_on
    assert "also used for" not in full_summary.measured_on


def test_different_seeds_produce_different_weights():
    first_weights = train_version(X, Y, spec=BP(epochs=1, seed=1)).get_weights()
    second_weights = train_version(X, Y, spec=BP(epochs=1, seed=2)).get_weights()
    assert (first_weights["layer0.weight"] != second_weights["layer0.weight"]).all()


def test_max_seconds_returns_partially_trained_version():
    train_version(X, Y, spec=BP(epochs=1))  # Load the kernels outside the time limit.
    progress_reports = []
    resources = TrainingResources(report_progress=progress_reports.append)
    summary = train_version(X, Y, resources, spec=BP(epochs=10**7), max_seconds=0.25).summary
    assert summary.stop_reason == "max_seconds"
    assert summary.metrics["accuracy"] > 0.8
    assert len(summary.history) <= 1000
    completed_fractions = [progress.done for progress in progress_reports]
    assert completed_fractions == sorted(completed_fractions)
    assert 0 < progress_reports[-1].epoch < progress_reports[-1].epochs == 10**7


@pytest.mark.parametrize(
    ("spec_type", "options"),
    [(MLP, {}), (MLP, {"encoding": "standard"}), (MLP, {"optimizer": "sgd"}), (BP, {}), (Adaline, {})],
)
def test_divergence_error_names_epoch_and_learning_rate(spec_type, options):
    with pytest.raises(DivergedError, match=r"diverged at epoch \d+.*learning_rate"):
        train_version(X, Y_REGRESSION, spec=spec_type(learning_rate=1000, **options))


def test_divergence_in_final_step_raises_error():
    with pytest.raises(DivergedError, match="diverged at epoch 1"):
        train_version(X, Y_REGRESSION, spec=Adaline(epochs=1, batch_size=len(X), learning_rate=1000, validation=0))


@pytest.mark.parametrize("spec", [Adaline(epochs=20), BP(epochs=20), MLP(encoding="standard", members=1)], ids=repr)
def test_training_starts_from_initial_weights(spec):
    original = train_version(X, Y_REGRESSION, spec=spec)
    frozen_spec = type(spec)(**spec.get_set_options() | {"epochs": 1, "learning_rate": 1e-12})
    # These rows have different statistics, so the predictions match only if the scaling is imported too.
    retrained = train_version(X[:40] * 2, Y_REGRESSION[:40] + 9, weights=original.get_weights(), spec=frozen_spec)
    np.testing.assert_allclose(retrained.predict(X).values, original.predict(X).values, atol=1e-3)


def test_train_rejects_initial_weights_with_different_category_levels():
    spec = Adaline(epochs=1)
    weights = train_version(build_table(kind=list("aab"), y=X[:3, 0]), target=["y"], spec=spec).get_weights()
    with pytest.raises(InvalidArgumentError, match=r"kind\.levels"):
        train_version(build_table(kind=list("abb"), y=X[:3, 0]), target=["y"], weights=weights, spec=spec)


def build_features_with_cell(value):
    """Return a float64 copy of `X` with `value` in row 7, column 2."""
    features = X.astype(np.float64)
    features[7, 2] = value
    return features


TABLE = build_table(a=X[:, 0], w=-X[:, 1], y=Y)
INVALID_REQUESTS_BY_ERROR_PATTERN = {
    "no rows": {"data": X[:0], "labels": Y[:0]},
    "no columns": {"data": X[:, :0], "labels": Y},
    "119 labels for 120 rows": {"data": X, "labels": Y[1:]},
    "no target": {"data": X},
    "row 7, column 'x2': inf": {"data": build_features_with_cell(np.inf), "labels": Y},
    "row 7, column 'x2': -1e.31": {"data": build_features_with_cell(-1e31), "labels": Y},
    "row 7, column 'y': the label is NaN": {"data": X, "labels": build_features_with_cell(np.nan)[:, 2]},
    "row 0, column 'a': inf": {"data": [{"a": 10**400, "y": 1}, {"a": 0.5, "y": 2}], "target": ["y"]},
    "row 0, column 'a': a list": {"data": [{"a": [1], "y": 1}], "target": ["y"]},
    "no column 'z'": {"data": TABLE, "target": ["z"]},
    "no column 'b'": {"data": TABLE, "target": ["y"], "ignore": ["b"]},
    "no column to learn from": {"data": TABLE, "target": ["y"], "ignore": ["a", "w"]},
    "'y' cannot be both": {"data": TABLE, "target": ["y"], "ignore": ["y"]},
    "'float' is not one of": {"data": TABLE, "target": ["y"], "types": {"a": "float"}},
    "row 0, column 'w': weights": {"data": TABLE, "target": ["y"], "weight": "w"},
    "validation_data: .*takes 5": {"data": X, "labels": Y, "validation_data": X[:, 1:], "validation_labels": Y},
    "validation_data: row 7": {
        "data": X,
        "labels": Y,
        "validation_data": build_features_with_cell(np.inf),
        "validation_labels": Y,
    },
    "pass validation_labels": {"data": X, "labels": Y, "validation_data": X},
    "requires validation_data": {"data": X, "labels": Y, "validation_labels": Y},
    "threshold requires": {"data": X, "labels": Y, "spec": MLP(threshold=0.3)},
    "class_weight requires": {"data": X, "labels": Y_REGRESSION, "spec": MLP(class_weight="balanced")},
    "class_weight names '7'": {"data": X, "labels": Y, "spec": MLP(class_weight={7: 2})},
    "only mlp supports": {"data": X, "labels": Y, "spec": Perceptron(encoding="embedding")},
    "names and shapes": {"data": X, "labels": Y, "weights": make_random_weights(4, 3)},
    "layer0.bias.* must be numbers within": {
        "data": X,
        "labels": Y,
        "weights": make_random_weights(5, 3) | {"layer0.bias": Y[:3] + 1e99},
    },
}


@pytest.mark.parametrize("error_pattern", INVALID_REQUESTS_BY_ERROR_PATTERN)
def test_train_rejects_invalid_request(error_pattern):
    with pytest.raises(InvalidArgumentError, match=error_pattern):
        train_version(**INVALID_REQUESTS_BY_ERROR_PATTERN[error_pattern])


@pytest.mark.parametrize("hidden", [(10**6, 10**6), (4000, 4000)])
def test_train_rejects_network_that_exceeds_memory_limit(hidden):
    with pytest.raises(TooLargeError, match="parameters"):
        train_version(X, Y, TrainingResources(memory_bytes=2**28), spec=MLP(hidden=hidden, members=1))


def test_error_message_truncates_long_column_list():
    with pytest.raises(InvalidArgumentError, match="4,980 more") as exception_info:
        train_version(TABLE, target=["y"], ignore=[f"column {index}" for index in range(5000)])
    assert len(str(exception_info.value)) < 1000


def test_train_supports_thousands_of_columns():
    x, y = make_blobs(60, shape=(3000,))
    assert train_version(x, y, spec=Perceptron()).summary.metrics["accuracy"] == 1


def test_train_supports_thousands_of_classes():
    version = train_version(np.arange(6000) % 7, np.arange(6000) % 2000, spec=FAST_SPEC)
    probabilities = version.predict(np.arange(3)).probabilities
    assert probabilities.shape == (3, 2000)
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("option_name", "value"),
    [
        ("epochs", 0),
        ("epochs", 1.5),
        ("epochs", True),
        ("learning_rate", np.nan),
        ("dropout", 1),
        ("hidden", (8, 0)),
        ("activation", "gelu"),
        ("threshold", 1.1),
        ("class_weight", {"a": -1}),
    ],
    ids=str,
)
def test_invalid_spec_error_names_option(option_name, value):
    with pytest.raises(InvalidSpecError, match=f"^{option_name} must be"):
        MLP(**{option_name: value})
