import numpy as np
import pytest
from sklearn.datasets import load_digits

from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError, TooLargeError
from neurond_models.specs import Hopfield
from tests.models.samples import build_table, train_version

RULES = ["hebb", "storkey", "pseudo-inverse"]


def make_patterns(pattern_count, unit_count, seed=0):
    return np.random.default_rng(seed).choice([-1, 1], (pattern_count, unit_count))


def flip_units(patterns, fraction, seed=1):
    """Return a copy of `patterns` in which a random `fraction` of each pattern's units is negated."""
    ranks = np.random.default_rng(seed).random(patterns.shape).argsort(1)
    return np.where(ranks < fraction * patterns.shape[1], -patterns, patterns)


def compute_reference_weights(rule, patterns):
    unit_count = patterns.shape[1]
    off_diagonal_mask = 1 - np.eye(unit_count)
    if rule == "hebb":
        return patterns.T @ patterns / unit_count * off_diagonal_mask
    if rule == "pseudo-inverse":
        return np.linalg.pinv(patterns) @ patterns * off_diagonal_mask
    weights = np.zeros((unit_count, unit_count))
    for pattern in patterns:
        local_fields = (weights @ pattern)[:, None] - weights * pattern  # Element [i, j] excludes units i and j.
        update = np.outer(pattern, pattern) - pattern[:, None] * local_fields.T - local_fields * pattern
        weights = (weights + update / unit_count) * off_diagonal_mask
    return weights


def compute_energies(states, weights):
    return -0.5 * ((states @ weights) * states).sum(1)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("unit_count", [16, 37, 101])
def test_learning_rule_matches_reference(rule, unit_count):
    patterns = np.r_[make_patterns(7, unit_count), -make_patterns(1, unit_count)]
    weights = train_version(patterns, spec=Hopfield(rule=rule)).get_weights()["weight"]
    np.testing.assert_allclose(weights, compute_reference_weights(rule, patterns), atol=1e-6)
    np.testing.assert_array_equal(weights, weights.T)
    assert not weights.diagonal().any()


@pytest.mark.parametrize("rule", ["storkey", "pseudo-inverse"])
def test_recall_matches_reference_and_decreases_energy(rule):
    version = train_version(make_patterns(9, 53), spec=Hopfield(rule=rule))
    probes = make_patterns(30, 53, seed=2)
    prediction = version.predict(probes)
    weights = version.get_weights()["weight"].astype(np.float64)
    expected_states = probes.copy()
    for state in expected_states:
        while True:
            instabilities = -state * (weights @ state)
            if instabilities.max() <= 1e-5:
                break
            state[instabilities.argmax()] *= -1
    np.testing.assert_array_equal(prediction.values, expected_states)
    np.testing.assert_allclose(prediction.scores, compute_energies(expected_states, weights), rtol=1e-5)
    assert (prediction.scores < compute_energies(probes, weights)).all()


@pytest.mark.parametrize(
    ("rule", "load", "is_within_capacity"), [("hebb", 0.1, True), ("hebb", 0.2, False), ("storkey", 0.2, True)]
)
def test_recall_fails_and_summary_has_note_when_over_capacity(rule, load, is_within_capacity):
    patterns = make_patterns(int(load * 500), 500)
    version = train_version(patterns, spec=Hopfield(rule=rule))
    pattern_accuracies = (version.predict(flip_units(patterns, 0.1)).values == patterns).mean(1)
    recall_rate = (pattern_accuracies > 0.97).mean()
    assert (recall_rate > 0.5) == is_within_capacity
    assert any("over capacity" in note for note in version.summary.notes) != is_within_capacity
    assert version.summary.metrics["load"] == load


def test_default_rule_recalls_correlated_patterns_and_hebb_rule_does_not():
    digits = np.where(load_digits().images[:10].repeat(2, 1).repeat(2, 2) > 7, 1, -1)
    probes = flip_units(digits.reshape(10, -1), 0.15).reshape(digits.shape)
    np.testing.assert_array_equal(train_version(digits, spec=Hopfield()).predict(probes).values, digits)
    hebb_summary = train_version(digits, spec=Hopfield(rule="hebb")).summary
    assert hebb_summary.metrics["stable"] < 0.5
    assert "pseudo-inverse" in hebb_summary.notes[0]


@pytest.mark.parametrize(("low_value", "dtype"), [(-1, "i1"), (-1, "f8"), (0, "u1"), (0, "i8"), (0, "f4"), (0, "?")])
def test_recall_preserves_input_dtype_and_binary_encoding(low_value, dtype):
    bipolar_patterns = make_patterns(3, 40)
    patterns = np.where(bipolar_patterns > 0, 1, low_value).astype(dtype)
    probes = np.where(flip_units(bipolar_patterns, 0.1) > 0, 1, low_value).astype(dtype)
    actual = train_version(patterns, spec=Hopfield()).predict(probes).values
    np.testing.assert_array_equal(actual, patterns, strict=True)


def test_table_input_retains_constant_columns():
    patterns = make_patterns(2, 20) > 0
    table = build_table(name=["a", "b"], **{f"unit{index}": column for index, column in enumerate(patterns.T)})
    version = train_version(table, ignore=["name"], spec=Hopfield())
    np.testing.assert_array_equal(version.predict(table).values, patterns, strict=True)
    with pytest.raises(InvalidDataError, match="'name' is not binary"):
        train_version(table, spec=Hopfield())


@pytest.mark.parametrize("rule", RULES)
def test_update_adds_patterns_and_skips_duplicates(rule):
    patterns = make_patterns(8, 70)
    spec = Hopfield(rule=rule)
    child = train_version(patterns[3:], parent=train_version(patterns[:5], spec=spec))
    expected = train_version(patterns, spec=spec).get_weights()["weight"]
    np.testing.assert_array_equal(child.get_weights()["weight"], expected)


def test_predict_many_fails_only_request_with_non_binary_probe():
    patterns = make_patterns(3, 20)
    requests = [patterns[:1], np.r_[patterns[:1], patterns[:1] * 0], patterns[1:]]
    first_prediction, error, last_prediction = train_version(patterns, spec=Hopfield()).predict_many(requests)
    assert "row 1, column 'x0': 0 is not -1 or 1" in str(error)
    np.testing.assert_array_equal(np.r_[first_prediction.values, last_prediction.values], patterns)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ([[0, 1], [1, 0.5]], "row 1, column 'x1': 0.5 is not 0 or 1"),
        ([[-1, 1], [0, 1]], "row 1, column 'x0': 0 is not -1 or 1"),
        ([[0, np.nan]], "row 0, column 'x1': a missing value"),
        ([1, -1, 1], "each row is a pattern"),
    ],
)
def test_train_rejects_invalid_patterns(patterns, message):
    with pytest.raises(InvalidDataError, match=message):
        train_version(np.array(patterns), spec=Hopfield())


def test_train_rejects_too_many_units():
    with pytest.raises(TooLargeError, match="memory"):
        train_version(make_patterns(2, 3000), spec=Hopfield(), resources=TrainingResources(memory_bytes=2**26))
    with pytest.raises(TooLargeError, match="limit"):
        train_version(make_patterns(2, 20_000), spec=Hopfield())


@pytest.mark.parametrize("rule", RULES)
def test_update_stopped_by_max_seconds_stores_parent_patterns_and_first_new_pattern(rule):
    patterns = make_patterns(60, 200)
    spec = Hopfield(rule=rule)
    child = train_version(patterns[5:], parent=train_version(patterns[:5], spec=spec), max_seconds=1e-9)
    assert child.summary.stop_reason == "max_seconds"
    assert "max_seconds was reached with 6 of the 60 patterns stored" in child.summary.notes
    expected = train_version(patterns[:6], spec=spec).get_weights()["weight"]
    np.testing.assert_array_equal(child.get_weights()["weight"], expected)
