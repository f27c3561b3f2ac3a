"""Rounds extremes and quantiles, each of which is one row's exact value, before a version stores them."""

import numpy as np

from neurond_models.data import Array

# A version stores a value of a cell only if at least this many training rows have it.
MIN_DISCLOSED_ROW_COUNT = 3

_MIN_MAGNITUDE = 1e-290  # keeps the logarithm of 0 finite


def round_range(minimums: Array, maximums: Array) -> tuple[Array, Array]:
    """Return the bounds rounded outward, each by at most 10% of its magnitude and 10% of the range's width."""
    widths = np.where(maximums > minimums, maximums - minimums, np.inf)
    return -_round_up(-minimums, widths), _round_up(maximums, widths)


def round_rare_range(minimums: Array, maximums: Array, values: Array) -> tuple[Array, Array]:
    """Return `round_range`, but keep a bound that is frequent in `values`, of shape (row_count, column_count)."""
    bounds = np.array([minimums, maximums])
    is_frequent = np.count_nonzero(values == bounds[:, None], axis=1) >= MIN_DISCLOSED_ROW_COUNT
    minimums, maximums = np.where(is_frequent, bounds, round_range(minimums, maximums))
    return minimums, maximums


def round_quantiles(quantiles: Array, sorted_values: Array) -> Array:
    """Return the increasing `quantiles` of `sorted_values`, each rounded to about its distance from its neighbors.

    A frequent value is unchanged. The first quantile is rounded down and the last one up, to cover the same range.
    """
    span_offset = MIN_DISCLOSED_ROW_COUNT - 1
    if len(sorted_values) <= span_offset:
        return np.unique(round_range(quantiles[:1], quantiles[-1:]))

    # The width of the narrowest interval that holds the quantile's row and enough others. It is 0 for a frequent value.
    window_starts = sorted_values.searchsorted(quantiles) - np.arange(MIN_DISCLOSED_ROW_COUNT)[:, None]
    window_starts = window_starts.clip(0, len(sorted_values) - MIN_DISCLOSED_ROW_COUNT)
    spans = (sorted_values[window_starts + span_offset] - sorted_values[window_starts]).min(0)
    if not spans.any():
        return quantiles

    gaps = np.diff(quantiles, prepend=-np.inf, append=np.inf)
    resolutions = np.maximum(np.minimum(gaps[:-1], gaps[1:]), spans)
    steps = 2.0 ** np.floor(np.log2(np.maximum(resolutions, _MIN_MAGNITUDE)))
    multiples = np.round(quantiles / steps)
    multiples[0] = np.floor(quantiles[0] / steps[0])
    multiples[-1] = np.ceil(quantiles[-1] / steps[-1])
    return np.unique(np.where(spans > 0, multiples * steps, quantiles))


def _round_up(values: Array, widths: Array) -> Array:
    exponents = np.floor(np.log10(np.maximum(np.minimum(np.abs(values), widths), _MIN_MAGNITUDE))) - 1
    # Dividing by a positive power of 10, unlike multiplying by a negative one, gives the float nearest to the decimal.
    factors = 10.0 ** np.maximum(exponents, 0)
    divisors = 10.0 ** np.maximum(-exponents, 0)
    multiples = np.ceil(np.round(values * divisors / factors, 9))
    rounded: Array = np.maximum(multiples * factors / divisors, values)
    return rounded
