"""The classical forecast of each window, and the inputs from which the network corrects it.

The inputs are features, and bases: curves over the horizon, whose coefficients the network predicts. Both are in
multiples of the window's unit, which is about the error of a naive forecast, so that the loss resembles the MASE.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.kinds.forecaster.components import SMOOTHING_FACTORS, SmoothedLevels
from neurond_models.kinds.series.decomposition import Decomposition, compute_observed_mean, replace_missing

SPREAD_BASIS_COUNT = 4  # the leading bases, which the spreads combine too
_BASIS_COUNT = 10
_STATISTIC_COUNT = 9 + 2 * len(SMOOTHING_FACTORS)
_LONG_SEASON_BASIS_COUNT = 4
_LONG_SEASON_STATISTIC_COUNT = 5
_RECENT_STEP_COUNT = 16
_BLOCK_COUNT = 12
_MAX_RAW_STEP_COUNT = 64
_DRIFT_FACTOR = 0.5  # as in the theta method
# A long season with few cycles of the main one, such as a week of days, repeats closely enough to be used uncorrected.
_MAX_CYCLES_IN_LONG_SEASON = 7
_LONG_SEASON_WEIGHT = 0.8


def count_inputs(history_length: int, seasons: tuple[int, ...]) -> tuple[int, int]:
    """Return the width of `ClassicalForecast.build_features`, and the length of `build_bases`."""
    has_long_season = len(seasons) > 1
    raw_step_count = min(2 * (seasons or (1,))[0], _MAX_RAW_STEP_COUNT)
    step_count = sum(min(history_length, count) for count in (_RECENT_STEP_COUNT, _BLOCK_COUNT, raw_step_count))
    feature_count = step_count + _STATISTIC_COUNT + _LONG_SEASON_STATISTIC_COUNT * has_long_season
    return feature_count, _BASIS_COUNT + _LONG_SEASON_BASIS_COUNT * has_long_season


@dataclass(frozen=True)
class _LongSeason:
    """Compares a window with the same steps of earlier long cycles. A value that is unknown is 0.

    Attributes:
        corrections: The mean earlier cycle over the horizon, plus `anomalies`, minus the forecast without it.
        last_differences: The last cycle over the horizon, minus the mean cycle.
        anomalies: By how much the window's last season exceeds the mean cycle, on average.
        last_anomalies: The same for its last step, minus `anomalies`.
        mismatches: The mean absolute difference of the 2 that remains.
        missing_fractions: The fraction of the earlier cycles that are missing.
    """

    corrections: Array
    last_differences: Array
    anomalies: Array
    last_anomalies: Array
    mismatches: Array
    missing_fractions: Array


@dataclass(frozen=True)
class ClassicalForecast:
    """Exponential smoothing with a drift and seasons.

    Attributes:
        history: Scaled windows, as in `series.decomposition`.
        long_cycles: The last season of `history` and the horizon, 1 or more long seasons earlier, latest first. The
            shape is (window_count, cycle_count, season + horizon). None without a long season.
        growth_rates: As `WindowScaling.compute_growth_rates` returns them.
    """

    history: Array
    long_cycles: Array | None
    growth_rates: Array
    seasons: tuple[int, ...]
    horizon: int

    @cached_property
    def values(self) -> Array:
        """The forecast, shape (window_count, horizon)."""
        values: Array = self._trend + self._future_season
        long_season = self._long_season
        if long_season and self.seasons[1] <= _MAX_CYCLES_IN_LONG_SEASON * self._season:
            # The inverse of each forecast's squared error is its weight.
            weights = self.units**2 / (self.units**2 + long_season.mismatches**2)
            values += (
                _LONG_SEASON_WEIGHT * weights * np.sqrt(1 - long_season.missing_fractions) * long_season.corrections
            )
        return values

    @cached_property
    def units(self) -> Array:
        """Shape (window_count, 1). A few values underestimate the error, so their unit is larger."""
        naive_errors = compute_observed_mean(np.abs(self._changes))
        units: Array = np.maximum(naive_errors, self._noise) + 0.01 + (2 / (1 + self._counts)) ** 2
        return units

    def build_features(self) -> list[Array]:
        """Return matrices with 1 row per window."""
        parts = self._parts
        level = self._smoothed.mean_level
        length = self.history.shape[1]
        block_starts = np.linspace(0, length, min(length, _BLOCK_COUNT), endpoint=False).astype(np.int64)
        block_lengths = np.diff(block_starts, append=length).astype(np.float32)
        deviations = [
            parts.adjusted[:, -_RECENT_STEP_COUNT:] - level,
            np.add.reduceat(parts.adjusted, block_starts, 1) / block_lengths - level,
            self._smoothed.levels - level,
            self._season_sizes,
            parts.slopes * self.horizon,
            self._recent_slopes * self.horizon,
        ]
        raw_values = self.history[:, -min(2 * self._season, _MAX_RAW_STEP_COUNT) :]
        features = [
            replace_missing(raw_values - level) / (self.units + self._season_sizes),
            2 * self._smoothed.weights,
            np.log(self._noise / self.units + 0.01),
            np.log(self.units),
            np.log(self.growth_rates * self.units + 0.01) / 2 + 1,
            parts.reliability,
            1 - self._counts / length,
            np.isnan(self.history[:, -self._recent_count :]).mean(1, np.float32, keepdims=True),
        ]
        if long_season := self._long_season:
            deviations += [long_season.anomalies, long_season.last_anomalies, long_season.mismatches]
            deviations.append(np.abs(long_season.corrections).mean(1, keepdims=True))
            features.append(long_season.missing_fractions)
        return [np.arcsinh(np.hstack(deviations) / self.units), *features]

    def build_bases(self) -> list[Array]:
        """Return matrices of the shape (window_count, horizon). Most are a forecast's difference from `values`."""
        parts = self._parts
        level = self._smoothed.mean_level
        steps = self._steps
        ramp = np.sqrt(steps / self.horizon)
        decay = np.float32(0.5) ** ((steps - 1) / max(1, min(self._season, self.horizon) / 6))
        damped_steps = (np.float32(self.horizon / (self.horizon + 1)) ** steps).cumsum()
        last_cycle = self.history[:, -self._season :]
        fitted_cycle = compute_observed_mean(last_cycle) + parts.extend_season(
            self._recent_means.repeat(self._season, 1)
        )
        last_deviations = parts.adjusted[:, -1:] - level
        deviations = [
            replace_missing(last_cycle - fitted_cycle).take(np.arange(self.horizon), 1, mode="wrap"),
            parts.slopes * steps,
            (self._recent_slopes - parts.slopes) * damped_steps,
            last_deviations * decay,
            (self._recent_means - level) * (1 - decay / 2),
            (parts.adjusted.mean(1, keepdims=True) + parts.slopes * self._counts / 2 - level) * ramp,
        ]
        if long_season := self._long_season:
            deviations += [long_season.corrections, long_season.last_differences]
            deviations += [
                long_season.anomalies * (1 - decay / 2),
                (long_season.last_anomalies - last_deviations) * decay,
            ]
        ones = np.ones_like(self.values)
        season = self._future_season / (self.units + self._season_sizes)
        return [ones, ones * ramp, ones * decay, season, *(deviation / self.units for deviation in deviations)]

    @property
    def _season(self) -> int:
        return self.seasons[0] if self.seasons else 1

    @property
    def _steps(self) -> Array:
        return np.arange(1, self.horizon + 1, dtype=np.float32)

    @cached_property
    def _counts(self) -> Array:
        counts: Array = (~np.isnan(self.history)).sum(1, np.float32, keepdims=True)
        return counts

    @cached_property
    def _changes(self) -> Array:
        changes: Array = self.history[:, self._season :] - self.history[:, : -self._season]
        return changes

    @cached_property
    def _parts(self) -> Decomposition:
        return Decomposition.fit(self.history, self._season, self.growth_rates)

    @cached_property
    def _drifts(self) -> Array:
        slopes = self._parts.slopes
        # 1 for a straight line, whose slope is certain to continue, and near 0 with even a little noise.
        linearity = ((self._season * slopes) ** 2 / (compute_observed_mean(self._changes**2) + 1e-12)) ** 16
        certainty = _DRIFT_FACTOR + (1 - _DRIFT_FACTOR) * linearity
        drifts: Array = certainty * slopes * self._counts**2 / (self._counts**2 + 16)
        return drifts

    @cached_property
    def _smoothed(self) -> SmoothedLevels:
        return SmoothedLevels.fit(self._parts.adjusted, ~np.isnan(self.history), self._drifts)

    @property
    def _noise(self) -> Array:
        noise: Array = self._smoothed.errors.min(1, keepdims=True)
        return noise

    @cached_property
    def _trend(self) -> Array:
        trend: Array = self._smoothed.mean_level + self._drifts * self._steps
        return trend

    @cached_property
    def _future_season(self) -> Array:
        return self._parts.extend_season(self._trend)

    @cached_property
    def _season_sizes(self) -> Array:
        sizes: Array = np.abs(self._parts.profile).mean(1, keepdims=True)
        return sizes

    @property
    def _recent_count(self) -> int:
        return min(max(self._season, self.horizon // 2, 3), int(self.history.shape[1]) // 2)

    @cached_property
    def _recent_means(self) -> Array:
        means: Array = self._parts.adjusted[:, -self._recent_count :].mean(1, keepdims=True)
        return means

    @cached_property
    def _recent_slopes(self) -> Array:
        count = self._recent_count
        slopes: Array = (
            self._recent_means - self._parts.adjusted[:, -2 * count : -count].mean(1, keepdims=True)
        ) / count
        return slopes

    @cached_property
    def _long_season(self) -> _LongSeason | None:
        cycles = self.long_cycles
        if cycles is None:
            return None
        season = self._season
        mean_cycle = np.where(np.isnan(cycles).all(1), np.nan, compute_observed_mean(cycles)[:, 0])
        differences = self.history[:, -season:] - mean_cycle[:, :season]
        anomalies = compute_observed_mean(differences)
        last_differences = cycles[:, 0] - mean_cycle
        last_differences -= compute_observed_mean(last_differences[:, :season])
        return _LongSeason(
            corrections=replace_missing(mean_cycle[:, season:] + anomalies - self._trend - self._future_season),
            last_differences=replace_missing(last_differences[:, season:]),
            anomalies=anomalies,
            last_anomalies=replace_missing(differences[:, -1:] - anomalies),
            mismatches=compute_observed_mean(np.abs(differences - anomalies)),
            missing_fractions=np.isnan(cycles[:, :, -1]).mean(1, np.float32, keepdims=True),
        )
