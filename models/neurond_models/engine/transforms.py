"""The affine transforms before a network's first layer and after its last, in the layouts that kernels read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurond_models.data import Array
from neurond_models.kernels.ops.inputs import FINE_SHIFT, SCALE, SHIFT
from neurond_models.kernels.runtime.inference_loop import EXPECTED_MAXIMUM, EXPECTED_MINIMUM, MISSING_FILL

SCALING_ROW_COUNT = MISSING_FILL + 1


@dataclass(frozen=True)
class InputScaling:
    """Computes (x - shift) * multiplier per feature, and knows which scaled values are out of distribution."""

    # float32, shape (SCALING_ROW_COUNT, feature_count). Kernels read it and version files store it.
    matrix: Array

    @classmethod
    def from_statistics(
        cls,
        centers: Array,
        scales: Array,
        *,
        expected_minimums: ArrayLike = -np.inf,
        expected_maximums: ArrayLike = np.inf,
        may_be_missing: ArrayLike = True,
    ) -> Self:
        """Return the scaling (x - centers) / scales. The expected range is in scaled units."""
        matrix = np.empty((SCALING_ROW_COUNT, len(centers)), np.float32)
        matrix[SHIFT] = centers
        matrix[FINE_SHIFT] = centers - matrix[SHIFT]
        matrix[SCALE] = 1 / scales
        matrix[EXPECTED_MINIMUM] = expected_minimums
        matrix[EXPECTED_MAXIMUM] = expected_maximums
        matrix[MISSING_FILL] = np.where(may_be_missing, 0, np.nan)
        return cls(matrix)

    @classmethod
    def create_identity(cls, feature_count: int) -> Self:
        return cls.from_statistics(np.zeros(feature_count), np.ones(feature_count))

    @property
    def feature_count(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def affine_rows(self) -> Array:
        """The rows of `matrix` that hold the shift and the multiplier."""
        return self.matrix[: SCALE + 1]

    @property
    def shift(self) -> Array:
        """In float64, as the sum of its two float32 parts."""
        shift: Array = self.matrix[SHIFT].astype(np.float64) + self.matrix[FINE_SHIFT]
        return shift

    @property
    def multiplier(self) -> Array:
        multiplier: Array = self.matrix[SCALE]
        return multiplier

    @cached_property
    def may_be_missing(self) -> Array:
        """Whether each feature had a missing value in training."""
        mask: Array = self.matrix[MISSING_FILL] == 0
        return mask

    def get_expected_range(self) -> tuple[Array, Array]:
        """Return the minimum and maximum expected value of each feature, in unscaled units."""
        scaled_bounds = self.matrix[[EXPECTED_MINIMUM, EXPECTED_MAXIMUM]].astype(np.float64)
        minimums, maximums = scaled_bounds / self.multiplier + self.shift
        return minimums, maximums

    def apply(self, rows: Array) -> Array:
        """Return the scaled rows, computed in NumPy."""
        with np.errstate(over="ignore"):
            scaled: Array = (rows - self.shift) * self.multiplier
        return scaled

    def find_out_of_distribution(self, rows: Array) -> Array:
        """Return a mask, shaped as `rows`, of the values that are outside the expected range or newly missing."""
        scaled = np.where(np.isnan(rows), self.matrix[MISSING_FILL], self.apply(rows))
        is_expected: Array = (scaled > self.matrix[EXPECTED_MINIMUM]) & (scaled < self.matrix[EXPECTED_MAXIMUM])
        return ~is_expected


@dataclass(frozen=True)
class OutputTransform:
    """Computes clip(mean of the members' outputs * factor + offset, minimum, maximum). Fields are (output_count,)."""

    factor: Array
    offset: Array
    minimum: Array
    maximum: Array

    @classmethod
    def create(
        cls,
        output_count: int,
        *,
        factor: ArrayLike = 1,
        offset: ArrayLike = 0,
        minimum: ArrayLike = -np.inf,
        maximum: ArrayLike = np.inf,
    ) -> Self:
        """Return a transform with the arguments broadcast to `output_count`. The default is the identity."""
        return cls(*(np.full(output_count, field, np.float64) for field in (factor, offset, minimum, maximum)))

    @property
    def output_count(self) -> int:
        return len(self.factor)

    @property
    def has_bounds(self) -> bool:
        return bool(np.isfinite([self.minimum, self.maximum]).any())

    def to_matrix(self, member_count: int) -> Array:
        """Return the (4, output_count) matrix that `run_inference` applies to the sum of the members' outputs."""
        return np.array([self.factor / member_count, self.offset, self.minimum, self.maximum])

    def apply(self, output_sum: Array, member_count: int, dtype: DTypeLike) -> Array:
        """Return the transform of the sum of the members' outputs, computed in NumPy."""
        factor, offset, minimum, maximum = self.to_matrix(1).astype(dtype)
        outputs: Array = np.clip(output_sum * (factor / member_count) + offset, minimum, maximum)
        return outputs
