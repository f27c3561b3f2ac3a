"""Updates that replay a sample of earlier rows, and the check that applies when there is no sample."""

from dataclasses import replace

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.features.target import Target
from neurond_models.specs import BP, CNN, LVQ, MLP, Adaline, Autoencoder, Competitive
from neurond_models.training import replay_sample
from neurond_models.training.replay_sample import ReplaySample
from neurond_models.training.target_shift import has_target_shift
from neurond_models.versions.version import Version
from tests.models.samples import FAST_SPEC, assert_same_arrays, build_table, make_blobs, make_customers, train_version

CLASS_CENTERS = np.random.default_rng(0).normal(0, 0.8, (5, 10))


def make_classes(row_count, seed, label=None):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 5, row_count) if label is None else np.full(row_count, label)
    return CLASS_CENTERS[labels] + rng.normal(size=(row_count, 10)), labels


def make_line(row_count, start, seed):
    """Return rows with y = 3 * x0 + 5 * x1, and x0 from `start` to `start` + 100."""
    rng = np.random.default_rng(seed)
    x = np.c_[rng.uniform(start, start + 100, row_count), rng.normal(size=row_count)]
    return x, x @ [3, 5] + rng.normal(0, 2, row_count)


def update_version(parent, data, labels=None, **request_fields):
    return train_version(data, labels, parent=parent, parent_replay_file=parent.replay_file, **request_fields)


def train_on_all_rows(*datasets, spec=None):
    return train_version(*map(np.concatenate, zip(*datasets, strict=True)), spec=spec)


def read_sample(version):
    return ReplaySample.from_bytes(version.replay_file, version.to_bytes(), version.loaded_network.target)


def compute_metric(version, dataset, name="accuracy"):
    return version.evaluate(*dataset).metrics[name]


@pytest.fixture(scope="module")
def classifier():
    return train_version(*make_classes(2000, seed=1))


@pytest.mark.parametrize("row_count", [200, 2000])
def test_update_on_single_class_matches_training_on_all_rows(classifier, row_count):
    new_rows = make_classes(row_count, seed=2, label=0)
    test_rows = make_classes(3000, seed=3)
    actual = update_version(classifier, *new_rows)
    expected = train_on_all_rows(make_classes(2000, seed=1), new_rows)
    assert compute_metric(actual, test_rows) > compute_metric(expected, test_rows) - 0.02
    assert actual.summary.metrics["accuracy"] == pytest.approx(expected.summary.metrics["accuracy"], abs=0.02)
    assert actual.summary.measured_on.startswith(f"{2000 + row_count:,} held-out rows")
    assert not actual.may_have_forgotten


@pytest.mark.parametrize("spec", [BP(), LVQ(), Adaline()], ids=lambda spec: spec.kind)
def test_classic_kind_replays_rows(spec):
    old_rows = make_classes(1000, seed=1)
    new_rows = make_classes(500, seed=2, label=0)
    test_rows = make_classes(3000, seed=3)
    actual = update_version(train_version(*old_rows, spec=spec), *new_rows)
    expected = train_on_all_rows(old_rows, new_rows, spec=spec)
    assert compute_metric(actual, test_rows) > compute_metric(expected, test_rows) - 0.03


def test_cnn_update_on_single_class_preserves_accuracy():
    images, labels = make_blobs(900, shape=(8, 8), class_count=5)
    images = images.astype(np.uint8)
    parent = train_version(images[:300], labels[:300], spec=CNN(epochs=15))
    new_indices = 300 + np.flatnonzero(labels[300:] == 0)
    child = update_version(parent, images[new_indices], labels[new_indices])
    assert compute_metric(child, (images, labels)) > compute_metric(parent, (images, labels)) - 0.03
    assert read_sample(child).features.dtype == np.uint8


@pytest.mark.parametrize("spec", [MLP(members=2), MLP(encoding="standard"), Adaline()], ids=["mlp", "dense", "adaline"])
@pytest.mark.parametrize("start", [100, 400])
def test_regression_update_learns_new_range(spec, start):
    old_rows = make_line(1000, 0, seed=1)
    new_rows = make_line(200, start, seed=2)
    # On a target with so little noise, the error of a single training varies by a factor of 2 with the seed.
    specs = [replace(spec, seed=seed) for seed in range(3)]
    updated = [update_version(train_version(*old_rows, spec=spec), *new_rows) for spec in specs]
    retrained = [train_on_all_rows(old_rows, new_rows, spec=spec) for spec in specs]
    for test_rows in (make_line(500, 0, seed=3), make_line(500, start, seed=4)):
        actual = np.mean([compute_metric(version, test_rows, "rmse") for version in updated])
        expected = np.mean([compute_metric(version, test_rows, "rmse") for version in retrained])
        assert actual < 1.3 * expected
        assert not Version.from_bytes(updated[0].to_bytes()).predict(test_rows[0]).warnings


def test_metrics_of_repeated_updates_stay_held_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 20))
    labels = rng.integers(0, 2, 400)
    version = train_version(x, labels, spec=MLP(members=4, early_stopping=False))
    assert compute_metric(version, (x, labels)) > 0.8
    for rows in (slice(200), slice(200, None)):
        version = update_version(version, x[rows], labels[rows])
        assert version.summary.metrics["accuracy"] < 0.6


def test_many_small_updates_do_not_overfit_replayed_rows():
    test_rows = make_classes(3000, seed=0)
    version = train_version(*make_classes(1000, seed=1))
    initial_loss = compute_metric(version, test_rows, "log_loss")
    for index in range(15):
        version = update_version(version, *make_classes(50, seed=2 + index, label=index % 5))
    assert compute_metric(version, test_rows, "log_loss") < 1.08 * initial_loss


def test_bounded_sample_represents_all_rows(monkeypatch):
    monkeypatch.setattr(replay_sample, "MAX_SAMPLE_ROWS", 1000)
    parent = train_version(*make_classes(5000, seed=1), spec=MLP(members=4))
    child = update_version(parent, *make_classes(1000, seed=2, label=0))
    sample = read_sample(child)
    assert sample.row_count == 1000
    np.testing.assert_allclose(np.bincount(sample.y_true, sample.multiplicities), [2000, *[1000] * 4], rtol=0.2)
    assert child.loaded_network.target.means[0] == pytest.approx(1 / 3, abs=0.03)
    test_rows = make_classes(3000, seed=3)
    assert compute_metric(child, test_rows) > compute_metric(parent, test_rows) - 0.03


def test_sample_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(replay_sample, "MAX_SAMPLE_BYTES", 8400)
    assert read_sample(train_version(*make_classes(500, seed=1), spec=FAST_SPEC)).row_count == 100


def test_update_of_table_accepts_unlabeled_rows_weights_and_single_group():
    def make_table(row_count, seed, groups):
        table = make_customers(row_count, seed, importance=np.arange(row_count) % 3, shop=groups)
        return table | build_table(spend=np.where(np.arange(row_count) % 10, table["spend"].values, np.nan))

    parent = train_version(
        make_table(300, 0, np.arange(300) % 20), target=["spend"], weight="importance", group=["shop"], spec=FAST_SPEC
    )
    new_table = make_table(100, 1, np.full(100, 99))
    child = update_version(parent, new_table)
    assert read_sample(child).row_count == parent.summary.rows + child.summary.rows
    assert "held-out" in child.summary.measured_on
    assert "validation_data" in update_version(child, new_table, validation_data=new_table).summary.measured_on
    assert update_version(child, take_rows(new_table, slice(1, 2))).summary.rows == 1


def test_autoencoder_replays_rows_and_clustering_keeps_no_sample():
    x, _ = make_blobs()
    child = update_version(train_version(x, spec=Autoencoder(epochs=2)), x[:5] + 1)
    assert read_sample(child).row_count == len(x) + 5
    assert train_version(x, spec=Competitive()).replay_file is None


def test_explicit_learning_rate_disables_replay_and_extends_sample(classifier):
    new_rows = make_classes(200, seed=2, label=0)
    spec = MLP(learning_rate=0.01)
    actual = update_version(classifier, *new_rows, spec=spec)
    expected = train_version(*new_rows, parent=classifier, spec=spec)
    assert_same_arrays(actual.get_weights(), expected.get_weights())
    assert not actual.may_have_forgotten
    assert read_sample(actual).row_count == 2200


def test_sample_of_another_version_is_ignored_with_warning(classifier):
    other_version = train_version(*make_classes(100, seed=4), spec=FAST_SPEC)
    child = train_version(*make_classes(50, seed=2), parent=classifier, parent_replay_file=other_version.replay_file)
    assert "replay sample was not used" in child.summary.warnings[0]
    assert child.replay_file is None


@pytest.mark.parametrize(("label", "expected"), [(None, False), (0, True)])
def test_update_without_sample_detects_shifted_classes(classifier, label, expected):
    child = train_version(*make_classes(200, seed=2, label=label), parent=classifier)
    assert child.may_have_forgotten is expected
    assert bool(child.summary.warnings) is expected


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize("row_count", [1, 30, 1000])
def test_target_shift_is_rarely_detected_within_one_distribution(distribution, row_count):
    draw = getattr(np.random.default_rng(0), distribution)
    target = Target(("y",)).fit_statistics(draw(size=(50_000, 1)))
    assert sum(has_target_shift(target, 50_000, draw(size=(row_count, 1))) for _ in range(100)) <= 2


@pytest.mark.parametrize(("minimum", "maximum"), [(100, 200), (0, 40), (45, 55), (-100, 200)])
def test_target_shift_is_detected_in_mean_or_variance(minimum, maximum):
    rng = np.random.default_rng(0)
    target = Target(("y",)).fit_statistics(rng.uniform(0, 100, (2000, 1)))
    assert has_target_shift(target, 2000, rng.uniform(minimum, maximum, (100, 1)))
