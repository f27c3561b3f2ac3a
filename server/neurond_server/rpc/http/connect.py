"""The unary calls of the Connect protocol: https://connectrpc.com/docs/protocol."""

import base64
import math
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from neurond_server.rpc.http.call import HttpCall, encode_json, parse_json_message
from neurond_server.rpc.http.failures import STATUSES_BY_CODE, HeaderPairs, RejectedRequestError, format_header
from neurond_server.rpc.message_size import estimate_message_bytes, parse_message
from neurond_server.rpc.router import CallFailure

PROTOBUF_MEDIA_TYPE = b"application/proto"
_MAX_TIMEOUT_DIGIT_COUNT = 10
_END_OF_STREAM_FLAG = b"\x02"


class ConnectCall(HttpCall):
    """A call whose messages are in protobuf's JSON form."""

    def read_headers(self) -> None:
        super().read_headers()
        version = self.headers.get(b"connect-protocol-version", b"1")
        if version != b"1":
            raise RejectedRequestError(
                "INVALID_ARGUMENT", f"connect-protocol-version must be 1, not {format_header(version)}"
            )
        timeout = self.headers.get(b"connect-timeout-ms")
        if timeout is not None:
            if not timeout.isdigit() or len(timeout) > _MAX_TIMEOUT_DIGIT_COUNT:
                raise RejectedRequestError(
                    "INVALID_ARGUMENT", f"connect-timeout-ms must have 1 to 10 digits, not {format_header(timeout)}"
                )
            self.deadline = self.start_time + int(timeout) / 1000

    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        return parse_json_message(payload, message_type())

    def encode_response(self, response: Message) -> bytes:
        return encode_json(json_format.MessageToDict(response))

    def get_failure_status(self, failure: CallFailure) -> int:
        return STATUSES_BY_CODE[failure.code]

    def convert_failure(self, failure: CallFailure) -> dict[str, Any]:
        details = failure.decode_details()
        value = base64.b64encode(details.SerializeToString()).rstrip(b"=").decode()
        return super().convert_failure(failure) | {"details": [{"type": details.DESCRIPTOR.full_name, "value": value}]}


class ProtobufCall(HttpCall):
    """A call whose messages are in protobuf's binary form."""

    max_inline_parse_bytes = math.inf

    def estimate_request_bytes(self, message_type: type[Message], payload: bytes, max_bytes: int) -> int:
        return estimate_message_bytes(message_type.DESCRIPTOR, payload, max_bytes)

    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        return parse_message(message_type, payload)


class ConnectProtobufCall(ProtobufCall, ConnectCall):
    media_types = (PROTOBUF_MEDIA_TYPE,)

    async def send_response(self, response: Message) -> None:
        await self.send_body(200, [(b"content-type", PROTOBUF_MEDIA_TYPE)], response.SerializeToString())


class ConnectStreamCall(ConnectCall):
    """A streaming call, which always fails. Its client expects the error in an end-of-stream message."""

    media_types = (b"application/connect+json", b"application/connect+proto")

    async def send_failure(self, failure: CallFailure, status: int | None = None, headers: HeaderPairs = ()) -> None:
        if failure.code != "UNIMPLEMENTED" or status is not None:
            await super().send_failure(failure, status, headers)
            return
        message = encode_json({"error": self.convert_failure(failure)})
        body = _END_OF_STREAM_FLAG + len(message).to_bytes(4) + message
        await self.send_body(200, [(b"content-type", self.headers[b"content-type"])], body)
