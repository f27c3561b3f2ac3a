"""Classical estimates for each window: its level, the effects of its covariates, and its longer season.

Arrays of windows are as in `series.decomposition`.
"""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.kinds.series.decomposition import compute_observed_mean, replace_missing

SMOOTHING_FACTORS = np.array([1, 0.6, 0.35, 0.2, 0.1, 0.04], np.float32)
_MAX_SMOOTHED_STEPS = 96
_INITIAL_LEVEL_STEPS = 6
_MAX_WEIGHT_EXPONENT = 24


@dataclass(frozen=True)
class SmoothedLevels:
    """Exponential smoothing with each of `SMOOTHING_FACTORS`. The fields have the shape (window_count, factor_count).

    Attributes:
        levels: The level at the end of the window.
        weights: Larger for a smaller error of the forecasts 1 step ahead. Each row sums to 1.
        errors: The mean of those absolute errors.
    """

    levels: Array
    weights: Array
    errors: Array

    @classmethod
    def fit(cls, windows: Array, is_observed: Array, drifts: Array) -> SmoothedLevels:
        """Smooth `windows`, which have no NaN. The level changes by `drifts` in each observed step."""
        windows = np.ascontiguousarray(windows[:, -_MAX_SMOOTHED_STEPS:].T)
        masks = np.ascontiguousarray(is_observed[:, -_MAX_SMOOTHED_STEPS:].T, np.float32)
        first_steps = np.minimum(masks.argmax(0) + np.arange(_INITIAL_LEVEL_STEPS)[:, None], len(windows) - 1)
        initial_levels = sum(np.take_along_axis(windows, first_steps, 0)) / _INITIAL_LEVEL_STEPS
        levels = np.tile(initial_levels, (len(SMOOTHING_FACTORS), 1))
        error_sums = np.zeros_like(levels)
        for values, mask, drift in zip(windows, masks, masks * drifts.T, strict=True):
            levels += drift
            errors = (values - levels) * mask
            error_sums += np.abs(errors)
            levels += SMOOTHING_FACTORS[:, None] * errors

        counts = np.maximum(masks.sum(0), 1)[:, None]
        errors = np.ascontiguousarray(error_sums.T) / counts + 1e-4
        weights = (errors.min(1, keepdims=True) / errors) ** np.minimum(counts / 2, _MAX_WEIGHT_EXPONENT)
        return cls(np.ascontiguousarray(levels.T), weights / weights.sum(1, keepdims=True), errors)

    @property
    def mean_level(self) -> Array:
        level: Array = (self.levels * self.weights).sum(1, keepdims=True)
        return level


def fit_covariate_effects(windows: Array, covariates: Array, season: int) -> Array:
    """Return the effect of 1 unit of each covariate, shape (window_count, covariate_count, 1).

    It is a ridge regression on the changes over 1 season, which excludes the level and the season from the effects.
    `covariates` has the shape (window_count, step_count, covariate_count), and no NaN.
    """
    changes = windows[:, season:] - windows[:, :-season]
    is_observed = ~np.isnan(changes)
    changes = replace_missing(changes - compute_observed_mean(changes))
    covariate_changes = (covariates[:, season:] - covariates[:, :-season]) * is_observed[..., None]
    transposed = covariate_changes.swapaxes(1, 2)
    products = (transposed @ covariate_changes).astype(np.float64)
    moments = (transposed @ changes[..., None]).astype(np.float64)
    counts = np.maximum(is_observed.sum(1), 1)[:, None, None]
    variances = (changes**2).sum(1)[:, None, None] / counts + 1e-6
    # The second pass uses the variance that the first left unexplained.
    for _ in range(2):
        effects = np.linalg.solve(products + (variances / 4 + 1e-4) * np.eye(covariates.shape[2]), moments)
        residuals = changes - (covariate_changes @ effects.astype(np.float32))[..., 0]
        degrees_of_freedom = np.maximum(counts - covariates.shape[2], 1)
        variances = (residuals**2).sum(1)[:, None, None] / degrees_of_freedom + 1e-6
    squared_t_values = effects**2 * products.diagonal(0, 1, 2)[..., None] / variances
    shrunk_effects: Array = (effects * squared_t_values / (squared_t_values + 4)).astype(np.float32)
    return shrunk_effects
