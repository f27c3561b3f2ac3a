"""A server subprocess that belongs to one client and exits no later than the client's process."""

import os
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

from neurond.installation import require_full_package
from neurond_models.errors import UnavailableError

_STOP_TIMEOUT_SECONDS = 10

_servers: weakref.WeakSet[PrivateServer] = weakref.WeakSet()


class PrivateServer:
    """The constructor does not wait for the server to start, so the caller can read its input in the meantime."""

    def __init__(self, store: str | os.PathLike[str] | None) -> None:
        require_full_package("a private server", "pass the address of a server to the client or set NEUROND_SERVER")
        store_arguments = ["--store", os.fspath(store)] if store else []
        self._process = subprocess.Popen(
            # -P keeps the working directory off the import path.
            [sys.executable, "-P", "-m", "neurond_server", "--private", *store_arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # so that Ctrl-C signals only the client
        )
        self._lock = threading.Lock()
        self._address = ""
        # Runs once: when it is called, when this object is garbage collected, or at interpreter exit.
        self.stop = weakref.finalize(self, _stop_process, self._process)
        _servers.add(self)

    def wait_for_address(self) -> str:
        """Block until the server accepts calls, and return its gRPC target."""
        with self._lock:
            if not self._address and self.stop.alive:
                assert self._process.stdout
                self._address = self._process.stdout.readline().strip()
            if not self._address:
                raise UnavailableError("the private server did not start; see its error message on stderr")
            return self._address

    def detach_after_fork(self) -> None:
        """Leave the server to the parent process. An open copy of its stdin would prevent it from stopping."""
        assert self._process.stdin
        self._lock = threading.Lock()
        self.stop.detach()
        self._process.stdin.close()


def _stop_process(process: subprocess.Popen[str]) -> None:
    assert process.stdin
    with process:
        process.stdin.close()  # the server exits at EOF on stdin, which it also gets if this process is killed
        try:
            process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def _read_addresses_before_fork() -> None:
    """Read each server's address, which it prints only once, so that both processes have it."""
    for server in list(_servers):
        with suppress(UnavailableError):
            server.wait_for_address()


def _detach_servers_after_fork() -> None:
    for server in _servers:
        server.detach_after_fork()


os.register_at_fork(before=_read_addresses_before_fork, after_in_child=_detach_servers_after_fork)
