"""Sends empty messages during a gRPC call, because a proxy ends a call whose response is idle."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Self

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from neurond.protocol.proxy_support import HEARTBEAT_INTERVAL_SECONDS


class HeartbeatWriter:
    """Writes heartbeats for the duration of an `async with` block. Other messages must go through `write`."""

    def __init__(self, write: Callable[[Message], Awaitable[None]]) -> None:
        self._write = write
        # gRPC allows 1 write at a time.
        self._lock = asyncio.Lock()

    async def write(self, message: Message) -> None:
        async with self._lock:
            await self._write(message)

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._write_heartbeats())
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        try:
            await self._lock.acquire()  # The call's last write or its status must not overlap a heartbeat.
        finally:
            self._task.cancel()

    async def _write_heartbeats(self) -> None:
        with contextlib.suppress(grpc.aio.BaseError):  # The caller has disconnected.
            while True:
                await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
                await self.write(Empty())
