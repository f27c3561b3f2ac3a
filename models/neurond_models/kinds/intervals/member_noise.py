"""Estimates the noise that an out-of-fold prediction has, and that the mean of all members averages out."""

import numpy as np

from neurond_models.data import Array

_DRAW_COUNT = 2
# Training on a row pulls all members toward its label, so they agree more than on a new row. In a linear model, their
# deviations shrink as much as their errors do. Networks were measured at ratio ** exponent * factor.
_AGREEMENT_EXPONENT = 0.9
_AGREEMENT_FACTOR = 1.15
# The mean size of a sample is at most this fraction of the mean out-of-fold error.
_MAX_NOISE_FRACTION = 0.4
# The typical share of a member's squared error that is its own noise, if it fits its training rows exactly.
_TYPICAL_VARIANCE_FRACTION = 0.2


class MemberNoise:
    def __init__(self, member_outputs: Array, is_held_out: Array, y_true: Array) -> None:
        """`member_outputs` has shape (member_count, row_count, target_count), and `is_held_out` its first 2 sizes."""
        self._member_outputs = member_outputs
        self._is_held_out = is_held_out
        held_out_counts = is_held_out.sum(0)
        self._trained_counts = len(is_held_out) - held_out_counts
        # The variance of each row's out-of-fold prediction minus that of the ensemble, in units of a member's.
        self._excess_fractions = 1 / held_out_counts - 1 / len(is_held_out)
        errors = np.abs(member_outputs - y_true)
        self._held_out_errors = errors[is_held_out].mean(0) + 1e-150
        training_errors = errors[~is_held_out].mean(0) if self._trained_counts.any() else self._held_out_errors
        self._error_ratios = (training_errors / self._held_out_errors).clip(1e-3, 1)

    def draw_samples(self) -> list[Array]:
        """Return samples of shape (row_count, target_count), or [] unless several members trained on a row.

        A sample is the deviation of one member that trained on the row from the mean of all that did, with either sign.
        """
        counts = self._trained_counts.clip(1)
        if counts.max() < 2:
            return []
        means = self._member_outputs.sum(0, where=~self._is_held_out[:, :, None]) / counts[:, None]
        row_factors = np.sqrt(self._excess_fractions * np.where(counts > 1, counts / (counts - 1).clip(1), 0))
        factors = row_factors[:, None] / (self._error_ratios**_AGREEMENT_EXPONENT * _AGREEMENT_FACTOR)
        positions = np.arange(len(counts))
        trained_members = self._is_held_out.argsort(axis=0, kind="stable")
        samples = []
        for draw_index in range(_DRAW_COUNT):
            member_indices = trained_members[(positions + draw_index) % counts, positions]
            noise = (self._member_outputs[member_indices, positions] - means) * factors
            noise /= np.maximum(1, np.abs(noise).mean(0) / (_MAX_NOISE_FRACTION * self._held_out_errors))
            samples += [noise, -noise]
        return samples

    def estimate_error_factors(self) -> Array:
        """Return the ensemble's error divided by the out-of-fold error for each target, without samples."""
        variance_fractions = _TYPICAL_VARIANCE_FRACTION * (1 - self._error_ratios**2)
        factors: Array = np.sqrt(1 - self._excess_fractions.mean() * variance_fractions)
        return factors
