"""Records and lists produce the same results as a file with the same rows."""

import csv

import numpy as np
import pytest

import neurond
from tests.models.samples import assert_same_arrays

SPEC = neurond.MLP(epochs=2, members=1, hidden=(4,))
COLUMN_NAMES = ["age", "city", "member", "y"]
CITIES = ["Oslo", " Oslo \0", "Malmö", "Malmo\u0308"]


def build_rows(missing_marker):
    rng = np.random.default_rng(0)
    rows = [[round(rng.uniform(18, 80), 2), CITIES[index % 4], index % 3 == 0, index % 2] for index in range(120)]
    for index in range(0, 40, 3):
        rows[index][index % 4] = missing_marker
    rows[1][0] = f" {rows[1][0]}"
    return rows


def to_records(rows):
    return [dict(zip(COLUMN_NAMES, row, strict=True)) for row in rows]


@pytest.mark.parametrize("missing_marker", ["", "?", "NA", " null "])
def test_records_and_lists_train_and_predict_like_a_file(client, model_name, tmp_path, missing_marker):
    rows = build_rows(missing_marker)
    path = tmp_path / "rows.csv"
    with path.open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([COLUMN_NAMES, *rows])
    expected_model = client.train(model_name, path, target="y", spec=SPEC)
    expected_weights = client.get_weights(model_name)
    expected_probabilities = client.predict(model_name, path).probabilities

    for data in (to_records(rows), rows, [row[:-1] for row in rows], np.array(rows, object)):
        actual_probabilities = client.predict(model_name, data, strict=True).probabilities
        np.testing.assert_array_equal(actual_probabilities, expected_probabilities)

    actual_model = client.train(model_name, to_records(rows), target="y", spec=SPEC)
    assert actual_model.columns == expected_model.columns
    assert actual_model.classes == (0, 1)
    assert actual_model.notes == expected_model.notes
    assert_same_arrays(client.get_weights(model_name), expected_weights)


def test_lists_with_text_are_matched_by_position(client, model_name):
    rows = build_rows(None)
    client.train(model_name, to_records(rows), target="y", spec=SPEC)
    assert client.evaluate(model_name, rows).metrics == client.evaluate(model_name, to_records(rows)).metrics
    assert client.update(model_name, rows).version == 2
    with pytest.raises(neurond.InvalidDataError, match="2 columns cannot be matched by position"):
        client.predict(model_name, [[39, "Oslo"]])


def test_ambiguous_dates_in_records_require_the_date_order_option(client, model_name):
    records = [{"day": f"01/02/{1900 + index % 50}", "y": index % 2} for index in range(100)]
    with pytest.raises(neurond.InvalidDataError, match=r"row 0, column 'day'.*option date_order"):
        client.train(model_name, records, target="y", spec=SPEC)
    model = client.train(model_name, records, target="y", spec=SPEC, spelling=neurond.Spelling(date_order="mdy"))
    assert (model.columns[0].type, model.columns[0].date_order) == ("date", "mdy")


def test_integer_strings_in_target_require_explicit_type(client, model_name):
    records = [{"x": index / 7, "y": str(100 + index % 30)} for index in range(120)]
    with pytest.raises(neurond.InvalidDataError, match="30 distinct integers as text"):
        client.train(model_name, records, target="y", spec=SPEC)
    assert client.train(model_name, records, target="y", spec=SPEC, types={"y": "category"}).classes[0] == "100"


def test_list_of_rows_and_structured_array_keep_large_integers(client, model_name):
    records = [{"code": 2**60 + index % 3, "size": index / 2, "y": index % 3 + 0.5} for index in range(30)]
    model = client.train(model_name, records, target="y", types={"code": "category"}, spec=SPEC)
    expected = client.predict(model, records).values
    rows = [(record["code"], record["size"]) for record in records]
    for source in (rows, np.array(rows, [("code", np.int64), ("size", np.float64)])):
        np.testing.assert_array_equal(client.predict(model, source).values, expected)
