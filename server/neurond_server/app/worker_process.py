"""The entry point of a worker process, which serves calls and forwards the job methods to the supervisor."""

import asyncio
import os
import signal
import threading

import uvloop

from neurond_server import metrics
from neurond_server.app.backend_factory import open_backend
from neurond_server.app.job_forwarding import JobForwarder
from neurond_server.app.request_server import compute_call_grace_seconds
from neurond_server.app.services import Services
from neurond_server.app.worker_messages import HighRequestRate, Listen, Listening, StartupFailed, WarmedUp, WorkerConfig
from neurond_server.app.worker_server import create_worker_server
from neurond_server.logs import start_logging
from neurond_server.settings import SettingsError
from neurond_server.system.child_process import ParentConnection


async def _run_worker(parent: ParentConnection, config: WorkerConfig) -> None:
    settings = config.settings
    backend = open_backend(settings, config.resources)
    services = Services(
        settings,
        config.tokens,
        config.resources,
        backend,
        JobForwarder(settings, config.resources),
        on_high_request_rate=lambda: parent.send(HighRequestRate()),
    )
    server = create_worker_server(settings, services, config.resources)
    await server.warm_up()
    parent.send(WarmedUp())

    command: Listen = parent.receive(Listen)
    await server.listen(command.address)
    await server.report_ready()
    stop_requested = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_requested.set)
    # No further message comes. `receive` terminates this process when the parent exits.
    threading.Thread(target=parent.receive, args=[Listen], daemon=True).start()
    parent.send(Listening())

    await stop_requested.wait()
    await server.stop(compute_call_grace_seconds(settings))
    backend.close()


def main() -> None:
    parent = ParentConnection()
    config: WorkerConfig = parent.receive(WorkerConfig)
    start_logging(config.settings.log_level)
    if config.settings.metrics_port:
        metrics.start_recording(config.resources.metrics_directory)
    try:
        uvloop.new_event_loop().run_until_complete(_run_worker(parent, config))
    except (SettingsError, OSError) as error:
        parent.send(StartupFailed(str(error)))
    os._exit(0)


if __name__ == "__main__":
    main()
