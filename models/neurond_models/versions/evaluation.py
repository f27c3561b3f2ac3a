"""Metrics and explanations of a loaded network."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neurond_models import limits
from neurond_models.column_matching import find_columns
from neurond_models.data import Data, take_rows
from neurond_models.errors import FailedPreconditionError, InvalidArgumentError, format_list
from neurond_models.explain.integrated_gradients import compute_attributions, supports_attribution
from neurond_models.explain.permutation_importance import create_permutation_scorer
from neurond_models.features.labeled_data import LabeledData, attach_labels, get_target_columns, read_version_rows
from neurond_models.features.target import Target
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.network import SupportsUnlabeledEvaluation
from neurond_models.kinds.trends.network import TrendNetwork
from neurond_models.metrics.supervised import compute_baseline_metrics, compute_confusion_matrix, compute_metrics
from neurond_models.results import Answer, Evaluation, Explanation, Summary
from neurond_models.sparse_matrix import get_dense_features
from neurond_models.versions.loading import LoadedNetwork

_MAX_PERMUTATION_REPEATS = 10


def evaluate_network(
    loaded: LoadedNetwork, summary: Summary, data: Data, labels: Data | None, predict: Callable[[Data], Answer]
) -> Evaluation:
    if loaded.target is None and labels is None:
        if not isinstance(loaded.network, SupportsUnlabeledEvaluation):
            raise FailedPreconditionError(f"the kind {summary.spec.kind} has no target, and no metrics on new rows")
        return loaded.network.evaluate(read_version_rows(loaded.encoder.schema, None, data, None), summary.columns)

    target = _require_target(loaded, summary)
    labeled = _read_labeled_rows(loaded, target, data, labels)
    assert labeled.y_true is not None
    y_true = labeled.y_true[labeled.row_indices]
    full_answer = predict(labeled.features)
    answer = full_answer if len(y_true) == len(full_answer.values) else full_answer.take_rows(labeled.row_indices)
    metrics = compute_metrics(target, y_true, answer)
    class_results = {}
    if target.classes:
        limits.check_limit(len(target.classes) ** 2, limits.MAX_PARAMETERS, "cells in the confusion matrix")
        confusion = compute_confusion_matrix(target, y_true, answer)
        class_results = {
            "classes": target.class_labels,
            "confusion": confusion,
            "precision": confusion.diagonal() / np.maximum(confusion.sum(0), 1),
            "recall": confusion.diagonal() / np.maximum(confusion.sum(1), 1),
        }
    return Evaluation(
        rows=len(y_true),
        metrics=metrics,
        baseline=compute_baseline_metrics(target, y_true, metrics),
        positive_class=target.positive_class,
        warnings=labeled.notes + full_answer.warnings,
        cell_issues=full_answer.cell_issues,
        **class_results,
    )


def explain_rows(loaded: LoadedNetwork, summary: Summary, data: Data, target_name: str) -> Explanation:
    """Return the integrated gradients of each row, for `target_name` or else for the first target."""
    target_names = _require_target(loaded, summary).names
    target_name = target_name or target_names[0]
    matched_name = find_columns(target_names, [target_name]).get(target_name)
    if matched_name is None:
        raise InvalidArgumentError(
            f"the model has no target {target_name!r}; its targets are {format_list(target_names)}"
        )
    network = loaded.network
    if not isinstance(network, EnsembleNetwork) or not supports_attribution(network.ensemble):
        raise FailedPreconditionError(f"the kind {summary.spec.kind} cannot be explained row by row; use `overall`")
    features = loaded.encoder.build_features(data)
    loaded.encoder.check_features(get_dense_features(features))
    answer, _ = network.predict(features)
    target_index = target_names.index(matched_name)
    explanation = compute_attributions(network.ensemble, features, answer, target_index)
    if not isinstance(network, TrendNetwork):
        return explanation
    trend_attributions = network.compute_trend_attributions(features, target_index)
    return replace(
        explanation,
        attributions=explanation.attributions + trend_attributions,
        outputs=explanation.outputs + trend_attributions.sum(1),
    )


def compute_importance(loaded: LoadedNetwork, summary: Summary, data: Data, labels: Data | None) -> Explanation:
    """Return each column's permutation importance on a sample of the rows. A small sample is repeated."""
    target = _require_target(loaded, summary)
    labeled = _read_labeled_rows(loaded, target, data, labels)
    assert labeled.y_true is not None
    assert isinstance(loaded.network, EnsembleNetwork)
    scorer = create_permutation_scorer(loaded.network)
    rng = np.random.default_rng(0)
    sample_size = min(scorer.sample_size, len(labeled.row_indices))
    row_indices = np.sort(rng.choice(labeled.row_indices, sample_size, replace=False))
    row_indices = np.tile(row_indices, min(_MAX_PERMUTATION_REPEATS, scorer.sample_size // sample_size))

    schema = loaded.encoder.schema
    features = loaded.encoder.build_features(take_rows(labeled.features, row_indices))
    loaded.encoder.check_features(get_dense_features(features))
    permutation = rng.permutation(len(row_indices))
    importance = scorer.compute_loss_increases(target, features, labeled.y_true[row_indices], permutation)
    return Explanation(columns=tuple(schema.column_names), importance=importance)


def _require_target(loaded: LoadedNetwork, summary: Summary) -> Target:
    if loaded.target is None:
        raise FailedPreconditionError(f"a model of the kind {summary.spec.kind} has no target")
    return loaded.target


def _read_labeled_rows(loaded: LoadedNetwork, target: Target, data: Data, labels: Data | None) -> LabeledData:
    rows = read_version_rows(loaded.encoder.schema, target, data, labels)
    return attach_labels(rows, target, get_target_columns(rows, labels, target.names))
