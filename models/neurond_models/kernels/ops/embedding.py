"""Embeddings: each column's value selects a row of a learned table. A number interpolates between 2 knots' rows.

A table is a flat array with EMBEDDING_WIDTH floats per row, so table_size = EMBEDDING_WIDTH * table_row_count. Its last
row is padding. 2 integer arrays describe the other rows:

    row_offsets   (column_count + 1,)   column c has rows row_offsets[c] to row_offsets[c + 1]
    knot_counts   (column_count,)       0 for a categorical column

A numeric column has a row per knot, followed by 1 row for a missing value. A categorical column has a row per level.
"""

import math
from typing import Any

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import (
    LANES,
    broadcast_quad,
    broadcast_scalar,
    extract_first_lane,
    fma,
    load_quad,
    reduce_sum,
    store,
)
from neurond_models.kernels.ops.sparse_rows import NO_ROW, assign_slot

EMBEDDING_WIDTH = 4
_MAX_MAGNITUDE = 1e30  # the soft clip of infinity would be NaN


def apply_soft_clip(values: Any) -> Any:
    """Return `values` mapped smoothly into (-3, 3). Small values are almost unchanged."""
    return values / np.sqrt(1 + (values * (1 / 3)) ** 2)


_apply_soft_clip_jit = jit(apply_soft_clip)


@op
def compute_table_positions(
    start: int, stop: int, values: Array, row_offsets: Array, knot_counts: Array, knots: Array, missing_positions: Array
) -> None:
    """Replace each value by its position: a fractional index into its column's table rows. An unknown level becomes 0.

    Range: rows.
    values: (row_count, column_count); scaled numbers and level indices
    knots: (table_row_count,); the soft-clipped value at each knot's table row, ascending within a column
    missing_positions: (column_count,); the position for NaN
    """
    for column in range(len(knot_counts)):
        first_row = row_offsets[column]
        knot_count = knot_counts[column]
        for row in range(start, stop):
            value = values[row, column]
            if math.isnan(value):
                values[row, column] = missing_positions[column]
            elif knot_count:
                clipped_value = _apply_soft_clip_jit(min(max(value, -_MAX_MAGNITUDE), _MAX_MAGNITUDE))
                values[row, column] = _find_knot_position(clipped_value, knots[first_row : first_row + knot_count])
            elif not 0 <= value < row_offsets[column + 1] - first_row:
                values[row, column] = 0


@jit
def _find_knot_position(value: float, knots: Array) -> float:
    """Return the fractional index of `value` in the ascending `knots`, clipped to their range."""
    if len(knots) == 1:
        return 0.0
    lower = 0
    interval_count = len(knots) - 1
    while interval_count > 1:
        half = interval_count >> 1
        # Branchless binary search: a branch on the data would be mispredicted half of the time.
        lower += half * (knots[lower + half] <= value)
        interval_count -= half
    fraction = (value - knots[lower]) / (knots[lower + 1] - knots[lower])
    # The result becomes an index, so it must not be NaN, which `fraction` is between knots that differ by a denormal.
    return lower + (min(fraction, 1.0) if fraction > 0 else 0.0)


@op
def look_up_embeddings(
    start: int, stop: int, positions: Array, row_offsets: Array, table: Array, outputs: Array
) -> None:
    """Write the table's row at each position, interpolated linearly, to `outputs`.

    Range: rows.
    positions: (row_count, column_count)
    table: (table_size,)
    outputs: (row_count, column_count * EMBEDDING_WIDTH)
    """
    for row in range(start, stop):
        for column in range(positions.shape[1]):
            position = positions[row, column]
            lower_index = np.int32(position)
            offset = EMBEDDING_WIDTH * (row_offsets[column] + lower_index)
            lower = load_quad(table, offset)
            difference = load_quad(table, offset + EMBEDDING_WIDTH) - lower
            fraction = position - np.float32(lower_index)
            store(fma(difference, fraction, lower), outputs, row, EMBEDDING_WIDTH * column)


@op
def scatter_gradients(
    start: int, stop: int, positions: Array, row_offsets: Array, output_gradients: Array, table_gradient: Array
) -> None:
    """Write the gradient with respect to the table: the backward pass of `look_up_embeddings`.

    Range: rows. Each call overwrites all of `table_gradient`, so one call must cover the batch.
    positions: (row_count, column_count)
    output_gradients: (row_count, column_count * EMBEDDING_WIDTH)
    table_gradient: (table_size,)
    """
    for offset in range(0, len(table_gradient), LANES):
        store(broadcast_scalar(0.0), table_gradient, offset)
    for row in range(start, stop):
        for column in range(positions.shape[1]):
            position = positions[row, column]
            lower_index = np.int32(position)
            lower_offset = EMBEDDING_WIDTH * (row_offsets[column] + lower_index)
            gradient = load_quad(output_gradients, row, EMBEDDING_WIDTH * column)
            upper_gradient = gradient * (position - np.float32(lower_index))
            store(load_quad(table_gradient, lower_offset) + (gradient - upper_gradient), table_gradient, lower_offset)
            upper_offset = lower_offset + EMBEDDING_WIDTH
            store(load_quad(table_gradient, upper_offset) + upper_gradient, table_gradient, upper_offset)


@op
def select_levels(
    start: int,
    stop: int,
    positions: Array,
    row_offsets: Array,
    batch_row_offsets: Array,
    slots: Array,
    row_indices: Array,
) -> None:
    """Replace each level by its position in a smaller table for this batch, whose rows are slots (see `sparse_rows`).

    A column that has all its rows in the smaller table is skipped. Any other column has `row_count` rows there.

    Range: unused.
    positions: (row_count, column_count)
    batch_row_offsets: (column_count + 1,); the `row_offsets` of the smaller table
    slots: (table_row_count,), int32
    """
    for column in range(positions.shape[1]):
        first_row = row_offsets[column]
        first_slot = batch_row_offsets[column]
        slot_stop = batch_row_offsets[column + 1]
        if slot_stop - first_slot < row_offsets[column + 1] - first_row:
            next_slot = first_slot
            for row in range(len(positions)):
                slot = assign_slot(first_row + np.int32(positions[row, column]), slots, row_indices, next_slot)
                positions[row, column] = slot - first_slot
                next_slot += slot == next_slot
            for slot in range(next_slot, slot_stop):
                row_indices[slot] = NO_ROW


@op
def copy_selected_rows(start: int, stop: int, row_indices: Array, table: Array, batch_table: Array) -> None:
    """Copy row `row_indices[slot]` of `table` to row `slot` of `batch_table`, unless it is NO_ROW.

    Range: slots.
    """
    for slot in range(start, stop):
        row = row_indices[slot]
        if row != NO_ROW:
            store(load_quad(table, EMBEDDING_WIDTH * row), batch_table, EMBEDDING_WIDTH * slot)


@op
def build_table(
    start: int,
    stop: int,
    row_offsets: Array,
    knot_counts: Array,
    base: Array,
    learned: Array,
    scales: Array,
    unscaled: Array,
    table: Array,
) -> None:
    """Compute `unscaled = base + learned` and `table = scale * unscaled`, with each column's scale.

    In the knots' rows, `learned` is replaced by its centered cumulative sum divided by sqrt(knot_count), which keeps
    the curve smooth.

    Range: columns.
    base, learned, unscaled, table: (table_size,)
    scales: (column_count,)
    """
    for column in range(start, stop):
        column_start = EMBEDDING_WIDTH * row_offsets[column]
        knot_count = knot_counts[column]
        column_stop = EMBEDDING_WIDTH * row_offsets[column + 1]
        knots_stop = column_start + EMBEDDING_WIDTH * knot_count
        scale = scales[column]

        cumulative_sum = broadcast_quad(0.0)
        total = broadcast_quad(0.0)
        for offset in range(column_start, knots_stop, EMBEDDING_WIDTH):
            cumulative_sum += load_quad(learned, offset)
            total += cumulative_sum

        centered_sum = total * (-1 / max(knot_count, 1))
        factor = broadcast_quad(1 / math.sqrt(max(knot_count, 1)))
        for offset in range(column_start, knots_stop, EMBEDDING_WIDTH):
            centered_sum += load_quad(learned, offset)
            value = fma(centered_sum, factor, load_quad(base, offset))
            store(value, unscaled, offset)
            store(value * scale, table, offset)

        for offset in range(knots_stop, column_stop, EMBEDDING_WIDTH):
            value = load_quad(base, offset) + load_quad(learned, offset)
            store(value, unscaled, offset)
            store(value * scale, table, offset)


@op
def compute_table_gradient(
    start: int,
    stop: int,
    row_offsets: Array,
    knot_counts: Array,
    scales: Array,
    unscaled: Array,
    gradient: Array,
    scale_gradient: Array,
) -> None:
    """Backpropagate through `build_table`.

    Range: columns.
    unscaled: (table_size,)
    gradient: (table_size,); with respect to the table on entry, and with respect to `learned` on return
    scales, scale_gradient: (column_count,)
    """
    for column in range(start, stop):
        column_start = EMBEDDING_WIDTH * row_offsets[column]
        knot_count = knot_counts[column]
        column_stop = EMBEDDING_WIDTH * row_offsets[column + 1]
        knots_stop = column_start + EMBEDDING_WIDTH * knot_count
        scale = scales[column]

        total = broadcast_quad(0.0)
        dot_product = broadcast_quad(0.0)
        for offset in range(column_start, knots_stop, EMBEDDING_WIDTH):
            total += load_quad(gradient, offset)
            dot_product += load_quad(gradient, offset) * load_quad(unscaled, offset)
        for offset in range(knots_stop, column_stop, EMBEDDING_WIDTH):
            dot_product += load_quad(gradient, offset) * load_quad(unscaled, offset)
            store(load_quad(gradient, offset) * scale, gradient, offset)
        scale_gradient[column] = extract_first_lane(reduce_sum(dot_product))

        # The gradient of a centered cumulative sum is the reversed cumulative sum of the centered gradient.
        cumulative_sum = broadcast_quad(0.0)
        mean = total * (1 / max(knot_count, 1))
        factor = broadcast_quad(scale / math.sqrt(max(knot_count, 1)))
        for offset in range(knots_stop - EMBEDDING_WIDTH, column_start - EMBEDDING_WIDTH, -EMBEDDING_WIDTH):
            cumulative_sum += load_quad(gradient, offset) - mean
            store(cumulative_sum * factor, gradient, offset)
