import uuid
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from neurond.readers.streaming import FileStream
from neurond_models.errors import InvalidDataError


@pytest.fixture
def save_workbook(tmp_path):
    def save_workbook(**cells):
        workbook = openpyxl.Workbook()
        for address, value in {"B2": "a", "C2": "b", "B3": 1, "C3": 2, "B4": 3, "C4": 4, **cells}.items():
            workbook.active[address] = value
        workbook.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return save_workbook


def replace_in_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


@pytest.mark.parametrize("address", ["BZ1048576", "XFD1048576", "XFD1000"])
def test_distant_cell_is_rejected_before_sheet_is_loaded(save_workbook, load_data, address):
    with pytest.raises(InvalidDataError, match=f"extends to {address}"):
        load_data(save_workbook(**{address: " "}))


def test_blank_cell_below_table_is_padding(save_workbook, load_data, to_lists):
    assert to_lists(load_data(save_workbook(D5000=" "))) == {"a": [1, 3], "b": [2, 4]}


def test_formula_without_cached_value_raises_if_its_column_is_read(save_workbook, load_data, to_lists, build_columns):
    path = save_workbook(C4="=B4+1")
    with pytest.raises(InvalidDataError, match="cell C4 is a formula without a cached value"):
        load_data(path)
    assert to_lists(load_data(path, ignore=["b"]))["a"] == [1, 3]
    assert to_lists(load_data(path, purpose="prediction", columns=build_columns(a="number"))) == {"a": [1, 3]}

    replace_in_sheet(path, b"</f>", b"</f><v>0</v><!--")
    replace_in_sheet(path, b"</c></row></sheetData>", b"--></c></row></sheetData>")
    with pytest.raises(InvalidDataError, match="cell C4"):
        load_data(path)
    replace_in_sheet(path, b"<v>0</v>", b"<v>4</v>")
    assert to_lists(load_data(path))["b"] == [2, 4]


@pytest.mark.parametrize("name", ["table.parquet", "spark.parquet/part-0.parquet"])
def test_int96_timestamp_does_not_overflow(tmp_path, load_data, to_lists, name):
    expected = [datetime(9999, 12, 31), datetime(1, 1, 1)]
    (tmp_path / name).parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pa.table({"end": expected}), tmp_path / name, use_deprecated_int96_timestamps=True)
    assert to_lists(load_data(tmp_path / name.split("/")[0])) == {"end": expected}


def test_repeated_parquet_names_keep_their_values(tmp_path, load_data, to_lists):
    pyarrow.parquet.write_table(pa.table([[1], [2], [3], [4]], names=list("abac")), tmp_path / "t.parquet")
    assert to_lists(load_data(tmp_path / "t.parquet")) == {"a": [1], "b": [2], "a.1": [3], "c": [4]}


@pytest.mark.parametrize("index_name", [None, "id"])
def test_pandas_index_is_a_column_only_if_requested(tmp_path, load_data, index_name):
    frame = pd.DataFrame({"a": [1, 2, 3]}, pd.Index([7, 3, 5], name=index_name))
    frame.to_parquet(tmp_path / "t.parquet")
    pyarrow.feather.write_feather(pa.table(frame), tmp_path / "t.feather")
    for source in (tmp_path / "t.parquet", tmp_path / "t.feather", pa.table(frame)):
        assert list(load_data(source)) == ["a"]
        assert ("id" in load_data(source, auxiliary_names=["id"])) == bool(index_name)


def test_partitioned_parquet_directory_is_one_table(tmp_path, load_data, to_lists, build_columns):
    expected = {"n": [1, 2, 3], "city": ["Oslo", "Rome", "Rome"]}
    pyarrow.parquet.write_to_dataset(pa.table(expected), tmp_path, partition_cols=["city"])
    (tmp_path / "_SUCCESS").touch()
    assert to_lists(load_data(tmp_path)) == expected
    assert FileStream(tmp_path, build_columns(n="number")).row_count == 3
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InvalidDataError, match="Delta Lake"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("file_name", "expected_name"), [("t.arff.gz", "ARFF"), ("t.txt", "ARFF"), ("t.dta", "Stata"), ("t.csv.zip", "ZIP")]
)
def test_unsupported_format_is_rejected_by_name(read_file, file_name, expected_name):
    with pytest.raises(InvalidDataError, match=f"{file_name}: the {expected_name} format is not supported"):
        read_file("% comment\n@RELATION t\n@attribute a numeric\n@data\n1\n", file_name)


@pytest.mark.parametrize("build_frame", [pa.table, pd.DataFrame, pl.DataFrame])
def test_uuid_column_is_text(load_data, to_lists, build_frame):
    key = uuid.UUID(int=2**127 - 1)
    assert to_lists(load_data(build_frame({"key": [key, None]}))) == {"key": [str(key), None]}


def test_int128_is_read_from_frame_and_rejected_by_name_in_parquet(tmp_path, load_data, to_lists):
    frame = pl.DataFrame({"small": [1, None], "large": [1, 2**100]}, schema={"small": pl.Int128, "large": pl.Int128})
    assert to_lists(load_data(frame)) == {"small": [1, None], "large": ["1", str(2**100)]}
    frame.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(InvalidDataError, match="Int128"):
        load_data(tmp_path / "t.parquet")


def write_ods(path, last_rows):
    def format_row(*cells):
        cell_template = '<table:table-cell office:value-type="float" office:value="{}"/>'
        return f"<table:table-row>{''.join(map(cell_template.format, cells))}</table:table-row>"

    table = f'<table:table table:name="Data">{format_row(1.5, 2)}{format_row(3.5, 4)}{last_rows}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    return path


def test_distant_cell_in_ods_is_rejected_unless_it_is_empty(tmp_path, load_data, to_lists):
    padding = '<table:table-row table:number-rows-repeated="1048573"><table:table-cell/></table:table-row>'
    assert to_lists(load_data(write_ods(tmp_path / "padded.ods", padding))) == {"x0": [1.5, 3.5], "x1": [2, 4]}
    last_row = (
        '<table:table-row><table:table-cell table:number-columns-repeated="77"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    with pytest.raises(InvalidDataError, match="extends to BZ1048576"):
        load_data(write_ods(tmp_path / "distant.ods", padding + last_row))


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "D", "h"])
def test_periods_are_equal_in_frame_parquet_and_arrow(tmp_path, load_data, to_lists, frequency):
    frame = pd.DataFrame({"period": pd.PeriodIndex(["1965-08-01 10:00", None, "2024-01-31 23:00"], freq=frequency)})
    frame.to_parquet(tmp_path / "periods.parquet")
    expected = to_lists(load_data(frame))
    assert to_lists(load_data(tmp_path / "periods.parquet")) == expected
    assert to_lists(load_data(pa.table(frame))) == expected


def test_any_pandas_index_or_array_is_a_series(load_data, to_lists):
    assert to_lists(load_data(pd.to_timedelta([1, 2], "min"), purpose="labels")) == {"target": [60, 120]}
    assert to_lists(load_data(pd.array([1, None], "Int64"), purpose="labels")) == {"target": [1, None]}


def test_partition_value_keeps_its_leading_zero(tmp_path, load_data, to_lists):
    expected = {"n": [1, 2], "code": ["01", "10"], "year": [2023, 2024]}
    pd.DataFrame(expected).to_parquet(tmp_path / "table.parquet", partition_cols=["code", "year"])
    assert to_lists(load_data(tmp_path / "table.parquet")) == expected


def test_frame_without_columns_has_no_rows_to_predict(load_data, build_columns):
    assert not len(load_data(pd.DataFrame(), purpose="prediction", columns=build_columns(a="number")))
