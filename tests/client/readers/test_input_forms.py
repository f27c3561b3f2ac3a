"""A random typed table gives the same column types and the same answers in every form of input."""

import csv
from datetime import datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet

import neurond

SPEC = neurond.MLP(epochs=2, members=1, hidden=(4,))
ROW_COUNT = 60
START_TIME = datetime(2023, 1, 1)
SWAPPED_SEPARATORS = str.maketrans(",.", ".,")


def generate_columns(rng):
    """Return (type, values, formatter) by name. Some types are only declared, and the formatter writes a CSV cell."""
    decimal_table = SWAPPED_SEPARATORS if rng.random() < 0.5 else {}
    date_template = rng.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%b %d, %Y", "%Y-%m-%d"])

    def draw_integers(stop):
        return rng.integers(0, stop, ROW_COUNT).tolist()

    def format_number(template, factor=1):
        return lambda value: template.format(value * factor).translate(decimal_table)

    return {
        "count": ("number", draw_integers(40), str),
        "price": ("number", [cents / 100 for cents in draw_integers(10**6)], format_number("${:,.2f}")),
        "share": ("number", [permille / 1000 for permille in draw_integers(1000)], format_number("{:.1f}%", 100)),
        "mass": ("number", [quarters / 4 - 20 for quarters in draw_integers(400)], format_number("{:.2f} kg")),
        "volume": ("number", [10.0 * tens for tens in draw_integers(10**5)], format_number("{:.2f}K", 1e-3)),
        "wait": ("number", [timedelta(seconds=seconds) for seconds in draw_integers(80_000)], str),
        "clock": ("number", [time(*divmod(minutes, 60), 30) for minutes in draw_integers(1440)], str),
        "day": (
            "date",
            [START_TIME + timedelta(days) for days in draw_integers(900)],
            lambda day: f"{day:{date_template}}",
        ),
        "member": ("boolean", [bool(bit) for bit in draw_integers(2)], lambda flag: str(flag).upper()),
        "city": ("category", [["Oslo", "Malmö", "None"][index] for index in draw_integers(3)], " {} ".format),
        "code": ("category", [["250", "414.1", "V57", "E909"][index] for index in draw_integers(4)], str),
        "declared_store": ("category", [10 * tens for tens in draw_integers(4)], "{}.0".format),
        "declared_rate": ("category", [tenths / 10 for tenths in draw_integers(4)], "{:.2f}".format),
    }


def write_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def write_workbook(path, columns):
    workbook = openpyxl.Workbook()
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        workbook.active.append(row)
    workbook.save(path)
    return path


def convert_to_records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def build_forms(columns, path):
    pyarrow.parquet.write_table(pa.table(columns), path.with_suffix(".parquet"))
    frame = pd.DataFrame(columns)
    return {
        "workbook": write_workbook(path.with_suffix(".xlsx"), columns),
        "parquet": path.with_suffix(".parquet"),
        "pandas": frame,
        "polars": pl.DataFrame(columns),
        "arrow": pa.table(columns),
        "records": convert_to_records(columns),
        "pandas records": frame.to_dict("records"),
        "lists": columns,
        "series": dict(frame.items()),
    }


def check_forms_agree(client, model_name, directory, seed):
    rng = np.random.default_rng(seed)
    definitions = generate_columns(rng)
    types = {name: "category" for name in definitions if name.startswith("declared")}
    typed_columns = {}
    text_columns = {}
    for name, (_, values, formatter) in definitions.items():
        typed_columns[name] = [None if rng.random() < 0.05 else value for value in values]
        text_columns[name] = [
            rng.choice(["", "NA"]).item() if value is None else formatter(value) for value in typed_columns[name]
        ]
    typed_columns["y"] = rng.integers(0, 3, ROW_COUNT).tolist()
    text_columns["y"] = list(map(str, typed_columns["y"]))
    csv_path = write_csv(directory / "text.csv", text_columns)
    typed_forms = build_forms(typed_columns, directory / "typed")
    text_forms = build_forms(text_columns | {"y": typed_columns["y"]}, directory / "text")
    forms = typed_forms | {f"{name} of text": data for name, data in text_forms.items()}

    model = client.train(model_name, csv_path, target="y", types=types, spec=SPEC)
    expected_types = [(name, column_type, "feature") for name, (column_type, _, _) in definitions.items()]
    assert [(column.name, column.type, column.role) for column in model.columns[:-1]] == expected_types
    expected = client.predict(model_name, csv_path).probabilities
    expected_metrics = client.evaluate(model_name, csv_path).metrics
    client.export_model(model_name, directory / "model.safetensors")
    local_model = neurond.load(directory / "model.safetensors")

    for form_name, data in forms.items():
        message = f"seed {seed}, {form_name}"
        np.testing.assert_array_equal(client.predict(model.reference, data).probabilities, expected, message)
        np.testing.assert_array_equal(local_model.predict(data).probabilities, expected, message)
        assert client.evaluate(model.reference, data).metrics == expected_metrics, message
        other_model = client.train(model_name, data, target="y", types=types, spec=SPEC)
        assert (other_model.columns, other_model.classes) == (model.columns, model.classes), message
        actual = client.predict(other_model.reference, typed_forms["records"]).probabilities
        np.testing.assert_array_equal(actual, expected, message)

    for index in rng.choice(ROW_COUNT, 4).tolist():
        text_row = {name: cells[index : index + 1] for name, cells in text_columns.items()}
        rows = [write_csv(directory / "row.csv", text_row)]
        for frame in (typed_forms["pandas"], text_forms["pandas"]):
            rows += [frame.iloc[index], frame.iloc[[index]], frame.iloc[index].to_dict(), [frame.iloc[index].tolist()]]
        for row in rows:
            actual = client.predict(model.reference, row).probabilities
            np.testing.assert_array_equal(actual, expected[[index]], f"seed {seed}, {row}")


def test_all_forms_give_the_same_types_and_answers(client, model_name, tmp_path, soak):
    for seed in range(20 if soak else 1):
        check_forms_agree(client, model_name, tmp_path, seed)
