import numpy as np
import pytest

from neurond_models.kernels.compiler.matmul_tile import MASK, MULTIPLY, RECTIFY
from neurond_models.kernels.ops.activations import add_in_place
from neurond_models.kernels.ops.matmul import Epilogue, append_epilogue, matmul, transpose
from neurond_models.kernels.runtime.buffers import allocate_zeros, copy_to_buffer, pad_to_lanes
from neurond_models.kernels.runtime.tape import execute_calls
from tests.models.kernels.samples import WIDTHS, draw_normal
from tests.support.guard_pages import copy_with_guard_pages


@pytest.mark.parametrize("inner_size", [1, 7, 130])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_matmul_matches_numpy_and_writes_identical_bits_to_only_its_row_range(inner_size, is_transposed):
    rng = np.random.default_rng(0)
    row_count = 21
    row_ranges = [(2, stop) for stop in range(2, row_count)] + [(row_count - 1, row_count)]
    for width in WIDTHS:
        if is_transposed:
            a = copy_with_guard_pages(draw_normal(rng, inner_size, row_count)).T
        else:
            a = copy_with_guard_pages(draw_normal(rng, row_count, inner_size))
        b = copy_to_buffer(draw_normal(rng, inner_size, width))
        full_product = allocate_zeros(row_count, width)
        execute_calls(matmul(a, b, full_product))
        np.testing.assert_allclose(full_product, a.astype(np.float64) @ b, atol=3e-5)

        for start, stop in row_ranges:
            partial_product = allocate_zeros(row_count, width)
            execute_calls(matmul(a, b, partial_product).for_rows(start, stop))
            assert (partial_product[start:stop] == full_product[start:stop]).all()
            assert not partial_product[:start].any()
            assert not partial_product[stop:].any()


def test_blocking_does_not_change_the_order_of_sums():
    rng = np.random.default_rng(0)
    # With factors that are powers of 2, a fused multiply-add rounds exactly as NumPy's addition does.
    a = (2.0 ** rng.integers(-3, 4, (175, 601))).astype(np.float32)
    b = copy_to_buffer(draw_normal(rng, 601, 21))
    actual = copy_to_buffer(np.full((175, 21), np.nan))
    execute_calls(matmul(a, b, actual))
    assert (actual == (a[:, :, None] * b).cumsum(axis=1)[:, -1]).all()


EPILOGUE_CASES = {
    "rectify": (lambda c, operand: Epilogue(operation=RECTIFY), lambda c, operand: np.maximum(c, 0)),
    "mask": (lambda c, operand: Epilogue(operation=MASK, operand=operand), lambda c, operand: c * (operand > 0)),
    "multiply": (lambda c, operand: Epilogue(operation=MULTIPLY, operand=operand), np.multiply),
    "block_call": (lambda c, operand: Epilogue(block_call=add_in_place(operand, c)), np.add),
}


@pytest.mark.parametrize("case", EPILOGUE_CASES)
@pytest.mark.parametrize("epilogue_count", [1, 2])
@pytest.mark.parametrize(("row_count", "inner_size"), [(2, 3), (6, 3), (8, 3), (14, 300), (110, 300)])
def test_epilogue_is_fused_into_a_plain_matmul_and_matches_numpy(case, epilogue_count, row_count, inner_size):
    create_epilogue, apply_reference = EPILOGUE_CASES[case]
    rng = np.random.default_rng(0)
    a = draw_normal(rng, row_count, inner_size)
    for width in WIDTHS:
        b = copy_to_buffer(draw_normal(rng, inner_size, width))
        operand = copy_to_buffer(draw_normal(rng, row_count, width).round(1))  # includes zeros
        expected = allocate_zeros(row_count, width)
        execute_calls(matmul(a, b, expected))

        actual = allocate_zeros(row_count, width)
        calls = [matmul(a, b, actual)]
        for _ in range(epilogue_count):
            append_epilogue(calls, actual, create_epilogue(actual, operand))
            expected = apply_reference(expected, operand)
        assert len(calls) == epilogue_count
        execute_calls(*(call.for_rows(1, row_count) for call in calls))
        assert (actual[1:] == expected[1:]).all()
        assert not actual[0].any()


def test_epilogue_is_not_fused_into_a_matmul_with_another_result():
    product = allocate_zeros(1, 1)
    values = copy_to_buffer(np.array([[-1]]))
    calls = [matmul(np.full((1, 1), -2, np.float32), copy_to_buffer(np.ones((1, 1))), product)]
    append_epilogue(calls, values, Epilogue(operation=RECTIFY))
    execute_calls(*calls)
    assert (product.item(), values.item()) == (-2, 0)


@pytest.mark.parametrize(("b_shape", "c_shape"), [((4, 5), (2, 5)), ((3, 5), (1, 5)), ((3, 5), (2, 6))])
def test_matmul_raises_value_error_for_incompatible_shapes(b_shape, c_shape):
    with pytest.raises(ValueError, match=r"cannot multiply a of shape \(2, 3\)"):
        matmul(allocate_zeros(2, 3), allocate_zeros(*b_shape), allocate_zeros(*c_shape))


def test_transpose_matches_numpy():
    rng = np.random.default_rng(0)
    for row_count in WIDTHS:
        for column_count in WIDTHS:
            source = allocate_zeros(pad_to_lanes(row_count), column_count)
            target = allocate_zeros(pad_to_lanes(column_count), row_count)
            source[:row_count] = draw_normal(rng, row_count, column_count)
            execute_calls(transpose(source, target).for_rows(0, row_count))
            assert (target[:column_count] == source[:row_count].T).all()
