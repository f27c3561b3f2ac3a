"""An update with replay: it trains on the new rows together with the parent's replay sample.

Each replayed row is weighted by the number of training rows that it represents, so the loss estimates that of training
on all rows. A member never trains on a replayed row that it held out before, so those rows remain valid for metrics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from neurond_models import limits
from neurond_models.data import Array, count_rows, take_rows
from neurond_models.encoding.dataset import EncodedDataset, EncodedRows
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.objective import ScaledMatrix
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError
from neurond_models.features.duplicate_rows import project_sparse_rows
from neurond_models.features.splits import MIN_ROWS_FOR_VALIDATION, Fold, merge_indices, sample_rows
from neurond_models.features.target import Target
from neurond_models.kinds.base import DataProfile, FitResult, NetworkDefinition, ParentState, TrainingProblem
from neurond_models.kinds.config import GradientConfig
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.metrics.supervised import compute_row_losses
from neurond_models.results import Summary
from neurond_models.sparse_matrix import (
    Features,
    SparseFeatures,
    SparseMatrix,
    concatenate_features,
    get_dense_features,
)
from neurond_models.specs import GradientSpec
from neurond_models.training import rescaling
from neurond_models.training.replay_sample import ReplaySample
from neurond_models.training.source_data import PreparedTraining, SourceData
from neurond_models.versions.loading import LoadedNetwork

_MIN_REPLAYED_ROWS = 2000
_MAX_REPLAYED_ROWS_PER_NEW_ROW = 10
_MIN_EPOCHS = 2
_MAX_SCORED_ROWS = 1000
_MAX_EVALUATED_TRAINING_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class PreparedUpdate(PreparedTraining):
    parent_encoder: FeatureEncoder
    parent_sample: ReplaySample | None
    # The number of training rows that each row of the dataset represents, or None if no rows are replayed.
    multiplicities: Array | None
    # True if no rows are replayed, and the targets are distributed unlike the parent's.
    may_forget: bool


class ReplayUpdate:
    """Builds the training problem of an update. In its dataset, the replayed rows follow all rows of `source`."""

    def __init__(
        self,
        kind: LayeredKind[Any, Any],
        source: SourceData,
        parent: ParentState[Any],
        parent_summary: Summary,
        loaded: LoadedNetwork,
        sample: ReplaySample,
        resources: TrainingResources,
    ) -> None:
        self._kind = kind
        self._source = source
        self._parent = parent
        definition = NetworkDefinition(
            config=parent.config,
            encoder=loaded.encoder,
            target=loaded.target,
            member_configs=parent.initial_member_configs,
        )
        self._ensemble = kind.load_ensemble(definition, parent.tensors)
        self._resources = resources
        self._loss_fraction = _estimate_loss_fraction(source, self._ensemble, parent_summary, parent.total_row_count)

        # A small update that the parent already predicts well replays a subset, so that it stays fast.
        replayed_row_count = _MAX_REPLAYED_ROWS_PER_NEW_ROW * max(
            source.row_count, self._loss_fraction * sample.row_count
        )
        rng = np.random.default_rng(parent.total_row_count)
        self._full_sample = sample
        self._sample = sample.subsample(max(_MIN_REPLAYED_ROWS, round(replayed_row_count)), rng)
        self._new_row_count = count_rows(source.rows)
        self._features = _concatenate_features(self._ensemble.encoder, source, self._sample, resources)
        self._replayed_indices = np.arange(self._new_row_count, len(self._features), dtype=np.int32)
        self.multiplicities = np.concatenate([np.ones(self._new_row_count, np.float32), self._sample.multiplicities])

    def build_problem(self, spec: GradientSpec, data: DataProfile, deadline: float) -> TrainingProblem[Any]:
        """Return the problem to fit. `data` describes only the new rows."""
        kind = self._kind
        parent = self._parent
        # With no earlier rows, the kind does not reduce the initial learning rate.
        config: GradientConfig = kind.resolve_update_spec(spec, data, replace(parent, total_row_count=0))
        merged_data = replace(data, row_count=self._source.row_count + self._sample.row_count)
        config = replace(config, validation=self._resolve_validation_fraction(spec, config, merged_data))
        new_dataset = self._split_new_rows(config, data, is_holdout_requested=bool(spec.validation))
        dataset = self._build_dataset(config, new_dataset)
        config = self._scale_schedule(spec, config, replace(merged_data, encode=lambda options: dataset))
        problem = TrainingProblem(
            config=config,
            dataset=dataset,
            parent=parent,
            initial_weights={},
            deadline=deadline,
            has_replayed_rows=True,
            member_configs=kind.resolve_update_member_configs(spec, config, parent),
        )
        has_target_scaling = dataset.target is not None and not dataset.target.classes
        if dataset.encoder is self._ensemble.encoder and not has_target_scaling:
            return problem
        tensors = rescaling.convert_tensors(kind, self._ensemble, parent.tensors, problem.definition)
        # The tensors now hold the state of the optimizer in `config`.
        return replace(problem, parent=replace(parent, config=config, tensors=tensors))

    def _resolve_validation_fraction(self, spec: GradientSpec, config: GradientConfig, data: DataProfile) -> float:
        if self._source.validation:
            return 0
        if spec.validation is not None:
            return spec.validation
        # The first training held out nothing if it had `validation_data` or few rows, which may no longer apply.
        initial_config: GradientConfig = self._parent.initial_config
        return initial_config.validation or self._resolve_as_first_training(config, data, "validation").validation

    def _resolve_as_first_training(self, config: GradientConfig, data: DataProfile, *names: str) -> GradientConfig:
        """Return `config` with the options `names` as the user first set them, or else their defaults for `data`."""
        requested_options = self._parent.requested_spec.get_set_options()
        spec = replace(config.to_spec(), **{name: requested_options.get(name) for name in names})
        first_config: GradientConfig = self._kind.resolve_spec(spec, data)
        return first_config

    def _split_new_rows(
        self, config: GradientConfig, data: DataProfile, *, is_holdout_requested: bool
    ) -> EncodedDataset:
        options = config.dataset_options
        if self._source.row_count >= MIN_ROWS_FOR_VALIDATION:
            try:
                return data.encode(options)
            except InvalidDataError:
                # The new rows may all have one time or group. Any other error is raised again below.
                if is_holdout_requested:
                    raise
        return data.encode(replace(options, validation_fraction=0))

    def _build_dataset(self, config: GradientConfig, new_dataset: EncodedDataset) -> EncodedDataset:
        source = self._source
        folds = self._build_folds(config, new_dataset)
        train_indices = merge_indices([fold.train_indices for fold in folds])

        encoder = self._refit_encoder(config, train_indices)

        y_true = None
        target = new_dataset.target
        if target:
            y_true = np.concatenate([new_dataset.train_data.get_y_true(), self._sample.y_true])
            target = _refit_target(target, y_true[train_indices], self.multiplicities[train_indices])

        new_weights = source.labeled.row_weights
        if new_weights is None:
            new_weights = np.ones(self._new_row_count, np.float32)
        row_weights = np.concatenate([new_weights, self._sample.row_weights]) * self.multiplicities
        dense_features = get_dense_features(self._features)
        if not encoder.feature_count:
            features = ScaledMatrix(dense_features, encoder.scaling)
        else:
            features = rescaling.adapt_to_feature_matrix(encoder).encode_rows(
                dense_features, self._resources, is_finite_array=dense_features.dtype == np.uint8
            )
        if isinstance(self._features, SparseFeatures):
            features = replace(features, sparse_values=self._features.sparse)
        train_data = EncodedRows(
            source=dense_features,
            features=features,
            y_true=y_true,
            row_weights=row_weights / row_weights[train_indices].mean(),
        )

        evaluation_data = train_data
        if source.validation:
            features = encoder.encode_rows(source.validation.features, self._resources)
            evaluation_data = replace(new_dataset.evaluation_data, features=features)
        evaluation_indices = merge_indices([fold.validation_indices for fold in folds])
        if not len(evaluation_indices):
            evaluation_indices = np.sort(sample_rows(train_indices, _MAX_EVALUATED_TRAINING_ROWS))
        return EncodedDataset(
            encoder=encoder,
            target=target,
            train_data=train_data,
            evaluation_data=evaluation_data,
            folds=folds,
            evaluation_indices=evaluation_indices,
        )

    def _refit_encoder(self, config: GradientConfig, train_indices: Array) -> FeatureEncoder:
        """Return the parent's encoder, or a copy whose range covers the new rows."""
        encoder = self._ensemble.encoder
        if not (self._source.target and rescaling.can_rescale_inputs(self._ensemble)):
            return encoder
        features = get_dense_features(self._features)
        is_uncovered = rescaling.find_uncovered_features(encoder, features, self._new_row_count)
        if not is_uncovered.any():
            return encoder
        # The replayed subset alone would give fewer knots.
        sample = self._full_sample
        new_indices = train_indices[train_indices < self._new_row_count]
        features = np.concatenate(
            [features[new_indices], get_dense_features(sample.features)[~sample.is_held_out.all(axis=1)]]
        )
        return rescaling.refit_encoder(encoder, features, is_uncovered, config.encoding)

    def _build_folds(self, config: GradientConfig, new_dataset: EncodedDataset) -> list[Fold]:
        new_indices = self._source.labeled.row_indices
        row_indices = np.concatenate([new_indices, self._replayed_indices])
        if not config.validation:
            return [Fold(row_indices, fold.validation_indices) for fold in new_dataset.folds]

        is_held_out = np.zeros((len(self._features), config.member_count), np.bool)
        for member_index, fold in enumerate(new_dataset.folds):
            is_held_out[fold.validation_indices, member_index] = True
        if len(new_indices) < MIN_ROWS_FOR_VALIDATION and config.member_count > 1:
            # If only replayed rows were held out, early stopping would discard the fit to the new rows.
            is_held_out[new_indices, np.arange(len(new_indices)) % config.member_count] = True
        is_held_out[self._replayed_indices] = self._sample.is_held_out
        # A member that has trained on a copy of a new row cannot be validated on it.
        sample = self._full_sample
        dtype = get_dense_features(self._features).dtype
        sample_indices = {key: index for index, key in enumerate(_iterate_row_keys(sample.features, dtype))}
        row_keys = _iterate_row_keys(self._features[: self._new_row_count], dtype)
        matches = np.fromiter((sample_indices.get(key, -1) for key in row_keys), np.int64)
        copy_indices = new_indices[matches[new_indices] >= 0]
        is_held_out[copy_indices] = sample.is_held_out[matches[copy_indices]]
        return [Fold(row_indices[~mask], row_indices[mask]) for mask in is_held_out[row_indices].T]

    def _scale_schedule(self, spec: GradientSpec, config: GradientConfig, data: DataProfile) -> GradientConfig:
        """Return `config` with a part of the epochs and learning rate of a first training on `data`."""
        first_config = self._resolve_as_first_training(config, data, "epochs", "learning_rate")
        factor = math.sqrt(self._loss_fraction)
        min_epochs = min(_MIN_EPOCHS, first_config.epochs)
        return replace(
            config,
            epochs=spec.epochs or max(min_epochs, round(self._loss_fraction * first_config.epochs)),
            # The default rate of some kinds is the limit of stability, which depends on the rows.
            learning_rate=factor * min(config.learning_rate, first_config.learning_rate),
        )


def select_representative_rows(prepared: PreparedTraining, result: FitResult) -> tuple[PreparedTraining, FitResult]:
    """Return both with a subset of the evaluation rows in which new and replayed rows have their true proportions."""
    dataset = prepared.problem.dataset
    if not isinstance(prepared, PreparedUpdate) or prepared.multiplicities is None or dataset.has_validation_data:
        return prepared, result
    multiplicities = prepared.multiplicities[dataset.evaluation_indices]
    is_selected = np.random.default_rng(0).random(len(multiplicities)) * multiplicities.max() < multiplicities
    dataset = replace(dataset, evaluation_indices=dataset.evaluation_indices[is_selected])
    return (
        replace(prepared, problem=replace(prepared.problem, dataset=dataset)),
        replace(result, evaluation_answer=result.evaluation_answer.take_rows(is_selected)),
    )


def _estimate_loss_fraction(source: SourceData, ensemble: Ensemble, parent: Summary, parent_row_count: int) -> float:
    """Return the new rows' fraction of the parent's total loss on all rows, and at least their fraction of the rows."""
    row_fraction = source.row_count / (source.row_count + parent_row_count)
    if source.target is None or source.labeled.y_true is None:
        return row_fraction
    row_indices = np.sort(sample_rows(source.labeled.row_indices, _MAX_SCORED_ROWS))
    features = ensemble.encoder.build_features(take_rows(source.rows, row_indices))
    # The parent's trends are left out, because the weights must learn whatever the trends predicted for these rows.
    answer, _ = EnsembleNetwork(ensemble).predict(features)
    new_loss = source.row_count * compute_row_losses(source.target, source.labeled.y_true[row_indices], answer).mean()
    if not source.target.classes:
        mean_parent_loss = parent.metrics.get("rmse", 0) ** 2
    else:
        mean_parent_loss = parent.metrics.get("log_loss", 1 - parent.metrics["accuracy"])
    if not 0 < new_loss < math.inf:
        return row_fraction
    return max(row_fraction, float(new_loss / (new_loss + parent_row_count * mean_parent_loss)))


def _concatenate_features(
    encoder: FeatureEncoder, source: SourceData, sample: ReplaySample, resources: TrainingResources
) -> Features:
    """Return the features of all rows of `source`, followed by the rows of `sample`."""
    schema = encoder.schema
    if schema.sparse_encoder:
        return concatenate_features([schema.build_features(source.rows), sample.features])
    sample_features = get_dense_features(sample.features)
    first_row = schema.build_matrix(take_rows(source.rows, slice(1)))
    shape = (count_rows(source.rows) + sample.row_count, first_row.shape[1])
    features = resources.allocate_array(shape, np.result_type(first_row, sample_features))
    start = 0
    for chunk in schema.iterate_chunks(source.rows):
        features[start : start + len(chunk)] = chunk
        start += len(chunk)
    features[start:] = sample_features
    new_ngrams = encoder.encode_ngrams(source.rows, resources)
    if new_ngrams is None:
        return features
    assert isinstance(sample.features, SparseFeatures)
    return SparseFeatures(features, SparseMatrix.concatenate([new_ngrams, sample.features.sparse]))


def _iterate_row_keys(features: Features, dtype: np.dtype[Any]) -> Iterator[bytes]:
    """Return each row's key, which is the same for equal rows. Dense features are compared as `dtype`."""
    rows = get_dense_features(features).astype(dtype, copy=False)
    if isinstance(features, SparseFeatures):
        rows = np.column_stack([rows, project_sparse_rows(features.sparse)])
    return map(np.ndarray.tobytes, rows)


def _refit_target(target: Target, y_true: Array, multiplicities: Array) -> Target:
    """Return `target` with the means and scales of all rows that `y_true` represents. The range is unchanged."""
    weights = multiplicities / multiplicities.sum(dtype=np.float64)
    if target.is_single_label:
        return msgspec.structs.replace(target, means=tuple(np.bincount(y_true, weights, target.output_count).tolist()))
    means = np.average(y_true, axis=0, weights=weights)
    scales = np.sqrt(np.average((y_true - means) ** 2, axis=0, weights=weights))
    is_constant = (y_true == y_true[0]).all(axis=0) | (scales < 1 / limits.MAX_MAGNITUDE)
    scales = np.where(is_constant, target.scales, scales)
    return msgspec.structs.replace(target, means=tuple(means.tolist()), scales=tuple(scales.tolist()))
