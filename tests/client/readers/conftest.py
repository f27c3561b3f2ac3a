import pytest

from neurond.readers.loading import load_source
from neurond.readers.options import ReadOptions, Spelling
from neurond_models.results import ColumnInfo


def _to_list(column):
    values = [column.levels[code] for code in column.values.clip(0)] if column.levels else column.values.tolist()
    return [None if is_missing else value for value, is_missing in zip(values, column.get_missing_mask(), strict=True)]


@pytest.fixture
def to_lists():
    """A function that converts columns to lists of Python values, with None for a missing value."""
    return lambda columns: {name: _to_list(column) for name, column in columns.items()}


@pytest.fixture
def load_data():
    """A function that calls `load_source` with `ReadOptions` from keyword arguments. `spelling` is a dict."""

    def load_data(source, *, purpose="training", spelling=None, **options):
        return load_source(source, ReadOptions(purpose=purpose, spelling=Spelling(**spelling or {}), **options))

    return load_data


@pytest.fixture
def read_file(tmp_path, load_data, to_lists):
    """A function that writes text or bytes to a file, and returns the file's columns as lists."""

    def read_file(content, file_name="table.csv", **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return to_lists(load_data(path, **options))

    return read_file


@pytest.fixture
def read_cells(read_file):
    """A function that reads strings as the column "x" of a semicolon-separated file."""
    return lambda cells, **options: read_file("n;x\n" + "".join(f"1;{cell}\n" for cell in cells), **options)["x"]


@pytest.fixture
def build_columns():
    """A function that returns a version's columns from arguments such as size="number" and kind="category target"."""

    def build_columns(**descriptions):
        columns = []
        for name, description in descriptions.items():
            column_type, _, role = description.partition(" ")
            columns.append(ColumnInfo(name, column_type, role or "feature"))
        return columns

    return build_columns
