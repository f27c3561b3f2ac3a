import numpy as np
import pytest

from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.specs import Adaline
from tests.models.samples import FAST_SPEC, assert_same_arrays, build_table, train_version

RNG = np.random.default_rng(0)
X = RNG.normal(size=120)
Y = 2 * X + RNG.normal(size=120)
ROLE_VALUES = {"weight": RNG.uniform(0.1, 5, 120), "time": np.arange(120), "group": np.arange(120) % 12}


@pytest.mark.parametrize("role", ROLE_VALUES)
def test_update_inherits_role_of_column_whose_name_differs_in_case(role):
    values = ROLE_VALUES[role]
    parent = train_version(build_table(x=X, y=Y, r=values), target=["y"], spec=Adaline(epochs=2), **{role: "r"})

    def update(**role_column):
        return train_version(build_table(x=X, y=Y, **role_column), parent=parent, spec=Adaline(validation=0.25))

    expected = update(r=values)
    assert_same_arrays(update(R=values).get_weights(), expected.get_weights())
    assert update().summary.metrics != expected.summary.metrics


def test_update_rejects_feature_as_target_whatever_its_case():
    parent = train_version(build_table(x=X, y=Y), target=["y"], spec=FAST_SPEC)
    with pytest.raises(InvalidArgumentError, match="cannot change the target from 'y' to 'X'"):
        train_version(build_table(x=X, y=Y), parent=parent, target=["X"])


def test_validation_data_without_target_does_not_use_feature_that_differs_only_in_case():
    with pytest.raises(InvalidDataError, match="validation_data: there is no target"):
        train_version(build_table(Y=X, y=Y), target=["y"], validation_data=build_table(Y=X), spec=FAST_SPEC)


def test_declared_feature_type_does_not_apply_to_target_that_differs_only_in_case():
    data = build_table(Y=X, y=np.arange(120) % 5)
    assert train_version(data, target=["y"], types={"Y": "number"}, spec=FAST_SPEC).summary.task == "classification"
