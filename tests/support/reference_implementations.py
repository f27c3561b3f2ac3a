"""Reference implementations of the networks in float64 NumPy, written from their mathematical definitions."""

from itertools import pairwise

import numpy as np


def sigmoid(logits):
    return 0.5 + 0.5 * np.tanh(logits / 2)


def softmax(logits):
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


ACTIVATION_FUNCTIONS = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z * sigmoid(z),
}


def make_random_weights(*layer_widths, seed=0):
    """Return the weights and biases of a dense network, by tensor name. `layer_widths` starts with the input width."""
    rng = np.random.default_rng(seed)
    weights = {}
    for index, (input_count, output_count) in enumerate(pairwise(layer_widths)):
        weights[f"layer{index}.weight"] = rng.normal(0, input_count**-0.5, (input_count, output_count))
        weights[f"layer{index}.bias"] = rng.normal(0, 0.3, output_count)
    return weights


def compute_logits(weights, inputs, activation=None):
    """Return the last layer's pre-activations, shape (row_count, output_count)."""
    values = inputs
    index = 0
    while f"layer{index}.bias" in weights:
        if index > 0:
            values = ACTIVATION_FUNCTIONS[activation](values)
        values = values @ weights[f"layer{index}.weight"] + weights[f"layer{index}.bias"]
        index += 1
    return values


def compute_numerical_gradient(compute_loss, weights, epsilon=1e-6):
    """Return the gradient of `compute_loss(weights)` by central differences, by tensor name."""
    weights = {name: tensor.astype(np.float64) for name, tensor in weights.items()}
    gradients = {}
    for name, tensor in weights.items():
        gradients[name] = np.empty(tensor.shape)
        for index, value in np.ndenumerate(tensor.copy()):
            tensor[index] = value + epsilon
            loss_plus = compute_loss(weights)
            tensor[index] = value - epsilon
            loss_minus = compute_loss(weights)
            tensor[index] = value
            gradients[name][index] = (loss_plus - loss_minus) / (2 * epsilon)
    return gradients


def assert_tensors_close(actual, expected, tolerance=2e-5):
    for name, tensor in expected.items():
        np.testing.assert_allclose(actual[name], tensor, rtol=tolerance, atol=tolerance, err_msg=name)
