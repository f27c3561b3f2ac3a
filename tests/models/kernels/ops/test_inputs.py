import numba
import numpy as np
import pytest
from numba import types

from neurond_models.kernels.compiler.jit import compile_for_python
from neurond_models.kernels.ops import inputs
from neurond_models.kernels.runtime.buffers import allocate_zeros, pad_to_lanes
from neurond_models.kernels.runtime.tape import execute_calls
from tests.models.kernels.samples import WIDTHS
from tests.support.guard_pages import copy_with_guard_pages

SOURCE_DTYPES = [np.uint8, np.float32, np.float64]
ROW_INDICES = np.array([0, 2, 3, 8], np.int32)


def create_source(rng, width, dtype):
    """Return 9 unpadded rows, the last of which ends at a guard page."""
    return copy_with_guard_pages(rng.uniform(0, 255, (9, width)).astype(dtype))


@pytest.mark.parametrize("dtype", SOURCE_DTYPES)
def test_gather_rows_scales_the_selected_rows(dtype):
    rng = np.random.default_rng(0)
    for width in WIDTHS:
        source = create_source(rng, width, dtype)
        centers, scales = rng.uniform(50, 200, (2, width))
        scaling = allocate_zeros(3, width)
        scaling[inputs.SHIFT] = centers
        scaling[inputs.FINE_SHIFT] = centers - scaling[inputs.SHIFT]
        scaling[inputs.SCALE] = 1 / scales
        actual = allocate_zeros(len(ROW_INDICES), width)
        execute_calls(inputs.gather_rows(source, ROW_INDICES, scaling, actual).for_rows(0, len(ROW_INDICES)))
        expected = (source[ROW_INDICES].astype(np.float64) - centers) / scales
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", SOURCE_DTYPES)
def test_accumulate_statistics_matches_numpy_on_the_selected_rows(dtype):
    rng = np.random.default_rng(0)
    source_type = types.Array(numba.from_dtype(np.dtype(dtype)), 2, "C", readonly=True)
    accumulate = compile_for_python(inputs.accumulate_statistics, source_type, types.int64[::1], types.float64[:, :])
    for width in WIDTHS:
        source = create_source(rng, width, dtype)
        statistics = allocate_zeros(6, 2 * pad_to_lanes(width)).view(np.float64)[:, :width]
        statistics[inputs.MINIMUM] = np.inf
        statistics[inputs.MAXIMUM] = -np.inf
        accumulate(source, ROW_INDICES.astype(np.int64), statistics)

        mean_difference = statistics[inputs.SUM] / statistics[inputs.COUNT]
        variance = statistics[inputs.SUM_OF_SQUARES] / statistics[inputs.COUNT] - mean_difference**2
        mean = statistics[inputs.PIVOT] + mean_difference
        actual = [mean, np.sqrt(variance), statistics[inputs.MINIMUM], statistics[inputs.MAXIMUM]]
        selected = source[ROW_INDICES].astype(np.float64)
        expected = [selected.mean(0), selected.std(0), selected.min(0), selected.max(0)]
        np.testing.assert_allclose(actual, expected, atol=1e-4)
