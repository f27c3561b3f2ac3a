"""The out-of-fold residuals of a trial, from which the error of any mixture of trials follows."""

import math
from typing import Literal

import msgspec
import numpy as np

from neurond_models.data import Array

type Metric = Literal["brier", "error_rate", "rmse", "mase"]

_MAX_RESIDUAL_COUNT = 2**15


class Score(msgspec.Struct, frozen=True, kw_only=True):
    """The cross-validation result of one trial.

    Attributes:
        metric: The name of the error measure. Lower is better.
        value: The error.
        residual_bytes: The result of `compress_residuals`.
        seconds: The mean duration of one training run.
        multiply_add_count: The cost of predicting 1 row.
    """

    metric: Metric
    value: float
    residual_bytes: bytes
    seconds: float
    multiply_add_count: int

    @property
    def residuals(self) -> Array:
        """A vector whose squared norm is proportional to the mean squared error. All trials have the same order."""
        return np.frombuffer(self.residual_bytes, np.float32)

    def compute_improvement(self, other: Score, margin: float) -> float:
        """Return the squared error of `other` minus this one, minus `margin` paired standard errors."""
        differences = np.square(other.residuals, dtype=np.float64) - np.square(self.residuals, dtype=np.float64)
        return float(differences.sum() - margin * differences.std() * math.sqrt(len(differences)))


def compress_residuals(residuals: Array) -> bytes:
    """Return the vector `residuals` as float32, with a bounded length.

    A longer vector is summed into buckets with fixed random signs (a count sketch). That is linear and approximately
    preserves norms, so it also preserves the error of a mixture.
    """
    if len(residuals) > _MAX_RESIDUAL_COUNT:
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), len(residuals))
        residuals = np.bincount(np.arange(len(residuals)) % _MAX_RESIDUAL_COUNT, residuals * signs)
    return residuals.astype(np.float32).tobytes()
