"""Selects the members of the published ensemble from the trials, by greedy forward selection (Caruana et al., 2004).

Different options make different errors, so their mixture has a lower error than the best of them. Members have equal
weights, so a trial's weight is its share of the members.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.search.portfolio import DEFAULT_TRIAL
from neurond_models.search.scores import Score

_MEMBER_COUNT_FACTOR = 4
_MAX_MEMBER_COUNT = 32
# The maximum cost of a prediction, relative to that of the default trial.
_MAX_RELATIVE_COST = 8
# The improvement that a single trial needs to replace the default, in paired standard errors.
_WINNER_MARGIN = 1.5


@dataclass(frozen=True)
class Selection:
    """The trial number of each member, and the cost of a prediction relative to that of the default trial."""

    member_trials: tuple[int, ...]
    relative_cost: float | None

    @property
    def weights(self) -> dict[int, float]:
        """The share of the members by trial number, largest first."""
        return {trial: count / len(self.member_trials) for trial, count in Counter(self.member_trials).most_common()}

    @property
    def winner(self) -> int:
        return next(iter(self.weights))


def select_winner(scores: Mapping[int, Score], member_count: int) -> Selection:
    """Return `member_count` members of 1 trial, which is the default unless another is significantly better."""
    candidates = _find_candidates(scores)
    default_score = scores.get(DEFAULT_TRIAL)
    if default_score is None:
        winner = min(candidates, key=lambda trial: scores[trial].value, default=DEFAULT_TRIAL)
    else:
        winner = max(candidates, key=lambda trial: scores[trial].compute_improvement(default_score, _WINNER_MARGIN))
    return _build_selection([winner] * member_count, scores, member_count)


def select_mixture(scores: Mapping[int, Score], member_count: int, *, max_seconds: float) -> Selection:
    """Return at least the `member_count` members of a trial, and more while their training fits in `max_seconds`."""
    max_count = max(member_count, min(_MAX_MEMBER_COUNT, _MEMBER_COUNT_FACTOR * member_count))
    candidates = _find_candidates(scores)
    if len(candidates) < 2:
        return select_winner(scores, member_count)

    residuals = np.array([scores[trial].residuals for trial in candidates])
    squared_norms = np.einsum("tr,tr->t", residuals, residuals, dtype=np.float64)
    products = np.zeros(len(candidates))  # of each candidate's residuals with the sum of the members' residuals
    member_trials: list[int] = []
    while len(member_trials) < max_count:
        index = int(np.argmin(2 * products + squared_norms))
        extended = [*member_trials, candidates[index]]
        seconds = sum(scores[trial].seconds for trial in extended) / member_count
        relative_cost = _compute_relative_cost(extended, scores, member_count) or 0
        if len(extended) > member_count and (seconds > max_seconds or relative_cost > _MAX_RELATIVE_COST):
            break
        member_trials = extended
        products += np.einsum("tr,r->t", residuals, residuals[index], dtype=np.float64)
    if len(member_trials) == 1:
        return select_winner(scores, member_count)
    return _build_selection(member_trials, scores, member_count)


def _find_candidates(scores: Mapping[int, Score]) -> list[int]:
    """Return the sorted numbers of the trials that are within the cost limit."""
    return [
        trial for trial in sorted(scores) if (_compute_relative_cost([trial], scores, 1) or 0) <= _MAX_RELATIVE_COST
    ]


def _compute_relative_cost(
    member_trials: Sequence[int], scores: Mapping[int, Score], member_count: int
) -> float | None:
    """Return None if the default trial has no score. Each trial has `member_count` members."""
    if DEFAULT_TRIAL not in scores:
        return None
    multiply_add_count = sum(scores[trial].multiply_add_count for trial in member_trials)
    return multiply_add_count / member_count / max(1, scores[DEFAULT_TRIAL].multiply_add_count)


def _build_selection(member_trials: Sequence[int], scores: Mapping[int, Score], member_count: int) -> Selection:
    """Spread each trial's members evenly, because adjacent members hold out overlapping rows."""
    positions = [
        ((index + 0.5) / count, trial) for trial, count in Counter(member_trials).items() for index in range(count)
    ]
    ordered_trials = tuple(trial for _, trial in sorted(positions))
    return Selection(ordered_trials, _compute_relative_cost(member_trials, scores, member_count))
