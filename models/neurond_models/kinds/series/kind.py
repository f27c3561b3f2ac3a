"""The base of the kinds that forecast. Their rows are windows, and their metrics come from a rolling backtest."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec
import numpy as np

from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Columns
from neurond_models.encoding.dataset import DatasetOptions, EncodedDataset, EncodedRows
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.objective import ScaledMatrix
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError, InvalidSpecError
from neurond_models.features.labeled_data import validate_table
from neurond_models.features.series.covariates import SeriesSchema
from neurond_models.features.series.frequency import Frequency
from neurond_models.features.series.panel import Panel
from neurond_models.features.series.roles import assign_series_roles
from neurond_models.features.series.seasons import select_seasons
from neurond_models.features.splits import Fold
from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool
from neurond_models.kinds.base import DataProfile, FitResult, NetworkDefinition, ParentState, TrainingProblem
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.kinds.series.backtest import Backtest
from neurond_models.kinds.series.intervals import Calibration
from neurond_models.kinds.series.network import BacktestSettings, SeriesNetwork, split_evaluation_panel
from neurond_models.kinds.series.origins import count_history_rows, count_training_rows, list_origins, split_chunks
from neurond_models.kinds.series.previews import create_previews
from neurond_models.kinds.series.state import SeriesConfig, SeriesState
from neurond_models.kinds.series.windowing import Windowing
from neurond_models.results import Answer
from neurond_models.specs import SeriesSpec

_MAX_BACKTEST_ORIGINS = 8192
_MAX_VALIDATION_ORIGINS = 2048  # for the learning curve
_MAX_TRAINING_BACKTEST_ORIGINS = 512  # if nothing is held out


@dataclass(frozen=True, kw_only=True)
class SeriesDataset(EncodedDataset):
    """Its rows are windows, while its `encoder` describes the columns of the series.

    Attributes:
        panel: The training series, including any rows that are held out.
        backtest_panel: `panel`, or the series of `validation_data`.
        history_counts: The number of rows of each series of `backtest_panel` that the backtest does not forecast.
        window_definition: The regression from a window to its next values.
    """

    windowing: Windowing[SeriesConfig]
    panel: Panel
    backtest_panel: Panel
    history_counts: Array
    window_definition: NetworkDefinition[SeriesConfig]

    @property
    def has_validation_data(self) -> bool:
        return self.backtest_panel is not self.panel


class SeriesKind[S: SeriesSpec, C: SeriesConfig](LayeredKind[S, C]):
    """A subclass supplies its defaults, its `Windowing` and its network."""

    immutable_options: ClassVar[tuple[str, ...]] = (
        *("encoding", "hidden", "activation", "members"),
        *("horizon", "window", "seasons", "covariates", "differences"),
    )
    supports_replay = False
    # Whether the network predicts quantiles, which the backtest then only has to correct.
    has_quantiles: ClassVar[bool]

    @abstractmethod
    def create_windowing(self, config: C, state: SeriesState, encoder: FeatureEncoder) -> Windowing[C]: ...

    @abstractmethod
    def select_training_origins(
        self, windowing: Windowing[C], panel: Panel, row_counts: Array, rng: np.random.Generator
    ) -> Array:
        """Return the origins to train on among the first `row_counts` rows of each series."""

    @abstractmethod
    def define_windows(self, windowing: Windowing[C], tensors: Mapping[str, Array] | None) -> NetworkDefinition[C]:
        """Return the regression from a window to its next values. `tensors` are the version's or its parent's."""

    @abstractmethod
    def create_network(
        self, windowing: Windowing[C], ensemble: Ensemble, tensors: Mapping[str, Array]
    ) -> SeriesNetwork: ...

    def build_series_tensors(self, dataset: SeriesDataset) -> dict[str, Array]:
        """Return the tensors that `define_windows` and `create_network` need besides the weights."""
        return {}

    def build_state(self, config: C, panel: Panel, parent: SeriesState | None) -> SeriesState:
        targets = tuple(np.flatnonzero(panel.is_non_negative.all(0)).tolist())
        if parent is None:
            return SeriesState(panel.timeline.frequency, targets, scales_windows=config.encoding != "none")
        targets = tuple(index for index in targets if index in parent.non_negative_targets)
        return msgspec.structs.replace(parent, non_negative_targets=targets)

    def assign_column_roles(self, spec: S, roles: ColumnRoles, data: Array | Columns) -> ColumnRoles:
        return assign_series_roles(roles, data, spec.get_set_options().get("covariates", ()))

    def read_panel(self, spec: S, data: DataProfile) -> tuple[Panel, tuple[int, ...]]:
        """Return the series of a first training, and their seasons."""
        seasons = spec.seasons
        if seasons is not None and (len(seasons) > 2 or list(seasons) != sorted(set(seasons))):
            raise InvalidSpecError(f"seasons must be at most 2 numbers in increasing order, not {seasons}")
        _, panel = _read_panel(data, spec.encoding or "standard", spec.get_set_options().get("covariates", ()), None)
        return panel, select_seasons(panel) if seasons is None else seasons

    def resolve_update_spec(self, spec: S, data: DataProfile, parent: ParentState[C]) -> C:
        """Hold out the latest rows as the first training did, if the series are long enough for a backtest."""
        config = super().resolve_update_spec(spec, data, parent)
        if spec.validation is not None:
            return config
        frequency = SeriesState.from_tensors(parent.tensors).frequency
        _, panel = _read_panel(data, config.encoding, config.covariate_names, frequency)
        is_long = np.median(panel.timeline.lengths) >= config.window / 2 + 2 * config.horizon
        return replace(config, validation=parent.initial_config.validation if is_long else 0)

    def build_dataset(self, config: C, data: DataProfile, parent: ParentState[C] | None) -> SeriesDataset:
        parent_state = SeriesState.from_tensors(parent.tensors) if parent else None
        frequency = parent_state.frequency if parent_state else None
        row_dataset, panel = _read_panel(data, config.encoding, config.covariate_names, frequency)
        timeline = panel.timeline
        windowing = self.create_windowing(config, self.build_state(config, panel, parent_state), row_dataset.encoder)
        definition = self.define_windows(windowing, parent.tensors if parent else None)
        row_counts = count_training_rows(timeline, config.horizon, config.validation)
        if row_counts.max() < 2:
            raise InvalidDataError("no series has more than 1 value; include the recent history of each series")

        backtest_panel = panel
        history_counts = row_counts
        if row_dataset.has_validation_data:
            rows = validate_table(row_dataset.evaluation_data.source)
            try:
                validation_panel = Panel.from_data(rows, windowing.schema, data.columns, timeline.frequency)
            except InvalidDataError as error:
                raise error.add_prefix("validation_data: ") from None
            settings = BacktestSettings(horizon=config.horizon, window=config.window, season=config.season)
            backtest_panel, history_counts = split_evaluation_panel(validation_panel, panel, settings)

        rng = np.random.default_rng([config.seed, config.members])
        rows = self.select_training_origins(windowing, panel, row_counts, rng)
        stop_positions = timeline.positions[timeline.offsets[:-1] + row_counts - 1] + 1
        train_data = _encode_windows(definition, windowing, panel, rows, stop_positions, rng, data.resources)
        if row_dataset.train_data.row_weights is not None:
            row_weights = row_dataset.train_data.row_weights[timeline.row_indices[rows]]
            train_data = replace(train_data, row_weights=row_weights.repeat(len(train_data.source) // len(rows)))
        train_indices = np.arange(len(train_data.source), dtype=np.int32)

        evaluation_data = train_data
        validation_indices = train_indices[:0]
        evaluation_timeline = backtest_panel.timeline
        max_count = min(_MAX_VALIDATION_ORIGINS, 1 + 2**22 // windowing.cells_per_origin)
        rows = list_origins(evaluation_timeline, history_counts, evaluation_timeline.lengths, max_count)
        if len(rows):
            stop_positions = evaluation_timeline.end_positions
            evaluation_data = _encode_windows(
                definition, windowing, backtest_panel, rows, stop_positions, None, data.resources
            )
            validation_indices = np.arange(len(evaluation_data.source), dtype=np.int32)
        else:
            backtest_panel = panel
            history_counts = count_history_rows(timeline, config.horizon, config.window)
        return SeriesDataset(
            encoder=row_dataset.encoder,
            target=None,
            train_data=train_data,
            evaluation_data=evaluation_data,
            folds=[Fold(train_indices, validation_indices)] * config.members,
            evaluation_indices=validation_indices if len(rows) else train_indices[:1],
            windowing=windowing,
            panel=panel,
            backtest_panel=backtest_panel,
            history_counts=history_counts,
            window_definition=definition,
        )

    def fit(self, problem: TrainingProblem[C], resources: TrainingResources) -> FitResult:
        """Train and backtest. The evaluation answer has each origin's term of the MASE."""
        dataset = problem.dataset
        assert isinstance(dataset, SeriesDataset)
        windowing: Windowing[C] = dataset.windowing  # type: ignore[assignment]
        ensemble = self.build_ensemble(dataset.window_definition)  # type: ignore[arg-type]
        result = self.train_ensemble(ensemble, problem, resources)
        tensors = {**result.tensors, **self.build_series_tensors(dataset)}
        network = self.create_network(windowing, ensemble, tensors)
        max_count = _MAX_BACKTEST_ORIGINS if dataset.has_validation_rows else _MAX_TRAINING_BACKTEST_ORIGINS
        backtest = network.run_backtest(
            dataset.backtest_panel, dataset.history_counts, network.backtest_settings, max_count
        )
        if backtest is None:
            raise InvalidDataError("no series has a value to forecast; each needs at least 2 values")

        metrics, baseline = backtest.compute_metrics()
        if dataset.has_validation_rows:
            calibration = backtest.fit_calibration(has_quantiles=self.has_quantiles)
            metrics["coverage"] = backtest.cross_validate_coverage(has_quantiles=self.has_quantiles)
        else:
            # Errors on training values are too small to correct quantiles, but are better than no scale at all.
            indices = np.s_[:0] if self.has_quantiles else np.s_[:]
            inherited = Calibration.from_tensors(problem.parent.tensors) if problem.parent else None
            calibration = inherited or backtest.fit_calibration(has_quantiles=self.has_quantiles, indices=indices)
            metrics["coverage"] = backtest.compute_coverage(calibration)
        state = msgspec.structs.replace(windowing.state, previews=create_previews(network, dataset.panel))
        return replace(
            result,
            tensors=tensors | state.to_tensors(),
            calibration_tensors=calibration.to_tensors(),
            evaluation_answer=Answer(backtest.compute_mase_terms(backtest.prediction.values)),
            metrics=metrics,
            baseline_metrics=baseline,
            measured_on=_describe_backtest(dataset, backtest),
            notes=(*_describe_timeline(dataset.panel), *result.notes),
        )

    def load_network(self, definition: NetworkDefinition[C], tensors: Mapping[str, Array]) -> SeriesNetwork:
        state = SeriesState.from_tensors(tensors)
        # Only an Elman version of an earlier release has neither.
        if (state == SeriesState()) != (Calibration.from_tensors(tensors) is None):
            raise ValueError("the tensors 'series' and 'intervals' must both exist")
        windowing = self.create_windowing(definition.config, state, definition.encoder)
        ensemble = self.load_ensemble(self.define_windows(windowing, tensors), tensors)
        return self.create_network(windowing, ensemble, tensors)


def _read_panel(
    data: DataProfile, encoding: str, covariates: tuple[str, ...], frequency: Frequency | None
) -> tuple[EncodedDataset, Panel]:
    """Return the dataset with 1 row per time step, and its series. They depend on no option that a search varies."""
    if "panel" not in data.shared_results:
        dataset = data.encode(DatasetOptions(encoding="none" if encoding == "none" else "standard"))
        schema = SeriesSchema(dataset.encoder.schema, covariates)
        panel = Panel.from_data(validate_table(dataset.train_data.source), schema, data.columns, frequency)
        data.shared_results["panel"] = dataset, panel.trim_missing_ends()
    result: tuple[EncodedDataset, Panel] = data.shared_results["panel"]
    return result


def _encode_windows[C: SeriesConfig](
    definition: NetworkDefinition[C],
    windowing: Windowing[C],
    panel: Panel,
    rows: Array,
    stop_positions: Array,
    rng: np.random.Generator | None,
    resources: TrainingResources,
) -> EncodedRows:
    """Return the windows of the origins `rows`. `stop_positions` has the first held-out step of each series."""
    origins = panel.timeline.positions[rows]
    stop_positions = stop_positions[panel.timeline.find_series(rows)]
    chunks = split_chunks(len(origins), windowing.cells_per_origin)
    generators = rng.spawn(len(chunks)) if rng else [None] * len(chunks)

    def build_chunk(chunk: slice, generator: np.random.Generator | None) -> tuple[Array, Array]:
        return windowing.build_rows(panel, origins[chunk], stop_positions[chunk], generator)

    check_cancelled = resources.create_cancellation_check()
    matrices: list[Array] = []
    with AffinityThreadPool(resources.thread_count) as thread_pool:
        results = thread_pool.map(build_chunk, chunks, generators, buffersize=resources.thread_count + 1)
        for chunk, blocks in zip(chunks, results, strict=True):
            check_cancelled()
            rows_per_origin = len(blocks[0]) // len(origins[chunk])
            row_count = rows_per_origin * len(origins)
            matrices = matrices or [
                resources.allocate_array((row_count, block.shape[1]), block.dtype) for block in blocks
            ]
            for matrix, block in zip(matrices, blocks, strict=True):
                matrix[rows_per_origin * chunk.start : rows_per_origin * chunk.stop] = block
    inputs, y_true = matrices
    return EncodedRows(source=inputs, features=ScaledMatrix(inputs, definition.encoder.scaling), y_true=y_true)


def _describe_backtest(dataset: SeriesDataset, backtest: Backtest) -> str:
    count = f"{backtest.value_count:,}"
    rows = f"{count} training rows"
    if dataset.has_validation_data:
        rows = f"{count} rows of validation_data"
    elif dataset.has_validation_rows:
        rows = f"{count} held-out rows, the latest of each series"
    horizon = dataset.windowing.config.horizon
    steps = "1 step" if horizon == 1 else f"1 to {horizon:,} steps"
    return f"{rows}, in a rolling backtest from {len(backtest.rows):,} origins, {steps} ahead"


def _describe_timeline(panel: Panel) -> list[str]:
    timeline = panel.timeline
    notes = []
    if timeline.times is not None:
        notes.append(f"the rows were ordered by {timeline.time_name!r}, in steps of {timeline.frequency.describe()}")
    step_count = (timeline.end_positions - timeline.positions[timeline.offsets[:-1]]).sum()
    if missing_count := step_count - (~np.isnan(panel.values).any(1)).sum():
        notes.append(f"{missing_count:,} of {step_count:,} time steps have no row or a missing value, and were masked")
    return notes
