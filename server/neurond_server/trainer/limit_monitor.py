"""Enforces a task's limits on memory and on preparation time by measurement, whichever code exceeds them.

Training rejects a network in advance if its estimate exceeds the memory limit, and stops at `max_seconds` by itself.
Preparation has neither an estimate nor a result to keep, so a thread watches it, and the supervisor ends the trainer.
"""

import math
import resource
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Self

from neurond_models.errors import DeadlineExceededError, NeurondError, TooLargeError
from neurond_server.settings import MIB

_POLL_INTERVAL_SECONDS = 0.02
# Smaller differences are within the variation of the interpreter's own memory and start-up time.
_MIN_MEMORY_LIMIT_BYTES = 64 * MIB
_MIN_PREPARATION_CPU_SECONDS = 1
# Imports and kernel compilation happen once in a trainer, so they do not count toward a task's limits.
_LOADER_MODULE_PREFIXES = ("importlib.", "numba.", "llvmlite.")
_MEMORY_STATISTICS_FILE = Path("/proc/self/statm")


class LimitMonitor:
    """Measures the process during a `with` block. It calls `on_exceeded` at most once, from its own thread."""

    def __init__(self, memory_bytes: int, on_exceeded: Callable[[NeurondError], None]) -> None:
        self._memory_bytes = memory_bytes
        self._on_exceeded = on_exceeded
        self._max_preparation_seconds = math.inf
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_usage, name="limit-monitor", daemon=True)

    def __enter__(self) -> Self:
        self._initial_usage = _read_usage()
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def limit_preparation(self, max_seconds: float | None) -> None:
        """Set the time, from the start of the block, by which `finish_preparation` must be called."""
        self._max_preparation_seconds = math.inf if max_seconds is None else max_seconds

    def finish_preparation(self) -> None:
        self._max_preparation_seconds = math.inf

    def _poll_usage(self) -> None:
        previous_usage = self._initial_usage
        task_usage: tuple[float, ...] = (0.0, 0.0, 0.0)
        was_loading = False
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            usage = _read_usage()
            is_loading = _is_loading_code()
            if not (is_loading or was_loading):
                task_usage = tuple(
                    total + current - previous
                    for total, current, previous in zip(task_usage, usage, previous_usage, strict=True)
                )
            previous_usage = usage
            was_loading = is_loading
            if error := self._find_exceeded_limit(*task_usage):
                self._on_exceeded(error)
                return

    def _find_exceeded_limit(self, memory_bytes: float, seconds: float, cpu_seconds: float) -> NeurondError | None:
        if memory_bytes > max(self._memory_bytes, _MIN_MEMORY_LIMIT_BYTES):
            return TooLargeError(
                f"the job needs more memory than the limit per job, --job-memory-mib={self._memory_bytes // MIB}; "
                "use fewer rows, columns or distinct values, or raise the limit"
            )
        max_seconds = self._max_preparation_seconds
        if seconds > max_seconds and cpu_seconds > _MIN_PREPARATION_CPU_SECONDS:
            return DeadlineExceededError(
                f"max_seconds={max_seconds:g} elapsed while the data was being prepared, before training started; "
                "increase it, or use fewer rows, columns or distinct values"
            )
        return None


def _read_usage() -> tuple[float, ...]:
    """Return the process's private memory in bytes, the time, and the CPU time. Mapped files can be evicted."""
    private_bytes = 0
    if sys.platform == "linux":
        _, resident_pages, file_pages, *_ = map(int, _MEMORY_STATISTICS_FILE.read_text().split())
        private_bytes = (resident_pages - file_pages) * resource.getpagesize()
    return private_bytes, time.monotonic(), time.process_time()


def _is_loading_code() -> bool:
    return any(
        frame.f_globals.get("__name__", "").startswith(_LOADER_MODULE_PREFIXES)
        for innermost_frame in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost_frame)
    )
