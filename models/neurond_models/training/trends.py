"""Fits a problem, and adds trends to the result if it is a regression with embeddings."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurond_models.data import Array, take_rows
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.encoding.scaling import FeatureStatistics
from neurond_models.engine.resources import TrainingResources
from neurond_models.features.schema import Schema
from neurond_models.features.splits import merge_indices, sample_rows
from neurond_models.kinds.base import FitResult, TrainingProblem
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.mlp import MLPKind
from neurond_models.kinds.registry import get_kind
from neurond_models.kinds.trends.fitting import MAX_SAMPLE_ROWS, TrendSample, fit_trends
from neurond_models.kinds.trends.network import Trends
from neurond_models.sparse_matrix import combine_features
from neurond_models.training.replay import PreparedUpdate
from neurond_models.training.rescaling import adapt_to_feature_matrix, compute_knot_range
from neurond_models.training.source_data import PreparedTraining


def fit_with_trends(prepared: PreparedTraining, resources: TrainingResources) -> FitResult:
    """Return the kind's result. Its tensors and its evaluation answer include any trends."""
    problem = prepared.problem
    dataset = problem.dataset
    kind = get_kind(prepared.requested_spec)
    if not isinstance(kind, MLPKind) or dataset.encoder.knots is None or problem.definition.get_target().classes:
        return kind.fit(problem, resources)

    has_replay = problem.has_replayed_rows
    schema = adapt_to_feature_matrix(dataset.encoder).schema if has_replay else dataset.encoder.schema
    if problem.parent and not has_replay:
        # The new rows alone cannot determine trends, and the embeddings still end at the parent's range.
        trends = _inherit_trends(kind.load_ensemble(problem.definition, problem.parent.tensors), problem)
        result = kind.fit(_subtract_trends(problem, trends) if trends else problem, resources)
    else:
        result = kind.fit(problem, resources)
        sample = _draw_sample(schema, dataset)
        if isinstance(prepared, PreparedUpdate):
            # The replayed rows may lack the extremes of the earlier rows, up to which the embeddings already vary.
            minimums, maximums = compute_knot_range(prepared.parent_encoder)
            sample = replace(
                sample, minimums=np.fmin(sample.minimums, minimums), maximums=np.fmax(sample.maximums, maximums)
            )
        trends = fit_trends(kind.load_ensemble(problem.definition, result.tensors), sample)
    if trends is None:
        return result

    # An ensemble's validation rows are training rows of other members, and so are within the training range.
    if problem.parent or dataset.has_validation_data or len(_get_train_indices(dataset)) < prepared.source.row_count:
        evaluation_schema = dataset.encoder.schema if dataset.has_validation_data else schema
        rows = take_rows(dataset.evaluation_data.source, dataset.evaluation_indices)
        outputs = result.evaluation_answer.values.reshape(len(dataset.evaluation_indices), -1)  # a view
        start = 0
        for chunk in evaluation_schema.iterate_chunks(rows):
            trends.add_terms(chunk, outputs[start : start + len(chunk)])
            start += len(chunk)
    return replace(result, tensors={**result.tensors, **trends.to_tensors()})


def _get_train_indices(dataset: EncodedDataset) -> Array:
    return merge_indices([fold.train_indices for fold in dataset.folds])


def _draw_sample(schema: Schema, dataset: EncodedDataset) -> TrendSample:
    rows = dataset.train_data.source
    train_indices = _get_train_indices(dataset)
    sample_indices = sample_rows(train_indices, MAX_SAMPLE_ROWS)
    statistics = FeatureStatistics.from_rows(schema, rows, train_indices)
    sparse_inputs = dataset.train_data.features.sparse_values
    return TrendSample(
        features=schema.build_matrix(take_rows(rows, sample_indices)),
        sparse_inputs=None if sparse_inputs is None else sparse_inputs[sample_indices],
        y_true=dataset.train_data.get_y_true()[sample_indices],
        minimums=statistics.minimums,
        maximums=statistics.maximums,
    )


def _inherit_trends(parent: Ensemble, problem: TrainingProblem[Any]) -> Trends | None:
    """Return the parent's trends, except those that increase its error on the new rows."""
    assert problem.parent is not None
    trends = Trends.from_tensors(problem.parent.tensors, parent)
    if trends is None:
        return None
    encoder = parent.encoder
    sample = _draw_sample(encoder.schema, problem.dataset)
    predictor = parent.build_predictor(encoder.scaling, parent.members, input_layers=encoder.input_layers)
    outputs, _ = predictor.predict(combine_features(sample.features, sample.sparse_inputs))
    terms = trends.compute_terms(sample.features, outputs)
    trends.add_terms(sample.features, outputs)
    residuals = (sample.y_true - outputs)[:, trends.output_indices]
    is_kept = np.abs(residuals).sum(0) <= np.abs(residuals + terms).sum(0)
    return Trends(trends.indices[is_kept], trends.coefficients[is_kept]) if is_kept.any() else None


def _subtract_trends(problem: TrainingProblem[Any], trends: Trends) -> TrainingProblem[Any]:
    """Return `problem` with the labels that the ensemble must predict before `trends` are added."""
    dataset = problem.dataset
    detrended_rows = []
    for rows in (dataset.train_data, dataset.evaluation_data)[: 2 if dataset.has_validation_data else 1]:
        y_true = rows.get_y_true().copy()
        start = 0
        for chunk in dataset.encoder.schema.iterate_chunks(rows.source):
            trends.remove_terms(chunk, y_true[start : start + len(chunk)])
            start += len(chunk)
        detrended_rows.append(replace(rows, y_true=y_true))
    return replace(problem, dataset=replace(dataset, train_data=detrended_rows[0], evaluation_data=detrended_rows[-1]))
