import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurond import InvalidDataError, TooLargeError
from neurond.protocol import data_codec
from neurond.transport.upload import prepare_upload
from neurond.v1.service_pb2 import UploadDatasetRequest
from neurond_models.data import Column, convert_to_columns
from neurond_server.uploads.spool import SpoolWriter, read_spool

STRINGS = st.sampled_from(["a", "b", "是", ""])
INTEGERS = st.integers(-5, 5)
RECORDS = st.fixed_dictionaries(
    {"flag": st.none() | st.booleans()},
    optional={
        "count": st.none() | INTEGERS,
        "amount": st.none() | INTEGERS | st.just(0.5),
        "word": st.none() | STRINGS,
        "mixed": st.none() | INTEGERS | STRINGS,
    },
)


def write_and_read_spool(directory, chunks, max_bytes=2**30, max_text_bytes=2**30):
    writer = SpoolWriter(directory, max_bytes, max_text_bytes)
    for chunk in chunks:
        writer.append_chunk(chunk)
    writer.finish_upload()
    return read_spool(directory)


def list_typed_values(column):
    """Return (type, value) for each row of `column`, or None where the value is missing."""
    if column.levels:
        levels = [*column.levels, None]
        values = [levels[code] for code in column.values]
    else:
        values = column.values.tolist()
    missing_mask = column.get_missing_mask()
    return [
        None if is_missing else (type(value), value) for value, is_missing in zip(values, missing_mask, strict=True)
    ]


def convert_to_typed_values(columns):
    return {name: list_typed_values(column) for name, column in columns.items()}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.lists(RECORDS, max_size=3), min_size=1, max_size=5).filter(any))
def test_column_types_of_records_do_not_depend_on_chunking(chunks):
    expected = convert_to_columns(list(itertools.chain(*chunks)))
    with tempfile.TemporaryDirectory() as directory:
        actual = write_and_read_spool(Path(directory), chunks)
    assert convert_to_typed_values(actual) == convert_to_typed_values(expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "int64", "bool", "datetime64[us]"])
def test_array_is_read_back_read_only_with_same_dtype_and_shape(tmp_path, dtype):
    expected = np.arange(60_000).reshape(1000, 6, 10).astype(dtype)
    actual = write_and_read_spool(tmp_path, np.array_split(expected, 3))
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert not actual.flags.writeable


def test_string_array_is_read_back_as_strings(tmp_path):
    chunks = [np.array(["b", "007"], object), np.array(["a"], object)]
    assert write_and_read_spool(tmp_path, chunks).tolist() == ["b", "007", "a"]


def test_chunk_may_contain_subset_of_columns(tmp_path):
    rng = np.random.default_rng(0)
    table = {f"n{index}": Column(rng.random(70_000)) for index in range(5)}
    table["word"] = Column.from_values("word", [None, *rng.integers(90_000, size=69_999).astype(str).tolist()])
    requests = map(UploadDatasetRequest.FromString, prepare_upload(table)())
    chunks = [data_codec.decode_data(request.data) for request in requests]
    assert max(map(len, chunks)) < len(table)
    actual = write_and_read_spool(tmp_path, chunks)
    assert list(actual) == list(table)
    assert convert_to_typed_values(actual) == convert_to_typed_values(table)


def test_dates_keep_their_type_after_chunk_of_missing_values(tmp_path):
    dates = np.array(["2026-03-01"], "datetime64[us]")
    column = write_and_read_spool(tmp_path, [{"date": Column(np.array([np.nan]))}, {"date": Column(dates)}])["date"]
    assert column.get_missing_mask().tolist() == [True, False]
    assert column.values[1] == dates[0]


@pytest.mark.parametrize(
    ("chunks", "expected_message"),
    [
        ([np.ones((2, 3)), np.ones((2, 4))], r"at row 2.*\[4\].*\[3\]"),
        ([np.ones((2, 3)), [{"a": 1}]], "is a table"),
        ([{"a": Column(np.ones(2))}, {"b": Column(np.ones(3))}], "has 3 rows, but its column 'a' has 2"),
        ([{"a": Column(np.ones(2))}, {"b": Column(np.ones(3))}, [{"a": 1}]], "column 'a' has 2"),
        ([np.ones((0, 3))], "no rows"),
    ],
)
def test_inconsistent_chunks_are_rejected(tmp_path, chunks, expected_message):
    with pytest.raises(InvalidDataError, match=expected_message):
        write_and_read_spool(tmp_path, chunks)


def test_size_limit_is_checked_before_new_columns_are_backfilled(tmp_path):
    chunks = [[{"a": 1}] * 10_000, [{f"new{index}": 1 for index in range(100)}]]
    with pytest.raises(TooLargeError, match="limit of 1 MiB"):
        write_and_read_spool(tmp_path, chunks, max_bytes=2**20)
    assert len(list(tmp_path.iterdir())) == 1


def test_memory_of_distinct_strings_is_limited(tmp_path):
    chunks = ([{"id": f"{index:1000}"}] for index in itertools.count())
    with pytest.raises(TooLargeError, match="distinct strings"):
        write_and_read_spool(tmp_path, chunks, max_text_bytes=2**16)
