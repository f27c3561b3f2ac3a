"""Runs predictions.

Predict, PredictStream and ModelInfer each wrap their request in a `PreparedCall`, and then take the same steps:

1. `PredictionExecutor.try_inline` resolves the model reference. If the version is cached and the payload is small, it
   decodes the rows. If they need little arithmetic, it also responds, on the event loop.
2. Otherwise `PredictionExecutor.run_offloaded` loads the version if necessary, reserves the call's memory, and
   continues the call in a thread.

A thread costs more than a small call does, and a large call would block the event loop. No step is repeated.
"""

import asyncio
import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from neurond_models.cancellation import run_cancellable
from neurond_models.data import Data
from neurond_models.errors import NeurondError
from neurond_models.results import Answer
from neurond_server import metrics
from neurond_server.serving.call_memory import ResponseFormat, reserve_call_memory
from neurond_server.serving.memory_budget import Reservation
from neurond_server.serving.prediction_metrics import record_predictions
from neurond_server.serving.reference_resolver import ReferenceResolver
from neurond_server.serving.version_cache import LoadedVersion, VersionCache, VersionKey
from neurond_server.store.head import HeadRecord
from neurond_server.uploads.data_size import DataSize
lazy from neurond_models.versions.memory import Workload

# Each limit is about 1 ms of work.
_MAX_INLINE_RAW_BYTES = 2**20
MAX_INLINE_PARSED_BYTES = 2**16
_MAX_INLINE_MULTIPLY_ADDS = 2**25
_MAX_INLINE_ANSWER_BYTES = 2**21
# The fixed cost of 1 row, expressed in multiply-adds.
_ROW_OVERHEAD_MULTIPLY_ADDS = 2000

_RATE_WINDOW_SECONDS = 0.2
_HIGH_RATE_CALLS_PER_WINDOW = 10


class PreparedCall(ABC):
    """A prediction request for one model, and the results of the steps that it has completed."""

    # A subclass sets these 2 attributes.
    reference: str
    # The encoded size of the rows. It is infinite for an uploaded dataset, which is always read in a thread.
    payload_bytes: float

    # The number of separate answers among which the rows are divided.
    result_count = 1
    # The coverage of the requested prediction interval.
    interval: float | None = None

    # `try_inline` sets these 3 attributes for `run_offloaded`.
    key: VersionKey
    loaded: LoadedVersion | None
    is_decoded: bool

    @abstractmethod
    def has_raw_payload(self) -> bool:
        """Return whether the payload consists of raw arrays, which decode without parsing."""

    @abstractmethod
    def measure_payload(self) -> DataSize:
        """Return the size of the rows without decoding them. This blocks for an uploaded dataset."""

    @abstractmethod
    def get_response_format(self) -> ResponseFormat: ...

    @abstractmethod
    def decode(self, loaded: LoadedVersion) -> int:
        """Decode the rows, keep them for `compute_response`, and return the row count."""

    @abstractmethod
    def compute_response(self, loaded: LoadedVersion) -> None:
        """Predict the decoded rows with `predict_rows` or `predict_many`, and encode the response."""


class RequestRateMonitor:
    """Calls `on_high_rate` once in each time window in which a worker is busy enough to need a dedicated core."""

    def __init__(self, on_high_rate: Callable[[], None]) -> None:
        self._on_high_rate = on_high_rate
        self._window_end_time = 0.0
        self._call_count = 0

    def record_call(self) -> None:
        current_time = time.monotonic()
        if current_time > self._window_end_time:
            self._window_end_time = current_time + _RATE_WINDOW_SECONDS
            self._call_count = 0
        self._call_count += 1
        if self._call_count == _HIGH_RATE_CALLS_PER_WINDOW:
            self._on_high_rate()


class PredictionExecutor:
    def __init__(
        self, cache: VersionCache, resolver: ReferenceResolver, rate_monitor: RequestRateMonitor, thread_count: int
    ) -> None:
        self._cache = cache
        self._resolver = resolver
        self._rate_monitor = rate_monitor
        # A dedicated pool, so that large calls cannot starve store operations of threads.
        self._thread_pool = ThreadPoolExecutor(thread_count, "predict")

    def try_inline(self, call: PreparedCall) -> bool:
        """Complete `call` now and return True, or return False after saving its progress on it for `run_offloaded`."""
        self._rate_monitor.record_call()
        key = self._resolver.resolve(call.reference)
        loaded = self._cache.get(key)
        size = call.payload_bytes
        is_small = size <= MAX_INLINE_PARSED_BYTES or (size <= _MAX_INLINE_RAW_BYTES and call.has_raw_payload())
        is_decoded = False
        if loaded is not None and is_small:
            row_count = call.decode(loaded)
            is_decoded = True
            version = loaded.version
            if (
                row_count * (version.multiply_add_count + _ROW_OVERHEAD_MULTIPLY_ADDS) <= _MAX_INLINE_MULTIPLY_ADDS
                and row_count * version.answer_bytes_per_row <= _MAX_INLINE_ANSWER_BYTES
            ):
                call.compute_response(loaded)
                return True
        call.key = key
        call.loaded = loaded
        call.is_decoded = is_decoded
        return False

    async def run_offloaded(self, call: PreparedCall, reservation: Reservation) -> None:
        """Complete a call for which `try_inline` returned False. `reservation` covers its request."""
        loaded = call.loaded or await self._resolver.load(call.reference, call.key)
        is_small = call.payload_bytes <= _MAX_INLINE_RAW_BYTES
        size = call.measure_payload() if is_small else await asyncio.to_thread(call.measure_payload)
        workload = Workload(
            "predict", size.row_count, size.is_matrix, call.result_count, has_interval=call.interval is not None
        )
        await reserve_call_memory(reservation, loaded.version, workload, size.decoded_bytes, call.get_response_format())

        def complete_call() -> None:
            if not call.is_decoded:
                call.decode(loaded)
            call.compute_response(loaded)

        await self.run_on_version(loaded, complete_call, self._thread_pool)

    async def run_on_version[T](self, loaded: LoadedVersion, function: Callable[[], T], thread_pool: Executor) -> T:
        """Return the result of `function`, which runs the network of `loaded`, and count any memory that it added.

        If the task is cancelled, this stops `function` and waits for it, because it holds memory until it ends.
        """
        cancel_event = threading.Event()
        future = thread_pool.submit(run_cancellable, function, cancel_event)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            cancel_event.set()
            if not future.cancel():
                with contextlib.suppress(Exception):
                    await asyncio.wrap_future(future)
            raise
        finally:
            self._cache.update_size(loaded)

    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        """Return the result of `function`, run in a prediction thread. It must not wait for the store."""
        return await asyncio.get_running_loop().run_in_executor(self._thread_pool, function)

    async def load_version(self, reference: str) -> LoadedVersion:
        """Return the version that `reference` names, for a call that is not a prediction."""
        self._rate_monitor.record_call()
        key = self._resolver.resolve(reference)
        return self._cache.get(key) or await self._resolver.load(reference, key)

    def get_cached_version(self, name: str, reference: str) -> tuple[LoadedVersion, HeadRecord] | None:
        """Return the version of `reference` and the head of its model `name`, or None if either needs a store read."""
        head = self._resolver.get_cached_head(name)
        if head is None:
            return None
        loaded = self._cache.get(self._resolver.resolve(reference))
        return None if loaded is None else (loaded, head)


def predict_rows(loaded: LoadedVersion, data: Data, strict: bool, interval: float | None = None) -> Answer:
    """Return the answer for the rows of one caller, and record it in the metrics."""
    if not metrics.recorder.is_enabled:
        return loaded.version.predict(data, strict, interval)
    start_time = time.perf_counter()
    answer = loaded.version.predict(data, strict, interval)
    record_predictions(loaded, [data], [answer], time.perf_counter() - start_time)
    return answer


def predict_many(
    loaded: LoadedVersion, inputs: Sequence[Data], strict: bool, interval: float | None
) -> list[Answer | NeurondError]:
    """Return an answer or an error for each of `inputs`, computed as one batch, and record them in the metrics."""
    if len(inputs) == 1:
        try:
            return [predict_rows(loaded, inputs[0], strict, interval)]
        except NeurondError as error:
            return [error]
    start_time = time.perf_counter()
    outcomes = loaded.version.predict_many(inputs, strict, interval)
    if metrics.recorder.is_enabled:
        record_predictions(loaded, inputs, outcomes, time.perf_counter() - start_time)
    return outcomes
