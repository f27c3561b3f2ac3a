import asyncio

import numpy as np
import pytest

from neurond.protocol.data_codec import decode_array
from neurond.protocol.message_converter import to_message
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import InvalidArgumentError, InvalidDataError, NotFoundError
from neurond_models.versions.version import Version
from neurond_server.rpc.handlers.predict import _UnaryCall
from neurond_server.serving import executor
from neurond_server.serving.memory_budget import MemoryBudget, Reservation
from neurond_server.serving.reference_resolver import DirectResolver
from neurond_server.serving.unary_batcher import UnaryBatcher
from neurond_server.serving.version_cache import VersionCache
from neurond_server.store.models import ModelStore
from neurond_server.uploads.upload_directory import UploadDirectory
from tests.server.samples import X, open_store_backend, populate_store


@pytest.mark.parametrize("is_offloaded", [False, True])
def test_concurrent_calls_share_a_batch_and_keep_their_own_results(tmp_path, model_file, monkeypatch, is_offloaded):
    populate_store(tmp_path, sample=model_file.read_bytes())
    model_store = ModelStore(open_store_backend(tmp_path))
    cache = VersionCache(model_store, 2**26)
    rate_monitor = executor.RequestRateMonitor(lambda: None)
    budget = MemoryBudget(2**28)
    prediction_executor = executor.PredictionExecutor(cache, DirectResolver(model_store, cache), rate_monitor, 1)
    batcher = UnaryBatcher(prediction_executor, budget)
    batch_sizes = []
    predict_many = Version.predict_many

    def record_batch(version, requests, *options):
        batch_sizes.append(len(requests))
        return predict_many(version, requests, *options)

    monkeypatch.setattr(Version, "predict_many", record_batch)
    if is_offloaded:
        monkeypatch.setattr(executor, "_MAX_INLINE_MULTIPLY_ADDS", 0)

    async def predict(rows, model="sample", **options):
        request = to_message({"model": model, "data": rows, **options}, pb.PredictRequest, raw=True)
        call = _UnaryCall(request, UploadDirectory(tmp_path / "spool"))
        with Reservation(budget) as reservation:
            await batcher.run_call(call, reservation)
        return call.response

    async def run_calls():
        await predict(X[:1])  # loads the version
        calls = [predict(X[:1]), predict(X[:1])]  # The first runs at once, and the second is cancelled.
        calls += [predict(X[:2]), predict(X[2:3] + 1e6), predict(X[:1, :3]), predict(X[:1], threshold=2), predict(X)]
        calls += [predict(X[:1], "absent"), predict(X[:1], "absent")]
        tasks = [asyncio.create_task(call, eager_start=True) for call in calls]
        tasks[1].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    _, _, clean, unusual, narrow, invalid_option, large, *absent = asyncio.run(run_calls())

    assert batch_sizes == [5]
    assert np.array_equal(decode_array(clean.probabilities), decode_array(large.probabilities)[:2])
    assert not clean.warnings
    assert unusual.cell_issues.issues[0].reason == "OUT_OF_RANGE"
    assert isinstance(narrow, InvalidDataError)
    assert isinstance(invalid_option, InvalidArgumentError)
    assert [type(error) for error in absent] == [NotFoundError] * 2
    assert budget.used_bytes == 0
