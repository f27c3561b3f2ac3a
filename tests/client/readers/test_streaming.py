from datetime import datetime

import numpy as np
import pytest

from neurond.readers.streaming import FileStream
from neurond_models.errors import InvalidDataError

ROW_COUNT = 25_000


def open_long_stream(directory, columns, last_row, other_rows="1.234;01/02/2024"):
    """Return the stream of a file of several batches. The arguments are the cells "size" and "day" of the rows."""
    rows = [other_rows] * (ROW_COUNT - 1) + [last_row]
    lines = [f"{index:07};{cells};{'x' * 200}\n" for index, cells in enumerate(rows)]
    path = directory / "rows.csv"
    path.write_text("id;size;day;padding\n" + "".join(lines))
    return FileStream(path, columns, keep=["ID"])


@pytest.fixture
def columns(build_columns):
    return build_columns(size="number", day="date")


def test_last_row_resolves_formats_of_first_batch(tmp_path, columns, to_lists):
    stream = open_long_stream(tmp_path, columns, "0,5;13/02/2024")
    batches = list(stream)
    assert len(batches) > 1
    assert [cells[0] for cells in to_lists(batches[0].data).values()] == [1234, datetime(2024, 2, 1)]
    assert stream.row_count == ROW_COUNT
    actual_ids = [cell for batch in batches for cell in batch.passthrough_columns["id"].to_pylist()]
    assert actual_ids == [f"{index:07}" for index in range(ROW_COUNT)]
    assert [batch.row_offset for batch in batches] == [
        int(batch.passthrough_columns["id"][0].as_py()) for batch in batches
    ]


def test_invalid_last_row_raises_before_iteration(tmp_path, columns):
    with pytest.raises(InvalidDataError, match=f"data row {ROW_COUNT}, column 'size': 'big'"):
        open_long_stream(tmp_path, columns, "big;13/02/2024")


def test_mixed_date_orders_in_one_column_raise(tmp_path, columns):
    with pytest.raises(InvalidDataError, match="column 'day'"):
        open_long_stream(tmp_path, columns, "0,5;13/02/2024", other_rows="0,5;02/13/2024")


def test_mistyped_keep_column_raises_with_suggestion(tmp_path, build_columns):
    path = tmp_path / "rows.csv"
    path.write_text("customer,size\n1,2\n")
    with pytest.raises(InvalidDataError, match="Did you mean 'customer'"):
        FileStream(path, build_columns(size="number"), keep=["custmer"])


def test_npy_batches_are_in_row_order(tmp_path):
    expected = np.arange(1_200_000).reshape(-1, 100)
    path = tmp_path / "rows.npy"
    np.save(path, expected)
    batches = [batch.data for batch in FileStream(path, [])]
    assert len(batches) > 1
    assert np.array_equal(np.concatenate(batches), expected)


def test_many_number_columns_become_an_array_in_version_order(tmp_path, build_columns):
    names = [f"n{index}" for index in range(70)]
    expected = np.arange(210).reshape(3, 70) / np.resize([1, 4], 70)
    expected[1, :2] = np.nan
    rows = [names, *([f"{cell:g}".replace("nan", "?") for cell in row] for row in expected)]
    path = tmp_path / "rows.csv"
    path.write_text("".join(f"a,{','.join(reversed(row))}\n" for row in rows))
    (batch,) = FileStream(path, build_columns(**dict.fromkeys(names, "number")))
    np.testing.assert_array_equal(batch.data, expected, strict=True)
