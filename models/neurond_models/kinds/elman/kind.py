"""Elman's recurrent network (1990), which reads a window of a time series and predicts the next value.

Backpropagation through time is truncated at the start of the window.
"""

from collections.abc import Mapping

import numpy as np

from neurond_models import limits
from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.recurrent import Recurrent
from neurond_models.engine.optimizers import Adam, OptimizerConfig
from neurond_models.engine.transforms import InputScaling
from neurond_models.errors import InvalidSpecError
from neurond_models.features.schema import Schema
from neurond_models.features.series.panel import Panel
from neurond_models.features.target import Target
from neurond_models.kinds.base import DataProfile, NetworkDefinition
from neurond_models.kinds.config import reject_embedding
from neurond_models.kinds.elman.network import ElmanNetwork
from neurond_models.kinds.elman.windowing import ElmanConfig, ElmanWindowing
from neurond_models.kinds.layered.batch_scaling import (
    compute_batch_ratio,
    get_reference_batch_size,
    scale_learning_rate,
)
from neurond_models.kinds.layered.defaults import compute_epoch_count
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import Head, RegressionHead
from neurond_models.kinds.series.intervals import Calibration
from neurond_models.kinds.series.kind import SeriesDataset, SeriesKind
from neurond_models.kinds.series.origins import list_origins
from neurond_models.kinds.series.state import SeriesState
from neurond_models.kinds.series.windowing import Windowing
from neurond_models.specs import Elman
from neurond_models.version_file import get_checked_tensor

_EXTRA_RECENT_VALUES = 200  # stored in addition to the history that a forecast reads
_MIN_DEFAULT_WINDOW = 13  # holds a year of monthly differences
_MAX_DEFAULT_WINDOW = 32
_MAX_WINDOW_COUNT = 2**17
_MAX_WINDOW_CELLS = 2**26


class ElmanKind(SeriesKind[Elman, ElmanConfig]):
    config_type = ElmanConfig
    has_quantiles = False

    def resolve_spec(self, spec: Elman, data: DataProfile) -> ElmanConfig:
        reject_embedding(spec)
        if spec.hidden is not None and len(spec.hidden) != 1:
            raise InvalidSpecError(f"hidden must be one number for the kind elman, not {spec.hidden}")
        panel, seasons = self.read_panel(spec, data)
        preferred_window = min(_MAX_DEFAULT_WINDOW, max(_MIN_DEFAULT_WINDOW, data.row_count // 16))
        row_count = min(data.row_count, _MAX_WINDOW_COUNT)
        batch_size = get_reference_batch_size(spec, 32 if row_count < 10_000 else 128)
        defaults = ElmanConfig(
            seasons=seasons,
            window=max(2, min(preferred_window, int(np.median(panel.timeline.lengths)) // 2)),
            differences=False,
            hidden=(32,),
            activation="relu",  # unlike tanh, it extrapolates to amplitudes that are larger than those in training
            members=8 if row_count < 1000 else 4,
            learning_rate=0.005,
            batch_size=batch_size,
            epochs=compute_epoch_count(2000 * min(row_count / 1000, 1) ** 0.25, row_count, batch_size),
        )
        batch_ratio = compute_batch_ratio(defaults, spec, row_count)
        return scale_learning_rate(defaults, batch_ratio, self.build_optimizer(defaults)).apply_options(spec)

    def create_windowing(self, config: ElmanConfig, state: SeriesState, encoder: FeatureEncoder) -> ElmanWindowing:
        return ElmanWindowing(config, state, encoder)

    def select_training_origins(
        self, windowing: Windowing[ElmanConfig], panel: Panel, row_counts: Array, rng: np.random.Generator
    ) -> Array:
        """Return the origins that follow a whole window or, in a shorter series, half of its rows."""
        starts = np.minimum(windowing.config.window, (row_counts + 1) // 2)
        max_count = min(_MAX_WINDOW_COUNT, 1 + _MAX_WINDOW_CELLS // windowing.cells_per_origin)
        rows = list_origins(panel.timeline, starts, row_counts, max_count)
        has_value = ~np.isnan(panel.values[rows]).all(1)
        return rows[has_value] if has_value.any() else rows

    def define_windows(
        self, windowing: Windowing[ElmanConfig], tensors: Mapping[str, Array] | None
    ) -> NetworkDefinition[ElmanConfig]:
        input_count = windowing.input_count
        limits.check_limit(input_count, limits.MAX_COLUMNS, "values in a window")
        # The tensor is the identity, except in a version of an earlier release and in its updates.
        means = np.zeros(windowing.target_count)
        scales = np.ones(windowing.target_count)
        if tensors:
            means, scales = get_checked_tensor(tensors, "scaling", (2, windowing.target_count), np.float64)
        scaling = InputScaling.from_statistics(np.resize(means, input_count), np.resize(scales, input_count))
        return NetworkDefinition(
            config=windowing.config,
            encoder=FeatureEncoder(Schema.from_array_shape((input_count,)), scaling, None),
            target=Target(
                tuple(windowing.schema.target_names), means=tuple(means.tolist()), scales=tuple(scales.tolist())
            ),
        )

    def build_series_tensors(self, dataset: SeriesDataset) -> dict[str, Array]:
        target = dataset.window_definition.get_target()
        count = dataset.windowing.history_length + _EXTRA_RECENT_VALUES
        (recent_values,) = dataset.panel.read_values(dataset.panel.timeline.end_positions[-1:] - count, count)
        return {"scaling": np.array([target.means, target.scales]), "recent": recent_values}

    def create_network(
        self, windowing: Windowing[ElmanConfig], ensemble: Ensemble, tensors: Mapping[str, Array]
    ) -> ElmanNetwork:
        assert isinstance(windowing, ElmanWindowing)
        recent_shape = (windowing.history_length + _EXTRA_RECENT_VALUES, windowing.target_count)
        recent_values = get_checked_tensor(tensors, "recent", recent_shape, np.float64)
        return ElmanNetwork(windowing, ensemble, Calibration.from_tensors(tensors), recent_values)

    def build_head(self, definition: NetworkDefinition[ElmanConfig]) -> Head:
        return RegressionHead(definition.get_target())

    def build_layers(self, definition: NetworkDefinition[ElmanConfig], output_count: int) -> list[AnyLayer]:
        config = definition.config
        (hidden_size,) = config.hidden
        step_count = definition.encoder.feature_count // output_count
        return [
            Recurrent("layer0", step_count, output_count, hidden_size, config.activation),
            Dense("layer1", hidden_size, output_count, initial_bound=0),
        ]

    def build_optimizer(self, config: ElmanConfig) -> OptimizerConfig:
        return Adam(
            learning_rate=config.learning_rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=0.3,
            schedule="warmup",
            average_weights=True,
        )

    def get_max_worse_checkpoints(self, config: ElmanConfig) -> int:
        return 3
