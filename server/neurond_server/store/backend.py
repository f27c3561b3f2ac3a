"""The key-value interface on which the store is built."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol


class Backend(Protocol):
    """Byte values under keys such as "models/iris/head.json". Every failure is an `OSError`."""

    # Reading up to this many bytes costs about as much as reading 1 byte.
    small_read_bytes: int

    def get(self, key: str, max_bytes: int | None = None) -> bytes | None:
        """Return the value, truncated to `max_bytes`, or None if `key` does not exist."""

    def compare_and_swap(self, key: str, expected: bytes | None, value: bytes) -> bool:
        """Store `value` atomically and durably if `key` holds `expected`, and return whether it was stored.

        `expected=None` requires that `key` does not exist. After an `OSError` the outcome is unknown: the write may
        have been applied, or may be applied later for as long as `key` holds `expected`.
        """

    def list_names(self, directory: str) -> list[str]:
        """Return the names directly under `directory`, in arbitrary order."""

    def list_modification_times(self, directory: str) -> dict[str, float]:
        """Return the modification time, in Unix seconds, of each value directly under `directory`, by name."""

    def delete(self, keys: Iterable[str]) -> None:
        """Delete `keys` durably, ignoring those that do not exist."""

    def map_concurrently[T, R](self, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Return `read(item)` for each item, in order. A backend with high latency runs the calls concurrently."""

    def notify_change(self, model_name: str) -> None:
        """Report that a model has changed, and block until this server's predictions reflect the change."""

    def retry_for_lease_period(self) -> AbstractContextManager[object]:
        """Return a context in which this thread retries transient failures for as long as a lease lasts, in total."""

    def acquire_lease(self) -> str:
        """Return this process's lease ID, acquiring the lease on first use. It is held until the process exits."""

    def is_lease_held(self, lease_id: str) -> bool:
        """Return whether the process that acquired `lease_id` is alive. The lease of a paused process may expire."""

    def close(self) -> None:
        """Release the lease."""
