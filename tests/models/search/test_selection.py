"""Selection of the published members from the scores of the trials."""

import numpy as np
import pytest

from neurond_models.search.scores import Score, compress_residuals
from neurond_models.search.selection import select_mixture, select_winner

NOISE = np.random.default_rng(0).normal(size=(4, 5000))


def build_score(residuals, multiply_add_count=100):
    return Score(
        metric="rmse",
        value=float(np.sqrt(np.mean(residuals**2))),
        residual_bytes=compress_residuals(residuals),
        seconds=1,
        multiply_add_count=multiply_add_count,
    )


def test_mixture_weights_independent_errors_by_inverse_variance():
    # Trial 2 is the second best, but it repeats the errors of trial 0.
    scores = dict(enumerate(map(build_score, [NOISE[0], 3**0.5 * NOISE[1], 1.1 * NOISE[0]])))
    selection = select_mixture(scores, 8, max_seconds=99)
    assert selection.weights == {0: 0.75, 1: 0.25}
    assert (selection.winner, selection.relative_cost) == (0, 4)
    assert set(np.diff(np.flatnonzero(selection.member_trials))) == {4}


@pytest.mark.parametrize(("max_seconds", "expected_count"), [(0, 8), (2, 16), (99, 32)])
def test_mixture_has_as_many_members_as_time_allows(max_seconds, expected_count):
    scores = dict(enumerate(map(build_score, NOISE)))
    assert len(select_mixture(scores, 8, max_seconds=max_seconds).member_trials) == expected_count


def test_mixture_cost_is_bounded():
    scores = {0: build_score(NOISE[0]), 1: build_score(NOISE[1] / 9, 700), 2: build_score(NOISE[2] / 99, 900)}
    selection = select_mixture(scores, 8, max_seconds=99)
    assert selection.weights == {1: 1}
    assert 7 <= selection.relative_cost <= 8


@pytest.mark.parametrize(("improvement", "expected_winner"), [(0.02, 0), (0.2, 1)])
def test_single_network_replaces_default_only_if_significantly_better(improvement, expected_winner):
    scores = {0: build_score(NOISE[0]), 1: build_score(np.sqrt(1 - improvement) * NOISE[0, ::-1])}
    assert select_winner(scores, 1).member_trials == (expected_winner,)
    assert select_mixture(scores, 1, max_seconds=0).member_trials == (expected_winner,)


def test_selection_without_default_score():
    assert select_mixture({}, 2, max_seconds=99).member_trials == (0, 0)
    selection = select_winner({1: build_score(2 * NOISE[0]), 2: build_score(NOISE[1])}, 1)
    assert (selection.winner, selection.relative_cost) == (2, None)


def test_compressed_residuals_preserve_the_error_of_a_mixture():
    first, second = np.random.default_rng(0).normal(1, 1, (2, 300_000))
    actual = build_score(first).residuals + build_score(second).residuals
    assert len(actual) < 50_000
    assert np.square(actual).sum() == pytest.approx(np.square(first + second).sum(), rel=0.03)
