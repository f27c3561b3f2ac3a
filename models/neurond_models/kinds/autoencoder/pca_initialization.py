"""Sets an autoencoder's weights so that it computes exactly the principal components and their reconstruction."""

from collections.abc import Sequence

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.dense import Dense
from neurond_models.kernels.linalg import compute_principal_axes

_MAX_SAMPLE_VALUES = 2**22
_MAX_ORTHOGONALIZATION_COST = 2**27  # above this, computing the axes takes seconds


def can_initialize_with_pca(input_count: int, hidden: Sequence[int], code_size: int, activation: str) -> bool:
    can_be_linear = all(activation in ("relu", "silu") and size >= 2 * code_size for size in hidden)
    return can_be_linear and input_count * code_size**2 <= _MAX_ORTHOGONALIZATION_COST


def initialize_with_pca(
    layers: Sequence[AnyLayer], dataset: EncodedDataset, code_size: int, rng: np.random.Generator
) -> None:
    sample_size = max(2 * code_size, _MAX_SAMPLE_VALUES // dataset.encoder.dense_input_count)
    sample = dataset.read_dense_inputs(np.sort(rng.permutation(dataset.train_indices)[:sample_size]))
    mean = sample.mean(0, np.float64)
    axes = compute_principal_axes(sample - mean, code_size, rng)

    dense_layers = [layer for layer in layers if isinstance(layer, Dense)]
    middle = len(dense_layers) // 2
    _set_linear_map(dense_layers[:middle], axes, np.eye(code_size), -np.einsum("c,ck->k", mean, axes))
    _set_linear_map(dense_layers[middle:], np.eye(code_size), axes.T, mean)


def _set_linear_map(layers: Sequence[Dense], input_matrix: Array, output_matrix: Array, bias: Array) -> None:
    """Make `layers`, with ReLU or SiLU between them, compute x @ input_matrix @ output_matrix + bias.

    Both functions satisfy f(z) - f(-z) = z, so 2 units pass each value through a layer. The other units keep their
    random input weights, and their output weights are zero.
    """
    value_count = len(output_matrix)
    for layer in layers[:-1]:
        layer.weights.value[1:, : 2 * value_count] = np.c_[input_matrix, -input_matrix]
        input_matrix = np.eye(layer.output_count, value_count) - np.eye(layer.output_count, value_count, -value_count)
    layers[-1].weights.value[1:] = input_matrix @ output_matrix
    layers[-1].weights.value[0] = bias
