"""Train and the other job methods, and the rejection of all changes on a read-only replica.

`neurond_server.jobs` describes the steps of a Train call from here.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, NoReturn, Protocol

from neurond.v1 import service_pb2 as pb
from neurond_models.errors import ReadOnlyError, UnavailableError
from neurond_models.references import check_name
from neurond_server.jobs.job_queue import JobQueue
from neurond_server.jobs.job_reader import JobSource
from neurond_server.rpc.call_context import CallContext
from neurond_server.rpc.pagination import decode_page_token, encode_page_token, resolve_page_size
from neurond_server.store.jobs import JobListEntry

_READ_ONLY_MESSAGE = "this server is a replica started with --read-only; send training and changes to a writable server"


class JobService(Protocol):
    """The methods that need the supervisor process. It handles them, and a worker process forwards them to it."""

    async def Train(self, request: pb.TrainRequest, context: CallContext) -> pb.TrainResponse: ...

    async def CancelJob(self, request: pb.CancelJobRequest, context: CallContext) -> pb.CancelJobResponse: ...

    async def GetJob(self, request: pb.GetJobRequest, context: CallContext) -> pb.GetJobResponse: ...

    async def ListJobs(self, request: pb.ListJobsRequest, context: CallContext) -> pb.ListJobsResponse: ...

    def WatchJob(self, request: pb.WatchJobRequest, context: CallContext) -> AsyncIterator[pb.WatchJobResponse]: ...


class JobHandlers:
    """The `JobService` of the supervisor process. A read-only replica has no `queue`."""

    def __init__(self, source: JobSource, queue: JobQueue | None) -> None:
        self._source = source
        self._queue = queue

    async def Train(self, request: pb.TrainRequest, context: CallContext) -> pb.TrainResponse:
        queue = self._require_queue()
        submission = await queue.submit_job(request)
        # The rows are on disk now, and the call may wait for hours.
        del request
        context.reservation.release()
        return pb.TrainResponse(job=await queue.wait_for_submission(submission))

    async def CancelJob(self, request: pb.CancelJobRequest, context: CallContext) -> pb.CancelJobResponse:
        job = await self._require_queue().cancel_job(request.id, if_abandoned=request.if_abandoned)
        return pb.CancelJobResponse(job=job)

    async def GetJob(self, request: pb.GetJobRequest, context: CallContext) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=await self._source.get_job(request.id))

    async def ListJobs(self, request: pb.ListJobsRequest, context: CallContext) -> pb.ListJobsResponse:
        page_size = resolve_page_size(request.page_size)
        model_name = check_name(request.name) if request.name else None
        start_after = decode_page_token(request.page_token, JobListEntry)
        jobs, last_entry = await self._source.list_jobs(model_name, start_after, page_size)
        for job in jobs:
            job.ClearField("leaderboard")
        next_page_token = "" if last_entry is None else encode_page_token(last_entry)
        return pb.ListJobsResponse(jobs=jobs, next_page_token=next_page_token)

    async def WatchJob(self, request: pb.WatchJobRequest, context: CallContext) -> AsyncIterator[pb.WatchJobResponse]:
        if not request.reconnect_seconds:
            async for job in self._source.watch_job(request.id):
                yield pb.WatchJobResponse(job=job)
            return
        if self._queue is None:
            raise UnavailableError(_READ_ONLY_MESSAGE)
        async with aclosing(self._queue.rejoin_job(request.id, request.reconnect_seconds)) as jobs:
            async for job in jobs:
                yield pb.WatchJobResponse(job=job)

    def _require_queue(self) -> JobQueue:
        if self._queue is None:
            raise ReadOnlyError(_READ_ONLY_MESSAGE)
        return self._queue


class ReadOnlyHandlers:
    """Overrides every method that changes the store."""

    async def _reject_change(self, request: Any, context: CallContext) -> NoReturn:
        raise ReadOnlyError(_READ_ONLY_MESSAGE)

    Train = _reject_change
    CancelJob = _reject_change
    SetAlias = _reject_change
    DeleteModel = _reject_change
    ImportModel = _reject_change
