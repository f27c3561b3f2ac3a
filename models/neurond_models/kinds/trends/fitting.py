"""Finds the trends of a trained ensemble.

The evidence for a feature is its partial residuals: each row's target, minus the prediction for that row with the
feature moved to the end of its range. They hold the feature's effect without that of the other features.
"""

import math
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.predictor import Predictor
from neurond_models.features.column_encoders import MIN_ANNUAL_CYCLE_DAYS, ColumnEncoder, DateEncoder, NumberEncoder
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.trends.backtest import MIN_ROW_COUNT, estimate_continuation
from neurond_models.kinds.trends.network import START_MARGIN, Trends
from neurond_models.sparse_matrix import SparseMatrix, combine_features

MAX_SAMPLE_ROWS = 2048
_MIN_DISTINCT_VALUES = 5
_START_RESOLUTION = 1 / 128  # of a trend's length
_SCREENING_ROWS = 16
_MAX_CANDIDATES = 64
# The change of the prediction over the outer quarter of the rows, in standard deviations of the target.
_MIN_EFFECT = 0.05
# A trend is proportional to the prediction if that reduces its error to this fraction.
_PROPORTIONAL_ERROR_RATIO = 0.95
_MIN_PROPORTIONAL_SPREAD = 1.2  # of the largest prediction to the smallest


@dataclass(frozen=True)
class TrendSample:
    """Some training rows, and the range of each feature over all of them."""

    features: Array
    sparse_inputs: SparseMatrix | None
    y_true: Array
    minimums: Array
    maximums: Array


@dataclass(frozen=True)
class _RangeEnd:
    feature_index: int
    direction: int  # 1 for the maximum, and -1 for the minimum
    value: float
    quartile: float  # the nearest one


def fit_trends(ensemble: Ensemble, sample: TrendSample) -> Trends | None:
    """Return the trends that `sample` supports, or None if there are none."""
    encoder = ensemble.encoder
    predictor = ensemble.build_predictor(encoder.scaling, ensemble.members, input_layers=encoder.input_layers)
    ends = _list_range_ends(ensemble, sample)
    if not ends:
        return None
    effects = np.array([_measure_effects(predictor, sample, end) for end in ends]) / ensemble.head.target.scales
    min_effect = max(_MIN_EFFECT, np.sort(effects, axis=None)[-_MAX_CANDIDATES:][0])

    indices = []
    coefficients = []
    for end, end_effects in zip(ends, effects, strict=True):
        output_indices = np.flatnonzero(end_effects >= min_effect)
        if not len(output_indices):
            continue
        outputs = _predict_with_value(predictor, sample, np.s_[:], end.feature_index, end.value)
        for output_index in output_indices:
            x = sample.features[:, end.feature_index]
            if trend := _fit_trend(end, x, sample.y_true[:, output_index], outputs[:, output_index]):
                indices.append((end.feature_index, output_index))
                coefficients.append(trend)
    return Trends(np.array(indices, np.int64), np.array(coefficients)) if indices else None


def _list_range_ends(ensemble: Ensemble, sample: TrendSample) -> list[_RangeEnd]:
    """Return both ends of each number and date that has enough values."""
    schema = ensemble.encoder.schema
    first_feature_indices = schema.source_column_indices.searchsorted(np.arange(len(schema.column_encoders)))
    ends = []
    for encoder, index in zip(schema.column_encoders, first_feature_indices.tolist(), strict=True):
        minimum = float(sample.minimums[index])
        maximum = float(sample.maximums[index])
        if not _can_have_trend(encoder, maximum - minimum):
            continue
        values = np.sort(sample.features[:, index])
        values = values[~np.isnan(values)]
        if len(values) >= MIN_ROW_COUNT and np.count_nonzero(np.diff(values)) + 1 >= _MIN_DISTINCT_VALUES:
            ends.append(_RangeEnd(index, -1, minimum, values[len(values) // 4]))
            ends.append(_RangeEnd(index, 1, maximum, values[-1 - len(values) // 4]))
    return ends


def _can_have_trend(encoder: ColumnEncoder, range_width: float) -> bool:
    if isinstance(encoder, DateEncoder):
        return not encoder.has_day_of_year or range_width >= MIN_ANNUAL_CYCLE_DAYS
    return isinstance(encoder, NumberEncoder)


def _measure_effects(predictor: Predictor, sample: TrendSample, end: _RangeEnd) -> Array:
    """Return how much each output changes toward `end`. A few rows suffice to rule out most features."""
    rows = np.s_[:: max(1, len(sample.features) // _SCREENING_ROWS)]
    end_outputs = _predict_with_value(predictor, sample, rows, end.feature_index, end.value)
    quartile_outputs = _predict_with_value(predictor, sample, rows, end.feature_index, end.quartile)
    effects: Array = np.abs((end_outputs - quartile_outputs).mean(0))
    return effects


def _predict_with_value(
    predictor: Predictor, sample: TrendSample, rows: slice, feature_index: int, value: float
) -> Array:
    modified_features = sample.features[rows].astype(np.float64, order="C")
    modified_features[:, feature_index] = value
    sparse_inputs = None if sample.sparse_inputs is None else sample.sparse_inputs[rows]
    return predictor.predict(combine_features(modified_features, sparse_inputs))[0]


def _fit_trend(end: _RangeEnd, x: Array, y_true: Array, end_outputs: Array) -> tuple[float, ...] | None:
    """Return one row of `Trends.coefficients`, or None. `end_outputs` are the predictions with `x` at `end`."""
    positions = (x.astype(np.float64) - end.value) * end.direction
    order = positions.argsort(kind="stable")[: np.count_nonzero(~np.isnan(positions))]
    positions = positions[order]
    end_outputs = end_outputs[order]
    residuals = y_true[order] - end_outputs
    is_proportional = _is_proportional(positions, residuals, end_outputs)
    continuation = estimate_continuation(positions, residuals / end_outputs if is_proportional else residuals)
    if continuation is None:
        return None

    distance = continuation.max_distance
    if is_proportional and continuation.slope < 0:
        distance = min(distance, -1 / continuation.slope)  # a proportional decline ends at 0
    # A shorter trend could start within a rounding error of the training range.
    if distance <= 0.01 * -positions[len(positions) // 2]:
        return None
    # The end is one row's value, which a version must not disclose, so it is rounded outward.
    step = 2.0 ** math.floor(math.log2(_START_RESOLUTION * distance))
    start = end.direction * (math.ceil(end.direction * end.value / step) * step + START_MARGIN * distance)
    stop = start + end.direction * distance
    slope = end.direction * continuation.slope
    return (start, stop, 0, slope) if is_proportional else (start, stop, slope, 0)


def _is_proportional(positions: Array, residuals: Array, end_outputs: Array) -> bool:
    """Return whether rows with a larger prediction have a steeper slope, as when shops of all sizes grow by 10%."""
    if end_outputs.min() <= 0 or end_outputs.max() < _MIN_PROPORTIONAL_SPREAD * end_outputs.min():
        return False
    outer_half = slice(len(positions) // 2, None)

    def compute_error(regressor: Array) -> float:
        x = regressor[outer_half] - regressor[outer_half].mean()
        y = residuals[outer_half] - residuals[outer_half].mean()
        return float(np.abs(y - x * (x @ y) / (x @ x or 1)).mean())

    return compute_error(positions * end_outputs) < _PROPORTIONAL_ERROR_RATIO * compute_error(positions)
