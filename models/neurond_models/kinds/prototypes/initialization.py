"""Initial prototypes. Each function returns shape (unit_count, dense_input_count), in scaled units."""

import math
from collections.abc import Mapping

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.resources import CancellationCheck
from neurond_models.engine.solvers.som_grid import SOMGrid
from neurond_models.errors import InvalidArgumentError
from neurond_models.kernels.linalg import run_power_iteration
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.runtime.buffers import allocate_zeros, copy_to_buffer
from neurond_models.kernels.runtime.tape import Tape

_POWER_ITERATIONS = 16


def import_prototypes(initial_weights: Mapping[str, Array], encoder: FeatureEncoder, unit_count: int) -> Array:
    """Return the prototypes that the user passed in the units of the columns."""
    expected_shape = (unit_count, encoder.dense_input_count)
    prototypes = np.asarray(initial_weights.get("prototypes", ()))
    if prototypes.shape != expected_shape or prototypes.dtype.kind not in "iuf" or not np.isfinite(prototypes).all():
        raise InvalidArgumentError(f"weights['prototypes'] must be finite numbers, shaped {expected_shape}")
    shift, multiplier = encoder.get_dense_input_scaling()
    scaled_prototypes: Array = (prototypes - shift) * multiplier
    return scaled_prototypes


def select_kmeans_plus_plus(
    sample: Array, unit_count: int, rng: np.random.Generator, check_cancelled: CancellationCheck
) -> Array:
    """Return rows of `sample` by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Candidates are drawn in proportion to their squared distance from the selected rows, and the best is selected.
    """
    candidate_count = 2 + int(math.log(unit_count))
    centered = sample - sample.mean(0)
    squared_norms = np.einsum("rc,rc->r", centered, centered)
    ones = np.ones_like(squared_norms)
    # |a - b|² is the dot product of (-2a, |a|², 1) and (b, 1, |b|²).
    left_factors = np.c_[-2 * centered, squared_norms, ones]
    right_factors = np.c_[centered, ones, squared_norms]
    candidate_factors = allocate_zeros(candidate_count, left_factors.shape[1])
    distances = allocate_zeros(candidate_count, len(sample))
    distance_tape = Tape([[matmul(candidate_factors, copy_to_buffer(right_factors.T), distances)]])

    nearest_distances = np.full(len(sample), np.inf, np.float32)
    cumulative_weights = np.arange(1.0, 1 + len(sample))
    selected_indices = []
    for _ in range(unit_count):
        draws = rng.random(candidate_count) * cumulative_weights[-1]
        candidates = cumulative_weights.searchsorted(draws).clip(max=len(sample) - 1)
        candidate_factors[...] = left_factors[candidates]
        distance_tape.execute_stages()
        np.minimum(distances, nearest_distances, out=distances)
        best = distances.sum(1).argmin()
        selected_indices.append(candidates[best])
        nearest_distances = np.maximum(distances[best], 0)
        cumulative_weights = nearest_distances.cumsum(dtype=np.float64)
        check_cancelled()
    return sample[selected_indices]


def project_grid_onto_principal_plane(sample: Array, grid: SOMGrid, rng: np.random.Generator) -> Array:
    """Return the grid laid over the first 2 principal components, with its longer side along the first."""
    mean = sample.mean(0, np.float64)
    residuals = sample - mean
    positions = grid.positions - grid.positions.mean(0)
    prototypes = np.tile(mean, (len(positions), 1))
    for coordinates in sorted(positions.T, key=lambda coordinates: -coordinates.std()):
        axis, _ = run_power_iteration(residuals, rng.standard_normal(len(mean)), _POWER_ITERATIONS)
        projections = np.einsum("rc,c->r", residuals, axis)
        residuals -= projections[:, None] * axis
        prototypes += coordinates[:, None] * (axis * projections.std() / (coordinates.std() or 1))
    return prototypes
