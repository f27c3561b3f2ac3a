"""Waits for a job across lost connections."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from neurond.protocol.status import ConnectionLostError
from neurond.transport import rpcs
from neurond.transport.base import Transport
from neurond.v1 import job_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import (
    BusyError,
    CancelledError,
    DeadlineExceededError,
    NeurondError,
    NotFoundError,
    UnavailableError,
)

# Each WatchJob call starts with the job's state, so this timeout detects an unresponsive server behind any proxy.
_WATCH_TIMEOUT_SECONDS = 10
_RECONNECT_TIMEOUT_SECONDS = 20
_RECONNECT_DELAY_SECONDS = 0.1
# How long the server continues the job of a caller that has disconnected. It exceeds the time to reconnect.
_SERVER_RECONNECT_SECONDS = 30
_CANCEL_TIMEOUT_SECONDS = 2
_UNFINISHED_STATES = (job_pb2.JOB_STATE_QUEUED, job_pb2.JOB_STATE_RUNNING)

type JobCallback = Callable[[job_pb2.Job], None]


async def run_job(transport: Transport, request: pb.TrainRequest, on_progress: JobCallback | None) -> job_pb2.Job:
    """Start a job and return its final state. Cancel it if this call is interrupted and no other caller waits for it.

    The Train call itself waits for as long as its connection lasts, so a short job needs only 1 RPC.
    """
    request.reconnect_seconds = _SERVER_RECONNECT_SECONDS
    awaited_job_ids = transport.awaited_job_ids
    awaited_job_ids.append(request.request_id)
    try:
        return await _start_and_wait(transport, request, on_progress)
    except NeurondError, GeneratorExit:
        raise
    except BaseException:
        await abandon_job(transport, request.request_id)
        raise
    finally:
        awaited_job_ids.remove(request.request_id)


async def abandon_job(transport: Transport, job_id: str) -> None:
    """Tell the server that this caller will not reconnect. If that fails, the server cancels the job later."""
    with suppress(NeurondError):
        request = pb.CancelJobRequest(id=job_id, if_abandoned=True)
        await transport.call_rpc(rpcs.CANCEL_JOB, request, _CANCEL_TIMEOUT_SECONDS)


async def watch_job_states(
    transport: Transport, job_id: str, *, is_rejoining: bool = False
) -> AsyncGenerator[job_pb2.Job]:
    """Yield each new state of a job, up to the final one. With `is_rejoining`, replace a lost Train call."""
    rpc = rpcs.REJOIN_JOB if is_rejoining else rpcs.WATCH_JOB
    request = pb.WatchJobRequest(id=job_id, reconnect_seconds=_SERVER_RECONNECT_SECONDS if is_rejoining else 0)
    job = None
    first_failure_time = None
    while True:
        try:
            async with aclosing(transport.stream_rpc(rpc, request, _WATCH_TIMEOUT_SECONDS)) as responses:
                async for response in responses:
                    first_failure_time = None
                    if response.job != job:
                        job = response.job
                        yield job
            return
        except (UnavailableError, DeadlineExceededError, CancelledError, BusyError) as error:
            if job is not None and job.state not in _UNFINISHED_STATES:
                return
            if job is None and not (is_rejoining or isinstance(error, DeadlineExceededError)):
                raise  # The server was never reached, so the address may be wrong.
            first_failure_time = first_failure_time or time.monotonic()
            if time.monotonic() - first_failure_time >= _RECONNECT_TIMEOUT_SECONDS:
                raise UnavailableError(
                    f"the server did not report the state of job {job_id} for {_RECONNECT_TIMEOUT_SECONDS} seconds: "
                    f"{error}"
                ) from None
        await transport.sleep(_RECONNECT_DELAY_SECONDS)


async def _start_and_wait(
    transport: Transport, request: pb.TrainRequest, on_progress: JobCallback | None
) -> job_pb2.Job:
    has_server_responded = False

    async def handle_heartbeat() -> None:
        nonlocal has_server_responded
        has_server_responded = True
        if on_progress:
            with suppress(NeurondError):  # The job may not be registered yet, or the server may be busy.
                get_request = pb.GetJobRequest(id=request.request_id)
                on_progress((await transport.call_rpc(rpcs.GET_JOB, get_request, _WATCH_TIMEOUT_SECONDS)).job)

    # A request that may not have arrived is sent once more. Its `request_id` prevents a second job.
    for is_last_attempt in (False, True):
        try:
            return (await transport.call_rpc(rpcs.TRAIN, request, on_heartbeat=handle_heartbeat)).job
        except (ConnectionLostError, DeadlineExceededError, CancelledError) as error:
            if has_server_responded:
                train_error = error
                break
            if is_last_attempt or not isinstance(error, ConnectionLostError):
                raise

    try:
        async with aclosing(watch_job_states(transport, request.request_id, is_rejoining=True)) as states:
            async for job in states:
                if on_progress:
                    on_progress(job)
    except NotFoundError:  # The connection was lost before the job was created.
        raise train_error from None
    return job
