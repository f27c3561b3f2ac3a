"""Prediction intervals: scales a network's spreads so that they cover the errors of a backtest (split conformal)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.version_file import get_checked_tensor

REPORTED_INTERVAL = 0.8
_TENSOR_NAME = "intervals"
_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99])
# The quantiles of the absolute value of a logistic distribution, relative to that of the reported interval.
_PRIOR_FACTORS = np.arctanh(_LEVELS) / np.arctanh(REPORTED_INTERVAL)
# The prior has as much weight as this many independent errors.
_PRIOR_ERROR_COUNT = 10
# A network's own quantiles are too narrow for values that it was not trained on, the more so with few values.
_QUANTILE_FACTOR_RANGE = (1.4, 1.1)
# They still reflect all of training, whereas an event in a backtest's short period can affect every series at once.
_MAX_BACKTEST_WEIGHT = 0.6


@dataclass(frozen=True)
class Prediction:
    """The fields have the shape (origin_count, horizon, target_count). The spreads are 0 or more."""

    values: Array
    lower_spreads: Array
    upper_spreads: Array

    def __getitem__(self, indices: slice | Array) -> Prediction:
        return Prediction(self.values[indices], self.lower_spreads[indices], self.upper_spreads[indices])

    def compute_scores(self, actual: Array) -> Array:
        """Return each error in multiples of the spread on its side, or NaN if the value is missing or that is 0."""
        errors = actual - self.values
        spreads = np.where(errors < 0, self.lower_spreads, self.upper_spreads)
        scores: Array = np.abs(errors) / np.where(spreads > 0, spreads, np.nan)
        return scores


@dataclass(frozen=True)
class Calibration:
    """The bound of an interval at step h is `factor * h ** exponent` spreads from the forecast."""

    factors: Array  # for each of `_LEVELS`
    exponent: float

    @classmethod
    def fit(cls, scores: Array, value_count: float, *, has_quantiles: bool) -> Calibration:
        """Return the calibration for `scores`, which are errors on `value_count` distinct values.

        `has_quantiles` is whether the spreads already estimate the reported interval. Otherwise they are only a scale.
        """
        prior_exponent = 0 if has_quantiles else 0.5
        steps = np.broadcast_to(np.arange(1, scores.shape[1] + 1)[:, None], scores.shape)[~np.isnan(scores)]
        scores = scores[~np.isnan(scores)]
        if not len(scores):
            return cls(np.mean(_QUANTILE_FACTOR_RANGE) * _PRIOR_FACTORS, prior_exponent)

        # The errors of adjacent steps and origins are correlated.
        error_count = value_count / np.sqrt(steps.max())
        weight = error_count / (error_count + _PRIOR_ERROR_COUNT)
        exponent = weight * _fit_exponent(scores, steps) + (1 - weight) * prior_exponent
        scores = scores / steps**exponent
        factors = np.quantile(scores, _LEVELS)
        prior_factor = np.quantile(scores, REPORTED_INTERVAL) * (1 + 1 / (1 + error_count))
        if has_quantiles:
            prior_factor = np.interp(weight, (0, 1), _QUANTILE_FACTOR_RANGE) / np.mean(steps**exponent)
            weight = min(weight, _MAX_BACKTEST_WEIGHT)
        return cls(weight * factors + (1 - weight) * prior_factor * _PRIOR_FACTORS, float(exponent))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> Calibration | None:
        """Return the calibration of a version, or None if an earlier release trained it."""
        if _TENSOR_NAME not in tensors:
            return None
        tensor = get_checked_tensor(tensors, _TENSOR_NAME, (len(_LEVELS) + 1,), np.float64)
        return cls(tensor[:-1], tensor[-1])

    def to_tensors(self) -> dict[str, Array]:
        return {_TENSOR_NAME: np.r_[self.factors, self.exponent]}

    def compute_bounds(self, prediction: Prediction, interval: float) -> tuple[Array, Array]:
        """Return the lower and the upper bounds that contain a value with the probability `interval`."""
        logit = np.arctanh(interval)
        logits = np.arctanh(_LEVELS)
        factor = np.interp(logit, np.r_[0, logits], np.r_[0, self.factors]) * max(1, logit / logits[-1])
        factors = factor * np.arange(1, prediction.values.shape[1] + 1)[:, None] ** self.exponent
        values = prediction.values
        return values - factors * prediction.lower_spreads, values + factors * prediction.upper_spreads


def _fit_exponent(scores: Array, steps: Array) -> float:
    """Return the power of the step by which the scores grow, from its first half of the horizon to the second."""
    is_late = steps > steps.max() / 2
    if is_late.all():
        return 0
    early_score, late_score = (np.quantile(scores[mask], REPORTED_INTERVAL) for mask in (~is_late, is_late))
    if not early_score * late_score > 0:
        return 0
    log_steps = np.log(steps)
    return float(
        np.clip(np.log(late_score / early_score) / (log_steps[is_late].mean() - log_steps[~is_late].mean()), -0.5, 1)
    )
