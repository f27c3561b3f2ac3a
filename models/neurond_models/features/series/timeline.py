"""Sorts rows by series and time, and finds the rows of any range of time steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.cell_issues import CellIssue, CellIssues
from neurond_models.column_matching import find_columns, select_by_name
from neurond_models.data import Array, Columns, Table, count_rows
from neurond_models.errors import InvalidDataError, format_list
from neurond_models.features.labeled_data import parse_auxiliary_columns
from neurond_models.features.series.frequency import Frequency
from neurond_models.features.series.keys import SeriesKeys
from neurond_models.features.series.times import detect_key_format, format_time, read_times
from neurond_models.results import ColumnInfo

# More time steps than any window and horizon cover. It separates the series, and a longer gap is shortened to it.
_MAX_GAP = 2**20
_MIN_CHECKED_INTERVALS = 3
_LATEST_TIME_COUNT = 12


@dataclass(frozen=True)
class Timeline:
    """Rows in the order of their series and time. A gap has no row, so memory does not depend on its length.

    Attributes:
        keys: The key of each series.
        row_indices: The index of each row in the caller's data.
        offsets: The first row of each series, followed by the row count, shape (series_count + 1,).
        times: The time of each row, or None without a time column.
        time_name: The name of the time column, or "".
        frequency: The length of a time step.
        has_gaps: If false, consecutive rows are consecutive time steps, whatever their times.
    """

    keys: SeriesKeys
    row_indices: Array
    offsets: Array
    times: Array | None
    time_name: str
    frequency: Frequency
    has_gaps: bool = True

    @classmethod
    def from_data(cls, data: Table, columns: Sequence[ColumnInfo], frequency: Frequency | None) -> Timeline:
        """Use the time and group columns among `columns` if `data` has them. Without `frequency`, it is inferred."""
        keys, series_indices = factorize_series(data, columns)
        offsets = np.r_[0, np.bincount(series_indices).cumsum()]
        time_columns = parse_auxiliary_columns(_find_role_columns(data, columns, "time"), columns)
        if not time_columns:
            return cls(keys, series_indices.argsort(kind="stable"), offsets, None, "", frequency or Frequency())

        ((name, column),) = time_columns.items()
        key_format = frequency.key_format if frequency else ""
        if frequency is None or (frequency.is_date and not key_format):
            key_format = detect_key_format(column)
        times = read_times(name, column, key_format)
        if frequency and frequency.is_date != (times.dtype.kind == "M"):
            expected = "a date" if frequency.is_date else "a number"
            detail = f"{format_time(times[0])} is not {expected}, as the times were in training"
            raise InvalidDataError.from_cell(0, name, "INVALID_VALUE", detail)
        row_indices = np.lexsort([times, series_indices])
        times = times[row_indices]
        is_same_series = np.diff(series_indices[row_indices]) == 0
        _check_distinct_times(keys, series_indices, row_indices, times, is_same_series, name)
        if frequency:
            _check_frequency(frequency, times, is_same_series, name)
        return cls(
            keys, row_indices, offsets, times, name, frequency or Frequency.infer(times, is_same_series, key_format)
        )

    @cached_property
    def lengths(self) -> Array:
        """The number of rows of each series."""
        return np.diff(self.offsets)

    @cached_property
    def positions(self) -> Array:
        """The time step of each row, on an axis that has all series one after another."""
        step_counts = np.ones(len(self.row_indices), np.int64)
        if self.times is not None and self.has_gaps:
            # Counting from row to row tolerates a clock that drifts.
            step_counts[1:] = self.frequency.count_steps(self.times[:-1], self.times[1:]).clip(1, _MAX_GAP)
        step_counts[self.offsets[:-1]] = _MAX_GAP
        return step_counts.cumsum()

    @property
    def end_positions(self) -> Array:
        """The time step after the last row of each series."""
        positions: Array = self.positions[self.offsets[1:] - 1] + 1
        return positions

    def find_series(self, rows: Array) -> Array:
        """Return the index of the series of each of `rows`."""
        return self.offsets.searchsorted(rows, "right") - 1

    def find_rows(self, start_positions: Array, step_count: int) -> Array:
        """Return the row of each time step from `start_positions`, or -1, shape (len(start_positions), step_count)."""
        candidates = self.positions.searchsorted(start_positions)[:, None] + np.arange(step_count)
        steps = self.positions.take(candidates, mode="clip") - start_positions[:, None]
        steps[(steps > step_count) | (candidates >= len(self.positions))] = step_count
        rows = np.full((len(start_positions), step_count + 1), -1)
        np.put_along_axis(rows, steps, candidates, 1)
        return rows[:, :-1]

    def extend_times(self, horizon: int, series_indices: slice | Array = np.s_[:]) -> Array | None:
        """Return the next times of each series, shape (series_count, horizon), or None without a time column."""
        if self.times is None:
            return None
        rows = np.maximum(self.offsets[1:, None] + np.arange(-_LATEST_TIME_COUNT, 0), self.offsets[:-1, None])
        return self.frequency.extend_times(self.times[rows[series_indices]], horizon)


def factorize_series(data: Table, columns: Sequence[ColumnInfo]) -> tuple[SeriesKeys, Array]:
    """Return the keys in the group columns among `columns`, and each row's index into them."""
    return SeriesKeys.factorize(_find_role_columns(data, columns, "group"), count_rows(data))


def count_series(data: Table, columns: Sequence[ColumnInfo]) -> int:
    keys, _ = factorize_series(data, columns)
    return len(keys.texts)


def _find_role_columns(data: Table, columns: Sequence[ColumnInfo], role: str) -> Columns:
    """Return the columns with `role`, or none. Raises InvalidDataError if `data` has only some of them."""
    if not isinstance(data, Mapping):
        return {}
    feature_names = set(find_columns(data, [info.name for info in columns if info.role == "feature"]).values())
    names = [info.name for info in columns if info.role == role]
    matches = {}
    for name in names:
        if candidates := {key: data[key] for key in data if key not in feature_names and find_columns([key], [name])}:
            (matches[name],) = select_by_name(candidates, [name])
    if 0 < len(matches) < len(names):
        missing_names = [name for name in names if name not in matches]
        raise InvalidDataError(
            f"the data has no column {format_list(missing_names)}; a series is identified by {format_list(names)}"
        )
    return matches


def _check_distinct_times(
    keys: SeriesKeys, series_indices: Array, row_indices: Array, times: Array, is_same_series: Array, name: str
) -> None:
    is_repeated = is_same_series & (times[1:] == times[:-1])
    if not is_repeated.any():
        return
    row = int(is_repeated.argmax())
    first_index, second_index = row_indices[row : row + 2].tolist()
    detail = (
        f"has the same time, {format_time(times[row])}, in {keys.describe(series_indices[first_index])}; "
        "combine the rows, or if they belong to different series, name the columns that identify one with `group`"
    )
    issue = CellIssue(second_index, name, "DUPLICATE_TIME", detail, other_row_index=first_index)
    raise InvalidDataError.from_issues(CellIssues((issue,)))


def _check_frequency(frequency: Frequency, times: Array, is_same_series: Array, name: str) -> None:
    """Raise InvalidDataError if most rows are closer together than the time steps of training."""
    is_too_close = is_same_series & (frequency.count_steps(times[:-1], times[1:]) < 1)
    if is_too_close.sum() >= max(_MIN_CHECKED_INTERVALS, is_same_series.sum() / 2):
        row = int(is_too_close.argmax())
        raise InvalidDataError(
            f"column {name!r}: the model's time step is {frequency.describe()}, but most times are closer together, "
            f"such as {format_time(times[row])} and {format_time(times[row + 1])}"
        )
