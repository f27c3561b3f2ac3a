"""The main process's handles to several worker processes. They share one port, and the kernel balances connections."""

import asyncio
import logging
import signal
from collections.abc import Callable

from neurond_server import metrics
from neurond_server.app.job_forwarding import create_supervisor_server
from neurond_server.app.worker_messages import HighRequestRate, Listen, StartupFailed, WorkerConfig, WorkerMessage
from neurond_server.logs import log_event
from neurond_server.rpc.handlers.jobs import JobService
from neurond_server.settings import SettingsError
from neurond_server.system.child_process import ChildProcess

_RESTART_DELAY_SECONDS = 0.2
# The time that a worker gets to exit after its grace period, before it is killed.
_EXIT_TIMEOUT_SECONDS = 0.2


class WorkerPool:
    """The `RequestServer` for `--workers` above 1. A worker listens only after warm-up, so it never delays a call."""

    def __init__(self, config: WorkerConfig, job_service: JobService, on_high_request_rate: Callable[[], None]) -> None:
        self._config = config
        self._on_high_request_rate = on_high_request_rate
        self._supervisor_server = create_supervisor_server(config.settings, config.resources, job_service)
        self._workers: set[ChildProcess] = set()
        self._monitor_tasks: list[asyncio.Task[None]] = []
        self._address = ""

    async def listen(self, address: str) -> None:
        self._address = address
        self._supervisor_server.add_insecure_port(self._config.resources.supervisor_address)
        await self._supervisor_server.start()

    async def warm_up(self) -> None:
        workers = [self._spawn_worker() for _ in range(self._config.settings.workers)]
        await asyncio.gather(*(self._configure_worker(worker) for worker in workers))

    async def report_ready(self) -> None:
        await asyncio.gather(*(self._send_command(worker, Listen(self._address)) for worker in self._workers))
        self._monitor_tasks = [asyncio.create_task(self._restart_on_exit(worker)) for worker in self._workers]

    async def stop(self, grace_seconds: float) -> None:
        for task in self._monitor_tasks:
            task.cancel()
        for worker in self._workers:
            worker.send_signal(signal.SIGTERM)
        exit_tasks = [asyncio.create_task(worker.wait_for_exit()) for worker in self._workers]
        if exit_tasks:
            await asyncio.wait(exit_tasks, timeout=grace_seconds + _EXIT_TIMEOUT_SECONDS)
        for worker in self._workers:
            worker.kill()
        await self._supervisor_server.stop(None)

    def _spawn_worker(self) -> ChildProcess:
        worker = ChildProcess("neurond_server.app.worker_process")
        self._workers.add(worker)
        return worker

    async def _configure_worker(self, worker: ChildProcess) -> None:
        await worker.connect()
        await self._send_command(worker, self._config)

    async def _send_command(self, worker: ChildProcess, command: WorkerConfig | Listen) -> None:
        """Send `command`, and wait for the reply. Raise `SettingsError` if the worker fails or exits."""
        worker.send(command)
        reply = await self._receive_reply(worker)
        if reply is None:
            raise SettingsError(f"a worker process {await worker.wait_for_exit()} during startup")
        if isinstance(reply, StartupFailed):
            raise SettingsError(reply.error_message)

    async def _receive_reply(self, worker: ChildProcess) -> WorkerMessage | None:
        """Handle `HighRequestRate` messages, and return the next other message, or None once the worker has exited."""
        while True:
            message: WorkerMessage | None = await worker.receive(WorkerMessage)
            if not isinstance(message, HighRequestRate):
                return message
            self._on_high_request_rate()

    async def _restart_on_exit(self, worker: ChildProcess) -> None:
        """Replace the worker each time it exits, until cancelled."""
        while True:
            while await self._receive_reply(worker) is not None:
                pass
            log_event("worker died", logging.WARNING, worker=worker.pid, ending=await worker.wait_for_exit())
            self._workers.remove(worker)
            metrics.remove_process_gauges(worker.pid)
            await asyncio.sleep(_RESTART_DELAY_SECONDS)
            worker = self._spawn_worker()
            try:
                await self._configure_worker(worker)
                await self._send_command(worker, Listen(self._address))
            except SettingsError as error:
                log_event("worker did not start", logging.ERROR, cause=str(error))
                worker.kill()
