"""Runs the trials of a search on a Dask cluster. Each search has its own connection; closing it frees the dataset."""

import asyncio
import contextlib
import functools
import importlib.metadata
import itertools
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import distributed

from neurond.protocol.data_codec import estimate_encoded_bytes
from neurond_models import errors
from neurond_models.engine.resources import TrainingResources
from neurond_models.results import Progress
from neurond_models.search.scores import Score
from neurond_models.training.request import TrainingRequest
from neurond_server.jobs.search.trial_executor import TrialExecutor
from neurond_server.trainer import tasks
from neurond_server.trainer.messages import SpecOverrides, TaskFailure, TrainCommand, TrialResult
from neurond_server.uploads.upload_directory import DATA_FIELDS

_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_RESPONSE_TIMEOUT_SECONDS = 30  # a new worker must first import neurond
_MAX_DATASET_BYTES = 2**30  # the dataset is sent as 1 message, of which the scheduler holds several copies


class _DatasetPlugin(distributed.WorkerPlugin):
    """Carries the request and its dataset. Dask sends a plugin once to every worker, including those that join later.

    Scattered data is unsuitable: Dask drops its replicas between trials, and it is lost with the last worker.
    """

    def __init__(self, request: TrainingRequest, memory_bytes: int) -> None:
        self.request = request
        self.memory_bytes = memory_bytes


class _CleanupPlugin(distributed.SchedulerPlugin):
    """Removes the `_DatasetPlugin` of the same name when the search disconnects, even if its server was killed."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self._client_id = client_id

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        if client == self._client_id:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


@contextlib.asynccontextmanager
async def connect_to_cluster(scheduler_address: str, task: TrainCommand) -> AsyncIterator[TrialExecutor]:
    """Send the dataset of `task` to the cluster, and yield an executor that runs trials on it."""
    request = await asyncio.to_thread(tasks.decode_request, task)
    _check_dataset_size(request)
    plugin_name = f"neurond-{secrets.token_hex(8)}"
    submission_indices = itertools.count()
    client = distributed.Client(
        scheduler_address, timeout=_CONNECT_TIMEOUT_SECONDS, asynchronous=True, set_as_default=False
    )

    async def run_trial(overrides: SpecOverrides) -> Score:
        index = next(submission_indices)
        with _convert_dask_errors(scheduler_address):
            future = client.submit(_run_trial, plugin_name, overrides, key=f"{plugin_name}-{index}", priority=-index)
            try:
                reply: TrialResult | TaskFailure = await future
            finally:
                future.release()
        if isinstance(reply, TaskFailure):
            raise reply.to_error()
        return reply.score

    try:
        with _convert_dask_errors(scheduler_address):
            # Dask's own timeout does not cover a port that accepts the connection and never responds.
            await asyncio.wait_for(client, _CONNECT_TIMEOUT_SECONDS)
            await _check_installed_releases(client, scheduler_address)
            await client.register_plugin(_CleanupPlugin(plugin_name, client.id), plugin_name)
            await client.register_plugin(_DatasetPlugin(request, task.memory_bytes), plugin_name)
        yield run_trial
    finally:
        await asyncio.shield(client.close())  # unshielded, `close` would suppress a cancellation


def _check_dataset_size(request: TrainingRequest) -> None:
    datasets = (getattr(request, field_name) for field_name in DATA_FIELDS)
    dataset_bytes = sum(estimate_encoded_bytes(dataset) for dataset in datasets if dataset is not None)
    if dataset_bytes > _MAX_DATASET_BYTES:
        raise errors.TooLargeError(
            f"the dataset is {dataset_bytes >> 20:,} MiB, "
            f"but the limit for a search on a Dask cluster is {_MAX_DATASET_BYTES >> 20:,} MiB"
        )


async def _check_installed_releases(client: Any, scheduler_address: str) -> None:
    """Raise an error unless the cluster has a worker, and every node has this server's release of neurond."""
    try:
        await client.wait_for_workers(1, _CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise errors.UnavailableError(f"the Dask scheduler at {scheduler_address} has no workers") from None
    try:
        worker_releases = await asyncio.wait_for(
            client.run(_get_installed_release, on_error="return"), _WORKER_RESPONSE_TIMEOUT_SECONDS
        )
    except TimeoutError:
        raise errors.UnavailableError(
            f"a worker of the Dask cluster at {scheduler_address} did not respond "
            f"within {_WORKER_RESPONSE_TIMEOUT_SECONDS} s"
        ) from None
    node_releases = {
        f"worker {worker_address}": release
        for worker_address, release in worker_releases.items()
        if not isinstance(release, OSError)  # ignore a worker that has disconnected
    }
    try:
        node_releases["scheduler"] = await client.run_on_scheduler(_get_installed_release)
    except ImportError as error:
        node_releases["scheduler"] = error
    expected_release = _get_installed_release()
    for node_name, release in node_releases.items():
        if release != expected_release:
            mismatch = f"cannot import it ({release})" if isinstance(release, Exception) else f"has {release}"
            raise errors.FailedPreconditionError(
                f"the Dask cluster needs neurond {expected_release} on every node, but its {node_name} {mismatch}"
            )


@contextlib.contextmanager
def _convert_dask_errors(scheduler_address: str) -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise errors.TrainerDiedError("every Dask worker that ran the trial died, possibly out of memory") from None
    except errors.NeurondError:
        raise
    except OSError, distributed.client.FutureCancelledError, distributed.client.ClosedClientError:
        raise errors.UnavailableError(f"the Dask scheduler at {scheduler_address} cannot be reached") from None


@functools.cache
def _get_installed_release() -> str:
    return importlib.metadata.version("neurond")


def _run_trial(plugin_name: str, overrides: SpecOverrides) -> TrialResult | TaskFailure:
    """Run one trial on a Dask worker."""
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    is_cancelled = build_cancellation_check()

    def check_cancelled(progress: Progress) -> None:
        if is_cancelled():
            raise errors.CancelledError("the trial was cancelled")

    resources = TrainingResources(memory_bytes=plugin.memory_bytes, report_progress=check_cancelled)
    return tasks.capture_failure(lambda: tasks.run_trial(plugin.request, overrides, resources))


def build_cancellation_check() -> Callable[[], bool]:
    """Return a function that tells, in any thread, whether the Dask task that made this call has been cancelled.

    Dask cannot stop a thread, so it only changes the task's state. It has no stable API for reading that state.
    """
    worker = distributed.get_worker()
    task_state = worker.state.tasks[worker.get_current_task()]
    return lambda: task_state.state == "cancelled"
