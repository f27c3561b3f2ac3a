"""Calibrates an overconfident classifier on its validation rows, by shrinking its logits toward reference logits:

    calibrated logits = scale * logits + (1 - scale) * reference logits

With a reference of 0 this is temperature scaling, which keeps the most probable class. With the logits of the class
frequencies, a scale of 0 is the baseline, so the fitted scale is never worse than the baseline on the validation rows.

A version stores the calibration and the trained weights, from which an update continues. Loading folds the calibration
into the last layer, so that predictions, attributions and exported weights all include it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.predictor import Predictor
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.version_file import get_checked_tensor

SCALE_KEY = "calibration.scale"
REFERENCE_LOGITS_KEY = "calibration.reference_logits"
_MIN_FREQUENCY = float(np.finfo(np.float32).eps)  # the log loss clips probabilities at this value
_BISECTION_STEPS = 16
# The float64 temporaries of all rows would take 10 times the memory of their logits.
_BLOCK_VALUES = 2**16
_MIN_GAIN_IN_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Calibration:
    scale: float  # from 0 to 1
    reference_logits: Array  # (output_count,)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], output_count: int) -> Calibration | None:
        """Return a version's calibration, or None if it has none. Raises ValueError if a tensor is invalid."""
        if SCALE_KEY not in tensors:
            return None
        scale = float(get_checked_tensor(tensors, SCALE_KEY, (1,), np.float64)[0])
        if not 0 <= scale <= 1:
            raise ValueError(f"tensor {SCALE_KEY!r} must be from 0 to 1, not {scale}")
        return cls(scale, get_checked_tensor(tensors, REFERENCE_LOGITS_KEY, (output_count,), np.float32))

    def to_tensors(self) -> dict[str, Array]:
        return {
            SCALE_KEY: np.array([self.scale], np.float64),
            REFERENCE_LOGITS_KEY: self.reference_logits.astype(np.float32),
        }

    def fold_into(self, ensemble: Ensemble) -> None:
        """Change the last layer of each member, in place, so that it outputs calibrated logits."""
        for layers in ensemble.members:
            output_layer = layers[-1]
            assert isinstance(output_layer, Dense)
            output_layer.weights.value[...] *= self.scale
            output_layer.weights.value[0] += (1 - self.scale) * self.reference_logits


def fit_calibration(ensemble: Ensemble, dataset: EncodedDataset, thread_count: int) -> Calibration | None:
    """Return the calibration for the validation rows of `dataset`, or None if the ensemble is not overconfident."""
    rows = _ValidationRows(ensemble, dataset, thread_count)
    baseline = Calibration(0, rows.compute_baseline_logits())
    toward_uniform = rows.fit_scale(np.zeros(ensemble.head.output_count))
    toward_baseline = rows.fit_scale(baseline.reference_logits)

    # A reference other than 0 changes predicted classes, so it is used only where the rows demand it.
    losses = rows.compute_weighted_losses(toward_uniform)
    gains = losses - rows.compute_weighted_losses(toward_baseline)
    standard_error = gains.std() / math.sqrt(len(dataset.evaluation_indices))
    is_gain_significant = gains.mean() > _MIN_GAIN_IN_STANDARD_ERRORS * standard_error
    beats_baseline = toward_uniform.scale > 0 and losses.sum() < rows.compute_weighted_losses(baseline).sum()
    calibration = toward_uniform if beats_baseline and not is_gain_significant else toward_baseline
    return calibration if calibration.scale < 1 else None


class _ValidationRows:
    """Each member's logits for its validation rows. Their mean loss is an upper bound of the ensemble's loss."""

    def __init__(self, ensemble: Ensemble, dataset: EncodedDataset, thread_count: int) -> None:
        head = ensemble.head
        target = head.target
        rows = dataset.evaluation_data
        self._is_single_label = target.is_single_label
        self._frequencies = np.array(target.means)
        member_logits = [
            Predictor(rows.features.scaling, [layers], head.output_transform).predict_subset(
                rows.features.rows, fold.validation_indices, thread_count
            )
            for layers, fold in zip(ensemble.members, dataset.folds, strict=True)
        ]
        self._logits = np.concatenate(member_logits)
        block_size = max(1, _BLOCK_VALUES // head.output_count)
        self._blocks = [slice(start, start + block_size) for start in range(0, len(self._logits), block_size)]

        row_indices = np.concatenate([fold.validation_indices for fold in dataset.folds])
        # The members that hold out the same row share its weight.
        self._row_weights = 1 / np.bincount(row_indices)[row_indices]
        if rows.row_weights is not None:
            self._row_weights *= rows.row_weights[row_indices]
        y_true = head.read_targets(rows, row_indices)
        self._labels = y_true[:, None] == np.arange(target.output_count) if target.is_single_label else y_true
        self._label_smoothing = 1 / (len(dataset.evaluation_indices) + 1)

    def compute_baseline_logits(self) -> Array:
        """Return the logits whose probabilities are the class frequencies of the training rows."""
        frequencies = self._frequencies.clip(_MIN_FREQUENCY, 1 - _MIN_FREQUENCY)
        logits: Array = np.log(frequencies if self._is_single_label else frequencies / (1 - frequencies))
        return logits

    def fit_scale(self, reference_logits: Array) -> Calibration:
        """Return the calibration toward `reference_logits` that minimizes the log loss."""

        def compute_block_derivative(scale: float, block: slice) -> float:
            # A few rows without an error do not justify certainty, so add 1 row whose label is the class frequencies.
            labels = (1 - self._label_smoothing) * self._labels[block] + self._label_smoothing * self._frequencies
            differences = self._logits[block] - reference_logits
            logits = reference_logits + scale * differences
            probabilities = np.exp(logits - self._compute_log_normalizers(logits))
            return float(np.einsum("r,rc,rc->", self._row_weights[block], probabilities - labels, differences))

        def compute_loss_derivative(scale: float) -> float:
            return sum(compute_block_derivative(scale, block) for block in self._blocks)

        # The loss is convex in the scale, so it decreases from 0 to `lower`.
        lower = 0.0
        upper = 1.0
        if compute_loss_derivative(upper) <= 0:
            return Calibration(upper, reference_logits)
        for _ in range(_BISECTION_STEPS):
            middle = (lower + upper) / 2
            if compute_loss_derivative(middle) < 0:
                lower = middle
            else:
                upper = middle
        return Calibration(lower, reference_logits)

    def compute_weighted_losses(self, calibration: Calibration) -> Array:
        """Return each row's log loss times its weight."""
        losses = np.empty(len(self._logits))
        for block in self._blocks:
            logits = calibration.scale * self._logits[block] + (1 - calibration.scale) * calibration.reference_logits
            losses[block] = self._compute_log_normalizers(logits).sum(1) - (self._labels[block] * logits).sum(1)
        weighted_losses: Array = losses * self._row_weights
        return weighted_losses

    def _compute_log_normalizers(self, logits: Array) -> Array:
        """Return the log of the denominator of each row's softmax, or of each multilabel target's sigmoid."""
        log_normalizers: Array
        if self._is_single_label:
            max_logits = logits.max(1, keepdims=True)
            log_normalizers = max_logits + np.log(np.exp(logits - max_logits).sum(1, keepdims=True))
        else:
            log_normalizers = np.logaddexp(0, logits)
        return log_normalizers
