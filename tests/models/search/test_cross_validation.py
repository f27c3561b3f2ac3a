"""The scoring of one trial."""

import numpy as np
import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.search.cross_validation import cross_validate
from neurond_models.specs import BP, LVQ, MLP, Adaline, Perceptron
from tests.models.samples import build_request, build_table, make_blobs, make_customers, train_version


def compute_score(**request):
    return cross_validate(build_request(**request), TrainingResources())


@pytest.mark.parametrize("spec_type", [MLP, BP, Perceptron, Adaline, LVQ])
def test_cross_validate_scores_every_row_out_of_sample(spec_type):
    # Random labels can be memorized but not predicted.
    rng = np.random.default_rng(0)
    score = compute_score(data=rng.normal(size=(200, 150)), labels=rng.integers(0, 2, 200), spec=spec_type(epochs=30))
    assert score.value > {"brier": 0.23, "error_rate": 0.38}[score.metric]
    if score.metric == "brier":
        assert len(score.residuals) == 200


def test_ensemble_score_equals_summary_metric():
    request = {"data": make_customers(), "target": ["spend"], "ignore": ["churn"], "spec": MLP(epochs=3)}
    expected = train_version(**request).summary.metrics["rmse"]
    assert compute_score(**request).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("role", "cells", "expected_count"),
    [
        ("time", np.arange(200), 40),
        ("group", np.arange(200) % 3, 200),  # fewer groups than folds
        ("weight", np.arange(200) % 2, 100),
    ],
)
def test_column_roles_determine_scored_rows(role, cells, expected_count):
    inputs, _ = make_blobs(200)
    data = build_table(a=inputs[:, 0], y=inputs[:, 1] + 0.5, auxiliary=cells)
    roles = {role: ["auxiliary"] if role == "group" else "auxiliary"}
    score = compute_score(data=data, target=["y"], spec=Adaline(epochs=2, task="regression"), **roles)
    assert len(score.residuals) == expected_count
