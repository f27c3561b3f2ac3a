"""Detects integer columns whose values are codes, such as the IDs of stores or users, and not quantities.

Close values of a quantity have similar targets. Each code has an effect of its own, which a smooth function misses.
"""

import math

import numpy as np

from neurond_models.data import Array, Column
from neurond_models.features.column_encoders import MIN_LEVEL_FREQUENCY
from neurond_models.features.type_inference import IDENTIFIER_NAME_PATTERN

# The embedding of a number has about 128 knots, so it can already give fewer values an effect each.
_MIN_CODE_COUNT = 128
_MIN_CODE_COUNT_FOR_IDENTIFIER_NAME = 20
# Only a frequent value becomes a level, so at least this fraction of the rows must have one.
_MIN_FREQUENT_ROW_FRACTION = 0.6
_MIN_EFFECT_IN_STANDARD_ERRORS = 5
# A step function with this many steps stands for any smooth function.
_STEP_COUNT = 16
# Of the variance that the values explain, a smooth function of codes explains at most this fraction more than by
# chance.
_MAX_SMOOTH_FRACTION = 0.1
_MAX_OUTPUT_COUNT = 8


class CodeDetector:
    """Tests columns against the target of the rows `row_indices`, by analysis of variance.

    `group_ids` has one entry for each of `row_indices`. The rows of a group are not independent, so those with the
    same value count once.
    """

    def __init__(self, y_true: Array, row_indices: Array, group_ids: Array | None) -> None:
        self._y_true = y_true
        self._row_indices = row_indices
        self._group_ids = group_ids

    def has_codes(self, name: str, column: Column) -> bool:
        """Return whether the numeric `column` holds codes."""
        has_identifier_name = bool(IDENTIFIER_NAME_PATTERN.fullmatch(name))
        min_code_count = _MIN_CODE_COUNT_FOR_IDENTIFIER_NAME if has_identifier_name else _MIN_CODE_COUNT
        positions = np.flatnonzero(~column.get_missing_mask()[self._row_indices])
        values = column.values[self._row_indices[positions]]
        if (values != np.round(values)).any():
            return False
        distinct_values, codes = np.unique(values, return_inverse=True)
        if len(distinct_values) < min_code_count:
            return False
        if self._group_ids is not None:
            pairs = self._group_ids[positions].astype(np.int64) * len(distinct_values) + codes
            _, first_indices = np.unique(pairs, return_index=True)
            positions = positions[first_indices]
            codes = codes[first_indices]

        is_frequent_code = np.bincount(codes) >= MIN_LEVEL_FREQUENCY
        is_frequent_row = is_frequent_code[codes]
        if is_frequent_code.sum() < min_code_count or is_frequent_row.mean() < _MIN_FREQUENT_ROW_FRACTION:
            return False
        frequent_codes = (is_frequent_code.cumsum() - 1)[codes[is_frequent_row]]
        outputs = _center_outputs(self._y_true[self._row_indices[positions[is_frequent_row]]])
        return _has_irregular_effects(frequent_codes, outputs, 1 if has_identifier_name else _MAX_SMOOTH_FRACTION)


def _center_outputs(y_true: Array) -> Array:
    """Return class indicators, or ranks, which have no outliers. The shape is (output_count, row_count)."""
    if y_true.ndim == 1:
        outputs = y_true == np.bincount(y_true).argsort()[-_MAX_OUTPUT_COUNT:, None]
    else:
        outputs = np.array([np.sort(values).searchsorted(values) for values in y_true.T[:_MAX_OUTPUT_COUNT]])
    centered_outputs: Array = outputs - outputs.mean(1, keepdims=True)
    return centered_outputs


def _has_irregular_effects(codes: Array, outputs: Array, max_smooth_fraction: float) -> bool:
    """Return whether `codes` explain much more of `outputs` than ranges of adjacent codes do."""
    code_count = int(codes.max()) + 1
    code_squares = _compute_explained_squares(codes, outputs)
    step_squares = _compute_explained_squares(codes * _STEP_COUNT // code_count, outputs)
    noise_variance = max(0, float(np.square(outputs).sum()) - code_squares) / (len(codes) - code_count)
    # By chance alone, each degree of freedom explains `noise_variance`.
    code_effect = code_squares - (code_count - 1) * noise_variance
    step_effect = step_squares - (_STEP_COUNT - 1) * noise_variance
    standard_error = noise_variance * math.sqrt(2 * (code_count - _STEP_COUNT))
    is_significant = code_effect - step_effect > _MIN_EFFECT_IN_STANDARD_ERRORS * standard_error
    chance_fraction = 1.5 * _STEP_COUNT / code_count  # the factor allows for unequal row counts
    return is_significant and step_effect < (chance_fraction + max_smooth_fraction) * code_effect


def _compute_explained_squares(codes: Array, outputs: Array) -> float:
    """Return the sum of squares that the mean output of each code explains."""
    row_counts = np.bincount(codes)
    return sum(float((np.bincount(codes, values) ** 2 / row_counts).sum()) for values in outputs)
