"""Batch k-means and the batch self-organizing map: each prototype moves to the centroid of the rows nearest to it."""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, collect_parameters
from neurond_models.engine.layers.prototypes import NearestPrototype, PrototypeScores
from neurond_models.engine.objective import Objective
from neurond_models.engine.partition import Partition
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, SolverConfig
from neurond_models.engine.solvers.minibatch import MinibatchSolver
from neurond_models.engine.solvers.som_grid import SOMGrid
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.ops import prototypes as prototype_ops
from neurond_models.kernels.ops.losses import compute_distance_loss
from neurond_models.kernels.ops.som import smooth_neighborhood
from neurond_models.kernels.runtime.buffers import allocate_zeros, copy_to_buffer
from neurond_models.kernels.runtime.tape import Stage, bind_conditional


@dataclass(frozen=True)
class Neighborhood:
    """Rows also attract the units near their nearest unit on `grid`, with a Gaussian weight whose radius shrinks."""

    grid: SOMGrid
    initial_radius: float
    final_radius: float


@dataclass(frozen=True, kw_only=True)
class CentroidUpdateConfig:
    """Prototypes are updated after every epoch, and more often during the first `minibatch_epochs`."""

    minibatch_epochs: int
    rows_per_update: int  # in those epochs; a multiple of the batch size
    # Each unit's sum of rows and row count from the runs that this one continues, shape (unit_count, input_count + 1).
    previous_totals: Array
    neighborhood: Neighborhood | None = None


def create_distance_objective(row_weights: Array | None) -> Objective:
    """Return the objective for `CentroidSolver`: the distance from each row to its nearest prototype."""
    return Objective(compute_distance_loss, None, row_weights)


class CentroidSolver(MinibatchSolver):
    """Trains a member whose last layer is `NearestPrototype`."""

    def __init__(
        self, member: Member, config: SolverConfig, update_config: CentroidUpdateConfig, resources: TrainingResources
    ) -> None:
        self._update_config = update_config
        # `previous_totals` plus the rows of the latest update.
        self.totals = copy_to_buffer(update_config.previous_totals)
        super().__init__(member, config, resources)

    def get_state_buffers(self) -> list[Array]:
        return [parameter.value for parameter in collect_parameters(self.member.layers)]

    def _configure_step_state(self, step_state: Array) -> None:
        step_state["gradient_scale"] = 1  # the loss's gradient with respect to a distance is then the row's weight

    def _build_update(self, graph: GraphBuilder) -> None:
        config = self._update_config
        node = graph.nodes[-1]
        assert isinstance(node.layer, NearestPrototype)
        scores: PrototypeScores = node.saved
        prototypes = node.layer.prototypes.value
        residual_sums = allocate_zeros(*prototypes.shape)
        row_counts = np.zeros(len(prototypes))
        is_update_due = np.zeros(1, np.int64)

        row_weights = node.output.get_gradients()
        accumulate_call = prototype_ops.accumulate_residuals(
            node.input.values, node.output.values, row_weights, prototypes, residual_sums, row_counts
        )
        schedule_call = prototype_ops.check_update_due(
            self._step_state,
            len(self.member.row_indices),
            config.rows_per_update,
            config.minibatch_epochs,
            is_update_due,
        )
        totals_call = prototype_ops.compute_centroid_totals(
            prototypes, residual_sums, row_counts, copy_to_buffer(config.previous_totals), self.totals
        )
        update_calls = [totals_call, *self._build_move_calls(prototypes), *scores.refresh_calls]
        self._update_calls = [
            accumulate_call.for_rows(0, self.batch_size),
            schedule_call,
            bind_conditional(is_update_due, update_calls),
        ]

    def _build_update_stages(self, partitions: list[Partition]) -> list[Stage]:
        return [[self._update_calls]]

    def _build_move_calls(self, prototypes: Array) -> list[KernelCall]:
        neighborhood = self._update_config.neighborhood
        if neighborhood is None:
            return [prototype_ops.move_to_centroids(self.totals, prototypes)]

        grid = neighborhood.grid
        shape = (grid.row_count, grid.column_count, self.totals.shape[1])
        smoothing_buffers = allocate_zeros(3, *shape)
        gaussian_weights = allocate_zeros(2 * max(grid.row_count, grid.column_count))
        smooth_call = smooth_neighborhood(
            self._step_state,
            float(neighborhood.initial_radius),
            float(neighborhood.final_radius),
            grid.odd_row_shift,
            self.totals.reshape(shape, copy=False),
            smoothing_buffers,
            gaussian_weights,
        )
        smoothed_totals = smoothing_buffers[0].reshape(self.totals.shape, copy=False)
        return [smooth_call, prototype_ops.move_to_centroids(smoothed_totals, prototypes)]
