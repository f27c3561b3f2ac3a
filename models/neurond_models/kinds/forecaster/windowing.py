"""The rows of a Forecaster: features of one window, followed by bases, which are curves over the horizon.

Each window gets a classical forecast, from exponential smoothing, its season and its covariates. The network predicts
the correction to it, mostly as coefficients of the bases. So it starts from a sound forecast, and needs little data.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.predictor import Predictor
from neurond_models.features.series.frequency import convert_to_numbers
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.forecaster.components import fit_covariate_effects
from neurond_models.kinds.forecaster.inputs import ClassicalForecast, count_inputs
from neurond_models.kinds.series.decomposition import (
    WindowScaling,
    compute_observed_mean,
    merge_targets,
    replace_missing,
    split_targets,
)
from neurond_models.kinds.series.intervals import Prediction
from neurond_models.kinds.series.state import SeriesConfig
from neurond_models.kinds.series.windowing import Windowing
from neurond_models.specs import Forecaster

_COVARIATE_STATISTIC_COUNT = 4
_LONG_CYCLE_COUNT = 4
_HARMONICS = np.array([1, 2])
# These fractions of the training windows resemble a history without the time column, and a new series.
_UNDATED_FRACTION = 0.1
_SHORTENED_FRACTION = 0.05
_MAX_INPUT = 30
_MIN_SPREAD = 0.02


@dataclass(frozen=True, kw_only=True)
class ForecasterConfig(SeriesConfig):
    spec_type = Forecaster

    covariates: tuple[str, ...] | None = None
    weight_decay: float

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return self.covariates or ()


@dataclass(frozen=True)
class _Rows:
    """A network's output y for `inputs` stands for the values `base_forecasts + units * y`."""

    inputs: Array
    base_forecasts: Array
    units: Array


@dataclass(frozen=True)
class _Windows:
    """Scaled values without the effects of the covariates.

    Attributes:
        history: Shape (window_count, history_length).
        long_cycles: The last steps of `history` and the horizon, 1 or more long seasons earlier, latest first. The
            shape is (window_count, cycle_count, step_count). None without a long season.
        future_effects: The effects of the covariates, shape (window_count, horizon).
        covariate_bases: Each covariate's future deviation from its mean, shape (window_count, count, horizon).
        covariate_statistics: Features that describe the covariates.
    """

    history: Array
    long_cycles: Array | None
    future_effects: Array
    covariate_bases: Array
    covariate_statistics: Array


@dataclass(frozen=True)
class ForecasterWindowing(Windowing[ForecasterConfig]):
    """There is 1 row for each origin and target."""

    @property
    def history_length(self) -> int:
        season = self.config.season
        return season * math.ceil(self.config.window / season)

    @property
    def feature_count(self) -> int:
        count, _ = count_inputs(self.history_length, self.config.seasons)
        calendar_count = 2 * len(_HARMONICS) * len(self.state.calendar_periods)
        return count + _COVARIATE_STATISTIC_COUNT * self._covariate_count + calendar_count

    @property
    def basis_count(self) -> int:
        _, count = count_inputs(self.history_length, self.config.seasons)
        return count + (1 + self._covariate_count if self._covariate_count else 0)

    @property
    def input_count(self) -> int:
        return self.feature_count + self.basis_count * self.config.horizon

    @property
    def cells_per_origin(self) -> int:
        return self.target_count * (self.input_count + self._step_offsets.size * (3 + self._covariate_count))

    def build_rows(
        self, panel: Panel, origins: Array, stop_positions: Array, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        horizon = self.config.horizon
        rows = self._encode_windows(panel, origins, None, rng)
        is_held_out = np.arange(horizon) >= (stop_positions - origins)[:, None]
        actual = split_targets(np.where(is_held_out[..., None], np.nan, panel.read_values(origins, horizon)))
        errors = actual - rows.base_forecasts
        y_true = errors / np.where(rows.units > 0, rows.units, np.nan)
        return rows.inputs, y_true.clip(-_MAX_INPUT, _MAX_INPUT).astype(np.float32)

    def predict(
        self, predictor: Predictor, panel: Panel, origins: Array, horizon: int, future: Array | None
    ) -> Prediction:
        rows = self._encode_windows(panel, origins, future, None)
        outputs, _ = predictor.predict(rows.inputs)
        corrections, lower_spreads, upper_spreads = np.hsplit(outputs, 3)
        arrays = (
            rows.base_forecasts + rows.units * corrections * self.state.correction_weight,
            rows.units * np.maximum(lower_spreads, _MIN_SPREAD),
            rows.units * np.maximum(upper_spreads, _MIN_SPREAD),
        )
        return Prediction(*(merge_targets(array[:, :horizon], self.target_count) for array in arrays))

    @property
    def _has_long_season(self) -> bool:
        return len(self.config.seasons) > 1

    @property
    def _covariate_count(self) -> int:
        return len(self.schema.expanded_features[0])

    @cached_property
    def _step_ranges(self) -> list[range]:
        """The steps to read, relative to an origin: the history and the horizon, and then each long cycle."""
        config = self.config
        ranges = [range(-self.history_length, config.horizon)]
        if self._has_long_season:
            long_season = config.seasons[1]
            lags = long_season * (math.ceil(config.horizon / long_season) + np.arange(_LONG_CYCLE_COUNT))
            ranges += [range(-config.season - lag, config.horizon - lag) for lag in lags.tolist()]
        return ranges

    @cached_property
    def _step_offsets(self) -> Array:
        return np.concatenate(self._step_ranges)

    def _encode_windows(
        self, panel: Panel, origins: Array, future: Array | None, rng: np.random.Generator | None
    ) -> _Rows:
        config = self.config
        length = self.history_length
        rows = np.hstack([panel.timeline.find_rows(origins + steps.start, len(steps)) for steps in self._step_ranges])
        if rng:
            kept_counts = np.rint(2 * (length / 2) ** rng.random((len(rows), 1)))
            rows[(self._step_offsets < -kept_counts) & (rng.random(kept_counts.shape) < _SHORTENED_FRACTION)] = -1
        values = split_targets(panel.values.take(rows, 0))
        scaling = WindowScaling.fit(values[:, :length], panel.read_last_values(origins).reshape(-1, 1))
        windows = self._remove_effects(scaling.apply(values), self._read_covariates(panel, rows, future))

        growth_rates = scaling.compute_growth_rates(values[:, :length])
        classical = ClassicalForecast(
            windows.history, windows.long_cycles, growth_rates, config.seasons, config.horizon
        )
        calendar = self._encode_calendar(panel, origins, rng).repeat(self.target_count, 0)
        blocks = [*classical.build_features(), windows.covariate_statistics, calendar, *classical.build_bases()]
        if self._covariate_count:
            blocks += [windows.future_effects / classical.units, windows.covariate_bases.reshape(len(values), -1) / 2]
        return _Rows(
            inputs=np.hstack(blocks, dtype=np.float32).clip(-_MAX_INPUT, _MAX_INPUT),
            base_forecasts=scaling.centers + scaling.scales * (classical.values + windows.future_effects),
            units=scaling.scales * classical.units,
        )

    def _read_covariates(self, panel: Panel, rows: Array, future: Array | None) -> Array:
        """Return the standardized covariates of `rows`, shape (window_count, step_count, covariate_count)."""
        covariates = panel.covariates.take(rows, 0)
        if future is not None:
            covariates[:, self.history_length : self.history_length + future.shape[1]] = future
        feature_indices, codes = self.schema.expanded_features
        feature_indices = np.flatnonzero(self.schema.is_covariate)[feature_indices]
        scaling = self.encoder.scaling
        standardized = (covariates - scaling.shift[feature_indices]) * scaling.multiplier[feature_indices]
        covariates = np.where(codes > 0, covariates, standardized).clip(-1e6, 1e6).astype(np.float32)
        return covariates.repeat(self.target_count, 0)

    def _remove_effects(self, values: Array, covariates: Array) -> _Windows:
        length = self.history_length
        horizon = slice(length, length + self.config.horizon)
        effects = np.zeros_like(values)
        statistics = values[:, :0]
        deviations = covariates
        if self._covariate_count:
            means = compute_observed_mean(covariates[:, :length])
            deviations = replace_missing(covariates - means)
            # Relative to its largest deviation in the history, so that a rare event has the same scale as a price.
            ranges = np.maximum(np.abs(deviations[:, :length]).max(1, keepdims=True), 0.1)
            coefficients = fit_covariate_effects(
                values[:, :length], deviations[:, :length] / ranges, self.config.season
            )
            coefficients /= ranges.swapaxes(1, 2)
            effects = (deviations @ coefficients)[..., 0]
            recent_deviations = deviations[:, length - self.config.season : length].mean(1)
            arrays = (coefficients[..., 0], means[:, 0], recent_deviations, deviations[:, length - 1])
            statistics = np.arcsinh(np.hstack(arrays))
        values = values - effects
        long_cycles = (
            values[:, horizon.stop :].reshape(len(values), _LONG_CYCLE_COUNT, -1) if self._has_long_season else None
        )
        return _Windows(
            values[:, :length], long_cycles, effects[:, horizon], deviations[:, horizon].swapaxes(1, 2), statistics
        )

    def _encode_calendar(self, panel: Panel, origins: Array, rng: np.random.Generator | None) -> Array:
        """Return the sine and the cosine of each origin's phase in each calendar cycle, or zeros without dates."""
        timeline = panel.timeline
        rates = (2 * np.pi * _HARMONICS / np.array(self.state.calendar_periods)[:, None]).ravel()
        if timeline.times is None:
            return np.zeros((len(origins), 2 * len(rates)))
        rows = timeline.positions.searchsorted(origins) - 1
        seconds = (
            convert_to_numbers(timeline.times[rows]) + (origins - timeline.positions[rows]) * timeline.frequency.step
        )
        angles = seconds[:, None] * rates
        features: Array = np.hstack([np.sin(angles), np.cos(angles)])
        if rng:
            features[rng.random(len(origins)) < _UNDATED_FRACTION] = 0
        return features
