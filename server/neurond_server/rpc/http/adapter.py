"""Connects an ASGI server to an `RpcRouter`."""

import asyncio
import functools
from collections.abc import AsyncIterator

from google.protobuf.message import Message

from neurond.protocol.proxy_support import STAGED_REQUEST_HEADER
from neurond_server.logs import convert_exception
from neurond_server.rpc.auth import Headers, Scope, build_access_error
from neurond_server.rpc.http.browser_policy import BrowserPolicy, build_preflight_headers
from neurond_server.rpc.http.call import HttpCall, PortLimits, Send
from neurond_server.rpc.http.call_monitor import CallMonitor
from neurond_server.rpc.http.endpoints import OPENAPI_PATH, EndpointTable, select_rejection_endpoint
from neurond_server.rpc.http.failures import RejectedRequestError
from neurond_server.rpc.http.request_body import AsgiEvent, Receive
from neurond_server.rpc.router import CallFailure, Route, RpcRouter
from neurond_server.settings import MIB, Settings
from neurond_server.uploads.staged_requests import StagedRequests
lazy from neurond_server.rpc.http.openapi import build_openapi_document

_MAX_CACHED_ENDPOINTS = 1024
_STAGED_REQUEST_HEADER = STAGED_REQUEST_HEADER.encode()


class HttpAdapter:
    def __init__(self, settings: Settings, router: RpcRouter, staged_requests: StagedRequests, grpc_port: str) -> None:
        self._router = router
        self._staged_requests = staged_requests
        self._browser_policy = BrowserPolicy(settings, router.authenticator.has_tokens)
        self._limits = PortLimits(router.memory_budget, settings.max_message_mib * MIB, settings.stall_seconds)
        self._monitor = CallMonitor()
        endpoints = EndpointTable(router.routes, grpc_port)
        self._find_endpoint_cached = functools.lru_cache(_MAX_CACHED_ENDPOINTS)(endpoints.find_endpoint)
        # It includes the requests whose response is being sent.
        self.active_request_count = 0

    async def handle_request(self, asgi_scope: AsgiEvent, receive: Receive, send: Send) -> None:
        """The ASGI application."""
        if asgi_scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        headers = dict(asgi_scope["headers"])
        raw_path = asgi_scope["raw_path"]
        content_type = headers.get(b"content-type")
        rejection = None
        try:
            endpoint = self._find_endpoint_cached(asgi_scope["method"], raw_path, content_type)
        except RejectedRequestError as error:
            endpoint = select_rejection_endpoint(raw_path, content_type)
            rejection = error
        call = endpoint.call_type(endpoint, asgi_scope, headers, receive, send, self._limits)
        self.active_request_count += 1
        try:
            await self._answer_call(call, rejection)
        except OSError:  # The caller has disconnected, or has stopped reading the response.
            pass
        finally:
            self.active_request_count -= 1
            if call.done_callback is not None:
                call.done_callback()

    async def _answer_call(self, call: HttpCall, routing_error: RejectedRequestError | None) -> None:
        route = call.endpoint.route
        try:
            call.response_headers = self._browser_policy.check_request(call.headers)
            if call.response_headers and call.asgi_scope["method"] == "OPTIONS":
                await call.send_body(200, build_preflight_headers(call.headers), b"")
                return
            if routing_error is not None:
                raise routing_error
            call.read_headers()
        except RejectedRequestError as error:
            await call.send_failure(error.failure, error.status, error.headers)
            return
        if route is None:
            await self._send_openapi_document(call)
            return
        result = await self._dispatch_call(route, call)
        if isinstance(result, CallFailure):
            await call.send_failure(result)
        elif result is not None:
            try:
                await call.send_response(result)
            except OSError:
                raise
            except Exception as error:
                await call.send_failure(CallFailure.from_error(convert_exception(error)))

    async def _dispatch_call(self, route: Route, call: HttpCall) -> Message | CallFailure | None:
        admission = self._router.admit(route, _get_authorization(call))
        if isinstance(admission, CallFailure):
            return admission
        call.scope = admission
        self._monitor.add_call(call)
        try:
            event = await call.receive()
            call.has_unread_body = event.get("more_body", False)
            # The call holds no slot until its body starts to arrive, and other calls may have taken the last one.
            if failure := self._router.check_slots(route):
                return failure
            payloads: bytes | AsyncIterator[bytes] | None = call.get_complete_payload(event)
            if staged_id := call.headers.get(_STAGED_REQUEST_HEADER):
                payloads = self._staged_requests.consume_messages(staged_id.decode("latin-1"))
            call.is_received = payloads is not None
            if payloads is None:
                payloads = call.iterate_payloads(event)
            return await self._router.dispatch(route, payloads, call)
        except asyncio.CancelledError:
            if call.cancellation_error is None:
                raise
            return CallFailure.from_error(call.cancellation_error)
        finally:
            self._monitor.remove_call(call)

    async def _send_openapi_document(self, call: HttpCall) -> None:
        """Like server reflection, this requires a token of any scope."""
        if self._router.authenticator.get_scope(_get_authorization(call)) is Scope.NONE:
            await call.send_failure(CallFailure.from_error(build_access_error(OPENAPI_PATH, Scope.NONE)))
        else:
            await call.send_json(200, self._openapi_document)

    @functools.cached_property
    def _openapi_document(self) -> object:
        return build_openapi_document(self._router.routes, self._router.authenticator.has_tokens)


def _get_authorization(call: HttpCall) -> Headers | None:
    value = call.headers.get(b"authorization")
    return None if value is None else [("authorization", value.decode("latin-1"))]
