"""The `ReferenceResolver` for S3 and for read-only replicas.

It polls head records in the background, so a loaded version keeps serving while the store is slow or unreachable.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from neurond_models.errors import NeurondError
from neurond_models.references import LIVE_ALIAS, Reference
from neurond_server.logs import convert_exception, log_event
from neurond_server.serving.reference_resolver import parse_reference_cached
from neurond_server.serving.single_flight import SingleFlight
from neurond_server.serving.version_cache import LoadedVersion, VersionCache, VersionKey
from neurond_server.store.head import HeadRecord
from neurond_server.store.models import ModelStore

_MAX_CONCURRENT_READS = 32
# Version numbers start at 1, so a key with this number always misses the cache.
_UNKNOWN_NUMBER = 0


@dataclass
class _PolledModel:
    name: str
    # Resolves the aliases. A newer head replaces it only after the new targets of the aliases in use are loaded.
    head: HeadRecord = field(default_factory=HeadRecord)
    polling_task: asyncio.Task[None] | None = None
    # The number of tasks that hold or await `_lock`.
    pending_refresh_count: int = 0
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @contextlib.asynccontextmanager
    async def acquire_lock(self) -> AsyncIterator[None]:
        """Serialize refreshes, from reading a head to applying it, so that an older head never replaces a newer one."""
        self.pending_refresh_count += 1
        try:
            async with self._lock:
                yield
        finally:
            self.pending_refresh_count -= 1


class PollingResolver:
    """Polls each model that has a cached version, and applies a change within `refresh_seconds`."""

    def __init__(self, model_store: ModelStore, cache: VersionCache, refresh_seconds: float) -> None:
        self._model_store = model_store
        self._cache = cache
        self._poll_interval_seconds = refresh_seconds / 2  # The other half is for reading and loading.
        self._polled_models: dict[str, _PolledModel] = {}
        # The models whose last refresh failed because the store was unreachable.
        self._stale_names: set[str] = set()
        self._fetches = SingleFlight[LoadedVersion]()
        self._thread_pool = ThreadPoolExecutor(_MAX_CONCURRENT_READS, "poll")

    def resolve(self, reference: str) -> VersionKey:
        name, number, alias = parse_reference_cached(reference)
        if number is None and name in self._polled_models:
            number = self._polled_models[name].head.get_alias_target(alias or LIVE_ALIAS)
        return name, number or _UNKNOWN_NUMBER

    async def load(self, reference: str, key: VersionKey) -> LoadedVersion:
        """Return the version according to the store's current head, so that a new one is never reported missing."""
        # Another call may have loaded it since `key` missed the cache.
        if loaded := self._cache.get(self.resolve(reference)):
            return loaded
        parsed = parse_reference_cached(reference)
        return await self._fetches.run(parsed, lambda: self._fetch_version(parsed))

    def get_cached_head(self, name: str) -> HeadRecord | None:
        model = self._polled_models.get(name)
        return None if model is None else model.head

    async def refresh_model(self, name: str) -> None:
        """Apply the store's changes to the model `name`. If the store is unreachable, keep the current state."""
        model = self._polled_models.get(name)
        if model is None:
            return
        try:
            async with model.acquire_lock():
                await self._apply_current_head(model)
        except OSError as error:
            if not self._stale_names:
                log_event("store lost", logging.ERROR, cause=error.strerror)
            self._stale_names.add(name)
        except Exception as error:  # For example a corrupt head, which the next call then reports.
            convert_exception(error)
            self._cache.evict_model(name)
        else:
            if self._stale_names == {name}:
                log_event("store regained")
            self._stale_names.discard(name)

    async def _fetch_version(self, reference: Reference) -> LoadedVersion:
        model = self._polled_models.get(reference.name)
        if model is None:
            model = _PolledModel(reference.name)
            model.polling_task = asyncio.create_task(self._poll_model(model))
            self._polled_models[model.name] = model
        async with model.acquire_lock():
            await self._apply_current_head(model)
            number = await self._run_in_thread(lambda: self._model_store.resolve_version(reference, model.head))
            return await self._cache.load((model.name, number))

    async def _poll_model(self, model: _PolledModel) -> None:
        """Refresh `model` periodically, until it has no cached version and no refresh in progress."""
        while self._cache.get_version_numbers(model.name) or model.pending_refresh_count:
            next_poll_time = time.monotonic() + self._poll_interval_seconds
            if self._cache.get_version_numbers(model.name):
                await self.refresh_model(model.name)
            await asyncio.sleep(next_poll_time - time.monotonic())
        del self._polled_models[model.name]
        self._stale_names.discard(model.name)

    async def _apply_current_head(self, model: _PolledModel) -> None:
        head = await self._run_in_thread(lambda: self._model_store.read_head(model.name))
        if not head.is_successor_of(model.head):
            # The store was replaced or restored, so a version number may now mean another version.
            self._cache.evict_model(model.name)
        await self._preload_alias_targets(model, head)
        if head.deletion_count != model.head.deletion_count and self._cache.get_version_numbers(model.name):
            stored_numbers = await self._run_in_thread(lambda: self._model_store.list_versions(model.name, head))
            for number in self._cache.get_version_numbers(model.name).difference(stored_numbers):
                self._cache.evict(model.name, number)
        model.head = head

    async def _preload_alias_targets(self, model: _PolledModel, new_head: HeadRecord) -> None:
        """Load the target in `new_head` of each alias whose current target is cached."""
        cached_numbers = self._cache.get_version_numbers(model.name)
        for alias, current_target in model.head.aliases.items():
            new_number = new_head.get_alias_target(alias)
            if new_number is not None and current_target.version in cached_numbers:
                with contextlib.suppress(NeurondError):  # The next call for this version reports the error.
                    await self._cache.load((model.name, new_number))

    async def _run_in_thread[T](self, read: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread_pool, read)
