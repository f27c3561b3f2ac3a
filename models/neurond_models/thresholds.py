"""Validation of the `threshold` and `interval` arguments of a prediction."""

from numbers import Real

from neurond_models.errors import InvalidArgumentError


def validate_threshold(threshold: object) -> float:
    """Return `threshold` as a float. Raises InvalidArgumentError unless it is a number from 0 to 1."""
    if isinstance(threshold, float | Real) and not isinstance(threshold, bool) and 0 <= float(threshold) <= 1:
        return float(threshold)
    raise InvalidArgumentError(f"threshold must be a number from 0 to 1, not {threshold!r}")


def validate_interval(interval: object) -> float:
    """Return `interval` as a float. Raises InvalidArgumentError unless it is a number strictly between 0 and 1."""
    if isinstance(interval, float | Real) and 0 < float(interval) < 1:
        return float(interval)
    raise InvalidArgumentError(f"interval must be a number between 0 and 1, such as 0.8, not {interval!r}")
