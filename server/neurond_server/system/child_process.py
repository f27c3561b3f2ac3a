"""Child processes, which exchange length-prefixed MessagePack messages with their parent.

A child's standard input is one end of a socket pair. It reaches end of file when the parent exits, even by `kill -9`,
and the child then exits too.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from typing import Any
lazy import asyncio

import msgspec

_LENGTH_PREFIX_BYTES = 8
_READ_BUFFER_BYTES = 2**20
_SECRET_VARIABLES = ("NEUROND_TOKEN", "NEUROND_PREDICT_TOKEN")


class ChildProcess:
    """The parent's handle to a child. It starts the process immediately, and needs no event loop until `connect`."""

    def __init__(self, module_name: str, *arguments: str) -> None:
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module_name, *arguments],
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name not in _SECRET_VARIABLES},
                process_group=0,  # only the parent should receive Ctrl-C
            )
        self.pid = self._process.pid

    async def connect(self) -> None:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._socket, limit=_READ_BUFFER_BYTES)

    def send(self, message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.writelines(_encode_frame(message))

    async def receive(self, message_type: Any) -> Any:
        """Return the next message, decoded as `message_type`, or None if the child has exited."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_PREFIX_BYTES))
            payload = await self._reader.readexactly(length)
        except asyncio.IncompleteReadError, ConnectionError:
            self._writer.close()
            return None
        return msgspec.msgpack.decode(payload, type=message_type)

    def send_signal(self, signal_number: int) -> None:
        self._process.send_signal(signal_number)

    def kill(self) -> None:
        self._process.kill()

    def join(self) -> int:
        """Block until the process exits, and return its return code."""
        return self._process.wait()

    async def wait_for_exit(self) -> str:
        """Wait for the process to exit. Return a phrase such as "exited with status 1" or "was killed by SIGKILL"."""
        return_code = await asyncio.to_thread(self.join)
        try:
            return f"was killed by {signal.Signals(-return_code).name}"
        except ValueError:
            return f"exited with status {return_code}"


class ParentConnection:
    """The child's connection to its parent. Its methods block, and exit this process if the parent has exited."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=0)
        self._reader = self._socket.makefile("rb")
        self._send_lock = threading.Lock()

    def send(self, message: Any) -> None:
        try:
            with self._send_lock:
                for buffer in _encode_frame(message):
                    self._socket.sendall(buffer)
        except ConnectionError:
            os._exit(0)

    def receive(self, message_type: Any) -> Any:
        """Return the next message, decoded as `message_type`."""
        with contextlib.suppress(ConnectionError):
            length = int.from_bytes(self._reader.read(_LENGTH_PREFIX_BYTES))
            payload = self._reader.read(length)
            if length > 0 and len(payload) == length:
                return msgspec.msgpack.decode(payload, type=message_type)
        os._exit(0)


def _encode_frame(message: Any) -> tuple[bytes, bytes]:
    """Return the length prefix and the payload, separately so that a large payload is not copied."""
    payload = msgspec.msgpack.encode(message)
    return len(payload).to_bytes(_LENGTH_PREFIX_BYTES), payload
