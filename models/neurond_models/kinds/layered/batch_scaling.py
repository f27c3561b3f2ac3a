"""Adapts a kind's defaults to a `batch_size` below its default, so that an epoch has the same effect on the weights.

A kind computes its defaults for `get_reference_batch_size`, and then scales them by `compute_batch_ratio`. The number
of epochs stays that of the default batch size.
"""

import math
from dataclasses import replace

from neurond_models.engine.optimizers import Adam, OptimizerConfig
from neurond_models.kinds.config import GradientConfig
from neurond_models.specs import GradientSpec


def get_reference_batch_size(spec: GradientSpec, default_batch_size: int) -> int:
    """Return the batch size from which to derive the epoch count: the default, unless `spec` sets a larger one."""
    return max(spec.batch_size or 0, default_batch_size)


def compute_batch_ratio(defaults: GradientConfig, spec: GradientSpec, row_count: int) -> float:
    """Return the rows per step of `spec` divided by those of `defaults`. It is at most 1."""
    return min(1, (spec.batch_size or defaults.batch_size) / min(defaults.batch_size, row_count))


def scale_learning_rate[C: GradientConfig](defaults: C, batch_ratio: float, optimizer: OptimizerConfig) -> C:
    """Return `defaults` with the learning rate for a batch that is `batch_ratio` times as large."""
    # Adam divides by the gradient's standard deviation, which already contributes a factor of sqrt(batch_ratio).
    factor = math.sqrt(batch_ratio) if isinstance(optimizer, Adam) else batch_ratio
    return replace(defaults, learning_rate=defaults.learning_rate * factor)
