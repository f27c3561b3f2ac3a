"""Connects a gRPC server to an `RpcRouter`."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from neurond.protocol.proxy_support import HEARTBEAT_HEADER, STAGED_REQUEST_HEADER
from neurond_server.rpc.auth import Scope
from neurond_server.rpc.heartbeats import HeartbeatWriter
from neurond_server.rpc.message_size import estimate_message_bytes, parse_message
from neurond_server.rpc.router import CallFailure, Route, RpcRouter
from neurond_server.system.tcp_peers import disconnect_peer
from neurond_server.uploads.staged_requests import StagedRequests

type _ServicerContext = grpc.aio.ServicerContext[Any, Any]


class GrpcAdapter(grpc.GenericRpcHandler):
    """Serves the routes that `router` has at construction."""

    def __init__(self, router: RpcRouter, stall_seconds: float, staged_requests: StagedRequests | None = None) -> None:
        self._stall_seconds = stall_seconds
        self._router = router
        self._staged_requests = staged_requests
        # Built in advance for each scope, so that a call only looks one up.
        self._method_handlers = {
            path: {scope: self._build_method_handler(route, scope) for scope in Scope}
            for path, route in router.routes.items()
        }

    def service(self, handler_call_details: Any) -> Any:
        """Return the method handler for a new call. gRPC calls this with the headers, before it reads the request."""
        path = handler_call_details.method
        route = self._router.routes.get(path)
        if route is None:
            return None
        admission = self._router.admit(route, handler_call_details.invocation_metadata)
        if isinstance(admission, CallFailure):
            return _build_rejecting_handler(admission)
        headers = dict(handler_call_details.invocation_metadata or ())
        if HEARTBEAT_HEADER in headers or STAGED_REQUEST_HEADER in headers:
            return self._build_proxied_handler(route, admission, headers)
        return self._method_handlers[path][admission]

    def _build_method_handler(self, route: Route, scope: Scope) -> Any:
        async def handle_call(unused_payloads: Any, servicer_context: _ServicerContext) -> Message | None:
            context = _GrpcContext(scope, servicer_context, self._stall_seconds)
            result = await self._router.dispatch(route, _PayloadReader(servicer_context), context)
            if isinstance(result, CallFailure):
                await _abort_call(servicer_context, result)
                return None
            return result

        # Every request is read as a stream. Otherwise gRPC would read it at once, and keep it until the call ends.
        if route.descriptor.server_streaming:
            return grpc.stream_stream_rpc_method_handler(handle_call, response_serializer=_serialize_response)
        return grpc.stream_unary_rpc_method_handler(handle_call, response_serializer=_serialize_response)

    def _build_proxied_handler(self, route: Route, scope: Scope, headers: dict[str, str]) -> Any:
        """Return the handler for a call with a header of `proxy_support`. It always writes a response stream."""

        async def handle_call(unused_payloads: Any, servicer_context: _ServicerContext) -> None:
            context = _GrpcContext(scope, servicer_context, self._stall_seconds)
            payloads: AsyncIterator[bytes] = _PayloadReader(servicer_context)
            async with contextlib.AsyncExitStack() as resources:
                if HEARTBEAT_HEADER in headers:
                    heartbeat_writer = await resources.enter_async_context(HeartbeatWriter(context.send))
                    context.send = heartbeat_writer.write
                if STAGED_REQUEST_HEADER in headers and self._staged_requests:
                    messages = self._staged_requests.consume_messages(headers[STAGED_REQUEST_HEADER])
                    payloads = await resources.enter_async_context(contextlib.aclosing(messages))
                result = await self._router.dispatch(route, payloads, context)
            if isinstance(result, CallFailure):
                await _abort_call(servicer_context, result)
            elif result is not None:
                with contextlib.suppress(grpc.aio.InternalError):  # The caller has disconnected.
                    await servicer_context.write(result)

        return grpc.stream_stream_rpc_method_handler(handle_call, response_serializer=_serialize_response)


class _PayloadReader:
    """Iterates over a call's encoded requests. gRPC's own iterator keeps the latest one in memory."""

    __slots__ = ("_read",)

    def __init__(self, servicer_context: _ServicerContext) -> None:
        self._read = servicer_context.read

    def __aiter__(self) -> _PayloadReader:
        return self

    async def __anext__(self) -> bytes:
        payload: bytes = await self._read()
        if not isinstance(payload, bytes):  # It is `grpc.aio.EOF`.
            raise StopAsyncIteration
        return payload


class _GrpcContext:
    """The `TransportContext` of a gRPC call."""

    __slots__ = ("_servicer_context", "_stall_seconds", "scope", "send")

    max_inline_parse_bytes = math.inf

    def __init__(self, scope: Scope, servicer_context: _ServicerContext, stall_seconds: float) -> None:
        self.scope = scope
        self._stall_seconds = stall_seconds
        self._servicer_context = servicer_context
        self.send: Any = servicer_context.write

    def get_peer(self) -> str:
        peer: str = self._servicer_context.peer()
        return peer

    def estimate_request_bytes(self, message_type: type[Message], payload: bytes, max_bytes: int) -> int:
        return estimate_message_bytes(message_type.DESCRIPTOR, payload, max_bytes)

    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        return parse_message(message_type, payload)

    def is_disconnect(self, error: Exception) -> bool:
        # gRPC raises these 2 types for a read or a write after the caller has disconnected.
        return self._servicer_context.done() or isinstance(error, grpc.aio.InternalError | grpc.aio.UsageError)

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        # The handler's task also sends the response. gRPC's own callbacks are skipped on some errors.
        task = asyncio.current_task()
        assert task is not None
        # gRPC cannot cancel a call from the server. It keeps an unread response until the connection closes.
        timer = task.get_loop().call_later(self._stall_seconds, disconnect_peer, self.get_peer())

        def finish_call(task: asyncio.Task[Any]) -> None:
            timer.cancel()
            callback()

        task.add_done_callback(finish_call)


def _build_rejecting_handler(failure: CallFailure) -> Any:
    async def reject_call(payloads: Any, servicer_context: _ServicerContext) -> None:
        await _abort_call(servicer_context, failure)

    # For a stream-stream handler gRPC does not read a request first, whatever the method's real type is.
    return grpc.stream_stream_rpc_method_handler(reject_call)


async def _abort_call(servicer_context: _ServicerContext, failure: CallFailure) -> None:
    await servicer_context.abort(grpc.StatusCode[failure.code], failure.message, failure.trailers)


def _serialize_response(response: Message) -> bytes:
    return response.SerializeToString()
