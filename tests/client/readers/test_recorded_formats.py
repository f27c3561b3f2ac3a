"""A version applies the types and formats of its training data to every later input."""

import json
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import neurond
from neurond.v1 import data_pb2, service_pb2

SPEC = neurond.MLP(epochs=2, members=1, hidden=(4,))
X = np.random.default_rng(0).normal(size=60)
TEXT_ROW = {"day": "03/04/2024", "price": "1.234 €", "mass": "2,5 kg"}
TYPED_ROW = {"day": date(2024, 4, 3), "price": 1234, "mass": 2.5}


def format_csv(rows):
    return "".join(";".join(map(str, cells)) + "\n" for cells in [rows[0], *(row.values() for row in rows)])


def build_orders():
    return [
        {
            "day": f"{1 + index % 28:02}/04/2024",
            "price": f"1.{index:03},50 €",
            "mass": f"{index},5 kg",
            "y": f"{index},25",
        }
        for index in range(60)
    ]


@pytest.fixture(scope="module")
def orders_model(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("orders") / "orders.csv"
    path.write_text(format_csv(build_orders()))
    return client.train("recorded-formats", path, target="y", spec=SPEC)


@pytest.fixture
def predict(client, orders_model):
    return lambda data, **options: client.predict(orders_model, data, **options).values.tolist()


def test_version_records_each_format(orders_model):
    actual = [(column.decimal, column.date_order, column.unit) for column in orders_model.columns]
    assert actual == [("", "dmy", ""), (",", "", "€"), (",", "", "kg"), (",", "", "")]


def test_text_record_over_plain_grpc_is_read_in_the_recorded_formats(stub, orders_model, predict):
    request = service_pb2.PredictRequest(
        model=orders_model.reference, data=data_pb2.Data(records=json.dumps([TEXT_ROW]))
    )
    assert stub.Predict(request).values.numbers == pytest.approx(predict(TYPED_ROW))


def test_file_uses_the_recorded_formats_unless_its_cells_or_options_differ(predict, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(format_csv([TEXT_ROW]))
    assert predict(path) == predict(TYPED_ROW)
    assert predict(path, spelling=neurond.Spelling(date_order="mdy")) == predict(TYPED_ROW | {"day": "2024-03-04"})
    path.write_text(format_csv([TEXT_ROW, TEXT_ROW | {"day": "03/31/2024", "price": "1,234.5 €"}]))
    assert predict(path)[:1] == predict(TYPED_ROW | {"day": "2024-03-04", "price": 1.234})


@pytest.mark.parametrize("convert", [list, pd.DataFrame, lambda rows: pd.DataFrame(rows).to_dict("list")])
def test_value_in_memory_does_not_depend_on_other_rows(predict, convert):
    rows = [TEXT_ROW, TEXT_ROW | {"price": "1.5"}, TEXT_ROW | {"price": 1.125}]
    assert predict(convert(rows)) == predict([TYPED_ROW | {"price": price} for price in (1234, 1.5, 1.125)])
    spelling = neurond.Spelling(date_order="mdy")
    assert predict(convert([TEXT_ROW]), spelling=spelling) == predict(TYPED_ROW | {"day": "2024-03-04"})
    for name, cell in [("day", "03/31/2024"), ("day", 45292), ("mass", "5 lb"), ("price", "$5")]:
        with pytest.raises(neurond.InvalidDataError, match=f"row 1, column '{name}'"):
            predict(convert([TYPED_ROW, TYPED_ROW | {name: cell}]))


def test_update_and_validation_data_use_the_training_formats(client, model_name, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(format_csv([TEXT_ROW | {"y": "1.000"}] * 3))
    model = client.train(model_name, build_orders(), target="y", time="day", validation_data=path, spec=SPEC)
    assert model.metrics["mae"] > 900
    assert client.update(model, [TEXT_ROW | {"y": "3,5"}] * 30).columns[0].date_order == "dmy"


def test_forecast_reads_its_history_in_the_recorded_formats(client, model_name):
    history = [{"day": f"{day:02}/01/2024", "sales": f"${1000 + day % 7 * 50:,}.50"} for day in range(1, 32)]
    model = client.train(model_name, history, target="sales", spec=neurond.Elman(epochs=2, window=3))
    expected = client.forecast(model, {"sales": [1000.5 + day % 7 * 50 for day in range(1, 9)]}).values
    assert client.forecast(model, history[:8]).values.tolist() == expected.tolist()


@pytest.mark.parametrize("form", ["pandas", "series", "parquet", "upload"])
def test_declared_category_is_a_category(client, model_name, tmp_path, form):
    codes = np.tile(1001 + 37 * np.arange(30) ** 2, 3000 if form == "upload" else 3)
    frame = pd.DataFrame({"shelf": pd.Categorical(codes), "aisle": pd.Categorical(codes.astype(str))})
    frame["product"] = pd.Categorical([None, *codes[1:].tolist()])
    frame["x"] = np.resize(X, len(codes))
    frame.to_parquet(tmp_path / "rows.parquet")
    data = {"series": dict(frame.items()), "parquet": tmp_path / "rows.parquet"}.get(form, frame)
    model = client.train(model_name, data, target="product", spec=neurond.MLP(epochs=1, members=1, hidden=(4,)))
    assert [column.type for column in model.columns] == ["category", "category", "category", "number"]
    assert repr(model.classes) == repr(tuple(codes[:30].tolist()))


@pytest.mark.parametrize(
    "levels",
    [
        np.array([0.1, 0.7], np.float32),
        np.array([b"red", b"blue"]),
        np.array([90, 86400], "timedelta64[s]"),
        np.array(["2024-01-31", "2024-02-29"], "datetime64[ns]"),
        np.array([2**53, 2**53 + 1]),
        np.array([2**63, 2**63 + 1], np.uint64),
    ],
    ids=lambda levels: levels.dtype.name,
)
def test_level_is_the_same_in_every_form(client, model_name, tmp_path, levels):
    columns = {"level": np.tile(levels, 30), "x": X, "y": X}
    model = client.train(model_name, columns, target="y", types={"level": "category"}, spec=SPEC)
    expected = client.predict(model, columns).values
    frame = pd.DataFrame(columns)
    records = frame.to_dict("records")
    forms = [
        frame,
        records,
        frame.to_dict("list"),
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    ]
    if levels.dtype.kind != "S":
        frame.to_csv(tmp_path / "rows.csv", index=False)
        forms.append(tmp_path / "rows.csv")
    for data in forms:
        np.testing.assert_array_equal(client.predict(model, data, strict=True).values, expected)
    assert len(set(client.predict(model, [row | {"x": 0} for row in records]).values)) == 2


@pytest.mark.parametrize("classes", [(2**63, 2**63 + 1), (1, 2**64 - 1), (2**53, 2**53 + 1)])
def test_large_integer_labels_are_returned_as_sent(client, model_name, tmp_path, classes):
    path = tmp_path / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{x},{classes[index % 2]}\n" for index, x in enumerate(X)))
    for data in (path, {"x": X, "y": [*classes * 29, None, np.nan]}):
        model = client.train(model_name, data, target="y", spec=SPEC)
        assert repr(model.classes) == repr(classes)
        assert set(client.predict(model, {"x": X}).values.tolist()) <= set(classes)


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, lambda columns: pd.DataFrame(columns).to_dict("records")])
@pytest.mark.parametrize("number_count", [1, 20])
def test_integer_among_dates_raises_with_its_cell(client, model_name, convert, number_count):
    days = [date(2024, 1, 1) + timedelta(index) for index in range(60)]
    days[5 : 5 + number_count] = range(45292, 45292 + number_count)
    with pytest.raises(neurond.InvalidDataError, match=r"row \d+, column 'day'"):
        client.train(model_name, convert({"day": days, "y": X}), target="y", spec=SPEC)


@pytest.mark.parametrize(
    ("columns", "name"),
    [({"x": X * 1e-200, "y": X}, "x"), ({"x": (X * 1e-40).astype("f4"), "y": X}, "x"), ({"x": X, "y": X * 1e-34}, "y")],
)
def test_column_too_small_for_float32_raises(client, model_name, columns, name):
    with pytest.raises(neurond.InvalidDataError, match=rf"row \d+, column '{name}'.*multiply"):
        client.train(model_name, columns, target="y", spec=SPEC)


def test_integer_column_names_and_series_rows_are_accepted(client, model_name):
    frame = pd.DataFrame(X.reshape(20, 3))
    for model in (
        client.train(model_name, frame, target=2, types={0: "number"}, spec=SPEC),
        client.train(model_name, frame[[0, 1]], frame[2], spec=SPEC),
    ):
        expected = client.predict(model, X.reshape(20, 3)[:, :2]).values.tolist()
        assert client.predict(model, frame.to_dict("records")).values.tolist() == expected
        assert client.predict(model, frame[[1, 0]]).values.tolist() == expected
        assert client.predict(model, frame[[0, 1]].iloc[3]).values.tolist() == expected[3:4]


def test_no_rows_give_an_empty_answer(client, model_name, tmp_path):
    frame = pd.DataFrame({"a": X, "b": X**2, "y": np.where(X > 0, "up", "down")})
    model = client.train(model_name, frame, target="y", spec=SPEC)
    frame[:0].to_csv(tmp_path / "rows.csv", index=False)
    client.export_model(model, tmp_path / "model.safetensors")
    local_model = neurond.load(tmp_path / "model.safetensors")
    for data in (frame[:0], pl.DataFrame(frame[:0]), [], {"a": [], "b": []}, np.empty((0, 2)), tmp_path / "rows.csv"):
        for answer in (client.predict(model, data), local_model.predict(data)):
            assert (answer.values.shape, answer.probabilities.shape) == ((0,), (0, 2))
    with pytest.raises(neurond.InvalidDataError):
        client.predict(model, {})


def test_python_values_are_read_without_pyarrow():
    code = """
import datetime, sys
from neurond.readers.options import ReadOptions, Spelling
from neurond.readers.sources import read_rows
options = ReadOptions(purpose="training", spelling=Spelling(decimal=","))
for data in ([{"a": "1,5", "b": b"x"}], {"a": ["1,5"], "b": [datetime.timedelta(1)]}, [["1,5", 2]]):
    assert next(iter(read_rows(data, options).values())).values.tolist() == [1.5]
assert not {"pyarrow", "numba"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
