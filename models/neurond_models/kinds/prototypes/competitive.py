"""Winner-take-all competitive learning, which is k-means. No unit is left without a row."""

import math
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.layers.prototypes import NearestPrototype
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidSpecError
from neurond_models.kinds.base import DataProfile, TrainingProblem
from neurond_models.kinds.config import reject_embedding
from neurond_models.kinds.prototypes.base import ClusteringConfig, ClusteringKind, find_nearest_units
from neurond_models.kinds.prototypes.initialization import select_kmeans_plus_plus
from neurond_models.specs import Competitive

_MIN_SAMPLE_ROWS = 4096
_MAX_RELOCATION_ROUNDS = 20


@dataclass(frozen=True, kw_only=True)
class CompetitiveConfig(ClusteringConfig):
    spec_type = Competitive

    units: int

    @property
    def unit_count(self) -> int:
        return self.units


class CompetitiveKind(ClusteringKind[Competitive, CompetitiveConfig]):
    config_type = CompetitiveConfig
    immutable_options = ("encoding", "units")
    rows_per_unit_and_move = 48

    def resolve_spec(self, spec: Competitive, data: DataProfile) -> CompetitiveConfig:
        reject_embedding(spec)
        initial_count = len(np.atleast_1d(data.initial_weights.get("prototypes", ())))
        units = spec.units or initial_count or min(8, math.isqrt(data.row_count))
        if units > data.row_count:
            raise InvalidSpecError(f"units={units} is more than the {data.row_count:,} rows; each unit needs a row")
        epochs = self.compute_default_epochs(units, data.row_count)
        return CompetitiveConfig(units=units, epochs=epochs).apply_options(spec)

    def initialize_prototypes(
        self, problem: TrainingProblem[CompetitiveConfig], rng: np.random.Generator, resources: TrainingResources
    ) -> Array:
        unit_count = problem.config.units
        sample = problem.dataset.sample_dense_inputs(max(_MIN_SAMPLE_ROWS, 4 * unit_count), rng)
        return select_kmeans_plus_plus(sample, unit_count, rng, resources.create_cancellation_check())

    def assign_rows(
        self, problem: TrainingProblem[CompetitiveConfig], layer: NearestPrototype, previous_sizes: Array
    ) -> Array:
        """Also move each empty unit onto one of the rows that are farthest from their nearest unit."""
        dataset = problem.dataset
        for _ in range(_MAX_RELOCATION_ROUNDS):
            nearest = find_nearest_units(layer, dataset.encoder, dataset.train_data, dataset.train_indices)
            sizes: Array = previous_sizes + np.bincount(nearest.units, minlength=layer.unit_count)
            empty_units = np.flatnonzero(sizes == 0)
            if not empty_units.size:
                return sizes
            # Rows that differ in their distance or their nearest unit are distinct rows.
            _, distinct_positions = np.unique(np.c_[nearest.distances, nearest.units], axis=0, return_index=True)
            farthest_indices = dataset.train_indices[distinct_positions[::-1][: len(empty_units)]]
            layer.prototypes.value[empty_units[: len(farthest_indices)]] = dataset.read_dense_inputs(farthest_indices)
        raise InvalidSpecError(
            f"units={layer.unit_count} is more than the {np.count_nonzero(sizes):,} distinct rows; "
            "each unit needs a row"
        )
