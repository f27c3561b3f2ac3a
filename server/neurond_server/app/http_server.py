"""The HTTP server of one worker. It runs on the same event loop as the gRPC server."""

import asyncio
import contextlib
import math
import resource
import socket
import sys
from pathlib import Path
from typing import Any

import h2corn

from neurond_server.app.grpc_server import (
    DRAIN_POLL_INTERVAL_SECONDS,
    FLUSH_TIMEOUT_SECONDS,
    GrpcServer,
    compute_lookahead_bytes,
)
from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.app.services import Services
from neurond_server.rpc.http.adapter import HttpAdapter
from neurond_server.settings import Settings, SettingsError

_MAX_HEADER_BYTES = 2**15
_MAX_REQUEST_LINE_BYTES = 2**12
_HEADER_TIMEOUT_SECONDS = 10
# Beyond --max-calls, these requests can wait for their first byte or for their response to be read.
_MAX_WAITING_REQUEST_COUNT = 20_000


class DualPortServer(GrpcServer):
    """The `RequestServer` that serves `services` on the HTTP port as well."""

    def __init__(self, settings: Settings, services: Services, resources: RuntimeResources) -> None:
        super().__init__(settings, services)
        self._http_address = resources.http_address
        _, _, grpc_port = resources.address.rpartition(":")
        self._adapter = HttpAdapter(settings, services.router, services.staged_requests, grpc_port)
        self._http_server: h2corn.Server | None = None
        self._serve_task: asyncio.Task[None] | None = None

    async def listen(self, address: str) -> None:
        await super().listen(address)
        application: Any = self._adapter.handle_request
        try:
            with _create_listener(self._http_address, self._settings.stall_seconds) as listener:
                self._http_server = h2corn.Server(application, _build_config(self._settings, listener))
                self._serve_task = asyncio.create_task(self._http_server.serve())
                await self._http_server.wait_started()
        except (OSError, ValueError) as error:
            raise SettingsError(f"cannot listen on {self._http_address}: {error}") from None

    async def stop(self, grace_seconds: float) -> None:
        await asyncio.gather(super().stop(grace_seconds), self._stop_http_server(grace_seconds))

    async def _stop_http_server(self, grace_seconds: float) -> None:
        """Stop as soon as no request is active. h2corn's own graceful stop would also wait for idle connections."""
        if self._http_server is None or self._serve_task is None:
            return
        self._http_server.shutdown()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while self._adapter.active_request_count:
                    await asyncio.sleep(DRAIN_POLL_INTERVAL_SECONDS)
                await asyncio.wait([self._serve_task], timeout=FLUSH_TIMEOUT_SECONDS)


def _create_listener(address: str, stall_seconds: float) -> socket.socket:
    """Return this worker's listening socket on the shared port. Its connections inherit its options."""
    host, _, port = address.rpartition(":")
    is_ipv6 = host.startswith("[")
    listener = socket.create_server(
        (host.strip("[]"), int(port)),
        family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
        backlog=socket.SOMAXCONN,
        reuse_port=True,
        dualstack_ipv6=is_ipv6,
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if sys.platform == "linux":
        # h2corn has no timeout for an HTTP/1.1 caller that stops reading its response.
        timeout_milliseconds = min(math.ceil(1000 * stall_seconds), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_milliseconds)
    return listener


def _build_config(settings: Settings, listener: socket.socket) -> h2corn.Config:
    max_file_count, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return h2corn.Config(
        bind=(f"fd://{listener.fileno()}",),
        certfile=Path(settings.tls_cert) if settings.tls_cert else None,
        keyfile=Path(settings.tls_key) if settings.tls_key else None,
        ca_certs=Path(settings.tls_client_ca) if settings.tls_client_ca else None,
        cert_reqs="required" if settings.tls_client_ca else "none",
        grpc=True,
        lifespan="off",
        access_log=False,
        log_format="json",
        runtime_threads=1,
        # The adapter limits the size and the duration of a body, and responds with a reason.
        max_request_body_size=0,
        timeout_request_body_idle=2 * settings.stall_seconds,
        limit_request_line=_MAX_REQUEST_LINE_BYTES,
        limit_request_head_size=_MAX_HEADER_BYTES,
        h2_max_header_list_size=_MAX_HEADER_BYTES,
        h2_max_header_block_size=_MAX_HEADER_BYTES,
        h2_initial_stream_window_size=compute_lookahead_bytes(settings),
        timeout_request_header=min(_HEADER_TIMEOUT_SECONDS, settings.stall_seconds),
        h2_timeout_response_stall=settings.stall_seconds,
        h2_timeout_write=settings.stall_seconds,
        timeout_graceful_shutdown=settings.grace,
        limit_concurrency=settings.max_calls + _MAX_WAITING_REQUEST_COUNT,
        # The store and the gRPC port need file descriptors too.
        limit_connections=max_file_count // 2,
    )
