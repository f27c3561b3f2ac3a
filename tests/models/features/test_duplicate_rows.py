"""Detection of duplicate rows, and their assignment to folds."""

import numpy as np
import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.features.duplicate_rows import find_original_rows
from neurond_models.specs import MLP
from neurond_models.training.preparation import prepare_first_training
from tests.models.samples import build_request, build_table, make_customers, train_version

RNG = np.random.default_rng(0)


def prepare_folds(data, labels=None, **arguments):
    request = build_request(data=data, labels=labels, spec=MLP(members=4, validation=0.25), **arguments)
    return prepare_first_training(request, TrainingResources()).problem.dataset.folds


def test_duplicate_rows_do_not_inflate_metrics():
    features = np.tile(RNG.normal(size=(300, 20)), (2, 1))
    labels = np.tile(RNG.integers(2, size=300), 2)
    spec = MLP(members=4, epochs=40, early_stopping=False)
    version = train_version(features, labels, spec=spec)
    assert version.summary.metrics["accuracy"] < 0.6


@pytest.mark.parametrize("target", ["churn", "spend"])
def test_copies_share_fold_although_row_number_differs(target):
    original_indices = RNG.permutation(np.arange(450) % 150)
    data = {name: column[original_indices] for name, column in make_customers().items()}
    for fold in prepare_folds(data | build_table(id=np.arange(450)), target=[target]):
        assert not set(original_indices[fold.train_indices]) & set(original_indices[fold.validation_indices])
        assert len(fold.validation_indices) == pytest.approx(112, abs=6)


def test_split_of_oversampled_class_is_stratified():
    original_indices = np.r_[np.arange(20).repeat(20), np.arange(20, 420)]
    labels = original_indices < 20
    for fold in prepare_folds(RNG.normal(size=(420, 3))[original_indices], labels):
        assert not set(original_indices[fold.train_indices]) & set(original_indices[fold.validation_indices])
        assert np.bincount(labels[fold.validation_indices]).tolist() == [100, 100]


@pytest.mark.parametrize(
    "features",
    [
        RNG.normal(size=(500, 1)),
        RNG.integers(2, size=(500, 14)),
        RNG.random((500, 600)) < 0.02,
        RNG.integers(256, size=(500, 8, 8, 3), dtype=np.uint8),
        np.where(RNG.random((500, 8)) < 0.2, np.nan, RNG.normal(size=(500, 8))),
    ],
    ids=["one column", "binary", "sparse", "images", "missing values"],
)
def test_find_original_rows_detects_copies(features):
    actual = find_original_rows(np.concatenate([features, features]), None, np.arange(1000))
    assert actual[500:].tolist() == actual[:500].tolist()
    assert len(set(actual.tolist())) > 480


@pytest.mark.parametrize(
    "features",
    [
        RNG.normal(size=(2000, 5)),
        RNG.integers(3, size=(2000, 3)),
        RNG.integers(4, size=(2000, 6)),
        RNG.integers(1500, size=(2000, 1)),
        RNG.normal(size=(2000, 2)).round(1),
        RNG.normal(size=(40, 10))[RNG.integers(40, size=2000)],
    ],
    ids=["no duplicates", "27 combinations", "4096 combinations", "one column", "rounded", "dependent columns"],
)
def test_find_original_rows_ignores_chance_duplicates(features):
    assert find_original_rows(features, None, np.arange(2000)) is None


def test_rows_with_different_labels_are_not_copies():
    features = np.tile(RNG.normal(size=(200, 5)), (5, 1))
    assert find_original_rows(features, RNG.normal(size=(1000, 1)), np.arange(1000)) is None
