import asyncio
import contextlib
import threading

import pytest

from neurond_server.serving.call_memory import ResponseFormat
from neurond_server.serving.executor import PredictionExecutor, PreparedCall, RequestRateMonitor
from neurond_server.serving.memory_budget import MemoryBudget, Reservation
from neurond_server.serving.reference_resolver import DirectResolver
from neurond_server.serving.version_cache import VersionCache
from neurond_server.store.models import ModelStore
from neurond_server.uploads.data_size import DataSize
from tests.server.samples import open_store_backend, populate_store


class RecordingResolver(DirectResolver):
    resolve_count = 0

    def resolve(self, reference):
        self.resolve_count += 1
        return super().resolve(reference)


class RecordingCall(PreparedCall):
    reference = "sample"

    def __init__(self, payload_bytes, has_raw_payload, row_count):
        self.payload_bytes = payload_bytes
        self._has_raw_payload = has_raw_payload
        self._row_count = row_count
        self.steps = []

    def has_raw_payload(self):
        return self._has_raw_payload

    def measure_payload(self):
        return DataSize(self._row_count)

    def get_response_format(self):
        return ResponseFormat()

    def decode(self, loaded):
        self._record_step("decode")
        return self._row_count

    def compute_response(self, loaded):
        self._record_step("respond")

    def _record_step(self, name):
        is_inline = threading.current_thread() is threading.main_thread()
        self.steps.append(f"{name} {'inline' if is_inline else 'offloaded'}")


@pytest.mark.parametrize(
    ("is_cached", "payload_bytes", "is_raw", "row_count", "expected_steps"),
    [
        (True, 100, False, 1, ["decode inline", "respond inline"]),
        (True, 2**18, True, 1, ["decode inline", "respond inline"]),
        (True, 100, True, 10**6, ["decode inline", "respond offloaded"]),
        (True, 2**18, False, 1, ["decode offloaded", "respond offloaded"]),
        (True, 2**21, True, 1, ["decode offloaded", "respond offloaded"]),
        (False, 100, True, 1, ["decode offloaded", "respond offloaded"]),
    ],
)
def test_call_is_resolved_and_decoded_once(
    model_file, tmp_path, is_cached, payload_bytes, is_raw, row_count, expected_steps
):
    async def run_call():
        if is_cached:
            await cache.load(("sample", 1))
        if not executor.try_inline(call):
            await executor.run_offloaded(call, Reservation(MemoryBudget(2**30)))

    populate_store(tmp_path, sample=model_file.read_bytes())
    call = RecordingCall(payload_bytes, is_raw, row_count)
    with contextlib.closing(open_store_backend(tmp_path)) as backend:
        model_store = ModelStore(backend)
        cache = VersionCache(model_store, 2**30)
        resolver = RecordingResolver(model_store, cache)
        executor = PredictionExecutor(cache, resolver, RequestRateMonitor(lambda: None), thread_count=1)
        asyncio.run(run_call())
    assert call.steps == expected_steps
    assert resolver.resolve_count == 1
