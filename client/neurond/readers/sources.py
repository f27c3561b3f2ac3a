"""Converts whatever a caller passes as rows or labels to `Data`. Only files and data frames load pyarrow."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from neurond.installation import report_missing_files_extra
from neurond.protocol import data_codec
from neurond.readers.column_selection import build_positional_names, create_parser
from neurond.readers.formats.sparse_matrices import convert_scipy_matrix, is_scipy_sparse
from neurond.readers.options import DEFAULT_SPELLING, ReadOptions, Spelling
from neurond_models.column_matching import find_columns, match_record_keys
from neurond_models.data import (
    Array,
    Column,
    Columns,
    Data,
    Records,
    ValueFormat,
    convert_to_columns,
    drop_nested_values,
    get_record_keys,
)
from neurond_models.errors import InvalidDataError
from neurond_models.results import Summary, list_series_names
from neurond_models.scalars import SCALAR_TYPES, convert_to_scalar
from neurond_models.sparse_matrix import SparseMatrix
lazy from neurond.readers.loading import load_embedded_labels, load_source

_MAX_EXACT_FLOAT_INTEGER = 2**53
# The start of the name of a categorical type in pandas, polars and Arrow.
_CATEGORICAL_TYPE_NAMES = ("category", "Categorical", "Enum", "dictionary")

# A path; a pandas, polars or Arrow table; an array or a list of rows; a SciPy sparse matrix; a record or a
# list of records; a dict of columns.
type Source = Any


class LabeledRows(NamedTuple):
    """Rows, and their labels if those are not a column of the rows."""

    data: Data
    labels: Data | None


def read_labeled_rows(data: Source, labels: Source, options: ReadOptions) -> LabeledRows:
    """Return the rows of `data` and their labels.

    If the model needs labels and neither `labels` nor `options.target` is set, they come from the .npz file or the
    image directory that `data` refers to.
    """
    rows = read_rows(data, options)
    needs_labels = options.supervised and options.purpose != "prediction" and not options.target
    if labels is None and needs_labels and isinstance(data, str | os.PathLike):
        labels = load_embedded_labels(data, options.purpose)
    if labels is None:
        return LabeledRows(rows, None)
    label_options = ReadOptions(
        purpose="labels", spelling=options.spelling, columns=options.columns, report_note=options.report_note
    )
    return LabeledRows(rows, _read_labels(labels, label_options))


def read_rows(source: Source, options: ReadOptions) -> Data:
    """Return `source` as an array, a sparse matrix, columns or records."""
    # Plain records are the input of latency-sensitive calls, so they skip the checks for the other forms.
    if options.purpose == "prediction" and options.spelling is DEFAULT_SPELLING and type(source) in (dict, list):
        records = [source] if type(source) is dict else source
        if source and _are_plain_records(records):
            return records
    if is_table(source):
        with report_missing_files_extra():
            return load_source(source, options)
    if isinstance(source, SparseMatrix):
        return source
    if is_scipy_sparse(source):
        return convert_scipy_matrix(source)
    data = _read_python_rows(source, options)
    # Otherwise the version parses the text. It has the recorded formats, but not the caller's options.
    return _parse_text(data, options) if options.spelling.affects_values else data


def find_value_formats(data: Data, options: ReadOptions) -> dict[str, ValueFormat]:
    """Return the formats other than the plain one that a version records when it is trained on `data`."""
    columns = _parse_text(data, options)
    if not isinstance(columns, Mapping):
        return {}
    return {name: column.value_format for name, column in columns.items() if column.value_format}


def read_future_rows(source: Source, summary: Summary, spelling: Spelling | None) -> Data:
    """Return the rows with the future covariates of the version that `summary` describes."""
    series_names = list_series_names(summary)
    columns = [column for column in summary.columns if column.name not in series_names]
    try:
        return read_rows(source, replace(ReadOptions.from_summary(summary, "evaluation", spelling), columns=columns))
    except InvalidDataError as error:
        raise error.add_prefix("future: ") from None


def is_table(source: Source) -> bool:
    """Return whether `source` is a path or a data frame."""
    if type(source) in (np.ndarray, list, dict):
        return False
    if isinstance(source, str | os.PathLike):
        return True
    return any(base.__module__.startswith(("pandas", "polars", "pyarrow")) for base in type(source).__mro__)


def get_row_index(source: Source, row_count: int) -> Any:
    """Return the index of a pandas frame or series from which `row_count` rows were read, or else None."""
    if not hasattr(source, "iloc"):
        return None
    return source.index if len(source) == row_count else source.to_frame().columns  # a series that is 1 row


def is_record_list(source: Source) -> bool:
    return isinstance(source, list | tuple) and bool(source) and isinstance(source[0], Mapping)


def is_numeric_array(source: Source) -> bool:
    """Return whether `source` is a NumPy array of numbers, which needs no conversion."""
    return type(source) is np.ndarray and source.dtype.kind in "fiub" and source.ndim > 0


def needs_version_columns(source: Source, spelling: Spelling | None = None) -> bool:
    """Return whether reading `source` needs a version's columns, for the types of a table or to name rows with text."""
    if spelling is not None and spelling.affects_values:
        return True
    if type(source) is dict or (type(source) is list and source and type(source[0]) is dict):
        return False
    if isinstance(source, np.ndarray):
        return source.dtype.kind in "OSUT"
    if not isinstance(source, list | tuple):
        return is_table(source)
    if not source or isinstance(source[0], Mapping):
        return False
    cell_types = set(map(type, _iterate_cells(source)))
    if any(issubclass(cell_type, str | bytes | date | time | timedelta | np.datetime64) for cell_type in cell_types):
        return True
    return int in cell_types and len(cell_types) > 1 and _has_large_integers(source)


def _iterate_cells(rows: Sequence[Any]) -> Iterator[Any]:
    return chain.from_iterable(row if isinstance(row, list | tuple) else [row] for row in rows)


def _has_large_integers(rows: Sequence[Any]) -> bool:
    """Return whether a list of rows has an integer that an array of floats could round."""
    return any(type(cell) is int and abs(cell) > _MAX_EXACT_FLOAT_INTEGER for cell in _iterate_cells(rows))


def _read_python_rows(source: Source, options: ReadOptions) -> Data:
    if isinstance(source, np.ndarray) and source.dtype.names:  # A structured array has named columns.
        source = {name: source[name] for name in source.dtype.names}
    if isinstance(source, Mapping):
        if all(map(_is_column, source.values())):
            return _read_columns(source)
        source = [source]
    if is_record_list(source):
        records = _normalize_records(source)
        if options.purpose == "prediction" and not options.spelling.affects_values:
            return records
        if options.purpose != "labels":
            # Uploads are columnar, so the server could not detect a record that lacks a feature.
            feature_names = [column.name for column in options.table_columns if column.role == "feature"]
            records = match_record_keys(records, feature_names)
        return _drop_unused_values(records, options)
    array = _read_array(source)
    if isinstance(source, list | tuple) and _may_have_rounded_integers(array, source) and _has_large_integers(source):
        array = np.array(source, object)
    if array.dtype != object:
        return array
    if all(cell is None or isinstance(cell, Real) for cell in array.flat):
        numbers = array.astype(np.float64)
        if not _may_have_rounded_integers(numbers, array):
            return numbers
    return _build_columns(array, build_positional_names(array[:1].size, options))


def _parse_text(data: Data, options: ReadOptions) -> Data:
    if isinstance(data, np.ndarray | SparseMatrix):
        return data
    columns = {str(name): column for name, column in convert_to_columns(data).items()}
    return create_parser(list(columns), options).parse_columns(columns)


def _read_labels(source: Source, options: ReadOptions) -> Data:
    """Return the labels. Unlike in `read_rows`, integers stay integers next to None, so classes keep their type."""
    if is_scipy_sparse(source):
        source = source.toarray()
    if is_table(source) or isinstance(source, Mapping):
        return read_rows(source, options)
    array = _read_array(source)
    if _may_have_rounded_integers(array, source):
        array = np.array(source, object)
    if array.dtype != object:
        return array
    names = ["target"] if array.ndim == 1 else [f"target{index}" for index in range(array[0].size)]
    return read_rows(_build_columns(array, names), options)


def _is_column(cells: Any) -> bool:
    if type(cells) in SCALAR_TYPES:
        return False
    return isinstance(cells, Column | list | tuple | range) or bool(getattr(cells, "ndim", 0)) or _is_series(cells)


def _is_series(cells: Any) -> bool:
    return is_table(cells) and hasattr(cells, "__array__")


def _read_columns(source: Mapping[Any, Any]) -> Columns:
    columns = {str(name): _read_column(str(name), cells) for name, cells in source.items()}
    data_codec.check_column_lengths(columns)  # The server cannot check this: chunks follow the first column's length.
    return columns


def _are_plain_records(rows: Sequence[Any]) -> bool:
    """Return whether every row is a dict that has only JSON scalars."""
    for row in rows:  # noqa: SIM110 - `all` is slower for 1 row.
        if type(row) is not dict or not SCALAR_TYPES.issuperset(map(type, row.values())):
            return False
    return True


def _normalize_records(records: Sequence[Any]) -> Records:
    """Return `records` with the values that JSON has no type for converted, as they are in a data frame."""
    if _are_plain_records(records):
        return records
    for row_index, record in enumerate(records):
        if not isinstance(record, Mapping):
            detail = f"expected a record like the first row, not a {type(record).__name__}"
            raise InvalidDataError.from_cell(row_index, None, "NOT_A_RECORD", detail)
    return [
        {key: cell if type(cell) in SCALAR_TYPES else convert_to_scalar(cell) for key, cell in record.items()}
        for record in records
    ]


def _drop_unused_values(records: Records, options: ReadOptions) -> Records:
    """Return `records` without nested values under unused keys. Uploads are columnar and cannot contain those."""
    if options.columns:
        used_names = [column.name for column in options.columns if column.role != "ignored"]
        used_keys = set(find_columns(set(get_record_keys(records)), used_names).values())
        return drop_nested_values(records, lambda key: key not in used_keys)
    if options.ignore:
        ignored_keys = set(find_columns(set(get_record_keys(records)), options.ignore).values())
        return drop_nested_values(records, lambda key: key in ignored_keys)
    return records


def _read_column(name: str, cells: Any) -> Column:
    if isinstance(cells, Column):
        return cells
    type_name = str(getattr(cells, "dtype", getattr(cells, "type", ""))) if _is_series(cells) else ""
    if type_name.startswith(_CATEGORICAL_TYPE_NAMES):
        return replace(Column.from_values(name, _convert_to_list(cells)), is_categorical=True)
    array = _read_array(cells)
    if array.ndim != 1:
        raise InvalidDataError(f"column {name!r} must have 1 dimension, not the shape {array.shape}")
    if array.dtype == object:
        return Column.from_values(name, array.tolist())
    if _may_have_rounded_integers(array, cells):
        return Column.from_values(name, _convert_to_list(cells))
    return Column(data_codec.to_wire_dtype(array)[1])


def _convert_to_list(cells: Any) -> list[Any]:
    return list(cells.to_pylist() if hasattr(cells, "to_pylist") else cells)


def _may_have_rounded_integers(array: Array, source: Source) -> bool:
    """Return whether NumPy may have converted large integers in `source` to floats, because of a missing value."""
    return array is not source and array.dtype == np.float64 and bool((np.abs(array) >= _MAX_EXACT_FLOAT_INTEGER).any())


def _read_array(source: Source) -> Array:
    """Return an array of numbers or dates if `source` has only those, and otherwise an array of Python objects."""
    if type(source) is not np.ndarray and isinstance(source, np.ma.MaskedArray) and source.mask.any():
        source = source.tolist()
    try:
        array = np.asarray(source)
    except ValueError:
        raise InvalidDataError("all rows must have the same length") from None
    if array.ndim == 0:
        raise InvalidDataError(f"expected a path, a table, an array or records, not a {type(source).__name__}")
    is_list = isinstance(source, list | tuple)
    # In a list, NumPy would convert numbers to the type of the text, dates or durations next to them.
    if array.dtype.kind in "OSUT" or (is_list and array.dtype.kind in "Mm"):
        return np.array(source if is_list else array, object) if array.size else np.empty(array.shape)
    if array.dtype.kind == "m":
        return array.astype("m8[us]").astype(object)
    data_codec.to_wire_dtype(array[:0])  # Raises for unsupported dtypes, such as complex numbers.
    return array


def _build_columns(cells: Array, names: Sequence[str]) -> Columns:
    """Return typed columns from an object array with `len(names)` cells per row."""
    columns = cells.reshape(len(cells), -1).T.tolist()
    return {name: Column.from_values(name, column) for name, column in zip(names, columns, strict=True)}
