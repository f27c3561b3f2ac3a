import numpy as np
import pytest

from neurond_models.engine.graph import GraphBuilder
from neurond_models.engine.layers.activations import Activation
from neurond_models.kernels.ops.activations import ACTIVATIONS
from neurond_models.kernels.runtime.tape import execute_calls
from tests.models.kernels.samples import WIDTHS, draw_normal
from tests.support.reference_implementations import ACTIVATION_FUNCTIONS


def run_forward_and_backward(activation, inputs):
    """Return the activation's outputs, and the gradient of their sum with respect to `inputs`."""
    graph = GraphBuilder(len(inputs))
    x = graph.allocate_tensor(inputs.shape[1], requires_gradient=True)
    x.values[...] = inputs
    x.gradients[...] = 1
    graph.build_forward([Activation(activation)], x)
    graph.build_backward()
    execute_calls(*(call.for_rows(0, len(inputs)) for call in graph.forward_calls + graph.backward_calls))
    return x.values, x.gradients


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_and_derivative_match_numpy(activation):
    rng = np.random.default_rng(0)
    reference = ACTIVATION_FUNCTIONS[activation]
    for width in WIDTHS:
        inputs = draw_normal(rng, 3, width) * [[0.01], [3], [200]]
        actual_values, actual_gradients = run_forward_and_backward(activation, inputs)
        expected_gradients = (reference(inputs + 1e-7) - reference(inputs - 1e-7)) / 2e-7
        np.testing.assert_allclose(actual_values, reference(inputs), rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(actual_gradients, expected_gradients, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_propagates_nan(activation):
    values, _ = run_forward_and_backward(activation, np.full((1, 1), np.nan))
    assert np.isnan(values[0, 0])
