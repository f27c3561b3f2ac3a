"""The trends of a version, and the network that adds them to its predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.transforms import InputScaling
from neurond_models.kernels.runtime.inference_loop import EXPECTED_MAXIMUM, EXPECTED_MINIMUM
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.results import Answer
from neurond_models.sparse_matrix import Features, get_dense_features
from neurond_models.version_file import get_checked_tensor

_INDICES_KEY = "trend.indices"
_COEFFICIENTS_KEY = "trend.coefficients"
# A trend starts this fraction of its length beyond the training range. The gap exceeds float32 rounding errors.
START_MARGIN = 1e-4
_MIN_INVERTIBLE_FACTOR = 0.1  # a proportional decline can reach 0


@dataclass(frozen=True)
class Trends:
    """Each trend adds (slope + rate * output) * (clip(feature, start, stop) - start) to one output.

    For a trend below the training range, stop is less than start.
    """

    indices: Array  # int64, (trend_count, 2): the feature and the output
    coefficients: Array  # float64, (trend_count, 4): start, stop, slope and rate

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], ensemble: Ensemble) -> Self | None:
        """Return the trends of a version file, if it has any. Raises ValueError if they do not match `ensemble`."""
        if _INDICES_KEY not in tensors:
            return None
        trend_count = tensors[_INDICES_KEY].size // 2
        indices = get_checked_tensor(tensors, _INDICES_KEY, (trend_count, 2), np.int64)
        coefficients = get_checked_tensor(tensors, _COEFFICIENTS_KEY, (trend_count, 4), np.float64)
        index_limits = (ensemble.encoder.feature_count, ensemble.head.output_count)
        if ensemble.head.target.classes or not ((indices >= 0) & (indices < index_limits)).all():
            raise ValueError(f"tensor {_INDICES_KEY!r} does not match the features and the target")
        if not np.isfinite(coefficients).all():
            raise ValueError(f"tensor {_COEFFICIENTS_KEY!r} is not finite")
        return cls(indices, coefficients)

    def to_tensors(self) -> dict[str, Array]:
        return {_INDICES_KEY: self.indices, _COEFFICIENTS_KEY: self.coefficients}

    @property
    def feature_indices(self) -> Array:
        return self.indices[:, 0]

    @property
    def output_indices(self) -> Array:
        return self.indices[:, 1]

    def compute_distances(self, features: Array) -> Array:
        """Return the signed distance along each trend, shape (row_count, trend_count). It is 0 for a missing value."""
        starts, stops, _, _ = self.coefficients.T
        values = features[:, self.feature_indices].clip(np.minimum(starts, stops), np.maximum(starts, stops))
        return np.where(np.isnan(values), 0, values - starts)

    def compute_terms(self, features: Array, outputs: Array) -> Array:
        """Return what each trend adds to the ensemble's `outputs`, shape (row_count, trend_count)."""
        _, _, slopes, rates = self.coefficients.T
        terms: Array = (slopes + rates * outputs[:, self.output_indices]) * self.compute_distances(features)
        return terms

    def add_terms(self, features: Array, outputs: Array) -> None:
        """Add the trends to `outputs` in place, in an order that does not depend on the number of rows."""
        terms = self.compute_terms(features, outputs)
        for index in np.flatnonzero(terms.any(0)):
            outputs[:, self.output_indices[index]] += terms[:, index]

    def remove_terms(self, features: Array, values: Array) -> None:
        """Invert `add_terms`, in place."""
        offsets = np.zeros(values.shape)
        factors = np.ones(values.shape)
        self.add_terms(features, offsets)
        self.add_terms(features, factors)
        values[...] = (values - offsets) / np.maximum(factors - offsets, _MIN_INVERTIBLE_FACTOR)

    def narrow_expected_range(self, scaling: InputScaling) -> InputScaling:
        """Return `scaling` with an expected range that ends just before each trend starts."""
        matrix = scaling.matrix.copy()
        for index, (start, stop, _, _) in zip(self.feature_indices, self.coefficients, strict=True):
            bound = (start - START_MARGIN / 2 * (stop - start) - scaling.shift[index]) * scaling.multiplier[index]
            if stop > start:
                matrix[EXPECTED_MAXIMUM, index] = min(bound, matrix[EXPECTED_MAXIMUM, index])
            else:
                matrix[EXPECTED_MINIMUM, index] = max(bound, matrix[EXPECTED_MINIMUM, index])
        return InputScaling(matrix)


class TrendNetwork(EnsembleNetwork):
    """The kernel's range check also detects where a trend starts, so rows in the training range cost nothing extra."""

    def __init__(self, ensemble: Ensemble, trends: Trends) -> None:
        super().__init__(ensemble, trends.narrow_expected_range(ensemble.encoder.scaling))
        self.trends = trends

    def predict(self, features: Features) -> tuple[Answer, bool]:
        outputs, has_out_of_distribution = self._predictor.predict(features)
        if has_out_of_distribution:
            self.trends.add_terms(get_dense_features(features), outputs)
        return self.ensemble.head.decode_outputs(outputs), has_out_of_distribution

    def compute_trend_attributions(self, features: Features, output_index: int) -> Array:
        """Return what each column's trends add to one output, shape (row_count, column_count)."""
        schema = self.ensemble.encoder.schema
        terms = self.trends.compute_terms(get_dense_features(features), self._predictor.predict(features)[0])
        attributions = np.zeros((len(features), len(schema.column_names)))
        for index in np.flatnonzero(self.trends.output_indices == output_index):
            attributions[:, schema.source_column_indices[self.trends.feature_indices[index]]] += terms[:, index]
        return attributions

    def export_weights(self) -> dict[str, Array]:
        weights = super().export_weights()
        trends = self.trends
        table = np.column_stack([trends.output_indices, trends.coefficients])
        for index in np.unique(trends.feature_indices):
            name = self.ensemble.encoder.schema.feature_names[index]
            weights[f"encoder.{name}.trends"] = table[trends.feature_indices == index]
        return weights
