"""Prepares a model's first training: infers the target and the column types, resolves the spec and fits the encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Columns, Table, convert_to_columns
from neurond_models.encoding.dataset import DatasetOptions
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.encoding.scaling import FeatureStatistics
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidSpecError
from neurond_models.features.labeled_data import (
    attach_labels,
    attach_role_columns,
    check_task_is_inferable,
    get_target_columns,
    read_first_training_rows,
)
from neurond_models.features.pixel_scale import BYTE_RANGE, is_pixel_data
from neurond_models.features.role_assignment import assign_roles
from neurond_models.features.schema import Schema
from neurond_models.features.target import Target
from neurond_models.features.text_parsing import parse_feature_columns, parse_target_columns, record_formats
from neurond_models.features.time_column import find_time_feature, fit_time_default
from neurond_models.features.type_inference import fit_column_encoder
from neurond_models.features.validation import MIN_SCALE, check_scale
from neurond_models.kinds.base import TrainingProblem
from neurond_models.kinds.registry import get_kind
from neurond_models.results import ColumnInfo
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.specs import Spec, get_default_spec_type
from neurond_models.training import diagnostics
from neurond_models.training.code_columns import convert_code_columns
from neurond_models.training.decision_rule import resolve_decision_rule
from neurond_models.training.ngram_vocabulary import fit_ngrams
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import (
    PreparedTraining,
    Preprocessing,
    SourceData,
    build_data_profile,
    compute_deadline,
    disable_holdout_if_unused,
    read_validation_data,
    reject_target,
    select_feature_columns,
    select_split_roles,
)


def prepare_first_training(
    request: TrainingRequest, resources: TrainingResources, option_overrides: Mapping[str, Any] = frozendict()
) -> PreparedTraining:
    """Return the problem to fit. `option_overrides` are the options that a search selected."""
    deadline = compute_deadline(request)
    spec, source = read_source_data(request)
    problem = build_problem(request, replace(spec, **option_overrides), source, resources, deadline)
    return PreparedTraining(
        problem=problem,
        source=source,
        requested_spec=spec,
        notes=diagnostics.build_first_training_notes(request, spec, source, problem.dataset) + source.target_notes,
        warnings=diagnostics.build_leakage_warnings(source, problem.dataset),
    )


def read_source_data(request: TrainingRequest) -> tuple[Spec, SourceData]:
    """Return the requested spec or else the default kind's, and the rows with their inferred roles and types."""
    rows = read_first_training_rows(request.data, request.roles)
    spec = request.spec or get_default_spec_type(rows.shape if isinstance(rows, np.ndarray) else ())()
    if isinstance(rows, Mapping):
        rows = parse_feature_columns(rows, request.roles, has_target=spec.supervised)
    roles = request.roles
    if not isinstance(rows, SparseMatrix):
        roles = get_kind(spec).assign_column_roles(spec, roles, rows)
    elif not get_kind(spec).supports_sparse_matrix:
        raise InvalidSpecError(f"the kind {spec.kind} does not train on a sparse matrix; use the kind mlp, or an array")
    target = None
    target_columns: Columns = {}
    if spec.supervised:
        target, target_columns = _infer_target(request, spec, roles, rows)
    else:
        reject_target(spec, request, roles)

    is_array = isinstance(request.data, np.ndarray)
    columns = assign_roles(rows, target, roles, has_separate_labels=request.labels is not None, is_array=is_array)
    columns = record_formats(columns, {**(rows if isinstance(rows, Mapping) else {}), **target_columns})
    if target and not request.classes:
        target = target.merge_case_variants(
            target_columns, lambda: list(_select_features(rows, select_feature_columns(columns)).values())
        )
    labeled = attach_role_columns(attach_labels(rows, target, target_columns), select_split_roles(spec, roles))
    target_notes: tuple[str, ...] = ()
    if target and labeled.y_true is not None:
        y_true = labeled.y_true[labeled.row_indices]
        spec, target, target_notes = resolve_decision_rule(spec, target, y_true, request.live_version)
    if isinstance(rows, np.ndarray) and rows[0].size > len(select_feature_columns(columns)):
        rows = convert_to_columns(rows)  # some of the array's columns are not features
    elif isinstance(labeled.features, SparseMatrix):
        rows = labeled.features  # without the weight column
    validation = read_validation_data(request, target, rows, columns)
    source = SourceData(
        rows=rows,
        labeled=labeled,
        validation=validation,
        roles=roles,
        columns=columns,
        target=target,
        target_notes=target_notes,
        time_feature=find_time_feature(columns) if target else None,
    )
    return spec, convert_code_columns(request, spec, source)


def build_problem(
    request: TrainingRequest,
    spec: Spec,
    source: SourceData,
    resources: TrainingResources,
    deadline: float,
    fold_offset: int = 0,
) -> TrainingProblem[Any]:
    """Resolve the defaults of `spec`, and split and encode `source` accordingly."""
    kind = get_kind(spec)
    create_preprocessing = partial(_fit_preprocessing, request, source)
    data = build_data_profile(source, create_preprocessing, request.weights, resources, fold_offset)
    config = kind.resolve_spec(disable_holdout_if_unused(spec, source), data)
    dataset = kind.build_dataset(config, data, None)
    return TrainingProblem(
        config=config, dataset=dataset, parent=None, initial_weights=request.weights, deadline=deadline
    )


def _infer_target(request: TrainingRequest, spec: Spec, roles: ColumnRoles, rows: Table) -> tuple[Target, Columns]:
    """Return the target without statistics, and its columns."""
    columns = get_target_columns(rows, request.labels, roles.target)
    column_names = rows.keys() if isinstance(rows, Mapping) else ()
    task = get_kind(spec).get_task(spec) or roles.get_implied_task(columns, column_names)
    if not request.classes:
        columns = parse_target_columns(columns, task, roles.get_target_types(columns, column_names))
        if task is None:
            for name, column in columns.items():
                check_task_is_inferable(name, column)
    return Target.from_columns(columns, task, request.classes), columns


def _select_features(rows: Table, infos: Sequence[ColumnInfo]) -> Columns:
    if isinstance(rows, SparseMatrix):
        return {}  # it has no named columns
    columns = convert_to_columns(rows)
    return {info.name: columns[info.name] for info in infos}


def _fit_preprocessing(
    request: TrainingRequest, source: SourceData, train_indices: Array, options: DatasetOptions
) -> Preprocessing:
    rows = source.rows
    target = source.target
    if target and source.labeled.y_true is not None:
        target = target.fit_statistics(source.labeled.y_true[train_indices])
    if isinstance(rows, SparseMatrix):
        encoder = FeatureEncoder.fit_sparse(rows, train_indices, options.encoding)
        return Preprocessing(encoder=encoder, target=target, is_finite_array=False)

    schema = _fit_schema(source, train_indices, options)
    if source.time_feature:
        schema = fit_time_default(schema, source.time_feature.name, rows, train_indices)
    statistics = FeatureStatistics.from_rows(schema, rows, train_indices)
    is_finite_array = schema.is_numeric_array(rows) and not statistics.has_missing.any()
    if is_finite_array and len(train_indices) < len(rows):
        other_indices = np.setdiff1d(np.arange(len(rows)), train_indices, assume_unique=True)
        is_finite_array = not FeatureStatistics.from_rows(schema, rows, other_indices).has_missing.any()
    if options.image_channel_count and schema.shape:
        statistics = statistics.pool_channels(options.image_channel_count)

    _check_scales(source, statistics)
    encoder = FeatureEncoder.fit(rows, train_indices, statistics, options.encoding)
    if target and options.encoding == "embedding":
        encoder = replace(encoder, ngrams=fit_ngrams(schema, source, train_indices, target, options.member_count))
    if isinstance(request.data, np.ndarray) and request.data[:1].size > len(source.feature_columns):
        # Predict must also accept arrays that include the columns that are not features.
        encoder = replace(encoder, schema=msgspec.structs.replace(schema, array_width=request.data[:1].size))
    return Preprocessing(encoder=encoder, target=target, is_finite_array=is_finite_array)


def _check_scales(source: SourceData, statistics: FeatureStatistics) -> None:
    """Raise InvalidDataError for a feature or a regression target that would silently be treated as a constant."""
    schema = statistics.schema
    is_tiny = (statistics.maximums > statistics.minimums) & (statistics.standard_deviations <= MIN_SCALE)
    if is_tiny.all() or (is_tiny.any() and not statistics.has_shared_range):
        encoder = schema.column_encoders[schema.source_column_indices[is_tiny.argmax()]]
        check_scale(encoder.encode_rows(schema.select_columns(source.rows)[encoder.name])[:, 0], encoder.name)
    if source.target and source.labeled.y_true is not None and not source.target.classes:
        for name, values in zip(source.target.names, source.labeled.y_true.T, strict=True):
            check_scale(values, name)


def _fit_schema(source: SourceData, train_indices: Array, options: DatasetOptions) -> Schema:
    rows = source.rows
    numeric_count = sum(column.type == "number" for column in source.feature_columns)
    if isinstance(rows, np.ndarray) and numeric_count == rows[0].size:
        schema = Schema.from_array_shape(rows.shape[1:])
        shades = source.columns[0].shades or BYTE_RANGE
        if is_pixel_data(rows, shades):
            schema.pixel_range = (shades[0], shades[1])
        return schema
    features = _select_features(rows, source.feature_columns)
    return Schema(
        tuple(
            fit_column_encoder(column, features, source.labeled.y_true, train_indices, options.encoding)
            for column in source.feature_columns
        )
    )
