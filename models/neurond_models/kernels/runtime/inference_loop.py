"""Runs a network on any number of rows, one block at a time, in a single call from Python."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from neurond_models.data import Array
from neurond_models.kernels.compiler.intrinsics import flush_denormals, invoke, set_float_mode
from neurond_models.kernels.compiler.jit import Kernel, compile_for_python, jit
from neurond_models.kernels.compiler.simd import (
    LANES,
    broadcast_scalar,
    extract_first_lane,
    load,
    mask_first_lanes,
    reduce_max,
    where,
)
from neurond_models.kernels.ops.inputs import PREFETCH_DISTANCE, scale_row
from neurond_models.kernels.runtime.tape import ARGUMENTS_ADDRESS, FUNCTION_ADDRESS, INT64_MATRIX

# Rows of the scaling matrix after the 3 that `ops.inputs` defines. The bounds are exclusive and apply to scaled
# values. MISSING_FILL replaces NaN in the range check: it is 0 if the column may be missing, else NaN.
EXPECTED_MINIMUM, EXPECTED_MAXIMUM, MISSING_FILL = range(3, 6)
# Rows of the output transform: result = clip(output * FACTOR + OFFSET, FLOOR, CEILING).
FACTOR, OFFSET, FLOOR, CEILING = range(4)


@cache
def compile_inference_loop(source_dtype: np.dtype[Any], result_dtype: np.dtype[Any]) -> Kernel:
    """Return `run_inference` compiled for a `source` and a `result` of these dtypes."""
    source_type = types.Array(numba.from_dtype(source_dtype), 2, "C", readonly=True)
    result_type = types.Array(numba.from_dtype(result_dtype), 2, "C")
    buffer_type = types.float32[:, :]
    transform_type = types.float64[:, ::1]
    return compile_for_python(
        run_inference, source_type, result_type, buffer_type, buffer_type, INT64_MATRIX, buffer_type, transform_type
    )


def run_inference(
    source: Array,
    result: Array,
    scaling: Array,
    input_buffer: Array,
    call_table: Array,
    output_buffer: Array,
    output_transform: Array,
) -> bool:
    """Write the network's outputs for `source` to `result`. Return whether any input is out of distribution.

    The calls compute `output_buffer` from `input_buffer`. Their ranges are replaced by the rows of the current block.

    source: (row_count, input_count), C-contiguous
    result: (row_count, output_count), C-contiguous
    scaling: (6, input_count)
    input_buffer: (block_size, input_count)
    output_buffer: (block_size, output_count)
    output_transform: (4, output_count), float64
    """
    previous_mode = flush_denormals()
    is_out_of_distribution = False
    for first_row in range(0, len(source), len(input_buffer)):
        row_count = min(len(input_buffer), len(source) - first_row)
        for row in range(row_count):
            scale_row(source, first_row + row, first_row + row + PREFETCH_DISTANCE, scaling, input_buffer, row)
        is_out_of_distribution |= _has_out_of_distribution_value(input_buffer, row_count, scaling)
        for index in range(len(call_table)):
            invoke(call_table[index, FUNCTION_ADDRESS], call_table[index, ARGUMENTS_ADDRESS], 0, row_count)
        for row in range(row_count):
            for column in range(result.shape[1]):
                value = output_buffer[row, column] * output_transform[FACTOR, column] + output_transform[OFFSET, column]
                floor = output_transform[FLOOR, column]
                ceiling = output_transform[CEILING, column]
                if value < floor:
                    clipped_value = floor
                elif value > ceiling:
                    clipped_value = ceiling
                else:
                    clipped_value = value
                result[first_row + row, column] = clipped_value
    set_float_mode(previous_mode)
    return is_out_of_distribution


@jit
def _has_out_of_distribution_value(inputs: Array, row_count: int, scaling: Array) -> Any:
    flagged_column_counts = broadcast_scalar(0.0)
    for column in range(0, inputs.shape[1], LANES):
        minimum = load(scaling, EXPECTED_MINIMUM, column)
        maximum = load(scaling, EXPECTED_MAXIMUM, column)
        missing_fill = load(scaling, MISSING_FILL, column)
        flags = broadcast_scalar(0.0)
        for row in range(row_count):
            value = load(inputs, row, column)
            value = where(value == value, value, missing_fill)
            # NaN fails both comparisons, so it sets the flag too.
            flags = where(value > minimum, where(value < maximum, flags, 1.0), 1.0)
        flagged_column_counts += where(mask_first_lanes(inputs.shape[1] - column), flags, 0.0)
    return extract_first_lane(reduce_max(flagged_column_counts)) > 0
