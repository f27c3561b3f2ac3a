"""The memory that a worker's calls in progress hold: requests, decoded rows, working memory and responses.

Each call has a `Reservation`. It first covers the request, and grows to the call's estimated peak before any row is
decoded. Use this module from one event loop.
"""

import asyncio
import contextlib
from typing import Self

from neurond_models.errors import BusyError, TooLargeError
from neurond_server.settings import MIB

# Reservations up to this size may also use the headroom above the limit, so that large calls cannot block them.
_SMALL_RESERVATION_BYTES = 2**19
_HEADROOM_BYTES = 32 * MIB
_WAIT_TIMEOUT_SECONDS = 30
# A call waits instead of filling more of the budget than this, which leaves room for new requests to queue.
_WAIT_THRESHOLD_FRACTION = 0.875


class MemoryBudget:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        # The reservations that have reached their peak. They wait for no other, so it is safe to wait for them.
        self.running_reservations: set[Reservation] = set()
        self.memory_released = asyncio.Event()

    def check_size(self, size_bytes: int) -> None:
        """Raise TooLargeError if `size_bytes` would not fit even on an idle worker."""
        if size_bytes > self.max_bytes:
            raise TooLargeError(
                f"the call needs about {size_bytes / MIB:,.0f} MiB for its request, rows and response, and the limit "
                f"is --max-pending-mib={self.max_bytes // MIB}; send fewer rows in each call, or raise the limit"
            )


class Reservation:
    """One call's share of a budget. It starts empty, and its owner must call `release`."""

    __slots__ = ("budget", "size_bytes")

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget = budget
        self.size_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.release()

    @property
    def is_running(self) -> bool:
        return self in self.budget.running_reservations

    def can_resize(self, size_bytes: int, budget_fraction: float = 1) -> bool:
        budget = self.budget
        is_small = size_bytes <= _SMALL_RESERVATION_BYTES
        max_bytes = budget.max_bytes + _HEADROOM_BYTES if is_small else budget_fraction * budget.max_bytes
        return size_bytes <= self.size_bytes or budget.used_bytes - self.size_bytes + size_bytes <= max_bytes

    def resize(self, size_bytes: int) -> None:
        """Hold `size_bytes` in total, or raise TooLargeError or BusyError."""
        budget = self.budget
        if not self.can_resize(size_bytes):
            budget.check_size(size_bytes)
            raise BusyError(
                f"the call needs about {size_bytes / MIB:,.1f} MiB, other calls hold "
                f"{(budget.used_bytes - self.size_bytes) / MIB:,.1f} MiB, and the limit is "
                f"--max-pending-mib={budget.max_bytes // MIB}; retry later"
            )
        budget.used_bytes += size_bytes - self.size_bytes
        self.size_bytes = size_bytes

    async def wait_and_resize(self, size_bytes: int) -> None:
        """Like `resize`, but first wait while running calls hold the missing memory."""
        budget = self.budget
        budget.check_size(size_bytes)
        if not self.can_resize(size_bytes, _WAIT_THRESHOLD_FRACTION):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_TIMEOUT_SECONDS):
                    while budget.running_reservations and not self.can_resize(size_bytes, _WAIT_THRESHOLD_FRACTION):
                        budget.memory_released.clear()
                        await budget.memory_released.wait()
        self.resize(size_bytes)

    async def reserve_peak(self, size_bytes: int) -> None:
        """Like `wait_and_resize`, for the call's last increase. Other calls may then wait for this one."""
        await self.wait_and_resize(size_bytes)
        self.budget.running_reservations.add(self)

    def release(self) -> None:
        budget = self.budget
        budget.used_bytes -= self.size_bytes
        self.size_bytes = 0
        budget.running_reservations.discard(self)
        budget.memory_released.set()
