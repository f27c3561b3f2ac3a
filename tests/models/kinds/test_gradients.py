"""One SGD step with learning rate 1 equals the gradient, which is compared with finite differences of a reference."""

import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.specs import BP, MLP
from tests.models.samples import build_table, train_version
from tests.support.reference_implementations import (
    ACTIVATION_FUNCTIONS,
    assert_tensors_close,
    compute_logits,
    compute_numerical_gradient,
    make_random_weights,
    sigmoid,
    softmax,
)

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(19, 3))
LABELS = np.arange(19) % 3
CATEGORIES = np.array(list("aab" * 6 + "c"))
MULTILABEL_TARGETS = (RNG.random((19, 3)) < 0.4).astype(int)
RAW_TARGETS = RNG.normal(size=(19, 3))
REGRESSION_TARGETS = (RAW_TARGETS - RAW_TARGETS.mean(0)) / RAW_TARGETS.std(0)  # Training standardizes targets too.
SGD_STEP_OPTIONS = {
    "epochs": 1,
    "batch_size": 1000,
    "learning_rate": 1,
    "optimizer": "sgd",
    "momentum": 0,
    "validation": 0,
}
MLP_STEP_OPTIONS = {
    "members": 1,
    "dropout": 0,
    "weight_decay": 0,
    "averaging": False,
    "schedule": "constant",
    **SGD_STEP_OPTIONS,
}


def compute_cross_entropy(logits, labels=LABELS):
    return -np.log(softmax(logits)[np.arange(len(logits)), labels])


def compute_binary_cross_entropy(logits):
    return -np.log(sigmoid(logits * (2 * MULTILABEL_TARGETS - 1))).sum(1)


def compute_half_squared_error(outputs):
    return 0.5 * ((outputs - REGRESSION_TARGETS) ** 2).sum(1)


def assert_step_matches_gradient(compute_loss, initial_weights, version):
    updated_weights = version.get_weights()
    steps = {name: tensor - updated_weights[name] for name, tensor in initial_weights.items()}
    assert_tensors_close(steps, compute_numerical_gradient(compute_loss, initial_weights))


@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
@pytest.mark.parametrize(
    ("targets", "compute_row_losses", "reported_loss_scale"),
    [
        pytest.param(LABELS, compute_cross_entropy, 1, id="multiclass"),
        pytest.param(MULTILABEL_TARGETS, compute_binary_cross_entropy, 1 / 3, id="multilabel"),
        pytest.param(REGRESSION_TARGETS, compute_half_squared_error, 2 / 3, id="regression"),
    ],
)
def test_mlp_gradient_for_each_activation_and_loss(activation, targets, compute_row_losses, reported_loss_scale):
    def compute_loss(weights):
        return compute_row_losses(compute_logits(weights, ROWS, activation)).mean()

    initial_weights = make_random_weights(3, 17, 5, 3)
    spec = MLP(activation=activation, encoding="none", **MLP_STEP_OPTIONS)
    version = train_version(ROWS, targets, weights=initial_weights, spec=spec)
    assert_step_matches_gradient(compute_loss, initial_weights, version)
    expected_loss = compute_loss(initial_weights) * reported_loss_scale
    assert version.summary.history[0].loss == pytest.approx(expected_loss, rel=1e-5)


@pytest.mark.parametrize(
    ("targets", "encoded_targets", "output_activation"),
    [
        pytest.param(LABELS, np.eye(3)[LABELS], sigmoid, id="multiclass"),
        pytest.param(MULTILABEL_TARGETS[:, 0], MULTILABEL_TARGETS[:, :1], sigmoid, id="binary"),
        pytest.param(MULTILABEL_TARGETS, MULTILABEL_TARGETS, sigmoid, id="multilabel"),
        pytest.param(REGRESSION_TARGETS, REGRESSION_TARGETS, np.positive, id="regression"),
    ],
)
def test_bp_gradient_of_half_squared_error(targets, encoded_targets, output_activation):
    def compute_loss(weights):
        outputs = output_activation(compute_logits(weights, ROWS, "sigmoid"))
        return 0.5 * ((encoded_targets - outputs) ** 2).sum(1).mean()

    initial_weights = make_random_weights(3, 6, 4, encoded_targets.shape[1])
    version = train_version(ROWS, targets, weights=initial_weights, spec=BP(encoding="none", **SGD_STEP_OPTIONS))
    assert_step_matches_gradient(compute_loss, initial_weights, version)


def test_gradient_when_class_count_exceeds_simd_width():
    labels = np.arange(19)

    def compute_loss(weights):
        return compute_cross_entropy(compute_logits(weights, ROWS), labels).mean()

    initial_weights = make_random_weights(3, 19)
    spec = MLP(task="classification", encoding="none", **MLP_STEP_OPTIONS)
    version = train_version(ROWS, labels, weights=initial_weights, spec=spec)
    assert_step_matches_gradient(compute_loss, initial_weights, version)


def test_gradient_of_wide_layer_updated_in_blocks():
    rows = RNG.normal(size=(19, 131))
    initial_weights = make_random_weights(131, 150, 101, 3)
    spec = MLP(activation="tanh", encoding="none", **MLP_STEP_OPTIONS)
    updated_weights = train_version(rows, LABELS, weights=initial_weights, spec=spec).get_weights()

    def compute_loss(name, perturbation):
        weights = initial_weights | {name: initial_weights[name] + perturbation}
        return compute_cross_entropy(compute_logits(weights, rows, "tanh")).mean()

    for name, tensor in initial_weights.items():
        direction = RNG.normal(size=tensor.shape)
        expected = (compute_loss(name, 1e-6 * direction) - compute_loss(name, -1e-6 * direction)) / 2e-6
        assert ((tensor - updated_weights[name]) * direction).sum() == pytest.approx(expected, abs=1e-4)


def test_gradient_with_one_hot_columns_and_row_weights():
    row_weights = RNG.uniform(0.1, 3, 19)
    rare_level_feature = np.zeros(19)
    features = np.c_[ROWS[:, 0], rare_level_feature, CATEGORIES[:, None] == list("abc"), ROWS[:, 1]]

    def compute_loss(weights):
        return np.average(compute_cross_entropy(compute_logits(weights, features, "tanh")), weights=row_weights)

    table = build_table(p=ROWS[:, 0], category=CATEGORIES, q=ROWS[:, 1], w=row_weights, y=LABELS)
    initial_weights = make_random_weights(6, 4, 3)
    spec = MLP(activation="tanh", encoding="none", **MLP_STEP_OPTIONS)
    version = train_version(table, target=["y"], weight="w", weights=initial_weights, spec=spec)
    assert_step_matches_gradient(compute_loss, initial_weights, version)


def test_gradient_of_embeddings():
    incomplete_values = np.where(ROWS[:, 1] > 1, np.nan, ROWS[:, 1])
    update_values = RNG.normal(size=19)  # These fall between the parent's knots.
    table = build_table(x=ROWS[:, 0], incomplete=incomplete_values, category=CATEGORIES, y=LABELS)
    options = MLP_STEP_OPTIONS | {"learning_rate": 0.02, "epochs": 30}
    parent = train_version(
        table, target=["y"], spec=MLP(activation="silu", encoding="embedding", hidden=(5,), **options)
    )
    child = train_version(table | build_table(x=update_values), parent=parent, spec=MLP(epochs=1, learning_rate=0.1))
    exported_weights = parent.get_weights()
    parent_tensors = version_file.read_tensors(parent.to_bytes())
    child_tensors = version_file.read_tensors(child.to_bytes())
    initial_weights = {
        name: tensor for name, tensor in parent_tensors.items() if name.startswith(("layer", "embedding"))
    }

    def embed_column(values, name, embedding_table):
        knots = exported_weights[f"encoder.{name}.knots"]
        standardized = (values - exported_weights[f"encoder.{name}.shift"]) * exported_weights[f"encoder.{name}.scale"]
        clipped = standardized / np.sqrt(1 + (standardized / 3) ** 2)
        knot_vectors = embedding_table[: len(knots)].cumsum(0)
        knot_vectors = (knot_vectors - knot_vectors.mean(0)) / np.sqrt(len(knots)) + np.outer(knots, [1, 0, 0, 0])
        interpolated = np.stack([np.interp(clipped, knots, component) for component in knot_vectors.T], 1)
        missing_vector = embedding_table[len(knots)] + [0, 1, 0, 0]
        return np.where(np.isnan(values)[:, None], missing_vector, interpolated)

    def compute_loss(weights):
        offsets = np.cumsum([len(exported_weights[f"encoder.{name}.knots"]) + 1 for name in ("x", "incomplete")])
        x_table, incomplete_table, category_table = np.split(weights["embedding.learned"].reshape(-1, 4), offsets)
        embeddings = [
            embed_column(update_values, "x", x_table),
            embed_column(incomplete_values, "incomplete", incomplete_table),
            category_table[1 + np.searchsorted(list("abc"), CATEGORIES)],
        ]
        features = np.hstack(embeddings) * weights["embedding.scales"].repeat(4)
        return compute_cross_entropy(compute_logits(weights, features, "silu")).mean()

    assert child.summary.history[0].loss == pytest.approx(compute_loss(initial_weights), rel=1e-5)
    for name, gradient in compute_numerical_gradient(compute_loss, initial_weights).items():
        step = initial_weights[name] - child_tensors[name]
        learning_rate = (step * gradient).sum() / (gradient**2).sum()  # The learning rate differs per tensor.
        assert learning_rate > 0.01
        np.testing.assert_allclose(step / learning_rate, gradient, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("dropout", [0.2, 0.5])
def test_dropout_zeroes_requested_fraction_and_rescales_remaining_units(dropout):
    initial_weights = make_random_weights(3, 201, 3)
    rows = ROWS[:1]
    masks = []
    for seed in range(5):
        spec = MLP(activation="tanh", encoding="none", seed=seed, **MLP_STEP_OPTIONS | {"dropout": dropout})
        version = train_version(rows, LABELS[:1], classes=[0, 1, 2], weights=initial_weights, spec=spec)
        masks.append(version.get_weights()["layer0.bias"] != initial_weights["layer0.bias"].astype(np.float32))
    assert 1 - np.mean(masks) == pytest.approx(dropout, abs=0.05)
    assert len({mask.tobytes() for mask in masks}) == 5

    def compute_loss(weights):
        hidden = np.tanh(rows @ weights["layer0.weight"] + weights["layer0.bias"]) * masks[-1] / (1 - dropout)
        return compute_cross_entropy(hidden @ weights["layer1.weight"] + weights["layer1.bias"], 0).mean()

    assert_step_matches_gradient(compute_loss, initial_weights, version)


def test_dropout_mask_is_resampled_per_row_and_step_and_disabled_in_prediction():
    initial_weights = make_random_weights(3, 201, 3)
    initial_bias = initial_weights["layer0.bias"].astype(np.float32)
    for row_count, epochs in ((12, 1), (1, 12)):
        options = MLP_STEP_OPTIONS | {"dropout": 0.5, "epochs": epochs, "learning_rate": 0.01}
        spec = MLP(activation="tanh", encoding="none", **options)
        version = train_version(
            ROWS[:row_count], LABELS[:row_count], classes=[0, 1, 2], weights=initial_weights, spec=spec
        )
        assert (version.get_weights()["layer0.bias"] != initial_bias).mean() > 0.98
    assert len({version.predict(ROWS[:1]).probabilities.tobytes() for _ in range(100)}) == 1
    expected = softmax(compute_logits(version.get_weights(), ROWS, "tanh"))
    np.testing.assert_allclose(version.predict(ROWS).probabilities, expected, atol=1e-6)
