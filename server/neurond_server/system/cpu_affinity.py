"""Excludes trainers from some CPU cores while the prediction rate is high.

A lower priority is not enough: Linux lets a running trainer finish its scheduler tick, so 1 call in 20 waits 4 ms.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

_RESERVATION_SECONDS = 0.5


class CoreReservation:
    """Reserves 1 core per worker, up to half of all cores. It has an effect only on Linux."""

    def __init__(self, worker_count: int, get_trainer_pids: Callable[[], Iterable[int]]) -> None:
        self._get_trainer_pids = get_trainer_pids
        self._all_cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
        self._reserved_core_count = min(worker_count, len(self._all_cores) // 2)
        self._release_timer: asyncio.TimerHandle | None = None

    def reserve_serving_cores(self) -> None:
        """Exclude trainers from the reserved cores for `_RESERVATION_SECONDS`. Another call extends that period."""
        if not self._reserved_core_count:
            return
        self._set_trainer_affinity(self._all_cores[self._reserved_core_count :])
        if self._release_timer:
            self._release_timer.cancel()
        loop = asyncio.get_running_loop()
        self._release_timer = loop.call_later(_RESERVATION_SECONDS, self._set_trainer_affinity, self._all_cores)

    def _set_trainer_affinity(self, cores: list[int]) -> None:
        for pid in self._get_trainer_pids():
            for thread_directory in Path(f"/proc/{pid}/task").glob("*"):
                with contextlib.suppress(OSError):  # the thread has just exited
                    os.sched_setaffinity(int(thread_directory.name), cores)
