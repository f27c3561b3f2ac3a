"""The state of one PredictStream: which calls are queued, which share a message, and which result belongs to each.

gRPC's overhead is per message, so all calls that are queued when the stream becomes writable go into the next message.
This module has no I/O and no timers.

A proxy resets a stream that exceeds its size limit or its idle timeout. Calls are then retried on a *retry stream*,
which has heartbeats, stays below `PROXY_REQUEST_BYTES`, and ends after its calls.
"""

import itertools
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurond.protocol import data_codec
from neurond.protocol.message_converter import decode_answer
from neurond.protocol.proxy_support import PROXY_REQUEST_BYTES
from neurond.protocol.status import StreamResetError, decode_failure, from_reason
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Data
from neurond_models.errors import BusyError, CancelledError, NeurondError, UnavailableError
from neurond_models.results import Answer
from neurond_models.sparse_matrix import SparseMatrix

MAX_QUEUED_CALLS = 2**17
# No more calls are added to a message once its payloads reach this size.
TARGET_MESSAGE_BYTES = 2**17
_MAX_CALLS_PER_MESSAGE = 1024
# The server rejects a batch with a larger response, and suggests a row count by which to split it.
_MAX_RESPONSE_BYTES = 2**23
# How long a call is retried if the server has responded before. It is long enough for a server restart.
_RECONNECT_TIMEOUT_SECONDS = 10.0
_RECONNECT_DELAY_SECONDS = 0.05
# The maximum size of a call's fields other than its rows.
_CALL_OVERHEAD_BYTES = 512
_RECORDS_LAYOUT = "records"

type CallResult = Answer | NeurondError
# The fields `strict`, `threshold` and `interval` of a request. A plain tuple is the cheapest to build and to hash.
type PredictOptions = tuple[bool, float | None, float | None]


@dataclass(init=False, repr=False, eq=False, slots=True)
class PendingCall:
    """One caller's encoded rows. Calls with equal `batch_key` are sent as the parts of one request."""

    # (model reference, options, payload layout)
    batch_key: tuple[str, PredictOptions, Hashable]
    payload: bytes
    byte_count: int
    # Used only for calls that can be merged; for columns it is not the number of rows.
    row_count: int
    first_disconnect_time: float | None
    disconnect_count: int
    # The ID under which it was last sent, or -1.
    call_id: int
    # An `asyncio.Future` or an object with the same methods. The stream client sets it.
    future: Any

    def __init__(self, model: str, data: Data, options: PredictOptions = (False, None, None)) -> None:
        layout: Hashable
        if isinstance(data, np.ndarray) and data.ndim > 1 and data.size:
            dtype_name, data = data_codec.to_wire_dtype(data)
            layout = (dtype_name, data.shape[1:])
            payload = data.tobytes()
        elif isinstance(data, np.ndarray | Mapping | SparseMatrix):
            layout = object()  # unique, because serialized `Data` messages cannot be concatenated by row
            payload = data_codec.encode_data(data).SerializeToString()
        else:
            layout = _RECORDS_LAYOUT
            payload = data_codec.encode_records(data)[1:-1]  # without the brackets of the JSON list
        self.batch_key = (model, options, layout)
        self.payload = payload
        self.byte_count = len(payload)
        self.row_count = len(data)
        self.first_disconnect_time = None
        self.disconnect_count = 0
        self.call_id = -1


class PredictBatcher:
    """Merges queued calls into messages and distributes the results. It is not thread-safe."""

    def __init__(self, min_retry_count: int = 0) -> None:
        """Retry a call after at least `min_retry_count` disconnects, so that every address is attempted."""
        self._min_retry_count = min_retry_count
        # A dict serves as an ordered set with constant-time removal.
        self.queued_calls: dict[PendingCall, None] = {}
        self._in_flight_by_id: dict[int, list[PendingCall]] = {}
        self._call_ids = itertools.count()
        # The calls in flight that the next message cancels.
        self._cancelled_ids: set[int] = set()
        self._has_server_responded = False
        self._is_retry_stream = False
        self._has_stream_results = False
        # Whether every call in flight has lost its caller. The stream is then cancelled, because a message with
        # `cancelled_ids` may wait behind calls that the server has not read yet.
        self.is_stream_abandoned = False
        # Counted only on a retry stream.
        self._stream_bytes = 0

    @property
    def has_next_message(self) -> bool:
        return bool(self.queued_calls or self._cancelled_ids)

    def start_stream(self) -> bool:
        """Reset the state for a new stream, and return whether it is a retry stream."""
        oldest_call = next(iter(self.queued_calls), None)
        self._is_retry_stream = oldest_call is not None and oldest_call.disconnect_count > 0
        self._has_stream_results = False
        self._stream_bytes = 0
        self._cancelled_ids.clear()
        return self._is_retry_stream

    def should_end_stream(self) -> bool:
        """Return whether the stream must send no more messages."""
        if self.is_stream_abandoned:
            return True
        return self._is_retry_stream and not (self.queued_calls and self._fits_stream(next(iter(self.queued_calls))))

    def add_call(self, call: PendingCall) -> None:
        if len(self.queued_calls) >= MAX_QUEUED_CALLS:
            raise BusyError(f"this client has reached its limit of {MAX_QUEUED_CALLS:,} queued predict calls")
        self.queued_calls[call] = None

    def cancel_call(self, call: PendingCall) -> None:
        """Remove `call` from the queue. If it is already in flight, the server is told to stop it."""
        self.queued_calls.pop(call, None)
        call.future.cancel()
        merged_calls = self._in_flight_by_id.get(call.call_id)
        if merged_calls and all(merged_call.future.done() for merged_call in reversed(merged_calls)):
            self._cancelled_ids.add(call.call_id)
        self._detect_abandoned_stream()

    def build_next_message(self) -> pb.PredictStreamRequest:
        """Return a message with the oldest queued calls, which are in flight from now on."""
        batches: dict[Hashable, list[PendingCall]] = {}
        byte_count = 0
        for call in itertools.islice(self.queued_calls, _MAX_CALLS_PER_MESSAGE):
            if self._is_retry_stream:
                if not self._fits_stream(call):
                    break
                self._stream_bytes += call.byte_count + _CALL_OVERHEAD_BYTES
            batches.setdefault(call.batch_key, []).append(call)
            byte_count += call.byte_count
            if byte_count >= TARGET_MESSAGE_BYTES:
                break
        message = pb.PredictStreamRequest(max_response_bytes=_MAX_RESPONSE_BYTES)
        if self._cancelled_ids:
            message.cancelled_ids.extend(self._cancelled_ids)
            self._cancelled_ids.clear()
        for calls in batches.values():
            call_id = next(self._call_ids)
            for call in calls:
                del self.queued_calls[call]
                call.call_id = call_id
            self._in_flight_by_id[call_id] = calls
            _merge_calls(calls, message.calls.add(id=call_id))
        return message

    def handle_response(self, payload: bytes) -> None:
        """Complete the future of each call that a serialized response has a result for."""
        self._has_server_responded = True
        for result in pb.PredictStreamResponse.FromString(payload).results:
            self._has_stream_results = True
            calls = self._in_flight_by_id[result.id]
            call_results: Sequence[CallResult]
            if result.parts:
                call_results = [_decode_result(part) for part in result.parts]
            elif len(calls) == 1 or result.HasField("failure"):
                call_results = [_decode_result(result) for _ in calls]
            else:
                call_results = _split_answer(decode_answer(result.response), calls)
            for call, call_result in zip(calls, call_results, strict=True):
                _complete_call(call, call_result)
            del self._in_flight_by_id[result.id]
        if self._in_flight_by_id:
            self._detect_abandoned_stream()

    def handle_disconnect(self, error: NeurondError) -> float:
        """Queue each unfinished call for the next stream, or fail it with `error`. Predict is safe to retry.

        A call that is too large for any stream through a proxy fails with `StreamResetError`. Return the delay in
        seconds before the next stream.
        """
        is_transient = isinstance(error, UnavailableError | CancelledError)
        was_abandoned = self.is_stream_abandoned
        self.is_stream_abandoned = False
        if is_transient and was_abandoned:
            self._in_flight_by_id.clear()
            return 0
        if is_transient and self._has_stream_results and not self._in_flight_by_id:
            return 0  # No call was affected.
        calls = [*itertools.chain.from_iterable(self._in_flight_by_id.values()), *self.queued_calls]
        self._in_flight_by_id.clear()
        self.queued_calls.clear()
        now = time.monotonic()
        is_reset = isinstance(error, StreamResetError)
        is_reachable = self._has_server_responded or is_reset
        for call in calls:
            if call.first_disconnect_time is None or self._has_stream_results:
                call.first_disconnect_time = now
            call.disconnect_count += 1
            if call.future.done():
                continue
            may_recover = is_reachable and now - call.first_disconnect_time < _RECONNECT_TIMEOUT_SECONDS
            if is_reset and call.byte_count > PROXY_REQUEST_BYTES:
                _complete_call(call, StreamResetError(str(error)))
            elif is_transient and (may_recover or call.disconnect_count <= self._min_retry_count):
                self.queued_calls[call] = None
            else:
                self._has_server_responded = False  # later calls do not wait for a restart until it responds again
                _complete_call(call, from_reason(error.reason, str(error)))
        return 0 if is_reset and not self._is_retry_stream else _RECONNECT_DELAY_SECONDS

    def _detect_abandoned_stream(self) -> None:
        # The newest calls are the most likely to have a caller.
        calls = itertools.chain.from_iterable(reversed(self._in_flight_by_id.values()))
        if self._in_flight_by_id and all(call.future.done() for call in calls):
            self.is_stream_abandoned = True

    def _fits_stream(self, call: PendingCall) -> bool:
        return not self._stream_bytes or self._stream_bytes + call.byte_count <= PROXY_REQUEST_BYTES


def _merge_calls(calls: list[PendingCall], message: pb.PredictCall) -> None:
    """Write `calls`, which have equal `batch_key`, into `message` as one request."""
    request = message.request
    request.model, (request.strict, threshold, interval), layout = calls[0].batch_key
    if threshold is not None:
        request.threshold = threshold
    if interval is not None:
        request.interval = interval
    request.raw = True
    payloads = [call.payload for call in calls]
    row_counts = [call.row_count for call in calls]
    if len(calls) > 1:
        message.parts.extend(row_counts)
    if isinstance(layout, tuple):
        dtype_name, row_shape = layout
        array = request.data.array
        array.dtype = dtype_name
        array.raw = b"".join(payloads)
        array.shape.extend((sum(row_counts), *row_shape))
    elif layout == _RECORDS_LAYOUT:
        request.data.records = f"[{b','.join(payloads).decode()}]"
    else:
        request.data.ParseFromString(payloads[0])


def _decode_result(result: pb.PredictResult) -> CallResult:
    if result.HasField("failure"):
        return decode_failure(result.failure)
    return decode_answer(result.response)


def _split_answer(merged_answer: Answer, calls: list[PendingCall]) -> list[Answer]:
    answers = []
    start = 0
    for call in calls:
        stop = start + call.row_count
        answers.append(merged_answer.take_rows(slice(start, stop)))
        start = stop
    return answers


def _complete_call(call: PendingCall, result: CallResult) -> None:
    if call.future.done():
        return
    if isinstance(result, Answer):
        call.future.set_result(result)
    else:
        call.future.set_exception(result)
