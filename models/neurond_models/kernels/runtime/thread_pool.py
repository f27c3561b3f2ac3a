"""A thread pool that starts concurrent tasks on different cores."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import get_ident
from typing import Any

_get_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None


class AffinityThreadPool(ThreadPoolExecutor):
    """Moves a thread to a free core before each task, if another of the pool's tasks is running on its core.

    Linux can wake a thread on the core of the thread that woke it, and leave it there for the whole of a short run
    while another core is idle. On other systems this is an ordinary thread pool.
    """

    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count, "compute")
        self._core_by_thread: dict[int, int] = {}  # only the threads that are running a task

    def submit[Result](self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        if _get_current_core is None:
            return super().submit(function, *args, **kwargs)
        if get_ident() in self._core_by_thread:
            # The scheduler may have moved the submitting thread since its task started.
            self._core_by_thread[get_ident()] = _get_current_core()
        return super().submit(self._run_on_free_core, lambda: function(*args, **kwargs))

    def map_with_caller[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], thread_count: int | None = None
    ) -> list[Result]:
        """Return `function(item)` for each item, in order, or raise the error of the first item that fails.

        The calling thread works too, instead of waiting. Each of `thread_count` threads, by default 1 per item, takes
        the next item whenever it is free.
        """
        pending_indices = deque(range(len(items)))
        results: dict[int, Result] = {}
        errors: dict[int, BaseException] = {}

        def compute_pending_items() -> None:
            with suppress(IndexError):
                while True:
                    index = pending_indices.popleft()
                    try:
                        results[index] = function(items[index])
                    except BaseException as error:
                        errors[index] = error
                        pending_indices.clear()

        def compute_results() -> list[Result]:
            futures = [self.submit(compute_pending_items) for _ in range((thread_count or len(items)) - 1)]
            compute_pending_items()
            for future in futures:
                if not future.cancel():
                    future.result()
            if errors:
                raise errors[min(errors)]
            return [results[index] for index in range(len(items))]

        if _get_current_core is None:
            return compute_results()
        return self._run_on_free_core(compute_results)

    def _run_on_free_core[Result](self, task: Callable[[], Result]) -> Result:
        assert _get_current_core is not None
        busy_cores = set(self._core_by_thread.values())
        allowed_cores = os.sched_getaffinity(0)
        free_cores = allowed_cores - busy_cores
        if _get_current_core() in busy_cores and free_cores:
            # The first call migrates this thread immediately. The second lets the scheduler move it again later.
            os.sched_setaffinity(0, free_cores)
            os.sched_setaffinity(0, allowed_cores)
        self._core_by_thread[get_ident()] = _get_current_core()
        try:
            return task()
        finally:
            del self._core_by_thread[get_ident()]
