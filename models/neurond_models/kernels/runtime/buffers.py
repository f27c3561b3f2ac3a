"""Allocation of float32 arrays with the alignment and row padding that kernels require."""

import math

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.compiler.simd import LANES

_FLOATS_PER_CACHE_LINE = 16


def pad_to_lanes(size: int) -> int:
    """Return `size` rounded up to a multiple of `LANES`."""
    return (size + LANES - 1) // LANES * LANES


def allocate_aligned(item_count: int) -> Array:
    """Return `item_count` float32 zeros that start on a cache line. The guard-page tests replace this function."""
    memory = np.zeros(item_count + _FLOATS_PER_CACHE_LINE, np.float32)
    start = (-memory.ctypes.data // memory.itemsize) % _FLOATS_PER_CACHE_LINE
    return memory[start : start + item_count]


def allocate_zeros(*shape: int) -> Array:
    """Return float32 zeros of `shape`, as a view whose rows are aligned and padded to a multiple of `LANES`."""
    outer_shape = shape[:-1]
    column_count = shape[-1]
    row_stride = pad_to_lanes(column_count)
    if row_stride > 4 * _FLOATS_PER_CACHE_LINE:
        # Otherwise a matmul panel would straddle 2 cache lines in every other row.
        row_stride += -row_stride % _FLOATS_PER_CACHE_LINE
    if row_stride % (8 * _FLOATS_PER_CACHE_LINE) == 0:
        # With this stride, a column would map to only a few cache sets and cause conflict misses.
        row_stride += _FLOATS_PER_CACHE_LINE
    memory = allocate_aligned(math.prod(outer_shape) * row_stride)
    return memory.reshape(*outer_shape, row_stride)[..., :column_count]


def copy_to_buffer(values: Array) -> Array:
    """Return a float32 copy of `values` with the layout of `allocate_zeros`."""
    buffer = allocate_zeros(*values.shape)
    buffer[...] = values
    return buffer
