"""Labels and levels that differ only in case."""

import numpy as np
import pytest

from neurond_models.errors import InvalidDataError
from tests.models.samples import FAST_SPEC, build_table, train_version

ROW_COUNT = 400
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, ROW_COUNT))


def vary_case(labels):
    """Return `labels` unchanged in 60% of the rows, and otherwise in lowercase or uppercase."""
    return np.select([NOISE < -0.85, NOISE > 0.85], [np.char.lower(labels), np.char.upper(labels)], labels)


def train_classifier(labels, **arguments):
    return train_version(build_table(x=X, z=Z, y=labels), target=["y"], spec=FAST_SPEC, **arguments)


@pytest.mark.parametrize("classes", [("No", "Yes"), ("Cat", "Dog"), ("N", "Y"), ("F", "M"), ("New York", "Oslo")])
def test_case_variants_of_label_are_one_class(classes):
    labels = vary_case(np.where(X > 0, *classes))
    version = train_classifier(labels)
    assert version.summary.classes == classes
    data = build_table(x=X, z=Z, y=np.char.swapcase(labels))
    assert version.evaluate(data).confusion.sum(1).tolist() == [(X > 0).sum(), (X <= 0).sum()]
    assert train_version(data, parent=version).summary.classes == classes


def test_boolean_labels_are_merged_when_case_depends_on_feature():
    labels = np.where(X > 0, "Yes", "No")
    assert len(train_classifier(np.where(Z > 0, labels, np.char.lower(labels))).summary.classes) == 2


@pytest.mark.parametrize(
    "classes", [("A", "a"), ("A", "B", "a", "b"), ("AA", "Aa", "aa"), ("MW", "kW", "mW"), ("Polish", "other", "polish")]
)
def test_classes_with_different_features_stay_distinct(classes):
    labels = np.array(classes)[X.argsort().argsort() * len(classes) // ROW_COUNT]
    assert train_classifier(labels).summary.classes == classes
    assert train_version(np.c_[X, Z], labels, spec=FAST_SPEC).summary.classes == classes


@pytest.mark.parametrize(
    "labels",
    [
        np.where(NOISE > 0, "a", "A"),
        np.array(["a", "A", "b", "B"] * 100),
        np.where(X > 0, np.where(Z > 0, "cat", "Cat"), np.where(Z > 0, "dog", "Dog")),
    ],
)
def test_ambiguous_labels_raise_unless_classes_are_declared(labels):
    classes = sorted(set(labels.tolist()))
    with pytest.raises(InvalidDataError, match="differ only in case") as error:
        train_classifier(labels)
    assert all(repr(label) in str(error.value) for label in classes)
    assert train_classifier(labels, classes=classes).summary.classes == tuple(classes)


def test_declared_class_matches_its_case_variants_unless_case_is_significant():
    labels = np.array(["a", "A", "b", "B"] * 100)
    assert train_classifier(labels, classes=["a", "b"]).summary.rows == ROW_COUNT
    with pytest.raises(InvalidDataError, match="'B' is not among"):
        train_classifier(labels, classes=["a", "A", "b"])


@pytest.mark.parametrize("levels", [("No", "Yes"), ("F", "M"), ("Bergen", "Oslo")])
def test_case_variants_of_level_have_one_code(levels):
    cells = vary_case(np.where(X > 0, *levels))
    version = train_version(build_table(level=cells, z=Z, y=X + Z), target=["y"], spec=FAST_SPEC)
    assert sorted(version.schema.column_encoders[0].levels) == list(levels)
    records = [{"level": level, "z": 0} for level in (levels[0], levels[0].lower(), levels[0].upper())]
    assert len(set(version.predict(records, strict=True).values.tolist())) == 1


def test_levels_that_affect_target_through_interaction_stay_distinct():
    data = build_table(level=np.where(X > 0, "a", "A"), z=Z, y=np.sign(X) * Z)
    version = train_version(data, target=["y"], spec=FAST_SPEC)
    assert sorted(version.schema.column_encoders[0].levels) == ["A", "a"]
