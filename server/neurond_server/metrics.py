"""Prometheus metrics. Each process writes its values to a shared directory, and the supervisor serves their sum."""

import functools
import os
from pathlib import Path
from typing import Any

lazy import prometheus_client
lazy from prometheus_client import Counter, Gauge, Histogram, multiprocess

_CALL_BUCKET_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60)
_JOB_BUCKET_SECONDS = (0.01, 0.1, 1, 10, 60, 600, 3600)
_PREDICTION_COUNTER_DESCRIPTIONS = frozendict(
    rows="Rows predicted.",
    cells="Feature values in the predicted rows.",
    missing="Missing feature values in the predicted rows.",
    unseen="Categorical values in the predicted rows that did not occur in training.",
)


class MetricsRecorder:
    """The default recorder, which discards everything at negligible cost."""

    is_enabled = False

    def record_call(self, method: str, code: str, seconds: float) -> None:
        """Record a completed RPC, with the name of its status code and its duration."""

    def record_job(self, state: str, seconds: float) -> None:
        """Record a completed job, with its final state and its duration."""

    def set_job_counts(self, queued_count: int, running_count: int) -> None:
        """Set the numbers of jobs in progress."""

    def record_version_load(self, cache_bytes: int, version_count: int) -> None:
        """Record that a version was loaded, with the resulting size of this worker's cache."""

    def record_batch(self, model_name: str, seconds: float, **counts: int) -> None:
        """Record a prediction batch. The keys of `counts` are `rows`, `cells`, `missing` and `unseen`."""


class _PrometheusRecorder(MetricsRecorder):
    is_enabled = True

    def __init__(self) -> None:
        self._calls = Counter("neurond_calls", "Completed RPCs.", ["method", "code"])
        self._call_seconds = Histogram(
            "neurond_call_seconds", "RPC duration in seconds.", ["method"], buckets=_CALL_BUCKET_SECONDS
        )
        self._ended_jobs = Counter("neurond_jobs_ended", "Completed jobs, by final state.", ["state"])
        self._job_seconds = Histogram(
            "neurond_job_seconds", "Job duration in seconds, including time in the queue.", buckets=_JOB_BUCKET_SECONDS
        )
        self._active_jobs = Gauge("neurond_jobs", "Queued and running jobs.", ["state"], multiprocess_mode="livesum")
        self._cache_loads = Counter("neurond_cache_loads", "Versions loaded from the store.")
        self._cache_bytes = Gauge(
            "neurond_cache_bytes", "Size of the cached versions in bytes.", multiprocess_mode="livesum"
        )
        self._cached_versions = Gauge("neurond_cache_versions", "Cached versions.", multiprocess_mode="livesum")
        self._batch_seconds = Histogram(
            "neurond_batch_seconds", "Prediction batch duration in seconds.", ["model"], buckets=_CALL_BUCKET_SECONDS
        )
        self._prediction_counters = {
            name: Counter(f"neurond_{name}", description, ["model"])
            for name, description in _PREDICTION_COUNTER_DESCRIPTIONS.items()
        }

    def record_call(self, method: str, code: str, seconds: float) -> None:
        _get_child(self._calls, method, code).inc()
        _get_child(self._call_seconds, method).observe(seconds)

    def record_job(self, state: str, seconds: float) -> None:
        self._ended_jobs.labels(state).inc()
        self._job_seconds.observe(seconds)

    def set_job_counts(self, queued_count: int, running_count: int) -> None:
        self._active_jobs.labels("queued").set(queued_count)
        self._active_jobs.labels("running").set(running_count)

    def record_version_load(self, cache_bytes: int, version_count: int) -> None:
        self._cache_loads.inc()
        self._cache_bytes.set(cache_bytes)
        self._cached_versions.set(version_count)

    def record_batch(self, model_name: str, seconds: float, **counts: int) -> None:
        _get_child(self._batch_seconds, model_name).observe(seconds)
        for name, count in counts.items():
            _get_child(self._prediction_counters[name], model_name).inc(count)


@functools.cache
def _get_child(metric: Any, *label_values: str) -> Any:
    """Return the time series with these labels. `labels` costs more than an update does."""
    return metric.labels(*label_values)


recorder = MetricsRecorder()


def start_recording(directory: Path) -> None:
    """Start recording this process's metrics in `directory`, which all processes of the server share."""
    global recorder
    directory.mkdir(exist_ok=True)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(directory)  # prometheus_client reads this when it is imported
    recorder = _PrometheusRecorder()


def start_http_server(host: str, port: int) -> None:
    """Serve the sum of all processes' metrics over HTTP, in a background thread."""
    registry = prometheus_client.CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    prometheus_client.start_http_server(port, host, registry)


def remove_process_gauges(pid: int) -> None:
    """Remove the gauges of a dead process from the sums. Its counters and histograms remain."""
    if recorder.is_enabled:
        multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
