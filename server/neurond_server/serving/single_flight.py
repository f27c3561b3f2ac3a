"""Deduplication of concurrent asynchronous operations."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable


class SingleFlight[T]:
    """Runs at most 1 operation per key. Concurrent callers with the same key share its result."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def run(self, key: Hashable, operation: Callable[[], Awaitable[T]]) -> T:
        """Return the result of the operation in progress for `key`, or else of `operation()`.

        Cancelling a caller does not cancel the operation.
        """
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._run_operation(key, operation))
        return await asyncio.shield(self._tasks[key])

    async def _run_operation(self, key: Hashable, operation: Callable[[], Awaitable[T]]) -> T:
        try:
            return await operation()
        finally:
            del self._tasks[key]
