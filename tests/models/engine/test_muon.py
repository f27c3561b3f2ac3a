"""Muon, compared with a NumPy reference."""

import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.engine.muon import append_orthogonalization
from neurond_models.engine.resources import TrainingResources
from neurond_models.kernels.runtime.buffers import allocate_zeros, pad_to_lanes
from neurond_models.kernels.runtime.tape import execute_calls
from neurond_models.specs import CNN, MLP, Autoencoder
from neurond_models.training.pipeline import train
from neurond_models.training.request import TrainingRequest
from tests.models.samples import train_version
from tests.support.reference_implementations import (
    assert_tensors_close,
    compute_logits,
    compute_numerical_gradient,
    make_random_weights,
    softmax,
)

ROWS = np.random.default_rng(0).normal(size=(40, 3))
LABELS = (ROWS[:, 0] > 0).astype(int) + (ROWS[:, 1] > 0)


def orthogonalize(matrix, iteration_count=3):
    matrix = matrix / np.linalg.norm(matrix)
    for _ in range(iteration_count):
        gram = matrix.T @ matrix
        matrix = 3.4445 * matrix + matrix @ (-4.775 * gram + 2.0315 * gram @ gram)
    return matrix


@pytest.mark.parametrize("iteration_count", [1, 3, 5])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (19, 19), (21, 17), (17, 21), (70, 13), (13, 70)])
def test_orthogonalization_matches_reference(shape, iteration_count):
    values = np.random.default_rng(0).normal(size=shape)
    values[-1] = values[0]  # a singular value of 0, whose rounding error the iterations amplify
    matrix = allocate_zeros(pad_to_lanes(shape[0]), shape[1])[: shape[0]]
    matrix[...] = values / np.linalg.norm(values)
    calls = []
    result = append_orthogonalization(calls, matrix, iteration_count)
    execute_calls(*calls)
    np.testing.assert_allclose(result, orthogonalize(values, iteration_count), atol=5e-4)


def test_muon_updates_hidden_weights_and_adamw_updates_the_rest():
    def compute_loss(weights):
        return -np.log(softmax(compute_logits(weights, ROWS, "tanh"))[np.arange(40), LABELS]).mean()

    initial_weights = make_random_weights(3, 9, 7, 3)
    weights = dict(initial_weights)
    first_moments = dict.fromkeys(weights, 0)
    second_moments = dict.fromkeys(weights, 0)
    averages = dict.fromkeys(weights, 0)
    for step in range(1, 5):
        for name, gradient in compute_numerical_gradient(compute_loss, weights).items():
            first_moments[name] = 0.9 * first_moments[name] + 0.1 * gradient
            second_moments[name] = 0.95 * second_moments[name] + 0.05 * gradient**2
            if name in ("layer0.weight", "layer1.weight"):
                direction = orthogonalize(0.9 * first_moments[name] + 0.1 * gradient) * 0.2 * max(gradient.shape) ** 0.5
            else:
                direction = first_moments[name] / (1 - 0.9**step) / np.sqrt(second_moments[name] / (1 - 0.95**step))
            weights[name] = weights[name] - 0.02 * (direction + 0.05 * weights[name])
            averages[name] = averages[name] + (weights[name] - averages[name]) * 4 / (step + 3)

    options = {"activation": "tanh", "encoding": "none", "validation": 0, "schedule": "constant", "averaging": True}
    spec = MLP(optimizer="muon", epochs=4, batch_size=40, learning_rate=0.02, **options)
    assert_tensors_close(train_version(ROWS, LABELS, weights=initial_weights, spec=spec).get_weights(), averages)


def test_weights_are_independent_of_thread_count():
    spec = MLP(optimizer="muon", encoding="standard", hidden=(130, 90, 70), epochs=2)
    request = TrainingRequest(data=ROWS, labels=LABELS, spec=spec)
    first, second = (train(request, TrainingResources(thread_count=count)).get_weights() for count in (1, 3))
    assert_tensors_close(first, second, tolerance=0)


@pytest.mark.parametrize(
    ("spec", "rows", "labels"),
    [
        (MLP(optimizer="muon", members=2, epochs=30), ROWS, LABELS),
        (CNN(optimizer="muon", epochs=30), ROWS.repeat(12, 1).reshape(40, 6, 6), LABELS),
        (Autoencoder(optimizer="muon", code_size=1, epochs=200), np.c_[ROWS[:, 0], np.abs(ROWS[:, 0])], None),
    ],
    ids=["mlp", "cnn", "autoencoder"],
)
def test_each_kind_reduces_its_loss(spec, rows, labels):
    history = train_version(rows, labels, spec=spec).summary.history
    assert history[-1].loss < 0.7 * history[0].loss


def test_update_resumes_muon_and_resets_the_state_for_another_optimizer():
    parent = train_version(ROWS, LABELS, spec=MLP(optimizer="muon", members=1, epochs=3, batch_size=40, validation=0))
    for optimizer, expected_step_count in (("muon", 4), ("adamw", 1)):
        spec = MLP(optimizer=optimizer, learning_rate=0.01)
        tensors = version_file.read_tensors(train_version(ROWS, LABELS, parent=parent, spec=spec).to_bytes())
        assert tensors["state.steps"].tolist() == [expected_step_count]
