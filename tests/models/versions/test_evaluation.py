"""`Version.evaluate`, with scikit-learn's metrics as the reference."""

import numpy as np
import pytest
from sklearn import metrics

from neurond_models.specs import BP, MLP, Adaline, Perceptron
from tests.models.samples import convert_to_records, make_customers, train_version

RNG = np.random.default_rng(0)
X = RNG.integers(4, size=(300, 3)).astype(np.float64)  # Duplicate rows produce tied scores.
NOISY_X = X + RNG.normal(size=X.shape)


@pytest.mark.parametrize(
    "spec", [MLP(members=2, hidden=(16,), epochs=20), BP(epochs=20), Perceptron(epochs=5)], ids=lambda spec: spec.kind
)
@pytest.mark.parametrize(
    "y_true", [NOISY_X[:, 0] > 2, NOISY_X.argmax(1), NOISY_X > 2], ids=["binary", "multiclass", "multilabel"]
)
def test_classification_metrics_match_scikit_learn(spec, y_true):
    version = train_version(X, y_true, spec=spec)
    prediction = version.predict(X)
    actual = version.evaluate(X, y_true)

    scores = prediction.scores if prediction.probabilities is None else prediction.probabilities
    indicators = y_true if y_true.dtype == bool else y_true[:, None] == prediction.classes
    ranking_scores = scores if indicators.ndim > 1 else scores[:, 1]
    expected = {
        "accuracy": metrics.accuracy_score(y_true, prediction.values),
        "auc": metrics.roc_auc_score(indicators, ranking_scores),
        "average_precision": metrics.average_precision_score(indicators, ranking_scores),
    }
    if indicators.ndim == 1:
        expected["f1"] = metrics.f1_score(y_true, prediction.values)
    if prediction.probabilities is not None:
        expected["log_loss"] = metrics.log_loss(y_true.ravel(), scores.ravel() if y_true.ndim > 1 else scores)
    assert actual.metrics == pytest.approx(expected, rel=1e-5)

    flat_labels = (y_true.ravel(), prediction.values.ravel())
    assert actual.confusion.tolist() == metrics.confusion_matrix(*flat_labels).tolist()
    assert actual.precision == pytest.approx(metrics.precision_score(*flat_labels, average=None, zero_division=0))
    assert actual.recall == pytest.approx(metrics.recall_score(*flat_labels, average=None))
    assert actual.baseline.keys() == actual.metrics.keys()


def compute_reference_regression_metrics(y_true, y_pred):
    return {
        "rmse": metrics.root_mean_squared_error(y_true, y_pred),
        "mae": metrics.mean_absolute_error(y_true, y_pred),
        "r2": metrics.r2_score(y_true, y_pred),
    }


@pytest.mark.parametrize("y_true", [NOISY_X[:, 0], NOISY_X * [1, 100, 0]], ids=["single_output", "multioutput"])
def test_regression_metrics_match_scikit_learn(y_true):
    x_train, x_test = np.split(X, [200])
    y_train, y_test = np.split(y_true, [200])
    version = train_version(x_train, y_train, spec=Adaline(epochs=20, validation=0))
    actual = version.evaluate(x_test, y_test)
    assert actual.metrics == pytest.approx(compute_reference_regression_metrics(y_test, version.predict(x_test).values))
    mean_prediction = np.broadcast_to(y_train.mean(0), y_test.shape)
    assert actual.baseline == pytest.approx(compute_reference_regression_metrics(y_test, mean_prediction))


def test_baseline_predicts_training_class_frequencies():
    version = train_version(X, np.arange(300) < 60, spec=BP(epochs=1, validation=0))
    baseline = version.evaluate(X[:4], np.array([True, True, True, False])).baseline
    expected = {"accuracy": 0.25, "log_loss": -np.log([0.2, 0.2, 0.2, 0.8]).mean(), "auc": 0.5}
    assert {name: baseline[name] for name in expected} == pytest.approx(expected)


def test_evaluate_drops_unlabeled_rows_and_omits_auc_for_single_class():
    version = train_version(make_customers(), target=["churn"], spec=BP(epochs=1))
    record = convert_to_records(make_customers())[0] | {"extra": [1]}
    evaluation = version.evaluate([record, record | {"churn": None}])
    assert evaluation.rows == 1
    assert evaluation.warnings == ("1 row with no target was dropped",)
    assert "auc" not in evaluation.metrics
