import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.errors import FailedPreconditionError, InvalidArgumentError, InvalidDataError
from neurond_models.specs import Autoencoder, Perceptron
from tests.models.samples import build_table, convert_to_records, train_version


def make_manifold_rows(row_count, seed=0):
    """Return rows of 7 differently scaled columns that lie on a nonlinear 2-dimensional manifold."""
    u, v = np.random.default_rng(seed).uniform(-2, 2, (2, row_count))
    columns = [np.sin(u), np.cos(u), u, v, v**2, u * v, np.tanh(v)]
    return np.array(columns).T * [1, 100, 0.01, 1, 5, 1, 1] + [0, 0, 0, 3000, -7, 0, 0]


def make_order_table(row_count, seed=0):
    """Return a table in which `price` is a noisy function of `size` and `count`."""
    rng = np.random.default_rng(seed)
    size_indices = rng.choice(3, row_count)
    counts = rng.uniform(1, 20, row_count)
    prices = counts * (1 + size_indices) + rng.normal(0, 0.1, row_count)
    return build_table(size=np.array(["S", "M", "L"])[size_indices], count=counts, price=prices)


def run_reference_autoencoder(weights, rows):
    """Return (reconstruction, codes) for tanh hidden layers and linear code and output layers."""
    layer_count = len(weights) // 2
    values = rows
    for index in range(layer_count):
        values = values @ weights[f"layer{index}.weight"] + weights[f"layer{index}.bias"]
        if index == layer_count // 2 - 1:
            codes = values
        elif index < layer_count - 1:
            values = np.tanh(values)
    return values, codes


def compute_pca_error(rows, component_count):
    """Return the mean squared reconstruction error of PCA on the standardized rows."""
    return np.linalg.eigvalsh(np.corrcoef(rows.T))[:-component_count].sum() / rows.shape[1]


@pytest.fixture(scope="module")
def manifold_version():
    return train_version(make_manifold_rows(1000), spec=Autoencoder(code_size=2))


@pytest.mark.parametrize("hidden", [(), (5,), (19, 3)])
def test_exported_weights_reproduce_predictions_on_unscaled_input(hidden):
    rows = make_manifold_rows(50)
    spec = Autoencoder(code_size=3, hidden=hidden, activation="tanh", epochs=3, validation=0)
    version = train_version(rows, spec=spec)
    prediction = version.predict(rows)
    expected_values, expected_codes = run_reference_autoencoder(version.get_weights(), rows)
    np.testing.assert_allclose(prediction.codes, expected_codes, atol=1e-4)
    np.testing.assert_allclose((prediction.values - expected_values) / rows.std(0), 0, atol=1e-4)
    np.testing.assert_allclose(prediction.scores, (((expected_values - rows) / rows.std(0)) ** 2).mean(1), rtol=1e-3)


def test_sgd_step_matches_finite_differences():
    rows = np.random.default_rng(0).normal(size=(9, 7))
    options = {"activation": "tanh", "encoding": "none", "optimizer": "sgd", "schedule": "constant", "epochs": 1}
    initial_weights = train_version(rows, spec=Autoencoder(code_size=3, hidden=(17, 5), **options)).get_weights()
    step_spec = Autoencoder(learning_rate=1, **options)
    updated_weights = train_version(rows, spec=step_spec, weights=initial_weights).get_weights()

    def compute_loss(name, perturbation):
        weights = initial_weights | {name: initial_weights[name] + perturbation}
        reconstruction, _ = run_reference_autoencoder(weights, rows)
        return ((reconstruction - rows) ** 2).sum(1).mean() / 2

    for name, tensor in initial_weights.items():
        direction = np.random.default_rng(1).normal(size=tensor.shape)
        expected = (compute_loss(name, 1e-6 * direction) - compute_loss(name, -1e-6 * direction)) / 2e-6
        actual = ((tensor - updated_weights[name]) * direction).sum()
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5), name


@pytest.mark.parametrize("options", [{}, {"hidden": ()}, {"hidden": (9, 6), "activation": "relu"}])
def test_initial_weights_match_pca_error(options):
    rows = make_manifold_rows(300)
    version = train_version(rows, spec=Autoencoder(code_size=3, epochs=1, learning_rate=1e-20, validation=0, **options))
    assert version.predict(rows).scores.mean() == pytest.approx(compute_pca_error(rows, 3), rel=0.02)


def test_reconstruction_error_is_far_below_pca_on_nonlinear_data(manifold_version):
    rows = make_manifold_rows(500, seed=1)
    summary = manifold_version.summary
    reconstruction_error = manifold_version.evaluate(rows).metrics["reconstruction_error"]
    assert reconstruction_error == pytest.approx(manifold_version.predict(rows).scores.mean())
    assert reconstruction_error < compute_pca_error(rows, 2) / 10
    assert summary.metrics["reconstruction_error"] == pytest.approx(summary.history[-1].validation_loss)
    assert summary.baseline["reconstruction_error"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("column_repeat_count", [1, 40])
def test_optimizer_improves_on_pca_initialization(optimizer, column_repeat_count):
    rows = make_manifold_rows(300).repeat(column_repeat_count, 1)
    version = train_version(rows, spec=Autoencoder(code_size=2, optimizer=optimizer, epochs=30, validation=0))
    assert version.predict(rows).scores.mean() < 0.95 * compute_pca_error(rows, 2)


def test_decode_returns_predicted_reconstruction_exactly(manifold_version):
    prediction = manifold_version.predict(make_manifold_rows(20))
    table = build_table(code_1=prediction.codes[:, 1], code_0=prediction.codes[:, 0], score=prediction.scores)
    for codes in (prediction.codes, prediction.codes.astype(np.float64), table, convert_to_records(table)):
        np.testing.assert_array_equal(manifold_version.decode(codes).values, prediction.values, strict=True)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (np.zeros((4, 3)), r"shaped \(rows, 2\), not \(4, 3\)"),
        (np.zeros((0, 2)), "empty"),
        (np.array([[0, 1], [0, np.nan]]), "row 1, column 'code_1'.*missing"),
        (np.array([[np.inf, 0]]), "row 0, column 'code_0'.*infinite"),
        ([{"code_0": 1}], "no column 'code_1'"),
    ],
)
def test_decode_rejects_invalid_codes(manifold_version, codes, message):
    with pytest.raises(InvalidDataError, match=message):
        manifold_version.decode(codes)


def test_decode_rejects_other_kinds():
    version = train_version(make_manifold_rows(20), np.arange(20) % 2, spec=Perceptron(epochs=1))
    with pytest.raises(FailedPreconditionError, match="no codes"):
        version.decode(np.zeros((1, 2)))


def test_train_rejects_target():
    with pytest.raises(InvalidArgumentError, match="takes no target"):
        train_version(make_manifold_rows(20), np.arange(20) % 2, spec=Autoencoder())


@pytest.mark.parametrize("shape", [(1,), (4, 3), (2, 3, 2)])
@pytest.mark.parametrize("row_count", [1, 2, 40])
def test_reconstruction_has_input_shape_for_any_row_count(row_count, shape):
    images = np.random.default_rng(0).integers(256, size=(row_count, *shape), dtype=np.uint8)
    prediction = train_version(images, spec=Autoencoder(code_size=12, validation=0)).predict(images)
    assert prediction.codes.shape == (row_count, 12)
    assert prediction.scores.shape == (row_count,)
    np.testing.assert_allclose(prediction.values, images.astype(np.float64), atol=2, strict=True)


def test_anomalous_table_rows_score_highest():
    version = train_version(make_order_table(1500), spec=Autoencoder())
    normal_table = make_order_table(200, seed=1)
    prediction = version.predict(normal_table)
    levels = np.r_[[""], version.get_weights()["encoder.size.levels"]]
    expected_sizes = [record["size"] for record in convert_to_records(normal_table)]
    assert levels[prediction.values[:, 0].astype(int)].tolist() == expected_sizes
    np.testing.assert_allclose(prediction.values[:, 2], normal_table["price"].values, atol=2)

    anomalies = [
        {"size": "L", "count": 18, "price": 18},
        {"size": "S", "count": 5, "price": 40},
        convert_to_records(take_rows(normal_table, slice(1)))[0] | {"size": "XXL"},
    ]
    assert version.predict(anomalies).scores.min() > 3 * prediction.scores.max()
