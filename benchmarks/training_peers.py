"""The peers of `training.py`. Each function imports only its own library, and its time excludes compilation."""

from itertools import pairwise
from typing import Any

import numpy as np
from harness import handle_peer_call, time_call


def initialize_layers(widths: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a Glorot-uniform weight, shape (input_count, output_count), and a zero bias for each layer."""
    rng = np.random.default_rng(0)
    layers = []
    for input_count, output_count in pairwise(widths):
        weight = rng.uniform(-1, 1, (input_count, output_count)) * np.sqrt(6 / (input_count + output_count))
        layers.append((weight.astype(np.float32), np.zeros(output_count, np.float32)))
    return layers


def time_jax_mlp(data_path: str, widths: list[int], batch_size: int, epochs: int, repeats: int) -> dict[str, float]:
    """Time all epochs as 1 compiled scan. The partial batch at the end of each epoch is dropped."""
    import jax
    import jax.numpy as jnp

    inputs, labels = map(jnp.asarray, np.load(data_path).values())

    def compute_loss(layers: Any, x: Any, y: Any) -> Any:
        *hidden_layers, (output_weight, output_bias) = layers
        for weight, bias in hidden_layers:
            x = jax.nn.relu(x @ weight + bias)
        log_probabilities = jax.nn.log_softmax(x @ output_weight + output_bias)
        return -jnp.take_along_axis(log_probabilities, y[:, None], 1).mean()

    @jax.jit
    def train_layers(layers: Any, inputs: Any, labels: Any, batches: Any) -> Any:
        def apply_adam_step(state: Any, row_indices: Any) -> Any:
            layers, mean, variance, step = state
            gradient = jax.grad(compute_loss)(layers, inputs[row_indices], labels[row_indices])
            mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
            variance = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, variance, gradient)
            step_size = 1e-3 * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            layers = jax.tree.map(lambda w, m, v: w - step_size * m / (jnp.sqrt(v) + 1e-8), layers, mean, variance)
            return (layers, mean, variance, step + 1), None

        zeros = jax.tree.map(jnp.zeros_like, layers)
        final_state, _ = jax.lax.scan(apply_adam_step, (layers, zeros, zeros, jnp.float32(1)), batches)
        return final_state[0]

    row_count = len(labels)
    epoch_indices = np.tile(np.arange(row_count, dtype=np.int32), (epochs, 1))
    permutations = np.random.default_rng(0).permuted(epoch_indices, axis=1)
    batches = permutations[:, : row_count // batch_size * batch_size].reshape(-1, batch_size)
    arguments = (initialize_layers(widths), inputs, labels, batches)
    compiled = train_layers.lower(*arguments).compile()
    seconds, layers = time_call(lambda: jax.block_until_ready(compiled(*arguments)), repeats)
    return {"seconds": seconds, "loss": float(compute_loss(layers, inputs, labels))}


def time_torch_mlp(data_path: str, widths: list[int], batch_size: int, epochs: int, repeats: int) -> dict[str, float]:
    import torch

    inputs, labels = map(torch.from_numpy, np.load(data_path).values())

    def train_network() -> Any:
        layers = []
        for weight, bias in initialize_layers(widths):
            linear = torch.nn.Linear(*weight.shape)
            linear.load_state_dict({"weight": torch.from_numpy(weight.T), "bias": torch.from_numpy(bias)})
            layers += [linear, torch.nn.ReLU()]
        network = torch.nn.Sequential(*layers[:-1])
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(epochs):
            for row_indices in torch.randperm(len(labels)).split(batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(inputs[row_indices]), labels[row_indices]).backward()
                optimizer.step()
        return network

    torch.set_flush_denormal(True)
    seconds, network = time_call(train_network, repeats)
    return {"seconds": seconds, "loss": torch.nn.functional.cross_entropy(network(inputs), labels).item()}


def measure_sgemm_rate() -> float:
    """Return NumPy's rate for a product of large square float32 matrices, in FLOP/s."""
    size = 2048
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    seconds, _ = time_call(lambda: matrix @ matrix, repeats=10)
    return 2 * size**3 / seconds


def time_sklearn_perceptron(mnist_path: str, epochs: int, repeats: int) -> dict[str, float]:
    from sklearn.linear_model import Perceptron

    mnist = np.load(mnist_path)
    train_inputs = mnist["x_train"].reshape(-1, 784).astype(np.float32) / 255
    test_inputs = mnist["x_test"].reshape(-1, 784).astype(np.float32) / 255
    train_labels = mnist["y_train"]
    seconds, model = time_call(lambda: Perceptron(max_iter=epochs, tol=None).fit(train_inputs, train_labels), repeats)
    return {"seconds": seconds, "accuracy": model.score(test_inputs, mnist["y_test"])}


if __name__ == "__main__":
    handle_peer_call(time_jax_mlp, time_torch_mlp, measure_sgemm_rate, time_sklearn_perceptron)
