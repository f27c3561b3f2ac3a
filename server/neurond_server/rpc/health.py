"""The standard health service, `grpc.health.v1.Health`."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from google.protobuf.message import Message
from grpc_health.v1 import health_pb2 as pb

from neurond.protocol.status import WRITE_HEALTH_SERVICE_NAME
from neurond_models.errors import NotFoundError
from neurond_server.rpc.call_context import CallContext

HEALTH_SERVICE = pb.DESCRIPTOR.services_by_name["Health"]
# Listed explicitly, so that a method which a later release of grpc_health adds does not fail the startup.
HEALTH_METHOD_NAMES = ("Check", "List", "Watch")


class HealthHandlers:
    """Reports NOT_SERVING until `set_ready(True)`."""

    def __init__(self, service_names: Iterable[str], read_only: bool) -> None:
        # The empty name stands for the server as a whole.
        self._service_names = {"", WRITE_HEALTH_SERVICE_NAME, HEALTH_SERVICE.full_name, *service_names}
        self._read_only = read_only
        self._is_ready = False
        self._status_changed = asyncio.Event()

    def is_ready(self) -> bool:
        return self._is_ready

    def set_ready(self, is_ready: bool) -> None:
        self._is_ready = is_ready
        self._status_changed.set()
        self._status_changed = asyncio.Event()

    async def Check(self, request: pb.HealthCheckRequest, context: CallContext) -> pb.HealthCheckResponse:
        if request.service not in self._service_names:
            raise NotFoundError(f"there is no service named {request.service!r:.100}")
        return self._build_response(request.service)

    async def List(self, request: Message, context: CallContext) -> Message:
        statuses = {name: self._build_response(name) for name in self._service_names}
        # The type stubs of grpc_health lack this message.
        response: Message = pb.HealthListResponse(statuses=statuses)  # type: ignore[attr-defined]
        return response

    async def Watch(
        self, request: pb.HealthCheckRequest, context: CallContext
    ) -> AsyncIterator[pb.HealthCheckResponse]:
        previous_response = None
        while True:
            status_changed = self._status_changed
            response = self._build_response(request.service)
            if response != previous_response:
                yield response
            previous_response = response
            await status_changed.wait()

    def _build_response(self, service_name: str) -> pb.HealthCheckResponse:
        if service_name not in self._service_names:
            return pb.HealthCheckResponse(status=pb.HealthCheckResponse.SERVICE_UNKNOWN)
        if not self._is_ready or (service_name == WRITE_HEALTH_SERVICE_NAME and self._read_only):
            return pb.HealthCheckResponse(status=pb.HealthCheckResponse.NOT_SERVING)
        return pb.HealthCheckResponse(status=pb.HealthCheckResponse.SERVING)
