"""Infers the type of each column, and detects columns that should not be features."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import cast, get_args

import msgspec
import numpy as np

from neurond_models import limits
from neurond_models.data import PLAIN_FORMAT, Array, Column, Columns
from neurond_models.errors import InvalidArgumentError, format_list
from neurond_models.features.case_variants import find_level_aliases
from neurond_models.features.column_encoders import (
    AnyColumnEncoder,
    BooleanEncoder,
    CategoryEncoder,
    DateEncoder,
    NumberEncoder,
    TextEncoder,
    TextLengthEncoder,
    count_values,
    format_level,
    format_typed_value,
)
from neurond_models.features.phrases import are_mostly_words, is_phrase
from neurond_models.results import ColumnInfo, ColumnType
from neurond_models.specs import Encoding
from neurond_models.values.column_parser import CellError, ColumnHint, parse_column
from neurond_models.values.durations import CLOCK_UNITS

_MAX_EMBEDDED_LEVELS = 2**17
_MAX_ONE_HOT_LEVELS = 1000
# In a smaller sample, any column may look like an identifier or a leak by chance.
_MIN_SAMPLE_SIZE = 20
# A column may be categorical if its distinct values are at most this many, or at most this fraction of its rows.
_MAX_CATEGORY_COUNT = 20
_MAX_CATEGORY_FRACTION = 0.3
_MIN_IDENTIFIER_DISTINCT_FRACTION = 0.95
# With fewer rows, nothing can be learned from the spelling of names that never repeat.
_MIN_ROWS_FOR_NAMES = 200
_MIN_ORDERED_ROW_FRACTION = 0.85
# Consecutive integers in this range are taken for years, not row numbers.
_MIN_YEAR = 1700
_MAX_YEAR = 2200
# A feature leaks if sorting by it reduces the variation between adjacent targets to this fraction or less.
_REGRESSION_LEAK_RATIO = 0.002
_CLASSIFICATION_LEAK_RATIO = 0.03

IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:^|.*[\W_])(?i:id|key|index|idx|uuid|(row|record|serial)[\W_]?(id|no|num|number)|row)"
    r"|(?i:id[\W_].*)|.*[a-z](Id|ID)|Unnamed: 0"
)


def select_features(columns: Columns, declared_types: Mapping[str, str], *, keep_all: bool = False) -> list[ColumnInfo]:
    """Return the type of each column, and its role: "feature", or "ignored" with the reason as its note.

    A column in `declared_types` is never ignored. If every column would be ignored, none is.
    """
    valid_types = get_args(ColumnType)
    invalid_types = [column_type for column_type in declared_types.values() if column_type not in valid_types]
    if invalid_types:
        raise InvalidArgumentError(f"types: {format_list(invalid_types)} is not one of {format_list(valid_types)}")

    infos = []
    for name, column in columns.items():
        if name in declared_types:
            is_clock_time = declared_types[name] == "date" and _get_unit(column) in CLOCK_UNITS
            declared_type = "number" if is_clock_time else cast("ColumnType", declared_types[name])
            infos.append(ColumnInfo(name, declared_type, "feature"))
            continue
        column_type = infer_type(column)
        if column_type == "category" and _has_distinct_names(name, column):
            column_type = "text"
        exclusion_reason = "" if keep_all else _find_exclusion_reason(name, column, column_type)
        infos.append(ColumnInfo(name, column_type, "ignored" if exclusion_reason else "feature", exclusion_reason))

    if all(info.role == "ignored" for info in infos):
        return [ColumnInfo(info.name, info.type, "feature") for info in infos]
    return infos


def infer_type(column: Column) -> ColumnType:
    """Return the type of `column`, from its dtype or, for text, from what all its values parse as."""
    if column.is_categorical:
        return "category"
    if column.levels is not None:
        with suppress(CellError):
            column = next(iter(parse_column(column.drop_unused_levels(), ColumnHint()).columns.values()))
    if column.levels is not None:
        return _infer_string_type(column)
    if column.values.dtype.kind == "M":
        return "date"
    if column.values.dtype.kind == "b":
        return "boolean"
    return "number"


def fit_column_encoder(
    info: ColumnInfo, features: Columns, y_true: Array | None, row_indices: Array, encoding: Encoding
) -> AnyColumnEncoder:
    """Return the encoder for the column of `features` that `info` describes, fitted on the rows at `row_indices`."""
    column = features[info.name]
    value_format = column.value_format or PLAIN_FORMAT
    match info.type:
        case "category":
            _check_level_count(info.name, column)
            aliases = find_level_aliases(column, row_indices, y_true, features.values())
            max_level_count = _MAX_EMBEDDED_LEVELS if encoding == "embedding" else _MAX_ONE_HOT_LEVELS
            return CategoryEncoder.fit(info.name, column[row_indices], max_level_count, aliases)
        case "text" if encoding == "embedding":
            return TextLengthEncoder(info.name)
        case "text":
            return TextEncoder.fit(info.name, column[row_indices])
        case "number":
            return NumberEncoder(info.name, value_format)
        case "boolean":
            return BooleanEncoder(info.name)
        case "date":
            encoder = DateEncoder.fit(info.name, column[row_indices], None if y_true is None else y_true[row_indices])
            return msgspec.structs.replace(encoder, value_format=value_format)


def _check_level_count(name: str, column: Column) -> None:
    """Raise TooLargeError for too many distinct values, before the slow steps that process each of them."""
    if len(column) > limits.MAX_LEVELS:
        level_count = len(np.unique(column.values[~column.get_missing_mask()]))
        limits.check_limit(level_count, limits.MAX_LEVELS, f"categories in column {name!r}")


def detect_leaking_features(matrix: Array, y_true: Array) -> Array:
    """Return whether each feature alone almost determines the target, shape (feature_count,).

    A feature leaks if adjacent rows nearly always have the same target after sorting by it. The rows of `matrix` must
    be shuffled, or ties would keep the order of the file.
    """
    # Index 0 is the shuffled order, as a baseline, and index i + 1 is the order by feature i.
    ordered_targets = np.concatenate([y_true[None], y_true[matrix.T.argsort(kind="stable")]])
    differences = np.diff(ordered_targets, axis=1)
    if y_true.ndim > 1:
        mean_squares = (differences**2).mean(axis=(1, 2))
        is_leaking: Array = mean_squares[1:] < _REGRESSION_LEAK_RATIO * mean_squares[0]
    else:
        min_change_count = len(np.unique(y_true)) - 1  # that of perfectly sorted classes
        change_counts = (differences != 0).sum(axis=1) - min_change_count
        baseline_count = change_counts[0]
        is_leaking = (change_counts[1:] < _CLASSIFICATION_LEAK_RATIO * baseline_count) & (
            baseline_count >= _MIN_SAMPLE_SIZE
        )
    return is_leaking


def _infer_string_type(column: Column) -> ColumnType:
    counts = count_values(column, format_typed_value)
    counts.pop("", None)
    if not counts:  # Markers such as "None" and "unknown" are missing values only in a column that has other values.
        return "category" if any(count_values(column, format_level)) else "number"
    phrase_count = sum(map(is_phrase, counts))
    has_high_cardinality = len(counts) > max(_MAX_CATEGORY_COUNT, _MAX_CATEGORY_FRACTION * counts.total())
    return "text" if has_high_cardinality and phrase_count > len(counts) / 2 else "category"


def _has_distinct_names(name: str, column: Column) -> bool:
    """Return whether the column rarely repeats, as an identifier does, but holds words, such as surnames."""
    if column.levels is None or IDENTIFIER_NAME_PATTERN.fullmatch(name):
        return False
    levels = column.drop_unused_levels().levels or ()
    value_count = int(np.count_nonzero(~column.get_missing_mask()))
    return len(levels) > max(_MIN_ROWS_FOR_NAMES, _MIN_IDENTIFIER_DISTINCT_FRACTION * value_count) and are_mostly_words(
        levels
    )


def _get_unit(column: Column) -> str:
    return column.value_format.unit if column.value_format else ""


def _find_exclusion_reason(name: str, column: Column, column_type: ColumnType) -> str:
    """Return why the column should not be a feature, or "" if it should."""
    is_missing = column.get_missing_mask()
    values = column.values[~is_missing]
    if not len(values):
        return "it has no values"
    if not is_missing.any() and (values == values[0]).all():
        return "it is constant"
    if len(values) < _MIN_SAMPLE_SIZE or column_type in ("text", "date", "boolean") or _get_unit(column) in CLOCK_UNITS:
        return ""
    if column_type == "category":
        distinct_count = len(np.unique(values)) if column.levels is None else np.count_nonzero(np.bincount(values))
        return "it looks like an identifier" if distinct_count > _MIN_IDENTIFIER_DISTINCT_FRACTION * len(values) else ""

    if (values != np.round(values)).any() or len(np.unique(values)) < len(values):
        return ""
    minimum = float(values.min())
    maximum = float(values.max())
    is_dense = maximum - minimum < 2 * len(values)
    if is_dense and _follows_row_order(values) and not _MIN_YEAR <= minimum < maximum <= _MAX_YEAR:
        return "it looks like a row number"
    return "it looks like an identifier" if IDENTIFIER_NAME_PATTERN.fullmatch(name) else ""


def _follows_row_order(values: Array) -> bool:
    """Return whether distinct `values` ascend or descend in nearly all rows, as they also do in concatenated files."""
    ascending_fraction = float((values[1:] > values[:-1]).mean())
    return max(ascending_fraction, 1 - ascending_fraction) >= _MIN_ORDERED_ROW_FRACTION
