"""A version's estimate must cover what its methods allocate."""

import numpy as np
import pytest

from neurond_models.data import convert_to_columns
from neurond_models.specs import MLP, Autoencoder, Competitive
from neurond_models.versions.memory import Workload
from tests.models.samples import measure_peak_bytes, train_version

ROWS = np.random.default_rng(0).normal(size=(300, 20))
# The temporary arrays of 1 chunk of rows, which do not grow with the call.
FIXED_ALLOWANCE_BYTES = 2**22
MODELS = {
    "classifier": (MLP(epochs=1, hidden=(8,), members=2, task="classification"), np.arange(300) % 100),
    "regression": (MLP(epochs=1, hidden=(8,), members=2), ROWS.sum(1)),
    "autoencoder": (Autoencoder(epochs=1), None),
    "clustering": (Competitive(epochs=1), None),
}


@pytest.mark.parametrize("model", MODELS)
def test_estimate_covers_allocations(model):
    spec, labels = MODELS[model]
    version = train_version(ROWS, labels, spec=spec)
    rows = np.tile(ROWS, (200, 1))
    columns = convert_to_columns(rows)
    all_labels = None if labels is None else np.tile(labels, 200)
    calls = {
        Workload("predict", len(rows), is_matrix=True): lambda: version.predict(rows),
        Workload("predict", len(rows)): lambda: version.predict(columns),
        Workload("evaluate", len(rows)): lambda: version.evaluate(columns, all_labels),
    }
    if labels is not None:
        calls[Workload("explain", 20, is_matrix=True)] = lambda: version.explain(rows[:20])
        calls[Workload("importance", 100, is_matrix=True)] = lambda: version.explain(rows[:100], labels[:100], True)
    for workload, call in calls.items():
        peak_bytes = measure_peak_bytes(call)
        assert peak_bytes < version.estimate_memory(workload).working_bytes + FIXED_ALLOWANCE_BYTES, workload
