import numpy as np

from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops.losses import apply_softmax, compute_softmax_loss
from neurond_models.kernels.ops.step_state import STEP_STATE_DTYPE
from neurond_models.kernels.runtime.buffers import allocate_zeros, copy_to_buffer
from neurond_models.kernels.runtime.tape import execute_calls
from tests.models.kernels.samples import WIDTHS, draw_normal
from tests.support.reference_implementations import softmax


def run_softmax_loss(logits, targets, offsets, row_weights, row_ranges):
    """Return the gradients and the row losses, from 1 call per range of rows."""
    gradients = allocate_zeros(*logits.shape)
    row_losses = allocate_zeros(len(logits), LANES)
    step_state = np.zeros((), STEP_STATE_DTYPE)
    step_state["gradient_scale"] = 0.5
    buffers = map(copy_to_buffer, (logits, targets, offsets))
    batch_indices = np.arange(len(logits), dtype=np.int32)
    call = compute_softmax_loss(*buffers, gradients, row_losses, batch_indices, row_weights, step_state)
    execute_calls(*(call.for_rows(*row_range) for row_range in row_ranges))
    return gradients, row_losses


def test_softmax_loss_matches_numpy_and_does_not_depend_on_row_ranges():
    rng = np.random.default_rng(0)
    for width in WIDTHS:
        logits = draw_normal(rng, 37, width) * rng.choice([1, 300], (37, 1))
        targets = np.eye(width)[rng.integers(width, size=37)]
        offsets = draw_normal(rng, width)
        row_weights = rng.random(37, np.float32)
        gradients, row_losses = run_softmax_loss(logits, targets, offsets, row_weights, [(0, 37)])

        shifted = logits + offsets
        expected_losses = np.logaddexp.reduce(shifted, axis=1) - (targets * shifted).sum(1)
        np.testing.assert_allclose(row_losses.sum(1), expected_losses * row_weights, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(gradients, (softmax(shifted) - targets) * row_weights[:, None] / 2, atol=1e-5)
        divided = run_softmax_loss(logits, targets, offsets, row_weights, [(0, 3), (3, 21), (21, 37)])
        assert (divided[0] == gradients).all()
        assert (divided[1] == row_losses).all()


def test_softmax_ignores_padding_and_does_not_overflow():
    rng = np.random.default_rng(0)
    for width in WIDTHS:
        # Row 1 is far below the zeros of the padding. Rows 2 and 3 overflow an exponential that is not shifted.
        logits = draw_normal(rng, 4, width) * [[1], [1], [1e4], [1e30]] - [[0], [500], [0], [0]]
        values = copy_to_buffer(logits)
        expected = softmax(values.astype(np.float64))
        execute_calls(apply_softmax(values, allocate_zeros(width)).for_rows(0, 4))
        np.testing.assert_allclose(values, expected, atol=1e-6)
