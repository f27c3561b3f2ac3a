"""With a `batch_size` below the default, the other defaults adapt so that the error stays near the default's."""

from dataclasses import replace

import numpy as np
import pytest

from neurond_models.specs import BP, CNN, LVQ, MLP, Autoencoder, Elman
from tests.models.samples import assert_same_arrays, make_blobs, train_version


def make_regression_data(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(row_count, 4))
    return x, 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + rng.normal(0, 0.1, row_count)


def make_grid_data(row_count, seed):
    """Return points in the unit cube, labeled with the index of their cell in a 3 x 3 x 3 grid."""
    x = np.random.default_rng(seed).uniform(size=(row_count, 3))
    return x, ((x * 3).astype(int) @ [9, 3, 1]).astype(str)


@pytest.mark.parametrize("encoding", ["embedding", "standard"])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_regression_error_with_small_batch_is_near_default(batch_size, encoding):
    x_train, y_train = make_regression_data(1500, seed=0)
    x_test, y_test = make_regression_data(2000, seed=1)

    def compute_rmse(spec):
        return np.sqrt(np.mean((train_version(x_train, y_train, spec=spec).predict(x_test).values - y_test) ** 2))

    spec = MLP(members=1, hidden=(32, 32), encoding=encoding)
    assert compute_rmse(replace(spec, batch_size=batch_size)) < 1.25 * compute_rmse(spec)


def test_accuracy_with_batch_size_1_is_near_default():
    x_train, y_train = make_grid_data(1500, seed=0)
    x_test, y_test = make_grid_data(2000, seed=1)

    def compute_accuracy(spec):
        return np.mean(train_version(x_train, y_train, spec=spec).predict(x_test).values == y_test)

    spec = MLP(members=1, hidden=(32,))
    assert compute_accuracy(replace(spec, batch_size=1)) > compute_accuracy(spec) - 0.015


@pytest.mark.parametrize(
    ("spec", "learning_rate_factor"),
    [
        (MLP(members=1, hidden=(4,)), 1 / 2),
        (MLP(members=1, hidden=(4,), optimizer="sgd"), 1 / 4),
        (CNN(channels=(2,), hidden=()), 1 / 2),
        (Autoencoder(hidden=(4,)), 1 / 2),
        (BP(hidden=(4,)), 1 / 4),
        (LVQ(), 1 / 2),
        (Elman(members=1, hidden=(4,), window=3), 1 / 2),
    ],
    ids=["mlp", "mlp_sgd", "cnn", "autoencoder", "bp", "lvq", "elman"],
)
def test_smaller_batch_keeps_epochs_and_scales_learning_rate(spec, learning_rate_factor):
    x, y = make_blobs(shape=(4, 4) if isinstance(spec, CNN) else (1,))
    if isinstance(spec, Autoencoder | Elman):
        y = None
    default = train_version(x, y, spec=spec).summary.spec
    scaled = train_version(x, y, spec=replace(spec, batch_size=default.batch_size // 4)).summary.spec
    assert scaled.epochs == default.epochs
    assert scaled.learning_rate == pytest.approx(learning_rate_factor * default.learning_rate)


def test_weight_decay_per_epoch_is_independent_of_batch_size():
    x, y = make_blobs()
    specs = [
        train_version(x, y, spec=MLP(encoding="standard", epochs=1, batch_size=size)).summary.spec
        for size in (None, 8, 1)
    ]
    decay_per_row = [spec.learning_rate * spec.weight_decay / spec.batch_size for spec in specs]
    assert decay_per_row == pytest.approx([decay_per_row[0]] * 3)
    assert [spec.optimizer for spec in specs] == ["adamw", "adam", "adam"]


def test_explicit_options_are_not_scaled():
    spec = MLP(batch_size=1, learning_rate=0.01, optimizer="adamw", weight_decay=0.2, epochs=2)
    resolved_options = train_version(*make_blobs(), spec=spec).summary.spec.get_set_options()
    assert resolved_options.items() >= spec.get_set_options().items()


def test_reported_spec_reproduces_weights():
    x, y = make_blobs()
    version = train_version(x, y, spec=MLP(batch_size=2, epochs=2))
    assert_same_arrays(train_version(x, y, spec=version.summary.spec).get_weights(), version.get_weights())


def test_update_with_other_optimizer_scales_its_default_learning_rate():
    x, y = make_blobs()
    learning_rates = []
    for batch_size in (None, 1):
        parent = train_version(x, y, spec=MLP(batch_size=batch_size, epochs=1))
        learning_rates.append(train_version(x, y, parent=parent, spec=MLP(optimizer="sgd")).summary.spec.learning_rate)
    assert learning_rates[1] == pytest.approx(learning_rates[0] / 32, rel=0.5)
