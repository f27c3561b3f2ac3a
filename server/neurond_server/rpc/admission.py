"""Limits on the number of calls in a worker. `neurond_server.serving.memory_budget` limits their memory."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable

from neurond_models.errors import BusyError
from neurond_server.serving.memory_budget import MemoryBudget, Reservation

_MAX_RUNNING_BATCHES = 8
# These batches only wait for the store, which must not delay the stream's calls to versions that are loaded.
_MAX_LOADING_BATCHES = 1024
# A slow sender loses its permit after this time, and its transfer continues.
_RECEIVE_PERMIT_SECONDS = 0.5
_MAX_SMALL_PAYLOAD_BYTES = 2**20
_MAX_REMEMBERED_PEERS = 256
# If no large request has arrived for this long, the permits are held by streams that send nothing.
_IDLE_WAIT_SECONDS = 2


class CallSlots:
    """Counts a group of concurrent calls. `limit_description` names `max_count` in errors."""

    __slots__ = ("_limit_description", "_max_count", "used_count")

    def __init__(self, max_count: float, limit_description: str) -> None:
        self._max_count = max_count
        self._limit_description = limit_description
        self.used_count = 0

    def check_available(self) -> None:
        if self.used_count >= self._max_count:
            raise BusyError(
                f"{self.used_count} calls are in progress, and the limit is {self._limit_description}; retry later"
            )


class ReceiveLimiter:
    """Limits the requests that are received at once, because a request's size is unknown until it is in memory.

    So that a small call does not queue behind large ones, the peers that have sent a large request are served last.
    Among the others the newest is first, which lets it overtake a burst from new peers.
    """

    def __init__(self, permit_count: int) -> None:
        self._free_permit_count = permit_count
        # The next waiter is on the right.
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._large_request_peers: deque[str] = deque(maxlen=_MAX_REMEMBERED_PEERS)
        self._last_large_request_time = -math.inf

    async def receive(
        self,
        read_payload: Callable[[], Awaitable[bytes | None]],
        get_peer: Callable[[], str],
        *,
        may_be_idle: bool = False,
    ) -> bytes | None:
        """Wait for a permit, and return the result of `read_payload`. `get_peer` identifies the connection.

        With `may_be_idle`, wait only while large requests arrive, so that idle streams do not queue behind each other.
        """
        has_permit = True
        if self._free_permit_count:
            self._free_permit_count -= 1
        else:
            has_permit = await self._wait_for_permit(get_peer(), may_be_idle)

        def release_permit() -> None:
            nonlocal has_permit
            if has_permit:
                has_permit = False
                self._pass_permit()

        timer = asyncio.get_running_loop().call_later(_RECEIVE_PERMIT_SECONDS, release_permit)
        try:
            payload = await read_payload()
            if payload is not None and len(payload) > _MAX_SMALL_PAYLOAD_BYTES:
                self._last_large_request_time = time.monotonic()
                if (peer := get_peer()) not in self._large_request_peers:
                    self._large_request_peers.append(peer)
            return payload
        finally:
            timer.cancel()
            release_permit()

    async def _wait_for_permit(self, peer: str, may_be_idle: bool) -> bool:
        """Return whether the caller has got a permit."""
        waiter = asyncio.get_running_loop().create_future()
        if peer in self._large_request_peers:
            self._waiters.appendleft(waiter)
        else:
            self._waiters.append(waiter)
        try:
            while not waiter.done():
                await asyncio.wait([waiter], timeout=_IDLE_WAIT_SECONDS if may_be_idle else None)
                if time.monotonic() - self._last_large_request_time > _IDLE_WAIT_SECONDS:
                    break
        except asyncio.CancelledError:
            if waiter.done():
                self._pass_permit()
            raise
        finally:
            if not waiter.done():
                self._waiters.remove(waiter)
        return waiter.done()

    def _pass_permit(self) -> None:
        if self._waiters:
            self._waiters.pop().set_result(None)
        else:
            self._free_permit_count += 1


class StreamBacklog:
    """The offloaded batches of one PredictStream. While it is full the stream is not read, which is backpressure.

    The stream holds one of `call_slots` only while it has a batch.
    """

    def __init__(self, budget: MemoryBudget, call_slots: CallSlots) -> None:
        self._budget = budget
        self._call_slots = call_slots
        self._running_tasks: set[asyncio.Task[None]] = set()
        self._loading_tasks: set[asyncio.Task[None]] = set()

    def is_empty(self) -> bool:
        return not (self._running_tasks or self._loading_tasks)

    async def start_batch(
        self, size_bytes: int, is_version_loaded: bool, create_task: Callable[[Reservation], asyncio.Task[None]]
    ) -> asyncio.Task[None]:
        """Wait for capacity, and return the new task. Raise `BusyError` if other callers exhaust a limit."""
        tasks = self._running_tasks if is_version_loaded else self._loading_tasks
        max_task_count = _MAX_RUNNING_BATCHES if is_version_loaded else _MAX_LOADING_BATCHES
        reservation = Reservation(self._budget)
        while len(tasks) == max_task_count or not (self.is_empty() or reservation.can_resize(size_bytes)):
            await asyncio.wait(self._running_tasks | self._loading_tasks, return_when=asyncio.FIRST_COMPLETED)
        is_first_batch = self.is_empty()
        if is_first_batch:
            self._call_slots.check_available()
        reservation.resize(size_bytes)

        def finish_batch(task: asyncio.Task[None]) -> None:
            reservation.release()
            tasks.discard(task)
            if self.is_empty():
                self._call_slots.used_count -= 1

        try:
            task = create_task(reservation)
        except BaseException:
            reservation.release()
            raise
        if is_first_batch:
            self._call_slots.used_count += 1
        tasks.add(task)
        task.add_done_callback(finish_batch)
        return task
