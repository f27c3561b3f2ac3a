"""The gRPC channels to one address, which may resolve to several servers."""

import json
from types import ModuleType
from typing import Any

from google.protobuf.message import Message

from neurond.transport import rpcs
from neurond.transport.endpoint import Endpoint

# PredictStream is not listed: gRPC does not retry a stream after its first response, so `PredictBatcher` does.
_RETRIED_RPCS = (rpcs.GET_MODEL, rpcs.LIST_MODELS, rpcs.GET_WEIGHTS, rpcs.EXPORT_MODEL)
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": rpcs.MODEL_SERVICE_NAME, "method": rpc.name} for rpc in _RETRIED_RPCS],
            "retryPolicy": {
                "maxAttempts": 2,
                "initialBackoff": "0.05s",
                "maxBackoff": "0.05s",
                "backoffMultiplier": 1,
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        }
    ],
}


class ServerChannels:
    """A round-robin channel for RPCs that any server can handle, and a channel pinned to one server for the rest."""

    def __init__(self, grpc_module: ModuleType, address: str, endpoint: Endpoint) -> None:
        """Create the channels with `grpc_module`, which is `grpc` or `grpc.aio`. They connect on first use."""

        def create_channel(*extra_options: tuple[str, object]) -> Any:
            options = (*endpoint.channel_options, *extra_options)
            if endpoint.credentials:
                return grpc_module.secure_channel(address, endpoint.credentials, options)
            return grpc_module.insecure_channel(address, options)

        self._round_robin_channel = create_channel(("grpc.service_config", json.dumps(_SERVICE_CONFIG)))
        self._pinned_channel = create_channel()
        self._stubs: dict[str, Any] = {}

    @property
    def channels(self) -> tuple[Any, Any]:
        return self._round_robin_channel, self._pinned_channel

    def get_stub(self, rpc: rpcs.Rpc[Any, Any]) -> Any:
        """Return gRPC's callable for `rpc`. It accepts messages, or bytes that are already serialized.

        Its responses are serialized. Except for a `ShortRpc` they are a stream, because heartbeats precede them.
        """
        if rpc.path not in self._stubs:
            channel = self._round_robin_channel if rpc.routing is rpcs.Routing.ANY_SERVER else self._pinned_channel
            if isinstance(rpc, rpcs.ShortRpc):
                create_stub = channel.unary_unary
            else:
                create_stub = channel.stream_stream if rpc.has_request_stream else channel.unary_stream
            self._stubs[rpc.path] = create_stub(rpc.path, serialize_request)
        return self._stubs[rpc.path]


def serialize_request(request: Message | bytes) -> bytes:
    return request if isinstance(request, bytes) else request.SerializeToString()
