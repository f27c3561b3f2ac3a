"""Inference of the task and classes, and encoding of labels."""

import numpy as np
import pytest

from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.specs import BP, MLP, Adaline, Perceptron
from neurond_models.versions.version import Version
from tests.models.samples import FAST_SPEC, build_table, train_version

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 240))
SEPARABLE_X = X + np.sign(X)
SMALL_MLP = MLP(hidden=(16,), members=2)


def train_summary(labels, spec=FAST_SPEC, **arguments):
    return train_version(build_table(x=X, y=labels), target=["y"], spec=spec, **arguments).summary


@pytest.mark.parametrize(
    "classes",
    [("no", "yes"), (False, True), (1, 2), (-1, 1), ("007", "7"), ("否", "是"), (0.0, 1.0), (2**60, 2**60 + 1)],
    ids=str,
)
@pytest.mark.parametrize("spec", [MLP(epochs=20, members=1), BP(epochs=20), Perceptron(), Adaline(epochs=20)], ids=repr)
def test_labels_preserve_value_and_type(classes, spec):
    records = [{"x": x, "y": classes[1] if x > 0 else classes[0]} for x in SEPARABLE_X.tolist()]
    version = Version.from_bytes(train_version(records, target=["y"], spec=spec).to_bytes())
    answer = version.predict([{"x": -2}, {"x": 2}])
    expected = [(type(label), label) for label in classes]
    for labels in (answer.values.tolist(), answer.classes.tolist(), version.summary.classes):
        assert [(type(label), label) for label in labels] == expected


@pytest.mark.parametrize(
    ("labels", "expected_task"),
    [
        (X, "regression"),
        (X.round(1).astype(str), "regression"),
        ((X * 1000).astype(int), "regression"),
        (RNG.poisson(40, 240), "regression"),
        (np.where(X > 0, 0.5, 1.25), "regression"),
        (np.arange(240) % 3, "classification"),
        (np.arange(240) % 3 * 1.0, "classification"),
        (np.arange(240) % 40, "classification"),
        (X > 2, "classification"),
    ],
)
def test_task_is_inferred_from_labels(labels, expected_task):
    assert train_summary(labels).task == expected_task


def test_task_is_regression_for_counts_and_classification_for_permuted_counts():
    counts = np.repeat(np.arange(12), [60, 55, 40, 30, 20, 12, 9, 6, 4, 2, 1, 1])
    assert train_summary(counts).task == "regression"
    assert train_summary(counts * 5 % 12).task == "classification"


def test_over_10_unevenly_spaced_integers_are_regression_target_unless_declared():
    prices = np.array([5, 9, 12, 15, 19, 25, 29, 35, 39, 49, 59, 79, 99, 129, 149, 199, 249])
    labels = np.resize(prices, 240)
    assert train_summary(labels).task == "regression"
    assert train_summary(["unknown", *labels[1:].astype(str).tolist()]).task == "regression"
    assert train_summary(np.resize(prices[:11], 240)).task == "regression"
    assert train_summary(np.resize(prices[:10], 240)).task == "classification"
    assert train_summary(np.arange(240) % 17).task == "classification"
    assert len(train_summary(labels, types={"y": "category"}).classes) == 17
    with pytest.raises(InvalidDataError, match="17 distinct integers as text"):
        train_summary(labels.astype(str))


def test_inferred_task_is_noted_and_can_be_overridden():
    ratings = np.arange(240) % 5
    assert any("regression" in note for note in train_summary(ratings).notes)
    assert train_summary(ratings, MLP(epochs=1, task="regression")).task == "regression"
    assert train_summary(ratings, types={"y": "number"}).task == "regression"
    assert train_summary(ratings / 2, types={"y": "category"}).classes == (0, 0.5, 1, 1.5, 2)


def test_declared_target_type_applies_regardless_of_name_case():
    data = build_table(x=X, Rating=np.arange(240) % 5)
    version = train_version(data, target=["rating"], types={"rating": "number"}, spec=FAST_SPEC)
    assert version.summary.task == "regression"


def test_labels_that_differ_only_in_outer_whitespace_are_one_class():
    assert train_summary(["a", "b", "a", "b ", "b", " a"] * 40).classes == ("a", "b")


@pytest.mark.parametrize(("labels", "missing_value"), [(X > 0, None), (np.where(X > 0, "a", "b"), " "), (X, np.nan)])
def test_rows_with_missing_label_are_dropped_and_counted(labels, missing_value):
    # Row 0 is among the dropped rows, and the last batch is incomplete.
    summary = train_summary([missing_value] * 5 + labels[5:].tolist(), MLP(epochs=2, batch_size=64))
    assert summary.rows == 235
    assert "5 rows with no target were dropped" in summary.notes


@pytest.mark.parametrize(
    ("labels", "expected_classes"),
    [
        (["1", "2", "NA"], (1, 2)),
        (["true", "false", "NA"], (False, True)),
        (["1", "2", "none"], ("1", "2", "none")),
        (["true", "false", "none"], ("false", "none", "true")),
        (["1.5", "2", "none"], ()),
    ],
)
def test_missing_marker_is_a_class_only_when_ambiguous(labels, expected_classes):
    assert train_summary(labels * 80).classes == expected_classes


@pytest.mark.parametrize("spec", [SMALL_MLP, BP(epochs=100), Perceptron(), Adaline(epochs=100)], ids=repr)
def test_multilabel_target_has_one_output_per_column(spec):
    inputs = np.c_[SEPARABLE_X, Z + np.sign(Z)]
    expected = np.c_[X > 0, Z > 0, X < 0].astype(int)
    actual = train_version(inputs, expected, spec=spec).predict(inputs).values
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert (actual == expected).mean() > 0.98


@pytest.mark.parametrize("spec", [SMALL_MLP, BP(epochs=100), Adaline(epochs=100)], ids=repr)
def test_regression_targets_are_scaled_independently(spec):
    inputs = np.c_[X, Z]
    expected = np.c_[1e12 + X, 1e-20 * Z, 1e25 * (X - Z)]
    actual = train_version(inputs, expected, spec=spec).predict(inputs).values
    assert ((actual - expected).std(0) < 0.15 * expected.std(0)).all()


def test_declared_class_has_output_before_it_occurs():
    data = build_table(x=X, y=["a", "b", "c"] * 80)
    version = train_version(data, target=["y"], classes=list("dcba"), spec=FAST_SPEC)
    assert version.predict([{"x": 0}]).probabilities.shape == (1, 4)
    assert train_version([{"x": 9, "y": "d"}], parent=version).summary.classes == tuple("abcd")
    with pytest.raises(InvalidDataError, match=r"row 0.*'e'.*`classes`"):
        train_version([{"x": 9, "y": "e"}], parent=version)


@pytest.mark.parametrize(
    ("labels", "arguments", "expected_message"),
    [
        (["a"] * 240, {}, "only one class"),
        ([None] * 240, {}, "no values"),
        ([""] * 240, {}, "no values"),
        ([f"u{row_index}" for row_index in range(240)], {}, "240 distinct values"),
        (np.r_[X[1:], np.inf], {}, "row 239.*infinite"),
        (np.arange(240).astype("M8[us]"), {}, "dates"),
        (["a", "b"] * 120, {"spec": MLP(task="regression")}, "row 0.*not a number"),
        (["a", "b"] * 120, {"classes": ["a", "b", 1]}, "one type"),
        (X, {"classes": [1, 2], "spec": MLP(task="regression")}, "`classes`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_target_raises_invalid_argument_error(labels, arguments, expected_message):
    with pytest.raises(InvalidArgumentError, match=expected_message):
        train_summary(labels, **arguments)
