"""Selects the seasons of a panel: from the calendar if it has dates, and otherwise from its autocorrelation."""

import math

import numpy as np

from neurond_models.data import Array
from neurond_models.features.series.frequency import DAY_SECONDS
from neurond_models.features.series.panel import Panel

_MAX_SHORT_SEASON = 288  # a day of 5-minute steps
_MAX_LONG_SEASON = 10_080  # a week of 1-minute steps
_DAILY_SEASONS = (24, 48, 96, 144, 288)
# Weak evidence suffices for the seasons that a calendar produces. Any other must be nearly exact.
_CALENDAR_SEASONS = (4, 5, 7, 12, 52, *_DAILY_SEASONS)
_MIN_CALENDAR_CORRELATION = 0.1
_MIN_OTHER_CORRELATION = 0.7
_MAX_SAMPLED_SERIES = 256
_MAX_SAMPLED_STEPS = 4096


def select_seasons(panel: Panel) -> tuple[int, ...]:
    """Return the time steps in the main season and in a longer one, or fewer numbers if there are fewer seasons."""
    timeline = panel.timeline
    spans = timeline.end_positions - timeline.positions[timeline.offsets[:-1]]
    seasons = timeline.frequency.calendar_seasons if timeline.times is not None else ()
    if timeline.frequency.step < DAY_SECONDS:
        # Hours and minutes rarely have a pattern of their own, so they count only if a day has too many steps.
        seasons = seasons[max(0, sum(season <= _MAX_SHORT_SEASON for season in seasons[:-2]) - 1) :]
    if not seasons or seasons[0] > _MAX_SHORT_SEASON:
        seasons = _detect_seasons(panel, min(int(spans.max()), _MAX_SAMPLED_STEPS))
    return seasons[:1] + tuple(season for season in seasons[1:2] if season < min(spans.max(), _MAX_LONG_SEASON + 1))


def _detect_seasons(panel: Panel, step_count: int) -> tuple[int, ...]:
    ends = panel.timeline.end_positions
    ends = ends[:: math.ceil(len(ends) / _MAX_SAMPLED_SERIES)]
    values = panel.read_values(ends - step_count, step_count)[..., :_MAX_SAMPLED_SERIES].swapaxes(1, 2)
    values = values.reshape(-1, step_count)
    max_lag = min(step_count // 2, _MAX_SHORT_SEASON)
    # Differences remove any trend. A smooth season under much noise shows only in the values themselves.
    for series in (np.diff(values), values):
        correlations, standard_error = _compute_autocorrelations(series)
        peaks = [lag for lag in range(2, max_lag + 1) if _is_peak(correlations, lag, standard_error)]
        if peaks:
            best = max(peaks, key=lambda lag: correlations[lag])
            season = next(lag for lag in peaks if best % lag == 0 and correlations[lag] > correlations[best] / 2)
            if season in _DAILY_SEASONS:
                return season, 7 * season
            return (season, best) if correlations[best] > correlations[season] + 0.1 else (season,)
    return ()


def _compute_autocorrelations(series: Array) -> tuple[Array, float]:
    """Return the mean autocorrelation of the rows for each lag, and its standard error for white noise."""
    is_observed = ~np.isnan(series)
    counts = is_observed.sum(1, keepdims=True)
    centered = np.where(is_observed, series - np.nansum(series, 1, keepdims=True) / np.maximum(counts, 1), 0)
    norms = np.linalg.norm(centered, axis=1, keepdims=True)
    size = 2 * series.shape[1] + 2
    spectra = np.abs(np.fft.rfft(centered / np.where(norms > 0, norms, 1), size)) ** 2
    weights = np.where(norms > 0, counts, 0)
    total_weight = max(1, int(weights.sum()))
    return np.fft.irfft((spectra * weights).sum(0) / total_weight, size), 1 / math.sqrt(total_weight)


def _is_peak(correlations: Array, lag: int, standard_error: float) -> bool:
    radius = max(1, lag // 4)
    neighborhood_maximum = correlations[lag - radius : lag + radius + 1].max()
    prominence = min(correlations[lag], correlations[lag] - correlations[lag // 2])
    if lag not in _CALENDAR_SEASONS:
        return bool(prominence > _MIN_OTHER_CORRELATION and correlations[lag] == neighborhood_maximum)
    is_significant = prominence > max(_MIN_CALENDAR_CORRELATION, 3.5 * standard_error)
    # Noise can shift the flat peak of a long season by a few steps.
    tolerance = 2 * standard_error * (1 - neighborhood_maximum)
    return bool(is_significant and correlations[lag] >= neighborhood_maximum - tolerance)
