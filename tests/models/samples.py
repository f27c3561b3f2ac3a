"""Seeded datasets and training helpers for the model tests."""

import dataclasses
import tracemalloc

import numpy as np

from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Column
from neurond_models.engine.resources import TrainingResources
from neurond_models.specs import MLP, SeriesSpec
from neurond_models.training.pipeline import train
from neurond_models.training.request import TrainingRequest

FAST_SPEC = MLP(epochs=1, members=1, hidden=(4,))  # For tests that do not depend on prediction quality.


def build_request(**fields):
    """Return a `TrainingRequest`. `fields` may include the fields of `ColumnRoles`."""
    role_fields = {}
    for field in dataclasses.fields(ColumnRoles):
        if field.name in fields:
            role_fields[field.name] = fields.pop(field.name)
    return TrainingRequest(roles=ColumnRoles(**role_fields), **fields)


def train_version(data, labels=None, resources=None, **request_fields):
    return train(build_request(data=data, labels=labels, **request_fields), resources or TrainingResources())


def build_table(**values_by_name):
    """Return a dict with a `Column` for each array or list."""
    columns = {}
    for name, values in values_by_name.items():
        if not isinstance(values, np.ndarray):
            columns[name] = Column.from_values(name, values)
        elif values.dtype.kind in "biufM":
            columns[name] = Column(values)
        else:
            columns[name] = Column.from_values(name, values.tolist())
    return columns


def convert_to_records(columns):
    """Return 1 JSON-compatible dict per row, with None for missing values."""
    values_by_name = {}
    for name, column in columns.items():
        if column.levels is not None:
            values = [column.levels[code] for code in column.values]
        elif column.values.dtype.kind == "M":
            values = column.values.astype(str).tolist()
        else:
            values = column.values.tolist()
        missing_mask = column.get_missing_mask()
        values_by_name[name] = [
            None if is_missing else value for value, is_missing in zip(values, missing_mask, strict=True)
        ]
    return [dict(zip(values_by_name, row, strict=True)) for row in zip(*values_by_name.values(), strict=True)]


def make_blobs(row_count=120, shape=(5,), class_count=3, seed=0):
    """Return features with 1 Gaussian cluster per class, and their labels.

    The features are integers from 0 to 127, which every dtype represents exactly.
    """
    rng = np.random.default_rng(seed)
    labels = rng.permutation(row_count) % class_count
    centers = np.random.default_rng(shape).uniform(30, 100, (class_count, *shape))
    features = rng.normal(centers[labels], 12).clip(0, 127).round().astype(np.float32)
    return features, labels


def make_customers(row_count=150, seed=0, **extra_columns):
    """Return a table with every column type and some missing values.

    The targets, `churn` and `spend`, depend only on `age` and `plan`.
    """
    rng = np.random.default_rng(seed)
    age = rng.uniform(18, 80, row_count).round(1)
    plan = rng.choice(["basic", "plus", "pro"], row_count)
    signal = (age - 49) / 18 + np.where(plan == "pro", 1, 0) - np.where(plan == "basic", 1, 0)
    vocabulary = ["late", "parcel", "thanks", "refund", "slow", "great", "phone", "again"]
    return build_table(
        age=age,
        income=np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(10, 1, row_count)),
        visits=[None if rng.random() < 0.1 else int(count) for count in rng.poisson(4, row_count)],
        plan=plan,
        member=rng.random(row_count) < 0.5,
        joined=np.datetime64("2020-01-01", "us") + rng.integers(0, 10**8, row_count).astype("timedelta64[s]"),
        remark=[" ".join(rng.choice(vocabulary, 4)) for _ in range(row_count)],
        churn=np.where(signal + rng.normal(0, 0.5, row_count) > 0, "yes", "no"),
        spend=500 + 100 * signal + rng.normal(0, 10, row_count),
        **extra_columns,
    )


def assert_same_arrays(actual, expected):
    """Assert that 2 mappings have the same keys, and arrays of identical shape, dtype and values."""
    assert actual.keys() == expected.keys()
    for name, expected_array in expected.items():
        np.testing.assert_array_equal(actual[name], expected_array, err_msg=name, strict=True)


def get_answer_arrays(answer):
    arrays = {name: getattr(answer, name) for name in ("values", "probabilities", "scores", "codes")}
    return {name: array for name, array in arrays.items() if array is not None}


def compute_answer_arrays(version, data):
    """Return the arrays of the prediction for `data` by name, or of a 3-step forecast for a time series model."""
    if isinstance(version.summary.spec, SeriesSpec):
        return {"values": version.forecast(data, 3).values}
    return get_answer_arrays(version.predict(data))


def measure_peak_bytes(function):
    """Return the peak memory that a second call of `function` allocates. The first call loads the kernels."""
    function()
    tracemalloc.start()
    try:
        function()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak_bytes
