"""The routes of the HTTP port."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from neurond_server.rpc.http import connect, open_inference_rest, plain_json
from neurond_server.rpc.http.call import Endpoint, HttpCall
from neurond_server.rpc.http.failures import RejectedRequestError, format_header
from neurond_server.rpc.http.native_grpc import GrpcCall
from neurond_server.rpc.router import Route

OPENAPI_PATH = "/openapi.json"
_MODELS = "/neurond.v1.ModelService/"
_INFERENCE = "/inference.GRPCInferenceService/"
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_RPC_CALL_TYPES = (connect.ConnectCall, connect.ConnectProtobufCall, GrpcCall)
_CALL_TYPES_BY_MEDIA_TYPE = {
    media_type: call_type
    for call_type in (*_RPC_CALL_TYPES, connect.ConnectStreamCall)
    for media_type in call_type.media_types
}


class RestRoute(NamedTuple):
    method: str
    # A path parameter is written as {name}.
    path_template: str
    call_type: type[HttpCall]
    # The key in `RpcRouter.routes`.
    rpc_path: str


REST_ROUTES = (
    RestRoute("POST", "/v1/models/{model}/predict", plain_json.PredictCall, f"{_MODELS}Predict"),
    RestRoute("POST", "/v1/models/{model}/forecast", plain_json.ForecastCall, f"{_MODELS}Forecast"),
    RestRoute("POST", "/v1/models/{model}/explain", plain_json.ExplainCall, f"{_MODELS}Explain"),
    RestRoute("GET", "/v1/models", plain_json.ModelListCall, f"{_MODELS}ListModels"),
    RestRoute("GET", "/v1/models/{model}", plain_json.ModelPageCall, f"{_MODELS}GetModel"),
    RestRoute("GET", "/healthz", plain_json.LivenessCall, _HEALTH_CHECK),
    RestRoute("GET", "/readyz", plain_json.ReadinessCall, _HEALTH_CHECK),
    RestRoute("GET", "/v2", open_inference_rest.ServerMetadataCall, f"{_INFERENCE}ServerMetadata"),
    RestRoute("GET", "/v2/health/live", open_inference_rest.MetadataCall, f"{_INFERENCE}ServerLive"),
    RestRoute("GET", "/v2/health/ready", open_inference_rest.ReadyCall, f"{_INFERENCE}ServerReady"),
    *(
        route
        for prefix in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        for route in (
            RestRoute("GET", prefix, open_inference_rest.MetadataCall, f"{_INFERENCE}ModelMetadata"),
            RestRoute("GET", f"{prefix}/config", open_inference_rest.ConfigCall, f"{_INFERENCE}ModelConfig"),
            RestRoute("GET", f"{prefix}/ready", open_inference_rest.ReadyCall, f"{_INFERENCE}ModelReady"),
            RestRoute("POST", f"{prefix}/infer", open_inference_rest.InferCall, f"{_INFERENCE}ModelInfer"),
        )
    ),
)


class EndpointTable:
    def __init__(self, routes: Mapping[str, Route], grpc_port: str) -> None:
        self._routes = routes
        self._grpc_port = grpc_port
        self._patterns = {
            re.compile(re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", route.path_template) + "/?"): route
            for route in REST_ROUTES
        }

    def find_endpoint(self, method: str, raw_path: bytes, content_type: bytes | None) -> Endpoint:
        """Return the endpoint of a request, or raise `RejectedRequestError`."""
        path = raw_path.decode(errors="replace")
        media_type = _parse_media_type(content_type)
        if path in self._routes:
            return self._find_rpc_endpoint(method, self._routes[path], content_type)
        if media_type in GrpcCall.media_types or path.startswith((_MODELS, _INFERENCE)):
            raise RejectedRequestError("UNIMPLEMENTED", f"there is no method {path!r:.200}", 404)
        if path == OPENAPI_PATH:
            _check_method(method, "GET")
            return Endpoint(HttpCall)
        for pattern, rest_route in self._patterns.items():
            if match := pattern.fullmatch(path):
                _check_method(method, rest_route.method)
                if method == "POST" and media_type not in rest_route.call_type.media_types:
                    raise _build_media_type_error(content_type)
                parameters = {name: unquote(value) for name, value in match.groupdict().items()}
                return Endpoint(rest_route.call_type, self._routes[rest_route.rpc_path], parameters)
        raise RejectedRequestError("NOT_FOUND", f"there is no route {path!r:.200}; {OPENAPI_PATH} lists the routes")

    def _find_rpc_endpoint(self, method: str, route: Route, content_type: bytes | None) -> Endpoint:
        _check_method(method, "POST")
        if not route.is_unary:
            raise RejectedRequestError(
                "UNIMPLEMENTED",
                f"{route.name} is a streaming method, and the HTTP port serves only unary methods; "
                f"call it on the gRPC port, {self._grpc_port}",
            )
        call_type = _CALL_TYPES_BY_MEDIA_TYPE.get(_parse_media_type(content_type))
        if call_type not in _RPC_CALL_TYPES:
            raise _build_media_type_error(content_type)
        return Endpoint(call_type, route)


def select_rejection_endpoint(raw_path: bytes, content_type: bytes | None) -> Endpoint:
    """Return an endpoint that sends errors in the form that the sender of an unroutable request expects."""
    call_type = _CALL_TYPES_BY_MEDIA_TYPE.get(_parse_media_type(content_type), HttpCall)
    if call_type is not GrpcCall and raw_path.startswith(b"/v2"):
        call_type = open_inference_rest.MetadataCall
    return Endpoint(call_type)


def _parse_media_type(content_type: bytes | None) -> bytes:
    return (content_type or b"").partition(b";")[0].strip().lower()


def _check_method(method: str, expected_method: str) -> None:
    allowed_methods = ("GET", "HEAD") if expected_method == "GET" else (expected_method,)
    if method not in allowed_methods:
        headers = [(b"allow", ", ".join(allowed_methods).encode())]
        raise RejectedRequestError(
            "INVALID_ARGUMENT", f"the method must be {expected_method}, not {method!r:.100}", 405, headers
        )


def _build_media_type_error(content_type: bytes | None) -> RejectedRequestError:
    message = f"the header content-type must be application/json, not {format_header(content_type)}"
    return RejectedRequestError("INVALID_ARGUMENT", message, 415)
