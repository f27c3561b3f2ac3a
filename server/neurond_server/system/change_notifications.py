"""Tells the workers of a server immediately about its own changes to an S3 store, which they otherwise only poll.

Each worker listens on a Unix socket in the server's private directory. It receives a model name, refreshes that model,
and then closes the connection.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

_SOCKET_NAME_PREFIX = "changes-"
_TIMEOUT_SECONDS = 60


def notify_workers(socket_directory: str, model_name: str) -> None:
    """Notify every worker, and block until all have refreshed the model. Dead workers are skipped."""
    with contextlib.ExitStack() as stack:
        connections = []
        for socket_path in Path(socket_directory).glob(f"{_SOCKET_NAME_PREFIX}*"):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_TIMEOUT_SECONDS)
            with contextlib.suppress(OSError):
                connection.connect(str(socket_path))
                connection.sendall(f"{model_name}\n".encode())
                connections.append(connection)
        for connection in connections:
            with contextlib.suppress(OSError):
                connection.recv(1)


async def start_listener(socket_directory: str, refresh_model: Callable[[str], Awaitable[None]]) -> asyncio.Server:
    """Start and return a server that awaits `refresh_model(model_name)` for each notification."""

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            line = await reader.readline()
            await refresh_model(line.decode().strip())

    socket_path = Path(socket_directory, f"{_SOCKET_NAME_PREFIX}{os.getpid()}")
    return await asyncio.start_unix_server(handle_connection, socket_path)
