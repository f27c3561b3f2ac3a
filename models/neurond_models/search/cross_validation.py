"""Scores one trial's options by cross-validation.

Each member of an ensemble holds out one fold, so a single training scores every row. A single network is trained once
per fold.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import DeadlineExceededError, InvalidArgumentError, InvalidDataError, InvalidSpecError
from neurond_models.features.splits import MIN_ROWS_FOR_VALIDATION
from neurond_models.features.target import Target
from neurond_models.kinds.base import FitResult, TrainingProblem
from neurond_models.kinds.config import GradientConfig
from neurond_models.kinds.registry import get_kind
from neurond_models.metrics.supervised import compute_row_losses
from neurond_models.results import Answer
from neurond_models.search.scores import Metric, Score, compress_residuals
from neurond_models.specs import KINDS, SeriesSpec, Spec
from neurond_models.training.preparation import build_problem, read_source_data
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import compute_deadline

_MAX_RESIDUAL = 1e34  # a sum of these is still finite in float32
_BLOCK_COUNT = 20  # adjacent origins of a backtest have correlated errors, so they share a residual
_MAX_TRAININGS = 5
_SUFFICIENT_ROW_COUNT = 2500  # scoring more rows than this gains little


def resolve_default_spec(request: TrainingRequest, resources: TrainingResources) -> Spec:
    """Return the spec from which a search starts. Raises the errors about the data that training would raise."""
    if request.spec and not _is_tunable(type(request.spec)):
        tunable_kinds = ", ".join(kind for kind, spec_type in KINDS.items() if _is_tunable(spec_type))
        raise InvalidSpecError(f"the kind {request.spec.kind} cannot be tuned; these can: {tunable_kinds}")
    spec, source = read_source_data(request)
    problem: TrainingProblem[GradientConfig] = build_problem(request, spec, source, resources, math.inf)
    if not problem.dataset.has_validation_rows:
        alternative = "or validation_data"
        if request.validation_is_test_set:
            alternative = 'because with promote="if_better" validation_data is used only for the comparison'
        raise InvalidArgumentError(
            f"a search needs held-out rows: at least {MIN_ROWS_FOR_VALIDATION} rows and a `validation` above 0, "
            f"{alternative}"
        )
    return problem.config.to_spec()


def cross_validate(
    request: TrainingRequest, resources: TrainingResources, options: Mapping[str, Any] = frozendict()
) -> Score:
    """Return the out-of-fold score of the request's spec with `options` applied."""
    start_time = time.monotonic()
    deadline = compute_deadline(request)
    requested_spec, source = read_source_data(request)
    spec = replace(requested_spec, **options)
    problem = build_problem(request, spec, source, resources, deadline)
    if isinstance(spec, SeriesSpec):
        return _score_backtest(_fit_within_limit(request, spec, problem, resources), time.monotonic() - start_time)
    target = problem.definition.get_target()

    kind = get_kind(spec)
    fold_residuals = []
    total_weight = 0.0
    for fold_offset in range(_count_trainings(request, problem)):
        if fold_offset:
            try:
                problem = build_problem(request, spec, source, resources, deadline, fold_offset)
            except InvalidDataError:
                continue  # with few groups, this fold may be empty
        result = _fit_within_limit(request, spec, problem, resources)
        dataset = problem.dataset
        row_indices = dataset.evaluation_indices
        row_weights = dataset.evaluation_data.row_weights
        row_weights = np.ones(len(row_indices)) if row_weights is None else row_weights[row_indices]
        row_residuals = _compute_residuals(target, dataset.get_evaluation_labels(), result.evaluation_answer)
        fold_residuals.append((row_residuals * np.sqrt(row_weights)[:, None]).ravel())
        total_weight += float(row_weights.sum())

    residuals = np.nan_to_num(np.concatenate(fold_residuals), nan=_MAX_RESIDUAL).clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    mean_error = float(np.square(residuals, dtype=np.float64).sum()) / total_weight
    metric = _select_metric(target, result.evaluation_answer)
    return Score(
        metric=metric,
        value=math.sqrt(mean_error) if metric == "rmse" else mean_error,
        residual_bytes=compress_residuals(residuals),
        seconds=(time.monotonic() - start_time) / len(fold_residuals),
        multiply_add_count=kind.load_network(problem.definition, result.tensors).multiply_add_count,
    )


def _score_backtest(result: FitResult, seconds: float) -> Score:
    terms = result.evaluation_answer.values
    block_errors = np.bincount(np.arange(len(terms)) * _BLOCK_COUNT // len(terms), terms)
    return Score(
        metric="mase",
        value=float(terms.sum()),
        residual_bytes=compress_residuals(np.sqrt(block_errors)),
        seconds=seconds,
        multiply_add_count=result.parameter_count,
    )


def _is_tunable(spec_type: type[Spec]) -> bool:
    return spec_type.supervised or issubclass(spec_type, SeriesSpec)


def _fit_within_limit(
    request: TrainingRequest, spec: Spec, problem: TrainingProblem[Any], resources: TrainingResources
) -> FitResult:
    result = get_kind(spec).fit(problem, resources)
    if result.stop_reason == "max_seconds":
        raise DeadlineExceededError(f"the trial needs more than its limit of {request.max_seconds:.3g} s")
    return result


def _count_trainings(request: TrainingRequest, problem: TrainingProblem[GradientConfig]) -> int:
    """Return how many trainings hold out different rows. A time split and `validation_data` allow only 1."""
    held_out_fraction = problem.config.validation * len(problem.dataset.folds)
    if request.roles.time or not held_out_fraction:
        return 1
    disjoint_count = int(1.001 / held_out_fraction)
    sufficient_count = math.ceil(_SUFFICIENT_ROW_COUNT / len(problem.dataset.evaluation_indices))
    return max(1, min(disjoint_count, sufficient_count, _MAX_TRAININGS))


def _select_metric(target: Target, answer: Answer) -> Metric:
    if not target.classes:
        return "rmse"
    return "error_rate" if answer.probabilities is None else "brier"


def _compute_residuals(target: Target, y_true: Array, answer: Answer) -> Array:
    """Return a matrix whose squares sum to each row's error.

    A classifier's error is the Brier score, which is bounded, whereas a few confident errors would dominate log loss.
    """
    residuals: Array
    if not target.classes:
        residuals = (answer.values.reshape(y_true.shape) - y_true) / math.sqrt(target.output_count)
    elif answer.probabilities is None:
        residuals = np.sqrt(compute_row_losses(target, y_true, answer))[:, None]
    elif target.is_binary:
        residuals = answer.probabilities[:, 1:] - y_true[:, None]
    elif target.is_single_label:
        residuals = (answer.probabilities - (y_true[:, None] == np.arange(target.output_count))) / math.sqrt(2)
    else:
        residuals = (answer.probabilities - y_true) / math.sqrt(target.output_count)
    return residuals
