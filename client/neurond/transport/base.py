"""The blocking and asyncio transports, and the routing of each RPC to a server.

The SDK's methods are coroutines written once against `Transport`. The coroutines of `BlockingTransport` never suspend,
so `Client` runs each to completion in one step, without an event loop.
"""

import asyncio
import itertools
import os
import secrets
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from types import ModuleType
from typing import Any, overload

import grpc
from google.protobuf.message import Message

from neurond.protocol.proxy_support import HEARTBEAT_HEADER, PROXY_REQUEST_BYTES, STAGED_REQUEST_HEADER
from neurond.protocol.status import WRITE_HEALTH_SERVICE_NAME, ConnectionLostError, StreamResetError, manage_rpc_call
from neurond.transport import rpcs
from neurond.transport.channels import ServerChannels, serialize_request
from neurond.transport.deadline import Deadline
from neurond.transport.endpoint import Endpoint
from neurond.transport.fork_check import check_asyncio_grpc
from neurond.transport.predict_stream import (
    CLIENT_CLOSED_MESSAGE,
    AsyncPredictStreamClient,
    BlockingPredictStreamClient,
    PredictStreamClient,
)
from neurond.transport.rpcs import ClientStreamingRpc, Routing, Rpc, ServerStreamingRpc, ShortRpc, UnaryRpc
from neurond.transport.staging import split_into_parts
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import FailedPreconditionError, NeurondError, UnavailableError

_MAX_PART_RETRY_COUNT = 2
_READ_ONLY_RPCS = (rpcs.PREDICT, rpcs.DECODE, rpcs.EVALUATE, rpcs.EXPLAIN, rpcs.FORECAST)
_HEALTH_CHECK_TIMEOUT_SECONDS = 5

type HeartbeatCallback = Callable[[], Awaitable[None]]
type _Metadata = tuple[tuple[str, str], ...]

_transports: weakref.WeakSet[Transport] = weakref.WeakSet()


class Transport(ABC):
    """Sends RPCs to the servers of an endpoint, and raises `NeurondError` if they fail. Timeouts are in seconds."""

    def __init__(self, endpoint: Endpoint) -> None:
        # Empty until `connect`; then one stream for small predict calls and one for large ones, so that a small call
        # never queues behind a large one.
        self.predict_streams: tuple[PredictStreamClient, ...] = ()
        self._endpoint = endpoint
        self._servers: list[ServerChannels] = []
        # The index in `_servers` of the server that receives uploads, jobs and writes.
        self._primary_index = 0
        self._is_closed = False
        # The jobs that calls in progress have started and are waiting for.
        self.awaited_job_ids: list[str] = []
        self._heartbeat_metadata = (*endpoint.metadata, (HEARTBEAT_HEADER, "1"))
        # The channels of parent processes. Closing them here, even by garbage collection, is not safe.
        self._inherited_connections: list[object] = []
        _transports.add(self)

    @overload
    async def call_rpc[RequestT: Message, ResponseT: Message](
        self,
        rpc: UnaryRpc[RequestT, ResponseT],
        request: RequestT,
        timeout: float | None = None,
        on_heartbeat: HeartbeatCallback | None = None,
    ) -> ResponseT: ...

    @overload
    async def call_rpc[RequestT: Message, ResponseT: Message](
        self,
        rpc: ClientStreamingRpc[RequestT, ResponseT],
        request: Callable[[], Iterator[RequestT | bytes]],
        timeout: float | None = None,
        on_heartbeat: HeartbeatCallback | None = None,
    ) -> ResponseT: ...

    async def call_rpc(
        self,
        rpc: Rpc[Any, Any],
        request: Any,
        timeout: float | None = None,
        on_heartbeat: HeartbeatCallback | None = None,
    ) -> Any:
        """Return the single response of `rpc`, and cancel the RPC if the caller is interrupted.

        For a request stream, `request` returns an iterator of its messages, which may be serialized. It is called again
        if the stream must be repeated. `on_heartbeat` runs for each heartbeat from the server.
        """
        deadline = Deadline(timeout)
        *earlier_servers, last_server = await self._select_servers(rpc, deadline)
        failover_errors: list[type[NeurondError]] = [UnavailableError]
        if rpc.routing is Routing.JOB_OWNER:
            failover_errors.append(FailedPreconditionError)  # raised by a server that does not own the job
        for server in earlier_servers:
            with suppress(*failover_errors):
                return await self._call_server(server, rpc, request, deadline, on_heartbeat)
        return await self._call_server(last_server, rpc, request, deadline, on_heartbeat)

    async def stream_rpc[RequestT: Message, ResponseT: Message](
        self, rpc: ServerStreamingRpc[RequestT, ResponseT], request: RequestT, timeout: float | None = None
    ) -> AsyncGenerator[ResponseT]:
        """Yield the responses of `rpc`. Closing the generator cancels the RPC."""
        deadline = Deadline(timeout)
        servers = await self._select_servers(rpc, deadline)
        has_yielded = False
        for server in servers:
            timeout = deadline.get_remaining_seconds()
            payloads = self._stream_stub(server.get_stub(rpc), request, timeout, self._heartbeat_metadata)
            try:
                async with aclosing(payloads):
                    async for payload in payloads:
                        if payload:  # not a heartbeat
                            has_yielded = True
                            yield rpc.response_type.FromString(payload)
                return
            except UnavailableError:
                if has_yielded or server is servers[-1]:
                    raise

    async def connect(self) -> tuple[PredictStreamClient, ...]:
        """Create the channels on first use, and return the predict streams for small and for large calls."""
        if not (self.predict_streams or self._is_closed):
            await self._open_connections()
        if self._is_closed:
            raise FailedPreconditionError(CLIENT_CLOSED_MESSAGE)
        return self.predict_streams

    def reset_after_fork(self) -> None:
        """Make the next call open new channels. The threads and sockets of the old ones belong to the parent."""
        self._inherited_connections += [*self._servers, *self.predict_streams]
        self._servers = []
        self.predict_streams = ()
        self.awaited_job_ids = []

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def run_blocking[T](self, function: Callable[[], T]) -> T:
        """Return the result of a blocking function, without blocking an event loop."""

    @abstractmethod
    async def close(self) -> None:
        """Fail the calls in progress, close the channels, and stop a private server."""

    @abstractmethod
    async def _open_connections(self) -> None: ...

    @abstractmethod
    async def _call_stub(self, stub: Any, request: object, timeout: float | None) -> bytes: ...

    @abstractmethod
    def _stream_stub(
        self, stub: Any, request: object, timeout: float | None, metadata: _Metadata
    ) -> AsyncGenerator[bytes]: ...

    async def _call_server(
        self,
        server: ServerChannels,
        rpc: Rpc[Any, Any],
        request: Any,
        deadline: Deadline,
        on_heartbeat: HeartbeatCallback | None,
    ) -> Any:
        """Return the response of `rpc`. If a proxy resets a large request, send it again in parts."""
        content = request() if rpc.has_request_stream else request
        try:
            return await self._receive_response(server, rpc, content, deadline, on_heartbeat)
        except StreamResetError:
            if not rpc.has_request_stream and request.ByteSize() <= PROXY_REQUEST_BYTES:
                if not _is_repeatable(rpc, request):
                    raise
                return await self._receive_response(server, rpc, request, deadline, on_heartbeat)
        messages = request() if rpc.has_request_stream else iter([request])
        staged_id = await self._stage_request(server, map(serialize_request, messages), deadline)
        content = iter(()) if rpc.has_request_stream else b""
        metadata = ((STAGED_REQUEST_HEADER, staged_id),)
        return await self._receive_response(server, rpc, content, deadline, on_heartbeat, metadata)

    async def _stage_request(self, server: ServerChannels, messages: Iterator[bytes], deadline: Deadline) -> str:
        """Store the messages of a request on `server`, and return their ID."""
        staged_id = ""
        offset = 0
        for part in split_into_parts(messages):
            request = pb.StageRequestRequest(id=staged_id, offset=offset, content=part)
            for _ in range(_MAX_PART_RETRY_COUNT):
                with suppress(ConnectionLostError):
                    response = await self._receive_response(server, rpcs.STAGE_REQUEST, request, deadline)
                    break
            else:
                response = await self._receive_response(server, rpcs.STAGE_REQUEST, request, deadline)
            staged_id = response.id
            offset += len(part)
        return staged_id

    async def _receive_response[ResponseT: Message](
        self,
        server: ServerChannels,
        rpc: Rpc[Any, ResponseT],
        request: object,
        deadline: Deadline,
        on_heartbeat: HeartbeatCallback | None = None,
        metadata: _Metadata = (),
    ) -> ResponseT:
        """Send 1 call, and return its last message. The earlier ones are heartbeats."""
        timeout = deadline.get_remaining_seconds()
        if isinstance(rpc, ShortRpc):
            response: ResponseT = rpc.response_type.FromString(
                await self._call_stub(server.get_stub(rpc), request, timeout)
            )
            return response
        payloads = self._stream_stub(server.get_stub(rpc), request, timeout, self._heartbeat_metadata + metadata)
        payload = None
        async with aclosing(payloads):
            async for payload in payloads:
                if not payload and on_heartbeat:
                    await on_heartbeat()
        if payload is None:
            raise StreamResetError(f"{rpc.name} ended without a response")
        return rpc.response_type.FromString(payload)

    async def _select_servers(self, rpc: Rpc[Any, Any], deadline: Deadline) -> list[ServerChannels]:
        """Return the servers on which to attempt `rpc`, in order."""
        await self.connect()
        if len(self._servers) == 1 or rpc.routing is Routing.ANY_SERVER:
            return self._rotate_servers_randomly()
        await self._select_primary(deadline)
        if rpc.routing is Routing.JOB_OWNER:
            return self._rotate_servers(self._primary_index)
        return [self._servers[self._primary_index]]

    async def _select_primary(self, deadline: Deadline) -> None:
        """Select the first server that accepts writes, or else the first that responds, from the current primary on."""
        rpc = rpcs.get_health_check_rpc()
        request = rpc.request_type(service=WRITE_HEALTH_SERVICE_NAME)
        primary_server = None
        for server in self._rotate_servers(self._primary_index):
            timeout = min(
                deadline.get_remaining_seconds() or _HEALTH_CHECK_TIMEOUT_SECONDS, _HEALTH_CHECK_TIMEOUT_SECONDS
            )
            try:
                response = await self._receive_response(server, rpc, request, Deadline(timeout))
            except NeurondError:
                continue
            if response.status == response.SERVING:
                primary_server = server
                break
            if primary_server is None:
                primary_server = server
        if primary_server is not None:
            self._primary_index = self._servers.index(primary_server)

    def _rotate_servers(self, start_index: int) -> list[ServerChannels]:
        return self._servers[start_index:] + self._servers[:start_index]

    def _rotate_servers_randomly(self) -> list[ServerChannels]:
        # The application may have seeded `random`, so its state must be neither used nor advanced.
        return self._rotate_servers(secrets.randbelow(len(self._servers)))

    def _create_channels(
        self, grpc_module: ModuleType, addresses: list[str], stream_client_type: type[PredictStreamClient]
    ) -> None:
        """Create the channels and predict streams once. `grpc_module` is `grpc` or `grpc.aio`."""
        if self.predict_streams or self._is_closed:
            return
        self._servers = [ServerChannels(grpc_module, address, self._endpoint) for address in addresses]
        small_call_stream = stream_client_type(self._create_stream_factory(), min_retry_count=len(addresses))
        large_call_stream = stream_client_type(self._create_stream_factory(), min_retry_count=len(addresses))
        self.predict_streams = (small_call_stream, large_call_stream)

    def _create_stream_factory(self) -> Callable[..., Any]:
        """Return a function that opens each PredictStream at the next address. A random start balances the load."""
        stubs = itertools.cycle([server.get_stub(rpcs.PREDICT_STREAM) for server in self._rotate_servers_randomly()])
        metadata = self._endpoint.metadata
        heartbeat_metadata = self._heartbeat_metadata

        def open_stream(*arguments: object, has_heartbeats: bool) -> Any:
            return next(stubs)(*arguments, metadata=heartbeat_metadata if has_heartbeats else metadata)

        return open_stream

    def _close_predict_streams(self) -> None:
        self._is_closed = True
        for stream in self.predict_streams:
            stream.close()

    def _list_channels(self) -> list[Any]:
        return [channel for server in self._servers for channel in server.channels]


class BlockingTransport(Transport):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._lock = threading.Lock()

    def reset_after_fork(self) -> None:
        super().reset_after_fork()
        self._lock = threading.Lock()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking[T](self, function: Callable[[], T]) -> T:
        return function()

    async def close(self) -> None:
        with self._lock:
            self._close_predict_streams()
            for channel in self._list_channels():
                channel.close()
        self._endpoint.close()

    async def _open_connections(self) -> None:
        with self._lock:
            self._create_channels(grpc, self._endpoint.resolve_addresses(), BlockingPredictStreamClient)

    async def _call_stub(self, stub: Any, request: object, timeout: float | None) -> bytes:
        call = stub.future(request, timeout=timeout, metadata=self._endpoint.metadata)
        with manage_rpc_call(call):
            payload: bytes = call.result()
        return payload

    async def _stream_stub(
        self, stub: Any, request: object, timeout: float | None, metadata: _Metadata
    ) -> AsyncGenerator[bytes]:
        call = stub(request, timeout=timeout, metadata=metadata)
        with manage_rpc_call(call):
            for payload in call:
                yield payload


class AsyncTransport(Transport):
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run_blocking[T](self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    async def close(self) -> None:
        self._close_predict_streams()
        for channel in self._list_channels():
            await channel.close()
        await self.run_blocking(self._endpoint.close)

    async def _open_connections(self) -> None:
        check_asyncio_grpc()
        addresses = await self.run_blocking(self._endpoint.resolve_addresses)
        self._create_channels(grpc.aio, addresses, AsyncPredictStreamClient)

    async def _call_stub(self, stub: Any, request: object, timeout: float | None) -> bytes:
        call = stub(request, timeout=timeout, metadata=self._endpoint.metadata)
        with manage_rpc_call(call):
            payload: bytes = await call
        return payload

    async def _stream_stub(
        self, stub: Any, request: object, timeout: float | None, metadata: _Metadata
    ) -> AsyncGenerator[bytes]:
        call = stub(request, timeout=timeout, metadata=metadata)
        with manage_rpc_call(call):
            async for payload in call:
                yield payload


def _is_repeatable(rpc: Rpc[Any, Any], request: Message) -> bool:
    """Return whether a call changes nothing. A call that reads an upload deletes it."""
    has_upload = any(isinstance(value, data_pb2.Data) and value.dataset_id for _, value in request.ListFields())
    return rpc in _READ_ONLY_RPCS and not has_upload


def _reset_transports_after_fork() -> None:
    for transport in _transports:
        transport.reset_after_fork()


os.register_at_fork(after_in_child=_reset_transports_after_fork)
