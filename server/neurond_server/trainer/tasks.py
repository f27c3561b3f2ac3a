"""The computation of a job. It runs in a trainer or, for the trials of a search, on a Dask worker."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from neurond.protocol.data_codec import decode_array
from neurond.protocol.message_converter import decode_label, decode_spec, from_message, to_message
from neurond.v1 import job_pb2, model_pb2, service_pb2
from neurond_models.column_roles import ColumnRoles
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidArgumentError, InvalidDataError, TooLargeError
from neurond_models.results import Summary
from neurond_models.specs import SeriesSpec
from neurond_models.training.live_version import LiveVersion
from neurond_models.training.request import TrainingRequest
from neurond_models.version_file import spec_to_json
from neurond_models.versions.version import Version
from neurond_server.logs import convert_exception
from neurond_server.store.models import prefix_version_errors
from neurond_server.trainer.limit_monitor import LimitMonitor
from neurond_server.trainer.messages import (
    PlanResult,
    SpecOverrides,
    TaskFailure,
    TrainCommand,
    TrainResult,
    TrialResult,
)
from neurond_server.uploads.upload_directory import DATA_FIELDS, UploadDirectory
lazy from neurond_models.kinds.series.network import BacktestSettings
lazy from neurond_models.search import cross_validation
lazy from neurond_models.training import pipeline


class _ValidationScore(NamedTuple):
    metric: str
    value: float


def train_version(task: TrainCommand, resources: TrainingResources, monitor: LimitMonitor) -> TrainResult:
    """Return the trained version and, if `task` includes the live version, their comparison on `validation_data`."""
    start_time = time.monotonic()
    # The final training of a search has only a share of the time, and its trials have shown that preparation fits.
    request = decode_request(task, monitor if task.overrides is None else None)
    search = None
    if (overrides := task.overrides) is not None:
        request = replace(request, max_seconds=overrides.max_seconds)
        search = pipeline.SearchOutcome(
            overrides.options, overrides.member_options, overrides.notes, overrides.warnings
        )
    # Scored first, so that an impossible comparison fails before any training.
    live_score = _score_live_version(task, request)
    if request.max_seconds is not None:
        request = replace(request, max_seconds=request.max_seconds - (time.monotonic() - start_time))
    version = pipeline.train(request, resources, search, on_prepared=monitor.finish_preparation)
    comparison = None
    if live_score is not None:
        settings = _select_backtest_settings(task, version)
        if settings:
            live_score = _score_live_version(task, request, settings) or live_score
        score = _score_version(version, request, settings)
        if score.metric != live_score.metric:
            raise InvalidArgumentError(
                f"the live version, {task.live_version_reference}, is scored by {live_score.metric}, "
                f"but the new version is scored by {score.metric}"
            )
        message = job_pb2.Comparison(metric=score.metric, candidate=score.value, live=live_score.value)
        comparison = message.SerializeToString()
    summary = to_message(version.summary, model_pb2.Summary).SerializeToString()
    return TrainResult(version.to_bytes(), summary, comparison, version.replay_file, version.may_have_forgotten)


def plan_search(task: TrainCommand, resources: TrainingResources, monitor: LimitMonitor) -> PlanResult:
    """Validate the request of a search before any trial runs, and return the default spec."""
    request = decode_request(task, monitor)
    _score_live_version(task, request)
    return PlanResult(spec_to_json(cross_validation.resolve_default_spec(request, resources)))


def run_trial(request: TrainingRequest, overrides: SpecOverrides, resources: TrainingResources) -> TrialResult:
    request = replace(request, max_seconds=overrides.max_seconds)
    return TrialResult(cross_validation.cross_validate(request, resources, overrides.options))


def capture_failure[Result](function: Callable[[], Result]) -> Result | TaskFailure:
    """Return the result of `function`, or the exception that it raises as a `TaskFailure`."""
    try:
        return function()
    except MemoryError:
        return TaskFailure.from_error(TooLargeError("the job needs more memory than the server has"))
    except Exception as error:
        return TaskFailure.from_error(convert_exception(error))


def decode_request(task: TrainCommand, monitor: LimitMonitor | None = None) -> TrainingRequest:
    """Return the request in `task`, with its uploads memory-mapped and its parent version loaded."""
    message = service_pb2.TrainRequest.FromString(Path(task.request_path).read_bytes())
    max_seconds = message.max_seconds if message.HasField("max_seconds") else None
    if monitor is not None:
        monitor.limit_preparation(max_seconds)
    uploads = UploadDirectory(Path(task.upload_directory))
    datasets = {
        field_name: uploads.read_data(getattr(message, field_name), field_name)
        for field_name in DATA_FIELDS
        if message.HasField(field_name)
    }
    with prefix_version_errors(task.parent_reference):
        parent = None if task.parent_file is None else Version.from_bytes(task.parent_file)
    return TrainingRequest(
        data=datasets["data"],
        labels=datasets.get("labels"),
        validation_data=datasets.get("validation_data"),
        validation_labels=datasets.get("validation_labels"),
        roles=ColumnRoles(
            target=tuple(message.target),
            ignore=tuple(message.ignore),
            types=dict(message.types),
            weight=message.weight,
            time=message.time,
            group=(message.group,) if message.group else tuple(message.group_columns),
        ),
        classes=tuple(map(decode_label, message.classes)),
        spec=decode_spec(message.spec),
        weights={name: decode_array(array, f"weights[{name!r}]") for name, array in message.weights.items()},
        max_seconds=max_seconds,
        parent=parent,
        parent_reference=task.parent_reference,
        parent_replay_file=task.parent_replay_file,
        replay=message.replay or not message.HasField("replay"),
        live_version=_decode_live_version(task),
        validation_is_test_set=message.promote == service_pb2.PROMOTE_IF_BETTER,
    )


def _decode_live_version(task: TrainCommand) -> LiveVersion | None:
    if task.live_version_summary is None:
        return None
    summary = from_message(model_pb2.Summary.FromString(task.live_version_summary), Summary)
    return LiveVersion(task.live_version_reference, summary)


def _select_backtest_settings(task: TrainCommand, version: Version) -> BacktestSettings | None:
    """Return the settings with which `version` and the live version forecast the same values, if both forecast."""
    assert task.live_version_file is not None
    live_version = Version.from_bytes(task.live_version_file)
    if not (isinstance(version.summary.spec, SeriesSpec) and isinstance(live_version.summary.spec, SeriesSpec)):
        return None
    settings = version.get_series_network().backtest_settings
    return replace(settings, horizon=min(settings.horizon, live_version.get_series_network().max_horizon))


def _score_live_version(
    task: TrainCommand, request: TrainingRequest, settings: BacktestSettings | None = None
) -> _ValidationScore | None:
    if task.live_version_file is None:
        return None
    try:
        with prefix_version_errors(task.live_version_reference):
            return _score_version(Version.from_bytes(task.live_version_file), request, settings)
    except InvalidArgumentError as error:
        prefix = f"the live version, {task.live_version_reference}, cannot be scored on validation_data: "
        if isinstance(error, InvalidDataError):
            raise error.add_prefix(prefix) from None
        raise type(error)(f"{prefix}{error}") from None


def _score_version(version: Version, request: TrainingRequest, settings: BacktestSettings | None) -> _ValidationScore:
    assert request.validation_data is not None
    if isinstance(version.summary.spec, SeriesSpec):
        network = version.get_series_network()
        metrics = network.evaluate_with_settings(
            request.validation_data, version.summary.columns, settings or network.backtest_settings, request.data
        ).metrics
    else:
        metrics = version.evaluate(request.validation_data, request.validation_labels).metrics
    for metric in ("log_loss", "mase", "rmse"):
        if metric in metrics:
            return _ValidationScore(metric, metrics[metric])
    raise InvalidArgumentError(
        f"promote='if_better' requires the metric log_loss or rmse, but the version has only {sorted(metrics)}"
    )
