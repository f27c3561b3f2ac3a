import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

from neurond.readers.options import ReadOptions, Spelling
from neurond.readers.sources import read_labeled_rows
from neurond_models.errors import InvalidArgumentError, InvalidDataError

PENGUINS_PATH = Path(__file__).parents[2] / "data" / "penguins.csv"


@pytest.mark.parametrize("read_frame", [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv])
def test_data_frame_equals_its_file(load_data, to_lists, read_frame):
    assert to_lists(load_data(read_frame(PENGUINS_PATH), target=["species"])) == to_lists(load_data(PENGUINS_PATH))


@pytest.mark.parametrize(
    ("file_name", "write_frame"),
    [
        ("p.parquet", lambda frame, path: frame.set_axis(frame.index**2).to_parquet(path)),
        ("p.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
        ("p.jsonl.gz", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("p.json", lambda frame, path: frame.to_json(path, orient="records", indent=2)),
    ],
)
def test_file_formats_produce_equal_columns(load_data, to_lists, tmp_path, file_name, write_frame):
    write_frame(pd.read_csv(PENGUINS_PATH), tmp_path / file_name)
    assert to_lists(load_data(tmp_path / file_name)) == to_lists(load_data(PENGUINS_PATH))


def test_numeric_strings_in_data_frame_are_parsed(load_data, to_lists):
    frame = pd.DataFrame({"x": ["1.5", " ", "?"], "mixed": [1, "?", 2.5], "y": ["1", "?", "0"]})
    expected = {"x": [1.5, None, None], "mixed": [1, None, 2.5], "y": [1, None, 0]}
    assert to_lists(load_data(frame, target=["y"])) == expected


def test_pandas_dtypes_are_converted(load_data, to_lists):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int8"),
            "flag": pd.array([True, None], "boolean"),
            "level": pd.Categorical(["b", None]),
            "interval": pd.cut([1, 9], [0, 5, 10]),
            "timestamp": pd.to_datetime(["2024-01-31 13:00", None]).tz_localize("Europe/Paris"),
            "day": [date(2024, 1, 31), datetime(2024, 1, 31, 6)],
            "duration": pd.to_timedelta(["90s", None]),
            "price": [Decimal("0.3"), None],
            "empty": [None, None],
        }
    )
    assert to_lists(load_data(frame)) == {
        "count": [1, None],
        "flag": [True, None],
        "level": ["b", None],
        "interval": ["(0, 5]", "(5, 10]"],
        "timestamp": [datetime(2024, 1, 31, 12), None],
        "day": [datetime(2024, 1, 31), datetime(2024, 1, 31, 6)],
        "duration": [90.0, None],
        "price": [0.3, None],
        "empty": [None, None],
    }


def test_polars_dtypes_are_converted(load_data, to_lists):
    levels = pl.Series(["b", None], dtype=pl.Categorical)
    frame = pl.DataFrame({"level": levels, "timestamp": [datetime.now(UTC), None]})
    assert to_lists(load_data(frame))["level"] == ["b", None]


@pytest.mark.parametrize("build_series", [pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("expected", [["1", "2"], ["NA", "EU"], [1, 2], [True, False], ["true", "false"]])
def test_labels_in_series_keep_their_value_and_type(load_data, to_lists, build_series, expected):
    (actual,) = to_lists(load_data(build_series(expected), purpose="labels")).values()
    assert [(type(label), label) for label in actual] == [(type(label), label) for label in expected]


def test_data_frame_with_default_column_names_has_no_header(load_data):
    assert list(load_data(pd.DataFrame(np.eye(2)))) == ["x0", "x1"]
    assert list(load_data(pd.DataFrame(np.eye(2)), target=["1"])) == ["0", "1"]


def test_json_keys_and_types_can_change_in_a_later_batch(read_file):
    records = [{"a": 1}] * 260_000 + [{"a": "2.5", "b": "late"}]
    actual = read_file("\n".join(map(json.dumps, records)), "t.jsonl")
    assert actual["a"][-2:] == [1.0, 2.5]
    assert actual["b"][-2:] == [None, "late"]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("t.jsonl", '{"a": 1}\n\n{"a": 2,}\n', "line 3 is not valid JSON"),
        ("t.jsonl", '{"a": 1}\n[1]\n', "line 2: each row must be a JSON object"),
        ("t.jsonl", '{"a": [1]}\n', "column 'a': expected a scalar value, not list.*`ignore`"),
        ("t.xlsx", "a,b\n1,2\n", "cannot be read as a workbook"),
        ("t.parquet", "a,b\n1,2\n", "Parquet"),
        ("t.npy", "a,b\n1,2\n", "not a valid NumPy file"),
    ],
)
def test_malformed_file_raises_with_path_and_cause(read_file, file_name, content, expected_message):
    with pytest.raises(InvalidDataError, match=f"{file_name}: .*{expected_message}"):
        read_file(content, file_name)


def test_sheet_is_selected_by_column_name_or_sheet_option(load_data, to_lists, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Data")
    sheet.append(["day", "n"])
    sheet.append([date(2024, 1, 31), 1])
    sheet.append([datetime(2024, 2, 1, 6), "n/a"])
    sheet.append([date(2024, 2, 2), 2])
    sheet.append(["Total", 3])
    path = tmp_path / "workbook.xlsx"
    workbook.save(path)

    expected = {"day": [datetime(2024, 1, 31), datetime(2024, 2, 1, 6), datetime(2024, 2, 2)], "n": [1, None, 2]}
    assert to_lists(load_data(path, target=["n"])) == expected
    assert to_lists(load_data(path, spelling={"sheet": "Data"})) == expected
    with pytest.raises(InvalidDataError, match=r"'Sheet', 'Data'.*option sheet"):
        load_data(path)


def test_npz_split_is_selected_by_purpose(tmp_path):
    path = tmp_path / "a.npz"

    def read_row_and_label(purpose):
        dataset = read_labeled_rows(path, None, ReadOptions(purpose=purpose))
        return dataset.data.item(), dataset.labels.item()

    np.savez(path, x_train=[[1]], y_train=[2], x_test=[[3]], y_test=[4])
    assert read_row_and_label("training") == (1, 2)
    assert read_row_and_label("evaluation") == (3, 4)
    np.savez(path, X=[[5]], y=[6])
    assert read_row_and_label("evaluation") == (5, 6)
    np.savez(path, left=[1], right=[2])
    with pytest.raises(InvalidDataError, match="left, right"):
        read_row_and_label("training")


def test_npz_labels_are_read_only_when_needed(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, X=[[5]], y=[6])
    assert read_labeled_rows(path, [7], ReadOptions(purpose="training")).labels.tolist() == [7]
    assert read_labeled_rows(path, None, ReadOptions(purpose="prediction")).labels is None
    assert read_labeled_rows(path, None, ReadOptions(purpose="training", supervised=False)).labels is None
    assert read_labeled_rows(path, None, ReadOptions(purpose="training", target=["x0"])).labels is None


def test_pickled_array_is_rejected(load_data, tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.array([{}], object))
    with pytest.raises(InvalidDataError, match="Python objects"):
        load_data(path)


@pytest.mark.parametrize(
    ("name", "value"), [("charset", "klingon"), ("decimal", ";"), ("separator", "ab"), ("date_order", "d")]
)
def test_spelling_rejects_invalid_value(name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        Spelling(**{name: value})
