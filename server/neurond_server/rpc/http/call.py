"""One request on the HTTP port. `HttpCall` sends and receives JSON, and each protocol overrides what differs."""

import asyncio
import codecs
import contextlib
import math
import re
import time
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

from neurond_models.errors import InvalidArgumentError, NeurondError
from neurond_server.rpc.auth import Scope
from neurond_server.rpc.http.failures import (
    STATUSES_BY_CODE,
    HeaderPairs,
    RejectedRequestError,
    build_failure_headers,
    convert_failure,
    format_header,
)
from neurond_server.rpc.http.request_body import (
    ENCODINGS,
    IDENTITY_ENCODING,
    AsgiEvent,
    CallerDisconnectedError,
    Receive,
    RequestBody,
)
from neurond_server.rpc.message_size import SMALL_PAYLOAD_BYTES
from neurond_server.rpc.router import CallFailure, Route
from neurond_server.serving.memory_budget import MemoryBudget, Reservation
from neurond_server.uploads.data_size import estimate_json_bytes

type Send = Callable[[AsgiEvent], Awaitable[None]]

JSON_MEDIA_TYPE = b"application/json"
_JSON_HEADERS = ((b"content-type", JSON_MEDIA_TYPE), (b"x-content-type-options", b"nosniff"))
# The HTTP server queues a fixed number of chunks, so their size bounds the memory that a slow reader holds.
_RESPONSE_CHUNK_BYTES = 2**16
# The body, and its copies as a JSON value, as a message and as strings.
_BODY_COPY_COUNT = 6
# The memory of a response as Python objects and JSON text, as a multiple of its size as protobuf.
_JSON_RESPONSE_EXPANSION = 12
_MAX_INLINE_RESPONSE_BYTES = 2**16
_MAX_DISCARD_SECONDS = 1
# The end of msgspec's message for a syntax error.
_ERROR_OFFSET_PATTERN = re.compile(r"\(byte (\d+)\)$")
_EXCERPT_BYTES = 20

# ParseDict would accept a boolean as a number, and write a warning that is not JSON to the log.
warnings.filterwarnings("error", category=FutureWarning, module=json_format.__name__)
# Protobuf's JSON form uses the standard Base64 alphabet, for which ParseDict's URL-safe decoder warns.
warnings.filterwarnings("ignore", ".*URL-safe Base64", FutureWarning, json_format.__name__)

_decode_json_object = msgspec.json.Decoder(dict[str, Any]).decode
encode_json = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class PortLimits:
    budget: MemoryBudget
    max_message_bytes: int
    stall_seconds: float


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The result of routing a request."""

    call_type: type[HttpCall]
    # None if the endpoint calls no RPC.
    route: Route | None = None
    path_parameters: Mapping[str, str] = frozendict()


class HttpCall:
    """The `TransportContext` of one request."""

    # The media types that a POST request may have. The empty one stands for a request without a content type.
    media_types: ClassVar[tuple[bytes, ...]] = (JSON_MEDIA_TYPE,)
    encoding_header: ClassVar[bytes] = b"content-encoding"
    accepted_encodings_header: ClassVar[bytes] = b"accept-encoding"
    # Python code parses JSON, so a larger request would block the event loop.
    max_inline_parse_bytes: float = 2**16

    scope = Scope.NONE
    # The time at which the caller's timeout expires, on the clock of `time.monotonic`.
    deadline = math.inf
    is_received = False
    # Whether the ASGI event that ends the request body is still to be received.
    has_unread_body = True
    cancellation_error: NeurondError | None = None
    # The headers of CORS.
    response_headers: HeaderPairs = ()
    # It releases the memory of the response.
    done_callback: Callable[[], None] | None = None

    def __init__(
        self,
        endpoint: Endpoint,
        asgi_scope: AsgiEvent,
        headers: dict[bytes, bytes],
        receive: Receive,
        send: Send,
        limits: PortLimits,
    ) -> None:
        self.endpoint = endpoint
        self.asgi_scope = asgi_scope
        self.headers = headers
        self.receive = receive
        self.send_event = send
        self.limits = limits
        self.start_time = time.monotonic()

    def read_headers(self) -> None:
        """Apply the protocol's headers, or raise `RejectedRequestError`."""
        self.encoding = self.headers.get(self.encoding_header, IDENTITY_ENCODING).lower()
        if self.encoding not in ENCODINGS:
            expected = b", ".join(ENCODINGS)
            raise RejectedRequestError(
                "UNIMPLEMENTED",
                f"{self.encoding_header.decode()} must be one of {expected.decode()}, "
                f"not {format_header(self.encoding)}",
                415,
                [(self.accepted_encodings_header, expected)],
            )

    def get_complete_payload(self, event: AsgiEvent) -> bytes | None:
        """Return the encoded request if the first event has all of it, uncompressed."""
        if event.get("more_body") or event["type"] != "http.request" or self.encoding != IDENTITY_ENCODING:
            return None
        payload: bytes = event.get("body", b"")
        return payload

    async def iterate_payloads(self, first_event: AsgiEvent) -> AsyncGenerator[bytes]:
        body = RequestBody(first_event, self._receive_event, self.limits.budget, self.limits.max_message_bytes)
        payload = await self.read_payload(body)
        self.is_received = True
        yield payload

    async def _receive_event(self) -> AsgiEvent:
        event = await self.receive()
        self.has_unread_body = event.get("more_body", False)
        return event

    async def _discard_body(self) -> None:
        """Wait briefly for the end of the body. An earlier response resets an HTTP/2 stream, and curl then drops it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_DISCARD_SECONDS):
                while self.has_unread_body:
                    await self._receive_event()
                    await asyncio.sleep(0)  # A fast sender would otherwise keep the timeout and other calls waiting.

    async def read_payload(self, body: RequestBody) -> bytes:
        body.check_size(int(self.headers.get(b"content-length", 0)))
        return await body.read(None, self.encoding)

    async def send(self, response: Message) -> None:
        raise NotImplementedError("the HTTP port has no response streams")

    def get_peer(self) -> str:
        return str(self.asgi_scope.get("client"))

    def estimate_request_bytes(self, message_type: type[Message], payload: bytes, max_bytes: int) -> int:
        size_bytes = _BODY_COPY_COUNT * len(payload)
        if len(payload) > SMALL_PAYLOAD_BYTES:
            size_bytes += estimate_json_bytes(self.select_parsed_json(message_type, payload).decode("latin-1"))
        return size_bytes

    def select_parsed_json(self, message_type: type[Message], payload: bytes) -> bytes:
        """Return the part of the body that `parse_request` converts to Python objects."""
        return payload

    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        """Return the request of a route that has no body."""
        return message_type(**self.endpoint.path_parameters)

    def is_disconnect(self, error: Exception) -> bool:
        return isinstance(error, CallerDisconnectedError)

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        self.done_callback = callback

    def encode_response(self, response: Any) -> bytes:
        """Return the body for the RPC's `response`. It may be called in a thread."""
        raise NotImplementedError

    def get_content_headers(self) -> HeaderPairs:
        """Return the headers that describe the result of `encode_response`."""
        return _JSON_HEADERS

    async def send_response(self, response: Any) -> None:
        """Send the RPC's `response`. Raise a `NeurondError` only before anything is sent."""
        size_bytes = response.ByteSize()
        if size_bytes <= _MAX_INLINE_RESPONSE_BYTES:
            body = self.encode_response(response)
            await self.send_body(200, self.get_content_headers(), body)
            return
        with Reservation(self.limits.budget) as reservation:
            reservation.resize(_JSON_RESPONSE_EXPANSION * size_bytes)
            body = await asyncio.to_thread(self.encode_response, response)
            reservation.resize(min(len(body), reservation.size_bytes))
            await self.send_body(200, self.get_content_headers(), body)

    def get_failure_status(self, failure: CallFailure) -> int:
        if failure.code == "DEADLINE_EXCEEDED" and not self.is_received:
            return 408
        return 413 if failure.reason == "TOO_LARGE" else STATUSES_BY_CODE[failure.code]

    def convert_failure(self, failure: CallFailure) -> dict[str, Any]:
        return convert_failure(failure)

    async def send_failure(self, failure: CallFailure, status: int | None = None, headers: HeaderPairs = ()) -> None:
        if self.has_unread_body and self.asgi_scope["http_version"] == "2":
            await self._discard_body()
        headers = [*headers, *build_failure_headers(failure)]
        await self.send_json(status or self.get_failure_status(failure), self.convert_failure(failure), headers)

    async def send_json(self, status: int, value: object, headers: HeaderPairs = ()) -> None:
        await self.send_body(status, [*_JSON_HEADERS, *headers], encode_json(value))

    async def send_body(self, status: int, headers: HeaderPairs, body: bytes) -> None:
        headers = [*headers, *self.response_headers, (b"content-length", b"%d" % len(body))]
        await self.send_event({"type": "http.response.start", "status": status, "headers": headers})
        if len(body) <= _RESPONSE_CHUNK_BYTES:
            await self.send_event({"type": "http.response.body", "body": body})
        else:
            await self.send_parts([body])

    async def send_parts(self, parts: Iterable[bytes]) -> None:
        """Send a large body at the rate at which the caller reads it. Raise TimeoutError if the caller stalls."""
        for part in parts:
            for start in range(0, len(part), _RESPONSE_CHUNK_BYTES):
                chunk = part[start : start + _RESPONSE_CHUNK_BYTES]
                async with asyncio.timeout(self.limits.stall_seconds):
                    await self.send_event({"type": "http.response.body", "body": chunk, "more_body": True})
                await asyncio.sleep(0)  # A fast reader would otherwise keep other calls waiting.
        await self.send_event({"type": "http.response.body"})


def decode_json[T](decode: Callable[[bytes], T], payload: bytes) -> T:
    """Return the result of the msgspec decoder `decode`, or raise `InvalidArgumentError`."""
    payload = payload.removeprefix(codecs.BOM_UTF8)  # Windows tools write one.
    try:
        return decode(payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArgumentError(f"the request body is invalid: {_describe_json_error(error, payload)}") from None


def _describe_json_error(error: Exception, payload: bytes) -> str:
    """Return the message of `error`, with the text at the offset of a syntax error."""
    message = f"{error!s:.500}"
    if match := _ERROR_OFFSET_PATTERN.search(message):
        offset = int(match[1])
        excerpt = payload[offset : offset + _EXCERPT_BYTES].decode(errors="replace")
        message += f" at {excerpt!r}"
        if excerpt.startswith(("NaN", "Infinity")):  # Python's `json` module writes these by default.
            message += "; JSON has no NaN or Infinity, so send null for a missing value"
    return message


def parse_json_message[M: Message](payload: bytes, out: M) -> M:
    """Merge protobuf's JSON form into `out` and return it, or raise `InvalidArgumentError`."""
    fields = decode_json(_decode_json_object, payload)
    try:
        return json_format.ParseDict(fields, out)
    # ParseDict raises the built-in errors for a value of an unexpected JSON type.
    except (json_format.ParseError, TypeError, ValueError, OverflowError, RecursionError, FutureWarning) as error:
        raise InvalidArgumentError(f"the JSON is not a valid {out.DESCRIPTOR.name}: {error!s:.1000}") from None
