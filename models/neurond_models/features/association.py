"""A test of whether groups of rows differ in a column. It assumes no distribution and no monotonic relation."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from neurond_models.data import Array, Column

_SIGNIFICANCE_LEVEL = 1e-4
# Dependent rows make a negligible difference significant, so a column must also explain this fraction of the entropy.
_MIN_EXPLAINED_ENTROPY_FRACTION = 0.02
_QUARTILES = (0.25, 0.5, 0.75)


def bin_column(column: Column) -> Array:
    """Return a bin for each row: its level, or the quartile of its value. Missing values are in bin 0."""
    is_present = ~column.get_missing_mask()
    values = column.values[is_present].astype(np.float64)
    bins = np.zeros(len(column), np.int64)
    if column.levels is not None:
        bins[is_present] = 1 + values
    elif len(values):
        edges = np.quantile(values, _QUARTILES, method="lower")
        bins[is_present] = 1 + edges.searchsorted(values)
    return bins


def score_associations(group_ids: Array, binned_columns: Sequence[Array]) -> Array:
    """Return the z-score of each column's association with `group_ids`, or 0 if it is not significant."""
    scores = np.array([_compute_z_score(group_ids, bins) for bins in binned_columns], np.float64)
    min_score = NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / max(1, len(scores)))
    return np.where(scores > min_score, scores, 0)


def _compute_z_score(group_ids: Array, bins: Array) -> float:
    """Return the G-test's statistic as a standard normal score, by the Wilson-Hilferty approximation."""
    group_entropy, group_count = _compute_entropy(group_ids)
    bin_entropy, bin_count = _compute_entropy(bins)
    joint_entropy, _ = _compute_entropy(bins * (int(group_ids.max()) + 1) + group_ids)
    mutual_information = group_entropy + bin_entropy - joint_entropy
    degrees_of_freedom = (group_count - 1) * (bin_count - 1)
    min_information = _MIN_EXPLAINED_ENTROPY_FRACTION * min(group_entropy, bin_entropy)
    if not degrees_of_freedom or mutual_information <= min_information:
        return 0.0
    # Williams's correction, for tables with few rows per cell.
    correction = 1 + (group_count + 1) * (bin_count + 1) / (6 * len(bins))
    statistic = 2 * len(bins) * mutual_information / correction
    variance = 2 / (9 * degrees_of_freedom)
    return float((np.cbrt(statistic / degrees_of_freedom) - 1 + variance) / np.sqrt(variance))


def _compute_entropy(values: Array) -> tuple[float, int]:
    """Return the entropy of `values` in nats, and the number of distinct values."""
    _, counts = np.unique(values, return_counts=True)
    fractions = counts / len(values)
    return float(-(fractions * np.log(fractions)).sum()), len(counts)
