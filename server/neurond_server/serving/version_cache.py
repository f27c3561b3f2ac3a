"""The LRU cache of loaded versions."""

import asyncio
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from neurond_server import metrics
from neurond_server.serving.single_flight import SingleFlight
from neurond_server.store.models import ModelStore
lazy from neurond_models.versions.version import Version

# A model name and a version number.
type VersionKey = tuple[str, int]


@dataclass(frozen=True)
class LoadedVersion:
    """A version whose network is ready to predict."""

    name: str
    number: int
    version: Version

    @cached_property
    def table_column_names(self) -> frozenset[str]:
        """The names of the training columns, of any role, that are not an image."""
        return frozenset(column.name for column in self.version.summary.columns if not column.shape)


class VersionCache:
    """Holds at most `capacity_bytes` of versions, or 1 version if that alone is larger. Use it from one event loop."""

    def __init__(self, model_store: ModelStore, capacity_bytes: int) -> None:
        self._model_store = model_store
        self._capacity_bytes = capacity_bytes
        self._size_bytes = 0
        self._entry_sizes: dict[VersionKey, int] = {}
        # The least recently used entry is first.
        self._entries: OrderedDict[VersionKey, LoadedVersion] = OrderedDict()
        self._numbers_by_name: dict[str, frozenset[int]] = {}
        self._loads = SingleFlight[LoadedVersion]()
        # A dedicated pool, so that loading continues while all other threads wait for a load or for the store.
        self._thread_pool = ThreadPoolExecutor(thread_name_prefix="load")

    def get(self, key: VersionKey) -> LoadedVersion | None:
        """Return the cached version and mark it as the most recently used, or return None."""
        loaded = self._entries.get(key)
        if loaded is not None:
            self._entries.move_to_end(key)
        return loaded

    def get_version_numbers(self, name: str) -> frozenset[int]:
        """Return the numbers of the cached versions of the model `name`."""
        return self._numbers_by_name.get(name, frozenset())

    async def load(self, key: VersionKey) -> LoadedVersion:
        """Return the version, read from the store in a thread unless it is cached.

        A cached version keeps its LRU position, so that background polling does not count as use.
        """
        return self._entries.get(key) or await self._loads.run(key, lambda: self._load_and_insert(*key))

    def update_size(self, loaded: LoadedVersion) -> None:
        """Measure a cached version again, because each concurrent call adds a workspace, and evict to make it fit."""
        key = (loaded.name, loaded.number)
        if self._entries.get(key) is not loaded:
            return
        size_bytes = loaded.version.nbytes
        self._size_bytes += size_bytes - self._entry_sizes.get(key, 0)
        self._entry_sizes[key] = size_bytes
        while self._size_bytes > self._capacity_bytes and len(self._entries) > 1:
            least_recent_key = next(iter(self._entries))
            self.evict(*least_recent_key)

    def evict(self, name: str, number: int) -> None:
        del self._entries[name, number]
        self._size_bytes -= self._entry_sizes.pop((name, number))
        self._numbers_by_name[name] -= {number}
        if not self._numbers_by_name[name]:
            del self._numbers_by_name[name]

    def evict_model(self, name: str) -> None:
        for number in self.get_version_numbers(name):
            self.evict(name, number)

    async def _load_and_insert(self, name: str, number: int) -> LoadedVersion:
        loaded = await asyncio.get_running_loop().run_in_executor(self._thread_pool, self._read_version, name, number)
        self._entries[name, number] = loaded
        self._numbers_by_name[name] = self.get_version_numbers(name) | {number}
        self.update_size(loaded)
        metrics.recorder.record_version_load(self._size_bytes, len(self._entries))
        return loaded

    def _read_version(self, name: str, number: int) -> LoadedVersion:
        return LoadedVersion(name, number, self._model_store.load_version(name, number, with_network=True))
