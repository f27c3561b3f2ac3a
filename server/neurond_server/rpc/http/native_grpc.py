"""The unary calls of gRPC over HTTP/2: https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md."""

import base64
import struct
from urllib.parse import quote

from google.protobuf.message import Message
from grpc import StatusCode

from neurond.protocol.status import UNESCAPED_STATUS_BYTES
from neurond_models.errors import InvalidArgumentError
from neurond_server.rpc.http.connect import ProtobufCall
from neurond_server.rpc.http.failures import HeaderPairs, RejectedRequestError, format_header
from neurond_server.rpc.http.request_body import IDENTITY_ENCODING, AsgiEvent, RequestBody
from neurond_server.rpc.router import CallFailure

# Whether the message is compressed, and its length.
_MESSAGE_PREFIX = struct.Struct(">BI")
_SECONDS_BY_TIMEOUT_UNIT = frozendict({b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9})
_MAX_TIMEOUT_DIGIT_COUNT = 8
_MAX_SINGLE_EVENT_BYTES = 2**16
_RESPONSE_HEADERS = ((b"content-type", b"application/grpc"),)
_START_EVENT = {"type": "http.response.start", "status": 200, "headers": _RESPONSE_HEADERS, "trailers": True}
_OK_TRAILERS_EVENT = {"type": "http.response.trailers", "headers": ((b"grpc-status", b"0"),)}


class GrpcCall(ProtobufCall):
    media_types = (b"application/grpc", b"application/grpc+proto")
    encoding_header = b"grpc-encoding"
    accepted_encodings_header = b"grpc-accept-encoding"

    def read_headers(self) -> None:
        super().read_headers()
        if "http.response.trailers" not in self.asgi_scope["extensions"]:
            raise RejectedRequestError("INVALID_ARGUMENT", "a gRPC request needs the header 'te: trailers'")
        timeout = self.headers.get(b"grpc-timeout")
        if timeout is not None:
            digits = timeout[:-1]
            unit_seconds = _SECONDS_BY_TIMEOUT_UNIT.get(timeout[-1:])
            if not (unit_seconds and digits.isdigit() and len(digits) <= _MAX_TIMEOUT_DIGIT_COUNT):
                raise RejectedRequestError(
                    "INVALID_ARGUMENT", f"grpc-timeout must be 1 to 8 digits and a unit, not {format_header(timeout)}"
                )
            self.deadline = self.start_time + int(digits) * unit_seconds

    def get_complete_payload(self, event: AsgiEvent) -> bytes | None:
        frame: bytes = event.get("body", b"")
        payload = frame[_MESSAGE_PREFIX.size :]
        return payload if frame.startswith(_MESSAGE_PREFIX.pack(False, len(payload))) else None

    async def read_payload(self, body: RequestBody) -> bytes:
        is_compressed, size_bytes = _MESSAGE_PREFIX.unpack(await body.read(_MESSAGE_PREFIX.size))
        if is_compressed and self.encoding == IDENTITY_ENCODING:
            raise InvalidArgumentError("the message is compressed, but the request has no grpc-encoding")
        body.check_size(size_bytes)
        return await body.read(size_bytes, self.encoding if is_compressed else IDENTITY_ENCODING)

    async def send_response(self, response: Message) -> None:
        payload = response.SerializeToString()
        prefix = _MESSAGE_PREFIX.pack(False, len(payload))
        await self.send_event(_START_EVENT)
        if len(payload) <= _MAX_SINGLE_EVENT_BYTES:
            await self.send_event({"type": "http.response.body", "body": prefix + payload})
        else:
            await self.send_parts([prefix, payload])
        await self.send_event(_OK_TRAILERS_EVENT)

    async def send_failure(self, failure: CallFailure, status: int | None = None, headers: HeaderPairs = ()) -> None:
        """Send a response that consists of trailers, which gRPC's clients may retry."""
        code_number, _ = StatusCode[failure.code].value
        # The HTTP server rejects a value that ends in a space.
        message = quote(failure.message.strip(), safe=UNESCAPED_STATUS_BYTES)
        trailers = [*_RESPONSE_HEADERS, *headers, (b"grpc-status", b"%d" % code_number)]
        trailers.append((b"grpc-message", message.encode()))
        for name, value in failure.trailers:
            encoded_value = base64.b64encode(value).rstrip(b"=") if isinstance(value, bytes) else value.encode()
            trailers.append((name.encode(), encoded_value))
        await self.send_event({"type": "http.response.start", "status": 200, "headers": trailers})
        await self.send_event({"type": "http.response.body"})
