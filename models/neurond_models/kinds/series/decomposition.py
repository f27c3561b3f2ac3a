"""Scales each window by its own values, and separates its season from its level.

An array of windows has the shape (window_count, step_count), and NaN for a missing value. No function combines values
of different windows, so a forecast does not depend on the other series in its call.
"""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array

_CYCLE_DECAY = 0.8  # the weight of a season's cycle, relative to that of the next
_MAX_RESIDUAL_RATIO = 2.5  # to the mean residual; a larger one is an outlier or a shift of the level
_AMPLITUDE_RANGE = (0.25, 4)
_PRIOR_PROPORTIONALITY = 0.8
_PRIOR_PROPORTIONALITY_WEIGHT = 20  # the inverse of its variance
_MIN_RELATIVE_SCALE = 1e-12  # a smaller deviation from the mean is a rounding error


@dataclass(frozen=True)
class WindowScaling:
    """Computes (x - center) / scale. The fields have the shape (window_count, 1).

    The scale of a constant window is 0, so that its forecast is that constant.
    """

    centers: Array
    scales: Array

    @classmethod
    def fit(cls, windows: Array, last_values: Array) -> WindowScaling:
        """Return the mean and the mean absolute deviation. `last_values` are the centers of windows without values."""
        centers = last_values + compute_observed_mean(windows - last_values)
        scales = compute_observed_mean(np.abs(windows - centers))
        return cls(centers, np.where(scales > _MIN_RELATIVE_SCALE * np.abs(centers), scales, 0))

    @property
    def multipliers(self) -> Array:
        multipliers: Array = 1 / np.where(self.scales > 0, self.scales, np.inf)
        return multipliers

    def apply(self, values: Array) -> Array:
        """Return the scaled values as float32. Those outside the window may be arbitrarily large, and are clipped."""
        scaled: Array = ((values - self.centers) * self.multipliers).clip(-1e6, 1e6).astype(np.float32)
        return scaled

    def compute_growth_rates(self, windows: Array) -> Array:
        """Return the relative change per scaled unit, or 0 for a window with a negative value."""
        is_positive = (self.centers > 0) & ~(windows < 0).any(1, keepdims=True)
        return np.where(is_positive, self.scales / np.where(is_positive, self.centers, 1), 0).astype(np.float32)


@dataclass(frozen=True)
class Decomposition:
    """A window is `adjusted + amplitude * profile`, where the amplitude grows with the level of a positive series.

    Attributes:
        adjusted: The windows without their season, in which each gap repeats the value before it.
        profile: One cycle of the season, starting at the step after the window, shape (window_count, season).
        reliability: The factor by which `profile` was shrunk, from 0 for noise to 1, shape (window_count, 1).
        slopes: The mean change per step, shape (window_count, 1).
        growth_rates: The change of the amplitude per unit of the level, shape (window_count, 1).
    """

    adjusted: Array
    profile: Array
    reliability: Array
    slopes: Array
    growth_rates: Array

    @classmethod
    def fit(cls, windows: Array, season: int, growth_rates: Array) -> Decomposition:
        """Decompose scaled windows, whose length is a multiple of `season`."""
        slopes = compute_observed_mean(windows[:, season:] - windows[:, :-season]) / season
        if season == 1:
            return cls(fill_gaps(windows), np.zeros_like(slopes), np.zeros_like(slopes), slopes, growth_rates)
        shape = (len(windows), -1, season)
        trend = _compute_trend(windows, season, slopes)
        cycles = (windows - trend).reshape(shape)
        growth_rates = growth_rates * _fit_proportionality(cycles, (trend * growth_rates).reshape(shape))
        amplitudes = _compute_amplitudes(trend, growth_rates).reshape(shape)
        profile, reliability = _fit_profile(cycles, amplitudes)
        profile *= reliability
        adjusted = fill_gaps(windows - (amplitudes * profile[:, None]).reshape(windows.shape))
        return cls(adjusted, profile, reliability, slopes, growth_rates)

    def extend_season(self, levels: Array) -> Array:
        """Return the season of the next steps, whose adjusted values are `levels`, shape (window_count, horizon)."""
        profile = self.profile.take(np.arange(levels.shape[1]), 1, mode="wrap")
        season: Array = profile * _compute_amplitudes(levels, self.growth_rates)
        return season


def compute_observed_mean(values: Array, axis: int = 1) -> Array:
    """Return the mean of the values that are not NaN, or 0 if there are none. The result keeps `axis`."""
    is_missing = np.isnan(values)
    counts = values.shape[axis] - is_missing.sum(axis, values.dtype, keepdims=True)
    means: Array = np.where(is_missing, 0, values).sum(axis, keepdims=True) / np.maximum(counts, 1)
    return means


def fill_gaps(windows: Array) -> Array:
    """Return `windows` with each NaN replaced by the value before it, else by the first value, else by 0."""
    is_observed = ~np.isnan(windows)
    if is_observed.all():
        return windows
    steps = np.where(is_observed, np.arange(windows.shape[1]), is_observed.argmax(1, keepdims=True))
    return replace_missing(np.take_along_axis(windows, np.maximum.accumulate(steps, 1), 1))


def replace_missing(values: Array, replacements: Array | float = 0) -> Array:
    return np.where(np.isnan(values), replacements, values)


def split_targets(values: Array) -> Array:
    """Return windows of the shape (origin_count, step_count, target_count) with 1 row per origin and target."""
    return np.ascontiguousarray(values.swapaxes(1, 2)).reshape(-1, values.shape[1])


def merge_targets(windows: Array, target_count: int) -> Array:
    """Invert `split_targets`."""
    return windows.reshape(-1, target_count, windows.shape[1]).swapaxes(1, 2)


def _compute_trend(windows: Array, season: int, slopes: Array) -> Array:
    """Return the moving average over 1 season. A rough season is removed first, or gaps and ends would bias it."""
    steps = np.arange(windows.shape[1])
    line = slopes * steps.astype(np.float32)
    cycles = (windows - line).reshape(len(windows), -1, season)
    mean = compute_observed_mean(windows - line)
    residuals = fill_gaps((cycles - compute_observed_mean(cycles - mean[..., None])).reshape(windows.shape))
    sums = np.pad(residuals.cumsum(1), ((0, 0), (1, 0)))
    starts = np.maximum(steps - season // 2, 0)
    stops = np.minimum(steps + season // 2 + 1, len(steps))
    trend: Array = line + (sums.take(stops, 1) - sums.take(starts, 1)) / (stops - starts).astype(np.float32)
    return trend


def _compute_amplitudes(levels: Array, growth_rates: Array) -> Array:
    amplitudes: Array = (1 + levels * growth_rates).clip(*_AMPLITUDE_RANGE)
    return amplitudes


def _sum_windows(values: Array) -> Array:
    sums: Array = values.reshape(len(values), -1).sum(1, np.float32, keepdims=True)
    return sums


def _fit_proportionality(cycles: Array, growth: Array) -> Array:
    """Return 1 if the detrended `cycles` grow with their relative level `growth`, 0 if they do not, or a fraction."""
    profile = compute_observed_mean(cycles)
    residuals = replace_missing(cycles - profile)
    growth = np.where(np.isnan(cycles), np.nan, growth)
    expected = replace_missing(growth - compute_observed_mean(growth)) * profile
    prior_weight = (
        _PRIOR_PROPORTIONALITY_WEIGHT * _sum_windows(residuals**2) / _sum_windows(~np.isnan(cycles)).clip(1) + 1e-9
    )
    numerator = _sum_windows(residuals * expected) + prior_weight * _PRIOR_PROPORTIONALITY
    proportionality: Array = (numerator / (_sum_windows(expected**2) + prior_weight)).clip(0, 1)
    return proportionality


def _fit_profile(cycles: Array, amplitudes: Array) -> tuple[Array, Array]:
    """Return the weighted mean of the detrended `cycles`, and the fraction of its variance that is not noise."""
    is_observed = ~np.isnan(cycles)
    cycles = replace_missing(cycles / amplitudes)
    weights = is_observed * amplitudes * _CYCLE_DECAY ** np.arange(cycles.shape[1], dtype=np.float32)[::-1, None]
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-30)
    profile = (weights * cycles).sum(1)

    phase_counts = np.maximum(_sum_windows(is_observed.any(1)), 1)
    degrees_of_freedom = np.maximum(_sum_windows(is_observed) - phase_counts, 0)
    residuals = is_observed * (cycles - profile[:, None])
    bounds = (_MAX_RESIDUAL_RATIO * _sum_windows(np.abs(residuals)) / (degrees_of_freedom + 1))[..., None]
    residuals = residuals.clip(-bounds, bounds)
    profile += (weights * residuals).sum(1)
    noise = _sum_windows(residuals**2) / np.maximum(degrees_of_freedom, 1) * _sum_windows(weights**2)
    signal_fraction = (1 - noise / (_sum_windows(profile**2) + 1e-12)).clip(0, 1)
    return profile, signal_fraction * np.minimum(degrees_of_freedom / 4, 1)
