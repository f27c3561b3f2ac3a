"""Validates a request's data and extracts its labels, row weights, times and groups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurond_models import limits
from neurond_models.column_matching import find_columns, match_columns, match_record_keys, select_by_name
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import (
    Array,
    Column,
    Columns,
    Data,
    Table,
    convert_to_columns,
    count_rows,
    densify,
    drop_nested_values,
    get_record_keys,
)
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.features.column_encoders import DateEncoder, NumberEncoder, factorize_column
from neurond_models.features.schema import Schema
from neurond_models.features.sparse_roles import split_role_columns
from neurond_models.features.target import Target
from neurond_models.results import ColumnInfo
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.type_inference_rules import INTEGER_PATTERN, can_be_class_labels
from neurond_models.values.column_parser import ColumnHint
from neurond_models.values.table_parser import TableParser

_MAX_INTEGER_LENGTH = 19  # Shorter ones fit int64.


@dataclass(frozen=True)
class LabeledData:
    """A dataset for training or evaluation. Every array except `row_indices` covers all rows of `features`.

    Attributes:
        features: The data, which may also have columns that are not features.
        row_indices: The usable rows: those with a label and a positive weight.
        y_true: The encoded labels, as described in `Target`.
        row_weights: Shape (row_count,), scaled to a mean of 1 over `row_indices`.
        times: Shape (row_count,). Dates are in days since 1970.
        group_ids: Shape (row_count,), one integer for each group.
        notes: Messages for the user about dropped rows.
    """

    features: Data
    row_indices: Array
    y_true: Array | None = None
    row_weights: Array | None = None
    times: Array | None = None
    group_ids: Array | None = None
    notes: tuple[str, ...] = ()


def validate_table(data: Data) -> Table:
    """Check the size of `data`, and return a numeric array with at least 2 axes, a sparse matrix, or else columns."""
    row_count = count_rows(data)
    if not row_count:
        raise InvalidDataError("the data has no rows")
    limits.check_limit(row_count, limits.MAX_ROWS, "rows")
    if isinstance(data, SparseMatrix):
        return data

    if isinstance(data, np.ndarray):
        column_count = math.prod(data.shape[1:])
    else:
        data = convert_to_columns(data)
        column_count = len(data)
    if not column_count:
        raise InvalidDataError("the data has no columns")
    limits.check_limit(column_count, limits.MAX_COLUMNS, "columns")

    if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
        return data if data.ndim > 1 else data[:, None]
    return convert_to_columns(data)


def read_first_training_rows(data: Data, roles: ColumnRoles) -> Table:
    """Return the validated data for training a new model. In records, ignored columns may hold nested values."""
    if roles.ignore and not isinstance(data, np.ndarray | Mapping | SparseMatrix):
        ignored_keys = set(find_columns(set(get_record_keys(data)), roles.ignore).values())
        data = drop_nested_values(data, lambda key: key in ignored_keys)
    return validate_table(data)


def read_version_rows(schema: Schema, target: Target | None, data: Data, labels: Data | None) -> Table:
    """Return the validated data for an existing version. In records, unused columns may hold nested values.

    Each record must have every feature, as for prediction.
    Raises InvalidArgumentError if `labels` is None and `target` could only be read from a feature column.
    """
    if schema.sparse_encoder:
        return validate_table(data if isinstance(data, SparseMatrix) else schema.sparse_encoder.convert_to_matrix(data))
    data = densify(data)
    target_names = target.names if target else ()
    if not isinstance(data, np.ndarray | Mapping):
        data = match_record_keys(data, schema.required_column_names)
        used_keys = set(find_columns(set(get_record_keys(data)), [*schema.column_names, *target_names]).values())
        data = drop_nested_values(data, lambda key: key not in used_keys)
    data = schema.name_array_columns(validate_table(data))
    if (
        target
        and labels is None
        and (not isinstance(data, Mapping) or is_target_a_feature(schema.column_names, target, data))
    ):
        raise InvalidArgumentError("no target: the data holds only the model's features, so `labels` is required")
    return schema.convert_pixels(data) if isinstance(data, np.ndarray) and data.ndim > 1 else data


def is_target_a_feature(feature_names: Sequence[str], target: Target, columns: Columns) -> bool:
    """Return whether a target name and a feature name refer to the same column."""
    feature_columns = {*feature_names, *find_columns(columns, feature_names).values()}
    target_columns = {*target.names, *find_columns(columns, target.names).values()}
    return not feature_columns.isdisjoint(target_columns)


def get_target_columns(data: Data, labels: Data | None, names: Sequence[str]) -> Columns:
    """Return the target columns: those of `labels` or, if that is None, the columns of `data` that match `names`."""
    if labels is None:
        if isinstance(data, SparseMatrix):
            raise InvalidArgumentError("no target: a sparse matrix holds only features, so `labels` is required")
        if not names:
            raise InvalidArgumentError("no target: name its column with `target`, or pass labels")
        columns = convert_to_columns(data)
        return {name: columns[name] for name in match_columns(columns, names)}

    if count_rows(labels) != count_rows(data):
        raise InvalidDataError(f"there are {count_rows(labels):,} labels for {count_rows(data):,} rows")
    labels = densify(labels)
    columns = convert_to_columns(labels)
    if not columns or (names and len(columns) != len(names)):
        raise InvalidDataError(f"the labels have {len(columns)} columns, and the target needs {len(names) or 1}")
    if isinstance(labels, np.ndarray):
        return _name_label_columns(list(columns.values()), names)
    if len(names) > 1:
        return dict(zip(names, select_by_name(columns, names), strict=True))
    return columns


def _name_label_columns(columns: Sequence[Column], names: Sequence[str]) -> Columns:
    """Return the columns of a label array, which must have no missing values, under `names` or default names."""
    if not names:
        names = ["y"] if len(columns) == 1 else [f"y{index}" for index in range(len(columns))]
    for name, column in zip(names, columns, strict=True):
        is_missing = column.get_missing_mask()
        if is_missing.any():
            raise InvalidDataError.from_cell(is_missing.argmax(), name, "MISSING_VALUE", "the label is NaN or missing")
    return dict(zip(names, columns, strict=True))


def check_task_is_inferable(name: str, column: Column) -> None:
    """Raise InvalidDataError if a target holds integers as text that would be regression values as numbers."""
    texts = [level.strip() for level in column.levels or ()]
    if column.is_categorical or not texts or can_be_class_labels(texts):
        return
    if not all(len(text) < _MAX_INTEGER_LENGTH and INTEGER_PATTERN.fullmatch(text) for text in texts):
        return
    # The code of a missing cell is -1, which selects the final None.
    integers = Column.from_values(name, [*map(int, texts), None])[column.values]
    if not Target.from_columns({name: integers}, None, ()).classes:
        raise InvalidDataError(
            f"the target {name!r} holds {len(texts):,} distinct integers as text, so the task is ambiguous; "
            'send them as numbers for regression, or set task="classification"'
        )


def parse_auxiliary_columns[Form: Data](data: Form, infos: Sequence[ColumnInfo]) -> Form | Columns:
    """Return `data` with the text of a version's weight and time columns parsed in their recorded formats."""
    if not isinstance(data, Mapping):
        return data
    auxiliary_infos = {info.name: info for info in infos if info.role in ("weight", "time") and info.value_format}
    hints = {}
    for name, column_name in find_columns(data, auxiliary_infos).items():
        info = auxiliary_infos[name]
        hints[column_name] = ColumnHint(column_type=info.type, value_format=info.value_format, is_format_final=True)
    return TableParser(hints).parse_columns(data)


def attach_labels(data: Data, target: Target | None, target_columns: Columns) -> LabeledData:
    """Return `data` with the encoded `target_columns`. Rows without a label are excluded from `row_indices`."""
    row_count = count_rows(data)
    if target is None:
        return LabeledData(data, np.arange(row_count, dtype=np.int32))
    y_true = target.encode_labels(list(target_columns.values()))
    row_indices = np.flatnonzero(target.get_labeled_mask(y_true)).astype(np.int32)
    if not len(row_indices):
        raise InvalidDataError("no row has a target")

    dropped_count = row_count - len(row_indices)
    notes: tuple[str, ...] = ()
    if dropped_count == 1:
        notes = ("1 row with no target was dropped",)
    elif dropped_count > 1:
        notes = (f"{dropped_count:,} rows with no target were dropped",)
    return LabeledData(data, row_indices, y_true, notes=notes)


def attach_role_columns(dataset: LabeledData, roles: ColumnRoles) -> LabeledData:
    """Return `dataset` with the weight, time and group columns that `roles` names."""
    if isinstance(dataset.features, SparseMatrix):
        features, columns = split_role_columns(dataset.features, roles)
        dataset = replace(dataset, features=features)
    elif roles.weight or roles.time or roles.group:
        columns = convert_to_columns(dataset.features)
    if roles.weight:
        (column,) = select_by_name(columns, [roles.weight])
        dataset = _attach_row_weights(dataset, roles.weight, column)
    if roles.time:
        (column,) = select_by_name(columns, [roles.time])
        dataset = replace(dataset, times=parse_numeric_column(roles.time, column, dataset.row_indices))
    if roles.group:
        codes = [factorize_column(column)[1] for column in select_by_name(columns, roles.group)]
        dataset = replace(dataset, group_ids=combine_codes(codes))
    return dataset


def combine_codes(column_codes: Sequence[Array]) -> Array:
    """Return an integer for each row, ordered as its tuple of codes. They are consecutive if each column's are."""
    combined_codes = column_codes[0]
    for codes in column_codes[1:]:
        _, combined_codes = np.unique(combined_codes * np.int64(codes.max() + 1) + codes, return_inverse=True)
    return combined_codes


def _attach_row_weights(dataset: LabeledData, name: str, column: Column) -> LabeledData:
    row_indices = dataset.row_indices
    weights = parse_numeric_column(name, column, row_indices)
    usable_weights = weights[row_indices]
    invalid_indices = row_indices[(usable_weights < 0) | np.isinf(usable_weights)]
    detail = "weights must be finite, 0 or more, and not all 0"
    if invalid_indices.size:
        raise InvalidDataError.from_cell(invalid_indices[0], name, "INVALID_VALUE", detail)
    if not usable_weights.any():
        raise InvalidDataError(f"column {name!r}: {detail}")

    row_indices = row_indices[usable_weights > 0]
    relative_weights = weights / usable_weights.max()  # so that the mean cannot overflow
    row_weights = (relative_weights / relative_weights[row_indices].mean()).astype(np.float32)
    return replace(dataset, row_indices=row_indices, row_weights=row_weights)


def parse_numeric_column(name: str, column: Column, required_indices: Array | None = None) -> Array:
    """Return numbers, or dates in days since 1970, as float64 of shape (row_count,).

    Raises InvalidDataError if a value is missing in a row at `required_indices`, which defaults to all rows.
    """
    column = TableParser({name: ColumnHint()}).parse_columns({name: column})[name]
    encoder = DateEncoder(name) if column.values.dtype.kind == "M" else NumberEncoder(name)
    table, codes = encoder.encode_column(column)
    values = (table[:, 0] if codes is None else table[codes, 0]).astype(np.float64)
    if required_indices is None:
        required_indices = np.arange(len(values))
    missing_indices = required_indices[np.isnan(values[required_indices])]
    if missing_indices.size:
        raise InvalidDataError.from_cell(missing_indices[0], name, "MISSING_VALUE", "the value is missing")
    return values
