"""Fits an interval model to out-of-fold predictions. It avoids BLAS, whose sums depend on the thread count."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.objective import ScaledMatrix
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import OutputTransform
from neurond_models.features.rounding import MIN_DISCLOSED_ROW_COUNT
from neurond_models.kernels.linalg import compute_gram_matrix
from neurond_models.kinds.intervals.member_noise import MemberNoise
from neurond_models.kinds.intervals.model import (
    MAX_PROBE_OUTPUT,
    MAX_PROBED_UNITS,
    NORMAL_SCORES,
    IntervalModel,
    get_hidden_width,
    supports_probes,
)
from neurond_models.kinds.layered.ensemble import Ensemble

_ROWS_PER_BIN = 300
_MAX_BIN_COUNT = 10
_BIN_OVERLAP = 0.25  # on each side, as a fraction of a bin
_MAX_KNOT_COUNT = 12
_EDGE_PROBABILITY = 0.002  # of the first knot
_EXTRAPOLATION_RANGES = 100
# The ridge penalty of a probe, in units of the mean squared norm of the centered activations.
_PROBE_PENALTY = 3
_MAX_PROBE_SLOPE = 2
# An extreme value that this fraction of rows has is a limit of the target, such as a cap.
_MIN_LIMIT_FRACTION = 0.005
_RESCALING_COVERAGE = 0.8


@dataclass(frozen=True, kw_only=True)
class CalibrationRows:
    """The rows `row_indices` of `features`. `y_true` and `predictions` have shape (row_count, target_count)."""

    features: ScaledMatrix
    row_indices: Array
    y_true: Array
    predictions: Array  # the mean of the members that held out the row
    is_held_out: Array  # (member_count, row_count)

    def run_predictor(self, predictor: Predictor, thread_count: int) -> Array:
        return predictor.predict_subset(self.features.rows, self.row_indices, thread_count)


def fit_interval_model(rows: CalibrationRows, ensemble: Ensemble | None, thread_count: int) -> IntervalModel:
    """Return the model for `ensemble`, which predicted `rows`. Without it, only the predicted value sets the width."""
    predictions = rows.predictions.T
    residuals = rows.y_true.T - predictions
    curves = [_fit_scale_curve(*arrays) for arrays in zip(predictions, residuals, strict=True)]
    scale_knots, scales = np.array(curves).swapaxes(0, 1)

    def compute_scales(values: Array) -> Array:
        return np.array([np.interp(*arrays) for arrays in zip(values, scale_knots, scales, strict=True)])

    probe_weights = np.zeros((len(rows.is_held_out), 1 + MAX_PROBED_UNITS, len(predictions)))
    factors = np.ones(predictions.shape)
    member_noise = None
    if ensemble and supports_probes(ensemble):
        log_errors = np.array([_compute_log_errors(values) for values in residuals / compute_scales(predictions)])
        probe_weights, probe_outputs, member_outputs = _probe_members(rows, ensemble, log_errors.T, thread_count)
        factors = np.exp(probe_outputs.T)
        member_noise = MemberNoise(member_outputs, rows.is_held_out, rows.y_true)

    def compute_tables(noise: Array | float) -> tuple[Array, Array]:
        noisy_predictions = predictions + noise
        scores = (residuals - noise) / (compute_scales(noisy_predictions) * factors)
        centers, tables = zip(*map(_compute_binned_quantiles, noisy_predictions, scores, strict=True), strict=True)
        return np.array(centers), np.array(tables)

    bin_centers, quantiles = compute_tables(0)
    if member_noise and (samples := member_noise.draw_samples()):
        # Simulation extrapolation (Cook and Stefanski, 1994). An out-of-fold prediction has the noise of few members,
        # which the whole ensemble averages out. Removing it has about the opposite effect of adding it again.
        noisy_quantiles = np.mean([compute_tables(noise.T)[1] for noise in samples], axis=0)
        quantiles = np.sort(2 * quantiles - noisy_quantiles)
    elif member_noise:
        quantiles *= member_noise.estimate_error_factors()[:, None, None]
    return IntervalModel(
        scale_knots=scale_knots,
        scales=scales,
        probe_weights=probe_weights,
        bin_centers=bin_centers,
        quantiles=quantiles,
        limits=_find_limits(rows.y_true),
    )


def rescale_interval_model(
    model: IntervalModel, rows: CalibrationRows, ensemble: Ensemble, thread_count: int
) -> IntervalModel:
    """Return `model` with the width that `rows` need, as far as their number shows it. Training rows only widen it."""
    is_exceeded = np.array([rows.y_true.min(0) < model.limits[0], rows.y_true.max(0) > model.limits[1]])
    unlimited = np.broadcast_to([[-np.inf], [np.inf]], model.limits.shape)
    predictor = model.build_probe_predictor(ensemble, rows.features.scaling)
    probe_outputs = rows.run_predictor(predictor, thread_count) if predictor else None
    lower, upper = replace(model, limits=unlimited).compute_bounds(rows.predictions, probe_outputs, _RESCALING_COVERAGE)
    bounds = np.where(rows.y_true < rows.predictions, lower, upper)
    # One side of a skewed interval can be empty.
    distances = np.maximum(np.abs(bounds - rows.predictions), 0.1 * (upper - lower))
    ratios = np.divide(np.abs(rows.y_true - rows.predictions), distances, out=np.ones(lower.shape), where=distances > 0)
    log_factors = np.log(np.quantile(ratios, _RESCALING_COVERAGE, axis=0).clip(0.1, 1e6))
    standard_error = 1 / math.sqrt(len(ratios))
    log_factors -= log_factors.clip(-standard_error if rows.is_held_out.any() else -np.inf, standard_error)
    return replace(
        model, scales=model.scales * np.exp(log_factors)[:, None], limits=np.where(is_exceeded, unlimited, model.limits)
    )


def _compute_log_errors(residuals: Array) -> Array:
    """Return the log of the absolute residuals, with an offset that keeps the smallest from dominating a fit."""
    errors = np.abs(residuals)
    log_errors: Array = np.log(errors + max(0.2 * np.median(errors), 0.02 * errors.mean(), 1e-150))
    return log_errors


def _fit_scale_curve(predictions: Array, residuals: Array) -> tuple[Array, Array]:
    """Return the knots and the scale at each, from a least-squares fit to the log errors."""
    knot_count = int(np.clip(math.sqrt(len(predictions)) / 8, 2, _MAX_KNOT_COUNT))
    knots = np.quantile(predictions, np.linspace(0, 1, knot_count).clip(_EDGE_PROBABILITY, 1 - _EDGE_PROBABILITY))
    identity = np.eye(knot_count)
    bases = np.array([np.interp(predictions, knots, row) for row in identity])
    # A penalty on the differences determines the knots that have few rows, or none because predictions are tied.
    differences = np.diff(identity, axis=0)
    gram = np.einsum("kr,lr->kl", bases, bases) + np.einsum("rk,rl->kl", differences, differences)
    products = np.einsum("kr,r->k", bases, _compute_log_errors(residuals))
    scales = np.exp(np.einsum("kl,l->k", _invert_positive_definite(gram), products))
    # Beyond the range, a scale that grows toward that end continues to grow at its mean rate.
    distance = _EXTRAPOLATION_RANGES * (knots[-1] - knots[0])
    growth = _EXTRAPOLATION_RANGES * (scales[-1] - scales[0])
    return (
        np.r_[knots[0] - distance, knots, knots[-1] + distance],
        np.r_[scales[0] + max(0, -growth), scales, scales[-1] + max(0, growth)],
    )


def _probe_members(
    rows: CalibrationRows, ensemble: Ensemble, log_errors: Array, thread_count: int
) -> tuple[Array, Array, Array]:
    """Run each member on `rows`. Return the probes' weights, their mean output, and each member's predictions."""
    log_errors = log_errors - log_errors.mean(0)
    member_count = len(ensemble.members)
    weights = np.zeros((member_count, 1 + MAX_PROBED_UNITS, log_errors.shape[1]))
    outputs = np.zeros(log_errors.shape)
    member_outputs = np.empty((member_count, *log_errors.shape))
    for index, (layers, is_held_out) in enumerate(zip(ensemble.members, rows.is_held_out, strict=True)):
        predictor = Predictor(rows.features.scaling, [layers[:-1]], OutputTransform.create(get_hidden_width(layers)))
        activations = rows.run_predictor(predictor, thread_count)
        logits = _apply_weights(activations, layers[-1].parameters[0].value)
        member_outputs[index] = ensemble.head.output_transform.apply(logits, 1, np.float64)
        if is_held_out.any():
            probe, probe_outputs = _fit_probe(activations[:, :MAX_PROBED_UNITS], log_errors, is_held_out)
            weights[index, : len(probe)] = probe
            outputs += probe_outputs / member_count
    # The slope is 0 if the probes found nothing, and above 1 if the penalty was stronger than their mean needs.
    slopes = ((outputs * log_errors).sum(0) / ((outputs**2).sum(0) + 1e-12)).clip(0, _MAX_PROBE_SLOPE)
    return weights * slopes, (outputs * slopes).clip(-MAX_PROBE_OUTPUT, MAX_PROBE_OUTPUT), member_outputs


def _fit_probe(activations: Array, targets: Array, is_held_out: Array) -> tuple[Array, Array]:
    """Return the weights of a ridge regression, and its outputs, each of which leaves out the row's own target.

    It is fitted to the rows that the member held out, because the activations of other rows reveal their labels.
    """
    means = activations[is_held_out].mean(0)
    inputs = activations[is_held_out] - means
    targets = targets[is_held_out]
    gram = compute_gram_matrix(inputs, lambda: None).astype(np.float64)
    penalty = _PROBE_PENALTY * np.trace(gram) / len(inputs) + 1e-6
    inverse = _invert_positive_definite(gram + penalty * np.eye(len(gram)))
    projections = np.einsum("ri,ij->rj", inputs, inverse.astype(np.float32))
    coefficients = np.einsum("rj,rt->jt", projections, targets)
    weights = np.vstack([-np.einsum("j,jt->t", means, coefficients), coefficients])

    outputs = _apply_weights(activations, weights)
    leverages = np.einsum("rj,rj->r", projections, inputs)[:, None]
    outputs[is_held_out] = (outputs[is_held_out] - leverages * targets) / (1 - leverages)
    return weights, outputs


def _apply_weights(activations: Array, weights: Array) -> Array:
    """Return the outputs of a dense layer whose `weights` have the bias as row 0."""
    outputs: Array = np.einsum("rj,tj->rt", activations, np.ascontiguousarray(weights[1:].T, np.float32)) + weights[0]
    return outputs


def _compute_binned_quantiles(predictions: Array, scores: Array) -> tuple[Array, Array]:
    """Return the median prediction of each bin of equally many rows, and the quantiles of its `scores`."""
    row_count = len(predictions)
    bin_count = int(np.clip(row_count // _ROWS_PER_BIN, 1, _MAX_BIN_COUNT))
    edges = np.arange(bin_count)[:, None] + [-_BIN_OVERLAP, 1 + _BIN_OVERLAP]
    order = predictions.argsort(kind="stable")
    bins = [order[start:stop] for start, stop in (edges * row_count / bin_count).astype(int).clip(0)]
    centers = predictions[[indices[len(indices) // 2] for indices in bins]]
    return centers, np.array([_compute_quantiles(np.sort(scores[indices])) for indices in bins])


def _compute_quantiles(sorted_values: Array) -> Array:
    """Return the quantiles at `NORMAL_SCORES`. Beyond the extreme values, they continue at the slope of the tail."""
    scores = _compute_rank_scores(len(sorted_values))
    tail_count = max(3, len(sorted_values) // 10)
    lower_slope = (sorted_values[tail_count] - sorted_values[0]) / (scores[tail_count] - scores[0])
    upper_slope = (sorted_values[-1] - sorted_values[-1 - tail_count]) / (scores[-1] - scores[-1 - tail_count])
    excess = NORMAL_SCORES - NORMAL_SCORES.clip(scores[0], scores[-1])
    slopes = np.where(excess < 0, lower_slope, upper_slope)
    quantiles: Array = np.interp(NORMAL_SCORES, scores, sorted_values) + slopes * excess
    return quantiles


@lru_cache(maxsize=8)
def _compute_rank_scores(count: int) -> Array:
    """Return the normal score of each rank. A new value is below rank k with the probability k / (count + 1)."""
    return np.array(list(map(NormalDist().inv_cdf, (np.arange(1, count + 1) / (count + 1)).tolist())))


def _find_limits(y_true: Array) -> Array:
    """Return each target's extremes if many rows have them. Otherwise only the sign of all values is a limit."""
    extremes = np.array([y_true.min(0), y_true.max(0)])
    min_count = max(MIN_DISCLOSED_ROW_COUNT, _MIN_LIMIT_FRACTION * len(y_true))
    is_frequent = np.count_nonzero(y_true == extremes[:, None], axis=1) >= min_count
    sign_limits = [np.where(extremes[0] >= 0, 0, -np.inf), np.where(extremes[1] <= 0, 0, np.inf)]
    return np.where(is_frequent, extremes, sign_limits)


def _invert_positive_definite(matrix: Array) -> Array:
    """Return the inverse of a small matrix, by Gauss-Jordan elimination."""
    size = len(matrix)
    system = np.hstack([matrix, np.eye(size)])
    for index in range(size):
        pivot_row = system[index] / system[index, index]
        system -= system[:, index, None] * pivot_row
        system[index] = pivot_row
    return system[:, size:]
