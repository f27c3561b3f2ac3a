"""Regression beyond the training range."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from neurond_models import version_file
from neurond_models.errors import DamagedVersionError
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import MLP
from neurond_models.versions.version import Version
from tests.models.samples import build_table, train_version

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 100, 400)
NOISE = RNG.normal(size=400)
SIZES = RNG.choice([1.0, 5.0, 25.0], 400)
DISTANT_ROWS = np.array([[150, 1], [150, 25], [-30, 5], [1e9, 5], [np.nan, 5], [50, 5]])


def predict_values(version, *x):
    return version.predict([{"x": value} for value in x]).values


@pytest.fixture(scope="module")
def linear_version():
    return train_version(build_table(x=X, y=3 * X), target=["y"])


@pytest.fixture(scope="module")
def two_target_version():
    """The first target has an additive trend, and the second a trend that is proportional to the size."""
    labels = np.column_stack([2 * X + 4 * SIZES + NOISE, SIZES * (100 + X + NOISE)])
    return train_version(np.column_stack([X, SIZES]), labels)


def test_linear_trend_continues_at_both_ends(linear_version):
    assert predict_values(linear_version, 150, -50) == pytest.approx([450, -150], rel=0.03)


def test_trend_continues_for_at_most_width_of_training_range(linear_version):
    assert predict_values(linear_version, 250, 1e9) == pytest.approx([600, 600], rel=0.03)


def test_trend_adds_no_warning_near_training_range(linear_version):
    assert linear_version.predict([{"x": 150}], strict=True).warnings == ()
    assert "far outside" in linear_version.predict([{"x": 250}]).warnings[0]


def test_trend_does_not_change_predictions_in_training_range(linear_version):
    tensors = version_file.read_tensors(linear_version.to_bytes())
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("trend.")}
    flat_version = Version.from_bytes(version_file.serialize_version(linear_version.summary, tensors))
    np.testing.assert_array_equal(predict_values(linear_version, *X, 150)[:-1], predict_values(flat_version, *X))
    assert predict_values(flat_version, 150) == pytest.approx([300], rel=0.02)


def test_prediction_near_start_of_trend_does_not_depend_on_other_rows(linear_version):
    starts = linear_version.get_weights()["encoder.x.trends"][:, 1]
    x = (starts[:, None] + [-1e-2, -1e-6, 0, 1e-12, 1e-6, 1e-2]).ravel()
    expected = [predict_values(linear_version, value)[0] for value in x]
    np.testing.assert_array_equal(predict_values(linear_version, *x, 150)[:-1], expected)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        pytest.param(100 * (1 - np.exp(-X / 25)) + NOISE, 100, id="saturation"),
        pytest.param(np.minimum(X, 80) + NOISE, 80, id="plateau"),
        pytest.param(50 * (X > 95) + NOISE, 50, id="step"),
        pytest.param(50 + NOISE, 50, id="noise"),
    ],
)
def test_unsupported_trend_does_not_continue(y, expected):
    version = train_version(build_table(x=X, y=y), target=["y"])
    assert predict_values(version, 200) == pytest.approx([expected], abs=4)


def test_outlier_does_not_create_trend():
    version = train_version(build_table(x=X, y=np.where(X.max() == X, 1e5, NOISE)), target=["y"])
    assert "encoder.x.trends" not in version.get_weights()


@pytest.mark.parametrize("day_count", [365, 730])
@pytest.mark.parametrize("is_exponential", [False, True])
def test_daily_growth_continues_for_next_quarter(day_count, is_exponential):
    days = np.arange(day_count + 90)
    dates = (np.datetime64("2022-01-01") + days).astype("M8[us]")
    expected = 100 * 1.002**days if is_exponential else 100 + 0.5 * days
    y = expected[:day_count] + np.random.default_rng(0).normal(0, 3, day_count)
    version = train_version(build_table(date=dates[:day_count], y=y), target=["y"])
    assert version.predict(build_table(date=dates[day_count:])).values == pytest.approx(expected[day_count:], rel=0.06)


def test_each_target_has_additive_or_proportional_trend(two_target_version):
    actual = two_target_version.predict(DISTANT_ROWS[:2]).values
    np.testing.assert_allclose(actual, [[304, 250], [400, 6250]], rtol=0.1)


def test_attributions_add_up_to_prediction(two_target_version):
    rows = DISTANT_ROWS[[0, 2, 3]]
    for index, name in enumerate(["y0", "y1"]):
        explanation = two_target_version.explain(rows, target=name)
        expected = two_target_version.predict(rows).values[:, index]
        assert explanation.outputs == pytest.approx(expected, rel=1e-3)
        assert explanation.base + explanation.attributions.sum(1) == pytest.approx(expected, rel=1e-2)


def test_importance_includes_trend(linear_version):
    explanation = linear_version.explain(build_table(x=X / 2 + 110, y=3 * (X / 2 + 110)), overall=True)
    assert explanation.importance[0] == pytest.approx(2 * np.var(1.5 * X), rel=0.15)


def test_onnx_graph_includes_trends(two_target_version):
    (actual,) = ReferenceEvaluator(export_onnx(two_target_version)).run(None, {"input": np.float32(DISTANT_ROWS)})
    np.testing.assert_allclose(actual, two_target_version.predict(DISTANT_ROWS).values, rtol=1e-3)


def test_weights_reproduce_trend(linear_version):
    _, start, stop, slope, rate = linear_version.get_weights()["encoder.x.trends"][-1]
    end_value, actual = predict_values(linear_version, start, 150)
    assert actual == pytest.approx(end_value + (slope + rate * end_value) * (min(150, stop) - start), rel=1e-3)


def test_metrics_on_validation_data_include_trend():
    validation_data = build_table(x=X / 2 + 100, y=3 * (X / 2 + 100))
    version = train_version(build_table(x=X, y=3 * X), target=["y"], validation_data=validation_data)
    assert version.summary.metrics == pytest.approx(version.evaluate(validation_data).metrics, abs=0.1)


@pytest.mark.parametrize("has_replay", [False, True])
@pytest.mark.parametrize("offset", [0, 100])
def test_update_keeps_trend(linear_version, has_replay, offset):
    replay_file = linear_version.replay_file if has_replay else None
    data = build_table(x=X + offset + 0.01, y=3 * (X + offset))
    version = train_version(data, parent=linear_version, parent_replay_file=replay_file)
    assert predict_values(version, 50, 150, 190) == pytest.approx([150, 450, 570], rel=0.05)
    assert version.summary.metrics["mae"] < 10


def test_update_without_replay_drops_contradicted_trend(linear_version):
    version = train_version(build_table(x=X + 100, y=300 + NOISE), parent=linear_version, spec=MLP(epochs=1))
    assert predict_values(version, 190) == pytest.approx([300], rel=0.05)


@pytest.mark.parametrize("name", ["trend.indices", "trend.coefficients"])
def test_invalid_trend_tensor_is_rejected(linear_version, name):
    tensors = version_file.read_tensors(linear_version.to_bytes())
    tensors[name] = tensors[name] + (1 if name == "trend.indices" else np.nan)
    with pytest.raises(DamagedVersionError, match=name):
        Version.from_bytes(version_file.serialize_version(linear_version.summary, tensors)).load_network()
