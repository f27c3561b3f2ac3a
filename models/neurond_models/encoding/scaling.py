"""Statistics of each feature, and the scaling and knots that are fitted from them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neurond_models import limits
from neurond_models.data import Array, Column, Data, take_rows
from neurond_models.engine.transforms import InputScaling
from neurond_models.features.column_encoders import NumberEncoder, TextEncoder
from neurond_models.features.rounding import MIN_DISCLOSED_ROW_COUNT, round_quantiles, round_range
from neurond_models.features.schema import Schema
from neurond_models.features.validation import check_magnitude
from neurond_models.kernels.linalg import StatisticsAccumulator
from neurond_models.kernels.ops.embedding import apply_soft_clip

_MIN_SCALE = 1 / limits.MAX_MAGNITUDE
_MIN_KNOT_SAMPLE_ROWS = 10_000
_KNOT_SAMPLE_VALUES = 2**20


@dataclass(frozen=True)
class FeatureStatistics:
    """Statistics over some rows, ignoring missing values. Each array has shape (feature_count,).

    Those of a categorical feature have no meaning.
    """

    schema: Schema
    means: Array
    standard_deviations: Array
    minimums: Array
    maximums: Array
    has_missing: Array

    @classmethod
    def from_rows(cls, schema: Schema, data: Data, row_indices: Array) -> FeatureStatistics:
        """Return the statistics of `row_indices`, which must be sorted. Raises for a value that is too large."""
        accumulator = StatisticsAccumulator(len(schema.feature_names))
        chunk_start = 0
        for chunk in schema.iterate_chunks(_blank_categories(schema, data)):
            chunk_bounds = np.array([chunk_start, chunk_start + len(chunk)], row_indices.dtype)
            start, stop = row_indices.searchsorted(chunk_bounds)
            accumulator.add_rows(chunk, row_indices[start:stop].astype(np.int64) - chunk_start)
            if max(-accumulator.minimums.min(), accumulator.maximums.max()) > limits.MAX_MAGNITUDE:
                check_magnitude(chunk, schema.feature_names, chunk_start)
            chunk_start += len(chunk)
        has_missing = accumulator.counts < len(row_indices)
        means, standard_deviations = accumulator.compute_moments()
        minimums = accumulator.minimums
        maximums = accumulator.maximums
        # The moments of 1 or 2 values determine them.
        is_sparse = (accumulator.counts > 0) & (accumulator.counts < MIN_DISCLOSED_ROW_COUNT)
        if is_sparse.any():
            lower_bounds, upper_bounds = round_range(minimums[is_sparse], maximums[is_sparse])
            means[is_sparse] = (lower_bounds + upper_bounds) / 2
            standard_deviations[is_sparse] = (upper_bounds - lower_bounds) / 2
            minimums[is_sparse] = lower_bounds
            maximums[is_sparse] = upper_bounds
        return cls(schema, means, standard_deviations, minimums, maximums, has_missing)

    def pool_channels(self, channel_count: int) -> FeatureStatistics:
        """Return statistics in which each pixel of an image has those of its whole channel."""
        shape = (len(self.means) // channel_count, channel_count)
        means = self.means.reshape(shape)
        variances = (self.standard_deviations.reshape(shape) ** 2).mean(0) + means.var(0)
        channel_statistics = (
            means.mean(0),
            np.sqrt(variances),
            self.minimums.reshape(shape).min(0),
            self.maximums.reshape(shape).max(0),
            self.has_missing.reshape(shape).any(0),
        )
        return FeatureStatistics(self.schema, *(np.tile(values, len(means)) for values in channel_statistics))

    @property
    def has_shared_range(self) -> bool:
        """Whether the data is a wide array whose columns share one range, as pixels do.

        Such columns get one common scale, so that a column that rarely varies is not amplified.
        """
        if not self.schema.shape or len(self.means) < 32:
            return False
        total_range = self.maximums.max() - self.minimums.min()
        covers_range = (self.minimums == self.minimums.min()) & (self.maximums - self.minimums >= 0.9 * total_range)
        return bool(covers_range.mean() >= 0.5)

    def compute_standard_scales(self) -> Array:
        """Return the divisors that give the features a variance of about 1."""
        scales = self.standard_deviations
        if self.has_shared_range:
            scales = np.full_like(scales, np.sqrt(np.mean(scales**2)))
        return np.where(scales > _MIN_SCALE, scales, 1)

    def build_scaling(self, centers: Array | float, scales: Array | float) -> InputScaling:
        """Return the scaling (x - centers) / scales for numeric features. Level codes are not scaled."""
        level_counts = self.schema.level_counts
        centers = np.where(level_counts, 0.0, centers)
        scales = np.where(level_counts, 1.0, scales)
        minimums, maximums = (
            np.clip((bounds - centers) / scales, -1e38, 1e38) for bounds in self._compute_expected_range()
        )
        return InputScaling.from_statistics(
            centers,
            scales,
            expected_minimums=np.where(level_counts, -0.5, minimums),
            expected_maximums=np.where(level_counts, level_counts, maximums),
            may_be_missing=self.has_missing,
        )

    def _compute_expected_range(self) -> tuple[Array, Array]:
        """Return the rounded training range of each feature, extended on both sides by its own width."""
        minimums = self.minimums
        maximums = self.maximums
        if self.has_shared_range:
            minimums = minimums.min()
            maximums = maximums.max()
        varies = (maximums > minimums) & ~self._find_features_of_type(TextEncoder)
        rounded_minimums, rounded_maximums = round_range(np.where(varies, minimums, 0), np.where(varies, maximums, 0))
        minimums = np.where(varies, rounded_minimums, minimums)
        maximums = np.where(varies, rounded_maximums, maximums)
        margins = np.where(varies, 1.001 * (maximums - minimums), limits.MAX_MAGNITUDE)
        # A constant number has no width. Allow a difference of 1, as for an indicator that is rarely set.
        is_constant_number = (maximums == minimums) & self._find_features_of_type(NumberEncoder)
        margins = np.where(is_constant_number, 1.001 + 1e-6 * np.abs(minimums), margins)
        return minimums - margins, maximums + margins

    def _find_features_of_type(self, encoder_type: type) -> Array:
        column_mask = np.array([isinstance(encoder, encoder_type) for encoder in self.schema.column_encoders])
        return column_mask[self.schema.source_column_indices]


def fit_knots(data: Data, row_indices: Array, statistics: FeatureStatistics) -> tuple[InputScaling, list[Array]]:
    """Return a scaling by median and interquartile range, and each feature's knots after scaling and soft clipping."""
    schema = statistics.schema
    max_sample_size = max(_MIN_KNOT_SAMPLE_ROWS, _KNOT_SAMPLE_VALUES // len(schema.feature_names))
    if len(row_indices) > max_sample_size:
        row_indices = np.sort(np.random.default_rng(0).choice(row_indices, max_sample_size, replace=False))
    sorted_features = schema.build_matrix(take_rows(_blank_categories(schema, data), row_indices)).T.astype(
        np.float64, order="C"
    )
    sorted_features.sort()
    bin_count = int(np.clip(1.2 * len(row_indices) ** 0.5, 16, 128))

    centers = np.zeros(len(sorted_features))
    scales = statistics.compute_standard_scales()
    has_shared_range = statistics.has_shared_range
    knots = []
    for index, feature in enumerate(sorted_features):
        values = feature[: feature.searchsorted(np.nan)]  # NaN sorts last
        if schema.level_counts[index]:
            knots.append(np.zeros(0, np.float32))
        elif not len(values):
            knots.append(np.zeros(1, np.float32))
        else:
            quartile_indices = (np.array([0.25, 0.5, 0.75]) * (len(values) - 1)).astype(int)
            lower_quartile, median, upper_quartile = values[quartile_indices]
            edges = round_quantiles(np.unique(_select_bin_edges(values, bin_count)), values)
            centers[index] = _round_median(median, values, edges)
            has_spread = upper_quartile - lower_quartile > _MIN_SCALE and len(values) >= MIN_DISCLOSED_ROW_COUNT
            if has_spread and not has_shared_range:
                scales[index] = upper_quartile - lower_quartile
            scaled_edges = (edges - centers[index]) / scales[index]
            knots.append(np.unique(apply_soft_clip(scaled_edges).astype(np.float32)))
    return statistics.build_scaling(centers, scales), knots


def _blank_categories(schema: Schema, data: Data) -> Data:
    """Return `data` with 1 constant level in each categorical column, because encoding many levels is slow."""
    if not isinstance(data, Mapping):
        return data
    columns = dict(schema.select_columns(data))
    for encoder in schema.column_encoders:
        if encoder.level_count:
            columns[encoder.name] = Column(np.zeros(len(columns[encoder.name]), np.int32), [""])
    return columns


def _round_median(median: float, sorted_values: Array, edges: Array) -> float:
    """Return `median` if it is frequent, and otherwise the nearest of `edges`."""
    row_count = sorted_values.searchsorted(median, "right") - sorted_values.searchsorted(median)
    return median if row_count >= MIN_DISCLOSED_ROW_COUNT else float(edges[np.abs(edges - median).argmin()])


def _select_bin_edges(sorted_values: Array, bin_count: int) -> Array:
    """Return bin_count + 1 quantiles, with each distinct value weighted by the square root of its count.

    That weighting keeps one very frequent value from taking most of the knots.
    """
    last_indices = np.flatnonzero(np.diff(sorted_values, append=np.inf))
    cumulative_weights = np.sqrt(np.diff(last_indices, prepend=-1)).cumsum()
    edge_weights = np.linspace(0, cumulative_weights[-1], bin_count + 1)
    edges: Array = sorted_values[last_indices[cumulative_weights.searchsorted(edge_weights)]]
    return edges
