"""The Forecaster kind: a multilayer perceptron that predicts the median and 2 quantiles of every step at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from neurond_models import limits
from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedRows
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.bases import BasisExpansion
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.objective import Objective, ScaledMatrix
from neurond_models.engine.optimizers import Adam, OptimizerConfig
from neurond_models.engine.transforms import InputScaling
from neurond_models.errors import InvalidSpecError
from neurond_models.features.schema import Schema
from neurond_models.features.series.frequency import DAY_SECONDS, WEEK_SECONDS, YEAR_SECONDS
from neurond_models.features.series.panel import Panel
from neurond_models.features.target import Target
from neurond_models.kernels.ops.losses import TAIL_PROBABILITY, compute_pinball_loss
from neurond_models.kinds.base import DataProfile, NetworkDefinition
from neurond_models.kinds.forecaster.inputs import SPREAD_BASIS_COUNT
from neurond_models.kinds.forecaster.windowing import ForecasterConfig, ForecasterWindowing
from neurond_models.kinds.layered.batch_scaling import compute_batch_ratio, scale_learning_rate
from neurond_models.kinds.layered.defaults import build_dense_stack, build_glorot_dense
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import Head
from neurond_models.kinds.series.intervals import Calibration
from neurond_models.kinds.series.kind import SeriesKind
from neurond_models.kinds.series.network import SeriesNetwork
from neurond_models.kinds.series.origins import sample_origins
from neurond_models.kinds.series.state import SeriesState
from neurond_models.kinds.series.windowing import Windowing
from neurond_models.results import Answer
from neurond_models.specs import Forecaster

_MAX_WINDOW_COUNT = 2**16
_MAX_WINDOW_CELLS = 2**26
_MAX_SAMPLES_PER_ORIGIN = 24
# With fewer rows, a lower learning rate reduces overfitting.
_MIN_ROWS_FOR_HIGH_RATE = 5000
_HORIZON_WITHOUT_SEASON = 10
_CALENDAR_PERIODS = (DAY_SECONDS, WEEK_SECONDS, YEAR_SECONDS / 12, YEAR_SECONDS)
_MIN_CALENDAR_CYCLES = 2  # with fewer, a phase would only identify the training windows
# A network that has seen few values overfits them, so only part of its correction is used. The weight is interpolated
# by the logarithm of their number.
_CORRECTION_WEIGHTS = frozendict({500: 0.5, 15_000: 0.9, 100_000: 1})


@dataclass(frozen=True, kw_only=True)
class _WindowDefinition(NetworkDefinition[ForecasterConfig]):
    feature_count: int
    basis_count: int


@dataclass
class QuantileHead(Head):
    """The outputs are as `compute_pinball_loss` describes them. The target has 1 name for each step."""

    @property
    def output_count(self) -> int:
        return 3 * len(self.target.names)

    def build_objective(self, rows: EncodedRows) -> Objective:
        targets = ScaledMatrix(rows.get_y_true(), InputScaling.create_identity(len(self.target.names)))
        return Objective(compute_pinball_loss, targets, rows.row_weights)

    def decode_outputs(self, outputs: Array) -> Answer:
        return Answer(outputs)

    def compute_row_errors(self, y_true: Array, outputs: Array) -> Array:
        medians, lower_spreads, upper_spreads = np.hsplit(outputs, 3)
        errors = y_true - medians
        excesses = np.hstack([errors, -errors - lower_spreads, errors - upper_spreads])
        probabilities = np.repeat([0.5, 1 - TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], errors.shape[1])
        losses: Array = np.nansum(excesses * (probabilities - (excesses < 0)), 1) / outputs.shape[1]
        return losses


class ForecasterKind(SeriesKind[Forecaster, ForecasterConfig]):
    config_type = ForecasterConfig
    has_quantiles = True

    def resolve_spec(self, spec: Forecaster, data: DataProfile) -> ForecasterConfig:
        if spec.encoding not in (None, "standard"):
            raise InvalidSpecError(f'encoding must be "standard" for the kind forecaster, not {spec.encoding!r}')
        panel, seasons = self.read_panel(spec, data)
        timeline = panel.timeline
        max_length = int((timeline.end_positions - timeline.positions[timeline.offsets[:-1]]).max())
        horizon = spec.horizon or max(1, min(seasons[0] if seasons else _HORIZON_WITHOUT_SEASON, max_length // 4))
        defaults = ForecasterConfig(
            horizon=horizon,
            seasons=seasons,
            window=_select_window(horizon, seasons[0] if seasons else 1, max_length),
            hidden=(64, 64),
            activation="relu",
            members=4,
            learning_rate=0.003 if data.row_count >= _MIN_ROWS_FOR_HIGH_RATE else 0.001,
            weight_decay=1,
            batch_size=128,
            epochs=3,
        )
        batch_ratio = compute_batch_ratio(defaults, spec, _MAX_WINDOW_COUNT)
        return scale_learning_rate(defaults, batch_ratio, self.build_optimizer(defaults)).apply_options(spec)

    def create_windowing(
        self, config: ForecasterConfig, state: SeriesState, encoder: FeatureEncoder
    ) -> ForecasterWindowing:
        return ForecasterWindowing(config, state, encoder)

    def build_state(self, config: ForecasterConfig, panel: Panel, parent: SeriesState | None) -> SeriesState:
        state = super().build_state(config, panel, parent)
        if parent:
            return state
        value_count = 1 + np.count_nonzero(~np.isnan(panel.values))
        weight = np.interp(math.log(value_count), np.log(list(_CORRECTION_WEIGHTS)), list(_CORRECTION_WEIGHTS.values()))
        return msgspec.structs.replace(
            state, calendar_periods=_select_calendar_periods(panel), correction_weight=float(weight)
        )

    def select_training_origins(
        self, windowing: Windowing[ForecasterConfig], panel: Panel, row_counts: Array, rng: np.random.Generator
    ) -> Array:
        config = windowing.config
        origin_count = int((row_counts - 1).sum())
        max_count = min(_MAX_WINDOW_COUNT // windowing.target_count, _MAX_WINDOW_CELLS // windowing.cells_per_origin)
        count = max(1, min(max_count, _MAX_SAMPLES_PER_ORIGIN * origin_count))
        return sample_origins(panel.timeline, row_counts, config.window + config.horizon, count, rng)

    def define_windows(
        self, windowing: Windowing[ForecasterConfig], tensors: Mapping[str, Array] | None
    ) -> NetworkDefinition[ForecasterConfig]:
        assert isinstance(windowing, ForecasterWindowing)
        input_count = windowing.input_count
        limits.check_limit(input_count, limits.MAX_COLUMNS, "inputs for the horizon and the covariates")
        limits.check_limit(windowing.cells_per_origin, _MAX_WINDOW_CELLS, "values in the windows of all targets")
        return _WindowDefinition(
            config=windowing.config,
            encoder=FeatureEncoder(
                Schema.from_array_shape((input_count,)), InputScaling.create_identity(input_count), None
            ),
            target=Target(tuple(f"step{step}" for step in range(windowing.config.horizon))),
            feature_count=windowing.feature_count,
            basis_count=windowing.basis_count,
        )

    def create_network(
        self, windowing: Windowing[ForecasterConfig], ensemble: Ensemble, tensors: Mapping[str, Array]
    ) -> SeriesNetwork:
        return SeriesNetwork(windowing, ensemble, Calibration.from_tensors(tensors))

    def build_head(self, definition: NetworkDefinition[ForecasterConfig]) -> Head:
        return QuantileHead(definition.get_target())

    def build_layers(self, definition: NetworkDefinition[ForecasterConfig], output_count: int) -> list[AnyLayer]:
        assert isinstance(definition, _WindowDefinition)
        config = definition.config
        basis_counts = (definition.basis_count, SPREAD_BASIS_COUNT, SPREAD_BASIS_COUNT)
        # Training starts from the classical forecast, with spreads of 1 unit.
        initial_bias = np.repeat([0, 1, 0], [config.horizon, 2 * config.horizon, sum(basis_counts)])

        def build_dense(index: int, input_count: int, unit_count: int) -> Dense:
            if index < len(config.hidden):
                return build_glorot_dense(index, input_count, unit_count)
            return Dense(f"layer{index}", input_count, unit_count, initial_bound=0, initial_bias=initial_bias)

        sizes = (definition.feature_count, *config.hidden, len(initial_bias))
        layers = build_dense_stack(sizes, Activation(config.activation), build_dense)
        return [BasisExpansion(layers, definition.feature_count, config.horizon, basis_counts)]

    def build_optimizer(self, config: ForecasterConfig) -> OptimizerConfig:
        return Adam(
            learning_rate=config.learning_rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=config.weight_decay,
            schedule="cosine",
        )


def _select_calendar_periods(panel: Panel) -> tuple[float, ...]:
    timeline = panel.timeline
    if timeline.times is None or not timeline.frequency.is_date:
        return ()
    max_period = np.ptp(timeline.times) / np.timedelta64(1, "s") / _MIN_CALENDAR_CYCLES
    return tuple(period for period in _CALENDAR_PERIODS if 2 * timeline.frequency.step <= period <= max_period)


def _select_window(horizon: int, season: int, max_length: int) -> int:
    """Return whole seasons that cover 3 horizons and enough cycles to average, but not far more than any series."""
    cycle_count = 7 if season <= 48 else 4
    length = min(max(3 * horizon, cycle_count * season, 48), max_length, 9_000)
    return max(2, season * math.ceil(length / season))
