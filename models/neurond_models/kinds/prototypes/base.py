"""The base of the clustering kinds: each unit moves to the centroid of the rows for which it is the nearest.

Early in a run the units move several times per epoch, and in the last epochs once. An update adds its rows to the
totals of earlier runs, so that all rows have the same weight.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from neurond_models.cell_issues import format_warnings
from neurond_models.data import Array, Data
from neurond_models.encoding.dataset import EncodedRows
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.layers.prototypes import NearestPrototype, NearestUnits, create_prototypes
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, SolverConfig, check_network_size
from neurond_models.engine.solvers.centroid import (
    CentroidSolver,
    CentroidUpdateConfig,
    Neighborhood,
    create_distance_objective,
)
from neurond_models.engine.solvers.training_loop import StoppingConfig, TrainingLoop
from neurond_models.engine.transforms import OutputTransform
from neurond_models.kinds.base import DataProfile, FitResult, Kind, NetworkDefinition, ParentState, TrainingProblem
from neurond_models.kinds.config import IterativeConfig
from neurond_models.kinds.network import Network, SupportsPredict, SupportsUnlabeledEvaluation
from neurond_models.kinds.prototypes.initialization import import_prototypes
from neurond_models.results import Answer, ColumnInfo, Evaluation
from neurond_models.specs import IterativeSpec
from neurond_models.version_file import get_checked_tensor

_BATCH_SIZE = 256
_DEFAULT_MOVE_COUNT = 60  # per run
_MIN_EPOCHS = 4
_UPDATE_EPOCHS = 4


@dataclass(frozen=True, kw_only=True)
class ClusteringConfig(IterativeConfig):
    @property
    @abstractmethod
    def unit_count(self) -> int: ...


class ClusteringKind[S: IterativeSpec, C: ClusteringConfig](Kind[S, C]):
    # The mean number of rows per unit between two moves in the early epochs.
    rows_per_unit_and_move: ClassVar[int]

    @abstractmethod
    def initialize_prototypes(
        self, problem: TrainingProblem[C], rng: np.random.Generator, resources: TrainingResources
    ) -> Array:
        """Return the initial prototypes, shape (unit_count, dense_input_count)."""

    def build_neighborhood(self, problem: TrainingProblem[C]) -> Neighborhood | None:
        return None

    def assign_rows(self, problem: TrainingProblem[C], layer: NearestPrototype, previous_sizes: Array) -> Array:
        """Return the number of rows per unit after training, including `previous_sizes` from earlier runs."""
        dataset = problem.dataset
        nearest = find_nearest_units(layer, dataset.encoder, dataset.train_data, dataset.train_indices)
        return previous_sizes + np.bincount(nearest.units, minlength=layer.unit_count)

    def compute_metrics(self, config: C, nearest: NearestUnits) -> dict[str, float]:
        return _compute_quantization_error(nearest)

    def build_notes(self, config: C, sizes: Array) -> tuple[str, ...]:
        return ()

    def export_extra_weights(self, config: C, prototypes: Array) -> dict[str, Array]:
        """Return the arrays that `get_weights` has in addition to the prototypes."""
        return {}

    def compute_default_epochs(self, unit_count: int, row_count: int) -> int:
        moves_per_early_epoch = max(1, row_count // self._compute_rows_per_move(unit_count))
        return max(_MIN_EPOCHS, math.ceil(_DEFAULT_MOVE_COUNT / (0.75 * moves_per_early_epoch + 0.25)))

    def resolve_update_spec(self, spec: S, data: DataProfile, parent: ParentState[C]) -> C:
        return replace(super().resolve_update_spec(spec, data, parent), epochs=spec.epochs or _UPDATE_EPOCHS)

    def fit(self, problem: TrainingProblem[C], resources: TrainingResources) -> FitResult:
        config = problem.config
        dataset = problem.dataset
        encoder = dataset.encoder
        layer = NearestPrototype(create_prototypes(config.unit_count, encoder.dense_input_count))
        layers = [*encoder.one_hot_layers, layer]
        check_network_size([layers], encoder.feature_count, min(_BATCH_SIZE, len(dataset.train_indices)), resources)
        previous_totals, previous_sizes = self._initialize_layer(layer, problem, resources)

        solver_config = SolverConfig(
            inputs=dataset.train_data.features,
            objective=create_distance_objective(dataset.train_data.row_weights),
            batch_size=_BATCH_SIZE,
            epoch_count=config.epochs,
        )
        update_config = CentroidUpdateConfig(
            minibatch_epochs=0 if problem.parent else 3 * config.epochs // 4,
            rows_per_update=self._compute_rows_per_move(config.unit_count),
            previous_totals=previous_totals,
            neighborhood=self.build_neighborhood(problem),
        )
        member = Member(layers=layers, row_indices=dataset.train_indices, seed=config.seed)
        solver = CentroidSolver(member, solver_config, update_config, resources)
        result = TrainingLoop([solver], StoppingConfig(deadline=problem.deadline), resources).run()

        sizes = self.assign_rows(problem, layer, previous_sizes)
        nearest, baseline_nearest = (
            find_nearest_units(evaluated_layer, encoder, dataset.evaluation_data, dataset.evaluation_indices)
            for evaluated_layer in _build_evaluation_layers(layer, sizes)
        )
        return FitResult(
            config=config,
            tensors={"prototypes": layer.prototypes.value, "sizes": sizes, "state.totals": solver.totals},
            parameter_count=layer.prototypes.size,
            history=result.history,
            stop_reason=result.stop_reason,
            evaluation_answer=Answer(nearest.units, scores=nearest.distances),
            metrics=self.compute_metrics(config, nearest),
            baseline_metrics=_compute_quantization_error(baseline_nearest),
            notes=self.build_notes(config, sizes),
        )

    def load_network(self, definition: NetworkDefinition[C], tensors: Mapping[str, Array]) -> Network:
        layer = NearestPrototype(create_prototypes(definition.config.unit_count, definition.encoder.dense_input_count))
        _, sizes = _load_tensors(layer, tensors)
        return ClusteringNetwork(self, definition, layer, sizes)

    def _initialize_layer(
        self, layer: NearestPrototype, problem: TrainingProblem[C], resources: TrainingResources
    ) -> tuple[Array, Array]:
        """Set the prototypes, and return each unit's totals and row count from earlier runs."""
        if problem.parent:
            return _load_tensors(layer, problem.parent.tensors)
        if problem.initial_weights:
            prototypes = import_prototypes(problem.initial_weights, problem.dataset.encoder, layer.unit_count)
        else:
            prototypes = self.initialize_prototypes(problem, np.random.default_rng(problem.config.seed), resources)
        layer.prototypes.value[...] = prototypes
        return np.zeros((layer.unit_count, layer.input_count + 1), np.float32), np.zeros(layer.unit_count, np.int64)

    def _compute_rows_per_move(self, unit_count: int) -> int:
        return _BATCH_SIZE * math.ceil(self.rows_per_unit_and_move * unit_count / _BATCH_SIZE)


class ClusteringNetwork[S: IterativeSpec, C: ClusteringConfig](SupportsPredict, SupportsUnlabeledEvaluation):
    def __init__(
        self, kind: ClusteringKind[S, C], definition: NetworkDefinition[C], layer: NearestPrototype, sizes: Array
    ) -> None:
        self._kind = kind
        self._config = definition.config
        self._encoder = definition.encoder
        self._layer = layer
        self._sizes = sizes
        self._predictor = self._build_predictor(layer)
        self.predictors = [self._predictor]
        self.multiply_add_count = layer.multiply_add_count

    def predict(self, features: Array) -> tuple[Answer, bool]:
        outputs, has_out_of_distribution = self._predictor.predict(features)
        nearest = self._layer.decode_outputs(outputs)
        return Answer(nearest.units, scores=nearest.distances), has_out_of_distribution

    def evaluate(self, data: Data, columns: Sequence[ColumnInfo]) -> Evaluation:
        features = self._encoder.schema.build_matrix(data)
        layer, baseline_layer = _build_evaluation_layers(self._layer, self._sizes)
        outputs, has_out_of_distribution = self._build_predictor(layer).predict(features)
        baseline_outputs, _ = self._build_predictor(baseline_layer).predict(features)
        cell_issues = self._encoder.find_cell_issues(features, data) if has_out_of_distribution else None
        return Evaluation(
            rows=len(features),
            metrics=self._kind.compute_metrics(self._config, layer.decode_outputs(outputs)),
            baseline=_compute_quantization_error(baseline_layer.decode_outputs(baseline_outputs)),
            warnings=format_warnings(cell_issues),
            cell_issues=cell_issues,
        )

    def export_weights(self) -> dict[str, Array]:
        prototypes = self._layer.prototypes.value
        shift, multiplier = self._encoder.get_dense_input_scaling()
        weights = {"prototypes": prototypes / multiplier + shift, "sizes": self._sizes.copy(), "scale": multiplier}
        return weights | self._kind.export_extra_weights(self._config, prototypes) | self._encoder.export_weights()

    def _build_predictor(self, layer: NearestPrototype) -> Predictor:
        encoder = self._encoder
        transform = OutputTransform.create(layer.output_count)
        return Predictor(
            encoder.scaling, [[*encoder.one_hot_layers, layer]], transform, input_layers=encoder.input_layers
        )


def find_nearest_units(
    layer: NearestPrototype, encoder: FeatureEncoder, rows: EncodedRows, row_indices: Array
) -> NearestUnits:
    transform = OutputTransform.create(layer.output_count)
    predictor = Predictor(rows.features.scaling, [[*encoder.one_hot_layers, layer]], transform)
    return layer.decode_outputs(predictor.predict_subset(rows.features.values, row_indices))


def _compute_quantization_error(nearest: NearestUnits) -> dict[str, float]:
    return {"quantisation_error": float(nearest.distances.mean(dtype=np.float64))}


def _build_evaluation_layers(layer: NearestPrototype, sizes: Array) -> tuple[NearestPrototype, NearestPrototype]:
    """Return `layer` with its second-nearest output, and the baseline: a single unit at the mean of the rows."""
    baseline_layer = NearestPrototype(create_prototypes(1, layer.input_count))
    baseline_layer.prototypes.value[0] = np.average(layer.prototypes.value, 0, sizes)
    return replace(layer, include_second_nearest=True), baseline_layer


def _load_tensors(layer: NearestPrototype, tensors: Mapping[str, Array]) -> tuple[Array, Array]:
    """Set the prototypes from a version file, and return each unit's totals and row count."""
    prototypes = get_checked_tensor(tensors, "prototypes", layer.prototypes.shape)
    layer.prototypes.value[...] = prototypes
    totals = get_checked_tensor(tensors, "state.totals", (layer.unit_count, layer.input_count + 1))
    sizes = get_checked_tensor(tensors, "sizes", (layer.unit_count,), np.int64)
    if sizes.min() < 0 or sizes.sum() <= 0:
        raise ValueError("tensor 'sizes' does not hold row counts")
    return totals, sizes
