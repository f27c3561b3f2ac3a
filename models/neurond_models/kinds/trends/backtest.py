"""Estimates the slope at the end of a series, and accepts it only if the preceding values would have predicted it."""

import math
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array

MIN_ROW_COUNT = 10
_BIN_COUNT = 8
_MIN_NARROW_WINDOW_ROWS = 6
_MAX_WINDOW_COUNT = 6
# In standard errors: the slope that is significant, and the difference at which 2 slopes disagree.
_SIGNIFICANCE = 3
_DISAGREEMENT = 4
# The slope is at most this multiple of the preceding window's, so that a step at the end is not taken for a slope.
_MAX_ACCELERATION = 1.5
# The standard deviation of a normal sample's median, times the square root of its size, per median absolute deviation.
_MEDIAN_ERROR_FACTOR = 1.86


@dataclass(frozen=True)
class Continuation:
    slope: float
    max_distance: float  # beyond it, the continuation is constant


@dataclass(frozen=True)
class _Line:
    slope: float
    standard_error: float
    center: float

    @property
    def is_significant(self) -> bool:
        return abs(self.slope) > _SIGNIFICANCE * self.standard_error

    def agrees_with(self, other: _Line) -> bool:
        return abs(self.slope - other.slope) <= _DISAGREEMENT * math.hypot(self.standard_error, other.standard_error)


def estimate_continuation(x: Array, y: Array) -> Continuation | None:
    """Return how `y` continues beyond the end of the ascending `x`, or None if the values support no trend."""
    # The last 1/2, 1/4, ... of the rows. A wide window averages out noise, and a narrow one follows a curve.
    sizes = [len(x) >> level for level in range(1, _MAX_WINDOW_COUNT + 1)]
    sizes = [size for size in sizes if size == sizes[0] or size >= _MIN_NARROW_WINDOW_ROWS]
    lines = [_fit_line(x[-size:], y[-size:]) for size in sizes]
    consistent_indices = [index for index, line in enumerate(lines) if all(map(line.agrees_with, lines[index + 1 :]))]
    index = min(consistent_indices, key=lambda index: lines[index].standard_error)
    last = lines[index]
    if not last.is_significant:
        return None
    window = slice(-2 * sizes[index], -sizes[index])
    previous = _fit_line(x[window], y[window])
    if not previous.is_significant or previous.slope * last.slope < 0:
        return None

    # A trend continues no farther than it was observed. The extremes are left out, because they may be outliers.
    trimmed_count = len(x) // 100
    max_distance = float(x[-1 - trimmed_count] - x[trimmed_count])
    ratio = last.slope / previous.slope
    # Only the part of a decrease that noise cannot explain counts as saturation.
    max_ratio = ratio + math.hypot(last.standard_error, previous.standard_error) / abs(previous.slope)
    if max_ratio < 1:
        # If the slope keeps decaying at this rate, its integral from the end is that of a line of this length.
        decay_length = (last.center - previous.center) / -math.log(max_ratio)
        max_distance = min(max_distance, decay_length * math.exp((last.center - x[-1]) / decay_length))
    return Continuation(previous.slope * min(ratio, _MAX_ACCELERATION), max_distance)


def _fit_line(x: Array, y: Array) -> _Line:
    """Return the least-squares line through the medians of consecutive bins, which outliers do not move."""
    bin_count = min(_BIN_COUNT, len(x))
    bin_size = len(x) // bin_count
    bins = (np.arange(bin_count) * (len(x) - bin_size) // (bin_count - 1))[:, None] + np.arange(bin_size)
    bin_x = _compute_medians(x[bins])
    bin_y = _compute_medians(y[bins])
    center = float(bin_x.mean())
    if bin_x[0] == bin_x[-1]:
        return _Line(0, math.inf, center)
    offsets = bin_x - center
    bin_y_offsets = bin_y - bin_y.mean()
    norm = math.sqrt(offsets @ offsets)
    slope = float(offsets @ bin_y_offsets) / norm**2

    # The scatter of the bins includes autocorrelated noise, but by chance may be less than the rows' scatter implies.
    bin_residuals = bin_y_offsets - slope * offsets
    bin_error = math.sqrt(bin_residuals @ bin_residuals / (bin_count - 2))
    row_deviation = _compute_medians(np.abs(y - bin_y.mean() - slope * (x - center)))
    row_error = _MEDIAN_ERROR_FACTOR * float(row_deviation) / math.sqrt(bin_size)
    # Without noise, rounding errors must not make 2 equal slopes disagree.
    return _Line(slope, max(bin_error / norm, row_error / norm, 1e-6 * abs(slope)), center)


def _compute_medians(values: Array) -> Array:
    """Return the medians along the last axis. For small arrays, `np.median` is several times slower."""
    sorted_values = np.sort(values)
    size = values.shape[-1]
    medians: Array = (sorted_values[..., size // 2] + sorted_values[..., (size - 1) // 2]) / 2
    return medians
