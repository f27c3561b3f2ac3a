"""Rprop and Levenberg-Marquardt, compared with reference implementations that use finite differences."""

from itertools import pairwise

import numpy as np
import pytest

from neurond_models.engine.solvers import levenberg_marquardt
from neurond_models.errors import InvalidSpecError, TooLargeError
from neurond_models.specs import BP
from tests.models.samples import make_blobs, train_version

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(41, 3))
LABELS = np.arange(41) % 3
ROW_WEIGHTS = RNG.uniform(0.5, 2, 41)
TENSOR_SHAPES = {
    f"layer{index}.{suffix}": shape
    for index, (input_count, output_count) in enumerate(pairwise((3, 17, 5, 3)))
    for suffix, shape in (("weight", (input_count, output_count)), ("bias", (output_count,)))
}
TENSOR_SIZES = [np.prod(shape) for shape in TENSOR_SHAPES.values()]
INITIAL_PARAMETERS = RNG.normal(size=sum(TENSOR_SIZES))
ANGLES = np.linspace(-np.pi, np.pi, 200)


def unflatten_parameters(parameters):
    segments = np.split(parameters, np.cumsum(TENSOR_SIZES)[:-1])
    return {
        name: segment.reshape(shape) for (name, shape), segment in zip(TENSOR_SHAPES.items(), segments, strict=True)
    }


def compute_residuals(parameters):
    """Return the row-weighted output errors, shape (row_count * class_count,)."""
    weights = unflatten_parameters(parameters)
    values = ROWS
    for index in range(3):
        logits = values @ weights[f"layer{index}.weight"] + weights[f"layer{index}.bias"]
        values = 1 / (1 + np.exp(-logits))
    return ((values - np.eye(3)[LABELS]) * np.sqrt(ROW_WEIGHTS / ROW_WEIGHTS.sum())[:, None]).ravel()


def compute_jacobian(parameters):
    """Return the Jacobian of the residuals by central differences, shape (residual_count, parameter_count)."""
    differences = [
        compute_residuals(parameters + perturbation) - compute_residuals(parameters - perturbation)
        for perturbation in 1e-6 * np.eye(len(parameters))
    ]
    return np.array(differences).T / 2e-6


def train_parameters(optimizer, epochs):
    """Return the flat parameter vector after training from INITIAL_PARAMETERS."""
    spec = BP(optimizer=optimizer, epochs=epochs, encoding="none", validation=0, batch_size=16)
    initial_weights = unflatten_parameters(INITIAL_PARAMETERS)
    version = train_version(np.c_[ROWS, ROW_WEIGHTS], LABELS, weight="x3", spec=spec, weights=initial_weights)
    weights = version.get_weights()
    return np.concatenate([weights[name].ravel() for name in TENSOR_SHAPES])


def test_rprop_matches_reference():
    expected = INITIAL_PARAMETERS.copy()
    step_sizes = np.full(len(expected), 0.1)
    previous_signs = 0
    for _ in range(6):
        signs = np.sign(compute_jacobian(expected).T @ compute_residuals(expected))
        sign_products = signs * previous_signs
        step_sizes = np.minimum(1, step_sizes * np.select([sign_products > 0, sign_products < 0], [1.2, 0.5], 1))
        previous_signs = np.where(sign_products < 0, 0, signs)
        expected -= previous_signs * step_sizes
    np.testing.assert_allclose(train_parameters("rprop", 6), expected, atol=1e-5)


def test_levenberg_marquardt_matches_reference():
    expected = INITIAL_PARAMETERS
    damping = levenberg_marquardt.INITIAL_DAMPING
    for _ in range(4):
        jacobian = compute_jacobian(expected)
        residuals = compute_residuals(expected)
        while True:
            damped_hessian = jacobian.T @ jacobian + damping * np.eye(len(expected))
            candidate = expected - np.linalg.solve(damped_hessian, jacobian.T @ residuals)
            if np.square(compute_residuals(candidate)).sum() < np.square(residuals).sum():
                break
            damping *= levenberg_marquardt.DAMPING_INCREASE
        expected = candidate
        damping *= levenberg_marquardt.DAMPING_DECREASE
    np.testing.assert_allclose(train_parameters("lm", 4), expected, atol=2e-3)


@pytest.mark.parametrize(("optimizer", "target_error", "max_epochs"), [("lm", 1e-5, 50), ("rprop", 1e-3, 1000)])
def test_sine_fit_reaches_target_error_within_epoch_limit(optimizer, target_error, max_epochs):
    spec = BP(optimizer=optimizer, target_error=target_error, validation=0)
    version = train_version(ANGLES, np.sin(ANGLES), spec=spec)
    assert version.summary.stop_reason == "target_error"
    assert version.summary.history[-1].epoch < max_epochs
    assert np.mean((version.predict(ANGLES[:, None]).values - np.sin(ANGLES)) ** 2) <= target_error


def test_levenberg_marquardt_converges_to_least_squares_solution():
    targets = ROWS @ [1, -2, 3] + ROW_WEIGHTS
    version = train_version(ROWS, targets, spec=BP(optimizer="lm", hidden=(), validation=0))
    assert version.summary.stop_reason == "converged"
    expected = np.linalg.lstsq(np.c_[ROWS, np.ones(len(ROWS))], targets)[0]
    np.testing.assert_allclose(version.get_weights()["layer0.weight"][:, 0], expected[:3], atol=1e-3)


@pytest.mark.parametrize(
    ("parent_optimizer", "child_optimizer"), [("rprop", None), ("lm", None), ("sgd", "lm"), ("lm", "sgd")]
)
def test_update_on_mislabeled_rows_preserves_accuracy(parent_optimizer, child_optimizer):
    rows, labels = make_blobs(row_count=2000, shape=(2,))
    parent = train_version(rows, labels, spec=BP(optimizer=parent_optimizer))
    child = train_version(rows[:30], np.zeros(30, int), parent=parent, spec=BP(optimizer=child_optimizer))
    assert (child.predict(rows).probabilities != parent.predict(rows).probabilities).any()
    assert (child.predict(rows).values == labels).mean() > (parent.predict(rows).values == labels).mean() - 0.02


def test_levenberg_marquardt_rejects_too_many_parameters():
    with pytest.raises(TooLargeError, match=r"2,103 parameters.*cubic.*rprop"):
        train_version(ROWS, LABELS, spec=BP(optimizer="lm", hidden=(300,)))


def test_rprop_rejects_momentum():
    with pytest.raises(InvalidSpecError, match="momentum"):
        train_version(ROWS, LABELS, spec=BP(optimizer="rprop", momentum=0.9))
