"""Assigns the columns of a first training: the targets, the covariates and the time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurond_models.column_matching import match_columns
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Column, Columns, convert_to_columns, count_rows
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.features.role_assignment import match_declared_types
from neurond_models.features.series.keys import SeriesKeys
from neurond_models.features.series.times import MAX_YEAR, MIN_YEAR, detect_key_format, holds_dates, read_times
from neurond_models.features.type_inference import infer_type

_MIN_REGULAR_INTERVAL_FRACTION = 0.75


def assign_series_roles(roles: ColumnRoles, data: Array | Columns, covariates: Sequence[str]) -> ColumnRoles:
    """Return roles whose only features are the `covariates` and the series: `target`, or else all numeric columns.

    If `time` is unset, it becomes the first column of dates or else of evenly spaced integers, if there is one. An
    ignored column of dates or years is the last choice, because a series must never be read backwards.
    """
    names_by_role = {**roles.get_auxiliary_names(), "target": roles.target, "ignored": roles.ignore}
    if isinstance(data, np.ndarray) and not any(names_by_role.values()) and not covariates:
        return roles
    columns = convert_to_columns(data)
    role_by_name = {name: role for role, names in names_by_role.items() for name in match_columns(columns, names)}
    declared_types = match_declared_types(columns, roles)
    covariate_types = {}
    for name in match_columns(columns, covariates):
        if name in role_by_name:
            raise InvalidArgumentError(f"column {name!r} cannot be both {role_by_name[name]} and a covariate")
        column_type = declared_types.get(name) or infer_type(columns[name])
        covariate_types[name] = "category" if column_type == "text" else column_type

    free_names = [name for name in columns if name not in role_by_name and name not in covariate_types]
    series_names = match_columns(columns, roles.target)
    time_name = roles.time
    if not (time_name and series_names):
        groups = {name: columns[name] for name in match_columns(columns, roles.group)}
        _, series_indices = SeriesKeys.factorize(groups, count_rows(columns))
        undeclared_names = [name for name in free_names if declared_types.get(name, "date") == "date"]
        time_names = [name for name in undeclared_names if holds_dates(columns[name])]
        time_names += [name for name in undeclared_names if _is_counter(columns[name], series_indices)]
        series_names = series_names or _select_series(columns, free_names, declared_types, time_names)
        time_names += [
            name
            for name in match_columns(columns, roles.ignore)
            if not time_name and _orders_rows(columns[name], series_indices)
        ]
        time_name = time_name or next((name for name in time_names if name not in series_names), "")
        if not time_name:
            _check_years_increase(columns, series_indices)

    unused_names = [name for name in free_names if name not in series_names]
    ignored_names = [*match_columns(columns, roles.ignore), *unused_names]
    return replace(
        roles,
        target=(),
        time=time_name,
        ignore=[name for name in ignored_names if roles.time or name != time_name],
        types=dict.fromkeys(series_names, "number") | covariate_types,
    )


def _select_series(
    columns: Columns, names: Sequence[str], declared_types: dict[str, str], time_names: Sequence[str]
) -> list[str]:
    numeric_names = [name for name in names if (declared_types.get(name) or infer_type(columns[name])) == "number"]
    if not numeric_names:
        raise InvalidDataError("the data has no column of numbers to forecast")
    return [name for name in numeric_names if name not in time_names] or numeric_names[-1:]


def _is_counter(column: Column, series_indices: Array) -> bool:
    """Return whether `column` holds integers that are strictly monotonic in each series, mostly by the same step."""
    if column.levels is not None or column.values.dtype.kind not in "iuf" or len(column) < 3:
        return False
    row_indices = series_indices.argsort(kind="stable")
    values = column.values[row_indices].astype(np.float64)
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    intervals = np.diff(values)[np.diff(series_indices[row_indices]) == 0]
    if not len(intervals):
        return False
    intervals *= np.sign(intervals[0])
    min_interval = intervals.min()
    return bool(min_interval > 0 and (intervals == min_interval).mean() > _MIN_REGULAR_INTERVAL_FRACTION)


def _check_years_increase(columns: Columns, series_indices: Array) -> None:
    """Raise InvalidDataError if a column of repeated years, as beside a column of months, shows a reversed order."""
    for name, column in columns.items():
        if column.levels is not None or column.values.dtype.kind not in "iuf":
            continue
        if MIN_YEAR <= column.values.min() <= column.values.max() <= MAX_YEAR:
            row_indices = series_indices.argsort(kind="stable")
            changes = np.diff(column.values[row_indices].astype(np.float64))[np.diff(series_indices[row_indices]) == 0]
            if np.unique(changes).tolist() == [-1, 0]:
                raise InvalidDataError(
                    f"the years in column {name!r} decrease, and there is no time column to sort the rows by; "
                    "sort them oldest first, or add a column of dates"
                )


def _orders_rows(column: Column, series_indices: Array) -> bool:
    """Return whether `column` has a different date or year for each row of a series."""
    if not holds_dates(column):
        return (
            _is_counter(column, series_indices) and MIN_YEAR <= column.values.min() <= column.values.max() <= MAX_YEAR
        )
    times = read_times("", column, detect_key_format(column))
    row_indices = np.lexsort([times, series_indices])
    return bool(
        (np.diff(times[row_indices]).astype(np.bool) | np.diff(series_indices[row_indices]).astype(np.bool)).all()
    )
