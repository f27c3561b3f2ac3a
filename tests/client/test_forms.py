"""The same rows produce the same model and predictions in every input form, at any row count."""

import numpy as np
import pandas as pd
import pytest

import neurond
from tests.server.samples import FAST_SPEC

X = np.random.default_rng(0).normal(size=300)
CONVERTERS = {
    "frame": pd.DataFrame,
    "columns": dict,
    "records": lambda columns: pd.DataFrame(columns).to_dict("records"),
}


@pytest.fixture(params=CONVERTERS)
def convert_columns(request):
    return CONVERTERS[request.param]


def test_ambiguous_marker_among_integer_labels_is_a_class(client, model_name, convert_columns):
    data = convert_columns({"x": X, "y": ["none", "1", "2"] * 100})
    assert client.train(model_name, data, target="y", spec=FAST_SPEC).classes == ("1", "2", "none")
    assert client.evaluate(model_name, data).rows == 300


def test_ambiguous_marker_in_file_requires_missing_option(client, model_name, tmp_path):
    path = tmp_path / "doses.csv"
    pd.DataFrame({"x": X, "y": ["none", "1", "2"] * 100}).to_csv(path, index=False)
    with pytest.raises(neurond.InvalidDataError, match="'none' may be a class or a missing label"):
        client.train(model_name, path, target="y", spec=FAST_SPEC)
    for marker, expected_classes in (("none", (1, 2)), ("", ("1", "2", "none"))):
        model = client.train(model_name, path, target="y", spec=FAST_SPEC, spelling=neurond.Spelling(missing=[marker]))
        assert model.classes == expected_classes


@pytest.mark.parametrize("classes", [(0, 1), (False, True)])
def test_rows_with_missing_marker_in_target_are_dropped(client, model_name, convert_columns, classes):
    data = convert_columns({"x": X, "y": [*classes, "NA"] * 100})
    assert repr(client.train(model_name, data, target="y", spec=FAST_SPEC).classes) == repr(classes)
    assert client.evaluate(model_name, data).rows == 200
    assert client.update(model_name, data).rows == 200


def test_labels_and_column_names_match_across_unicode_forms(client, model_name, convert_columns):
    composed = "caf\xe9"
    decomposed = "cafe\u0301"
    training_data = convert_columns({composed: X, "y": [composed, decomposed, "tea"] * 100})
    assert len(client.train(model_name, training_data, target="y", spec=FAST_SPEC).classes) == 2
    evaluation_data = convert_columns({decomposed: X, "y": [decomposed, composed, "tea"] * 100})
    assert client.evaluate(model_name, evaluation_data).rows == 300


def test_long_columns_of_unequal_length_raise(client, model_name):
    client.train(model_name, {"a": X, "b": X**2, "y": X}, target="y", spec=FAST_SPEC)
    with pytest.raises(neurond.InvalidDataError, match="'b' has 98304 rows, but the first column has 65536"):
        client.predict(model_name, {"a": np.zeros(65536), "b": np.zeros(98304)})


@pytest.mark.parametrize("copy_count", [1, 100])
def test_records_can_have_nested_values_under_unused_keys(client, model_name, copy_count):
    records = [{"x": x, "meta": {"tags": [1]}, "y": x > 0} for x in X.tolist()] * copy_count
    assert client.train(model_name, records, target="y", ignore=["meta"], spec=FAST_SPEC).rows == len(records)
    assert client.evaluate(model_name, records).rows == len(records)
    assert client.update(model_name, records).rows == len(records)


def test_explain_rejects_overall_with_target(client, model_name):
    labels = np.c_[X, -X]
    client.train(model_name, X, labels, spec=FAST_SPEC)
    with pytest.raises(neurond.InvalidArgumentError, match="`target` must not be set"):
        client.explain(model_name, X[:, None], labels, overall=True, target="y1")
