"""The Gaussian neighborhood function of a self-organizing map.

The weight exp(-d² / (2 radius²)) is separable, so the map is smoothed in a horizontal and a vertical pass, and the cost
per unit grows with the map's side instead of its area. On a hexagonal grid every odd row is shifted by half a unit, so
the horizontal pass runs twice: once for the even rows that will read its result, and once for the odd rows.
"""

import math

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import LANES, broadcast_scalar, fma, load, store

_CUTOFF_RADII = 5  # the Gaussian is truncated at this multiple of the radius
_RADIUS_DECAY_FRACTION = 0.9  # the radius reaches its final value after this fraction of the steps


@op
def smooth_neighborhood(
    start: int,
    stop: int,
    step_state: Record,
    initial_radius: float,
    final_radius: float,
    odd_row_shift: float,
    totals: Array,
    smoothed: Array,
    gaussian_weights: Array,
) -> None:
    """Write the Gaussian-weighted sum of `totals` around each unit to `smoothed[0]`.

    The radius decays exponentially from `initial_radius` to `final_radius`. `odd_row_shift` is 0.5 on a hexagonal
    grid, and 0 on a rectangular one.

    Range: unused; the op processes the whole map.
    totals: (map_height, map_width, input_count + 1); the output of `prototypes.compute_centroid_totals`
    smoothed: (3, map_height, map_width, input_count + 1); `smoothed[1:]` is scratch space
    gaussian_weights: (2 * max(map_height, map_width),); scratch space
    """
    map_height = totals.shape[0]
    map_width = totals.shape[1]
    progress = min(1.0, step_state.step / step_state.max_steps / _RADIUS_DECAY_FRACTION)
    radius = initial_radius * math.pow(final_radius / initial_radius, progress)
    parity_count = 2 if odd_row_shift else 1

    for target_parity in range(parity_count):
        for source_parity in range(parity_count):
            shift = odd_row_shift * (target_parity - source_parity)
            half_width = _compute_gaussian_weights(gaussian_weights, radius, 1.0, shift, map_width)
            for y in range(source_parity, map_height, parity_count):
                for x in range(map_width):
                    _sum_neighbors(totals[y], x, gaussian_weights, half_width, smoothed[1 + target_parity, y, x])

    row_spacing = math.sqrt(1 - odd_row_shift * odd_row_shift)
    half_width = _compute_gaussian_weights(gaussian_weights, radius, row_spacing, 0.0, map_height)
    for y in range(map_height):
        for x in range(map_width):
            _sum_neighbors(smoothed[1 + y % parity_count, :, x], y, gaussian_weights, half_width, smoothed[0, y, x])


@jit
def _compute_gaussian_weights(weights: Array, radius: float, spacing: float, shift: float, unit_count: int) -> int:
    """Fill `weights[: 2 * half_width + 1]` for a line of units that are `spacing` apart. Return `half_width`."""
    half_width = min(unit_count - 1, int(_CUTOFF_RADII * radius / spacing) + 1)
    for offset in range(-half_width, half_width + 1):
        distance = (offset * spacing - shift) / radius
        weights[half_width + offset] = math.exp(-0.5 * distance * distance)
    return half_width


@jit
def _sum_neighbors(source: Array, center: int, weights: Array, half_width: int, target: Array) -> None:
    """Write the weighted sum of the rows of `source` within `half_width` of row `center` to `target`."""
    for column in range(0, len(target), LANES):
        total = broadcast_scalar(0.0)
        for neighbor in range(max(0, center - half_width), min(len(source), center + half_width + 1)):
            total = fma(load(source, neighbor, column), weights[half_width + neighbor - center], total)
        store(total, target, column)
