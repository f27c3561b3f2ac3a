"""Conversion of a caller's rows to a network's inputs and targets, and the column statistics that scaling needs.

A `source` array has a contiguous last axis, no padding, and the dtype uint8, uint16, float32 or float64.
`batch_indices` is the int32 array that `step_state.begin_step` fills: a negative item ~i marks row i as padding.
"""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.intrinsics import load_scalar, prefetch
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import (
    LANES,
    load,
    load_float64,
    load_partial_and_subtract,
    load_partial_as_float64,
    mask_one_lane,
    store,
    where,
)

# Rows of the scaling matrix: scaled = (value - SHIFT - FINE_SHIFT) * SCALE.
# The shift is split into 2 float32 values, so that float64 inputs far from 0 keep their precision.
SHIFT, FINE_SHIFT, SCALE = range(3)
# Rows of the statistics matrix. The sums are of differences from PIVOT, the column's first value that is not NaN.
COUNT, PIVOT, SUM, SUM_OF_SQUARES, MINIMUM, MAXIMUM = range(6)

PREFETCH_DISTANCE = 8  # rows


def accumulate_statistics(source: Array, row_indices: Array, statistics: Array) -> None:
    """Add `source[row_indices]` to the statistics of each column, skipping NaN. Compile with `compile_for_python`.

    source: (source_row_count, column_count)
    statistics: (6, column_count), float64, padded; initially 0, except MINIMUM = inf and MAXIMUM = -inf
    """
    for row in row_indices:
        for column in range(0, source.shape[1], LANES):
            value = load_partial_as_float64(source.shape[1] - column, source, row, column)
            is_present = value == value
            count = load_float64(statistics, COUNT, column)
            pivot = where(count == 0, value, load_float64(statistics, PIVOT, column))
            difference = where(is_present, value - pivot, 0.0)
            minimum = load_float64(statistics, MINIMUM, column)
            maximum = load_float64(statistics, MAXIMUM, column)
            store(where(is_present, count + 1, count), statistics, COUNT, column)
            store(pivot, statistics, PIVOT, column)
            store(load_float64(statistics, SUM, column) + difference, statistics, SUM, column)
            sum_of_squares = load_float64(statistics, SUM_OF_SQUARES, column) + difference * difference
            store(sum_of_squares, statistics, SUM_OF_SQUARES, column)
            store(where(value < minimum, value, minimum), statistics, MINIMUM, column)
            store(where(value > maximum, value, maximum), statistics, MAXIMUM, column)


@jit
def scale_row(source: Array, source_row: int, later_row: int, scaling: Array, target: Array, target_row: int) -> None:
    """Write `source[source_row]`, shifted and scaled, to `target[target_row]`, and prefetch `source[later_row]`."""
    for column in range(0, source.shape[1], LANES):
        prefetch(source, later_row, column * source.itemsize)
        shift = load(scaling, SHIFT, column)
        shifted = load_partial_and_subtract(shift, source.shape[1] - column, source, source_row, column)
        scaled = (shifted - load(scaling, FINE_SHIFT, column)) * load(scaling, SCALE, column)
        store(scaled, target, target_row, column)


@op
def gather_rows(start: int, stop: int, source: Array, batch_indices: Array, scaling: Array, target: Array) -> None:
    """Write `source[batch_indices]`, shifted and scaled, to `target`.

    Range: rows of the batch.
    source: (source_row_count, column_count)
    batch_indices: (row_count,)
    scaling: (3 or more, column_count)
    target: (row_count, column_count)
    """
    # The rows are scattered in memory. Touching all of them first lets their TLB misses overlap.
    for row in range(start, stop):
        prefetch(source, load_scalar(batch_indices, row), 0)
    for row in range(start, stop):
        index = load_scalar(batch_indices, row)
        source_row = max(index, ~index)  # decodes padding without a branch
        later_row = load_scalar(batch_indices, min(row + PREFETCH_DISTANCE, stop - 1))
        scale_row(source, source_row, later_row, scaling, target, row)


@op
def encode_class_targets(
    start: int,
    stop: int,
    class_indices: Array,
    batch_indices: Array,
    first_class: int,
    off_value: float,
    targets: Array,
) -> None:
    """Set column j of `targets` to 1 where the row's class is `first_class + j`, and to `off_value` elsewhere.

    Range: rows of the batch.
    class_indices: (source_row_count,), integers
    batch_indices: (row_count,)
    targets: (row_count, output_count)
    """
    for row in range(start, stop):
        source_row = max(batch_indices[row], ~batch_indices[row])  # decodes padding without a branch
        class_column = class_indices[source_row] - first_class
        for column in range(0, targets.shape[1], LANES):
            store(where(mask_one_lane(class_column - column), 1.0, off_value), targets, row, column)


@op
def fill_missing(start: int, stop: int, values: Array) -> None:
    """Replace NaN by 0, which is the mean of a scaled column.

    Range: rows.
    values: (row_count, column_count)
    """
    for row in range(start, stop):
        for column in range(0, values.shape[1], LANES):
            value = load(values, row, column)
            store(where(value == value, value, 0.0), values, row, column)


@op
def encode_one_hot(start: int, stop: int, values: Array, level_counts: Array, outputs: Array) -> None:
    """Expand each categorical column to 1 output per level, and copy each numeric column.

    Range: rows.
    values: (row_count, column_count)
    level_counts: (column_count,), integers; 0 for a numeric column
    outputs: (row_count, the sum of max(level_count, 1))
    """
    for row in range(start, stop):
        output_column = 0
        for column in range(len(level_counts)):
            value = values[row, column]
            level_count = level_counts[column]
            if level_count == 0:
                outputs[row, output_column] = value
            for level in range(level_count):
                # Storing the comparison needs no branch, so LLVM can vectorize the loop.
                outputs[row, output_column + level] = value == level
            output_column += max(level_count, 1)
