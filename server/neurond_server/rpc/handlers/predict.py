"""Predict and PredictStream.

Each handler wraps its request in a `PreparedCall`, which decodes the rows and encodes the answer, and passes it to
the `PredictionExecutor`. `neurond_server.serving.executor` describes the steps from there.
"""

import asyncio
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from neurond.protocol.data_codec import decode_data
from neurond.protocol.message_converter import encode_answer
from neurond.protocol.status import encode_failure
from neurond.v1 import service_pb2 as pb
from neurond_models.data import count_rows
from neurond_models.errors import BusyError, CancelledError, NeurondError, TooLargeError
from neurond_models.results import Answer
from neurond_server.logs import convert_exception
from neurond_server.rpc.admission import CallSlots, StreamBacklog
from neurond_server.rpc.call_context import CallContext
from neurond_server.serving.batching import CallRows, Outcome, predict_batch
from neurond_server.serving.call_memory import ResponseFormat, measure_payloads
from neurond_server.serving.executor import PredictionExecutor, PreparedCall
from neurond_server.serving.memory_budget import Reservation
from neurond_server.serving.unary_batcher import SingleCall, UnaryBatcher
from neurond_server.serving.version_cache import LoadedVersion
from neurond_server.uploads.data_size import DataSize, measure_data
from neurond_server.uploads.upload_directory import UploadDirectory

_MAX_CALLS_PER_MESSAGE = 4096
# This bounds the memory of an inline response, and the time for which 1 message blocks the event loop.
_MAX_BATCHES_PER_RESPONSE = 16

type _Batch = _StreamBatch | _SingleStreamCall


class PredictHandlers:
    def __init__(
        self, executor: PredictionExecutor, batcher: UnaryBatcher, uploads: UploadDirectory, call_slots: CallSlots
    ) -> None:
        self._executor = executor
        self._batcher = batcher
        self._uploads = uploads
        self._call_slots = call_slots
        self._is_draining = False
        self._batch_tasks: set[asyncio.Task[None]] = set()

    @property
    def has_pending_batches(self) -> bool:
        """Whether any stream has an offloaded batch whose response has not been sent."""
        return bool(self._batch_tasks)

    def start_draining(self) -> None:
        """Make each stream end at its next message, after it has completed its pending batches."""
        self._is_draining = True

    async def Predict(self, request: pb.PredictRequest, context: CallContext) -> pb.PredictResponse:
        call = _UnaryCall(request, self._uploads)
        try:
            await self._batcher.run_call(call, context.reservation)
        finally:
            if call.dataset_id:
                call.release_uploads()
        return call.response

    async def PredictStream(self, requests: AsyncIterator[pb.PredictStreamRequest], context: CallContext) -> None:
        """Respond to a message's inline batches at once. Each offloaded batch gets a task, and reading continues."""
        backlog = StreamBacklog(context.reservation.budget, self._call_slots)
        send_lock = asyncio.Lock()
        send = context.transport.send
        # For each batch that is being computed, the timeout that cancels it, and the IDs of its remaining calls.
        call_ids_by_timeout: dict[asyncio.Timeout, set[int]] = {}

        async def send_with_lock(response: pb.PredictStreamResponse) -> None:
            async with send_lock:
                await context.send_response(response)

        async def complete_batch(batch: _Batch, reservation: Reservation) -> None:
            try:
                async with asyncio.timeout(None) as timeout:
                    call_ids_by_timeout[timeout] = batch.get_call_ids()
                    await self._run_offloaded_batch(batch, reservation)
            except TimeoutError:
                batch.response = pb.PredictStreamResponse()
                batch.add_failures(CancelledError("the call was cancelled"))
            finally:
                del call_ids_by_timeout[timeout]
            await send_with_lock(batch.response)

        def cancel_calls(cancelled_ids: set[int]) -> None:
            for timeout, call_ids in call_ids_by_timeout.items():
                if call_ids:
                    call_ids -= call_ids & cancelled_ids
                    if not call_ids:
                        timeout.reschedule(0)

        async def start_batch(batch: _Batch, size_bytes: int, max_response_bytes: int) -> None:
            batch.max_response_bytes = max_response_bytes
            batch.response = pb.PredictStreamResponse()
            try:
                task = await backlog.start_batch(
                    size_bytes,
                    batch.loaded is not None,
                    lambda reservation: task_group.create_task(complete_batch(batch, reservation)),
                )
            except BusyError as error:
                batch.add_failures(error)
                batch.release_uploads()
                await send_with_lock(batch.response)
            else:
                self._batch_tasks.add(task)
                task.add_done_callback(self._batch_tasks.discard)

        async def handle_request(request: pb.PredictStreamRequest) -> None:
            if call_ids_by_timeout:
                cancel_calls(set(request.cancelled_ids))
            response = pb.PredictStreamResponse()
            batches = self._build_batches(request.calls)
            offloaded_batches = []
            while batches:
                offloaded_batches += self._run_inline_batches(batches[:_MAX_BATCHES_PER_RESPONSE], response)
                del batches[:_MAX_BATCHES_PER_RESPONSE]
                if response.results:
                    # Without a backlog no other task sends, so the cost of the lock is avoided.
                    await (send(response) if backlog.is_empty() else send_with_lock(response))
                if batches:
                    response = pb.PredictStreamResponse()
            for batch in offloaded_batches:
                await start_batch(batch, context.request_bytes // len(offloaded_batches), request.max_response_bytes)

        try:
            async with asyncio.TaskGroup() as task_group:
                async for request in requests:
                    if self._is_draining:
                        break
                    await handle_request(request)
                    del request  # An idle stream must not keep its last message in memory.
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _run_inline_batches(self, batches: list[_Batch], response: pb.PredictStreamResponse) -> list[_Batch]:
        """Add the results of the batches that run inline to `response`, and return the other batches."""
        offloaded_batches = []
        for batch in batches:
            batch.response = response
            try:
                if not self._executor.try_inline(batch):
                    offloaded_batches.append(batch)
            except Exception as error:
                batch.add_failures(convert_exception(error))
                batch.release_uploads()
        return offloaded_batches

    async def _run_offloaded_batch(self, batch: _Batch, reservation: Reservation) -> None:
        try:
            await self._executor.run_offloaded(batch, reservation)
        except Exception as error:
            batch.add_failures(convert_exception(error))
        finally:
            batch.release_uploads()

    def _build_batches(self, calls: Sequence[pb.PredictCall]) -> list[_Batch]:
        """Return 1 batch for each combination of `model`, `strict` and `interval` in `calls`."""
        if len(calls) == 1:
            call = calls[0]
            if not call.parts:
                return [_SingleStreamCall(call, self._uploads)]
        calls_by_options = defaultdict(list)
        caller_count = 0
        for call in calls:
            caller_count += len(call.parts) or 1
            if caller_count > _MAX_CALLS_PER_MESSAGE:
                raise TooLargeError(f"a message must have at most {_MAX_CALLS_PER_MESSAGE:,} calls and parts")
            request = call.request
            calls_by_options[request.model, request.strict, _get_interval(request)].append(call)
        return [
            _StreamBatch(reference, strict, interval, batch_calls, self._uploads)
            for (reference, strict, interval), batch_calls in calls_by_options.items()
        ]


class _PredictCall(SingleCall):
    """One `PredictRequest`. Its subclasses differ in the message that receives the answer."""

    max_response_bytes = 0

    def __init__(self, request: pb.PredictRequest, uploads: UploadDirectory) -> None:
        payload = request.data
        self._request = request
        self._payload = payload
        self._uploads = uploads
        self.dataset_id = payload.dataset_id
        self.reference = request.model
        self.strict = request.strict
        self.interval = _get_interval(request)
        self.payload_bytes = math.inf if self.dataset_id else payload.ByteSize()

    def has_raw_payload(self) -> bool:
        return bool(self._payload.array.dtype)

    def measure_payload(self) -> DataSize:
        return measure_data(self._payload, self._uploads)

    def get_response_format(self) -> ResponseFormat:
        return ResponseFormat(self._request.raw, self.max_response_bytes)

    def decode(self, loaded: LoadedVersion) -> int:
        self.data = self._uploads.read_data(self._payload) if self.dataset_id else decode_data(self._payload)
        return count_rows(self.data)

    def encode_response(self, loaded: LoadedVersion, answer: Answer) -> None:
        request = self._request
        if request.HasField("threshold"):
            loaded.version.apply_threshold(answer, request.threshold)
        answer.version = loaded.number
        encode_answer(answer, request.raw, self.add_response())

    @abstractmethod
    def add_response(self) -> pb.PredictResponse:
        """Return the empty message that receives the answer."""

    def release_uploads(self) -> None:
        self._uploads.delete_single_use_uploads([self.dataset_id])


class _UnaryCall(_PredictCall):
    def add_response(self) -> pb.PredictResponse:
        self.response = pb.PredictResponse()
        return self.response


class _SingleStreamCall(_PredictCall):
    """The only call of a stream message, if it has no parts. A `_StreamBatch` of 1 call is about 25% slower."""

    # The message that receives the result. The handler sets it.
    response: pb.PredictStreamResponse

    def __init__(self, call: pb.PredictCall, uploads: UploadDirectory) -> None:
        super().__init__(call.request, uploads)
        self._call_id = call.id

    def get_call_ids(self) -> set[int]:
        return {self._call_id}

    def add_response(self) -> pb.PredictResponse:
        return self.response.results.add(id=self._call_id).response

    def add_failures(self, error: NeurondError) -> None:
        self.response.results.add(id=self._call_id, failure=encode_failure(error))


class _StreamBatch(PreparedCall):
    """The calls of one stream message that have the same `model`, `strict` and `interval`."""

    max_response_bytes = 0
    # The message that receives the results. The handler sets it.
    response: pb.PredictStreamResponse

    def __init__(
        self,
        reference: str,
        strict: bool,
        interval: float | None,
        calls: list[pb.PredictCall],
        uploads: UploadDirectory,
    ) -> None:
        self._strict = strict
        self._calls = calls
        self._uploads = uploads
        self._payloads = [call.request.data for call in calls]
        self._decoded_calls: list[CallRows | NeurondError] = []
        self.reference = reference
        self.interval = interval
        self.result_count = len(calls)
        self.payload_bytes = 0
        for payload in self._payloads:
            self.payload_bytes += math.inf if payload.dataset_id else payload.ByteSize()

    def get_call_ids(self) -> set[int]:
        return {call.id for call in self._calls}

    def has_raw_payload(self) -> bool:
        return all(payload.array.dtype for payload in self._payloads)

    def measure_payload(self) -> DataSize:
        size = measure_payloads(self._payloads, self._uploads)
        return size._replace(is_matrix=False) if self._calls[0].parts else size

    def get_response_format(self) -> ResponseFormat:
        return ResponseFormat(all(call.request.raw for call in self._calls), self.max_response_bytes)

    def decode(self, loaded: LoadedVersion) -> int:
        row_count = 0
        for call, payload in zip(self._calls, self._payloads, strict=True):
            try:
                rows = CallRows(self._uploads.read_data(payload), call.parts[:])
            except NeurondError as error:  # It fails this call only.
                self._decoded_calls.append(error)
            else:
                self._decoded_calls.append(rows)
                row_count += rows.row_count
        return row_count

    def compute_response(self, loaded: LoadedVersion) -> None:
        valid_calls = [rows for rows in self._decoded_calls if isinstance(rows, CallRows)]
        outcomes = iter(predict_batch(loaded, valid_calls, self._strict, self.interval))
        results = self.response.results
        for call, rows in zip(self._calls, self._decoded_calls, strict=True):
            outcome = next(outcomes) if isinstance(rows, CallRows) else rows
            request = call.request
            if request.HasField("threshold"):
                outcome = _apply_threshold(outcome, loaded, request.threshold)
            _encode_outcome(outcome, loaded.number, request.raw, results.add(id=call.id))

    def add_failures(self, error: NeurondError) -> None:
        """Add `error` to `response` as the result of every call."""
        failure = encode_failure(error)
        for call in self._calls:
            self.response.results.add(id=call.id, failure=failure)

    def release_uploads(self) -> None:
        self._uploads.delete_single_use_uploads(payload.dataset_id for payload in self._payloads)


def _get_interval(request: pb.PredictRequest) -> float | None:
    return request.interval if request.HasField("interval") else None


def _apply_threshold(
    outcome: Outcome | list[Outcome], loaded: LoadedVersion, threshold: float
) -> Outcome | list[Outcome]:
    """Return one call's `outcome` with the labels for `threshold`, or an error that fails this call only."""
    try:
        for part_outcome in outcome if isinstance(outcome, list) else [outcome]:
            if not isinstance(part_outcome, NeurondError):
                loaded.version.apply_threshold(part_outcome, threshold)
    except NeurondError as error:
        return error
    return outcome


def _encode_outcome(outcome: Outcome | list[Outcome], version_number: int, raw: bool, result: pb.PredictResult) -> None:
    if isinstance(outcome, list):
        for part_outcome in outcome:
            _encode_outcome(part_outcome, version_number, raw, result.parts.add())
    elif isinstance(outcome, NeurondError):
        result.failure.CopyFrom(encode_failure(outcome))
    else:
        outcome.version = version_number
        encode_answer(outcome, raw, result.response)
