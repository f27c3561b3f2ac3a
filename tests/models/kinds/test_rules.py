"""Learning rules compared with reference implementations. Most use full batches, so row order has no effect."""

from itertools import permutations, product

import numpy as np
import pytest

from neurond_models.specs import BP, MLP, Adaline, Perceptron
from tests.models.samples import train_version
from tests.support.reference_implementations import assert_tensors_close, make_random_weights, sigmoid, softmax

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(23, 5))
DESIGN_MATRIX = np.c_[np.ones(len(ROWS)), ROWS]
LABELS = (ROWS @ RNG.normal(size=(5, 3))).argmax(1)
BIPOLAR_LABELS = np.where(ROWS[:, 0] + ROWS[:, 1] > 0.3, 1, -1)
FULL_BATCH_OPTIONS = {"encoding": "none", "batch_size": len(ROWS)}
TRUTH_TABLE_INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def stack_layer_parameters(weights, layer_index=0):
    """Return a layer's parameters with the bias in row 0, shape (1 + input_count, output_count)."""
    return np.vstack([weights[f"layer{layer_index}.bias"], weights[f"layer{layer_index}.weight"]])


def unstack_layer_parameters(parameters):
    return {"layer0.bias": parameters[0], "layer0.weight": parameters[1:]}


@pytest.mark.parametrize("learning_rate", [1, 0.25])
def test_binary_perceptron_matches_reference(learning_rate):
    expected = np.zeros(6)
    epoch_count = 1
    while True:
        is_misclassified = np.where(DESIGN_MATRIX @ expected > 0, 1, -1) != BIPOLAR_LABELS
        if not is_misclassified.any():
            break
        expected += learning_rate * BIPOLAR_LABELS[is_misclassified] @ DESIGN_MATRIX[is_misclassified]
        epoch_count += 1
    version = train_version(ROWS, BIPOLAR_LABELS, spec=Perceptron(learning_rate=learning_rate, **FULL_BATCH_OPTIONS))
    np.testing.assert_allclose(stack_layer_parameters(version.get_weights())[:, 0], expected, atol=1e-5)
    assert version.summary.stop_reason == "converged"
    assert version.summary.history[-1].epoch == epoch_count


def test_multiclass_perceptron_matches_reference():
    expected = np.zeros((6, 3))
    one_hot = np.eye(3)
    while True:
        predicted_labels = (DESIGN_MATRIX @ expected).argmax(1)
        if (predicted_labels == LABELS).all():
            break
        expected += DESIGN_MATRIX.T @ (one_hot[LABELS] - one_hot[predicted_labels])
    version = train_version(ROWS, LABELS, spec=Perceptron(learning_rate=1, **FULL_BATCH_OPTIONS))
    np.testing.assert_allclose(stack_layer_parameters(version.get_weights()), expected, atol=1e-4)


def test_perceptron_predicts_negative_class_when_score_is_zero():
    initial_weights = unstack_layer_parameters(np.array([[0], [1]]))
    spec = Perceptron(**FULL_BATCH_OPTIONS)
    version = train_version(np.array([0, 1]), np.array([-1, 1]), weights=initial_weights, spec=spec)
    assert stack_layer_parameters(version.get_weights()).tolist() == [[0], [1]]
    assert version.predict(np.array([0, 1e-6])).values.tolist() == [-1, 1]


@pytest.mark.parametrize("encoding", ["none", "standard"])
def test_perceptron_converges_on_nand_for_any_seed(encoding):
    for seed in range(20):
        spec = Perceptron(seed=seed, encoding=encoding)
        version = train_version(TRUTH_TABLE_INPUTS, np.array([1, 1, 1, 0]), spec=spec)
        assert version.summary.stop_reason == "converged"
        assert version.predict(TRUTH_TABLE_INPUTS).values.tolist() == [1, 1, 1, 0]


def test_perceptron_reports_non_convergence_on_xor():
    summary = train_version(TRUTH_TABLE_INPUTS, np.array([0, 1, 1, 0]), spec=Perceptron()).summary
    assert summary.stop_reason == "epochs"
    assert any("did not converge" in note for note in summary.notes)


def test_perceptron_approximates_best_hyperplane_on_non_separable_data():
    rows = RNG.normal(size=(2000, 5))
    true_labels = rows[:, 0] > 0
    noisy_labels = true_labels ^ (RNG.random(2000) < 0.1)
    for seed in range(3):
        version = train_version(rows, noisy_labels, spec=Perceptron(seed=seed, epochs=20))
        assert (version.predict(rows).values == true_labels).mean() > 0.9


def test_adaline_matches_reference_delta_rule():
    expected = np.zeros(6)
    for _ in range(6):
        expected += 0.1 * (BIPOLAR_LABELS - DESIGN_MATRIX @ expected) @ DESIGN_MATRIX / len(ROWS)
    version = train_version(ROWS, BIPOLAR_LABELS, spec=Adaline(epochs=6, learning_rate=0.1, **FULL_BATCH_OPTIONS))
    np.testing.assert_allclose(stack_layer_parameters(version.get_weights())[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("encoding", ["none", "standard"])
def test_adaline_converges_to_least_squares_solution(encoding):
    rows = RNG.normal([0, 1, -2], [1, 3, 0.5], (500, 3))
    targets = rows @ [2, -1, 4] + 10 + RNG.normal(size=500)
    version = train_version(rows, targets, spec=Adaline(validation=0, encoding=encoding))
    expected = np.linalg.lstsq(np.c_[np.ones(500), rows], targets)[0]
    np.testing.assert_allclose(stack_layer_parameters(version.get_weights())[:, 0], expected, atol=0.02)


def compute_bp_updates(parameters, row, target):
    """Return the negative gradient for 1 row. Both it and `parameters` are laid out as in `stack_bp_parameters`."""
    inputs = np.r_[1, row]
    hidden = np.r_[1, sigmoid(inputs @ parameters["hidden"])]
    outputs = sigmoid(hidden @ parameters["output"])
    output_deltas = (target - outputs) * outputs * (1 - outputs)
    hidden_deltas = (parameters["output"] @ output_deltas * hidden * (1 - hidden))[1:]
    return {"hidden": np.outer(inputs, hidden_deltas), "output": np.outer(hidden, output_deltas)}


def stack_bp_parameters(weights):
    return {"hidden": stack_layer_parameters(weights, 0), "output": stack_layer_parameters(weights, 1)}


def test_online_bp_matches_reference_and_reshuffles_each_epoch():
    initial_weights = make_random_weights(5, 4, 3)
    expected_by_order = {}
    for first_order, second_order in product(permutations(range(3)), repeat=2):
        parameters = stack_bp_parameters(initial_weights)
        for row_index in (*first_order, *second_order):
            for name, update in compute_bp_updates(parameters, ROWS[row_index], np.eye(3)[row_index]).items():
                parameters[name] += 0.7 * update
        expected_by_order[first_order, second_order] = parameters

    observed_orders = set()
    for seed in range(8):
        spec = BP(epochs=2, batch_size=1, learning_rate=0.7, momentum=0, optimizer="sgd", encoding="none", seed=seed)
        version = train_version(ROWS[:3], np.array(list("abc")), weights=initial_weights, spec=spec)
        actual = stack_bp_parameters(version.get_weights())
        matching_orders = [
            order
            for order, expected in expected_by_order.items()
            if all(np.allclose(expected[name], actual[name], atol=1e-6) for name in expected)
        ]
        assert len(matching_orders) == 1
        observed_orders.update(matching_orders)
    assert any(first_order != second_order for first_order, second_order in observed_orders)
    assert len(observed_orders) > 3


def test_bp_with_momentum_matches_reference():
    initial_weights = make_random_weights(5, 4, 3)
    expected = stack_bp_parameters(initial_weights)
    velocities = dict.fromkeys(expected, 0)
    for _ in range(10):
        row_updates = [
            compute_bp_updates(expected, row, target) for row, target in zip(ROWS, np.eye(3)[LABELS], strict=True)
        ]
        for name in expected:
            velocities[name] = 0.8 * velocities[name] + 0.5 * np.mean([updates[name] for updates in row_updates], 0)
            expected[name] += velocities[name]
    spec = BP(epochs=10, learning_rate=0.5, momentum=0.8, optimizer="sgd", **FULL_BATCH_OPTIONS)
    version = train_version(ROWS, LABELS, weights=initial_weights, spec=spec)
    assert_tensors_close(stack_bp_parameters(version.get_weights()), expected)


def test_bp_stops_at_target_error_in_target_units():
    targets = 1000 * np.tanh(ROWS[:, 0])
    version = train_version(ROWS, targets, spec=BP(target_error=900))
    assert version.summary.stop_reason == "target_error"
    assert 300 < np.mean((version.predict(ROWS).values - targets) ** 2) <= 900


def compute_schedule_factor(schedule, progress):
    """Return the learning rate multiplier at `progress` in [0, 1]. Warmup lasts for the first 5% of the steps."""
    if schedule == "constant":
        return 1
    if progress < 0.05:
        return progress / 0.05
    decay_progress = (progress - 0.05) / 0.95
    return {"warmup": 1, "linear": 1 - decay_progress, "cosine": (1 + np.cos(np.pi * decay_progress)) / 2}[schedule]


def run_reference_optimizer(parameters, spec):
    """Yield the parameters of a softmax layer after each full-batch step."""
    first_moment = 0
    second_moment = 0
    beta1 = spec.momentum
    beta2 = {"adam": 0.999, "adamw": 0.95}.get(spec.optimizer)
    for step in range(1, spec.epochs + 1):
        gradient = DESIGN_MATRIX.T @ (softmax(DESIGN_MATRIX @ parameters) - np.eye(3)[LABELS]) / len(ROWS)
        if beta2 is None:
            first_moment = beta1 * first_moment + gradient
            direction = first_moment
        else:
            first_moment = beta1 * first_moment + (1 - beta1) * gradient
            second_moment = beta2 * second_moment + (1 - beta2) * gradient**2
            direction = first_moment / (1 - beta1**step) / (np.sqrt(second_moment / (1 - beta2**step)) + 1e-8)
        learning_rate = spec.learning_rate * compute_schedule_factor(spec.schedule, (step - 0.5) / spec.epochs)
        parameters = parameters - learning_rate * (direction + spec.weight_decay * parameters)
        yield parameters


def compute_weight_average(trajectory):
    """Return the polynomial-decay average, in which step t has the interpolation factor 4 / (t + 3)."""
    average = 0
    for step, parameters in enumerate(trajectory, 1):
        average += (parameters - average) * 4 / (step + 3)
    return average


@pytest.mark.parametrize(("optimizer", "momentum"), [("sgd", 0), ("momentum", 0.8), ("adam", 0.9), ("adamw", 0.7)])
@pytest.mark.parametrize("schedule", ["constant", "warmup", "linear", "cosine"])
@pytest.mark.parametrize(("weight_decay", "averaging"), [(0, False), (0.3, False), (0.1, True)])
def test_mlp_optimizer_matches_reference(optimizer, momentum, schedule, weight_decay, averaging):
    options = {"optimizer": optimizer, "momentum": momentum, "weight_decay": weight_decay, "averaging": averaging}
    spec = MLP(epochs=60, learning_rate=0.05, hidden=(), members=1, schedule=schedule, **options, **FULL_BATCH_OPTIONS)
    initial_parameters = np.random.default_rng(0).normal(size=(6, 3))
    trajectory = list(run_reference_optimizer(initial_parameters, spec))
    expected = compute_weight_average(trajectory) if averaging else trajectory[-1]
    version = train_version(ROWS, LABELS, weights=unstack_layer_parameters(initial_parameters), spec=spec)
    np.testing.assert_allclose(stack_layer_parameters(version.get_weights()), expected, atol=2e-5)


def test_epoch_uses_each_row_once_with_partial_last_batch():
    # With an identity matrix as input, weight i changes only when row i is used.
    spec = Adaline(epochs=1, batch_size=5, learning_rate=1e-3, encoding="none")
    actual = train_version(np.eye(23), BIPOLAR_LABELS, spec=spec).get_weights()["layer0.weight"][:, 0]
    np.testing.assert_allclose(actual, BIPOLAR_LABELS * 1e-3 / 5, rtol=0.01)
