"""From a training request to a version.

1. `preparation` (or `update_preparation`) infers the columns and the target, lets the kind resolve its defaults, and
   splits and encodes the rows. The result is a `TrainingProblem`. For an update, `replay` adds earlier rows.
2. The kind fits it. For most kinds that is `LayeredKind.train_ensemble`, which creates one solver per member.
3. A solver's constructor builds one training step as a tape of kernel calls (`MinibatchSolver._build_tape`), and
   `TrainingLoop` repeats it. The docstring of `neurond_models.kernels` explains ops, calls and tapes.
4. `trends` extends a regression beyond the training range. If the latest rows were held out, `refit` trains again.
   `intervals` then calibrates the prediction intervals of a regression.
5. This module computes the metrics, and serializes the summary and the tensors as a version file.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from neurond_models import version_file
from neurond_models.data import Array
from neurond_models.engine.resources import TrainingResources
from neurond_models.kinds.base import FitResult
from neurond_models.metrics.report_data import ReportData
from neurond_models.metrics.supervised import compute_baseline_metrics, compute_metrics
from neurond_models.results import Summary
from neurond_models.training import diagnostics
from neurond_models.training.preparation import prepare_first_training
from neurond_models.training.refit import fit_on_all_rows
from neurond_models.training.replay import select_representative_rows
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import PreparedTraining
from neurond_models.training.trained_version import TrainedVersion
from neurond_models.training.update_preparation import prepare_update
from neurond_models.versions.loading import VersionMetadata
from neurond_models.versions.redaction import redact_version


@dataclass(frozen=True)
class SearchOutcome:
    """What a hyperparameter search contributes to its final training."""

    # These are not the user's options, so a later update treats them as defaults.
    options: Mapping[str, Any] = frozendict()
    # For a mixture, the options of each member, which replace `options`.
    member_options: Sequence[Mapping[str, Any]] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def train(
    request: TrainingRequest,
    resources: TrainingResources,
    search: SearchOutcome | None = None,
    on_prepared: Callable[[], None] = lambda: None,
) -> TrainedVersion:
    """Return the trained version. Raises a NeurondError for invalid input, divergence or cancellation.

    `on_prepared` is called when training starts. From then on, `request.max_seconds` ends it with a result.
    """
    start_time = time.monotonic()
    search = search or SearchOutcome()
    prepared: PreparedTraining
    if request.parent:
        parent = redact_version(request.parent)  # the new version inherits its encoder and target
        request = replace(request, parent=parent)
        prepared = prepare_update(request, parent, resources)
    else:
        prepared = prepare_first_training(request, resources, search.options)
        config = prepared.problem.config
        member_configs = tuple(config.apply_options(config.spec_type(**options)) for options in search.member_options)
        prepared = replace(prepared, problem=replace(prepared.problem, member_configs=member_configs))
    on_prepared()
    fit = fit_on_all_rows(request, prepared, resources, search.options)
    prepared, result = select_representative_rows(fit.measured, fit.result)
    summary = _build_summary(request, prepared, result, search, start_time)
    file_bytes = version_file.serialize_version(summary, _collect_tensors(fit.published, prepared, result))
    return TrainedVersion(file_bytes, summary, request, fit.published)


def _build_summary(
    request: TrainingRequest, prepared: PreparedTraining, result: FitResult, search: SearchOutcome, start_time: float
) -> Summary:
    dataset = prepared.problem.dataset
    target = dataset.target
    metrics: dict[str, float] = {}
    baseline: dict[str, float] = {}
    if target:
        y_true = dataset.get_evaluation_labels()
        metrics = compute_metrics(target, y_true, result.evaluation_answer, include_ranking=False)
        baseline = compute_baseline_metrics(target, y_true, metrics)
    validation_uses = list(result.validation_uses)
    if search.options:
        validation_uses.append("hyperparameter search")
    measured_on = result.measured_on or diagnostics.describe_evaluation_rows(dataset, prepared.source.roles)
    parent = prepared.problem.parent
    member_configs = parent.initial_member_configs if parent else prepared.problem.member_configs
    summary = Summary(
        spec=result.config.to_spec(),
        task=target.task if target else None,
        columns=tuple(prepared.source.columns),
        classes=target.classes if target else (),
        metrics=metrics | dict(result.metrics),
        baseline=baseline | dict(result.baseline_metrics),
        measured_on=measured_on + diagnostics.describe_validation_uses(validation_uses),
        history=result.history,
        stop_reason=result.stop_reason,
        notes=prepared.notes + search.notes + result.notes,
        warnings=search.warnings + prepared.warnings,
        rows=prepared.source.row_count,
        parameters=result.parameter_count,
        seconds=time.monotonic() - start_time,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        parent=request.parent_reference,
        positive_class=target.positive_class if target else None,
        member_specs=tuple(config.to_spec() for config in member_configs),
    )
    differences = request.live_version.describe_differences(summary, request.spec) if request.live_version else ()
    return replace(summary, warnings=summary.warnings + differences)


def _collect_tensors(prepared: PreparedTraining, measured: PreparedTraining, result: FitResult) -> dict[str, Array]:
    """Return all tensors of the version file. `measured` has the rows of the evaluation answer."""
    dataset = prepared.problem.dataset
    parent = prepared.problem.parent
    initial_config = parent.initial_config if parent else result.config
    metadata = VersionMetadata(
        dataset.encoder.schema,
        dataset.target,
        initial_spec=version_file.spec_to_json(initial_config.to_spec()),
        requested_spec=version_file.spec_to_json(prepared.requested_spec),
        total_row_count=prepared.source.row_count + (parent.total_row_count if parent else 0),
    )
    evaluation = measured.problem.dataset
    report_data = ReportData.from_answer(
        dataset.target, evaluation.evaluation_data.y_true, evaluation.evaluation_indices, result.evaluation_answer
    )
    fitted_tensors = {**result.tensors, **result.calibration_tensors}
    return fitted_tensors | dataset.encoder.to_tensors() | metadata.to_tensors() | report_data.to_tensors()
