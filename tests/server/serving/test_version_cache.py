import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

from neurond_models.engine import predictor
from neurond_models.specs import MLP
from neurond_server.serving.executor import PredictionExecutor, RequestRateMonitor
from neurond_server.serving.version_cache import VersionCache
from neurond_server.store.models import ModelStore
from tests.models.samples import train_version
from tests.server.samples import X, Y, open_store_backend, populate_store

CALLER_COUNT = 4


def predict_concurrently(version, monkeypatch):
    """Predict from CALLER_COUNT threads that all hold a workspace at the same time."""
    barrier = Barrier(CALLER_COUNT, timeout=60)
    compile_inference_loop = predictor.compile_inference_loop

    def wait_and_compile(*dtypes):
        barrier.wait()
        return compile_inference_loop(*dtypes)

    with monkeypatch.context() as patch, ThreadPoolExecutor(CALLER_COUNT) as thread_pool:
        patch.setattr(predictor, "compile_inference_loop", wait_and_compile)
        list(thread_pool.map(version.predict, [X] * CALLER_COUNT))


def test_workspaces_of_concurrent_calls_count_toward_capacity(tmp_path, monkeypatch):
    hidden_size = 5000
    version = train_version(X, Y, spec=MLP(hidden=(hidden_size,), encoding="standard", epochs=1))
    assert version.nbytes > 96 * hidden_size * np.float32().itemsize  # the activations of one batch
    populate_store(tmp_path, first=version.to_bytes(), second=version.to_bytes())

    async def check_eviction(model_store):
        cache = VersionCache(model_store, capacity_bytes=2 * version.nbytes)
        executor = PredictionExecutor(cache, None, RequestRateMonitor(lambda: None), thread_count=1)
        await cache.load(("first", 1))
        loaded = await cache.load(("second", 1))
        assert cache.get_version_numbers("first") == {1}
        with ThreadPoolExecutor(1) as thread_pool:
            await executor.run_on_version(
                loaded, lambda: predict_concurrently(loaded.version, monkeypatch), thread_pool
            )
        assert (cache.get_version_numbers("first"), cache.get_version_numbers("second")) == (set(), {1})

    with contextlib.closing(open_store_backend(tmp_path)) as backend:
        asyncio.run(check_eviction(ModelStore(backend)))
