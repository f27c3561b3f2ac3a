"""Clients of the PredictStream RPC, for threads and for asyncio. Each opens a stream on demand and keeps it open."""

import asyncio
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import grpc

from neurond.protocol.status import from_status
from neurond.transport.predict_batcher import CallResult, PendingCall, PredictBatcher
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    NeurondError,
    UnavailableError,
)
from neurond_models.results import Answer

CLIENT_CLOSED_MESSAGE = "the client is closed"
_TIMEOUT_MESSAGE = "predict did not complete within its timeout"

# Wakes the request iterator of one stream: True if calls may be queued, and False if the stream has ended.
type _WakeupQueue = queue.SimpleQueue[bool]


class PredictStreamClient(ABC):
    def __init__(self, open_stream: Callable[..., Any], min_retry_count: int) -> None:
        self._open_stream = open_stream
        self._batcher = PredictBatcher(min_retry_count)
        self._is_closed = False
        # gRPC's object for the latest stream.
        self._stream: Any = None

    @abstractmethod
    def send_call(self, call: PendingCall) -> None:
        """Queue `call` without blocking."""

    @abstractmethod
    def wait_for_answer(self, call: PendingCall, timeout: float | None) -> Awaitable[Answer]:
        """Return the answer to a sent call within `timeout` seconds. If this raises, the caller must `cancel_call`."""

    @abstractmethod
    def cancel_call(self, call: PendingCall) -> None:
        """Remove `call` from the queue. If it is in flight, make the server stop it, and discard its result."""

    @abstractmethod
    def close(self) -> None:
        """Fail all unfinished calls. The stream itself ends when its channel is closed."""

    def _cancel_stream_if_abandoned(self) -> None:
        if self._batcher.is_stream_abandoned and self._stream is not None:
            self._stream.cancel()


class _BlockingFuture:
    """A minimal future. `concurrent.futures.Future` would add about 10% to the latency of a single small call."""

    __slots__ = ("_completion_lock", "_result")

    def __init__(self) -> None:
        self._result: CallResult | None = None
        # Held until the result is set.
        self._completion_lock = threading.Lock()
        self._completion_lock.acquire()

    def done(self) -> bool:
        return self._result is not None

    def set_result(self, result: CallResult) -> None:
        self._result = result
        self._completion_lock.release()

    set_exception = set_result

    def cancel(self) -> None:
        self._result = CancelledError()

    def result(self, timeout: float | None) -> Answer:
        self._completion_lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))
        result = self._result
        if isinstance(result, Answer):
            return result
        if result is None:
            raise DeadlineExceededError(_TIMEOUT_MESSAGE)
        raise result


class BlockingPredictStreamClient(PredictStreamClient):
    """A gRPC thread consumes `_iterate_requests`, and a thread that this client starts reads the responses."""

    def __init__(self, open_stream: Callable[..., Any], min_retry_count: int) -> None:
        super().__init__(open_stream, min_retry_count)
        self._lock = threading.Lock()
        # The queue of the current stream, or None if no stream is open.
        self._wakeup_queue: _WakeupQueue | None = None

    def send_call(self, call: PendingCall) -> None:
        call.future = _BlockingFuture()
        with self._lock:
            if self._is_closed:
                raise FailedPreconditionError(CLIENT_CLOSED_MESSAGE)
            self._batcher.add_call(call)
            if self._wakeup_queue is None:
                self._wakeup_queue = queue.SimpleQueue()
                threading.Thread(
                    target=self._run_streams, args=[self._wakeup_queue], name="neurond-predict", daemon=True
                ).start()
            wakeup_queue = self._wakeup_queue
        if wakeup_queue.empty():
            wakeup_queue.put(True)

    async def wait_for_answer(self, call: PendingCall, timeout: float | None) -> Answer:
        answer: Answer = call.future.result(timeout)
        return answer

    def cancel_call(self, call: PendingCall) -> None:
        with self._lock:
            self._batcher.cancel_call(call)
            self._cancel_stream_if_abandoned()
            if self._wakeup_queue is not None:
                self._wakeup_queue.put(True)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._batcher.handle_disconnect(FailedPreconditionError(CLIENT_CLOSED_MESSAGE))

    def _run_streams(self, wakeup_queue: _WakeupQueue | None) -> None:
        """Run one stream after another, until one ends with no calls queued."""
        while wakeup_queue is not None:
            error = self._read_responses(wakeup_queue)
            with self._lock:
                wakeup_queue.put(False)
                delay_seconds = self._batcher.handle_disconnect(error)
                wakeup_queue = queue.SimpleQueue() if self._batcher.queued_calls else None
                self._wakeup_queue = wakeup_queue
            time.sleep(delay_seconds)

    def _read_responses(self, wakeup_queue: _WakeupQueue) -> NeurondError:
        """Open a stream, handle its responses, and return the error that ended it."""
        with self._lock:
            is_retry_stream = self._batcher.start_stream()
        try:
            stream = self._open_stream(self._iterate_requests(wakeup_queue), has_heartbeats=is_retry_stream)
            with self._lock:
                self._stream = stream
                self._cancel_stream_if_abandoned()
            for response in stream:
                with self._lock:
                    self._batcher.handle_response(response)
                    self._cancel_stream_if_abandoned()
        except Exception as error:
            return _build_disconnect_error(error)
        return _build_disconnect_error(None)

    def _iterate_requests(self, wakeup_queue: _WakeupQueue) -> Iterator[pb.PredictStreamRequest]:
        while True:
            with self._lock:
                # The iterator of a stream that has ended must not take calls from the next stream.
                if wakeup_queue is not self._wakeup_queue or self._batcher.should_end_stream():
                    return
                request = self._batcher.build_next_message() if self._batcher.has_next_message else None
            if request is not None:
                yield request
            elif not wakeup_queue.get():
                return


class AsyncPredictStreamClient(PredictStreamClient):
    """One task reads the responses, and another writes the requests."""

    def __init__(self, open_stream: Callable[..., Any], min_retry_count: int) -> None:
        super().__init__(open_stream, min_retry_count)
        self._loop = asyncio.get_running_loop()
        self._wakeup_event = asyncio.Event()
        self._reader_task: asyncio.Task[None] | None = None

    def send_call(self, call: PendingCall) -> None:
        if self._is_closed:
            raise FailedPreconditionError(CLIENT_CLOSED_MESSAGE)
        call.future = self._loop.create_future()
        self._batcher.add_call(call)
        # The writer resumes after all tasks that are already scheduled, so their calls join the same message.
        self._wakeup_event.set()
        if self._reader_task is None:
            self._reader_task = self._loop.create_task(self._run_streams())

    def wait_for_answer(self, call: PendingCall, timeout: float | None) -> Awaitable[Answer]:
        return call.future if timeout is None else self._wait_with_timeout(call, timeout)

    def cancel_call(self, call: PendingCall) -> None:
        self._batcher.cancel_call(call)
        self._cancel_stream_if_abandoned()
        self._wakeup_event.set()

    def close(self) -> None:
        self._is_closed = True
        self._batcher.handle_disconnect(FailedPreconditionError(CLIENT_CLOSED_MESSAGE))
        if self._reader_task is not None:
            self._reader_task.cancel()

    async def _wait_with_timeout(self, call: PendingCall, timeout: float) -> Answer:
        timer = self._loop.call_later(timeout, _expire_call, call)
        try:
            answer: Answer = await call.future
        finally:
            timer.cancel()
        return answer

    async def _run_streams(self) -> None:
        """Run one stream after another, until one ends with no calls queued."""
        try:
            while self._batcher.queued_calls:
                error = await self._read_responses()
                delay_seconds = self._batcher.handle_disconnect(error)
                await asyncio.sleep(delay_seconds if self._batcher.queued_calls else 0)
        finally:
            self._reader_task = None

    async def _read_responses(self) -> NeurondError:
        """Open a stream, handle its responses, and return the error that ended it."""
        stream = self._open_stream(has_heartbeats=self._batcher.start_stream())
        self._stream = stream
        writer_task = self._loop.create_task(self._write_requests(stream))
        try:
            while (response := await stream.read()) is not grpc.aio.EOF:
                self._batcher.handle_response(response)
                self._cancel_stream_if_abandoned()
        except asyncio.CancelledError:  # gRPC also raises it for a stream that this process has cancelled.
            if self._reader_task is None or self._reader_task.cancelling() or not self._batcher.is_stream_abandoned:
                raise
        except Exception as error:
            return _build_disconnect_error(error)
        finally:
            stream.cancel()
            writer_task.cancel()
        return _build_disconnect_error(None)

    async def _write_requests(self, stream: Any) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader task reports why the stream ended
            while not self._batcher.should_end_stream():
                if self._batcher.has_next_message:
                    await stream.write(self._batcher.build_next_message())
                else:
                    self._wakeup_event.clear()
                    await self._wakeup_event.wait()
            await stream.done_writing()


def _expire_call(call: PendingCall) -> None:
    if not call.future.done():
        call.future.set_exception(DeadlineExceededError(_TIMEOUT_MESSAGE))


def _build_disconnect_error(error: Exception | None) -> NeurondError:
    """Return the error for a stream that ended with `error`, or normally if it is None.

    Unexpected exceptions are converted too, because the callers would otherwise block forever.
    """
    if error is None:
        return UnavailableError("the server is stopping")
    if isinstance(error, grpc.RpcError):
        return from_status(error)
    return NeurondError(f"predict failed: {error!r}")
