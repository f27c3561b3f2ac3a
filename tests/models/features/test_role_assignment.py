"""The role that training assigns to each column."""

import numpy as np
import pytest

from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.specs import Adaline
from tests.models.samples import FAST_SPEC, build_table, train_version

X, Z = np.random.default_rng(0).normal(size=(2, 200))


def get_feature_names(version):
    return [info.name for info in version.summary.columns if info.role == "feature"]


@pytest.mark.parametrize("column_name", ["churn", "Churn", " churn\xa0"], ids=ascii)
@pytest.mark.parametrize("ignore", [[], ["churn"]])
def test_label_column_in_data_is_not_a_feature(column_name, ignore):
    data = build_table(z=Z, **{column_name: X})
    version = train_version(data, X, target=["churn"], ignore=ignore, spec=FAST_SPEC)
    assert get_feature_names(version) == ["z"]


def test_array_containing_target_is_accepted_with_all_columns_or_features_only():
    array = np.c_[3 * X, np.abs(Z), X, Z]
    version = train_version(array, target=["x0"], weight="x1", validation_data=array[:50], spec=Adaline(epochs=50))
    assert version.predict(array).values.tolist() == version.predict(array[:, 2:]).values.tolist()
    assert version.evaluate(array).metrics["r2"] > 0.99
    assert train_version(array, parent=version).summary.metrics["r2"] > 0.99
    with pytest.raises(InvalidArgumentError, match="no target"):
        version.evaluate(array[:, 2:])


@pytest.mark.parametrize("feature_name", ["y", "Y"])
def test_evaluate_does_not_use_feature_as_target(feature_name):
    data = build_table(x=X, **{feature_name: Z})
    version = train_version(data, 3 * X, spec=FAST_SPEC)  # The target gets the default name "y".
    with pytest.raises(InvalidArgumentError, match="no target"):
        version.evaluate(data)


def test_target_and_feature_may_differ_only_in_case():
    data = build_table(Y=X, y=3 * X)
    version = train_version(data, target=["y"], spec=Adaline(epochs=50))
    assert get_feature_names(version) == ["Y"]
    assert version.evaluate(data).metrics["r2"] > 0.99


def test_nested_values_are_allowed_only_in_ignored_column():
    records = [{"x": x, "y": 3 * x, "Tags": [1]} for x in X.tolist()]
    assert get_feature_names(train_version(records, target=["y"], ignore=["tags"], spec=FAST_SPEC)) == ["x"]
    records = [record | {"tags": [2]} for record in records]
    with pytest.raises(InvalidDataError, match="row 0, column 'Tags': a list"):
        train_version(records, target=["y"], ignore=["tags"], spec=FAST_SPEC)


def test_evaluate_ignores_nested_column_that_differs_from_feature_only_in_case():
    records = [{"x": x, "y": 3 * x} for x in X.tolist()]
    version = train_version(records, target=["y"], spec=FAST_SPEC)
    actual = version.evaluate([record | {"X": [1]} for record in records])
    assert actual.metrics == version.evaluate(records).metrics
