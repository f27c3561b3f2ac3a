"""A CNN that overfits a few noisy images is calibrated on its validation rows."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from neurond_models import version_file
from neurond_models.errors import DamagedVersionError
from neurond_models.kinds.layered.calibration import SCALE_KEY
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import CNN
from neurond_models.versions.version import Version
from tests.models.samples import assert_same_arrays, train_version

SPEC = CNN(channels=(8,), hidden=(32,), dropout=0, epochs=60)


def make_images(row_count, seed, frequencies=(0.5, 0.5), signal=0.15):
    """Return noise images whose mean brightness depends on the class, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(frequencies), row_count, p=frequencies)
    return rng.normal(signal * labels[:, None, None], size=(row_count, 8, 8)).astype(np.float32), labels


def get_logit_scale(version):
    return version_file.read_tensors(version.to_bytes())[SCALE_KEY][0]


def replace_logit_scale(version, scale):
    """Return a copy of `version` with another scale, or with none if `scale` is None."""
    tensors = dict(version_file.read_tensors(version.to_bytes()))
    del tensors[SCALE_KEY]
    if scale is not None:
        tensors[SCALE_KEY] = np.array(scale, np.float64)
    return Version.from_bytes(version_file.serialize_version(version.summary, tensors))


X_TRAIN, Y_TRAIN = make_images(245, seed=0)
X_TEST, Y_TEST = make_images(2000, seed=1)


@pytest.fixture(scope="module")
def version():
    return train_version(X_TRAIN, Y_TRAIN, spec=SPEC)


def test_calibration_lowers_log_loss_on_new_rows_and_keeps_accuracy(version):
    metrics = version.evaluate(X_TEST, Y_TEST).metrics
    uncalibrated_metrics = replace_logit_scale(version, None).evaluate(X_TEST, Y_TEST).metrics
    assert metrics["log_loss"] < np.log(2) < 1 < uncalibrated_metrics["log_loss"]
    assert metrics["accuracy"] == uncalibrated_metrics["accuracy"]
    assert version.summary.measured_on.endswith("also used for calibration")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("frequencies", "spec"),
    [
        ((0.5, 0.5), SPEC),
        ((0.7, 0.2, 0.1), SPEC),
        ((0.8, 0.2), replace(SPEC, class_weight="balanced")),
        ((0.6, 0.4), replace(SPEC, members=3, epochs=30)),
    ],
    ids=["balanced", "multiclass", "class_weight", "ensemble"],
)
def test_log_loss_on_random_labels_is_at_most_baseline(frequencies, spec, seed):
    summary = train_version(*make_images(150, seed, frequencies, signal=0), spec=spec).summary
    assert summary.metrics["log_loss"] <= summary.baseline["log_loss"] + 1e-6


def test_multilabel_log_loss_is_at_most_baseline():
    labels = np.random.default_rng(0).random((len(X_TRAIN), 3)) < [0.2, 0.5, 0.7]
    summary = train_version(X_TRAIN, labels, spec=SPEC).summary
    assert summary.metrics["log_loss"] <= summary.baseline["log_loss"] + 1e-6


def test_network_worse_than_baseline_predicts_class_frequencies():
    version = train_version(X_TRAIN, Y_TRAIN, spec=SPEC, validation_data=X_TEST, validation_labels=1 - Y_TEST)
    np.testing.assert_allclose(version.predict(X_TEST).probabilities[:, 1], Y_TRAIN.mean(), atol=1e-6)
    assert any("predicts the class frequencies" in note for note in version.summary.notes)


def test_reported_metrics_equal_evaluation_with_selected_threshold():
    spec = replace(SPEC, threshold="f1")
    version = train_version(X_TRAIN, Y_TRAIN, spec=spec, validation_data=X_TEST, validation_labels=Y_TEST)
    assert 0 < get_logit_scale(version) < 1
    metrics = version.evaluate(X_TEST, Y_TEST).metrics
    assert version.summary.metrics == pytest.approx({name: metrics[name] for name in version.summary.metrics})


def test_onnx_export_is_calibrated(version):
    evaluator = ReferenceEvaluator(export_onnx(version))
    (probabilities,) = evaluator.run(["probabilities"], {evaluator.input_names[0]: X_TEST[:5]})
    np.testing.assert_allclose(probabilities, version.predict(X_TEST[:5]).probabilities, atol=1e-5)


def test_exported_weights_are_calibrated(version):
    uncalibrated_weight = replace_logit_scale(version, None).get_weights()["layer1.weight"]
    expected_weight = get_logit_scale(version) * uncalibrated_weight
    np.testing.assert_allclose(version.get_weights()["layer1.weight"], expected_weight, rtol=1e-6)


def test_update_without_validation_rows_continues_from_trained_weights_and_keeps_scale(version):
    x, y = make_images(100, seed=2)
    spec = CNN(validation=0, learning_rate=0.001)
    updated = train_version(x, y, spec=spec, parent=Version.from_bytes(version.to_bytes()))
    uncalibrated = train_version(x, y, spec=spec, parent=replace_logit_scale(version, None))
    assert get_logit_scale(updated) == get_logit_scale(version)
    assert_same_arrays(replace_logit_scale(updated, None).get_weights(), uncalibrated.get_weights())


def test_update_with_replay_is_calibrated_again(version):
    updated = train_version(*make_images(300, seed=2), parent=version, parent_replay_file=version.replay_file)
    assert get_logit_scale(updated) != get_logit_scale(version)
    assert updated.evaluate(X_TEST, Y_TEST).metrics["log_loss"] < np.log(2)


@pytest.mark.parametrize(
    ("labels", "validation"), [(Y_TRAIN, 0), (Y_TRAIN + 0.5, None)], ids=["no_validation_rows", "regression"]
)
def test_version_has_no_logit_scale(labels, validation):
    version = train_version(X_TRAIN, labels, spec=replace(SPEC, epochs=5, validation=validation))
    assert SCALE_KEY not in version_file.read_tensors(version.to_bytes())


@pytest.mark.parametrize("scale", [[-0.1], [1.5], [np.nan], [0.5, 0.5]])
def test_invalid_logit_scale_is_rejected(version, scale):
    with pytest.raises(DamagedVersionError):
        replace_logit_scale(version, scale).load_network()
