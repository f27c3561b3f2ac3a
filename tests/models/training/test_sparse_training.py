"""Versions that are trained on a sparse matrix, and sparse matrices that are sent to other versions."""

from dataclasses import replace

import numpy as np
import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidArgumentError, InvalidDataError, InvalidSpecError, TooLargeError
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.specs import MLP
from tests.models.samples import FAST_SPEC, train_version
from tests.support.reference_implementations import compute_logits

RNG = np.random.default_rng(0)
ROWS = (RNG.uniform(0.5, 1, (400, 30)) * (RNG.random((400, 30)) < 0.2)).astype(np.float32)
ROWS[:, 5] = 0
ROWS[:, 0] *= 1e6
TARGETS = 50 + 10 * (ROWS[:, 0] / 1e6 + ROWS[:, 1] - ROWS[:, 2]).astype(np.float64)
MATRIX = SparseMatrix.from_dense(ROWS)


@pytest.mark.parametrize("hidden", [(), (9, 5)])
def test_regression_learns_columns_of_any_scale_and_exports_equivalent_weights(hidden):
    version = train_version(MATRIX, TARGETS, spec=MLP(hidden=hidden, members=1))
    assert version.summary.metrics["r2"] > 0.95
    weights = version.get_weights()
    columns = weights["encoder.sparse_matrix.columns"]
    assert columns.tolist() == [index for index in range(30) if index != 5]
    expected = compute_logits(weights, ROWS[:, columns].astype(np.float64), version.summary.spec.activation)
    np.testing.assert_allclose(version.predict(MATRIX).values, expected[:, 0], rtol=1e-5)

    restarted = train_version(MATRIX, TARGETS, weights=weights, spec=MLP(members=1, epochs=1, learning_rate=1e-9))
    np.testing.assert_allclose(restarted.predict(MATRIX).values, expected[:, 0], rtol=1e-4)


def test_array_and_sparse_matrix_mean_the_same_to_either_version():
    for training_rows in (ROWS, MATRIX):
        version = train_version(training_rows, TARGETS, spec=FAST_SPEC)
        np.testing.assert_array_equal(version.predict(MATRIX).values, version.predict(ROWS).values)
        assert version.evaluate(MATRIX, TARGETS).metrics == version.evaluate(ROWS, TARGETS).metrics
        answers = version.predict_many([MATRIX[:3], ROWS[:2, 1:], ROWS[3:5]])
        assert isinstance(answers[1], InvalidDataError)
        np.testing.assert_array_equal(np.r_[answers[0].values, answers[2].values], version.predict(ROWS[:5]).values)
        first, second = (train_version(rows, TARGETS, parent=version).predict(ROWS).values for rows in (ROWS, MATRIX))
        np.testing.assert_array_equal(first, second)


def test_version_with_dense_inputs_refuses_huge_matrix():
    with pytest.raises(TooLargeError, match="zeros of a sparse matrix"):
        train_version(ROWS, TARGETS, spec=FAST_SPEC).predict(replace(MATRIX, column_count=2**30))


def test_missing_value_and_unseen_column_count_as_zero():
    version = train_version(MATRIX, TARGETS, spec=FAST_SPEC)
    rows = ROWS[[0, 0]]
    rows[:, [3, 5]] = [[0, 0], [np.nan, 9]]
    first, second = version.predict(SparseMatrix.from_dense(rows)).values
    assert first == second


def test_weights_are_independent_of_thread_count():
    spec = MLP(members=1, hidden=(200, 100), epochs=2)
    first, second = (train_version(MATRIX, TARGETS, TrainingResources(thread_count=n), spec=spec) for n in (1, 3))
    np.testing.assert_array_equal(first.predict(MATRIX).values, second.predict(MATRIX).values)


@pytest.mark.parametrize("hidden", [(), (8,)])
def test_updates_replay_earlier_rows(hidden):
    version = train_version(MATRIX[:300], TARGETS[:300], spec=MLP(members=2, hidden=hidden))
    for rows in (slice(300, 350), slice(350, 400)):
        version = train_version(MATRIX[rows], TARGETS[rows], parent=version, parent_replay_file=version.replay_file)
    assert "350 rows from earlier training were replayed" in version.summary.notes
    assert version.evaluate(MATRIX, TARGETS).metrics["r2"] > 0.95


def test_validation_data_may_be_an_array():
    version = train_version(MATRIX, TARGETS, validation_data=ROWS[:50], validation_labels=TARGETS[:50], spec=FAST_SPEC)
    assert version.summary.metrics["rmse"] == pytest.approx(version.evaluate(MATRIX[:50], TARGETS[:50]).metrics["rmse"])


def test_duplicate_rows_are_held_out_together():
    rng = np.random.default_rng(0)
    row_indices = np.tile(np.arange(200), 3)
    matrix = SparseMatrix.from_dense(rng.random((200, 2000)) < 0.01)[row_indices]
    version = train_version(matrix, rng.integers(2, size=200)[row_indices], spec=MLP(epochs=15))
    assert version.summary.metrics["accuracy"] < 0.7


@pytest.mark.parametrize(
    ("arguments", "error_type", "expected_message"),
    [
        ({"labels": None, "target": ["x3"]}, InvalidArgumentError, "`labels` is required"),
        ({"ignore": ["x3"]}, InvalidArgumentError, "`ignore` is not supported for a sparse matrix"),
        ({"weight": "x3"}, InvalidArgumentError, "its last column, 'x29', not 'x3'"),
        ({"spec": MLP(encoding="embedding")}, InvalidSpecError, 'sparse matrix, not "embedding"'),
        ({"data": SparseMatrix.from_dense(0 * ROWS)}, InvalidDataError, "no nonzero value"),
        ({"validation_data": ROWS[:, 1:], "validation_labels": TARGETS}, InvalidDataError, "takes 30 columns"),
    ],
)
def test_invalid_request_is_rejected(arguments, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        train_version(**{"data": MATRIX, "labels": TARGETS} | arguments)
