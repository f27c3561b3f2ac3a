"""Classification and regression metrics, defined as in scikit-learn and macro-averaged over classes or targets.

`y_true` holds encoded labels, as described in `Target`.
"""

import math
from collections.abc import Mapping

import numpy as np

from neurond_models.cancellation import check_cancelled
from neurond_models.data import Array
from neurond_models.features.target import Target
from neurond_models.results import Answer

_EPSILON = float(np.finfo(np.float32).eps)


def compute_metrics(target: Target, y_true: Array, answer: Answer, *, include_ranking: bool = True) -> dict[str, float]:
    """Return the metrics of `answer` by name, omitting those that are undefined or not finite.

    `include_ranking=False` skips "auc" and "average_precision", which sort the rows once for each class, unless the
    target is binary.
    """
    if not target.classes:
        return _compute_regression_metrics(y_true, answer.values)
    return _compute_classification_metrics(target, y_true, get_class_indices(target, answer), answer, include_ranking)


def compute_baseline_metrics(target: Target, y_true: Array, model_metrics: dict[str, float]) -> dict[str, float]:
    """Return the metrics named in `model_metrics` for a constant prediction: the training class priors or means."""
    means = np.broadcast_to(np.array(target.means), (len(y_true), target.output_count))
    if target.classes:
        majority_class = means[0].argmax() if target.is_single_label else means[0] > 0.5
        y_pred = np.broadcast_to(majority_class, y_true.shape)
        metrics = _compute_classification_metrics(target, y_true, y_pred, Answer(y_pred, means), "auc" in model_metrics)
    else:
        metrics = _compute_regression_metrics(y_true, means)
    return {name: value for name, value in metrics.items() if name in model_metrics}


def get_class_indices(target: Target, answer: Answer) -> Array:
    """Return the predicted labels as indices into `target.classes`, in the shape of `answer.values`."""
    return target.class_labels.searchsorted(answer.values)


def compute_row_losses(target: Target, y_true: Array, answer: Answer) -> Array:
    """Return each row's squared error, log loss or, without probabilities, 0/1 loss; float64 of shape (row_count,)."""
    row_count = len(y_true)
    probabilities = answer.probabilities
    if not target.classes:
        losses = (answer.values.reshape(y_true.shape) - y_true) ** 2
    elif probabilities is None:
        losses = get_class_indices(target, answer) != y_true
    else:
        if target.is_single_label:
            likelihoods = probabilities[np.arange(row_count), y_true]
        else:
            likelihoods = np.abs(1 - y_true - probabilities)
        losses = np.clip(likelihoods, _EPSILON, 1 - _EPSILON, dtype=np.float64)
        np.log(losses, out=losses)
        np.negative(losses, out=losses)
    row_losses: Array = losses.reshape(row_count, -1).mean(axis=1) if losses.size > row_count else losses.ravel()
    return row_losses.astype(np.float64, copy=False)


def compute_confusion_matrix(target: Target, y_true: Array, answer: Answer) -> Array:
    """Return counts indexed by [actual class, predicted class]. For a multilabel target, they sum over all columns."""
    class_count = len(target.classes)
    flat_indices = y_true.astype(np.int64) * class_count + get_class_indices(target, answer)
    return np.bincount(flat_indices.ravel(), minlength=class_count**2).reshape(class_count, class_count)


def find_best_f1_threshold(is_positive: Array, probabilities: Array) -> float:
    """Return the decision threshold with the highest F1 score, midway between two of `probabilities`."""
    if is_positive.all() or not is_positive.any():
        return 0.5
    sorted_probabilities = np.sort(probabilities)
    # The best threshold is just below the probability of some positive row, so only those are candidates.
    candidates = np.sort(probabilities[is_positive])
    positive_count = len(candidates)
    below_counts = sorted_probabilities.searchsorted(candidates)
    true_positive_counts = positive_count - candidates.searchsorted(candidates)
    half_f1_scores = true_positive_counts / (len(probabilities) - below_counts + positive_count)

    best_candidate_index = positive_count - 1 - half_f1_scores[::-1].argmax()  # A tie goes to the highest threshold.
    boundary_index = below_counts[best_candidate_index]
    upper = float(sorted_probabilities[boundary_index])
    lower = float(sorted_probabilities[boundary_index - 1]) if boundary_index else 0
    return (upper + lower) / 2


def _compute_regression_metrics(y_true: Array, y_pred: Array) -> dict[str, float]:
    residuals = y_pred.reshape(y_true.shape) - y_true
    mean_squared_errors = (residuals**2).mean(axis=0)
    variances = y_true.var(axis=0)
    has_variance = variances > 0
    # For a constant target, R² is 1 if the prediction is exact and otherwise 0.
    r2 = np.where(
        has_variance, 1 - mean_squared_errors / np.where(has_variance, variances, 1), mean_squared_errors == 0
    )
    return _drop_non_finite(
        {"rmse": np.sqrt(mean_squared_errors).mean(), "mae": np.abs(residuals).mean(), "r2": r2.mean()}
    )


def _compute_classification_metrics(
    target: Target, y_true: Array, y_pred: Array, answer: Answer, include_ranking: bool
) -> dict[str, float]:
    is_correct = y_pred == y_true
    is_row_correct = is_correct if target.is_single_label else is_correct.all(axis=1)
    metrics = {"accuracy": np.count_nonzero(is_row_correct) / len(y_true)}
    if answer.probabilities is not None:
        metrics["log_loss"] = compute_row_losses(target, y_true, answer).mean()
    if target.is_binary:
        is_positive = y_true == target.positive_index
        true_positive_count = np.count_nonzero(is_correct & is_positive)
        predicted_positive_count = np.count_nonzero(y_pred == target.positive_index)
        metrics["f1"] = 2 * true_positive_count / max(1, predicted_positive_count + is_positive.sum())

    scores = answer.scores if answer.probabilities is None else answer.probabilities
    if scores is not None and (include_ranking or target.is_binary):
        class_metrics = []
        for output_index in [target.positive_index] if target.is_binary else range(target.output_count):
            check_cancelled()
            is_positive = y_true == output_index if target.is_single_label else y_true[:, output_index] > 0
            if is_positive.any() and not is_positive.all():
                class_metrics.append(_compute_ranking_metrics(is_positive, scores[:, output_index]))
        if class_metrics:
            metrics["auc"], metrics["average_precision"] = np.mean(class_metrics, axis=0)
    return _drop_non_finite(metrics)


def _compute_ranking_metrics(is_positive: Array, scores: Array) -> tuple[float, float]:
    """Return the ROC AUC and the average precision, both computed from the ranks of the positive rows."""
    sorted_scores = scores.copy()  # `scores` is strided, so the copy is also faster to index.
    thresholds, positive_counts = np.unique(sorted_scores[is_positive], return_counts=True)
    sorted_scores.sort()
    positive_count = int(positive_counts.sum())
    negative_count = len(scores) - positive_count
    below_counts = sorted_scores.searchsorted(thresholds)

    # The Mann-Whitney U statistic, with tied scores at their mean rank.
    rank_sum = positive_counts @ (below_counts + sorted_scores.searchsorted(thresholds, "right")) / 2
    auc = float(rank_sum - positive_count**2 / 2) / (positive_count * negative_count)

    precisions = positive_counts[::-1].cumsum()[::-1] / (len(scores) - below_counts)
    average_precision = float(positive_counts @ precisions) / positive_count
    return auc, average_precision


def _drop_non_finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
