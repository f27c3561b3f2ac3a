"""Evaluation results stored in a version, so that a report can plot them without the dataset."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neurond_models import version_file
from neurond_models.data import Array
from neurond_models.features.rounding import round_range
from neurond_models.results import Answer
lazy from neurond_models.features.target import Target
lazy from neurond_models.metrics import supervised

_BIN_COUNT = 40
_MAX_TARGET_COUNT = 4
_MAX_CLASS_COUNT = 100
# These keys are stored in version files.
_CONFUSION_KEY = "measured.confusion"
_HISTOGRAMS_KEY = "measured.histograms"
_RANGES_KEY = "measured.ranges"
# Earlier releases stored rows, in the shape (2, row_count, target_count): actual values, then predictions.
LEGACY_POINTS_KEY = "measured.points"


@dataclass(frozen=True)
class ReportData:
    """The data of a report's plots.

    Attributes:
        confusion: For single-label classification, row counts indexed by [actual class, predicted class].
        histograms: For regression, row counts indexed by [target, bin of the actual value, bin of the prediction].
        ranges: The interval that the bins of each histogram divide evenly, on both axes, shape (target_count, 2).
    """

    confusion: Array | None = None
    histograms: Array | None = None
    ranges: Array | None = None

    @classmethod
    def from_answer(cls, target: Target | None, y_true: Array | None, row_indices: Array, answer: Answer) -> ReportData:
        """Return the plot data for `answer`, which holds the predictions for `y_true[row_indices]`."""
        if target is None or y_true is None:
            return cls()
        if target.classes:
            if not target.is_single_label or target.output_count > _MAX_CLASS_COUNT:
                return cls()
            return cls(confusion=supervised.compute_confusion_matrix(target, y_true[row_indices], answer))
        actual = y_true[row_indices]
        predicted = answer.values.reshape(actual.shape)
        return cls._from_points(np.array([actual[:, :_MAX_TARGET_COUNT], predicted[:, :_MAX_TARGET_COUNT]]))

    @classmethod
    def from_version_bytes(cls, content: bytes) -> ReportData:
        return cls.from_tensors(version_file.read_tensors(content))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> ReportData:
        if LEGACY_POINTS_KEY in tensors:
            return cls._from_points(tensors[LEGACY_POINTS_KEY])
        return cls(tensors.get(_CONFUSION_KEY), tensors.get(_HISTOGRAMS_KEY), tensors.get(_RANGES_KEY))

    def to_tensors(self) -> dict[str, Array]:
        tensors = {_CONFUSION_KEY: self.confusion, _HISTOGRAMS_KEY: self.histograms, _RANGES_KEY: self.ranges}
        return {key: tensor for key, tensor in tensors.items() if tensor is not None}

    @classmethod
    def _from_points(cls, points: Array) -> ReportData:
        """Return the histograms of `points`, of shape (2, row_count, target_count): actual values, then predictions."""
        if points.ndim != 3 or len(points) != 2 or points.shape[2] > _MAX_TARGET_COUNT:
            raise ValueError(f"the evaluation points have the invalid shape {points.shape}")
        points = points[:, np.isfinite(points).all(axis=(0, 2))]
        if not points.size:
            return cls()
        minimums, maximums = round_range(points.min(axis=(0, 1)), points.max(axis=(0, 1)))
        maximums = np.where(maximums > minimums, maximums, minimums + np.maximum(np.abs(minimums), 1))
        fractions = (points - minimums) / (maximums - minimums)
        actual_bins, predicted_bins = np.minimum(fractions * _BIN_COUNT, _BIN_COUNT - 1).astype(np.int64)
        cell_indices = actual_bins * _BIN_COUNT + predicted_bins
        counts = np.array([np.bincount(indices, minlength=_BIN_COUNT**2) for indices in cell_indices.T], np.int32)
        return cls(histograms=counts.reshape(-1, _BIN_COUNT, _BIN_COUNT), ranges=np.column_stack([minimums, maximums]))
