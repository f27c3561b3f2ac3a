"""Prediction intervals have the requested coverage on new rows, and a width that follows the row."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import DamagedVersionError, FailedPreconditionError, InvalidArgumentError
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.specs import MLP, Adaline
from neurond_models.training.pipeline import SearchOutcome, train
from neurond_models.versions.memory import Workload
from neurond_models.versions.version import Version
from tests.models.samples import FAST_SPEC, build_request, build_table, train_version

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "data/golden/intervals"
SPEC = MLP(epochs=8, hidden=(16,), members=4)


def make_rows(row_count, seed=0, noise_scale=1.0):
    """Return rows and targets. Column 1 affects the noise, which is skewed, far more than it affects the mean."""
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.uniform(-1, 1, row_count), rng.integers(2, size=row_count)]
    noise = (rng.exponential(size=row_count) - 1) * (0.2 + 0.8 * rows[:, 1])
    return rows, 4 * rows[:, 0] + rows[:, 1] + noise_scale * noise


X, Y = make_rows(3000)
X_TEST, Y_TEST = make_rows(5000, seed=1)


def find_covered(answer, y_true):
    return (answer.lower <= y_true) & (y_true <= answer.upper)


def assert_coverage(version, rows=X_TEST, y_true=Y_TEST, tolerance=0.03):
    coverage = find_covered(version.predict(rows, interval=0.8), y_true).mean(0)
    np.testing.assert_allclose(coverage, 0.8, atol=tolerance)


@pytest.fixture(scope="module")
def version():
    return train_version(X, Y, spec=SPEC)


def test_intervals_are_nested_contain_prediction_and_have_requested_coverage(version):
    values = version.predict(X_TEST).values
    lower = values
    upper = values
    for coverage in (0.05, 0.5, 0.8, 0.95, 0.999, 1 - 1e-16):
        answer = version.predict(X_TEST, interval=coverage)
        assert np.array_equal(answer.values, values)
        assert (answer.lower <= lower).all()
        assert (answer.upper >= upper).all()
        assert find_covered(answer, Y_TEST).mean() == pytest.approx(coverage, abs=0.03)
        lower = answer.lower
        upper = answer.upper
    assert np.isfinite([lower, upper]).all()


def test_interval_is_skewed_and_wider_for_noisier_rows(version):
    answer = version.predict(X_TEST, interval=0.9)
    widths = answer.upper - answer.lower
    is_noisy = X_TEST[:, 1] == 1
    assert widths[is_noisy].mean() > 2.5 * widths[~is_noisy].mean()
    assert (answer.upper - answer.values).mean() > 1.3 * (answer.values - answer.lower).mean()
    for indices in np.array_split(answer.values.argsort(), 5):
        assert find_covered(answer, Y_TEST)[indices].mean() == pytest.approx(0.9, abs=0.07)


def test_bounds_do_not_depend_on_batch_or_thread_count(version):
    expected = version.predict(X_TEST, interval=0.8)
    other_version = train_version(X, Y, TrainingResources(thread_count=3), spec=SPEC)
    for index, answer in enumerate(other_version.predict_many(np.split(X_TEST[:20], 20), interval=0.8)):
        alone = version.predict(X_TEST[index : index + 1], interval=0.8)
        assert answer.lower == alone.lower == expected.lower[index]
        assert answer.upper == alone.upper == expected.upper[index]
    assert version.predict(X_TEST[:0], interval=0.8).lower.shape == (0,)


def test_each_target_has_its_own_bounds_within_its_limits():
    def build_targets(y):
        return np.c_[1000 * y, np.exp(y / 2), np.minimum(y, 3), np.full(len(y), 7.0)]

    version = train_version(X, build_targets(Y), spec=SPEC)
    answer = version.predict(X_TEST, interval=0.8)
    coverage = find_covered(answer, build_targets(Y_TEST)).mean(0)
    np.testing.assert_allclose(coverage[:2], 0.8, atol=0.03)
    assert answer.lower[:, 1].min() >= 0
    assert answer.upper[:, 2].max() == 3
    np.testing.assert_allclose([answer.lower[:, 3], answer.upper[:, 3]], 7, atol=1e-3)


@pytest.mark.parametrize("spec", [MLP(epochs=8, hidden=(16,), members=1, validation=0.5), Adaline(validation=0.5)])
def test_single_network_is_calibrated(spec):
    assert_coverage(train_version(X, Y, spec=spec))


def test_validation_data_calibrates_intervals():
    assert_coverage(train_version(X[:500], Y[:500], validation_data=X[500:], validation_labels=Y[500:], spec=SPEC))


def test_sparse_matrix_is_calibrated():
    version = train_version(SparseMatrix.from_dense(X), Y, spec=MLP(epochs=8))
    assert_coverage(version, SparseMatrix.from_dense(X_TEST))


def test_mixture_is_calibrated():
    search = SearchOutcome(member_options=[{}, {}, {"hidden": (8, 4)}, {"hidden": (140,)}])
    assert_coverage(train(build_request(data=X, labels=Y, spec=SPEC), TrainingResources(), search))


@pytest.mark.parametrize("member_count", [1, 4])
def test_refit_has_width_of_latest_rows(member_count):
    rows, y = make_rows(3000, noise_scale=np.where(np.arange(3000) < 2250, 1, 2))
    table = build_table(a=rows[:, 0], b=rows[:, 1], t=np.arange(3000.0))
    version = train_version(table, y, time="t", spec=replace(SPEC, members=member_count, validation=0.25))
    rows, y = make_rows(3000, seed=1, noise_scale=2)
    assert_coverage(version, build_table(a=rows[:, 0], b=rows[:, 1]), y, tolerance=0.07)


@pytest.mark.parametrize("has_replay", [True, False])
def test_update_is_calibrated(version, has_replay):
    replay_file = version.replay_file if has_replay else None
    assert_coverage(
        train_version(*make_rows(200, seed=2), parent=version, parent_replay_file=replay_file), tolerance=0.04
    )


def test_update_without_held_out_rows_widens_intervals_for_noisier_rows(version):
    updated = train_version(*make_rows(1000, seed=2, noise_scale=3), parent=version)
    assert_coverage(updated, *make_rows(3000, seed=3, noise_scale=3), tolerance=0.07)


def test_version_without_intervals_says_why():
    with pytest.raises(FailedPreconditionError, match=r"no prediction intervals.*fewer than 10 rows"):
        train_version(X, Y, spec=replace(FAST_SPEC, validation=0)).predict(X_TEST, interval=0.8)
    errors = train_version(X, Y > 0, spec=FAST_SPEC).predict_many([X_TEST[:1], X_TEST[:0]], interval=0.8)
    assert [str(error) for error in errors] == ["interval requires a regression model, not a classifier"] * 2


@pytest.mark.parametrize("interval", [0, 1, 80, np.nan, True, "0.8"])
def test_invalid_interval_is_rejected(version, interval):
    with pytest.raises(InvalidArgumentError, match="interval must be a number between 0 and 1"):
        version.predict(X_TEST[:1], interval=interval)


@pytest.mark.parametrize("corrupt", [lambda tensor: tensor[..., :-1].copy(), lambda tensor: tensor * np.nan])
@pytest.mark.parametrize("name", ["scales", "probe_weights", "quantiles", "limits"])
def test_corrupt_tensor_is_rejected(version, name, corrupt):
    tensors = version_file.read_tensors(version.to_bytes())
    tensors[f"interval.{name}"] = corrupt(tensors[f"interval.{name}"])
    with pytest.raises(DamagedVersionError):
        Version.from_bytes(version_file.serialize_version(version.summary, tensors)).load_network()


def test_memory_estimate_includes_bounds(version):
    answer = version.predict(X_TEST, interval=0.8)
    estimate = version.estimate_memory(Workload("predict", len(X_TEST), is_matrix=True, has_interval=True))
    assert estimate.result_bytes >= answer.values.nbytes + answer.lower.nbytes + answer.upper.nbytes


def test_golden_version_returns_recorded_bounds():
    expected = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())
    version = Version.from_bytes((GOLDEN_DIRECTORY / "model.safetensors").read_bytes())
    answer = version.predict(np.array(expected["rows"]), interval=expected["interval"])
    np.testing.assert_allclose([answer.lower, answer.upper], [expected["lower"], expected["upper"]], atol=1e-4)
