import numpy as np
import pytest

from neurond_models.kernels.ops.bases import add_basis_terms, project_onto_bases
from neurond_models.kernels.ops.losses import compute_pinball_loss
from neurond_models.kernels.ops.step_state import STEP_STATE_DTYPE
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.tape import execute_calls
from tests.models.kernels.samples import draw_normal


@pytest.mark.parametrize("width", [1, 17])
def test_basis_ops_match_einsum(width):
    rng = np.random.default_rng(0)
    bases = draw_normal(rng, 4, 5, width)
    coefficients = draw_normal(rng, 4, 3)
    outputs = draw_normal(rng, 4, width)
    expected = outputs + np.einsum("rb,rbc->rc", coefficients, bases[:, :3])
    execute_calls(add_basis_terms(coefficients, bases, outputs).for_rows(0, 4))
    np.testing.assert_allclose(outputs, expected, atol=1e-5)

    execute_calls(project_onto_bases(outputs, bases, coefficients).for_rows(0, 4))
    np.testing.assert_allclose(coefficients, np.einsum("rc,rbc->rb", outputs, bases[:, :3]), atol=1e-4)


def test_pinball_loss_matches_definition_and_skips_missing_targets():
    rng = np.random.default_rng(0)
    outputs = draw_normal(rng, 4, 21)
    targets = draw_normal(rng, 4, 21)
    targets[1, 2] = np.nan
    gradients = allocate_zeros(4, 21)
    row_losses = allocate_zeros(4, 16)
    step_state = np.zeros((), STEP_STATE_DTYPE)
    step_state["gradient_scale"] = 0.5
    indices = np.arange(4, dtype=np.int32)
    call = compute_pinball_loss(
        outputs, targets, allocate_zeros(21), gradients, row_losses, indices, np.empty(0, np.float32), step_state
    )
    execute_calls(call.for_rows(0, 4))

    medians, below, above = np.hsplit(outputs, 3)
    errors = targets[:, None, :7] - np.stack([medians, medians - below, medians + above], axis=1)
    slopes = np.where(np.isnan(errors), 0, np.array([[0.5], [0.1], [0.9]]) - (errors < 0))
    np.testing.assert_allclose(row_losses.sum(1), np.nansum(slopes * errors, (1, 2)) / 21, rtol=1e-5)
    np.testing.assert_allclose(gradients.reshape(4, 3, 7), -0.5 * slopes * [[1], [-1], [1]], rtol=1e-5)
