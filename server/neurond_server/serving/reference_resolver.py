"""Resolution of a model reference, such as "iris@live", to a version."""

import functools
import logging
from typing import Protocol

from neurond_models.references import LIVE_ALIAS, Reference, parse_reference
from neurond_server.logs import log_event
from neurond_server.serving.version_cache import LoadedVersion, VersionCache, VersionKey
from neurond_server.store.head import HeadRecord
from neurond_server.store.models import ModelStore

_MAX_CACHED_REFERENCES = 4096

parse_reference_cached = functools.lru_cache(_MAX_CACHED_REFERENCES)(parse_reference)


class ReferenceResolver(Protocol):
    """Maps references to cache keys, and evicts the versions that changes to the store invalidate."""

    def resolve(self, reference: str) -> VersionKey:
        """Return the cache key of `reference`. This runs on the event loop and takes a few microseconds."""

    async def load(self, reference: str, key: VersionKey) -> LoadedVersion:
        """Return the version of `reference`, after its `key` from `resolve` missed the cache."""

    def get_cached_head(self, name: str) -> HeadRecord | None:
        """Return the head record that `resolve` uses for the model `name`, or None if that needs a store read."""

    async def refresh_model(self, name: str) -> None:
        """Return once `resolve` reflects the changes that have been made to the model `name`."""


class DirectResolver:
    """Reads the head record for every call, so it is never stale. For a writable store on a local disk.

    While the store is lost, cached versions are resolved with the last head record that a call read.
    """

    def __init__(self, model_store: ModelStore, cache: VersionCache) -> None:
        self._model_store = model_store
        self._cache = cache
        self._last_heads: dict[str, HeadRecord] = {}
        self._is_store_lost = False
        self._resolve_number_cached = functools.lru_cache(_MAX_CACHED_REFERENCES)(self._resolve_number)

    def resolve(self, reference: str) -> VersionKey:
        parsed = parse_reference_cached(reference)
        name, number, alias = parsed
        try:
            head_bytes = self._read_head_bytes(name)
        except OSError:
            head = self._last_heads.get(name, HeadRecord())
            number = number or head.get_alias_target(alias or LIVE_ALIAS)
            if number is None or number not in self._cache.get_version_numbers(name):
                raise
            return name, number
        return name, self._resolve_number_cached(parsed, head_bytes)

    async def load(self, reference: str, key: VersionKey) -> LoadedVersion:
        return await self._cache.load(key)

    def get_cached_head(self, name: str) -> HeadRecord | None:
        try:
            self._read_head_bytes(name)
        except OSError:
            return self._last_heads.get(name)
        return None

    async def refresh_model(self, name: str) -> None:
        pass

    def _read_head_bytes(self, name: str) -> bytes | None:
        try:
            head_bytes = self._model_store.read_head_bytes(name)
        except OSError as error:
            if not self._is_store_lost:
                self._is_store_lost = True
                log_event("store lost", logging.ERROR, cause=error.strerror)
            raise
        if self._is_store_lost:
            self._is_store_lost = False
            log_event("store regained")
        return head_bytes

    def _resolve_number(self, reference: Reference, head_bytes: bytes | None) -> int:
        """Return the version number of `reference`. `head_bytes` only keys the memoized result."""
        head = self._model_store.read_head(reference.name)
        last_head = self._last_heads.get(reference.name, head)
        if not head.is_successor_of(last_head):
            # The store was replaced or restored, so a version number may now mean another version.
            self._resolve_number_cached.cache_clear()
            self._cache.evict_model(reference.name)
        elif head.deletion_count != last_head.deletion_count:
            stored_numbers = self._model_store.list_versions(reference.name, head)
            for number in self._cache.get_version_numbers(reference.name).difference(stored_numbers):
                self._cache.evict(reference.name, number)
        if head.next_version > 1:  # Only for models that exist, so that callers cannot grow the dictionary.
            self._last_heads[reference.name] = head
        return self._model_store.resolve_version(reference, head)
