"""Runs warm-up steps: functions whose only purpose is to compile kernels, or to load them from the disk cache.

Numba compiles 1 kernel at a time in a process, so only several processes can use several cores. They divide the steps
through file locks, and share the results through the cache. No process ever waits for a lock.
"""

import fcntl
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from neurond_models.kernels.compiler.jit import get_cache_directory, observe_compilation

type WarmupSteps = Mapping[str, Callable[[], object]]  # by a name that is the same in every process

# Numba allocates millions of objects. At Python's default threshold, collecting them takes 5% of the compile time.
_COLLECTION_THRESHOLD = 200_000


class _CacheMiss(BaseException):
    """Not an `Exception`, so that neither Numba nor a step handles it."""


def run_all_steps(steps: WarmupSteps) -> None:
    """Run every step. Those that another process is running come last, when their kernels are probably cached."""
    for step in run_unclaimed_steps(steps):
        step()


def run_unclaimed_steps(steps: WarmupSteps) -> list[Callable[[], object]]:
    """Run each step that no other process is running, and return the other steps."""
    skipped_steps = []
    with _defer_garbage_collection():
        for name, step in steps.items():
            with _try_lock_step(name) as is_locked:
                if is_locked:
                    step()
                else:
                    skipped_steps.append(step)
    return skipped_steps


def run_cached_steps(steps: WarmupSteps) -> bool:
    """Run the steps, but stop at the first kernel that is not in the cache. Return whether all were in it."""

    def raise_cache_miss() -> None:
        raise _CacheMiss

    try:
        with observe_compilation(raise_cache_miss):
            for step in steps.values():
                step()
    except _CacheMiss:
        return False
    return True


@contextmanager
def _try_lock_step(name: str) -> Iterator[bool]:
    """Yield whether this process holds the step's lock."""
    descriptor = os.open(get_cache_directory() / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o666)
    is_locked = True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        is_locked = False
    try:
        yield is_locked
    finally:
        os.close(descriptor)


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
