from threading import Event

import numpy as np
import pytest

from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.objective import Objective, ScaledMatrix
from neurond_models.engine.optimizers import SGD, Adam
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, SolverConfig
from neurond_models.engine.solvers.gradient_descent import GradientDescentSolver
from neurond_models.engine.transforms import InputScaling
from neurond_models.kernels.ops.losses import compute_squared_loss

RNG = np.random.default_rng(0)
# Wide enough that the gradient has several blocks.
INPUTS = RNG.normal(size=(19, 131)).astype(np.float32)
TARGETS = RNG.normal(size=(19, 150))


def create_solver(layer, optimizer):
    objective = Objective(compute_squared_loss, ScaledMatrix(TARGETS, InputScaling.create_identity(150)))
    inputs = ScaledMatrix(INPUTS, InputScaling.create_identity(131))
    config = SolverConfig(inputs=inputs, objective=objective, batch_size=19, epoch_count=1)
    member = Member(layers=[layer], row_indices=np.arange(19, dtype=np.int32), seed=0)
    return GradientDescentSolver(member, config, optimizer, TrainingResources())


@pytest.mark.parametrize("max_norm", [None, 0.5])
def test_solver_clips_the_gradient_of_any_parameter(max_norm):
    layer = Dense("layer0", 131, 150, initial_bound=0)
    layer.weights.max_gradient_norm = max_norm
    create_solver(layer, SGD(learning_rate=1)).train_slice(1, Event())

    expected = np.c_[np.ones(19), INPUTS].T @ TARGETS / 19
    if max_norm:
        expected *= max_norm / np.linalg.norm(expected)
    np.testing.assert_allclose(layer.weights.value, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "expected_copy_count"),
    [
        (SGD(learning_rate=1), 1),
        (SGD(learning_rate=1, momentum=0.9), 2),
        (Adam(learning_rate=1, beta1=0.9, beta2=0.99, average_weights=True), 4),
    ],
)
def test_solver_allocates_only_the_state_that_the_optimizer_uses(optimizer, expected_copy_count):
    layer = Dense("layer0", 131, 150, initial_bound=0)
    buffers = create_solver(layer, optimizer).get_state_buffers()
    assert sum(buffer.size for buffer in buffers) == expected_copy_count * layer.weights.size
