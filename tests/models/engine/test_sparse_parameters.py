"""Sparse parameters and the sparse input layer, compared with NumPy references that update every row in every step."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np
import pytest

from neurond_models.engine.graph import collect_parameters
from neurond_models.engine.layers import embedding
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.embedding import Embedding, KnotLookup
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.engine.objective import Objective, ScaledMatrix
from neurond_models.engine.optimizers import SGD, Adam
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers import sparse_update
from neurond_models.engine.solvers.base import Member, SolverConfig
from neurond_models.engine.solvers.gradient_descent import GradientDescentSolver
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.kernels.ops.losses import compute_squared_loss
from neurond_models.kernels.ops.step_state import STEP_STATE_DTYPE, begin_step
from neurond_models.kernels.runtime.tape import execute_calls
from neurond_models.sparse_matrix import SparseFeatures, SparseMatrix, compute_row_offsets
from tests.support.reference_implementations import assert_tensors_close, compute_numerical_gradient


def convert_to_sparse(matrix):
    rows, columns = matrix.nonzero()
    row_offsets = compute_row_offsets(np.count_nonzero(matrix, axis=1))
    return SparseMatrix(row_offsets, columns.astype(np.int32), matrix[rows, columns].astype("f4"), matrix.shape[1])


def generate_matrix(rng, row_count, column_count, density):
    return rng.normal(size=(row_count, column_count)) * (rng.random((row_count, column_count)) < density)


def create_solver(layers, dense_inputs, sparse_inputs, targets, optimizer, batch_size, epoch_count=1, thread_count=1):
    objective = Objective(compute_squared_loss, ScaledMatrix(targets, InputScaling.create_identity(targets.shape[1])))
    inputs = ScaledMatrix(dense_inputs, InputScaling.create_identity(dense_inputs.shape[1]), sparse_inputs)
    config = SolverConfig(inputs=inputs, objective=objective, batch_size=batch_size, epoch_count=epoch_count)
    member = Member(layers=layers, row_indices=np.arange(len(targets), dtype=np.int32), seed=0)
    return GradientDescentSolver(member, config, optimizer, TrainingResources(thread_count=thread_count))


def train_all_epochs(solver, thread_pool=None, thread_count=1):
    while solver.epoch < solver.config.epoch_count:
        solver.train_slice(solver.config.epoch_count, Event(), thread_pool, thread_count)


def randomize_parameters(layers, rng):
    for parameter in collect_parameters(layers):
        parameter.value[...] = rng.normal(0, 0.3, parameter.shape)


def copy_parameters(layers):
    return {index: parameter.value.astype(np.float64) for index, parameter in enumerate(collect_parameters(layers))}


def iterate_batches(row_count, batch_size, step_count):
    """Yield the row indices and the schedule factor of each step of a solver whose seed is 0."""
    state = np.zeros((), STEP_STATE_DTYPE)
    state["max_steps"] = step_count
    state["schedule"] = 3
    batch = np.zeros(batch_size, np.int32)
    call = begin_step(state, np.arange(row_count, dtype=np.int32), np.zeros(row_count, np.int32), batch)
    for _ in range(step_count):
        execute_calls(call)
        state["row_offset"] %= row_count
        yield batch[batch >= 0], float(state["schedule_factor"])


@pytest.mark.parametrize(("output_count", "dense_count"), [(1, 0), (5, 3), (37, 9), (64, 1)])
def test_sparse_input_gradient_matches_finite_differences(output_count, dense_count):
    rng = np.random.default_rng(0)
    matrix = generate_matrix(rng, 7, 12, 0.2)
    matrix[3] = 0
    dense_inputs = rng.normal(size=(7, 2))
    targets = rng.normal(size=(7, 2))
    layers = [
        SparseInput("sparse", 12, output_count, 0, dense_count),
        Activation("tanh"),
        Dense("last", output_count + dense_count, 2, 0),
    ]
    if dense_count:
        layers.insert(0, Dense("first", 2, dense_count, 0))
    else:
        dense_inputs = dense_inputs[:, :0]
    randomize_parameters(layers, rng)

    def compute_loss(weights):
        *first, sparse_weights, bias, last = weights.values()
        columns = [matrix @ sparse_weights + bias, *(dense_inputs @ layer[1:] + layer[0] for layer in first)]
        outputs = np.tanh(np.hstack(columns)) @ last[1:] + last[0]
        return 0.5 * ((outputs - targets) ** 2).sum(1).mean()

    initial = copy_parameters(layers)
    train_all_epochs(create_solver(layers, dense_inputs, convert_to_sparse(matrix), targets, SGD(learning_rate=1), 7))
    steps = {index: initial[index] - value for index, value in copy_parameters(layers).items()}
    assert_tensors_close(steps, compute_numerical_gradient(compute_loss, initial))


@pytest.mark.parametrize("transition_capacity", [4, 1024])
@pytest.mark.parametrize(("weight_decay", "averaging"), [(0, False), (0.5, False), (0, True), (0.5, True)])
@pytest.mark.parametrize(
    "optimizer",
    [SGD(learning_rate=0.1), SGD(learning_rate=0.05, momentum=0.8), Adam(learning_rate=0.05, beta1=0.8, beta2=0.9)],
    ids=["sgd", "momentum", "adam"],
)
def test_deferred_steps_match_eager_reference(monkeypatch, optimizer, weight_decay, averaging, transition_capacity):
    monkeypatch.setattr(sparse_update, "_TRANSITION_CAPACITY", transition_capacity)
    optimizer = replace(optimizer, weight_decay=weight_decay, average_weights=averaging, schedule="cosine")
    rng = np.random.default_rng(0)
    matrix = generate_matrix(rng, 50, 60, 0.04)
    targets = rng.normal(size=(50, 21))
    layer = SparseInput("sparse", 60, 21, 0)
    layer.bias.learning_rate_factor = 0
    layer.weights.value[...] = rng.normal(size=(60, 21))

    weights = layer.weights.value.astype(np.float64)
    average, first_moment, second_moment = np.zeros((3, 60, 21))
    for step, (rows, factor) in enumerate(iterate_batches(50, 4, 39), 1):
        used = matrix[rows].any(0)
        gradient = matrix[rows].T @ (matrix[rows] @ weights - targets[rows]) / 4
        if isinstance(optimizer, SGD):
            first_moment = optimizer.momentum * first_moment + gradient
            direction = first_moment
        else:
            first_moment = 0.8 * first_moment + 0.2 * gradient
            second_moment[used] = 0.9 * second_moment[used] + 0.1 * gradient[used] ** 2
            direction = first_moment / (1 - 0.8**step) / (np.sqrt(second_moment / (1 - 0.9**step)) + 1e-8)
        weights *= 1 - optimizer.learning_rate * factor * weight_decay
        weights -= optimizer.learning_rate * factor * direction
        average += (weights - average) * 4 / (step + 3)

    train_all_epochs(create_solver([layer], np.zeros((50, 0)), convert_to_sparse(matrix), targets, optimizer, 4, 3))
    tolerance = 5e-4 if isinstance(optimizer, Adam) else 2e-5  # the deferred steps approximate epsilon
    np.testing.assert_allclose(layer.weights.value, weights, atol=tolerance)
    if averaging:
        np.testing.assert_allclose(layer.weights.average, average, atol=tolerance)


def test_step_writes_only_selected_rows_until_deferred_updates_are_applied():
    layer = SparseInput("sparse", 40, 3, 0)
    layer.weights.value[...] = 1
    optimizer = SGD(learning_rate=0.1, weight_decay=1, average_weights=True)
    solver = create_solver([layer], np.zeros((40, 0)), convert_to_sparse(np.eye(40)), np.zeros((40, 3)), optimizer, 4)
    solver.steps_per_epoch = 1  # so that the slice ends after 1 step
    solver.train_slice(1, Event())
    is_unselected = (layer.weights.value == 1).all(1)
    assert is_unselected.sum() == 36

    solver.apply_deferred_updates()
    np.testing.assert_allclose(layer.weights.value[is_unselected], 0.9)
    np.testing.assert_allclose(layer.weights.average, layer.weights.value)


def test_dropout_omits_requested_fraction_of_entries_and_rescales_the_others():
    masks = []
    for epoch_count in (1, 2):
        layer = SparseInput("sparse", 2000, 1, 0, dropout=0.3)
        inputs = convert_to_sparse(np.ones((1, 2000)))
        optimizer = SGD(learning_rate=1e-6)
        train_all_epochs(create_solver([layer], np.zeros((1, 0)), inputs, np.ones((1, 1)), optimizer, 1, epoch_count))
        masks.append(layer.weights.value != 0)
        if epoch_count == 1:
            np.testing.assert_allclose(layer.weights.value[masks[0]], 1e-6 / 0.7, rtol=1e-5)
    assert 1 - masks[0].mean() == pytest.approx(0.3, abs=0.03)
    assert 1 - masks[1].mean() == pytest.approx(0.09, abs=0.03)


def test_prediction_matches_reference_and_is_independent_of_batch():
    rng = np.random.default_rng(0)
    matrix = generate_matrix(rng, 150, 3000, 0.01)
    matrix[20:40] = 0.01  # more entries than a batch has room for
    rows = SparseFeatures(rng.normal(size=(150, 3)), convert_to_sparse(matrix))
    layer = SparseInput("sparse", 3000, 37, 0, 3, dropout=0.5)
    randomize_parameters([layer], rng)
    predictor = Predictor(InputScaling.create_identity(3), [[layer]], OutputTransform.create(40))

    outputs, _ = predictor.predict(rows)
    np.testing.assert_allclose(outputs, np.c_[matrix @ layer.weights.value + layer.bias.value, rows.dense], atol=1e-5)
    row_indices = rng.permutation(150)
    np.testing.assert_array_equal(predictor.predict_subset(rows, row_indices), outputs[row_indices])
    np.testing.assert_array_equal(predictor.predict(rows[77:78])[0], outputs[77:78])
    with pytest.raises(ValueError, match="3000 columns"):
        predictor.predict(replace(rows, sparse=convert_to_sparse(matrix[:, 1:])))


def train_embedding(optimizer, batch_size, epoch_count, thread_count=1):
    """Return the trained parameters of a network with 2 large features, a numeric one and a small one."""
    rng = np.random.default_rng(0)
    no_knots = np.zeros(0, np.float32)
    knots = [no_knots, np.array([-1, 0, 1], np.float32), no_knots, no_knots]
    lookup = KnotLookup(knots, np.array([900, 0, 3, 700]), np.ones(4, np.bool))
    positions = np.c_[
        rng.integers(900, size=99), rng.uniform(0, 2, 99), rng.integers(3, size=99), 699 - rng.integers(9, size=99)
    ]
    layers = [Embedding(lookup, 1, 2), Dense("hidden", 16, 600, 0), Activation("tanh"), Dense("last", 600, 1, 0)]
    randomize_parameters(layers, rng)
    targets = rng.normal(size=(99, 1))
    solver = create_solver(layers, positions, None, targets, optimizer, batch_size, epoch_count, thread_count)
    with ThreadPoolExecutor(thread_count) as thread_pool:
        train_all_epochs(solver, thread_pool, thread_count)
    return collect_parameters(layers)


@pytest.mark.parametrize(
    "optimizer",
    [SGD(learning_rate=0.002, momentum=0.5), Adam(learning_rate=0.002, beta1=0.9, beta2=0.95)],
    ids=["momentum", "adam"],
)
def test_sparse_embedding_matches_dense_embedding(monkeypatch, optimizer):
    optimizer = replace(optimizer, weight_decay=5, average_weights=True, schedule="cosine")
    actual = train_embedding(optimizer, 16, 3)
    monkeypatch.setattr(embedding, "_SPARSE_ROW_COST", 10**6)
    expected = train_embedding(optimizer, 16, 3)
    assert not np.array_equal(actual[0].value, expected[0].value)
    for parameter, expected_parameter in zip(actual, expected, strict=True):
        np.testing.assert_allclose(parameter.value, expected_parameter.value, atol=1e-4)
        np.testing.assert_allclose(parameter.average, expected_parameter.average, atol=1e-4)


def test_sparse_embedding_is_independent_of_thread_count():
    optimizer = Adam(learning_rate=0.01, beta1=0.9, beta2=0.95, weight_decay=1, average_weights=True)
    for first, second in zip(train_embedding(optimizer, 48, 3), train_embedding(optimizer, 48, 3, 3), strict=True):
        np.testing.assert_array_equal(first.average, second.average)
