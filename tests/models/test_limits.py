"""Each size limit, at a lowered value: input at the limit works, and input just above it is too large."""

import numpy as np
import pytest

from neurond_models import limits
from neurond_models.data import Column
from neurond_models.errors import TooLargeError
from neurond_models.specs import MLP, Adaline, Competitive, Elman
from tests.models.samples import train_version

LIMIT = 40
SPEC = MLP(hidden=(2,), members=1, epochs=1, encoding="standard")


def generate_rows(row_count, column_count=2):
    return np.random.default_rng(0).normal(size=(row_count, column_count))


def train_and_predict(data, labels=None, spec=SPEC, **options):
    version = train_version(data, labels, spec=spec, **options)
    version.predict(data)
    return version


def train_on_levels(level_count):
    codes = np.arange(4 * level_count, dtype=np.int32) % level_count
    table = {"city": Column(codes, [f"city {code}" for code in range(level_count)])}
    train_and_predict(table, codes % 2, types={"city": "category"})


def train_on_classes(class_count):
    labels = np.array([f"class {index % class_count}" for index in range(200)], object)
    train_and_predict(generate_rows(200), labels).evaluate(generate_rows(200), labels)


def forecast_steps(horizon):
    series = np.sin(np.arange(60.0))
    train_version(series, spec=Elman(epochs=1)).forecast(series, horizon)


CALLS_BY_LIMIT = {
    "MAX_ROWS": lambda count: train_and_predict(generate_rows(count), np.arange(count) % 2),
    "MAX_COLUMNS": lambda count: train_and_predict(generate_rows(20, count), np.arange(20) % 2),
    "MAX_LEVELS": train_on_levels,
    "MAX_CLASSES": train_on_classes,
    "MAX_PARAMETERS": lambda count: train_and_predict(
        generate_rows(60, count - 1), generate_rows(60, 1), Adaline(epochs=1)
    ),
    "MAX_UNITS": lambda count: train_and_predict(generate_rows(200), spec=Competitive(units=count, epochs=1)),
    "MAX_FORECAST_VALUES": forecast_steps,
}


@pytest.mark.parametrize("limit_name", CALLS_BY_LIMIT)
def test_input_works_at_the_limit_and_is_rejected_above_it(monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, LIMIT)
    CALLS_BY_LIMIT[limit_name](LIMIT)
    with pytest.raises(TooLargeError, match=f"{LIMIT + 1} exceeds the limit of {LIMIT}"):
        CALLS_BY_LIMIT[limit_name](LIMIT + 1)
