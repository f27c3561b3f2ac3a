"""Prepares an update: the parent version determines the columns and the classes, and its weights are the start."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from neurond_models.column_matching import find_columns
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Columns, Table, count_rows
from neurond_models.encoding.dataset import DatasetOptions
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidArgumentError, InvalidSpecError, format_list
from neurond_models.features.labeled_data import (
    attach_labels,
    attach_role_columns,
    get_target_columns,
    parse_auxiliary_columns,
    read_version_rows,
)
from neurond_models.features.time_column import fit_time_default
from neurond_models.kinds.base import TrainingProblem
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.kinds.registry import get_kind
from neurond_models.results import Summary, list_series_names
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.specs import GradientSpec, SeriesSpec, Spec
from neurond_models.training import diagnostics
from neurond_models.training.decision_rule import check_update_options
from neurond_models.training.ngram_vocabulary import extend_ngrams
from neurond_models.training.replay import PreparedUpdate, ReplayUpdate
from neurond_models.training.replay_sample import ReplaySample
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import (
    Preprocessing,
    SourceData,
    build_data_profile,
    compute_deadline,
    disable_holdout_if_unused,
    read_validation_data,
    reject_target,
    select_split_roles,
)
from neurond_models.training.target_shift import has_target_shift
from neurond_models.versions.loading import LoadedNetwork, parse_version_file
from neurond_models.versions.version import Version

_FORGETTING_WARNING = (
    "the targets are distributed significantly unlike the parent's and no earlier rows were replayed, so this version "
    'may have forgotten them; it becomes live only if `promote` is set, such as to "always". Train on all rows instead'
)


def prepare_update(
    request: TrainingRequest, parent: Version, resources: TrainingResources, *, split_by_time: bool = True
) -> PreparedUpdate:
    deadline = compute_deadline(request)
    spec = _get_update_spec(request, parent.summary)
    loaded, parent_state = parse_version_file(parent.summary, parent.to_bytes())
    if loaded.target:
        check_update_options(spec, loaded.target)
    source = _read_source_data(request, parent.summary, loaded)
    if not split_by_time:
        source = source.remove_time_order()
    encoder, parent_state = extend_ngrams(loaded.encoder, parent_state, source.rows, source.labeled.row_indices)
    loaded = replace(loaded, encoder=encoder)
    sample, sample_warnings = _load_replay_sample(request, parent, loaded)

    kind = get_kind(spec)
    data = build_data_profile(source, partial(_reuse_preprocessing, loaded, source), {}, resources)
    data = replace(data, has_ngrams=encoder.ngrams is not None)
    config = kind.resolve_update_spec(disable_holdout_if_unused(spec, source), data, parent_state)
    # The kind keeps a learning rate that the user set in the first training only if its schedule is constant.
    has_explicit_rate = "learning_rate" in spec.get_set_options()
    requested_rate = parent_state.requested_spec.get_set_options().get("learning_rate")
    keeps_requested_rate = requested_rate is not None and config.get_option("learning_rate") == requested_rate

    multiplicities = None
    may_forget = False
    if sample and not (has_explicit_rate or keeps_requested_rate):
        assert isinstance(kind, LayeredKind)
        assert isinstance(spec, GradientSpec)
        update = ReplayUpdate(kind, source, parent_state, parent.summary, loaded, sample, resources)
        problem = update.build_problem(spec, data, deadline)
        multiplicities = update.multiplicities
    else:
        dataset = kind.build_dataset(config, data, parent_state)
        problem = TrainingProblem(
            config=config,
            dataset=dataset,
            parent=parent_state,
            initial_weights={},
            deadline=deadline,
            member_configs=kind.resolve_update_member_configs(spec, config, parent_state),
        )
        if loaded.target and source.labeled.y_true is not None and not has_explicit_rate:
            y_true = source.labeled.y_true[source.labeled.row_indices]
            may_forget = has_target_shift(loaded.target, parent_state.total_row_count, y_true)

    warnings = sample_warnings
    if not isinstance(spec, SeriesSpec):  # a window is scaled by its own values
        warnings += diagnostics.build_out_of_distribution_warnings(problem.dataset.encoder, source.rows)
    return PreparedUpdate(
        problem=_advance_time_default(problem, source),
        source=source,
        requested_spec=parent_state.requested_spec,
        notes=diagnostics.build_dataset_notes(source, problem.dataset) + _build_replay_notes(source, multiplicities),
        warnings=(_FORGETTING_WARNING, *warnings) if may_forget else warnings,
        parent_encoder=loaded.encoder,
        parent_sample=sample,
        multiplicities=multiplicities,
        may_forget=may_forget,
    )


def _advance_time_default(problem: TrainingProblem[Any], source: SourceData) -> TrainingProblem[Any]:
    """Return `problem` with a schema whose default time also covers the new rows."""
    encoder = problem.dataset.encoder
    if encoder.schema.time_default is None:
        return problem
    name = encoder.schema.time_default.name
    schema = fit_time_default(encoder.schema, name, source.rows, source.labeled.row_indices)
    return replace(problem, dataset=replace(problem.dataset, encoder=replace(encoder, schema=schema)))


def _load_replay_sample(
    request: TrainingRequest, parent: Version, loaded: LoadedNetwork
) -> tuple[ReplaySample | None, tuple[str, ...]]:
    """Return the parent's sample or None, and a warning if the sample is corrupt."""
    if request.parent_replay_file is None or not request.replay:
        return None, ()
    try:
        sample = ReplaySample.from_bytes(request.parent_replay_file, parent.to_bytes(), loaded.target)
        ngrams = loaded.encoder.ngrams
        return (sample.widen_sparse_inputs(ngrams.input_count) if ngrams else sample), ()
    except ValueError as error:
        return None, (f"the parent's replay sample was not used: {error}",)


def _build_replay_notes(source: SourceData, multiplicities: Array | None) -> tuple[str, ...]:
    if multiplicities is None:
        return ()
    return (f"{len(multiplicities) - count_rows(source.rows):,} rows from earlier training were replayed",)


def _get_update_spec(request: TrainingRequest, parent: Summary) -> Spec:
    """Return the requested spec. Raises for any argument that an update cannot change."""
    spec = request.spec or type(parent.spec)()
    if spec.kind != parent.spec.kind:
        raise InvalidSpecError(f"an update cannot change the kind from {parent.spec.kind} to {spec.kind}")
    arguments = {
        "ignore": request.roles.ignore,
        "types": request.roles.types,
        "classes": request.classes,
        "weights": request.weights,
    }
    for name, value in arguments.items():
        if value:
            raise InvalidArgumentError(f"an update keeps its parent's columns, classes and weights; omit `{name}`")
    return spec


def _read_source_data(request: TrainingRequest, parent: Summary, loaded: LoadedNetwork) -> SourceData:
    target = loaded.target
    parent_target_names = target.names if target else ()
    if isinstance(parent.spec, SeriesSpec):
        # The series are stored as features, so an update may repeat the `target` of the first training.
        _resolve_target_names(request.roles, parent, tuple(list_series_names(parent)))
        request = replace(request, roles=replace(request.roles, target=()))
    target_names = _resolve_target_names(request.roles, parent, parent_target_names)
    is_target_renamed = target_names != parent_target_names
    rows = read_version_rows(loaded.encoder.schema, None if is_target_renamed else target, request.data, request.labels)
    rows = parse_auxiliary_columns(rows, parent.columns)
    roles = _inherit_auxiliary_roles(request.roles, parent, rows)

    target_columns: Columns = {}
    if target:
        target_columns = get_target_columns(rows, request.labels, target_names)
        if len(target_columns) != len(target.names):
            raise InvalidArgumentError(f"the model has {len(target.names)} targets, not {len(target_columns)}")
    else:
        reject_target(parent.spec, request, roles)
    labeled = attach_role_columns(attach_labels(rows, target, target_columns), select_split_roles(parent.spec, roles))
    if isinstance(labeled.features, SparseMatrix):
        rows = labeled.features  # without the weight column
    return SourceData(
        rows=rows,
        labeled=labeled,
        validation=read_validation_data(request, target, rows, parent.columns),
        roles=roles,
        columns=parent.columns,
        target=target,
    )


def _resolve_target_names(roles: ColumnRoles, parent: Summary, parent_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns that hold the labels: the parent's targets in their order, or columns that are new."""
    known_names = find_columns([column.name for column in parent.columns], roles.target)
    requested_names = [known_names.get(name, name) for name in roles.target]
    if not requested_names or sorted(requested_names) == sorted(parent_names):
        return parent_names
    if known_names:
        raise InvalidArgumentError(
            f"an update cannot change the target from {format_list(parent_names)} to {format_list(list(known_names))}"
        )
    return tuple(requested_names)


def _inherit_auxiliary_roles(roles: ColumnRoles, parent: Summary, rows: Table) -> ColumnRoles:
    """Return `roles` with the parent's weight, time and group columns, where `rows` has them and `roles` does not."""
    if not isinstance(rows, Mapping):
        return roles
    present_names = find_columns(rows, [column.name for column in parent.columns])
    for column in parent.columns:
        if column.role in ("weight", "time") and column.name in present_names and not vars(roles)[column.role]:
            roles = replace(roles, **{column.role: column.name})  # type: ignore[arg-type]
    group_names = [column.name for column in parent.columns if column.role == "group"]
    # Part of a key would define other groups, so 1 of its columns makes all of them required.
    if not roles.group and any(name in present_names for name in group_names):
        roles = replace(roles, group=group_names)
    return roles


def _reuse_preprocessing(
    loaded: LoadedNetwork, source: SourceData, train_indices: Array, options: DatasetOptions
) -> Preprocessing:
    rows = source.rows
    target = source.target
    if target and source.labeled.y_true is not None:
        target = target.extend_range(source.labeled.y_true[train_indices])
    is_uint8 = isinstance(rows, np.ndarray) and rows.dtype == np.uint8
    is_finite_array = is_uint8 and loaded.encoder.schema.is_numeric_array(rows)
    return Preprocessing(encoder=loaded.encoder, target=target, is_finite_array=is_finite_array)
