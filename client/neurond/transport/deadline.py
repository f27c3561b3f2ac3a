"""The time budget that all the RPCs of 1 method call share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from neurond_models.errors import DeadlineExceededError


class Deadline:
    """Expires `timeout` seconds after its creation, or never if `timeout` is None."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._start_time = time.monotonic()

    def get_remaining_seconds(self) -> float | None:
        """Return the timeout for the next RPC. Raise DeadlineExceededError if no time remains."""
        if self._timeout is None:
            return None
        remaining_seconds = self._timeout - (time.monotonic() - self._start_time)
        if remaining_seconds <= 0:
            raise DeadlineExceededError(f"the call did not finish within timeout={self._timeout} seconds")
        return remaining_seconds

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the duration of the block from the timeout."""
        pause_time = time.monotonic()
        try:
            yield
        finally:
            self._start_time += time.monotonic() - pause_time
