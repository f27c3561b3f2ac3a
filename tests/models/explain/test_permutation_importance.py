import numpy as np
import pytest

from neurond_models.explain.permutation_importance import DensePermutationScorer, PermutationScorer
from neurond_models.specs import BP, CNN, MLP
from tests.models.samples import make_customers, train_version

SMALL_MLP_SPEC = MLP(members=2, hidden=(16,), epochs=20)


def test_importance_is_highest_for_informative_columns():
    version = train_version(make_customers(400), target=["spend"], ignore=["churn"], spec=SMALL_MLP_SPEC)
    explanation = version.explain(make_customers(200, seed=1), overall=True)
    importances = dict(zip(explanation.columns, explanation.importance, strict=True))
    informative_importances = [importances.pop("age"), importances.pop("plan")]
    assert min(informative_importances) > 20 * max(map(abs, importances.values()))


@pytest.mark.parametrize("target", ["churn", "plan", "spend"])
@pytest.mark.parametrize("spec", [SMALL_MLP_SPEC, BP(epochs=20)], ids=["embedding", "one_hot"])
def test_dense_scorer_matches_generic_scorer(spec, target):
    data = make_customers(1100)
    loaded = train_version(data, target=[target], ignore=["remark"], spec=spec).loaded_network
    features = loaded.encoder.schema.build_matrix(data)
    y_true = loaded.target.encode_labels([data[target]])
    permutation = np.random.default_rng(0).permutation(1100)
    expected = PermutationScorer(loaded.network).compute_loss_increases(loaded.target, features, y_true, permutation)
    actual = DensePermutationScorer(loaded.network).compute_loss_increases(loaded.target, features, y_true, permutation)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * expected.max())


def test_cnn_importance_permutes_pixels_in_patches():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    images = np.zeros((200, 16, 24, 2), np.float32)
    images[:, 4:6, 9:12] = labels[:, None, None, None] + rng.normal(0, 0.1, (200, 2, 3, 2))
    version = train_version(images, labels, spec=CNN(epochs=5, shift=0, channels=(4,), hidden=(8,)))
    importances = version.explain(images, labels, overall=True).importance.reshape(images.shape[1:])
    np.testing.assert_array_equal(importances > 0, images[0] != 0)
