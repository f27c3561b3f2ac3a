"""The address and the directories that a server holds while it runs."""

import contextlib
import os
import socket
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec

from neurond_server.settings import Settings, SettingsError
from neurond_server.system.file_lease import FileLease

# The path of a Unix socket is limited to about 100 bytes, and the user's temporary directory may be too long for it.
_MAX_TEMPORARY_DIRECTORY_BYTES = 60
_STORE_SUBDIRECTORIES = ("models", "jobs", "leases", "reserve", "spool")
_SPOOL_CHECK_INTERVAL_SECONDS = 1


class RuntimeResources(msgspec.Struct, frozen=True):
    address: str
    # For Unix sockets and metrics files, accessible only to this user. Empty if the server needs neither.
    private_directory: str
    # For uploads and temporary files.
    spool_directory: str
    # Empty without --http-port.
    http_address: str = ""

    @property
    def metrics_directory(self) -> Path:
        return Path(self.private_directory, "metrics")

    @property
    def supervisor_address(self) -> str:
        """The address at which worker processes call the supervisor."""
        return f"unix:{self.private_directory}/supervisor"


@contextlib.contextmanager
def acquire_runtime_resources(settings: Settings) -> Iterator[RuntimeResources]:
    _deny_access_to_others(settings)
    with contextlib.ExitStack() as exit_stack:
        private_directory = ""
        if _needs_private_directory(settings):
            private_directory = exit_stack.enter_context(_create_private_directory())
        if settings.private:
            address = f"unix:{private_directory}/socket"
        else:
            address = exit_stack.enter_context(_reserve_port(settings.host, settings.port))
        http_address = ""
        if settings.http_port:
            http_address = exit_stack.enter_context(_reserve_port(settings.host, settings.http_port))

        spool_directory = exit_stack.enter_context(_hold_spool_directory(settings))
        yield RuntimeResources(address, private_directory, str(spool_directory), http_address)


def sends_change_notifications(settings: Settings) -> bool:
    """Return whether the server notifies its workers of its own changes to the store, which they otherwise poll."""
    return settings.uses_s3 and not settings.read_only


@contextlib.contextmanager
def _hold_spool_directory(settings: Settings) -> Iterator[Path]:
    """Yield this server's spool directory. It is created again if it vanishes, but not inside a lost store."""
    spool = Path(settings.spool)
    lease = FileLease(spool)
    with contextlib.suppress(OSError):  # A store without write permission can still be served.
        spool.mkdir(parents=True, exist_ok=True)
        # Temporary files under the lease are deleted even after `kill -9`, and need no writable root file system.
        tempfile.tempdir = str(lease.acquire())
        os.environ["TMPDIR"] = tempfile.tempdir
    stop_requested = threading.Event()

    def renew_lease() -> None:
        while not stop_requested.wait(_SPOOL_CHECK_INTERVAL_SECONDS):
            if not spool.is_relative_to(settings.store) or Path(settings.store, "models").is_dir():
                with contextlib.suppress(OSError):
                    lease.acquire()

    threading.Thread(target=renew_lease, name="spool", daemon=True).start()
    try:
        yield lease.directory
    finally:
        stop_requested.set()
        lease.release()


def _deny_access_to_others(settings: Settings) -> None:
    """Remove the permissions of other users from the store. Those of the group remain, for replicas."""
    os.umask(os.umask(0o077) | stat.S_IRWXO)
    if settings.uses_s3 or settings.read_only:
        return
    # The root directory is left unchanged, because `--store` may name one that also contains unrelated files.
    for name in _STORE_SUBDIRECTORIES:
        directory = Path(settings.store, name)
        with contextlib.suppress(OSError):  # It may not exist yet, or belong to another user.
            directory.chmod(directory.stat().st_mode & ~stat.S_IRWXO)


def _needs_private_directory(settings: Settings) -> bool:
    return (
        settings.private or settings.workers > 1 or settings.metrics_port != 0 or sends_change_notifications(settings)
    )


def _create_private_directory() -> tempfile.TemporaryDirectory[str]:
    is_default_too_long = len(os.fsencode(tempfile.gettempdir())) > _MAX_TEMPORARY_DIRECTORY_BYTES
    parent_directory = "/tmp" if is_default_too_long else None
    return tempfile.TemporaryDirectory(prefix="neurond-", dir=parent_directory, ignore_cleanup_errors=True)


@contextlib.contextmanager
def _reserve_port(host: str, port: int) -> Iterator[str]:
    """Keep other servers from binding the port, and yield the address as "host:port".

    gRPC sets SO_REUSEPORT so that workers can share a port, and so it would silently share one with another server.
    """
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # SO_REUSEADDR shares the port only with closing connections, so this fails if another process has bound it.
        with socket.socket(family) as probe_socket:
            probe_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe_socket.bind(address)
            address = probe_socket.getsockname()
        # This socket never listens, so it receives no connections.
        reservation_socket = socket.socket(family)
        reservation_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation_socket.bind(address)
    except OSError as error:
        raise SettingsError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    bound_host, bound_port = address[:2]
    with reservation_socket:
        yield f"[{bound_host}]:{bound_port}" if family == socket.AF_INET6 else f"{bound_host}:{bound_port}"
