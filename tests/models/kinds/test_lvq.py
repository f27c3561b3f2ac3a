import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.errors import InvalidDataError, InvalidSpecError
from neurond_models.kernels.ops.losses import GLVQ_STEEPNESS
from neurond_models.specs import LVQ
from tests.models.samples import make_blobs, train_version
from tests.support.reference_implementations import compute_numerical_gradient


def compute_class_distances(rows, prototypes):
    """Return the squared distance to each class's nearest prototype, shape (row_count, class_count).

    `prototypes` has shape (class_count, prototypes_per_class, input_count).
    """
    return ((rows[:, None, None].astype(np.float64) - prototypes) ** 2).sum(3).min(2)


def compute_glvq_loss(rows, labels, prototypes):
    distances = compute_class_distances(rows, prototypes)
    is_correct_class = labels[:, None] == np.arange(len(prototypes))
    correct_distances = distances[is_correct_class]
    incorrect_distances = np.where(is_correct_class, np.inf, distances).min(1)
    relative_differences = (correct_distances - incorrect_distances) / (correct_distances + incorrect_distances)
    return np.mean(1 / (1 + np.exp(-GLVQ_STEEPNESS * relative_differences)))


@pytest.mark.parametrize(("class_count", "prototypes_per_class", "input_count"), [(2, 3, 5), (19, 2, 3), (3, 1, 17)])
def test_gradient_matches_finite_differences_of_glvq_loss(class_count, prototypes_per_class, input_count):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(76, input_count))
    labels = np.arange(76) % class_count
    initial_prototypes = rng.normal(size=(class_count, prototypes_per_class, input_count))
    spec = LVQ(epochs=1, batch_size=76, learning_rate=0.01, validation=0, encoding="none")
    version = train_version(
        rows, labels, spec=spec, weights={"prototypes": initial_prototypes.reshape(-1, input_count)}
    )

    def compute_loss(weights):
        return compute_glvq_loss(rows, labels, weights["prototypes"])

    gradient = compute_numerical_gradient(compute_loss, {"prototypes": initial_prototypes})["prototypes"]

    # After 1 step, Adam's first moment is 0.1 times the gradient.
    first_moment = version_file.read_tensors(version.to_bytes())["state.prototypes"][0]
    first_moment = first_moment.reshape(prototypes_per_class, class_count, input_count).swapaxes(0, 1)
    np.testing.assert_allclose(10 * first_moment, gradient, atol=1e-5)

    step = version.get_weights()["prototypes"].reshape(initial_prototypes.shape) - initial_prototypes
    is_significant = np.abs(gradient) > 1e-4
    np.testing.assert_array_equal(np.sign(step[is_significant]), -np.sign(gradient[is_significant]))
    expected_loss = compute_glvq_loss(rows, labels, initial_prototypes)
    assert version.summary.history[0].loss == pytest.approx(expected_loss, rel=1e-4)


@pytest.mark.parametrize(("encoding", "scale"), [("standard", 1), ("none", 1), ("none", 1000)])
def test_multiple_prototypes_fit_class_with_disjoint_regions(encoding, scale):
    rows = np.random.default_rng(0).uniform(-scale, scale, (1500, 2))
    labels = np.where(rows.prod(1) > 0, "even", "odd")
    version = train_version(rows, labels, spec=LVQ(prototypes=6, encoding=encoding))
    assert version.summary.metrics["accuracy"] > 0.97

    weights = version.get_weights()
    prediction = version.predict(rows)
    assert weights["labels"].tolist() == ["even"] * 6 + ["odd"] * 6
    scaled_prototypes = (weights["prototypes"] * weights["scale"]).reshape(2, 6, 2)
    expected = compute_class_distances(rows * weights["scale"], scaled_prototypes)
    np.testing.assert_allclose(-prediction.scores, expected, atol=1e-5 * scale**2)
    np.testing.assert_array_equal(prediction.values, prediction.classes[expected.argmin(1)])


def test_declared_class_is_not_predicted_until_update_includes_it():
    rows, labels = make_blobs(class_count=4, shape=(9,))
    parent = train_version(rows[labels < 3], labels[labels < 3], classes=range(4), spec=LVQ())
    assert set(parent.predict(rows).values) == set(parent.get_weights()["labels"]) == {0, 1, 2}
    child = train_version(rows[labels == 3][:1], np.array([3]), parent=parent)
    assert (child.predict(rows).values == labels).mean() > 0.9


def test_train_rejects_more_prototypes_than_rows():
    rows, labels = make_blobs(row_count=30)
    with pytest.raises(InvalidSpecError, match="more than the 30 rows"):
        train_version(rows, labels, spec=LVQ(prototypes=11))


def test_train_rejects_multilabel_targets():
    rows, labels = make_blobs(row_count=30)
    with pytest.raises(InvalidDataError, match="exactly 1 column"):
        train_version(rows, np.c_[labels == 0, labels == 1], spec=LVQ())
