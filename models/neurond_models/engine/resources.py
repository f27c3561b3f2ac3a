"""The threads, memory and progress callback that a process gives to one training run."""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from neurond_models.data import Array
from neurond_models.errors import TooLargeError
from neurond_models.results import Progress

REPORT_INTERVAL_SECONDS = 0.1
_MAX_IN_MEMORY_BYTES = 2**26

type CancellationCheck = Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class TrainingResources:
    """None of these settings changes the trained weights."""

    thread_count: int = 1
    memory_bytes: int = 2**32
    # Holds the memory-mapped files of large arrays. None is the system's temporary directory.
    scratch_directory: Path | None = None
    # Called several times a second. An exception from it ends the run, which is how a job is cancelled.
    report_progress: Callable[[Progress], None] = lambda progress: None

    def allocate_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return an uninitialized array. A large one is memory-mapped, so that a dataset need not fit in memory."""
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        if byte_count < min(_MAX_IN_MEMORY_BYTES, self.memory_bytes // 64):
            return np.empty(shape, dtype)
        with tempfile.TemporaryFile(dir=self.scratch_directory) as file:
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

    def check_memory(self, required_bytes: int, description: str) -> None:
        """Raise TooLargeError if `required_bytes` exceeds the limit. `description` is a plural noun phrase."""
        if required_bytes > self.memory_bytes:
            raise TooLargeError(
                f"the network is too large for memory: {description} need about {required_bytes / 2**20:,.0f} MiB, "
                f"and the limit per job is {self.memory_bytes / 2**20:,.0f} MiB"
            )

    def create_cancellation_check(self) -> CancellationCheck:
        """Return a rate-limited call of `report_progress`, for long loops that have no epochs."""
        last_report_time = time.monotonic()

        def check_cancelled() -> None:
            nonlocal last_report_time
            now = time.monotonic()
            if now > last_report_time + REPORT_INTERVAL_SECONDS:
                last_report_time = now
                self.report_progress(Progress())

        return check_cancelled
