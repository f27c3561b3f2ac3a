"""The main process, from startup to shutdown. It supervises the jobs and, with 1 worker, also serves the calls."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop

from neurond_server import metrics
from neurond_server.app.backend_factory import open_backend, verify_write_access
from neurond_server.app.request_server import RequestServer, compute_call_grace_seconds, compute_job_grace_seconds
from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.app.services import Services
from neurond_server.app.worker_server import create_worker_server
from neurond_server.jobs.job_queue import JobQueue
from neurond_server.jobs.job_reader import JobReader
from neurond_server.jobs.maintenance import run_maintenance_loop
from neurond_server.jobs.trainer_pool import TrainerPool
from neurond_server.logs import log_event, start_logging
from neurond_server.rpc.handlers.jobs import JobHandlers
from neurond_server.settings import Settings, SettingsError, Tokens
from neurond_server.store.backend import Backend
from neurond_server.store.models import ModelStore
from neurond_server.system.child_process import ChildProcess
from neurond_server.uploads.upload_directory import UploadDirectory
lazy from neurond_server.app.worker_messages import WorkerConfig
lazy from neurond_server.app.worker_pool import WorkerPool

_SIGINT_EXIT_STATUS = 130


def run_server(
    settings: Settings, tokens: Tokens, resources: RuntimeResources, trainer_process: ChildProcess | None
) -> None:
    """Serve until a stop is requested. `trainer_process` is the first trainer, or None for a read-only replica."""
    start_logging(settings.log_level)
    if settings.metrics_port:
        _start_metrics_server(settings, resources)
    with contextlib.closing(open_backend(settings, resources)) as backend:
        verify_write_access(settings, backend)
        uvloop.new_event_loop().run_until_complete(_serve(settings, tokens, resources, backend, trainer_process))
    log_event("stopped")


async def _serve(
    settings: Settings,
    tokens: Tokens,
    resources: RuntimeResources,
    backend: Backend,
    trainer_process: ChildProcess | None,
) -> None:
    stop_requested = _install_stop_handlers(settings)
    uploads = UploadDirectory(Path(resources.spool_directory))
    reader = JobReader(backend)
    queue = None
    if trainer_process is not None:
        queue = JobQueue(settings, reader, ModelStore(backend), uploads, TrainerPool(settings, trainer_process))
    server = _create_request_server(settings, tokens, resources, backend, reader, queue)
    maintenance_task = asyncio.create_task(run_maintenance_loop(settings, uploads, queue))

    await _run_until_stopped(_start_serving(settings, resources.address, server, queue), stop_requested)

    log_event("stopping")
    shutdown_steps = [server.stop(compute_call_grace_seconds(settings))]
    if queue is not None:
        shutdown_steps.append(queue.stop(compute_job_grace_seconds(settings)))
    await asyncio.gather(*shutdown_steps)
    maintenance_task.cancel()


def _create_request_server(
    settings: Settings,
    tokens: Tokens,
    resources: RuntimeResources,
    backend: Backend,
    reader: JobReader,
    queue: JobQueue | None,
) -> RequestServer:
    def reserve_serving_cores() -> None:
        if queue is not None:
            queue.trainer_pool.reserve_serving_cores()

    job_handlers = JobHandlers(queue or reader, queue)
    if settings.workers > 1:
        return WorkerPool(WorkerConfig(settings, tokens, resources), job_handlers, reserve_serving_cores)
    services = Services(settings, tokens, resources, backend, job_handlers, reserve_serving_cores)
    return create_worker_server(settings, services, resources)


async def _start_serving(settings: Settings, address: str, server: RequestServer, queue: JobQueue | None) -> None:
    await server.listen(address)
    warmup_steps = [server.warm_up()]
    if queue is not None:
        warmup_steps.append(queue.trainer_pool.wait_for_warmup())
    await asyncio.gather(*warmup_steps)
    await server.report_ready()
    log_event("serving", address=address, http_port=settings.http_port, store=settings.store, workers=settings.workers)
    with contextlib.suppress(BrokenPipeError):
        print(address, flush=True)


async def _run_until_stopped(startup: Coroutine[Any, Any, None], stop_requested: asyncio.Event) -> None:
    """Run `startup` and wait for `stop_requested`, which cancels an unfinished startup. Raise a startup error."""
    startup_task = asyncio.create_task(startup)
    stop_task = asyncio.create_task(stop_requested.wait())
    await asyncio.wait([startup_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
    if startup_task.done():
        startup_task.result()
    else:
        startup_task.cancel()
    await stop_task


def _install_stop_handlers(settings: Settings) -> asyncio.Event:
    """Return an event that SIGTERM and SIGINT set, as does the end of standard input for a private server."""
    loop = asyncio.get_running_loop()
    stop_requested = asyncio.Event()

    def handle_sigint() -> None:
        stop_requested.set()
        loop.add_signal_handler(signal.SIGINT, os._exit, _SIGINT_EXIT_STATUS)  # A second Ctrl-C does not wait for jobs.

    def handle_stdin_closed() -> None:
        loop.call_soon_threadsafe(stop_requested.set)

    loop.add_signal_handler(signal.SIGTERM, stop_requested.set)
    loop.add_signal_handler(signal.SIGINT, handle_sigint)
    if settings.private:
        threading.Thread(target=_wait_for_stdin_eof, args=[handle_stdin_closed], daemon=True).start()
    return stop_requested


def _wait_for_stdin_eof(on_eof: Callable[[], None]) -> None:
    while os.read(0, 4096):
        pass
    on_eof()


def _start_metrics_server(settings: Settings, resources: RuntimeResources) -> None:
    metrics.start_recording(resources.metrics_directory)
    try:
        metrics.start_http_server(settings.metrics_host, settings.metrics_port)
    except OSError as error:
        address = f"{settings.metrics_host}:{settings.metrics_port}"
        raise SettingsError(f"cannot serve metrics on {address}: {error.strerror}") from None
