"""Routes calls to handlers. Tokens, limits, error translation and call metrics are applied here, and only here.

A transport adapter takes 2 steps for each call:

1. `RpcRouter.admit`, with the headers alone, so that the request of a rejected call is never read.
2. `RpcRouter.dispatch`, with the encoded request. The adapter cancels that task if the caller disconnects.

A handler is a method with the name of its RPC, which takes the request and a `CallContext`, and raises the errors of
`neurond_models`. A request stream is an async iterator. For a response stream, the handler is an async generator, or
a coroutine that awaits `context.send_response`.
"""

import asyncio
import contextlib
import functools
import inspect
import logging
import math
import time
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from neurond.protocol.status import FAILURE_TRAILER, REASON_TRAILER, to_status
from neurond.v1 import job_pb2
from neurond_models.errors import BusyError, InvalidArgumentError, NeurondError
from neurond_server import metrics
from neurond_server.logs import convert_exception, log_event
from neurond_server.rpc.admission import CallSlots, ReceiveLimiter
from neurond_server.rpc.auth import Headers, Scope, TokenAuthenticator, build_access_error, get_required_scope
from neurond_server.rpc.call_context import CallContext, TransportContext
from neurond_server.rpc.message_size import SMALL_PAYLOAD_BYTES
from neurond_server.serving.memory_budget import MemoryBudget, Reservation
from neurond_server.settings import MIB, Settings

type Handler = Callable[[Any, CallContext], Awaitable[Message | None]]

# The methods with which an operator inspects and repairs a server. Each has its own slots, so no load can block it.
_CONTROL_METHOD_NAMES = frozenset(
    {
        "CancelJob",
        "DeleteModel",
        "GetJob",
        "GetModel",
        "ListJobs",
        "ListModels",
        "ServerLive",
        "ServerReady",
        "SetAlias",
    }
)
_MIN_CONTROL_SLOT_COUNT = 1000
_MIN_STREAM_SLOT_COUNT = 10_000
# The receive permits allow for this fraction of the budget in messages of the maximum size.
_RECEIVE_BUDGET_FRACTION = 0.25
_MIN_RECEIVE_PERMIT_COUNT = 2
_MAX_INLINE_ESTIMATE_BYTES = 2 * MIB
# After a message that needs more than this fraction of the budget, the stream's next one requires a receive permit.
_LARGE_MESSAGE_BUDGET_FRACTION = 1 / 32
# A request that needs no more than this is parsed under any --max-pending-mib. The SDK's chunks are smaller.
_ALWAYS_PARSED_BYTES = 16 * MIB


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    descriptor: MethodDescriptor
    request_type: type[Message]
    required_scope: Scope
    # Whether only the caller ends the call. It may be idle for any time, and a graceful shutdown does not wait for it.
    is_long_lived: bool
    # Whether it is a health check or a control method, which waits for no other call.
    is_control: bool
    is_unary: bool
    slots: CallSlots
    handler: Handler


@dataclass(frozen=True, slots=True)
class CallFailure:
    """The status of a failed call, for an adapter to send."""

    # The name of the canonical status code, such as "NOT_FOUND".
    code: str
    message: str
    # The reason and the error details.
    trailers: tuple[tuple[str, str | bytes], ...]

    @classmethod
    def from_error(cls, error: NeurondError) -> CallFailure:
        code, message, trailers = to_status(error)
        return cls(code.name, message, trailers)

    @classmethod
    def from_code(cls, code: str, message: str) -> CallFailure:
        """Return a failure whose reason is the name of its code, for an error of the transport."""
        return cls(code, message, ((REASON_TRAILER, code),))

    @property
    def reason(self) -> str:
        return str(dict(self.trailers)[REASON_TRAILER])

    def decode_details(self) -> job_pb2.Failure:
        """Return the `Failure` message, without its `message` field."""
        details = job_pb2.Failure(reason=self.reason)
        if isinstance(encoded_details := dict(self.trailers).get(FAILURE_TRAILER), bytes):
            details.MergeFromString(encoded_details)
        return details


class RpcRouter:
    def __init__(self, settings: Settings, authenticator: TokenAuthenticator, records_calls: bool = True) -> None:
        """With `records_calls=False`, calls appear in neither the metrics nor the debug log."""
        self._settings = settings
        self.authenticator = authenticator
        self._records_calls = records_calls
        self._logs_calls = settings.log_level == "debug"
        self._finite_call_count = 0
        self.call_slots = CallSlots(settings.max_calls, f"--max-calls={settings.max_calls}")
        stream_slot_count = max(_MIN_STREAM_SLOT_COUNT, settings.max_calls)
        self._stream_slots = CallSlots(stream_slot_count, f"{stream_slot_count:,} open streams")
        self.memory_budget = MemoryBudget(settings.max_pending_mib * MIB)
        permit_count = int(_RECEIVE_BUDGET_FRACTION * settings.max_pending_mib / settings.max_message_mib)
        permit_count = max(_MIN_RECEIVE_PERMIT_COUNT, permit_count)
        self._receive_limiter = ReceiveLimiter(permit_count)
        # Separate, so that an idle stream with a permit does not delay unary calls.
        self._stream_receive_limiter = ReceiveLimiter(permit_count)
        # Estimating and parsing hold the GIL, so more threads would only take turns away from the event loop.
        self._parse_thread_pool = ThreadPoolExecutor(1, "parse")
        self.service_names: list[str] = []
        # Keyed by "/package.Service/Method".
        self.routes: dict[str, Route] = {}

    @property
    def has_finite_calls(self) -> bool:
        """Whether a call is in progress that is not long-lived."""
        return self._finite_call_count > 0

    def add_service(
        self,
        service: Any,
        handler_groups: Iterable[object],
        overrides: Iterable[object] = (),
        method_names: Collection[str] | None = None,
    ) -> None:
        """Route each method in the descriptor `service` to the method of the same name in one of `handler_groups`.

        A method of `overrides` takes precedence. `method_names` restricts the service to some of its methods. Raise
        ValueError if a method has no handler or 2 handlers, or if a handler has no method.
        """
        expected_names = set(service.methods_by_name if method_names is None else method_names)
        handlers = _collect_handlers(handler_groups) | _collect_handlers(overrides)
        if unknown_names := handlers.keys() - expected_names:
            raise ValueError(f"the handlers {sorted(unknown_names)} match no method of {service.full_name}")
        if unrouted_names := expected_names - handlers.keys():
            raise ValueError(f"the methods {sorted(unrouted_names)} of {service.full_name} have no handler")
        self.service_names.append(service.full_name)
        for name, handler in handlers.items():
            self.routes[f"/{service.full_name}/{name}"] = self._build_route(service.methods_by_name[name], handler)

    def admit(self, route: Route, headers: Headers | None) -> Scope | CallFailure:
        """Return the caller's scope, or the failure with which to reject the call before its request is read."""
        if route.required_scope is Scope.NONE:  # Health checks must succeed under any load.
            return Scope.NONE
        scope = self.authenticator.get_scope(headers)
        if scope < route.required_scope:
            return self._reject_call(route, build_access_error(route.name, scope))
        return self.check_slots(route) or scope

    def check_slots(self, route: Route) -> CallFailure | None:
        """Return the failure with which to reject a call because too many are in progress."""
        try:
            route.slots.check_available()
        except BusyError as error:
            return self._reject_call(route, error)
        return None

    async def dispatch(
        self, route: Route, payloads: AsyncIterator[bytes] | bytes, transport: TransportContext
    ) -> Message | CallFailure | None:
        """Run an admitted call. `payloads` reads the encoded requests on demand, and must not keep them in memory.

        If a single request is already in memory, `payloads` may be its bytes.

        Return the response or the failure. Return None after a response stream, or if the caller disconnected.
        """
        start_time = time.perf_counter()
        code = "CANCELLED"
        reservation = Reservation(self.memory_budget)
        context = CallContext(transport, reservation, self._settings.stall_seconds)
        response = None
        route.slots.used_count += 1
        if not route.is_long_lived:
            self._finite_call_count += 1
        try:
            # Only the handler refers to the request, so it can free the request before it returns.
            if isinstance(payloads, bytes):
                if len(payloads) <= SMALL_PAYLOAD_BYTES:
                    response = await route.handler(_parse_small_request(route, payloads, context), context)
                else:
                    response = await route.handler(await self._parse_large_request(route, payloads, context), context)
            elif route.descriptor.client_streaming:
                response = await route.handler(self._receive_requests(route, payloads, context), context)
            else:
                response = await route.handler(await self._receive_single_request(route, payloads, context), context)
            code = "OK"
            return response
        except Exception as error:
            if transport.is_disconnect(error):
                return None
            failure = CallFailure.from_error(convert_exception(error))
            code = failure.code
            # A traceback can be part of a reference cycle, which would keep the rows until a garbage collection.
            traceback.clear_frames(error.__traceback__)
            return failure
        finally:
            if response is not None and reservation.is_running:
                transport.add_done_callback(reservation.release)
            else:
                reservation.release()
            route.slots.used_count -= 1
            if not route.is_long_lived:
                self._finite_call_count -= 1
            self._record_call(route, code, time.perf_counter() - start_time)

    def _build_route(self, method: MethodDescriptor, handler: Any) -> Route:
        required_scope = get_required_scope(method.full_name)
        is_bidirectional = method.client_streaming and method.server_streaming
        is_health_check = required_scope is Scope.NONE
        slots = self.call_slots
        if is_health_check:
            slots = CallSlots(math.inf, "infinite")
        elif method.name in _CONTROL_METHOD_NAMES:
            slot_count = max(_MIN_CONTROL_SLOT_COUNT, self._settings.max_calls)
            slots = CallSlots(slot_count, f"{slot_count:,} for {method.name}")
        elif is_bidirectional or method.name == "WatchJob":
            slots = self._stream_slots
        return Route(
            name=method.name,
            descriptor=method,
            request_type=GetMessageClass(method.input_type),
            required_scope=required_scope,
            is_long_lived=is_bidirectional or is_health_check,
            is_control=is_health_check or method.name in _CONTROL_METHOD_NAMES,
            is_unary=not (method.client_streaming or method.server_streaming),
            slots=slots,
            handler=self._wrap_generator(handler) if inspect.isasyncgenfunction(handler) else handler,
        )

    def _wrap_generator(self, handler: Callable[[Any, CallContext], AsyncGenerator[Message]]) -> Handler:
        async def send_responses(request: Any, context: CallContext) -> None:
            async with contextlib.aclosing(handler(request, context)) as responses:
                async for response in responses:
                    await context.send_response(response)

        return send_responses

    async def _receive_single_request(
        self, route: Route, payloads: AsyncIterator[bytes], context: CallContext
    ) -> Message:
        read_payload = functools.partial(anext, payloads, None)
        transfer: Awaitable[bytes | None]
        if route.is_control:
            transfer = read_payload()
        else:
            transfer = self._receive_limiter.receive(read_payload, context.transport.get_peer)
        payload = await context.apply_stall_timeout(transfer, "sent")
        if payload is None:
            raise InvalidArgumentError(f"{route.name} requires 1 request message, and the call has none")
        if inspect.isasyncgen(payloads):
            await payloads.aclose()  # Its frame refers to the payload.
        if len(payload) <= SMALL_PAYLOAD_BYTES:
            return _parse_small_request(route, payload, context)
        return await self._parse_large_request(route, payload, context)

    async def _parse_large_request(self, route: Route, payload: bytes, context: CallContext) -> Message:
        await self._measure_request(route, payload, context)
        context.reservation.resize(context.request_bytes)
        transport = context.transport
        if len(payload) <= transport.max_inline_parse_bytes:
            return transport.parse_request(route.request_type, payload)
        return await asyncio.get_running_loop().run_in_executor(
            self._parse_thread_pool, transport.parse_request, route.request_type, payload
        )

    async def _receive_requests(
        self, route: Route, payloads: AsyncIterator[bytes], context: CallContext
    ) -> AsyncIterator[Message]:
        """Yield each request. No variable refers to it meanwhile, so an idle stream holds no message."""
        large_message_bytes = _LARGE_MESSAGE_BUDGET_FRACTION * self.memory_budget.max_bytes
        needs_permit = True
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield await self._receive_next_request(route, payloads, context, needs_permit)
                needs_permit = context.request_bytes > large_message_bytes

    async def _receive_next_request(
        self, route: Route, payloads: AsyncIterator[bytes], context: CallContext, needs_permit: bool
    ) -> Message:
        transfer: Awaitable[bytes | None]
        if needs_permit:
            transfer = self._stream_receive_limiter.receive(
                functools.partial(anext, payloads, None), context.transport.get_peer, may_be_idle=route.is_long_lived
            )
        else:
            transfer = anext(payloads)
        payload = await (transfer if route.is_long_lived else context.apply_stall_timeout(transfer, "sent"))
        if payload is None:
            raise StopAsyncIteration
        await self._measure_request(route, payload, context)
        if context.request_bytes > _ALWAYS_PARSED_BYTES:
            # The handler reserves what it keeps. This only checks that there is room to parse the message.
            with Reservation(self.memory_budget) as reservation:
                reservation.resize(context.request_bytes)
        return context.transport.parse_request(route.request_type, payload)

    async def _measure_request(self, route: Route, payload: bytes, context: CallContext) -> None:
        """Set `context.request_bytes`."""
        estimate_bytes = context.transport.estimate_request_bytes
        budget = self.memory_budget
        max_bytes = max(budget.max_bytes, _ALWAYS_PARSED_BYTES)
        if len(payload) <= _MAX_INLINE_ESTIMATE_BYTES:
            size_bytes = estimate_bytes(route.request_type, payload, max_bytes)
        else:
            with Reservation(budget) as reservation:
                reservation.resize(min(len(payload), budget.max_bytes))
                size_bytes = await asyncio.get_running_loop().run_in_executor(
                    self._parse_thread_pool, estimate_bytes, route.request_type, payload, max_bytes
                )
        context.request_bytes = size_bytes if size_bytes > _ALWAYS_PARSED_BYTES else min(size_bytes, budget.max_bytes)

    def _reject_call(self, route: Route, error: NeurondError) -> CallFailure:
        failure = CallFailure.from_error(error)
        self._record_call(route, failure.code, 0)
        return failure

    def _record_call(self, route: Route, code: str, seconds: float) -> None:
        if not self._records_calls:
            return
        metrics.recorder.record_call(route.name, code, seconds)
        if self._logs_calls:
            log_event("call ended", logging.DEBUG, method=route.name, code=code, seconds=round(seconds, 6))


def _parse_small_request(route: Route, payload: bytes, context: CallContext) -> Message:
    """Parse a request that fits in any budget and needs no thread. That of a control method reserves no memory."""
    transport = context.transport
    if not route.is_control:
        context.request_bytes = transport.estimate_request_bytes(route.request_type, payload, _ALWAYS_PARSED_BYTES)
        context.reservation.resize(context.request_bytes)
    return transport.parse_request(route.request_type, payload)


def _collect_handlers(handler_groups: Iterable[object]) -> dict[str, Any]:
    """Return the handlers by name. A handler is an attribute whose name starts with an uppercase letter."""
    handlers = {}
    for group in handler_groups:
        for name in dir(group):
            if not name[0].isupper():
                continue
            if name in handlers:
                raise ValueError(f"the method {name} has a second handler in {type(group).__name__}")
            handlers[name] = getattr(group, name)
    return handlers
