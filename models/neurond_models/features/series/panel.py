"""A panel: the values and covariates of one or more series, on their timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurond_models.data import Array, Table
from neurond_models.features.series.covariates import SeriesSchema
from neurond_models.features.series.frequency import Frequency
from neurond_models.features.series.timeline import Timeline
from neurond_models.results import ColumnInfo


@dataclass(frozen=True)
class Panel:
    """The arrays have the rows of `timeline` and then a row of NaN, which the index -1 of a gap selects.

    Attributes:
        timeline: The series and the time of each row.
        values: Shape (row_count + 1, target_count).
        covariates: Shape (row_count + 1, covariate_feature_count), as `SeriesSchema.read_covariates` gives them.
    """

    timeline: Timeline
    values: Array
    covariates: Array

    @classmethod
    def from_data(
        cls, data: Table, schema: SeriesSchema, columns: Sequence[ColumnInfo], frequency: Frequency | None
    ) -> Panel:
        """Return the series in `data`. Without `frequency`, it is inferred."""
        values, covariates = schema.read_features(data)
        timeline = Timeline.from_data(data, columns, frequency)
        return cls(timeline, *(_append_gap_row(array[timeline.row_indices]) for array in (values, covariates)))

    @cached_property
    def is_non_negative(self) -> Array:
        """Whether no value is negative, shape (series_count, target_count)."""
        return ~np.logical_or.reduceat(self.values < 0, self.timeline.offsets[:-1])

    @cached_property
    def _last_observed_rows(self) -> Array:
        rows = np.where(np.isnan(self.values), -1, np.arange(len(self.values))[:, None])
        return np.maximum.accumulate(rows)

    def read_last_values(self, origins: Array) -> Array:
        """Return the last observed values before the positions `origins`, shape (origin_count, target_count)."""
        previous_rows = self.timeline.positions.searchsorted(origins) - 1
        first_rows = self.timeline.offsets[self.timeline.find_series(previous_rows)]
        rows = self._last_observed_rows[previous_rows]
        return np.take_along_axis(self.values, np.where(rows >= first_rows[:, None], rows, -1), 0)

    def read_values(self, start_positions: Array, step_count: int) -> Array:
        """Return the values from each of `start_positions`, shape (position_count, step_count, target_count)."""
        return self.values.take(self.timeline.find_rows(start_positions, step_count), 0)

    def trim_missing_ends(self) -> Panel:
        """Return the panel without the rows after each series' last value, so that its latest rows can be scored."""
        timeline = self.timeline
        starts = timeline.offsets[:-1]
        stops = np.maximum(self._last_observed_rows[timeline.offsets[1:] - 1].max(1), starts) + 1
        if (stops == timeline.offsets[1:]).all():
            return self
        rows = np.flatnonzero(np.arange(timeline.offsets[-1]) < stops.repeat(timeline.lengths))
        trimmed_timeline = replace(
            timeline,
            row_indices=timeline.row_indices[rows],
            offsets=np.r_[0, (stops - starts).cumsum()],
            times=None if timeline.times is None else timeline.times[rows],
        )
        return Panel(trimmed_timeline, _append_gap_row(self.values[rows]), _append_gap_row(self.covariates[rows]))

    def prepend_history(self, earlier: Panel) -> tuple[Panel, Array]:
        """Return this panel with the rows of `earlier` that precede each series, and their number for each series."""
        timeline = self.timeline
        earlier_times = earlier.timeline.times
        if timeline.times is None or earlier_times is None:
            return self, np.zeros_like(timeline.lengths)
        earlier_series = timeline.keys.find_series(earlier.timeline.keys).repeat(earlier.timeline.lengths)
        first_times = timeline.times[timeline.offsets[:-1]]
        earlier_rows = np.flatnonzero((earlier_series >= 0) & (earlier_times < first_times[earlier_series]))
        added_counts = np.bincount(earlier_series[earlier_rows], minlength=len(first_times))
        series_indices = np.r_[earlier_series[earlier_rows], np.arange(len(first_times)).repeat(timeline.lengths)]
        order = series_indices.argsort(kind="stable")

        def merge_rows(earlier_array: Array, array: Array) -> Array:
            merged: Array = np.concatenate([earlier_array[earlier_rows], array])[order]
            return merged

        merged_timeline = replace(
            timeline,
            row_indices=merge_rows(earlier.timeline.row_indices, timeline.row_indices),
            offsets=timeline.offsets + np.r_[0, added_counts.cumsum()],
            times=merge_rows(earlier_times, timeline.times),
        )
        values = _append_gap_row(merge_rows(earlier.values, self.values))
        covariates = _append_gap_row(merge_rows(earlier.covariates, self.covariates))
        return Panel(merged_timeline, values, covariates), added_counts


def _append_gap_row(array: Array) -> Array:
    return np.concatenate([array, np.full((1, array.shape[1]), np.nan, array.dtype)])
