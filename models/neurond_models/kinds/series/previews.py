"""The forecasts that a report draws: for a few training series, from the end of their training rows."""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.features.rounding import MIN_DISCLOSED_ROW_COUNT
from neurond_models.features.series.frequency import convert_to_numbers
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.series.backtest import forecast_seasonal_naive
from neurond_models.kinds.series.intervals import REPORTED_INTERVAL, Prediction
from neurond_models.kinds.series.network import SeriesNetwork
from neurond_models.kinds.series.state import Preview

_MAX_PREVIEW_COUNT = 4
_HISTORY_LENGTH_RANGE = (60, 400)
_HISTORY_HORIZON_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class ForecastPlot:
    """A preview with its interval. `times` covers `history` and then `values`; the bounds may end earlier."""

    target_name: str
    key: str
    times: Array | None
    history: Array
    values: Array
    baseline: Array
    lower: Array
    upper: Array


def create_previews(network: SeriesNetwork, panel: Panel) -> tuple[Preview, ...]:
    """Return previews of the longest series. Their covariates are unknown, and so count as typical."""
    config = network.windowing.config
    timeline = panel.timeline
    history_length = int(np.clip(_HISTORY_HORIZON_COUNT * max(config.horizon, config.season), *_HISTORY_LENGTH_RANGE))
    horizon = max(config.horizon, history_length // _HISTORY_HORIZON_COUNT * network.is_recursive)
    series_indices = (-timeline.lengths).argsort(kind="stable")[:_MAX_PREVIEW_COUNT]
    origins = timeline.end_positions[series_indices]
    prediction = network.predict(panel, origins, horizon, None)
    baseline = forecast_seasonal_naive(panel, origins, horizon, config.season)
    future_times = timeline.extend_times(horizon, series_indices)

    previews = []
    for index, target_index in list(np.ndindex(len(origins), network.windowing.target_count))[:_MAX_PREVIEW_COUNT]:
        start, stop = timeline.offsets[series_indices[index] :][:2]
        rows = slice(max(start, stop - history_length), stop)
        times = []
        if timeline.times is not None and future_times is not None:
            times = convert_to_numbers(np.r_[timeline.times[rows], future_times[index]]).tolist()
        key_texts = timeline.keys.texts[series_indices[index]]
        previews.append(
            Preview(
                target_name=network.windowing.schema.target_names[target_index],
                key=", ".join(key_texts) if stop - start >= MIN_DISCLOSED_ROW_COUNT else "",
                times=times,
                history=panel.values[rows, target_index].tolist(),
                values=prediction.values[index, :, target_index].tolist(),
                lower_spreads=prediction.lower_spreads[index, : config.horizon, target_index].tolist(),
                upper_spreads=prediction.upper_spreads[index, : config.horizon, target_index].tolist(),
                baseline=baseline[index, :, target_index].tolist(),
            )
        )
    return tuple(previews)


def build_forecast_plots(network: SeriesNetwork) -> list[ForecastPlot]:
    previews = network.windowing.state.previews
    if not previews:  # a version of an earlier release has only the values from which to compute them
        previews = create_previews(network, network.read_panel(network.export_weights()["encoder.recent"], ()))
    return [_add_interval(network, preview) for preview in previews]


def _add_interval(network: SeriesNetwork, preview: Preview) -> ForecastPlot:
    state = network.windowing.state
    values = np.array(preview.values, float)
    lower = values[:0]
    upper = values[:0]
    if network.calibration:
        arrays = (values[: len(preview.lower_spreads)], preview.lower_spreads, preview.upper_spreads)
        prediction = Prediction(*(np.array(array, float).reshape(1, -1, 1) for array in arrays))
        lower, upper = (bound.ravel() for bound in network.calibration.compute_bounds(prediction, REPORTED_INTERVAL))
        target_index = network.windowing.schema.target_names.index(preview.target_name)
        if target_index in state.non_negative_targets and not network.windowing.config.allow_negative:
            lower = lower.clip(0)
    times = np.array(preview.times) if preview.times else None
    if times is not None and state.frequency and state.frequency.is_date:
        times = np.rint(1e6 * times).astype("datetime64[us]")
    return ForecastPlot(
        target_name=preview.target_name,
        key=preview.key,
        times=times,
        history=np.array(preview.history, float),
        values=values,
        baseline=np.array(preview.baseline, float),
        lower=lower,
        upper=upper,
    )
