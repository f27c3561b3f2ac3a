"""Detects a forked process in which `grpc.aio` would block forever.

`grpc.aio` has 1 polling thread per process. A forked child lacks the thread, and gRPC does not start another.
"""

import os
import threading
from dataclasses import dataclass

from neurond_models.errors import FailedPreconditionError

# The target function of the polling thread, which Python appends to the thread's name.
_POLLER_NAME_SUFFIX = "(_poll_wrapper)"


@dataclass
class _ForkState:
    had_poller_before_fork: bool = False
    is_poller_lost: bool = False

    def record_poller(self) -> None:
        self.had_poller_before_fork = any(thread.name.endswith(_POLLER_NAME_SUFFIX) for thread in threading.enumerate())

    def record_fork(self) -> None:
        self.is_poller_lost |= self.had_poller_before_fork


_state = _ForkState()
os.register_at_fork(before=_state.record_poller, after_in_child=_state.record_fork)


def check_asyncio_grpc() -> None:
    if _state.is_poller_lost:
        raise FailedPreconditionError(
            "AsyncClient cannot run in this process, because grpc.aio was in use before the fork that created it; "
            "make the first AsyncClient call after the fork, or use Client"
        )
