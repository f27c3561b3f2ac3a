"""Deliberate out-of-bounds accesses. `test_memory` runs them in a subprocess to check that guard pages detect them."""

import numpy as np

from neurond_models.kernels.ops.activations import add_in_place
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.tape import execute_calls


def test_access_after_buffer_end():
    """Access row 3 of a buffer that has 3 rows."""
    execute_calls(add_in_place(allocate_zeros(3, 5), allocate_zeros(4, 5)).for_rows(0, 4))


def test_access_before_buffer_start():
    """Access row 3 of a reversed view that has 3 rows, which is the memory before the buffer."""
    reversed_rows = np.flipud(allocate_zeros(3, 5))
    execute_calls(add_in_place(allocate_zeros(4, 5), reversed_rows).for_rows(0, 4))
