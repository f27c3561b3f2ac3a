import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.errors import InvalidArgumentError
from neurond_models.specs import BP, MLP, Adaline
from tests.models.samples import make_customers, train_version

SMALL_MLP_OPTIONS = {"members": 2, "hidden": (16,), "epochs": 20}


@pytest.mark.parametrize(
    ("spec", "tolerance"),
    [
        (MLP(activation="silu", encoding="embedding", **SMALL_MLP_OPTIONS), 1e-4),
        (MLP(activation="relu", encoding="standard", **SMALL_MLP_OPTIONS), 0.02),
        (BP(epochs=20), 1e-4),
    ],
    ids=["mlp_embedding", "mlp_relu", "bp"],
)
@pytest.mark.parametrize("target", ["churn", "plan", "spend"])
def test_attributions_sum_to_output_minus_base(spec, tolerance, target):
    data = make_customers(300)
    version = train_version(data, target=[target], spec=spec)
    rows = take_rows(data, slice(40))
    explanation = version.explain(rows)
    prediction = version.predict(rows)

    assert explanation.columns == tuple(name for name in data if name != target)
    output_std = explanation.outputs.std()
    np.testing.assert_allclose(
        explanation.attributions.sum(1), explanation.outputs - explanation.base, atol=tolerance * 10 * output_std
    )
    if target == "spend":
        # The tolerance allows for clipping.
        np.testing.assert_allclose(explanation.outputs, prediction.values, atol=0.05 * output_std)
    elif target == "churn" or spec.kind == "mlp":
        class_indices = prediction.classes.searchsorted(explanation.explained)
        expected_probabilities = prediction.probabilities[np.arange(40), class_indices]
        np.testing.assert_allclose(1 / (1 + np.exp(-explanation.outputs)), expected_probabilities, atol=1e-5)


def test_linear_model_attributions_equal_coefficients_times_centered_features():
    x = np.random.default_rng(0).integers(4, size=(300, 3)).astype(np.float64)
    version = train_version(x, x @ [[2, 0], [-3, 0], [0, 5]] + 0.5, spec=Adaline(epochs=300, validation=0))
    for target, coefficients in {"y0": [2, -3, 0], "y1": [0, 0, 5]}.items():
        explanation = version.explain(x[:9], target=target)
        np.testing.assert_allclose(explanation.attributions, (x[:9] - x.mean(0)) * coefficients, atol=1e-3)
    with pytest.raises(InvalidArgumentError, match="no target 'y2'"):
        version.explain(x, target="y2")
