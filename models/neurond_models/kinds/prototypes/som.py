"""Kohonen's self-organizing map, trained as the batch map (Kohonen, 2013). With c(x) the unit nearest to row x:

w_i = Σ h(i, c(x)) x / Σ h(i, c(x))        h(i, j) = exp(-|position_i - position_j|² / 2 radius²)
"""

import math
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.layers.prototypes import NearestUnits
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.centroid import Neighborhood
from neurond_models.engine.solvers.som_grid import SOMGrid
from neurond_models.errors import InvalidSpecError
from neurond_models.kinds.base import DataProfile, TrainingProblem
from neurond_models.kinds.config import reject_embedding
from neurond_models.kinds.prototypes.base import ClusteringConfig, ClusteringKind
from neurond_models.kinds.prototypes.initialization import project_grid_onto_principal_plane
from neurond_models.specs import SOM

_MAX_SAMPLE_ROWS = 1000
_MAX_DEFAULT_SIDE = 40


@dataclass(frozen=True, kw_only=True)
class SOMConfig(ClusteringConfig):
    spec_type = SOM

    grid: tuple[int, ...]
    topology: str
    radius: float

    @property
    def unit_count(self) -> int:
        return math.prod(self.grid)

    def build_grid(self) -> SOMGrid:
        row_count, column_count = self.grid
        return SOMGrid(row_count, column_count, is_hexagonal=self.topology == "hexagonal")


class SOMKind(ClusteringKind[SOM, SOMConfig]):
    config_type = SOMConfig
    immutable_options = ("encoding", "grid", "topology")
    rows_per_unit_and_move = 4

    def resolve_spec(self, spec: SOM, data: DataProfile) -> SOMConfig:
        reject_embedding(spec)
        side = min(_MAX_DEFAULT_SIDE, math.isqrt(min(data.row_count, 5 * math.isqrt(data.row_count))))
        grid = (side, side) if spec.grid is None else spec.grid
        if len(grid) != 2:
            raise InvalidSpecError(f"grid must be two numbers, such as (10, 10), or (1, 50) for a chain, not {grid}")
        epochs = self.compute_default_epochs(math.prod(grid), data.row_count)
        return SOMConfig(grid=grid, topology="rectangular", radius=0.65, epochs=epochs).apply_options(spec)

    def initialize_prototypes(
        self, problem: TrainingProblem[SOMConfig], rng: np.random.Generator, resources: TrainingResources
    ) -> Array:
        sample = problem.dataset.sample_dense_inputs(_MAX_SAMPLE_ROWS, rng)
        return project_grid_onto_principal_plane(sample, problem.config.build_grid(), rng)

    def build_neighborhood(self, problem: TrainingProblem[SOMConfig]) -> Neighborhood:
        config = problem.config
        initial_radius = max(config.radius, max(config.grid) / 4)
        if problem.parent or problem.initial_weights:
            initial_radius = config.radius  # the map is already ordered
        return Neighborhood(config.build_grid(), initial_radius, config.radius)

    def compute_metrics(self, config: SOMConfig, nearest: NearestUnits) -> dict[str, float]:
        assert nearest.second_nearest_units is not None
        are_adjacent = config.build_grid().are_adjacent(nearest.units, nearest.second_nearest_units)
        return super().compute_metrics(config, nearest) | {"topographic_error": float((~are_adjacent).mean())}

    def build_notes(self, config: SOMConfig, sizes: Array) -> tuple[str, ...]:
        row_count = sizes.sum()
        if config.unit_count <= row_count:
            return ()
        return (f"the map has more units than rows, {config.unit_count:,} for {row_count:,}, so some units are empty",)

    def export_extra_weights(self, config: SOMConfig, prototypes: Array) -> dict[str, Array]:
        """Return the grid positions, and the U-matrix: each unit's mean distance to its neighbors."""
        grid = config.build_grid()
        distance_sums = np.zeros(len(prototypes))
        neighbor_counts = np.zeros(len(prototypes))
        for units, neighbors in grid.iterate_neighbor_pairs():
            distances = np.sqrt(np.square(prototypes[units] - prototypes[neighbors], dtype=np.float64).sum(1))
            for indices in (units, neighbors):
                distance_sums[indices] += distances
                neighbor_counts[indices] += 1
        u_matrix = (distance_sums / np.maximum(neighbor_counts, 1)).reshape(config.grid)
        return {"u_matrix": u_matrix, "positions": grid.positions}
