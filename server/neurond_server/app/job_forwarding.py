"""Carries the job methods from the worker processes to the supervisor, over gRPC on a Unix socket."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path
from typing import get_protocol_members

import grpc
import msgspec

from neurond.protocol.proxy_support import STAGED_REQUEST_HEADER
from neurond.protocol.status import manage_rpc_call
from neurond.v1 import service_pb2 as pb
from neurond.v1.service_pb2_grpc import ModelServiceStub
from neurond_server.app.grpc_server import create_grpc_server
from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.rpc.auth import TokenAuthenticator
from neurond_server.rpc.call_context import CallContext
from neurond_server.rpc.handlers import MODEL_SERVICE
from neurond_server.rpc.handlers.jobs import JobService
from neurond_server.rpc.router import RpcRouter
from neurond_server.settings import Settings, Tokens
from neurond_server.uploads.staged_requests import StagedRequests
from neurond_server.uploads.upload_directory import UploadDirectory

_UNLIMITED = 2**31
# A Train request that needs more memory is passed in a file, because gRPC keeps a request until its call ends.
_MAX_INLINE_REQUEST_BYTES = 2**19


def create_supervisor_server(
    settings: Settings, resources: RuntimeResources, job_service: JobService
) -> grpc.aio.Server:
    """Return the supervisor's server for forwarded calls.

    The workers have already applied tokens, limits and metrics, and only this user can access the socket.
    """
    settings = msgspec.structs.replace(settings, max_calls=_UNLIMITED, max_pending_mib=_UNLIMITED, connection_seconds=0)
    router = RpcRouter(settings, TokenAuthenticator(Tokens()), records_calls=False)
    router.add_service(MODEL_SERVICE, [job_service], method_names=get_protocol_members(JobService))
    return create_grpc_server(settings, router, _open_staged_requests(settings, resources))


def _open_staged_requests(settings: Settings, resources: RuntimeResources) -> StagedRequests:
    return StagedRequests(settings, UploadDirectory(Path(resources.spool_directory)))


class JobForwarder:
    """The `JobService` of a worker process. When a caller disconnects, the forwarded call is cancelled too."""

    def __init__(self, settings: Settings, resources: RuntimeResources) -> None:
        self._staged_requests = _open_staged_requests(settings, resources)
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_retries", 0)]
        channel = grpc.aio.insecure_channel(resources.supervisor_address, options)
        self._stub = ModelServiceStub(channel)  # type: ignore[no-untyped-call]

    async def Train(self, request: pb.TrainRequest, context: CallContext) -> pb.TrainResponse:
        metadata = None
        if context.request_bytes > _MAX_INLINE_REQUEST_BYTES:
            staged_id = await asyncio.to_thread(self._staged_requests.write_message, request.SerializeToString())
            metadata = [(STAGED_REQUEST_HEADER, staged_id)]
            request = pb.TrainRequest()
            context.reservation.release()
        call: Awaitable[pb.TrainResponse] = self._stub.Train(request, metadata=metadata)
        return await _receive_response(call)

    async def CancelJob(self, request: pb.CancelJobRequest, context: CallContext) -> pb.CancelJobResponse:
        call: Awaitable[pb.CancelJobResponse] = self._stub.CancelJob(request)
        return await _receive_response(call)

    async def GetJob(self, request: pb.GetJobRequest, context: CallContext) -> pb.GetJobResponse:
        call: Awaitable[pb.GetJobResponse] = self._stub.GetJob(request)
        return await _receive_response(call)

    async def ListJobs(self, request: pb.ListJobsRequest, context: CallContext) -> pb.ListJobsResponse:
        call: Awaitable[pb.ListJobsResponse] = self._stub.ListJobs(request)
        return await _receive_response(call)

    async def WatchJob(self, request: pb.WatchJobRequest, context: CallContext) -> AsyncIterator[pb.WatchJobResponse]:
        call = self._stub.WatchJob(request)
        with manage_rpc_call(call):
            async for response in call:
                yield response


async def _receive_response[M](call: Awaitable[M]) -> M:
    with manage_rpc_call(call):
        return await call
