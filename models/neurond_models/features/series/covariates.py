"""Separates the targets from the covariates, and reads the future values of the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.column_matching import find_columns
from neurond_models.data import Array, Data, Table, densify
from neurond_models.errors import InvalidDataError, format_list
from neurond_models.features.labeled_data import read_version_rows
from neurond_models.features.schema import Schema
from neurond_models.features.series.timeline import Timeline
from neurond_models.features.series.times import format_time
from neurond_models.features.validation import check_magnitude
from neurond_models.results import ColumnInfo

_MAX_LEVELS = 24  # the most frequent of each categorical covariate


@dataclass(frozen=True)
class SeriesSchema:
    """The columns of `schema` that are not in `covariate_names` are the targets."""

    schema: Schema
    covariate_names: Sequence[str]

    @cached_property
    def target_names(self) -> list[str]:
        return [self.schema.feature_names[index] for index in np.flatnonzero(~self.is_covariate)]

    @cached_property
    def is_covariate(self) -> Array:
        """Whether each feature of `schema` belongs to a covariate."""
        names = set(find_columns(self.schema.column_names, self.covariate_names).values())
        is_covariate: Array = np.array([name in names for name in self.schema.column_names])
        return is_covariate.take(self.schema.source_column_indices)

    @cached_property
    def covariate_schema(self) -> Schema:
        column_indices = np.unique(self.schema.source_column_indices[self.is_covariate])
        return Schema(tuple(self.schema.column_encoders[index] for index in column_indices))

    @cached_property
    def expanded_features(self) -> tuple[Array, Array]:
        """For each column of encoded covariates, the index of its feature, and its level code or 0 for a number."""
        level_counts = self.schema.level_counts[self.is_covariate].tolist()
        # Code 0 is for rare levels, which get no column.
        pairs = [
            (index, code)
            for index, level_count in enumerate(level_counts)
            for code in (range(1, min(level_count, 1 + _MAX_LEVELS)) if level_count else [0])
        ]
        feature_indices, codes = np.array(pairs, np.int64).reshape(-1, 2).T
        return feature_indices, codes

    def read_features(self, data: Table) -> tuple[Array, Array]:
        """Return the targets and the covariates as float64 matrices. Categories are one-hot encoded."""
        matrix = self.schema.build_matrix(data)
        check_magnitude(matrix, self.schema.feature_names)
        matrix = matrix.astype(np.float64, copy=False)
        return matrix[:, ~self.is_covariate], self._encode_one_hot(matrix[:, self.is_covariate])

    def read_future(
        self, future: Data | None, history: Timeline, columns: Sequence[ColumnInfo], horizon: int, may_be_missing: Array
    ) -> Array:
        """Return the covariates of the time steps after `history`, shape (series_count, horizon, feature_count).

        `may_be_missing` is whether each feature of `schema` had a missing value in training, which allows one here.
        """
        names = self.covariate_schema.column_names
        if future is None:
            raise InvalidDataError(
                f"`future` is required: the values of the covariates {format_list(names)} for the next {horizon:,} "
                "time steps"
            )
        try:
            data = read_version_rows(self.covariate_schema, None, densify(future), None)
            matrix = self.covariate_schema.build_matrix(data)
            check_magnitude(matrix, self.covariate_schema.feature_names)
            row_indices = _match_future_rows(data, history, columns, horizon)
        except InvalidDataError as error:
            raise error.add_prefix("future: ") from None

        features = matrix.astype(np.float64)[row_indices]
        is_absent = (row_indices < 0)[..., None] | (np.isnan(features) & ~may_be_missing[self.is_covariate])
        if is_absent.any():
            series_index, step, _ = np.unravel_index(is_absent.argmax(), is_absent.shape)
            column_indices = np.unique(self.covariate_schema.source_column_indices[is_absent[series_index, step]])
            times = history.extend_times(horizon)
            time = f"step {step + 1}" if times is None else format_time(times[series_index, step])
            raise InvalidDataError(
                f"`future` has no value of {format_list([names[index] for index in column_indices])} for "
                f"{history.keys.describe(int(series_index))} at {time}"
            )
        return self._encode_one_hot(features)

    def _encode_one_hot(self, features: Array) -> Array:
        feature_indices, codes = self.expanded_features
        expanded = features[..., feature_indices]
        return np.where(codes > 0, expanded == codes, expanded)


def _match_future_rows(data: Table, history: Timeline, columns: Sequence[ColumnInfo], horizon: int) -> Array:
    """Return the row of `data` for each series of `history` and each next time step, or -1 if it has none.

    Rows are matched by time if both have times, and otherwise in order. Without groups, they apply to every series.
    """
    future = Timeline.from_data(data, columns, history.frequency)
    if len(future.lengths) > 1 and not history.keys.values:
        raise InvalidDataError(f"there are {len(future.lengths):,} series, but the history has no group column")
    if future.keys.values and history.keys.values:
        series_indices = future.keys.find_series(history.keys)
    else:
        series_indices = np.zeros_like(history.lengths)
    first_rows = future.offsets[series_indices, None]
    rows = first_rows + np.arange(horizon)
    is_match = rows < future.offsets[series_indices + 1, None]
    if future.times is not None and history.times is not None:
        last_times = history.times[history.offsets[1:] - 1]
        # The number of steps from the first row of `data` to the last one of `history`, which may be negative.
        step_counts = history.frequency.count_steps(future.times.take(first_rows[:, 0], mode="clip"), last_times)
        first_positions = future.positions.take(first_rows[:, 0], mode="clip")
        rows = future.find_rows(first_positions + step_counts.clip(-(2**40), 2**40).astype(np.int64) + 1, horizon)
        is_match = (rows >= first_rows) & (rows < future.offsets[series_indices + 1, None])
    return np.where(is_match & (series_indices[:, None] >= 0), future.row_indices.take(rows, mode="clip"), -1)
