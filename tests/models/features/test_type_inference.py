"""Inference of column types, and detection of uninformative and leaking columns."""

import numpy as np
import pytest

from neurond_models.errors import InvalidDataError
from tests.models.samples import FAST_SPEC, build_table, make_customers, train_version

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 200))
Y = np.where(X > 0, "up", "down")


def train_summary(**columns):
    return train_version(build_table(**{"y": Y} | columns), target=["y"], spec=FAST_SPEC).summary


def get_roles(summary):
    return {info.name: info.role for info in summary.columns}


def test_each_column_gets_type_and_role():
    version = train_version(make_customers(), target=["churn"], ignore=["spend"], spec=FAST_SPEC)
    assert [(info.name, info.type, info.role) for info in version.summary.columns] == [
        ("age", "number", "feature"),
        ("income", "number", "feature"),
        ("visits", "number", "feature"),
        ("plan", "category", "feature"),
        ("member", "boolean", "feature"),
        ("joined", "date", "feature"),
        ("remark", "text", "feature"),
        ("churn", "category", "target"),
        ("spend", "number", "ignored"),
    ]


@pytest.mark.parametrize(
    ("cells", "expected_type"),
    [
        (["1.5", " 2", "", "3e2"], "number"),
        ([10**25, 1], "category"),
        (["007", "008"], "category"),
        (["1_1", "11"], "category"),
        ([1, "one"], "category"),
        (["True", "false", None], "boolean"),
        (["2024-01-31", "2024-02-01T10:00:00+02:00"], "date"),
    ],
)
def test_type_of_string_column_is_inferred_from_values(cells, expected_type):
    summary = train_summary(x=X, strings=(cells * 200)[:200])
    assert summary.columns[2].type == expected_type


def test_declared_type_overrides_inference_and_exclusion():
    data = build_table(zip=np.arange(200) % 7, number=np.arange(200), y=Y)
    version = train_version(data, target=["y"], types={"zip": "category", "number": "number"}, spec=FAST_SPEC)
    actual = [(info.type, info.role) for info in version.summary.columns[:2]]
    assert actual == [("category", "feature"), ("number", "feature")]


@pytest.mark.parametrize(
    ("name", "cells", "expected_reason"),
    [
        ("n", np.arange(200), "row number"),
        ("n", 5200.0 - np.arange(200), "row number"),
        ("n", np.roll(np.arange(200), 70), "row number"),
        ("RowNumber", RNG.permutation(200) + 5001.0, "identifier"),
        ("Unnamed: 0", np.sort(RNG.choice(10**4, 200, replace=False)), "identifier"),
        ("customerId", RNG.choice(10**9, 200, replace=False), "identifier"),
        ("code", [f"u{row_index}" for row_index in range(200)], "identifier"),
        ("n", ["same"] * 200, "constant"),
        ("n", [None] * 200, "no values"),
    ],
)
def test_uninformative_column_is_ignored_with_note(name, cells, expected_reason):
    summary = train_summary(x=X, **{name: cells})
    assert get_roles(summary)[name] == "ignored"
    assert any(repr(name) in note and expected_reason in note for note in summary.notes)


@pytest.mark.parametrize(
    "cells",
    [np.arange(1820, 2020), RNG.choice(10**7, 200, replace=False), np.where(X > 0, 1, np.nan)],
    ids=["years", "prices", "constant with missing values"],
)
def test_column_resembling_uninformative_column_is_a_feature(cells):
    assert get_roles(train_summary(z=Z, paid=cells))["paid"] == "feature"


def test_shuffled_consecutive_integers_are_a_feature():
    sizes = np.random.default_rng(0).permutation(60) + 100
    summary = train_version(build_table(size=sizes, z=Z[:60], y=2.5 * sizes), target=["y"]).summary
    assert get_roles(summary)["size"] == "feature"
    assert summary.metrics["r2"] > 0.9


def test_row_number_does_not_inflate_accuracy_when_rows_are_sorted_by_label():
    version = train_version(build_table(n=np.arange(200), z=Z, y=np.sort(Y)), target=["y"])
    assert version.summary.metrics["accuracy"] < 0.65


def test_only_feature_of_table_is_never_ignored():
    assert get_roles(train_summary(n=np.arange(200)))["n"] == "feature"


@pytest.mark.parametrize("dtype", [float, str])
def test_array_columns_are_never_ignored(dtype):
    array = np.c_[np.arange(200), np.ones(200), X].astype(dtype)
    summary = train_version(array, Y, spec=FAST_SPEC).summary
    assert [info.role for info in summary.columns] == ["feature", "feature", "feature", "target"]


def test_invalid_value_in_numeric_column_raises_with_row_and_column():
    cells = ["approx" if row_index % 7 == 3 else value for row_index, value in enumerate(X.tolist())]
    with pytest.raises(InvalidDataError, match="row 3, column 'x': 'approx' is not a number"):
        train_summary(z=Z, x=cells)


@pytest.mark.parametrize(
    ("leaking_cells", "labels"),
    [(np.where(X > 0, "p", "q"), Y), (np.where(X > 0, np.nan, Z), Y), (2 * X + 1, X)],
    ids=["category", "missing values", "regression"],
)
def test_leaking_feature_produces_warning(leaking_cells, labels):
    (warning,) = train_summary(noisy=X + Z, leak=leaking_cells, y=labels).warnings
    assert "'leak'" in warning
