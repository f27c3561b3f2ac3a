"""A trained network that forecasts: reads a history, and adds times, intervals and a baseline to its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar

import numpy as np

from neurond_models import limits
from neurond_models.cell_issues import CellIssues, format_warnings
from neurond_models.data import Array, Data, densify
from neurond_models.errors import FailedPreconditionError, InvalidArgumentError, InvalidDataError
from neurond_models.features.labeled_data import read_version_rows
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.weight_export import export_weights
from neurond_models.kinds.network import SupportsUnlabeledEvaluation
from neurond_models.kinds.series.backtest import Backtest, forecast_seasonal_naive
from neurond_models.kinds.series.intervals import Calibration, Prediction
from neurond_models.kinds.series.origins import count_history_rows, list_backtest_origins, split_chunks
from neurond_models.kinds.series.windowing import AnyWindowing
from neurond_models.results import ColumnInfo, Evaluation, Forecast
from neurond_models.thresholds import validate_interval

MAX_EVALUATED_VALUES = 2**21
_MAX_EVALUATED_ORIGINS = 2**17


@dataclass(frozen=True, kw_only=True)
class BacktestSettings:
    """What determines the values that an evaluation forecasts, and the scale of their errors."""

    horizon: int
    window: int
    season: int


class SeriesNetwork(SupportsUnlabeledEvaluation):
    """`columns` are those of the version. `calibration` is None if the version has no intervals."""

    # Whether the network can read its own predictions, and so continue beyond the horizon of training.
    is_recursive: ClassVar[bool] = False

    def __init__(self, windowing: AnyWindowing, ensemble: Ensemble, calibration: Calibration | None) -> None:
        self.windowing = windowing
        self.calibration = calibration
        self._ensemble = ensemble
        self._predictor = ensemble.build_predictor(ensemble.encoder.scaling, ensemble.members)
        self.predictors = [self._predictor]

    @property
    def backtest_settings(self) -> BacktestSettings:
        config = self.windowing.config
        return BacktestSettings(horizon=config.horizon, window=config.window, season=config.season)

    @property
    def max_horizon(self) -> int:
        return limits.MAX_HORIZON if self.is_recursive else self.windowing.config.horizon

    def forecast(
        self,
        history: Data,
        columns: Sequence[ColumnInfo],
        horizon: int | None,
        future: Data | None,
        interval: float | None,
    ) -> Forecast:
        """Return the next `horizon` values of each series in `history`."""
        windowing = self.windowing
        schema = windowing.schema
        horizon = windowing.config.horizon if horizon is None else horizon
        self._check_arguments(horizon, future, interval)
        panel = self.read_panel(history, columns)
        timeline = panel.timeline
        value_count = len(timeline.lengths) * horizon * max(windowing.target_count, panel.covariates.shape[1] // 4)
        limits.check_limit(value_count, limits.MAX_FORECAST_VALUES, "values in the forecast")
        covariates = None
        if schema.covariate_names:
            may_be_missing = windowing.encoder.scaling.may_be_missing
            covariates = schema.read_future(future, timeline, columns, horizon, may_be_missing)

        origins = timeline.end_positions
        prediction = self.predict(panel, origins, horizon, covariates)
        group_axis = timeline.lengths.shape if timeline.keys.values else ()
        shape = (*group_axis, horizon, *((windowing.target_count,) if windowing.target_count > 1 else ()))
        lower = None
        upper = None
        if self.calibration and interval is not None:
            lower, upper = self.calibration.compute_bounds(_replace_zero_spreads(prediction, panel), interval)
            lower = np.maximum(lower, self.get_minimums(panel)[:, None]).reshape(shape)
            upper = upper.reshape(shape)
        times = timeline.extend_times(horizon)
        key_texts = timeline.keys.texts
        cell_issues = self._find_cell_issues(history)
        return Forecast(
            values=prediction.values.reshape(shape),
            baseline=forecast_seasonal_naive(panel, origins, horizon, windowing.config.season).reshape(shape),
            columns=tuple(schema.target_names),
            lower=lower,
            upper=upper,
            groups=(key_texts[:, 0] if key_texts.shape[1] == 1 else key_texts) if group_axis else None,
            group_columns=tuple(timeline.keys.values),
            keys=dict(timeline.keys.values),
            times=None if times is None else times.reshape(*group_axis, horizon),
            time_column=timeline.time_name,
            warnings=_describe_empty_series(panel, schema.target_names) + format_warnings(cell_issues),
            cell_issues=cell_issues,
        )

    def evaluate(self, data: Data, columns: Sequence[ColumnInfo]) -> Evaluation:
        return self.evaluate_with_settings(data, columns, self.backtest_settings)

    def evaluate_with_settings(
        self, data: Data, columns: Sequence[ColumnInfo], settings: BacktestSettings, earlier_data: Data | None = None
    ) -> Evaluation:
        """Return the metrics of a backtest on `data`. The rows of `earlier_data` that precede it serve as history."""
        earlier = None if earlier_data is None else self.read_panel(earlier_data, columns)
        panel, history_counts = split_evaluation_panel(self.read_panel(data, columns), earlier, settings)
        backtest = self.run_backtest(panel, history_counts, settings, _MAX_EVALUATED_ORIGINS)
        if backtest is None:
            raise InvalidDataError("no series has a value to forecast; each needs at least 2 values")
        metrics, baseline = backtest.compute_metrics()
        if self.calibration:
            metrics["coverage"] = backtest.compute_coverage(self.calibration)
        return Evaluation(rows=backtest.value_count, metrics=metrics, baseline=baseline)

    def run_backtest(
        self, panel: Panel, history_counts: Array, settings: BacktestSettings, max_origin_count: int
    ) -> Backtest | None:
        """Return forecasts of the rows after the first `history_counts` of each series, or None if there are none."""
        values_per_origin = settings.horizon * self.windowing.target_count
        max_origin_count = min(max_origin_count, 1 + MAX_EVALUATED_VALUES // values_per_origin)
        rows = list_backtest_origins(panel.timeline, history_counts, settings.horizon, max_origin_count)
        prediction = self.predict(panel, panel.timeline.positions[rows], settings.horizon, None)
        backtest = Backtest(panel, history_counts, rows, settings.season, prediction)
        return backtest if backtest.value_count else None

    def export_weights(self) -> dict[str, Array]:
        # The encoder of the windows has only unused fill values.
        weights = export_weights(self._ensemble)
        return {name: values for name, values in weights.items() if not name.startswith("encoder.")}

    def read_panel(self, data: Data, columns: Sequence[ColumnInfo]) -> Panel:
        windowing = self.windowing
        rows = read_version_rows(windowing.encoder.schema, None, densify(data), None)
        return Panel.from_data(rows, windowing.schema, columns, windowing.state.frequency)

    def predict(self, panel: Panel, origins: Array, horizon: int, future: Array | None) -> Prediction:
        """Return `Windowing.predict` for any number of origins, and no value below `get_minimums`."""
        windowing = self.windowing
        prediction = Prediction(*np.empty((3, len(origins), horizon, windowing.target_count)))
        for chunk in split_chunks(len(origins), windowing.cells_per_origin):
            chunk_future = None if future is None else future[chunk]
            chunk_prediction = windowing.predict(self._predictor, panel, origins[chunk], horizon, chunk_future)
            for field in fields(Prediction):
                getattr(prediction, field.name)[chunk] = getattr(chunk_prediction, field.name)
        series_indices = panel.timeline.find_series(panel.timeline.positions.searchsorted(origins) - 1)
        return replace(prediction, values=np.maximum(prediction.values, self.get_minimums(panel)[series_indices, None]))

    def get_minimums(self, panel: Panel) -> Array:
        """Return 0 for each series and target that was never negative, and otherwise -inf."""
        is_bounded = np.isin(np.arange(self.windowing.target_count), self.windowing.state.non_negative_targets)
        return np.where(is_bounded & panel.is_non_negative & (not self.windowing.config.allow_negative), 0, -np.inf)

    def _find_cell_issues(self, history: Data) -> CellIssues | None:
        return None

    def _check_arguments(self, horizon: int, future: Data | None, interval: float | None) -> None:
        trained_horizon = self.windowing.config.horizon
        if not 1 <= horizon <= limits.MAX_HORIZON:
            raise InvalidArgumentError(f"horizon must be from 1 to {limits.MAX_HORIZON:,}, not {horizon}")
        if future is not None and not self.windowing.schema.covariate_names:
            raise InvalidArgumentError("`future` must not be set, because the model was trained without `covariates`")
        if interval is not None:
            validate_interval(interval)
            if self.calibration is None:
                raise FailedPreconditionError("`interval` requires a version of this release; retrain the model")
        if horizon > trained_horizon and not (self.is_recursive and interval is None):
            condition = " with `interval`" if self.is_recursive else ""
            raise InvalidArgumentError(
                f"horizon must be at most the model's horizon, {trained_horizon:,}{condition}, not {horizon:,}; "
                f"train a model with horizon={horizon}"
            )


def split_evaluation_panel(panel: Panel, earlier: Panel | None, settings: BacktestSettings) -> tuple[Panel, Array]:
    """Return `panel` after any `earlier` rows, and the number of rows of each series that serve only as history."""
    panel = panel.trim_missing_ends()
    history_counts = count_history_rows(panel.timeline, settings.horizon, settings.window)
    if earlier is None:
        return panel, history_counts
    panel, added_counts = panel.prepend_history(earlier)
    return panel, np.where(added_counts > 0, added_counts, history_counts)


def _replace_zero_spreads(prediction: Prediction, panel: Panel) -> Prediction:
    """Return the forecast of each series of `panel`, with positive spreads even if its window has no variation.

    After n values without a change, the next differs with a probability of about 1 / (n + 1). The size of that change
    is taken to be the series' largest absolute value, or 1 if it has only zeros.
    """
    if prediction.lower_spreads.all():
        return prediction
    starts = panel.timeline.offsets[:-1]
    magnitudes = np.fmax.reduceat(np.abs(panel.values), starts)
    value_counts = np.add.reduceat(~np.isnan(panel.values), starts, dtype=np.int64)
    fallbacks = (np.where(magnitudes > 0, magnitudes, 1) / (value_counts + 1))[:, None]
    spreads = (prediction.lower_spreads, prediction.upper_spreads)
    return Prediction(prediction.values, *(np.where(array == 0, fallbacks, array) for array in spreads))


def _describe_empty_series(panel: Panel, target_names: Sequence[str]) -> tuple[str, ...]:
    empty_indices = np.argwhere(np.isnan(panel.read_last_values(panel.timeline.end_positions)))
    if not len(empty_indices):
        return ()
    series_index, target_index = empty_indices[0].tolist()
    others = f", as is that of {len(empty_indices) - 1:,} more" if len(empty_indices) > 1 else ""
    subject = panel.timeline.keys.describe(series_index)
    return (f"{subject} has no value of {target_names[target_index]!r}, so its forecast is NaN{others}",)
