"""Trains a second time if the latest rows were held out, because they matter most to future predictions.

The first training gives the metrics. The second, on all rows, gives the published encoder and weights.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurond_models.engine.resources import TrainingResources
from neurond_models.features.splits import merge_indices
from neurond_models.kinds.base import FitResult
from neurond_models.kinds.config import GradientConfig
from neurond_models.kinds.series.kind import SeriesDataset
from neurond_models.results import Progress
from neurond_models.training.intervals import add_intervals
from neurond_models.training.preparation import build_problem
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import PreparedTraining
from neurond_models.training.trends import fit_with_trends
from neurond_models.training.update_preparation import prepare_update

# The first training's share of `max_seconds`. The second has more rows, and must also encode them.
_FIRST_TIME_FRACTION = 0.45
# If the latest rows differ from the earlier ones, early stopping selects too few epochs to learn them.
_MIN_EPOCH_FRACTION = 0.25
_REFIT_NOTE = "after the metrics were measured, the model was retrained on all rows"
_TIMEOUT_WARNING = "max_seconds ended training before the model was retrained on the latest rows; increase it"


@dataclass(frozen=True, kw_only=True)
class Fit:
    """`result` has the tensors of `published`, and the evaluation answer of `measured`."""

    measured: PreparedTraining
    published: PreparedTraining
    result: FitResult


def fit_on_all_rows(
    request: TrainingRequest, prepared: PreparedTraining, resources: TrainingResources, options: Mapping[str, Any]
) -> Fit:
    """Fit `prepared` and any intervals, and refit it if necessary. `options` are those that a search selected."""
    if not _holds_out_latest_rows(prepared):
        result = add_intervals(prepared, fit_with_trends(prepared, resources), request.parent, resources)
        return Fit(measured=prepared, published=prepared, result=result)

    deadline = prepared.problem.deadline
    now = time.monotonic()
    first = _replace_deadline(prepared, now + _FIRST_TIME_FRACTION * (deadline - now))
    result = fit_with_trends(first, _scale_progress(resources, deadline, is_first=True))
    if time.monotonic() < deadline:
        published = _replace_deadline(_prepare_refit(request, prepared, result, resources, options), deadline)
        refit = fit_with_trends(published, _scale_progress(resources, deadline, is_first=False))
        if refit.stop_reason != "max_seconds" or 2 * _count_epochs(refit) >= _count_epochs(result):
            refit = add_intervals(published, refit, request.parent, resources, first_training=(prepared, result))
            return Fit(measured=prepared, published=published, result=_merge_results(result, refit))
    result = add_intervals(prepared, result, request.parent, resources)
    prepared = replace(prepared, warnings=(*prepared.warnings, _TIMEOUT_WARNING))
    return Fit(measured=prepared, published=prepared, result=replace(result, stop_reason="max_seconds"))


def _holds_out_latest_rows(prepared: PreparedTraining) -> bool:
    labeled = prepared.source.labeled
    dataset = prepared.problem.dataset
    if isinstance(dataset, SeriesDataset):
        return dataset.has_validation_rows and not dataset.has_validation_data
    if labeled.times is None:
        return False
    train_indices = merge_indices([fold.train_indices for fold in dataset.folds])
    return not np.isin(labeled.row_indices, train_indices).all()


def _prepare_refit(
    request: TrainingRequest,
    prepared: PreparedTraining,
    result: FitResult,
    resources: TrainingResources,
    options: Mapping[str, Any],
) -> PreparedTraining:
    config: GradientConfig = prepared.problem.config
    # Options that the first training selected on the latest rows, such as a threshold, are not selected again.
    overrides = {name: value for name, value in vars(result.config).items() if value != config.get_option(name)}
    # The members of an ensemble hold out different random rows, so together they train on all, but not of series.
    if config.member_count == 1 or isinstance(prepared.problem.dataset, SeriesDataset):
        overrides["validation"] = 0
        if result.stop_reason == "early_stopping":
            overrides["epochs"] = max(_find_best_epoch(result), math.ceil(_MIN_EPOCH_FRACTION * config.epochs))

    if request.parent:
        spec = replace(request.spec or type(prepared.requested_spec)(), **overrides)
        return prepare_update(replace(request, spec=spec), request.parent, resources, split_by_time=False)
    spec = replace(prepared.requested_spec, **{**options, **overrides})
    source = prepared.source.remove_time_order()
    problem = build_problem(request, spec, source, resources, math.inf)
    return replace(prepared, source=source, problem=replace(problem, member_configs=prepared.problem.member_configs))


def _merge_results(first: FitResult, refit: FitResult) -> FitResult:
    assert isinstance(first.config, GradientConfig)
    assert isinstance(refit.config, GradientConfig)
    return replace(
        first,
        # Updates inherit these 2 options.
        config=replace(refit.config, validation=first.config.validation, epochs=first.config.epochs),
        tensors=refit.tensors,
        parameter_count=refit.parameter_count,
        stop_reason="max_seconds" if refit.stop_reason == "max_seconds" else first.stop_reason,
        notes=(_REFIT_NOTE, *refit.notes),
    )


def _find_best_epoch(result: FitResult) -> int:
    losses = {epoch.epoch: epoch.validation_loss for epoch in result.history if epoch.validation_loss is not None}
    return min(losses, key=losses.__getitem__)


def _count_epochs(result: FitResult) -> int:
    return result.history[-1].epoch if result.history else 0


def _replace_deadline(prepared: PreparedTraining, deadline: float) -> PreparedTraining:
    return replace(prepared, problem=replace(prepared.problem, deadline=deadline))


def _scale_progress(resources: TrainingResources, deadline: float, *, is_first: bool) -> TrainingResources:
    """Return `resources` with a callback that reports one training as half of the run."""
    start_time = time.monotonic()

    def report_progress(progress: Progress) -> None:
        seconds_left = progress.seconds_left
        if is_first and seconds_left is not None:
            now = time.monotonic()
            refit_seconds = now - start_time + seconds_left
            seconds_left = max(0, min(seconds_left + refit_seconds, deadline - now))
        done = progress.done / 2 if is_first else (1 + progress.done) / 2
        resources.report_progress(replace(progress, done=done, seconds_left=seconds_left))

    return replace(resources, report_progress=report_progress)
