import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from neurond.protocol import data_codec
from neurond.v1 import data_pb2 as pb
from neurond_models.data import Column, count_rows
from neurond_models.errors import InvalidDataError

DTYPES = ["float32", "float64", "bool", "int8", "uint8", "int32", "int64", "uint64", "datetime64[us]"]


def get_cell_values(column):
    values = [column.levels[code] for code in column.values] if column.levels else column.values.tolist()
    return [None if is_missing else value for value, is_missing in zip(values, column.get_missing_mask(), strict=True)]


def build_table(*columns):
    return pb.Data(columns=pb.Columns(columns=columns))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(max_dims=4)))
def test_array_round_trip_preserves_dtype_shape_and_bytes(array):
    for expected in (array, array.T):
        actual = data_codec.decode_array(data_codec.encode_array(expected))
        assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("items", [[[1.5, np.nan]], [2**62 + 1, -1], [True, False], ["007", "是"]])
def test_list_encoding_preserves_item_types(items):
    message = data_codec.encode_array(np.array(items), raw=False)
    assert not message.raw
    assert repr(data_codec.decode_array(message).tolist()) == repr(items)


@pytest.mark.parametrize("dtype", [">f4", ">i8", "float16", "datetime64[D]"])
def test_dtype_conversion_preserves_values(dtype):
    array = np.arange(4).astype(dtype)
    np.testing.assert_array_equal(data_codec.decode_array(data_codec.encode_array(array)), array)


def test_encode_array_rejects_complex_dtype():
    with pytest.raises(InvalidDataError, match="complex"):
        data_codec.encode_array(np.ones(2, complex))


def test_nonzero_byte_decodes_as_true():
    assert data_codec.decode_array(pb.Array(dtype="bool", raw=b"\0\7")).view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("data", "error_pattern"),
    [
        (pb.Data(), "must set one of"),
        (pb.Data(array=pb.Array(shape=[2, 2], dtype="float32", raw=bytes(12))), r"3 items.*\[2, 2\] needs 4"),
        (pb.Data(array=pb.Array(dtype="float32", raw=bytes(5))), "5 bytes"),
        (pb.Data(array=pb.Array(dtype="object", raw=bytes(8))), "dtype must be"),
        (pb.Data(array=pb.Array(raw=bytes(8))), "dtype must be"),
        (pb.Data(array=pb.Array(shape=[-1, -2], numbers=[1, 2])), "negative"),
        (pb.Data(array=pb.Array(shape=[1] * 100, numbers=[1])), "at most"),
        (pb.Data(array=pb.Array(shape=[2**60, 0])), "no items"),
        (pb.Data(array=pb.Array(shape=[0, 2**60])), "no items"),
        (pb.Data(array=pb.Array(numbers=[1], integers=[1])), "only one"),
        (pb.Data(records="{}"), "list of objects"),
        (pb.Data(records="[{"), "list of objects"),
        (pb.Data(records='[{"a":' + "[" * 1_000_000), "list of objects"),
        (build_table(pb.Column(name="a"), pb.Column(name="a")), "'a' appears twice"),
        (build_table(pb.Column(name="a"), pb.Column(name="b", values=pb.Array(numbers=[1]))), "'b' has 1 rows"),
        (build_table(pb.Column(name="a", values=pb.Array(shape=[1, 1], numbers=[1]))), "1 dimension"),
        (build_table(pb.Column(name="a", values=pb.Array(integers=[1]), levels=["x"])), "level index 1 is outside"),
        (build_table(pb.Column(name="a", values=pb.Array(integers=[2**32]), levels=["x"])), "level index 4294967296"),
        (build_table(pb.Column(name="a", values=pb.Array(integers=[-2]), levels=["x"])), "level index -2"),
        (build_table(pb.Column(name="a", values=pb.Array(numbers=[0]), levels=["x"])), "must be integers"),
        (build_table(pb.Column(name="a", values=pb.Array(integers=[0]), levels=["x", "x"])), "duplicate levels"),
        (build_table(pb.Column(name="a", values=pb.Array(numbers=[0]), missing=[-1])), "missing row index -1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_data_rejects_malformed_message(data, error_pattern):
    with pytest.raises(InvalidDataError, match=error_pattern):
        data_codec.decode_data(data)


@pytest.mark.parametrize(
    "values",
    [
        pb.Array(numbers=[1, 0]),
        pb.Array(integers=[1, 0]),
        pb.Array(booleans=[True, False]),
        pb.Array(texts=["a", ""]),
        pb.Array(dtype="datetime64[us]", raw=bytes(16)),
    ],
)
def test_missing_index_marks_cell_as_missing(values):
    column = data_codec.decode_data(build_table(pb.Column(name="a", values=values, missing=[1])))["a"]
    assert column.get_missing_mask().tolist() == [False, True]


def test_chunks_contain_all_cells_and_only_used_levels():
    columns = {
        "id": Column.from_values("id", [f"customer {index}" for index in range(500)]),
        "note": Column.from_values("note", ["rare"] + [None] * 499),
        "count": Column.from_values("count", [index if index % 7 else None for index in range(500)]),
    }
    chunks = [data_codec.decode_data(data_codec.encode_data(chunk)) for chunk in data_codec.split_data(columns, 1000)]
    assert len(chunks) > 5
    assert all(len(chunk["id"].levels) == count_rows(chunk) for chunk in chunks)
    for name, column in columns.items():
        assert [cell for chunk in chunks for cell in get_cell_values(chunk[name])] == get_cell_values(column)


def test_records_accept_numpy_pandas_and_standard_library_types():
    cells = [np.float32(0.5), np.int64(3), np.str_("a"), decimal.Decimal("1.5"), datetime.date(2020, 1, 2)]
    cells += [pd.Timestamp("2020-01-02 03:04"), pd.NA, pd.NaT, np.nan]
    actual = data_codec.decode_data(data_codec.encode_data([{"a": cell} for cell in cells]))
    assert [row["a"] for row in actual] == [0.5, 3, "a", 1.5, "2020-01-02", "2020-01-02 03:04:00", None, None, None]


def test_encode_data_rejects_infinity_in_record():
    with pytest.raises(InvalidDataError, match="row 1, column 'a'"):
        data_codec.encode_data([{"a": 1.0}, {"a": -np.inf}])
