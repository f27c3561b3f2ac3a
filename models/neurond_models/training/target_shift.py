"""Tests whether the targets of an update are distributed unlike those of its parent's training rows."""

import math

import numpy as np

from neurond_models.data import Array
from neurond_models.features.target import Target

_SIGNIFICANCE_LEVEL = 0.001
# With many rows any difference is significant, so a shift must also have one of these sizes.
_MIN_CLASS_FRACTION_DIFFERENCE = 0.1
_MIN_STANDARDIZED_MEAN_DIFFERENCE = 0.25
_MIN_VARIANCE_RATIO = 2


def has_target_shift(parent_target: Target, parent_row_count: int, y_true: Array) -> bool:
    """Return whether the labels `y_true` differ from the statistics of `parent_target`, significantly and in size."""
    # The parent's statistics are estimates too.
    effective_row_count = 1 / (1 / len(y_true) + 1 / parent_row_count)
    # A tail bound is exp(-row_count * rate). It holds for any row count, unlike the normal approximation.
    min_rate = math.log(2 * parent_target.output_count / _SIGNIFICANCE_LEVEL) / effective_row_count
    if parent_target.classes:
        return _has_class_shift(parent_target, parent_row_count, y_true, min_rate)
    return _has_moment_shift(parent_target, y_true, min_rate)


def _has_class_shift(target: Target, parent_row_count: int, y_true: Array, min_rate: float) -> bool:
    """Apply the Chernoff bound to the fraction of rows in each class."""
    if target.is_single_label:
        fractions = np.bincount(y_true, minlength=target.output_count) / len(y_true)
    else:
        fractions = y_true.mean(axis=0)
    margin = 0.5 / (parent_row_count + 1)
    expected = np.clip(target.means, margin, 1 - margin)
    actual = np.clip(fractions, 1e-12, 1 - 1e-12)
    divergences = actual * np.log(actual / expected) + (1 - actual) * np.log((1 - actual) / (1 - expected))
    differences = np.abs(actual - expected)
    distance = differences.sum() / 2 if target.is_single_label else differences.max()
    # A class that nearly vanishes is forgotten, however rare it was.
    is_large = (distance > _MIN_CLASS_FRACTION_DIFFERENCE) | (actual < expected / 4)
    return bool((is_large & (divergences > min_rate)).any())


def _has_moment_shift(target: Target, y_true: Array, min_rate: float) -> bool:
    """Apply Bernstein's inequality to the first 2 moments. It uses the parent's range, so it allows heavy tails."""
    standardized = (y_true - target.means) / target.scales
    max_deviations = np.abs((np.array([target.minimums, target.maximums]) - target.means) / target.scales).max(axis=0)
    is_constant = max_deviations < 0.5  # the scale of a constant target is 1, not its standard deviation
    max_deviations = np.maximum(max_deviations, 1)

    mean_differences = np.abs(standardized.mean(axis=0))
    mean_rates = mean_differences**2 / (2 * (1 + max_deviations * mean_differences / 3))
    has_mean_shift = (mean_differences > _MIN_STANDARDIZED_MEAN_DIFFERENCE) & (mean_rates > min_rate)

    variances = (standardized**2).mean(axis=0)
    variance_rates = (variances - 1) ** 2 / (2 * max_deviations**2 * (1 + np.maximum(variances - 1, 0) / 3))
    is_large = (variances > _MIN_VARIANCE_RATIO) | ((variances < 1 / _MIN_VARIANCE_RATIO) & ~is_constant)
    return bool((has_mean_shift | (is_large & (variance_rates > min_rate))).any())
