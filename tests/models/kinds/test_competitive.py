"""Winner-take-all learning and the self-organizing map."""

import numpy as np
import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidArgumentError, InvalidSpecError, TooLargeError
from neurond_models.specs import SOM, Competitive
from tests.models.samples import build_table, make_blobs, train_version

ROWS, LABELS = make_blobs(row_count=200, shape=(19,), class_count=5)
UNIT_SQUARE_ROWS = np.random.default_rng(0).random((3000, 2))


def compute_distances(rows, prototypes):
    """Return the Euclidean distances, shape (row_count, prototype_count)."""
    return np.linalg.norm(np.asarray(rows, np.float64)[:, None] - prototypes, axis=2)


def train_reference_prototypes(rows, prototypes, epochs, neighborhood, row_weights=1.0):
    """Return the prototypes after batch SOM training. With an identity `neighborhood`, this is Lloyd's algorithm."""
    for _ in range(epochs):
        winners = compute_distances(rows, prototypes).argmin(1)
        coefficients = neighborhood[:, winners] * row_weights
        prototypes = coefficients @ rows / coefficients.sum(1, keepdims=True)
    return prototypes


def compute_grid_positions(grid, topology):
    """Return the coordinates of the units, shape (unit_count, 2)."""
    row_indices, column_indices = np.indices(grid).reshape(2, -1)
    if topology == "hexagonal":
        return np.c_[column_indices + row_indices % 2 / 2, row_indices * 3**0.5 / 2]
    return np.c_[column_indices, row_indices]


def test_competitive_matches_reference():
    initial_prototypes = ROWS[:17] * 1.01  # Integer coordinates would cause distance ties.
    spec = Competitive(epochs=3, encoding="none")
    version = train_version(ROWS, spec=spec, weights={"prototypes": initial_prototypes})
    expected = train_reference_prototypes(ROWS, initial_prototypes, 3, np.eye(17))
    np.testing.assert_allclose(version.get_weights()["prototypes"], expected, rtol=1e-5)


def test_competitive_applies_row_weights():
    row_weights = np.random.default_rng(0).uniform(0.1, 5, len(ROWS))
    spec = Competitive(epochs=2, encoding="none")
    version = train_version(np.c_[ROWS, row_weights], spec=spec, weight="x19", weights={"prototypes": ROWS[:4]})
    expected = train_reference_prototypes(ROWS, ROWS[:4], 2, np.eye(4), row_weights)
    np.testing.assert_allclose(version.get_weights()["prototypes"], expected, rtol=1e-5)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("grid", [(5, 7), (1, 9), (8, 1)])
def test_som_matches_reference(grid, topology):
    initial_prototypes = ROWS[: np.prod(grid)]
    spec = SOM(grid=grid, topology=topology, radius=0.9, epochs=2, encoding="none")
    positions = compute_grid_positions(grid, topology)
    neighborhood = np.exp(-0.5 * (compute_distances(positions, positions) / 0.9) ** 2)
    actual = train_version(ROWS, spec=spec, weights={"prototypes": initial_prototypes}).get_weights()["prototypes"]
    expected = train_reference_prototypes(ROWS, initial_prototypes, 2, neighborhood)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("spec", [Competitive(units=33), SOM(grid=(3, 6))], ids=["competitive", "som"])
def test_exported_weights_reproduce_predictions_sizes_and_quantization_error(spec):
    rows = ROWS * np.arange(1, 20) + 1000
    version = train_version(rows, spec=spec)
    weights = version.get_weights()
    prediction = version.predict(rows)
    distances = compute_distances(rows * weights["scale"], weights["prototypes"] * weights["scale"])
    min_distances = distances.min(1)
    np.testing.assert_array_equal(prediction.values, distances.argmin(1))
    np.testing.assert_allclose(prediction.scores, min_distances, atol=1e-4)
    np.testing.assert_array_equal(weights["sizes"], np.bincount(prediction.values, minlength=len(weights["sizes"])))
    assert version.summary.metrics["quantisation_error"] == pytest.approx(min_distances.mean(), rel=1e-5)
    assert version.summary.metrics["quantisation_error"] < version.summary.baseline["quantisation_error"]
    assert version.evaluate(rows[:9]).metrics["quantisation_error"] == pytest.approx(min_distances[:9].mean(), rel=1e-5)


def test_competitive_recovers_clusters_in_large_dataset():
    rows, labels = make_blobs(row_count=9000, shape=(19,), class_count=5)
    clusters = train_version(rows, spec=Competitive(units=5)).predict(rows).values
    assert len(set(zip(labels, clusters, strict=True))) == 5


def test_nearest_prototype_distance_is_accurate_with_large_offset():
    rows = (UNIT_SQUARE_ROWS + 5000).astype(np.float32)
    version = train_version(rows, spec=Competitive(encoding="none"))
    expected = compute_distances(rows, version.get_weights()["prototypes"]).min(1)
    np.testing.assert_allclose(version.predict(rows).scores, expected, atol=2e-3)


def test_prototype_stores_level_frequencies_of_categorical_column():
    table = build_table(size=[1.0, 1.2, 1.1, 0.7, 9.0, 9.4], color=["red", "red", "red", "blue", "blue", "blue"])
    weights = train_version(table, spec=Competitive(units=2, encoding="none")).get_weights()
    assert weights["encoder.color.levels"].tolist() == ["blue", "red"]
    np.testing.assert_allclose(sorted(weights["prototypes"].tolist()), [[1, 0, 0.25, 0.75], [9.2, 0, 1, 0]], atol=1e-5)


def test_no_cluster_is_empty_when_initial_prototypes_are_far_from_data():
    initial_prototypes = np.r_[ROWS[:2], np.full((4, 19), 1e4)]
    version = train_version(ROWS, spec=Competitive(), weights={"prototypes": initial_prototypes})
    assert len(set(version.predict(ROWS).values)) == 6


def test_no_cluster_is_empty_when_distinct_rows_are_rare():
    rows = np.r_[np.zeros((50_000, 2)), np.arange(1, 15).reshape(7, 2)]
    assert sorted(train_version(rows, spec=Competitive(units=8)).get_weights()["sizes"]) == [1] * 7 + [50_000]


def test_update_weights_parent_rows_and_new_rows_equally():
    parent = train_version(ROWS[:150], spec=Competitive(units=5))
    child = train_version(ROWS[150:], parent=parent)
    weights = child.get_weights()
    winners = child.predict(ROWS).values
    np.testing.assert_allclose(weights["prototypes"], [ROWS[winners == unit].mean(0) for unit in range(5)], rtol=1e-5)
    np.testing.assert_array_equal(weights["sizes"], np.bincount(winners))


def test_som_update_on_small_biased_sample_changes_prototypes_slightly():
    parent = train_version(UNIT_SQUARE_ROWS, spec=SOM(grid=(8, 8)))
    child = train_version(UNIT_SQUARE_ROWS[:20] / 10, parent=parent)
    assert 0 < np.abs(child.get_weights()["prototypes"] - parent.get_weights()["prototypes"]).max() < 0.03


def test_som_preserves_topology_of_unit_square():
    version = train_version(UNIT_SQUARE_ROWS, spec=SOM(grid=(10, 10)))
    neighbor_offsets = np.diff(version.get_weights()["prototypes"].reshape(10, 10, 2), axis=1).reshape(-1, 2)
    assert (neighbor_offsets @ neighbor_offsets.mean(0) > 0).all()
    assert version.summary.metrics["topographic_error"] < 0.02


@pytest.mark.parametrize(("topology", "neighbor_count"), [("hexagonal", 6), ("rectangular", 8)])
def test_som_reports_u_matrix_and_topographic_error(topology, neighbor_count):
    version = train_version(ROWS, spec=SOM(grid=(11, 7), topology=topology))
    weights = version.get_weights()
    grid_distances = compute_distances(weights["positions"], weights["positions"])
    adjacency = (grid_distances > 0) & (grid_distances < 1.5)
    assert (adjacency.sum(1).reshape(11, 7)[1:-1, 1:-1] == neighbor_count).all()
    if topology == "hexagonal":
        assert np.allclose(grid_distances[adjacency], 1)

    scaled_prototypes = weights["prototypes"] * weights["scale"]
    expected_u_matrix = (compute_distances(scaled_prototypes, scaled_prototypes) * adjacency).sum(1) / adjacency.sum(1)
    np.testing.assert_allclose(weights["u_matrix"], expected_u_matrix.reshape(11, 7), rtol=1e-4)

    nearest, second_nearest = compute_distances(ROWS * weights["scale"], scaled_prototypes).argsort(1)[:, :2].T
    expected_error = 1 - adjacency[nearest, second_nearest].mean()
    assert version.summary.metrics["topographic_error"] == pytest.approx(expected_error, abs=0.006)


@pytest.mark.parametrize("grid", [(1, 1), (2, 2), (30, 30)])
@pytest.mark.parametrize("rows", [ROWS[:1], ROWS[:9, :1], np.ones((5, 3))], ids=["one_row", "one_column", "constant"])
def test_som_trains_on_degenerate_data_with_any_grid_size(rows, grid):
    version = train_version(rows, spec=SOM(grid=grid))
    assert all(np.isfinite(tensor).all() for tensor in version.get_weights().values())
    assert bool(version.summary.notes) == (np.prod(grid) > len(rows))


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"data": ROWS[:5], "spec": Competitive(units=6)}, InvalidSpecError, "more than the 5 rows"),
        ({"data": ROWS[:3].repeat(9, 0), "spec": Competitive(units=4)}, InvalidSpecError, "than the 3 distinct rows"),
        ({"data": ROWS, "labels": LABELS, "spec": SOM()}, InvalidArgumentError, "takes no target"),
        ({"data": ROWS, "spec": SOM(grid=(2, 2, 2))}, InvalidSpecError, "two numbers"),
        ({"data": ROWS, "spec": SOM(grid=(2000, 2000))}, TooLargeError, "units"),
        (
            {"data": ROWS, "spec": SOM(grid=(300, 300)), "resources": TrainingResources(memory_bytes=2**26)},
            TooLargeError,
            "memory",
        ),
        ({"data": ROWS, "spec": SOM(), "weights": {"prototypes": ROWS[:2]}}, InvalidArgumentError, "shaped"),
    ],
)
def test_train_rejects_invalid_arguments(arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        train_version(**arguments)
