"""Selection of validation rows, and their isolation from training."""

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError
from neurond_models.kinds.registry import get_kind
from neurond_models.specs import BP, MLP, Adaline
from neurond_models.training.preparation import prepare_first_training
from tests.models.samples import assert_same_arrays, build_request, build_table, train_version

RNG = np.random.default_rng(0)
X = RNG.normal(size=400)
IMBALANCED_LABELS = np.arange(400) < 40


def prepare_folds(member_count=1, labels=IMBALANCED_LABELS, seed=0, **role_columns):
    """Return the folds for a validation fraction of 0.25. Each of `role_columns` is named after its role."""
    request = build_request(
        data=build_table(x=X, y=labels, **role_columns),
        target=["y"],
        spec=MLP(members=member_count, validation=0.25, seed=seed),
        **{role: [role] if role == "group" else role for role in role_columns},
    )
    return prepare_first_training(request, TrainingResources()).problem.dataset.folds


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_disjoint_and_stratified_by_class(seed):
    folds = prepare_folds(member_count=4, seed=seed)
    assert sorted(np.concatenate([fold.validation_indices for fold in folds])) == list(range(400))
    for fold in folds:
        assert sorted([*fold.train_indices, *fold.validation_indices]) == list(range(400))
        assert len(fold.validation_indices) == 100
        assert IMBALANCED_LABELS[fold.validation_indices].sum() == 10


def test_regression_split_is_stratified_by_target_value():
    (fold,) = prepare_folds(labels=np.arange(400) + 0.5)
    assert np.bincount(fold.validation_indices // 100).tolist() == pytest.approx([25] * 4, abs=2)


def test_only_row_of_class_is_never_held_out():
    folds = prepare_folds(member_count=4, labels=np.arange(400) == 7)
    assert all(7 in fold.train_indices for fold in folds)


@pytest.mark.parametrize("dtype", [int, "M8[D]"])
def test_time_split_holds_out_latest_rows(dtype):
    days = RNG.integers(50, size=400)
    for fold in prepare_folds(member_count=2, time=days.astype(dtype)):
        assert days[fold.train_indices].max() < days[fold.validation_indices].min()
        assert len(fold.validation_indices) == pytest.approx(100, abs=15)


@pytest.mark.parametrize("time_column", [{}, {"time": np.arange(400)}], ids=["random", "latest"])
def test_group_is_never_split(time_column):
    group_ids = np.arange(400) // 7
    for fold in prepare_folds(member_count=3, group=group_ids, **time_column):
        assert not set(group_ids[fold.train_indices]) & set(group_ids[fold.validation_indices])
        assert len(fold.validation_indices) == pytest.approx(100, abs=10)


@pytest.mark.parametrize("seed", range(5))
def test_majority_group_is_never_held_out(seed):
    (fold,) = prepare_folds(seed=seed, group=np.arange(400).clip(0, 9))
    assert len(fold.train_indices) > 300


@pytest.mark.parametrize(
    ("role_columns", "expected_message"),
    [
        ({"time": X * 0}, "time column has one value"),
        ({"group": X * 0}, "group column has one value"),
        ({"time": np.r_[np.nan, X[1:]]}, "row 0, column 'time'"),
        ({"time": np.arange(400) // 10, "group": np.arange(400) % 10}, "every group begins at the same time"),
    ],
)
def test_impossible_split_raises_invalid_data_error(role_columns, expected_message):
    with pytest.raises(InvalidDataError, match=expected_message):
        prepare_folds(**role_columns)


def test_group_split_prevents_duplicate_rows_from_inflating_metrics():
    group_ids = np.arange(400) // 8
    people = [f"p{group_id}" for group_id in group_ids]
    data = build_table(person=people, g=group_ids, y=RNG.normal(size=50)[group_ids])
    ungrouped_summary = train_version(data, target=["y"], ignore=["g"]).summary
    grouped_summary = train_version(data, target=["y"], group=["g"]).summary
    assert ungrouped_summary.metrics["r2"] > 0.9
    assert grouped_summary.metrics["r2"] < 0.1
    assert "'g'" in grouped_summary.measured_on


def test_ensemble_metrics_are_out_of_fold():
    noise = RNG.normal(size=(200, 20))
    labels = RNG.integers(2, size=200)
    version = train_version(noise, labels, spec=MLP(members=4, epochs=40, early_stopping=False))
    assert version.evaluate(noise, labels).metrics["accuracy"] > 0.95
    assert version.summary.metrics["accuracy"] < 0.62


@pytest.mark.parametrize("encoding", ["standard", "embedding"])
def test_validation_rows_do_not_affect_encoder_or_weights(encoding):
    def train_weights(numbers, categories, labels):
        data = build_table(x=numbers, kind=categories, t=np.arange(400), y=labels)
        spec = MLP(epochs=2, members=1, validation=0.25, early_stopping=False, encoding=encoding)
        request = build_request(data=data, target=["y"], time="t", spec=spec)
        problem = prepare_first_training(request, TrainingResources()).problem
        # The published version is then retrained on all rows, so compare the fit that the metrics come from.
        return {**get_kind(spec).fit(problem, TrainingResources()).tensors, **problem.dataset.encoder.to_tensors()}

    categories = RNG.choice(["a", "b"], 400)
    is_held_out = np.arange(400) >= 300
    actual = train_weights(
        np.where(is_held_out, 1e6, X), np.where(is_held_out, "new", categories), np.where(is_held_out, -1e6, 2 * X)
    )
    assert_same_arrays(actual, train_weights(X, categories, 2 * X))


def test_metrics_are_computed_on_validation_data():
    data = build_table(x=X, y=X + RNG.normal(size=400))
    training_data = take_rows(data, slice(300))
    validation_data = take_rows(data, slice(300, None))
    version = train_version(training_data, target=["y"], validation_data=validation_data, spec=MLP(members=3))
    assert version.summary.metrics == pytest.approx(version.evaluate(validation_data).metrics, rel=1e-5)
    assert version.summary.measured_on == "100 rows of validation_data, also used for early stopping"


def test_validation_data_used_as_test_set_does_not_affect_training():
    spec = MLP(members=2, threshold="f1")
    actual = train_version(X, X > 1, validation_data=X, validation_labels=X < 1, validation_is_test_set=True, spec=spec)
    expected = train_version(X, X > 1, spec=spec)
    assert actual.summary.spec == expected.summary.spec
    assert_same_arrays(actual.get_weights(), expected.get_weights())


@pytest.mark.parametrize(
    ("row_count", "spec", "expected"),
    [
        (400, BP(epochs=1, validation=0.25), "100 held-out rows"),
        (400, Adaline(epochs=1, validation=0), "400 training rows"),
        (29, MLP(epochs=1, validation=0.5), "29 training rows"),
    ],
)
def test_measured_on_describes_evaluated_rows(row_count, spec, expected):
    assert train_version(X[:row_count], X[:row_count], spec=spec).summary.measured_on == expected


def test_training_on_two_rows_succeeds_with_note():
    version = train_version([{"x": 1, "y": "a"}, {"x": 2, "y": "b"}], target=["y"])
    assert version.predict([{"x": 1}, {"x": 2}]).values.tolist() == ["a", "b"]
    assert any("no rows were held out" in note for note in version.summary.notes)
