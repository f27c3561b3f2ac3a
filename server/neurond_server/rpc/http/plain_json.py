"""The plain JSON routes under /v1, and the probes."""

from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import parse_qsl

import msgspec
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2

from neurond_models.errors import InvalidArgumentError, UnavailableError
from neurond_server.rpc.http import model_pages, plain_responses
from neurond_server.rpc.http.call import HttpCall, encode_json
from neurond_server.rpc.http.failures import RejectedRequestError, format_header
from neurond_server.rpc.http.plain_requests import get_body_format
from neurond_server.rpc.http.plain_responses import PlainResponse
from neurond_server.serving.reference_resolver import parse_reference_cached


class RowsCall(HttpCall):
    """A call that sends rows to a model."""

    convert_response: ClassVar[Callable[[str, Any], PlainResponse]]

    def read_headers(self) -> None:
        super().read_headers()
        if query := self.asgi_scope["query_string"]:
            raise RejectedRequestError(
                "INVALID_ARGUMENT", f"options belong in the JSON body, not in the query {format_header(query)}"
            )

    def select_parsed_json(self, message_type: type[Message], payload: bytes) -> bytes:
        return get_body_format(message_type).select_parsed_json(payload)

    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        request: M = get_body_format(message_type).parse_request(self.endpoint.path_parameters["model"], payload)
        return request

    async def send_response(self, response: Message) -> None:
        model_name = parse_reference_cached(self.endpoint.path_parameters["model"]).name
        plain_response = type(self).convert_response(model_name, response)
        if plain_response.is_small():
            await self.send_body(200, self.get_content_headers(), plain_response.encode())
            return
        headers = [*self.get_content_headers(), *self.response_headers]
        await self.send_event({"type": "http.response.start", "status": 200, "headers": headers})
        await self.send_parts(plain_response.iterate_parts())


class PredictCall(RowsCall):
    convert_response = plain_responses.convert_answer


class ForecastCall(RowsCall):
    convert_response = plain_responses.convert_forecast


class ExplainCall(RowsCall):
    convert_response = plain_responses.convert_explanation


class ModelPageCall(HttpCall):
    def encode_response(self, response: Any) -> bytes:
        return encode_json(model_pages.convert_model_page(response))


class ModelListQuery(msgspec.Struct, forbid_unknown_fields=True):
    name: str = ""
    page_size: int = 0
    page_token: str = ""


class ModelListCall(HttpCall):
    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        parameters = dict(parse_qsl(self.asgi_scope["query_string"].decode(errors="replace")))
        try:
            return message_type(**msgspec.structs.asdict(msgspec.convert(parameters, ModelListQuery, strict=False)))
        except ValueError as error:
            raise InvalidArgumentError(f"the query is invalid: {error!s:.500}") from None

    def encode_response(self, response: Any) -> bytes:
        return encode_json(model_pages.convert_model_list(response))


class LivenessCall(HttpCall):
    def encode_response(self, response: Any) -> bytes:
        return encode_json({"status": "ok"})


class ReadinessCall(LivenessCall):
    def encode_response(self, response: Any) -> bytes:
        if response.status != health_pb2.HealthCheckResponse.SERVING:
            raise UnavailableError("the server is starting or stopping")
        return super().encode_response(response)
