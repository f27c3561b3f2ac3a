"""The gRPC server of one worker."""

import asyncio
import ctypes
import platform
from pathlib import Path

import grpc

from neurond_server.app.reflection import add_reflection_services
from neurond_server.app.services import Services
from neurond_server.rpc.grpc_adapter import GrpcAdapter
from neurond_server.rpc.router import RpcRouter
from neurond_server.settings import MIB, Settings, SettingsError
from neurond_server.uploads.staged_requests import StagedRequests

DRAIN_POLL_INTERVAL_SECONDS = 0.01
# The last responses may still be in transmission after their handlers have returned.
FLUSH_TIMEOUT_SECONDS = 0.5
_MIN_LOOKAHEAD_BYTES = 2**16
_MAX_LOOKAHEAD_BYTES = 4 * MIB
# Parameter numbers of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


class GrpcServer:
    """The `RequestServer` that serves `services`, and server reflection, in this process."""

    def __init__(self, settings: Settings, services: Services) -> None:
        self._settings = settings
        self._services = services
        add_reflection_services(services.router)
        self._server = create_grpc_server(settings, services.router, services.staged_requests)

    async def listen(self, address: str) -> None:
        """Accept calls from now on. Health checks report NOT_SERVING until `report_ready`."""
        await self._services.subscribe_to_changes()
        try:
            if self._settings.tls_cert:
                self._server.add_secure_port(address, _load_tls_credentials(self._settings))
            else:
                self._server.add_insecure_port(address)
        except RuntimeError:
            hint = "; check that --tls-cert and --tls-key are a matching PEM pair" if self._settings.tls_cert else ""
            raise SettingsError(f"cannot listen on {address}{hint}") from None
        await self._server.start()

    async def warm_up(self) -> None:
        await self._services.warm_up()

    async def report_ready(self) -> None:
        self._services.report_ready()

    async def stop(self, grace_seconds: float) -> None:
        """Stop as soon as no work is pending. gRPC's own graceful stop would also wait for idle streams."""
        self._services.start_draining()
        if grace_seconds > 0:
            graceful_stop = asyncio.create_task(self._server.stop(grace_seconds))
            while not graceful_stop.done() and self._services.has_pending_work:
                await asyncio.sleep(DRAIN_POLL_INTERVAL_SECONDS)
            await asyncio.wait([graceful_stop], timeout=FLUSH_TIMEOUT_SECONDS)
        await self._server.stop(None)


def create_grpc_server(
    settings: Settings, router: RpcRouter, staged_requests: StagedRequests | None = None
) -> grpc.aio.Server:
    """Return a server for the routes of `router`. It has no port and is not started."""
    _configure_allocator()
    options = {
        "grpc.max_receive_message_length": settings.max_message_mib * MIB,
        "grpc.http2.max_frame_size": 2**24 - 1,
        # gRPC buffers this much of each call before the router reads it. A bandwidth probe would raise that freely.
        "grpc.http2.lookahead_bytes": compute_lookahead_bytes(settings),
        "grpc.http2.bdp_probe": 0,
        # Beyond these limits gRPC drops calls before the router sees them, as CANCELLED, which clients do not retry.
        "grpc.server.max_pending_requests": 20_000,
        "grpc.server.max_pending_requests_hard_limit": 30_000,
        "grpc.server_max_unrequested_time_in_server": 300,
        # Keepalive detects dead connections, whose jobs and uploads would otherwise continue.
        "grpc.keepalive_time_ms": 30_000,
        "grpc.keepalive_timeout_ms": 30_000,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    }
    if settings.connection_seconds:
        options["grpc.max_connection_age_ms"] = round(settings.connection_seconds * 1000)
        options["grpc.max_connection_age_grace_ms"] = round(settings.grace * 1000)
    adapter = GrpcAdapter(router, settings.stall_seconds, staged_requests)
    return grpc.aio.server(handlers=[adapter], options=list(options.items()))


def compute_lookahead_bytes(settings: Settings) -> int:
    """Return the flow-control window of an HTTP/2 stream, which is buffered outside the memory budget."""
    return min(max(settings.max_pending_mib * MIB // settings.max_calls, _MIN_LOOKAHEAD_BYTES), _MAX_LOOKAHEAD_BYTES)


def _load_tls_credentials(settings: Settings) -> grpc.ServerCredentials:
    private_key = Path(settings.tls_key).read_bytes()
    certificate_chain = Path(settings.tls_cert).read_bytes()
    client_ca_certificates = Path(settings.tls_client_ca).read_bytes() if settings.tls_client_ca else None
    return grpc.ssl_server_credentials(
        [(private_key, certificate_chain)], client_ca_certificates, require_client_auth=bool(settings.tls_client_ca)
    )


def _configure_allocator() -> None:
    """Make glibc reuse freed memory. By default it maps each large message, and page faults cost more than the copy."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 * MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
        # Otherwise each thread would keep its own freed memory, up to that threshold and outside the memory budget.
        libc.mallopt(_M_ARENA_MAX, 1)
