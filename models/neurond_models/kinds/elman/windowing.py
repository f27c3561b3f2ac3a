"""The rows of an Elman network: a window of consecutive steps, whose target is the next step.

For a series with a season, a step is the change since 1 season earlier, so an output of 0 gives the seasonal naive
forecast. Each window is scaled by its own values. Neither applies if the version has a fixed scaling.
"""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.predictor import Predictor
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.series.backtest import forecast_seasonal_naive
from neurond_models.kinds.series.decomposition import (
    WindowScaling,
    fill_gaps,
    merge_targets,
    replace_missing,
    split_targets,
)
from neurond_models.kinds.series.intervals import Prediction
from neurond_models.kinds.series.state import SeriesConfig
from neurond_models.kinds.series.windowing import Windowing
from neurond_models.specs import Elman

_MAX_TARGET = 6  # in scaled units; the squared error of a larger one would dominate training


@dataclass(frozen=True, kw_only=True)
class ElmanConfig(SeriesConfig):
    spec_type = Elman

    differences: bool


@dataclass(frozen=True)
class ElmanWindowing(Windowing[ElmanConfig]):
    """There is 1 row for each origin, which has the values of all targets for one step after another."""

    @property
    def history_length(self) -> int:
        return self.config.window + self._lag

    @property
    def step_count(self) -> int:
        """The number of time steps that the network reads."""
        return self.config.window - 1 if self.config.differences else self.config.window

    @property
    def input_count(self) -> int:
        return self.step_count * self.target_count

    @property
    def cells_per_origin(self) -> int:
        return 4 * self.history_length * self.target_count

    def build_rows(
        self, panel: Panel, origins: Array, stop_positions: Array, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        windows = self._read_windows(panel, origins)
        inputs, scaling = self._scale_windows(windows)
        next_steps = self._restore_values(panel, origins, np.zeros((len(windows), 1)))
        next_steps = split_targets(panel.read_values(origins, 1) - next_steps)
        y_true = (replace_missing(next_steps, windows[:, -1:]) - scaling.centers) * scaling.multipliers
        if self.state.scales_windows:
            y_true = y_true.clip(-_MAX_TARGET, _MAX_TARGET)
        return inputs, replace_missing(y_true).reshape(len(origins), -1)

    def predict(
        self, predictor: Predictor, panel: Panel, origins: Array, horizon: int, future: Array | None
    ) -> Prediction:
        windows = self._read_windows(panel, origins)
        length = self.config.window
        minimums, maximums = self._compute_bounds(windows, horizon)
        sequence = np.pad(windows, ((0, 0), (0, horizon)))
        for step in range(horizon):
            inputs, scaling = self._scale_windows(sequence[:, step : step + length])
            outputs = predictor.predict(inputs)[0].reshape(-1, 1)
            if self.config.differences and not self.state.scales_windows:
                next_steps = scaling.centers + outputs.clip(minimums - maximums, maximums - minimums)
            else:
                next_steps = (scaling.centers + scaling.scales * outputs).clip(minimums, maximums)
            sequence[:, length + step] = next_steps[:, 0]
        values = self._restore_values(panel, origins, sequence[:, length:])
        changes = windows if self._lag else np.diff(windows)
        spreads = np.broadcast_to(
            merge_targets(np.abs(changes).mean(1, keepdims=True), self.target_count), values.shape
        )
        return Prediction(values, spreads, spreads)

    @property
    def _lag(self) -> int:
        """The season over which the steps are changes, or 0 if they are the values."""
        return self.config.season if self.state.scales_windows and self.config.seasons else 0

    def _read_windows(self, panel: Panel, origins: Array) -> Array:
        """Return the steps before `origins`, with 1 row for each origin and target."""
        history = split_targets(panel.read_values(origins - self.history_length, self.history_length))
        if self._lag:
            return fill_gaps(history[:, self._lag :] - history[:, : -self._lag])
        last_values = panel.read_last_values(origins).reshape(-1, 1)
        history[:, -1:] = last_values
        return np.where(np.isnan(last_values), np.nan, fill_gaps(history))

    def _restore_values(self, panel: Panel, origins: Array, steps: Array) -> Array:
        """Return the values for which `steps` after `origins` stand, shape (origin_count, horizon, target_count)."""
        if not self._lag:
            return merge_targets(steps, self.target_count)
        horizon = steps.shape[1]
        lag = min(self._lag, horizon)
        cycles = np.pad(steps, ((0, 0), (0, -horizon % lag))).reshape(len(steps), -1, lag)
        changes = merge_targets(cycles.cumsum(1).reshape(len(steps), -1)[:, :horizon], self.target_count)
        values: Array = forecast_seasonal_naive(panel, origins, horizon, self._lag) + changes
        return values

    def _scale_windows(self, windows: Array) -> tuple[Array, WindowScaling]:
        """Return the inputs of the network, and the scaling of its outputs."""
        differences = self.config.differences
        is_centered = differences or (self.state.scales_windows and not self._lag)
        centers = windows[:, -1:] if is_centered else np.zeros((len(windows), 1))
        scales = np.ones_like(centers)
        if self._lag:
            scales = np.abs(windows).mean(1, keepdims=True)
        elif self.state.scales_windows:
            scales = WindowScaling.fit(windows, centers).scales
        scaling = WindowScaling(centers, scales)
        inputs = replace_missing((np.diff(windows) if differences else windows - centers) * scaling.multipliers)
        return np.ascontiguousarray(merge_targets(inputs, self.target_count)).reshape(-1, self.input_count), scaling

    def _compute_bounds(self, windows: Array, horizon: int) -> tuple[Array, Array]:
        """Return bounds on each prediction, so that a long forecast cannot diverge."""
        minimums = windows.min(1, keepdims=True)
        maximums = windows.max(1, keepdims=True)
        if self._lag:
            return np.minimum(minimums, -maximums), np.maximum(maximums, -minimums)
        margins = maximums - minimums
        if self.state.scales_windows:
            margins *= 2 + 2 * horizon // self.config.window  # wide enough for a linear trend to continue
            return minimums - margins, maximums + margins
        lowest, highest = (np.resize(bound, (len(windows), 1)) for bound in self.encoder.scaling.get_expected_range())
        return np.minimum(minimums - margins, lowest), np.maximum(maximums + margins, highest)
