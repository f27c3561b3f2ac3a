"""A rolling backtest: forecasts from many origins over the whole horizon, compared with the actual values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.series.decomposition import replace_missing
from neurond_models.kinds.series.intervals import REPORTED_INTERVAL, Calibration, Prediction

_NAIVE_CYCLE_COUNT = 4  # the seasonal naive forecast looks this far back for a value that is not missing


@dataclass(frozen=True)
class Backtest:
    """Forecasts from the origins `rows` of `panel`, which follow the first `history_counts` rows of each series."""

    panel: Panel
    history_counts: Array
    rows: Array
    season: int
    prediction: Prediction

    @cached_property
    def actual(self) -> Array:
        """The values that `prediction` forecasts. They are NaN where either is missing."""
        actual = self.panel.read_values(self.panel.timeline.positions[self.rows], self.prediction.values.shape[1])
        return np.where(np.isnan(self.prediction.values), np.nan, actual)

    @cached_property
    def value_count(self) -> int:
        """The number of distinct rows that were forecast."""
        timeline = self.panel.timeline
        rows = timeline.find_rows(timeline.positions[self.rows], self.actual.shape[1])
        return len(np.unique(rows[~np.isnan(self.actual).all(2)]))

    def compute_metrics(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return the errors of the forecasts, and those of the seasonal naive forecast."""
        origins = self.panel.timeline.positions[self.rows]
        baseline = forecast_seasonal_naive(self.panel, origins, self.actual.shape[1], self.season)
        return self._compute_errors(self.prediction.values), self._compute_errors(baseline)

    def compute_mase_terms(self, values: Array) -> Array:
        """Return a term for each origin. Their sum is the mean over the series of the mean absolute scaled error."""
        series_indices = self.panel.timeline.find_series(self.rows)
        errors = np.abs(self.actual - values) / self._naive_errors[series_indices, None]
        counts = np.zeros(self._naive_errors.shape)
        np.add.at(counts, series_indices, (~np.isnan(errors)).sum(1))
        mean_errors = np.nansum(errors, 1) / np.maximum(counts[series_indices], 1)
        terms: Array = mean_errors.sum(1) / max(1, int(np.count_nonzero(counts)))
        return terms

    def fit_calibration(self, *, has_quantiles: bool, indices: slice | Array = np.s_[:]) -> Calibration:
        """Return the calibration for the origins at `indices`."""
        scores = self.prediction[indices].compute_scores(self.actual[indices])
        value_count = self.value_count * self.actual.shape[2] * len(scores) / len(self.rows)
        return Calibration.fit(scores, value_count, has_quantiles=has_quantiles)

    def compute_coverage(self, calibration: Calibration) -> float:
        """Return the fraction of the values that lie within the reported interval."""
        return self._count_covered(calibration, np.s_[:]) / int((~np.isnan(self.actual)).sum())

    def cross_validate_coverage(self, *, has_quantiles: bool) -> float:
        """Return the coverage of the earlier and of the later origins, each with a calibration on the others.

        A calibration would cover its own origins by construction.
        """
        timeline = self.panel.timeline
        remaining_counts = timeline.offsets[timeline.find_series(self.rows) + 1] - self.rows
        halves = np.array_split(remaining_counts.argsort(kind="stable"), 2)
        covered_count = sum(
            self._count_covered(self.fit_calibration(has_quantiles=has_quantiles, indices=fitted), scored)
            for fitted, scored in (halves, halves[::-1])
        )
        return covered_count / int((~np.isnan(self.actual)).sum())

    def _count_covered(self, calibration: Calibration, indices: slice | Array) -> int:
        lower, upper = calibration.compute_bounds(self.prediction[indices], REPORTED_INTERVAL)
        actual = self.actual[indices]
        return int(((lower <= actual) & (actual <= upper)).sum())

    def _compute_errors(self, values: Array) -> dict[str, float]:
        errors = (self.actual - values).reshape(-1, values.shape[2])
        errors = errors[:, ~np.isnan(errors).all(0)]
        # As for a regression, each is the mean over the targets.
        metrics = {
            "mae": float(np.nanmean(np.abs(errors), 0).mean()),
            "rmse": float(np.sqrt(np.nanmean(np.square(errors), 0)).mean()),
        }
        if not np.isnan(self._naive_errors).all():
            metrics["mase"] = float(self.compute_mase_terms(values).sum())
        return metrics

    @cached_property
    def _naive_errors(self) -> Array:
        """The mean absolute change over 1 season in the history of each series, shape (series_count, target_count).

        For a history without such a change it is that over 1 step, and otherwise NaN, which MASE skips.
        """
        timeline = self.panel.timeline
        values = self.panel.values
        is_history = np.arange(len(values) - 1) < (timeline.offsets[:-1] + self.history_counts).repeat(timeline.lengths)
        naive_errors = np.full((len(timeline.lengths), values.shape[1]), np.nan)
        for lag in dict.fromkeys((self.season, 1)):
            if np.isnan(naive_errors).any():
                changes = np.abs(values[:-1] - self.panel.read_values(timeline.positions - lag, 1)[:, 0])
                is_counted = is_history[:, None] & ~np.isnan(changes)
                sums = np.add.reduceat(np.where(is_counted, changes, 0), timeline.offsets[:-1])
                counts = np.add.reduceat(is_counted, timeline.offsets[:-1], dtype=np.int64)
                naive_errors = replace_missing(naive_errors, sums / np.where(sums > 0, counts, np.nan))
        return naive_errors


def forecast_seasonal_naive(panel: Panel, origins: Array, horizon: int, season: int) -> Array:
    """Return the latest value at the same step of the season, or else the last value, for each next step."""
    steps = np.arange(horizon) % season
    cycle = panel.read_values(origins - season, min(season, horizon))
    for cycle_count in range(2, _NAIVE_CYCLE_COUNT + 1):
        if np.isnan(cycle).any():
            cycle = replace_missing(cycle, panel.read_values(origins - cycle_count * season, cycle.shape[1]))
    return replace_missing(cycle, panel.read_last_values(origins)[:, None])[:, steps]
