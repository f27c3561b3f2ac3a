import pytest

from neurond.readers.options import ReadOptions
from neurond_models.results import ColumnInfo


@pytest.mark.parametrize(("supervised", "expected"), [(True, ["date", "x"]), (False, ["x"])])
def test_prediction_reads_time_column_of_supervised_model(supervised, expected):
    columns = (ColumnInfo("date", "date", "time"), ColumnInfo("x", "number", "feature"))
    options = ReadOptions(purpose="prediction", columns=columns, supervised=supervised)
    assert [column.name for column in options.required_columns] == expected
