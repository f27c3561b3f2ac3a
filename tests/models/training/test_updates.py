"""Incremental training from a parent version."""

from dataclasses import replace

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.errors import InvalidArgumentError
from neurond_models.specs import BP, MLP, Adaline
from neurond_models.versions.version import Version
from tests.models.samples import (
    FAST_SPEC,
    assert_same_arrays,
    build_table,
    convert_to_records,
    make_blobs,
    make_customers,
    train_version,
)

X, Y = make_blobs()
CONSTANT_SCHEDULE_OPTIONS = {
    "members": 1,
    "hidden": (9,),
    "learning_rate": 0.01,
    "schedule": "constant",
    "averaging": False,
}


@pytest.fixture(scope="module")
def churn_version():
    spec = MLP(members=2, hidden=(16,), threshold="f1")
    return train_version(make_customers(1500), target=["churn"], ignore=["spend"], spec=spec)


def get_encoder_weights(version):
    return {name: array for name, array in version.get_weights().items() if name.startswith("encoder.")}


@pytest.mark.parametrize(
    "spec",
    [
        MLP(dropout=0.2, encoding="embedding", **CONSTANT_SCHEDULE_OPTIONS),
        MLP(optimizer="momentum", encoding="standard", **CONSTANT_SCHEDULE_OPTIONS),
        BP(learning_rate=0.5),
    ],
    ids=["adamw", "momentum", "bp"],
)
def test_single_epoch_updates_match_uninterrupted_training(spec):
    actual = train_version(X, Y, spec=replace(spec, epochs=1, validation=0))
    for _ in range(9):
        actual = train_version(X, Y, parent=Version.from_bytes(actual.to_bytes()))
    expected = train_version(X, Y, spec=replace(spec, epochs=10, validation=0))
    assert_same_arrays(actual.get_weights(), expected.get_weights())


def test_update_on_single_class_preserves_accuracy(churn_version):
    update_data = make_customers(100, seed=1)
    labels = update_data["churn"]
    negative_indices = np.flatnonzero(labels.values == labels.levels.index("no"))[:25]
    child = train_version(take_rows(update_data, negative_indices), parent=churn_version)
    test_data = make_customers(1000, seed=2)
    parent_accuracy = churn_version.evaluate(test_data).metrics["accuracy"]
    assert parent_accuracy > 0.8
    assert child.evaluate(test_data).metrics["accuracy"] > parent_accuracy - 0.02


def test_update_preserves_encoder_and_threshold_and_warns_about_unseen_level(churn_version):
    record = convert_to_records(make_customers())[0] | {"plan": "gold", "extra": {}}
    child = train_version([record], parent=churn_version)
    assert child.summary.spec.threshold == churn_version.summary.spec.threshold
    assert child.summary.warnings == ("row 0, column 'plan': the value was not seen in training",)
    assert_same_arrays(get_encoder_weights(child), get_encoder_weights(churn_version))


def test_update_fits_shifted_target():
    parent = train_version(X, X[:, 0] + 0.5, spec=MLP(members=1, hidden=(16,)))
    shifted_y = X[:, 0] + 40.5
    child = train_version(X, shifted_y, parent=parent, spec=MLP(learning_rate=0.01, epochs=100))
    assert child.evaluate(X, shifted_y).metrics["r2"] > 0.95


def test_update_is_independent_of_target_order():
    data = build_table(x=X[:, 0], up=X[:, 0] + 0.5, down=-X[:, 0])
    parent = train_version(data, target=["up", "down"], spec=Adaline(epochs=1))
    actual = train_version(data, target=["down", "up"], parent=parent)
    expected = train_version(data, parent=parent)
    assert_same_arrays(actual.get_weights(), expected.get_weights())


def test_update_inherits_weight_column():
    data = build_table(x=X[:, 0], w=Y, y=Y)
    parent = train_version(data, target=["y"], weight="w", spec=FAST_SPEC)
    assert train_version(data, parent=parent).summary.rows == (Y > 0).sum()


def test_update_of_array_trained_parent_accepts_new_optimizer_and_target_name():
    parent = train_version(X, Y, spec=FAST_SPEC)
    table = build_table(**{f"x{index}": X[:, index] for index in range(5)}, label=Y)
    child = train_version(table, target=["label"], parent=parent, spec=MLP(optimizer="sgd"))
    assert Version.from_bytes(child.to_bytes()).predict(X).values.shape == Y.shape
    assert child.summary.spec.optimizer == "sgd"


@pytest.mark.parametrize(
    ("request_fields", "error_pattern"),
    [
        ({"spec": BP()}, "the kind"),
        ({"spec": MLP(hidden=(3,))}, "hidden"),
        ({"spec": MLP(members=5)}, "members"),
        ({"ignore": ["age"]}, "ignore"),
        ({"classes": ["no", "yes", "maybe"]}, "classes"),
        ({"target": ["member"]}, "the target"),
    ],
)
def test_update_rejects_change_of_architecture_or_schema(churn_version, request_fields, error_pattern):
    with pytest.raises(InvalidArgumentError, match=error_pattern):
        train_version(make_customers(), parent=churn_version, **request_fields)


def test_update_scales_learning_rate_with_batch_size():
    x, y = make_blobs(200)
    parent = train_version(x, y, spec=MLP(epochs=1, members=1, batch_size=32))
    default_spec = train_version(x, y, parent=parent, spec=MLP()).summary.spec
    small_batch_spec = train_version(x, y, parent=parent, spec=MLP(batch_size=2)).summary.spec
    assert small_batch_spec.learning_rate == pytest.approx(default_spec.learning_rate / 16)
