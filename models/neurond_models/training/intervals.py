"""Selects the rows on which the prediction intervals of a regression are calibrated."""

from dataclasses import replace

import numpy as np

from neurond_models import version_file
from neurond_models.data import count_rows
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.resources import TrainingResources
from neurond_models.features.splits import sample_rows
from neurond_models.kinds.base import FitResult
from neurond_models.kinds.intervals.fitting import CalibrationRows, fit_interval_model, rescale_interval_model
from neurond_models.kinds.intervals.model import IntervalModel, get_hidden_width
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.kinds.registry import get_kind
from neurond_models.limits import MIN_CALIBRATION_ROWS
from neurond_models.training.replay import select_representative_rows
from neurond_models.training.source_data import PreparedTraining
from neurond_models.versions.version import Version

_MAX_ROWS = 2**14
# With many targets or hidden units the row count is reduced, but not below `_MIN_ROW_LIMIT`.
_MAX_TARGET_VALUES = 2**16
_MAX_ACTIVATIONS = 2**22
_MIN_ROW_LIMIT = 2**11
# An update with fewer held-out rows rescales its parent's intervals, unless the parent had even fewer rows.
_MIN_UPDATE_ROWS = 300


def add_intervals(
    prepared: PreparedTraining,
    result: FitResult,
    parent: Version | None,
    resources: TrainingResources,
    first_training: tuple[PreparedTraining, FitResult] | None = None,
) -> FitResult:
    """Return `result` with the tensors of an interval model, if it is a regression with enough held-out rows.

    If `result` is a refit on all rows, `first_training` is the one that held out the latest rows.
    """
    problem = prepared.problem
    target = problem.dataset.target
    kind = get_kind(prepared.requested_spec)
    is_regression = target is not None and not target.classes
    if not (is_regression and isinstance(kind, LayeredKind) and type(problem.dataset) is EncodedDataset):
        return result
    ensemble = kind.load_ensemble(problem.definition, result.tensors)
    thread_count = resources.thread_count
    rows = _select_rows(*select_representative_rows(prepared, result), ensemble)
    held_out_count = len(rows.row_indices) if rows.is_held_out.any() else 0

    model = None
    if parent and problem.parent and held_out_count < min(_MIN_UPDATE_ROWS, problem.parent.total_row_count):
        model = IntervalModel.from_tensors(version_file.read_tensors(parent.to_bytes()), ensemble)
        if model:
            model = rescale_interval_model(model, rows, ensemble, thread_count)
    if not model and held_out_count >= MIN_CALIBRATION_ROWS:
        model = fit_interval_model(rows, ensemble, thread_count)

    if first_training:
        # The first training's errors on the latest rows show how much harder the future is to predict.
        latest_rows = _select_rows(*first_training, ensemble, count_rows(prepared.source.rows))
        latest_rows = replace(latest_rows, features=rows.features)  # the same rows, with the published encoder
        if model and len(latest_rows.row_indices):
            model = rescale_interval_model(model, latest_rows, ensemble, thread_count)
        elif len(latest_rows.row_indices) >= MIN_CALIBRATION_ROWS:
            model = fit_interval_model(latest_rows, None, thread_count)
    return replace(result, tensors={**result.tensors, **model.to_tensors()}) if model else result


def _select_rows(
    prepared: PreparedTraining, result: FitResult, ensemble: Ensemble, stop_index: int | None = None
) -> CalibrationRows:
    """Return a sample of the evaluation rows that are before `stop_index`, with their predictions in `result`."""
    dataset = prepared.problem.dataset
    target_count = ensemble.head.output_count
    hidden_width = max(1, *map(get_hidden_width, ensemble.members))
    max_count = max(
        _MIN_ROW_LIMIT, min(_MAX_ROWS, _MAX_TARGET_VALUES // target_count, _MAX_ACTIVATIONS // hidden_width)
    )
    indices = dataset.evaluation_indices
    row_count = len(indices) if stop_index is None else indices.searchsorted(stop_index)
    positions = np.sort(sample_rows(np.arange(row_count), max_count))
    row_indices = indices[positions]
    return CalibrationRows(
        features=dataset.evaluation_data.features,
        row_indices=row_indices,
        y_true=dataset.evaluation_data.get_y_true()[row_indices],
        predictions=result.evaluation_answer.values.reshape(-1, target_count)[positions],
        is_held_out=np.array([np.isin(row_indices, fold.validation_indices) for fold in dataset.folds]),
    )
