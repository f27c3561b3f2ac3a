"""Predicts concurrent unary calls to one model as one batch.

There is no timer: a batch has the calls that arrive in the same iteration of the event loop, so it grows with the load.
While calls arrive one at a time, they do not even wait for the end of the iteration.
"""

import asyncio
import contextlib
from abc import abstractmethod

from neurond_models.data import Data
from neurond_models.errors import NeurondError
from neurond_models.results import Answer
from neurond_server.serving.call_memory import ResponseFormat
from neurond_server.serving.executor import (
    MAX_INLINE_PARSED_BYTES,
    PredictionExecutor,
    PreparedCall,
    predict_many,
    predict_rows,
)
from neurond_server.serving.memory_budget import MemoryBudget, Reservation
from neurond_server.serving.version_cache import LoadedVersion
from neurond_server.uploads.data_size import DataSize

# A larger call runs alone. It would gain little, and it needs its own reservation until its response is sent.
_MAX_BATCHED_ROW_COUNT = 64
_MAX_BATCHED_ANSWER_BYTES = 2**16

# The model reference, `strict` and `interval`.
type _BatchKey = tuple[str, bool, float | None]


class SingleCall(PreparedCall):
    """The rows of one caller."""

    strict: bool
    # `decode` sets this attribute.
    data: Data

    @abstractmethod
    def encode_response(self, loaded: LoadedVersion, answer: Answer) -> None:
        """Apply the call's options to `answer`, and encode the response."""

    def compute_response(self, loaded: LoadedVersion) -> None:
        self.encode_response(loaded, predict_rows(loaded, self.data, self.strict, self.interval))


class UnaryBatcher:
    def __init__(self, executor: PredictionExecutor, budget: MemoryBudget) -> None:
        self._executor = executor
        self._budget = budget
        self._open_batches: dict[_BatchKey, _UnaryBatch] = {}
        self._offloaded_tasks: set[asyncio.Task[None]] = set()
        self._was_last_batch_shared = False
        self._has_call_in_iteration = False

    async def run_call(self, call: SingleCall, reservation: Reservation) -> None:
        """Complete `call`, in a batch if possible. `reservation` covers its request."""
        if not (self._was_last_batch_shared or self._has_call_in_iteration):
            self._has_call_in_iteration = True
            asyncio.get_running_loop().call_soon(self._end_iteration)
        elif call.payload_bytes <= MAX_INLINE_PARSED_BYTES and await self._join_batch(call):
            return
        if not self._executor.try_inline(call):
            await self._executor.run_offloaded(call, reservation)

    def _end_iteration(self) -> None:
        self._has_call_in_iteration = False

    def _join_batch(self, call: SingleCall) -> asyncio.Future[bool]:
        """Return a future for whether a batch has completed `call`. It raises the call's own error."""
        loop = asyncio.get_running_loop()
        key = (call.reference, call.strict, call.interval)
        batch = self._open_batches.get(key)
        if batch is None or batch.payload_bytes + call.payload_bytes > MAX_INLINE_PARSED_BYTES:
            batch = _UnaryBatch(*key)
            self._open_batches[key] = batch
            loop.call_soon(self._run_batch, batch)
        future = loop.create_future()
        batch.futures[call] = future
        batch.payload_bytes += call.payload_bytes
        return future

    def _run_batch(self, batch: _UnaryBatch) -> None:
        """If the batch fails as a whole, each call runs alone, and then reports its own error."""
        self._open_batches.pop((batch.reference, batch.strict, batch.interval), None)
        self._was_last_batch_shared = len(batch.futures) > 1
        with contextlib.suppress(Exception):
            if self._was_last_batch_shared and not self._executor.try_inline(batch) and batch.is_decoded:
                task = asyncio.create_task(self._run_offloaded_batch(batch))
                self._offloaded_tasks.add(task)
                task.add_done_callback(self._offloaded_tasks.discard)
                return
        batch.resume_callers()

    async def _run_offloaded_batch(self, batch: _UnaryBatch) -> None:
        with contextlib.suppress(Exception), Reservation(self._budget) as reservation:
            await self._executor.run_offloaded(batch, reservation)
        batch.resume_callers()


class _UnaryBatch(PreparedCall):
    def __init__(self, reference: str, strict: bool, interval: float | None) -> None:
        self.reference = reference
        self.strict = strict
        self.interval = interval
        self.payload_bytes = 0
        self.futures: dict[SingleCall, asyncio.Future[bool]] = {}
        self._decoded_calls: list[SingleCall] = []
        # The calls that the batch has completed, each with its error or None.
        self._errors: dict[SingleCall, NeurondError | None] = {}

    def has_raw_payload(self) -> bool:
        return False

    def measure_payload(self) -> DataSize:
        sizes = [call.measure_payload() for call in self._decoded_calls]
        return DataSize(sum(size.row_count for size in sizes), sum(size.decoded_bytes for size in sizes))

    def get_response_format(self) -> ResponseFormat:
        return ResponseFormat()

    def decode(self, loaded: LoadedVersion) -> int:
        max_row_count = min(_MAX_BATCHED_ROW_COUNT, _MAX_BATCHED_ANSWER_BYTES / loaded.version.answer_bytes_per_row)
        total_row_count = 0
        for call in self.futures:
            try:
                row_count = call.decode(loaded)
            except NeurondError as error:
                self._errors[call] = error
                continue
            if row_count <= max_row_count:
                self._decoded_calls.append(call)
                total_row_count += row_count
        self.result_count = len(self._decoded_calls)
        return total_row_count

    def compute_response(self, loaded: LoadedVersion) -> None:
        if not self._decoded_calls:
            return
        outcomes = predict_many(loaded, [call.data for call in self._decoded_calls], self.strict, self.interval)
        for call, outcome in zip(self._decoded_calls, outcomes, strict=True):
            if isinstance(outcome, NeurondError):
                self._errors[call] = outcome
                continue
            try:
                call.encode_response(loaded, outcome)
            except NeurondError as error:
                self._errors[call] = error
            else:
                self._errors[call] = None

    def resume_callers(self) -> None:
        for call, future in self.futures.items():
            if future.cancelled():
                continue
            if error := self._errors.get(call):
                future.set_exception(error)
            else:
                future.set_result(call in self._errors)
